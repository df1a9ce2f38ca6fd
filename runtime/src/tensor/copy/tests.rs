use crate::device::Device;
use crate::element::{DType, Element, f16};
use crate::tensor::{Tensor, from_f64};
use crate::{Rank3, s};

fn devices() -> impl Iterator<Item = Device> {
    [Device::cpu()].into_iter().chain(cfg!(feature = "sim").then(|| Device::sim().unwrap()))
}

/// Every order of the axes, whole and cut, against plain index arithmetic.
fn check<T: Element>(shape: [usize; 3], device: &Device) {
    let value = |position: usize| from_f64::<T>((position % 251) as f64);
    let whole: Tensor<T, Rank3> = Tensor::from_fn(shape, device, value).unwrap();
    let strides = [shape[1] * shape[2], shape[2], 1];
    for (start, step) in [(0, 1), (1, 1), (0, 2)] {
        let part = whole.slice(s![.., .., start..;step]).unwrap();
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let view = part.permute(order).unwrap();
            let [_, rows, columns] = view.dims();
            let strides = order.map(|axis| strides[axis] * if axis == 2 { step } else { 1 });
            let expected: Vec<T> = (0..view.len())
                .map(|at| [at / columns / rows, at / columns % rows, at % columns])
                .map(|index| value(start + (0..3).map(|k| index[k] * strides[k]).sum::<usize>()))
                .collect();
            let context = format!("{} {shape:?} {order:?} {start} {step} on {device}", T::DTYPE);
            assert!(view.to_vec().unwrap() == expected, "read {context}");

            let mut target = view.zeros_like().unwrap().permute([2, 0, 1]).unwrap();
            target.assign(s![], &view.permute([2, 0, 1]).unwrap()).unwrap();
            assert!(
                target.permute([1, 2, 0]).unwrap().to_vec().unwrap() == expected,
                "write {context}"
            );
        }
    }
}

#[test]
fn copies_every_layout_at_every_element_size() {
    for device in devices() {
        for shape in [[1, 1, 1], [2, 3, 5], [2, 37, 66], [3, 9, 16], [70, 1, 3]] {
            check::<u8>(shape, &device);
            check::<f16>(shape, &device);
            check::<f32>(shape, &device);
            check::<i64>(shape, &device);
        }
    }
}

#[test]
fn threads_share_a_large_copy() {
    for shape in [[3, 131, 257], [1, 2, 40_001], [20_001, 2, 3]] {
        check::<f64>(shape, &Device::cpu());
        check::<f32>(shape, &Device::cpu());
    }
}

#[test]
fn fills_and_zeros_cover_exactly_the_part() {
    for device in devices() {
        let mut x: Tensor<i32, _> = Tensor::zeros([3, 50_000], &device).unwrap();
        x.fill(s![1, 1..-1], 7).unwrap();
        let expected = (0..150_000).map(|at| if (50_001..99_999).contains(&at) { 7 } else { 0 });
        assert!(x.to_vec().unwrap().into_iter().eq(expected));
        assert_eq!(x.dtype(), DType::I32);
    }
}

#[test]
fn an_unshared_tensor_is_assigned_in_place() {
    for device in devices() {
        let mut x: Tensor<f32, _> =
            Tensor::zeros([4, 6], &device).unwrap().transpose(0, 1).unwrap();
        let address = x.raw.address();
        x.fill(s![1..3, 2], 1.0).unwrap();
        assert_eq!(x.raw.address(), address);

        let mut dense: Tensor<f32, _> = Tensor::zeros([4, 6], &device).unwrap();
        let index = Tensor::from_vec(vec![2], [1], &device).unwrap();
        let (row, start) = (Tensor::ones([1, 1], &device).unwrap(), dense.raw.address());
        dense.assign_indexed(s![1..], &index, &row).unwrap();
        dense.assign_indexed(s![.., 2..], &index, &row).unwrap();
        assert_eq!(dense.raw.address(), start);
        assert_eq!(dense.to_vec().unwrap().iter().sum::<f32>(), 10.0);

        let other = x.clone();
        x.fill(s![0], 2.0).unwrap();
        assert_ne!(x.raw.address(), address);
        assert_eq!(other.to_vec().unwrap().iter().sum::<f32>(), 2.0);
    }
}
