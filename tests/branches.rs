//! Sorts and running sums under a branch, which the host or only the device can decide.

use opsmith::prelude::*;
use opsmith::testing::{Failure, OpCheck, assert_close, devices};
use opsmith::{Arguments, DynOp};

#[op]
fn either_sum(x: Tensor<f64, N, C>, gain: Tensor<f64>, squares: bool) -> Tensor<f64, N, C> {
    if squares {
        let sums = cumsum(|n: N| tensor(|c: C| x[[n, c]].powi(2) * gain));
        tensor(|n: N, c: C| sums[[n, c]] * sums[[n, c]] * gain)
    } else {
        tensor(|n: N| cumsum(|c: C| x[[n, c]] * gain))
    }
}

#[op]
fn ranked_sum(x: Tensor<f64, N, C>, gain: Tensor<f64>, squares: bool) -> f64 {
    let scaled = tensor(|n: N, c: C| (x[[n, c]] * gain).tanh());
    if squares {
        sum(|n: N| {
            let order = argsort(|c: C| x[[n, c]].powi(2));
            sum(|c: C| scaled[[n, order[c]]] * c as f64)
        })
    } else {
        gain
    }
}

#[op]
fn chosen_by_data(x: Tensor<f64, N, C>, gain: Tensor<f64>, squares: bool) -> Tensor<f64, N, C> {
    if (gain > 0.0) == squares { tensor(|n: N| cumsum(|c: C| x[[n, c]] * gain)) } else { x }
}

fn check_both_sides(op: DynOp) -> Result<(), Failure> {
    [true, false].into_iter().try_for_each(|squares| {
        OpCheck::new(op).dtypes(&[opsmith::DType::F64]).run(|sample| {
            let shape = sample.sizes::<2>();
            Arguments::new()
                .input("x", sample.uniform(shape, -1.0..1.0))
                .input("gain", sample.uniform([], 0.5..1.0))
                .attribute("squares", squares)
        })
    })
}

#[test]
fn gradients_cross_a_primitive_in_a_branch() -> Result<(), Failure> {
    check_both_sides(either_sum::dynamic())?;
    check_both_sides(ranked_sum::dynamic())?;
    check_both_sides(chosen_by_data::dynamic())
}

#[test]
fn one_gradient_can_be_asked_for_alone() -> opsmith::Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0, 2.0], [2, 1], &device)?;
        let gain = Tensor::scalar(1.0, &device)?.tracked();
        let y = either_sum(&x, &gain, true)?;
        assert_close(&y, &[1.0, 25.0], 0.0);
        assert_close(&y.sum_all()?.backward()?.of(&gain)?, &[78.0], 0.0);
    }
    Ok(())
}

#[test]
fn the_side_that_is_not_taken_sorts_nothing() {
    let ir = opsmith::ops::sort::OP.ir();
    for sort in ["= order(", "= order_descending("] {
        let line = ir.lines().find(|line| line.contains(sort)).unwrap();
        assert!(line.starts_with("    "), "`{sort}` is not in a branch:\n{ir}");
    }
}
