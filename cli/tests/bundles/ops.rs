//! One op for each thing that must cross the interface. The tests compile these too, to compare.

use opsmith::op;

/// Multiplies, with broadcasting.
#[op]
pub fn times<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * b[g])
}

#[op]
pub fn shares<T: Float>(x: Tensor<T, [B], D>, bias: Option<Tensor<T, D>>) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let total = sum(|d: D| x[[b, d]]);
        tensor(|d: D| x[[b, d]] / total + if let Some(bias) = bias { bias[d] } else { 0.0 })
    })
}

#[op]
pub fn lookup<T: Float, const R: usize>(
    x: Tensor<T, [G; R], C>,
    index: Tensor<i64, M, R>,
) -> Tensor<T, M, C> {
    tensor(|m: M| x[G::at(|r| wrap(index[[m, r]], G::SIZES[r]))])
}

#[op]
pub fn positives<T: Float>(x: Tensor<T, N>) -> (Tensor<T, K>, Tensor<i64, K>) {
    let kept: Tensor<i64, K> = filter(|n: N| x[n] > 0.0);
    tensor(|k: K| (x[kept[k]], kept[k] as i64))
}

#[op]
pub fn chain<T: Float>(xs: &[Tensor<T, Each<D>>; L]) -> Tensor<T, S> {
    op::join::<S>(|l: L| xs[l])
}

#[op]
pub fn every_nth<T: Float>(x: Tensor<T, H, W>, step: [usize; 2]) -> Tensor<T, P, Q> {
    dim!(P = (H + step[0] - 1) / step[0]);
    dim!(Q = (W + step[1] - 1) / step[1]);
    tensor(|p: P, q: Q| x[[p * step[0], q * step[1]]])
}

#[op]
pub fn convert<To: Element, T: Float>(x: Tensor<T, N>) -> Tensor<To, N> {
    tensor(|n: N| x[n] as To)
}

#[op]
pub fn descend<T: Float>(value: &mut Tensor<T, [G]>, slope: Tensor<T, [G]>, rate: T) {
    require!(rate >= 0.0, "`rate` is {rate}, but must not be negative");
    value = tensor(|g: G| value[g] - rate * slope[g]);
}
