// Ops that read windows and computed positions, as their authors would write them.

#[op]
fn deformable_attention(
    values: &[Tensor<f32, Each<H>, M, D>; L],
    places: Tensor<f32, Q, M, L>,
    weights: Tensor<f32, Q, M, L>,
) -> Tensor<f32, Q, M, D> {
    tensor(|q: Q, m: M, d: D| {
        sum(|l: L| {
            let y = places[[q, m, l]] * H[l] as f32 - 0.5;
            let (row, down) = (y.floor() as i64, y - y.floor());
            let pixel = |i: i64| values[l].get([row + i, m, d]).unwrap_or(0.0);
            weights[[q, m, l]] * ((1.0 - down) * pixel(0) + down * pixel(1))
        })
    })
}

#[op]
fn pool_on_a_level(
    levels: &[Tensor<f32, C, Each<W>>; L],
    spans: Tensor<f32, K, 2>,
    picks: Tensor<i64, K>,
) -> Tensor<f32, K, C, P> {
    dim!(P = K + 1);
    tensor(|k: K, c: C, p: P| {
        let ([start, length], l) = (spans[k], picks[k].rem_euclid(L));
        (0..picks[k].rem_euclid(3) + 1).mean(|i| {
            let x = (start + length * (p as f32 + i as f32 / 3.0) / P as f32).abs() * W[l] as f32;
            let pixel = |j: i64| levels[l].get([c, x.floor() as i64 + j]).unwrap_or(0.0);
            (1.0 - x.fract()) * pixel(0) + x.fract() * pixel(1)
        })
    })
}

#[op]
fn clipped_maximum(x: Tensor<f32, C, W>, reach: usize, stride: usize) -> Tensor<f32, C, Q> {
    dim!(Q = W / (stride + 1));
    tensor(|c: C, q: Q| {
        let centre = q * (stride + 1);
        ((centre - reach).max(0)..(centre + reach + 1).min(W)).max(|w| x[[c, w]])
    })
}

#[op]
fn smooth(x: Tensor<f32, W>, reach: usize) -> Tensor<f32, W> {
    tensor(|w: W| (-reach..reach + 1).sum(|i| x[(w + i).clamp(0, W - 1)].sin()))
}

#[op]
fn crowded_histogram(places: Tensor<i64, N>, weights: Tensor<f32, N>) -> Tensor<f32, P> {
    dim!(P = N / 24 + 1);
    scatter_add(tensor(|_: P| 0.0), |n: N| ([(places[n] + n).rem_euclid(P)], weights[n]))
}
