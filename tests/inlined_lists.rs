//! Lists in calls inside an op, and sizes that a list's items settle.

use opsmith::prelude::*;
use opsmith::{Result, ops};

fn matrix(rows: usize, columns: usize, seed: u8) -> Result<Tensor<f64, Rank2>> {
    let values = (0..rows * columns).map(|at| f64::from(seed) * 100.0 + at as f64).collect();
    Ok(Tensor::from_vec(values, [rows, columns], &Device::cpu())?.tracked())
}

/// Compares shapes, values and the gradient of each input.
fn assert_same<R: Rank>(
    inlined: Tensor<f64, R>,
    separate: Tensor<f64, R>,
    inputs: &[Tensor<f64, Rank2>],
) -> Result<()> {
    assert_eq!(inlined.shape(), separate.shape());
    assert_eq!(inlined.to_vec()?, separate.to_vec()?);
    let seed = separate.detach();
    let (inlined, separate) = (inlined.backward_with(&seed)?, separate.backward_with(&seed)?);
    for input in inputs {
        assert_eq!(inlined.of(input)?.to_vec()?, separate.of(input)?.to_vec()?);
    }
    Ok(())
}

#[op]
fn sandwich<T: Float>(a: Tensor<T, N, C>, b: Tensor<T, N, M>) -> Tensor<T, N, { 2 * C + M }> {
    ops::concat(&[a, b, a], -1)
}

#[op]
fn pair<T: Float>(a: Tensor<T, N, C>, b: Tensor<T, N, C>) -> Tensor<T, N, 2, C> {
    ops::stack(&[a, b], -2)
}

#[op]
fn weighted_total<T: Float>(xs: &[Tensor<T, N, Each<H>>; L]) -> Tensor<T, N> {
    tensor(|n: N| sum(|l: L| (0..H[l]).sum(|h| xs[l][[n, h]]) * H[l] as T))
}

#[op]
fn weighted_pair<T: Float>(a: Tensor<T, N, C>, b: Tensor<T, N, M>) -> Tensor<T, N> {
    weighted_total([a, b])
}

#[test]
fn a_caller_may_write_a_list_out() -> Result<()> {
    let xs @ [a, b, c] = &[matrix(2, 3, 1)?, matrix(2, 5, 2)?, matrix(2, 3, 3)?];
    assert_same(sandwich(a, b)?, ops::concat(&[a.clone(), b.clone(), a.clone()], -1)?, &xs[..2])?;
    assert_same(weighted_pair(a, b)?, weighted_total(&xs[..2])?, &xs[..2])?;
    let alike = [a.clone(), c.clone()];
    assert_same(pair(a, c)?, ops::stack(&alike, -2)?, &alike)
}

#[op]
fn stacked<T: Float>(xs: &[Tensor<T, [A], [B]>; L], axis: Axis<L>) -> Tensor<T, [A], L, [B]> {
    ops::stack(xs, axis)
}

#[op]
fn rows<T: Float>(xs: &[Tensor<T, N, C>; L]) -> Tensor<T, S, C> {
    ops::concat(xs, 0)
}

#[test]
fn a_caller_may_pass_on_a_list_of_equal_shapes() -> Result<()> {
    let xs = [matrix(2, 3, 1)?, matrix(2, 3, 2)?];
    for axis in -3..3 {
        assert_same(stacked(&xs, axis)?, ops::stack(&xs, axis)?, &xs)?;
    }
    assert_same(rows(&xs)?, ops::concat(&xs, 0)?, &xs)
}

#[op]
fn padded<T: Float>(xs: &[Tensor<T, Each<H>>; L], multiple: usize) -> Tensor<T, L, S> {
    dim!(S = max(|l: L| H[l].next_multiple_of(multiple)));
    tensor(|l: L, s: S| xs[l].get([s as i64]).unwrap_or(0.0))
}

#[op]
fn cells(xs: &[Tensor<bool, Each<H>>; L], scale: usize) -> Tensor<bool, S> {
    dim!(S = sum(|l: L| H[l] * scale));
    tensor(|_: S| true)
}

#[test]
fn a_size_may_be_a_reduction_of_sizes() -> Result<()> {
    let item = |values: &[f32]| Tensor::from_slice(values, [values.len()], &Device::cpu());
    let xs = [item(&[1.0])?.tracked(), item(&[2.0, 3.0, 4.0])?.tracked()];
    let y = padded(&xs, 2)?;
    assert_eq!(y.to_vec()?, [1.0, 0.0, 0.0, 0.0, 2.0, 3.0, 4.0, 0.0]);
    assert_eq!(y.backward_with(&y.detach())?.of(&xs[1])?.to_vec()?, [2.0, 3.0, 4.0]);
    assert_eq!(cells::infer(&[&[1], &[3]], 5)?.to_string(), "[20]");
    // Each term fits, and their sum wraps to 0.
    let refusal = cells::infer(&[&[1], &[1], &[1], &[1]], 1 << 62).unwrap_err().to_string();
    assert!(refusal.contains("overflow"), "{refusal}");
    Ok(())
}
