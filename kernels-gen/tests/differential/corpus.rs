// Ops of the kinds that users write.

#[op]
fn attention(
    q: Tensor<f32, B, S, D>,
    k: Tensor<f32, B, L, D>,
    v: Tensor<f32, B, L, E>,
    causal: bool,
) -> Tensor<f32, B, S, E> {
    tensor(|b: B, s: S| {
        let score = |l: L| {
            let product = sum(|d: D| q[[b, s, d]] * k[[b, l, d]]) * (D as f32).rsqrt();
            if causal && l as i64 > s as i64 { f32::NEG_INFINITY } else { product }
        };
        let peak = max(score);
        let weights = tensor(|l: L| (score(l) - peak).exp());
        let total = sum(|l: L| weights[l]);
        tensor(|e: E| sum(|l: L| weights[l] * v[[b, l, e]]) / total)
    })
}

#[op]
fn group_norm(
    x: Tensor<f32, N, C, [S]>,
    weight: Tensor<f32, C>,
    bias: Option<Tensor<f32, C>>,
    groups: usize,
    eps: f32,
) -> Tensor<f32, N, C, [S]> {
    require!(groups > 0 && C % groups == 0, "{groups} groups do not divide the channels");
    dim!(G = groups);
    dim!(K = C / groups);
    tensor(|n: N| {
        let (centre, scale) = tensor(|g: G| {
            let centre = mean(|k: K, s: S| x[[n, g * K + k, s]]);
            (centre, (mean(|k: K, s: S| (x[[n, g * K + k, s]] - centre).powi(2)) + eps).rsqrt())
        });
        tensor(|c: C, s: S| {
            let normal = (x[[n, c, s]] - centre[c / K]) * scale[c / K] * weight[c];
            if let Some(bias) = bias { normal + bias[c] } else { normal }
        })
    })
}

#[op]
fn batch_norm(
    x: Tensor<f32, N, C, H, W>,
    weight: Tensor<f32, C>,
    eps: f32,
) -> (Tensor<f32, N, C, H, W>, Tensor<f32, C>) {
    let centre = tensor(|c: C| mean(|n: N, h: H, w: W| x[[n, c, h, w]]));
    let spread = tensor(|c: C| mean(|n: N, h: H, w: W| (x[[n, c, h, w]] - centre[c]).powi(2)));
    let normal = tensor(|n: N, c: C, h: H, w: W| {
        (x[[n, c, h, w]] - centre[c]) * (spread[c] + eps).rsqrt() * weight[c]
    });
    (normal, centre)
}

#[op]
fn max_pool(x: Tensor<f32, C, H, W>, window: usize, stride: usize) -> Tensor<f32, C, P, Q> {
    dim!(K = window);
    dim!(P = (H + 2 - window) / stride + 1);
    dim!(Q = (W - window) / stride + 1);
    tensor(|c: C, p: P, q: Q| {
        max(|i: K, j: K| x.get([c, p * stride + i - 1, q * stride + j]).unwrap_or(-9.0))
    })
}

#[op]
fn adaptive_average(x: Tensor<f32, C, W>, cells: usize) -> Tensor<f32, C, P> {
    dim!(P = cells);
    tensor(|c: C, p: P| (p * W / P..((p + 1) * W + P - 1) / P).mean(|w| x[[c, w]]))
}

#[op]
fn convolve(
    x: Tensor<f32, C, H, W>,
    weight: Tensor<f32, O, C, 2, K>,
    dilation: usize,
) -> Tensor<f32, O, H, W> {
    tensor(|o: O, h: H, w: W| {
        sum(|c: C, k: K| {
            (0..2).sum(|i| {
                x.get([c, h + i * dilation, w + k - K / 2]).unwrap_or(0.0) * weight[[o, c, i, k]]
            })
        })
    })
}

#[op]
fn bilinear(image: Tensor<f32, C, H, W>, points: Tensor<f32, N, 2>) -> Tensor<f32, N, C> {
    tensor(|n: N| {
        let (y, x) = (points[[n, 0]] * H as f32, points[[n, 1]] * W as f32);
        let (top, left) = (y.floor(), x.floor());
        let (down, right) = (y - top, x - left);
        tensor(|c: C| {
            let at =
                |i: i64, j: i64| image.get([c, top as i64 + i, left as i64 + j]).unwrap_or(0.0);
            (at(0, 0) * (1.0 - right) + at(0, 1) * right) * (1.0 - down)
                + (at(1, 0) * (1.0 - right) + at(1, 1) * right) * down
        })
    })
}

#[op]
fn distances(a: Tensor<f32, N, D>, b: Tensor<f32, M, D>) -> Tensor<f32, N, M> {
    tensor(|n: N, m: M| sum(|d: D| (a[[n, d]] - b[[m, d]]).powi(2)).sqrt())
}

#[op]
fn chamfer(a: Tensor<f32, N, 3>, b: Tensor<f32, M, 3>) -> (Tensor<f32>, Tensor<i64, N>) {
    let squared = |n: N, m: M| (0..3).sum(|d| (a[[n, d]] - b[[m, d]]).powi(2));
    let there = mean(|n: N| min(|m: M| squared(n, m)));
    let back = mean(|m: M| min(|n: N| squared(n, m)));
    (there + back, tensor(|n: N| argmin(|m: M| squared(n, m))))
}

#[op]
fn focal_loss(logits: Tensor<f32, N, C>, labels: Tensor<i64, N>, gamma: f32) -> Tensor<f32> {
    let total = sum(|n: N| {
        if labels[n] < 0 {
            return 0.0;
        }
        let peak = max(|c: C| logits[[n, c]]);
        let log_p = logits[[n, labels[n]]] - peak - sum(|c: C| (logits[[n, c]] - peak).exp()).ln();
        -(1.01 - log_p.exp()).powf(gamma) * log_p
    });
    total / count(|n: N| labels[n] >= 0).max(1) as f32
}

#[op]
fn divergence(log_p: Tensor<f32, [B], C>, q: Tensor<f32, [B], C>) -> Tensor<f32, [B]> {
    tensor(|b: B| {
        sum(|c: C| if q[[b, c]] > 0.0 { q[[b, c]] * (q[[b, c]].ln() - log_p[[b, c]]) } else { 0.0 })
    })
}

#[op]
fn distribution_loss(
    logits: Tensor<f32, N, 4, K>,
    #[no_grad] target: Tensor<f32, N, 4>,
) -> Tensor<f32, N> {
    tensor(|n: N| {
        (0..4).mean(|side| {
            let place = target[[n, side]].abs().min(K as f32 - 1.25).max(0.0);
            let (low, share) = (place as i64, place.fract());
            let log_total = sum(|k: K| logits[[n, side, k]].exp()).ln();
            log_total - logits[[n, side, low]] * (1.0 - share) - logits[[n, side, low + 1]] * share
        })
    })
}

#[op]
fn embedding_bag(
    table: Tensor<f32, V, D>,
    words: Tensor<i64, M>,
    weights: Tensor<f32, M>,
    offsets: Tensor<i64, E>,
) -> Tensor<f32, B, D> {
    dim!(B = E - 1);
    tensor(|b: B, d: D| {
        (offsets[b as i64]..offsets[b + 1]).sum(|m| table[[words[m], d]] * weights[m])
    })
}

#[op]
fn residual_rms_norm(
    x: Tensor<f32, [B], D>,
    residual: Tensor<f32, [B], D>,
    weight: Tensor<f32, D>,
    eps: f32,
) -> (Tensor<f32, [B], D>, Tensor<f32, [B], D>) {
    tensor(|b: B| {
        let joined = tensor(|d: D| x[[b, d]] + residual[[b, d]]);
        let scale = (mean(|d: D| joined[d] * joined[d]) + eps).rsqrt();
        (tensor(|d: D| joined[d] * scale * weight[d]), joined)
    })
}

#[op]
fn clipped_adam(
    p: &mut Tensor<f32, [G]>,
    m: &mut Tensor<f32, [G]>,
    v: &mut Tensor<f32, [G]>,
    grad: Tensor<f32, [G]>,
    rate: f32,
    step: i64,
) {
    let norm = sum(|g: G| grad[g] * grad[g]).sqrt();
    require!(norm.is_finite(), "the gradient's norm is {norm}");
    let clipped = |g: G| grad[g] / norm.max(1.0);
    *m = tensor(|g: G| 0.9 * m[g] + 0.1 * clipped(g));
    *v = tensor(|g: G| 0.99 * v[g].abs() + 0.01 * clipped(g).powi(2));
    let unbiased = 1.0 - 0.9_f32.powf(step as f32 + 1.0);
    *p = tensor(|g: G| p[g] - rate * m[g] / unbiased / (v[g].sqrt() + 0.01));
}

#[op]
fn update_cache(cache: &mut Tensor<f32, S, D>, rows: Tensor<f32, M, D>, places: Tensor<i64, M>) {
    *cache = scatter(cache, |m: M| (places[m], rows[m]));
}

#[op]
fn route_to_experts(
    logits: Tensor<f32, N, E>,
    experts: Tensor<f32, E, D>,
    k: usize,
) -> Tensor<f32, N, D> {
    dim!(K = k);
    tensor(|n: N| {
        let chosen = top_k::<K>(|e: E| logits[[n, e]]);
        let total = sum(|k: K| logits[[n, chosen[k]]].exp());
        tensor(|d: D| sum(|k: K| logits[[n, chosen[k]]].exp() / total * experts[[chosen[k], d]]))
    })
}

#[op]
fn edge_softmax(
    scores: Tensor<f32, E>,
    targets: Tensor<i64, E>,
    nodes: Tensor<f32, N>,
) -> Tensor<f32, E> {
    let peak = scatter_max(nodes, |e: E| (targets[e], scores[e]));
    let weights = tensor(|e: E| (scores[e] - peak[targets[e]]).exp());
    let totals = scatter_add(tensor(|_: N| 0.5), |e: E| (targets[e], weights[e]));
    tensor(|e: E| weights[e] / totals[targets[e]])
}

#[op]
fn composite(density: Tensor<f32, R, S>, colour: Tensor<f32, R, S, 3>) -> Tensor<f32, R, 3> {
    tensor(|r: R| {
        let depth = cumsum(|s: S| density[[r, s]].softplus());
        sum(|s: S| {
            let weight = (-depth[s]).exp() * density[[r, s]].softplus().exp_m1();
            (0..3).map(|c| weight * colour[[r, s, c]])
        })
    })
}

#[op]
fn centred_and_gated(
    x: Tensor<f32, N, C, S>,
    gain: Tensor<f32, N>,
) -> (Tensor<f32, N, C, S>, Tensor<f32, N, C, S>) {
    let centred = tensor(|c: C| {
        let total = sum(|n: N, s: S| x[[n, c, s]]);
        tensor(|n: N, s: S| x[[n, c, s]] - 0.1 * total)
    });
    tensor(|n: N, c: C, s: S| {
        let value = centred[[c, n, s]];
        ((value * gain[n].exp()).tanh(), if value > 0.0 { value * x[[n, c, s]] } else { gain[n] })
    })
}

#[op]
fn gated_power(
    x: Tensor<f32, Broadcast<[G]>>,
    gate: Tensor<f32, Broadcast<[G]>>,
    shift: Tensor<f32, Broadcast<[G]>>,
    exponent: f32,
) -> Tensor<f32, [G]> {
    tensor(|g: G| {
        let size = (-x[g].abs()).exp().ln_1p() + gate[g].sigmoid();
        shift[g] + if exponent > 0.0 { size * size } else { size.powf(exponent) }
    })
}
