use opsmith::{DType, Device, DynTensor, Error, Rank1, Rank2, Rank3, RankDyn, Tensor, bf16, s};

use crate::{devices, refusal};

fn grid(device: &Device) -> Tensor<i32, Rank2> {
    Tensor::arange(12, device).unwrap().reshape([3, 4]).unwrap()
}

#[test]
fn a_range_keeps_its_axis_and_a_position_removes_it() {
    for device in devices() {
        let x = grid(&device);
        let one_row: Tensor<_, Rank2> = x.slice(s![1..2]).unwrap();
        assert_eq!(one_row.dims(), [1, 4]);
        assert_eq!(x.slice(s![3..]).unwrap().dims(), [0, 4]);
        let column: Tensor<_, Rank1> = x.slice(s![.., -1]).unwrap();
        assert_eq!(column.to_vec().unwrap(), [3, 7, 11]);
        assert_eq!(x.slice(s![..;2, 1..-1]).unwrap().to_vec().unwrap(), [1, 2, 9, 10]);
        assert_eq!(x.slice(s![2, 1..=-1;2]).unwrap().to_vec().unwrap(), [9, 11]);
        assert_eq!(x.slice(s![1, 2]).unwrap().to_scalar().unwrap(), 6);
        assert_eq!(x.narrow(-1, 1, 1).unwrap().squeeze(1).unwrap().to_vec().unwrap(), [1, 5, 9]);
        let stacked: Tensor<_, Rank3> = x.unsqueeze(-1).unwrap();
        assert_eq!(stacked.dims(), [3, 4, 1]);
    }
}

#[test]
fn a_reshape_copies_only_when_it_must() {
    let x = grid(&Device::cpu()).transpose(0, 1).unwrap();
    let split = x.reshape([2, 2, 3]).unwrap();
    assert!(!split.is_contiguous());
    assert!(x.flatten().unwrap().is_contiguous());
    assert_eq!(split.to_vec().unwrap(), x.flatten().unwrap().to_vec().unwrap());
}

#[test]
fn bad_views_are_errors_with_the_shape_and_the_line() {
    let x = grid(&Device::cpu());
    let message = refusal(x.slice(s![.., 4]));
    assert_eq!(message, "slice: index 4 is outside axis 1 of shape [3, 4], whose size is 4");
    assert!(matches!(x.slice(s![-4]), Err(Error::Index { index: -4, size: 3, .. })));
    assert!(refusal(x.slice(s![..usize::MAX])).contains("outside axis 0"));
    assert!(refusal(x.slice(s![..;0])).contains("must be positive"));
    assert!(refusal(x.slice(s![.., .., ..])).contains("3 entries"));
    assert_eq!(refusal(x.reshape([5])), "reshape: shape [3, 4] has 12 elements, but [5] has 5");
    assert!(refusal(x.permute([1, 1])).contains("each axis"));
    assert!(refusal(x.transpose(0, 2)).contains("axis 2 is outside -2..2"));
    assert!(refusal(x.broadcast_to([6, 4])).contains("only an axis of size 1"));
    assert!(refusal(x.squeeze(0)).contains("size 3, not 1"));
    assert!(refusal(x.to_scalar()).contains("12 elements"));
    assert!(refusal(x.into_dyn().into_rank::<Rank3>()).contains("rank 2, shape [3, 4]"));
}

#[test]
fn impossible_sizes_are_errors_and_the_next_call_works() {
    for device in devices() {
        let zeros = |shape: &[usize]| Tensor::<f64, RankDyn>::zeros(shape, &device);
        assert!(matches!(zeros(&[1 << 40, 1 << 40]), Err(Error::Shape(_))));
        assert!(matches!(zeros(&[0, usize::MAX, 2]), Err(Error::Shape(_))));
        assert!(matches!(zeros(&[1; 9]), Err(Error::Shape(_))));
        assert!(matches!(zeros(&[1 << 62]), Err(Error::OutOfMemory(_))));
        assert!(matches!(zeros(&[1 << 55]), Err(Error::OutOfMemory(_))));
        let vast = zeros(&[1]).unwrap().broadcast_to(vec![1 << 62]).unwrap();
        assert!(matches!(vast.to_vec(), Err(Error::OutOfMemory(_))));
        assert_eq!(zeros(&[2]).unwrap().to_vec().unwrap(), [0.0; 2]);
    }
}

#[test]
fn a_refused_assignment_leaves_the_tensor_untouched() {
    for device in devices() {
        let mut x = grid(&device);
        let values = Tensor::ones([2, 2], &device).unwrap();
        let message = refusal(x.assign(s![.., 0..2], &values));
        assert!(message.starts_with("assign: shape [2, 2] does not broadcast to [3, 2]"));
        assert_eq!(x.to_vec().unwrap(), grid(&device).to_vec().unwrap());
    }
}

#[test]
fn constructors_check_their_data() {
    let cpu = Device::cpu();
    let message = refusal(Tensor::from_vec(vec![1.0_f32; 5], [2, 3], &cpu));
    assert_eq!(message, "from_vec: shape [2, 3] has 6 elements, but 5 were given");
    assert!(refusal(Tensor::<u8, _>::arange(257, &cpu)).contains("256 does not fit u8"));
    assert!(refusal(DynTensor::from_bytes(&[2], DType::Bool, &[1], &cpu)).contains("holds 2"));
    let erased = DynTensor::from(Tensor::full(1.5_f32, [2], &cpu).unwrap());
    assert_eq!(erased.to_bytes().unwrap(), [1.5_f32.to_ne_bytes(); 2].concat());
    assert!(refusal(erased.typed::<f64, Rank1>()).contains("holds f32, not f64"));
}

#[test]
fn random_tensors_have_their_distribution() {
    let cpu = Device::cpu();
    let uniform = Tensor::<bf16, _>::rand([10_000], 1, &cpu).unwrap().to_vec().unwrap();
    assert!(uniform.iter().all(|value| (0.0..1.0).contains(&value.to_f32())));
    assert!((uniform.iter().map(|value| value.to_f32()).sum::<f32>() - 5000.0).abs() < 150.0);
    let normal = Tensor::<f64, _>::randn([10_000], 2, &cpu).unwrap().to_vec().unwrap();
    assert!(normal.iter().sum::<f64>().abs() < 400.0);
    assert!((normal.iter().map(|value| value * value).sum::<f64>() - 1e4).abs() < 600.0);
}

#[test]
fn tensors_print_their_values() {
    let cpu = Device::cpu();
    assert_eq!(grid(&cpu).slice(s![..2, ..2]).unwrap().to_string(), "[[0, 1],\n [4, 5]]");
    let long = Tensor::<f32, _>::arange(2000, &cpu).unwrap();
    assert_eq!(format!("{long:.0}"), "[0, 1, 2, ..., 1997, 1998, 1999]");
    assert_eq!(format!("{:?}", long.tracked()), "Tensor(f32, [2000], cpu, tracked)");
}
