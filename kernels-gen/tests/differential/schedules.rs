// Ops that each need one of the CPU's special schedules.

#[op]
fn resize_rows(x: Tensor<f32, N, W>, cells: usize) -> Tensor<f32, N, Q> {
    dim!(Q = cells);
    tensor(|n: N, q: Q| {
        let place = (q as f32 + 0.3) * W as f32 / (Q as f32 + 0.9);
        let left = place as i64;
        x[[n, left]] * (1.0 - place.fract()) + x[[n, (left + 1).min(W - 1)]] * place.fract()
    })
}

#[op]
fn overlaps(a: Tensor<f32, N, 2>, b: Tensor<f32, M, 2>) -> Tensor<f32, N, M> {
    tensor(|n: N, m: M| {
        let ([low, high], [start, end]) = (a[n], b[m]);
        (high.min(end) - low.max(start)) * (end - start).powi(2)
    })
}

#[op]
fn binned_loss(logits: Tensor<f32, N, S, K>, bins: Tensor<i64, N, S>) -> Tensor<f32, N> {
    tensor(|n: N| {
        sum(|s: S| {
            let peak = max(|k: K| logits[[n, s, k]]);
            sum(|k: K| (logits[[n, s, k]] - peak).exp()) - logits[[n, s, bins[[n, s]]]]
        })
    })
}

#[op]
fn correlate(a: Tensor<f32, C, W>, b: Tensor<f32, C, W>, reach: usize) -> Tensor<f32, D, W> {
    dim!(D = reach);
    tensor(|d: D, w: W| sum(|c: C| a[[c, w]] * b.get([c, w - d]).unwrap_or(0.0)))
}

#[op]
fn gated_taps(x: Tensor<f32, C, L>, weight: Tensor<f32, C, K>) -> Tensor<f32, C, L> {
    tensor(|c: C, l: L| sum(|k: K| weight[[c, k]] * x.get([c, l - k]).unwrap_or(0.0)).tanh())
}

#[op]
fn gated_halves(x: Tensor<f32, N, W>, bias: Tensor<f32, D>) -> Tensor<f32, N, D> {
    tensor(|n: N, d: D| {
        let at = |half: i64| x.get([n, 2 * d + half]).unwrap_or(0.5);
        at(0) * (at(1) + bias[d]).tanh()
    })
}

#[op]
fn add_rows(
    x: Tensor<f32, V, D>,
    rows: Tensor<f32, M, D>,
    to: Tensor<i64, M>,
) -> Tensor<f32, V, D> {
    scatter_add(x, |m: M| (wrap(to[m], V), rows[m]))
}

#[op]
fn ranked(x: Tensor<f32, N, D>, falls: bool) -> (Tensor<f32, D, N>, Tensor<i64, D, N>) {
    let order = if falls {
        tensor(|n: N| argsort_desc(|d: D| x[[n, d]]))
    } else {
        tensor(|n: N| argsort(|d: D| x[[n, d]]))
    };
    tensor(|d: D, n: N| (x[[n, order[[n, d]]]], order[[n, d]]))
}

// The backward adds to rows that overlap, so `[row, column]` must stay two loops.
#[op]
fn lagged_rows(x: Tensor<f32, H, W>, lag: usize) -> Tensor<f32, P, W> {
    dim!(P = H - lag);
    tensor(|p: P, w: W| x[[p + lag, w]] * x[[p as i64, w]])
}

// Ranges at the ends of `i64`, whose lengths and later chunks overflow.

#[op]
fn sum_of_none(x: Tensor<f32, N>, slack: usize) -> Tensor<f32> {
    (i64::MAX - slack..i64::MIN + slack).sum(|i| x.get([i]).unwrap_or(1.0))
}

#[op]
fn sum_of_last(x: Tensor<f32, N>, count: Tensor<i64>) -> Tensor<f32> {
    let start = i64::MAX - count[[]].clamp(0, N);
    (start..i64::MAX).sum(|i| x[i - start])
}

// The repacked copy of `planes` must not be made when there are none.
#[op]
fn sample_if_given(
    planes: Option<Tensor<f32, C, W>>,
    base: Tensor<f32, C, W>,
    at: Tensor<i64, M>,
) -> Tensor<f32, C, M> {
    tensor(|c: C, m: M| {
        let place = wrap(((at[m] as f32).sin() * 0.9 * W as f32) as i64, W);
        if planes.is_some() && at[m] != 1 {
            planes.map_or(0.0, |planes| planes[[c, place]])
        } else {
            base[[c, place]]
        }
    })
}

// For `B` of size 1, the backward adds at `[c, 0, place]`, where `place` runs past that size.
#[op]
fn picks_in_front(x: Tensor<f32, C, D, [B]>, at: Tensor<i64, M>) -> Tensor<f32, M, C, [B]> {
    tensor(|m: M, c: C, b: B| x[[c, wrap(at[m], D), b]])
}

// In the variant that does not grow, only the result needs the old value, which the update overwrites.
#[op]
fn grow_or_reset(
    p: &mut Tensor<f64, N>,
    fresh: Tensor<f64, N>,
    grows: bool,
    reports: bool,
) -> Tensor<f64, N> {
    let old = p;
    *p = tensor(|n: N| if grows { old[n].exp() } else { fresh[n] });
    tensor(|n: N| if reports { old[n].sin() } else { 0.0 })
}

// Narrow integers wrap, and so do the counts of their shifts, in every lane.
#[op]
fn narrow_integers(words: Tensor<i32, N>, bytes: Tensor<u8, N>) -> (Tensor<i32, N>, Tensor<u8, N>) {
    tensor(|n: N| {
        let (word, byte) = (words[n], bytes[n]);
        let mixed = ((word * 1_103_515_245) << (word * 13)) ^ (i32::MIN >> (word + 31));
        (mixed + i32::MIN / (word | 1), ((byte * 201) << (byte + 6)) - (byte >> 1))
    })
}
