//! Ops whose loops reach every path of the CUDA scheduler.

use opsmith::prelude::*;

#[op]
pub fn swiglu<T: Float>(gate: Tensor<T, [G]>, up: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| gate[g] * gate[g].sigmoid() * up[g])
}

#[op]
pub fn product<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * b[g])
}

#[op]
pub fn convert<T: Element, U: Element>(x: Tensor<T, N>) -> Tensor<U, N> {
    tensor(|n: N| x[n] as U)
}

#[op]
pub fn noise(like: Tensor<i64, N>, seed: i64) -> Tensor<f32, N> {
    tensor(|n: N| op::uniform(seed, like[n]))
}

#[op]
pub fn arithmetic<T: Num>(a: Tensor<T, N>, b: Tensor<T, N>) -> Tensor<T, N, 6> {
    tensor(|n: N| {
        let (a, b) = (a[n], b[n]);
        [a + b, a * b - a, a / b, a % b, a.div_euclid(b), a.rem_euclid(b)]
    })
}

#[op]
pub fn to_corners<T: Float>(boxes: Tensor<T, N, 4>) -> Tensor<T, N, 4> {
    tensor(|n: N| {
        let [x, y, width, height] = boxes[n];
        [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
    })
}

/// With two inputs, each gradient is stored only where it is wanted.
#[op]
pub fn box_distance<T: Float>(a: Tensor<T, N, 4>, b: Tensor<T, N, 4>) -> Tensor<T, N> {
    tensor(|n: N| {
        let ([a0, a1, a2, a3], [b0, b1, b2, b3]) = (a[n], b[n]);
        (a0 + a2 - b0 - b2).hypot(a1 * a3 - b1 * b3)
    })
}

#[op]
pub fn differences<T: Float>(x: Tensor<T, B, N>) -> Tensor<T, B, { N - 1 }> {
    dim!(M = N - 1);
    tensor(|b: B, m: M| x[[b, m + 1]] - x[[b, m + 0]])
}

#[op]
pub fn channels_last<T: Float>(x: Tensor<T, N, C, P>) -> Tensor<T, N, P, C> {
    tensor(|n: N, p: P, c: C| x[[n, c, p]].tanh())
}

#[op]
pub fn total<T: Num>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| sum(|d: D| x[[a, d, b]]))
}

#[op]
pub fn greatest<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    axis: Axis<D>,
) -> (Tensor<T, [A], [B]>, Tensor<i64, [A], [B]>) {
    tensor(|a: A, b: B| {
        let best = argmax(|d: D| x[[a, d, b]]);
        (x[[a, best, b]], best as i64)
    })
}

#[op]
pub fn softmax<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], D, [B]> {
    let rows = tensor(|a: A, b: B| {
        let peak = stop_grad(max(|d: D| x[[a, d, b]]));
        let weights = tensor(|d: D| (x[[a, d, b]] - peak).exp());
        let scale = sum(|d: D| weights[d]).recip();
        tensor(|d: D| weights[d] * scale)
    });
    tensor(|a: A, d: D, b: B| rows[[a, b, d]])
}

#[op]
pub fn layer_norm<T: Float>(
    x: Tensor<T, [B], D>,
    weight: Tensor<T, D>,
    bias: Tensor<T, D>,
    eps: T,
) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let centre = mean(|d: D| x[[b, d]]);
        let scale = (mean(|d: D| (x[[b, d]] - centre).powi(2)) + eps).rsqrt();
        tensor(|d: D| (x[[b, d]] - centre) * scale * weight[d] + bias[d])
    })
}

/// Normalises the middle axis, with a weight along it and one gain for all.
#[op]
pub fn channel_norm<T: Float>(
    x: Tensor<T, N, C, P>,
    weight: Tensor<T, C>,
    gain: Tensor<T>,
) -> Tensor<T, N, C, P> {
    let scale = tensor(|n: N, p: P| (mean(|c: C| x[[n, c, p]].powi(2)) + 0.1).rsqrt());
    tensor(|n: N, c: C, p: P| x[[n, c, p]] * scale[[n, p]] * weight[c] * gain[[]])
}

#[op]
pub fn centre_channels<T: Float>(x: Tensor<T, N, C, H, W>) -> Tensor<T, N, C, H, W> {
    let centre = tensor(|c: C| mean(|n: N, h: H, w: W| x[[n, c, h, w]]));
    tensor(|n: N, c: C, h: H, w: W| x[[n, c, h, w]] - centre[c])
}

/// Every thread of a row reads all of a local tensor.
#[op]
pub fn attend<T: Float>(q: Tensor<T, N, D>, k: Tensor<T, M, D>) -> Tensor<T, N, D> {
    tensor(|n: N| {
        let weight = tensor(|m: M| sum(|d: D| q[[n, d]] * k[[m, d]]).tanh());
        let mass = sum(|m: M| weight[m].abs()) + 1.0;
        tensor(|d: D| max(|m: M| weight[m] * k[[m, d]]) / mass)
    })
}

/// A loop that no row reaches, but whose length calls for 64-bit counters.
#[op]
pub fn rarely_long<T: Float>(x: Tensor<T, N, D>, length: usize) -> Tensor<T, N, D> {
    dim!(M = length);
    tensor(|n: N| {
        let mass = sum(|d: D| x[[n, d]].abs());
        let mass = if mass > 1e9 { stop_grad(max(|m: M| (m as T * mass).sin())) } else { mass };
        tensor(|d: D| x[[n, d]] / mass)
    })
}

#[op]
pub fn pick_rows<T: Element>(x: Tensor<T, N, C>, index: Tensor<i64, M>) -> Tensor<T, M, C> {
    tensor(|m: M, c: C| x[[wrap(index[m], N), c]])
}

#[op]
pub fn bag<T: Float>(x: Tensor<T, N>, index: Tensor<i64, B, M>) -> Tensor<T, B, M> {
    tensor(|b: B| {
        let mass = sum(|m: M| x[index[[b, m]]].exp());
        tensor(|m: M| x[index[[b, m]]] / mass)
    })
}

#[op]
pub fn sorted_picks(x: Tensor<f32, N>, index: Tensor<i64, M>) -> Tensor<i64, M> {
    let order = argsort(|m: M| x[index[m]]);
    tensor(|m: M| order[m] as i64)
}

#[op]
pub fn add_rows<T: Num>(
    x: Tensor<T, N, C>,
    index: Tensor<i64, M>,
    rows: Tensor<T, M, C>,
) -> Tensor<T, N, C> {
    scatter_add(x, |m: M, c: C| ([index[m], c], rows[[m, c]]))
}

#[op]
pub fn raise<T: Num>(x: Tensor<T, N>, index: Tensor<i64, M>, to: Tensor<T, M>) -> Tensor<T, N> {
    scatter_max(x, |m: M| ([index[m]], to[m]))
}

#[op]
pub fn segments<T: Float>(x: Tensor<T, N, C>, ends: Tensor<i64, S, 2>) -> Tensor<T, S, C> {
    tensor(|s: S, c: C| (ends[[s, 0]]..ends[[s, 1]]).sum(|n| x[[n, c]]))
}

#[op]
pub fn window_peaks<T: Float>(x: Tensor<T, B, N>, length: usize) -> Tensor<T, B, N> {
    tensor(|b: B, n: N| ((n - 1).max(0)..(n - 1 + length).min(N)).max(|at| x[[b, at]]))
}

/// Each thread has a tensor of its own, whose length only the call settles.
#[op]
pub fn commonest_count(x: Tensor<i64, S, N>, bins: usize) -> Tensor<i32, N> {
    dim!(K = bins);
    tensor(|n: N| {
        let (mut counts, mut most) = (tensor(|_: K| 0), 0);
        for s in 0..S {
            counts[x[[s, n]]] += 1;
            most = most.max(counts[x[[s, n]]]);
        }
        most
    })
}

#[op]
pub fn item_sums<T: Float>(xs: &[Tensor<T, N, Each<H>>; L]) -> Tensor<T, L, N> {
    tensor(|l: L, n: N| (0..H[l]).sum(|h| xs[l][[n, h]]))
}

#[op]
pub fn descend<T: Float>(x: &mut Tensor<T, N, D>, by: Tensor<T, N, D>) {
    x = tensor(|n: N, d: D| x[[n, d]] - by[[n, d]]);
}

#[op]
pub fn step<T: Float>(x: &mut Tensor<T, N, D>, by: Tensor<T, N, D>, most: T) {
    x = tensor(|n: N| {
        let length = sum(|d: D| x[[n, d]].abs());
        require!(length <= most, "a row's length is {length}");
        tensor(|d: D| x[[n, d]] - by[[n, d]] * length)
    });
}
