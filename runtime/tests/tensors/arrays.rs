//! Conversions from and to `ndarray`.

use ndarray::{Array, ArrayD, arr0, array};
use opsmith::{Device, Error, Rank3, Result, Tensor, s};

use crate::{devices, refusal};

#[test]
fn views_of_any_strides_come_back() -> Result<()> {
    let whole = Array::from_shape_fn((3, 4, 5), |(a, b, c)| (100 * a + 10 * b + c) as i32);
    let row = array![1, 2, 3];
    let views = [
        whole.view(),
        whole.t(),
        whole.slice(ndarray::s![..;-1, 1..;2, ..;-2]),
        whole.slice(ndarray::s![.., 2..2, ..]),
        row.broadcast((2, 2, 3)).unwrap(),
    ];
    for device in devices() {
        for view in &views {
            let tensor: Tensor<i32, Rank3> = Tensor::from_ndarray(view, &device)?;
            assert_eq!(tensor.to_vec()?, view.iter().copied().collect::<Vec<_>>());
            assert_eq!((tensor.to_ndarray()?, tensor.device()), (view.to_owned(), &device));
            match tensor.as_ndarray() {
                Ok(shared) => assert_eq!(shared, view),
                Err(error) => assert!(device.is_cuda() && matches!(error, Error::Device(_))),
            }
        }
    }
    Ok(())
}

#[test]
fn a_view_shares_the_storage() -> Result<()> {
    let x = Tensor::<f64, _>::arange(12, &Device::cpu())?.reshape([3, 4])?;
    let part = x.slice(s![1.., 1..4;2])?.transpose(0, 1)?;
    assert_eq!(part.as_ndarray()?, array![[5.0, 9.0], [7.0, 11.0]]);
    assert_eq!(part.as_ndarray()?.as_ptr(), x.as_ndarray()?.as_ptr().wrapping_add(5));
    Ok(())
}

#[test]
fn ranks_run_from_0_to_8() -> Result<()> {
    let cpu = Device::cpu();
    assert_eq!(Tensor::from_ndarray(&arr0(true), &cpu)?.as_ndarray()?, arr0(true));
    let eight = ArrayD::<u8>::ones(vec![2; 8]);
    assert_eq!(Tensor::from_ndarray(&eight, &cpu)?.to_ndarray()?, eight);
    assert_eq!(Tensor::<u8, _>::ones([2; 8], &cpu)?.to_ndarray()?, eight);
    let nine = ArrayD::<u8>::ones(vec![2; 9]);
    assert!(refusal(Tensor::from_ndarray(&nine, &cpu)).contains("the limit is 8"));
    assert!(refusal(Tensor::from_ndarray(&nine.t(), &cpu)).contains("the limit is 8"));
    Ok(())
}
