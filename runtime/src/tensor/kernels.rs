//! The few ops that the runtime needs itself. Each is compiled only for the types it is used at.

use crate::{Op, op};

/// All of them, for those who compile kernels ahead of time.
pub(crate) const OPS: &[&Op] = &[
    &add::OP,
    &sub::OP,
    &mul::OP,
    &div::OP,
    &add_number::OP,
    &sub_number::OP,
    &mul_number::OP,
    &div_number::OP,
    &number_sub::OP,
    &number_div::OP,
    &neg::OP,
    &sum_axis::OP,
    &sum_all::OP,
    &rounded::OP,
    &accumulate::OP,
    &true_positions::OP,
    &with_rows::OP,
    &put_rows::OP,
];

/// Those that the backward of any op may end with.
pub(crate) const OPS_OF_A_BACKWARD: &[&Op] = &[&sum_axis::OP, &rounded::OP];

#[op]
pub(super) fn add<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] + b[g])
}

#[op]
pub(super) fn sub<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] - b[g])
}

#[op]
pub(super) fn mul<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * b[g])
}

#[op]
pub(super) fn div<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] / b[g])
}

#[op]
pub(super) fn add_number<T: Num>(a: Tensor<T, [G]>, number: T) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] + number)
}

#[op]
pub(super) fn sub_number<T: Num>(a: Tensor<T, [G]>, number: T) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] - number)
}

#[op]
pub(super) fn mul_number<T: Num>(a: Tensor<T, [G]>, number: T) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * number)
}

#[op]
pub(super) fn div_number<T: Num>(a: Tensor<T, [G]>, number: T) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] / number)
}

#[op]
pub(super) fn number_sub<T: Num>(b: Tensor<T, [G]>, number: T) -> Tensor<T, [G]> {
    tensor(|g: G| number - b[g])
}

#[op]
pub(super) fn number_div<T: Num>(b: Tensor<T, [G]>, number: T) -> Tensor<T, [G]> {
    tensor(|g: G| number / b[g])
}

#[op]
pub(super) fn neg<T: Num>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| -x[g])
}

#[op]
pub(super) fn sum_axis<T: Num>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| sum(|d: D| x[[a, d, b]]))
}

#[op]
pub(super) fn sum_all<T: Num>(x: Tensor<T, [G]>) -> Tensor<T> {
    sum(|g: G| x[g])
}

#[op]
pub(super) fn rounded<T: Float>(x: Tensor<f32, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g] as T)
}

#[op]
pub(super) fn accumulate<T: Float>(total: &mut Tensor<T, [G]>, term: Tensor<T, [G]>) {
    total = tensor(|g: G| total[g] + term[g]);
}

#[op]
pub(super) fn true_positions(mask: Tensor<bool, N>) -> Tensor<i64, K> {
    let kept: Tensor<i64, K> = filter(|n: N| mask[n]);
    kept
}

#[op]
pub(super) fn with_rows<T: Element>(
    target: Tensor<T, N, [R]>,
    index: Tensor<i64, M>,
    values: Tensor<T, M, [R]>,
) -> Tensor<T, N, [R]> {
    scatter(target, |m: M, r: R| ([wrap(index[m], N), r], values[[m, r]]))
}

#[op]
pub(super) fn put_rows<T: Element>(
    target: &mut Tensor<T, N, [R]>,
    index: Tensor<i64, M>,
    values: Tensor<T, M, [R]>,
) {
    target = scatter(target, |m: M, r: R| ([wrap(index[m], N), r], values[[m, r]]));
}
