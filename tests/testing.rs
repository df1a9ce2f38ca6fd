//! `opsmith::testing` finds the faults that are planted here.

use opsmith::prelude::*;
use opsmith::testing::{Failure, Input, OpCheck, Sample, assert_close, gradcheck};
use opsmith::{Arguments, DType, DynOp, ops};

#[op::helper(derivative = slope_wrong_above_one)]
fn square(x: f64) -> f64 {
    x * x
}

#[op::helper]
fn slope_wrong_above_one(x: f64) -> f64 {
    if x > 1.0 { 2.001 * x } else { 2.0 * x }
}

#[op]
fn squares(x: Tensor<f64, N>) -> Tensor<f64, N> {
    tensor(|n: N| square(x[n]))
}

#[op]
fn cancels<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    tensor(|n: N| (x[n] + 4096.0) - 4096.0)
}

#[op]
fn short_only(x: Tensor<f64, N>) -> Tensor<f64, N> {
    require!(N < 64, "too long");
    x
}

fn failure_of(op: DynOp, dtype: DType) -> String {
    let arguments = |sample: &mut Sample| -> Arguments<Input> {
        let shape = sample.sizes::<1>();
        Arguments::new().input("x", sample.uniform(shape, 1.0..2.0))
    };
    let check = OpCheck::new(op).dtypes(&[dtype]).devices(&[Device::cpu()]);
    check.run(arguments).unwrap_err().to_string()
}

#[test]
fn gradcheck_names_the_first_wrong_element() -> Result<(), Failure> {
    let x = Tensor::from_slice(&[-3.0, 0.5, 2.0], [3], &Device::cpu())?;
    gradcheck(&x.slice(s![..2])?, squares)?;
    let message = gradcheck(&x, squares).unwrap_err().to_string();
    assert!(message.contains("at [2], but finite differences give"), "{message}");
    Ok(())
}

#[test]
fn gradcheck_finds_a_path_that_is_cut() -> Result<(), Failure> {
    let x = Tensor::from_slice(&[0.5], [1], &Device::cpu())?;
    let message = gradcheck(&x, |x| ops::exp(&x.detach())).unwrap_err().to_string();
    assert!(message.contains("no gradient reaches the input"), "{message}");
    assert!(gradcheck(&x, |x| x * &x.detach()).is_err());
    Ok(())
}

#[test]
fn an_op_check_finds_a_wrong_derivative() {
    let message = failure_of(squares::dynamic(), DType::F64);
    assert!(message.starts_with("squares of x [3]: for `x`: the gradient is"), "{message}");
}

#[test]
fn an_op_check_finds_digits_that_only_a_narrow_type_loses() {
    let message = failure_of(cancels::dynamic(), DType::F32);
    assert!(message.contains("f32 on cpu, Dense layout: output 0 is"), "{message}");
}

#[test]
fn an_op_check_reaches_long_axes_and_excuses_no_refusal_there() {
    let message = failure_of(short_only::dynamic(), DType::F64);
    assert!(
        message.starts_with("short_only of x [67]") && message.contains("too long"),
        "{message}"
    );
}

#[test]
#[should_panic(expected = "is NaN at [1, 0], but should be 2")]
fn assert_close_rejects_nan() {
    let x = Tensor::from_slice(&[1.0, f32::NAN], [2, 1], &Device::cpu()).unwrap();
    assert_close(&x, &[1.0, 2.0], 1e9);
}
