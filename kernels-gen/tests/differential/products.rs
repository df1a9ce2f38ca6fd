// Sums of products, in the ways that users write them.

#[op]
fn batched<T: Num>(a: Tensor<T, Broadcast<[G]>, M, K>, b: Tensor<T, Broadcast<[G]>, N, K>) -> Tensor<T, [G], M, N> {
    tensor(|g: G, m: M, n: N| sum(|k: K| a[[g, m, k]] * b[[g, n, k]]))
}

#[op]
fn linear<T: Float>(x: Tensor<T, [B], K>, w: Tensor<T, O, K>, bias: Option<Tensor<T, O>>) -> Tensor<T, [B], O> {
    tensor(|b: B, o: O| {
        let total = sum(|k: K| x[[b, k]] * w[[o, k]]);
        if let Some(bias) = bias { total + bias[o] } else { total }
    })
}

#[op]
fn perceptron<T: Float>(x: Tensor<T, B, K>, up: Tensor<T, K, H>, bias: Tensor<T, H>, down: Tensor<T, H, O>) -> Tensor<T, B, O> {
    let hidden = tensor(|b: B, h: H| (sum(|k: K| x[[b, k]] * up[[k, h]]) + bias[h]).tanh());
    tensor(|b: B, o: O| sum(|h: H| hidden[[b, h]] * down[[h, o]]))
}

#[op]
fn gated<T: Float>(x: Tensor<T, B, K>, gate: Tensor<T, O, K>, up: Tensor<T, O, K>) -> Tensor<T, B, O> {
    tensor(|b: B, o: O| {
        let (g, u) = sum(|k: K| (x[[b, k]] * gate[[o, k]], x[[b, k]] * up[[o, k]]));
        g * g.sigmoid() * u
    })
}

#[op]
fn normalised<T: Float>(x: Tensor<T, B, K>, scale: Tensor<T, K>, w: Tensor<T, O, K>) -> Tensor<T, B, O> {
    tensor(|b: B| {
        let norm = (sum(|k: K| x[[b, k]].powi(2)) + 0.1).rsqrt();
        tensor(|o: O| sum(|k: K| (x[[b, k]] * norm * scale[k]).max(0.0) * w[[o, k]].sin()))
    })
}

#[op]
fn attend<T: Float>(q: Tensor<T, B, S, D>, k: Tensor<T, B, L, D>, v: Tensor<T, B, L, E>, scale: T) -> Tensor<T, B, S, E> {
    tensor(|b: B, s: S| {
        let scores = tensor(|l: L| sum(|d: D| q[[b, s, d]] * k[[b, l, d]] * scale));
        let peak = stop_grad(max(|l: L| scores[l]));
        let total = sum(|l: L| (scores[l] - peak).exp());
        tensor(|e: E| sum(|l: L| (scores[l] - peak).exp() / total * v[[b, l, e]]))
    })
}

#[op]
fn tempered<T: Float>(a: Tensor<T, M, I, J>, b: Tensor<T, N, I, J>, heat: Tensor<T, M>) -> Tensor<T, M, N> {
    tensor(|m: M, n: N| sum(|i: I, j: J| a[[m, i, j]] * b[[n, i, j]] / heat[m].exp()))
}

#[op]
fn shared_heads<T: Float>(q: Tensor<T, H, S, D>, k: Tensor<T, J, L, D>, share: usize) -> Tensor<T, H, S, L> {
    require!(share > 0, "no head is shared");
    tensor(|h: H, s: S, l: L| sum(|d: D| q[[h, s, d]] * k.get([h / share, l, d]).unwrap_or(0.0)))
}

#[op]
fn embedded<T: Float>(table: Tensor<T, V, K>, ids: Tensor<i64, B>, w: Tensor<T, O, K>) -> Tensor<T, B, O> {
    tensor(|b: B, o: O| sum(|k: K| table[[ids[b], k]] * w[[o, k]]))
}

#[op]
fn two_axes<T: Float>(x: Tensor<T, B, I, J>, w: Tensor<T, J, O, I>) -> Tensor<T> {
    sum(|b: B, o: O| sum(|i: I, j: J| x[[b, i, j]] * w[[j, o, i]]).powi(2))
}

#[op]
fn first_columns<T: Float>(a: Tensor<T, M, K>, b: Tensor<T, K, N>, from: usize) -> Tensor<T, M, N> {
    tensor(|m: M, n: N| (from..K).sum(|k| a[[m, k]] * b[[k, n]]))
}

#[op]
fn grouped<T: Float>(x: Tensor<T, N, C, W>, w: Tensor<T, O, K, F>, stride: usize, pad: usize, each: usize) -> Tensor<T, N, O, P> {
    require!(stride > 0 && each > 0, "a stride or a group is empty");
    dim!(P = W / stride + 1);
    tensor(|n: N, o: O, p: P| {
        sum(|k: K, f: F| w[[o, k, f]] * x.get([n, o / each * K + k, p * stride + f - pad]).unwrap_or(0.0))
    })
}

#[op]
fn activated<T: Float>(x: Tensor<T, N, C, W>, w: Tensor<T, O, C, F>, bias: Tensor<T, O>) -> Tensor<T, N, O, W> {
    let positive = tensor(|n: N, c: C, i: W| x[[n, c, i]].max(0.0));
    tensor(|n: N, o: O, p: W| {
        let total = sum(|c: C, f: F| w[[o, c, f]] * positive.get([n, c, p - f]).unwrap_or(0.0));
        (total + bias[o]).sigmoid()
    })
}

#[op]
fn three_taps<T: Float>(x: Tensor<T, H, W, C>, w: Tensor<T, 3, 3, C, O>) -> Tensor<T, H, W, O> {
    tensor(|h: H, i: W, o: O| {
        sum(|c: C| (0..3).sum(|y| (0..3).sum(|z| w[[y, z, c, o]] * x.get([h + y - 1, i + z - 1, c]).unwrap_or(0.0))))
    })
}

#[op]
fn depthwise<T: Float>(x: Tensor<T, N, C, W>, w: Tensor<T, C, F>) -> Tensor<T, N, C, P> {
    dim!(P = (W - F + 1).max(0));
    tensor(|n: N, c: C, p: P| sum(|f: F| x[[n, c, p + f]] * w[[c, f]]))
}

#[op]
fn transposed<T: Float>(x: Tensor<T, N, C, W>, w: Tensor<T, C, O, F>, stride: usize) -> Tensor<T, N, O, P> {
    dim!(P = W * stride + F);
    scatter_add(tensor(|n: N, o: O, p: P| T::ZERO), |n: N, o: O, i: W, f: F| {
        ([n, o, i * stride + f], sum(|c: C| x[[n, c, i]] * w[[c, o, f]]))
    })
}

#[op]
fn reflected<T: Float>(x: Tensor<T, N, C, W>, w: Tensor<T, O, C, F>) -> Tensor<T, N, O, W> {
    tensor(|n: N, o: O, p: W| sum(|c: C, f: F| w[[o, c, f]] * x[[n, c, (p + f - 1).abs().min(W - 1)]]))
}

#[op]
fn deformed<T: Float>(x: Tensor<T, N, C, W>, shift: Tensor<T, N, F, W>, w: Tensor<T, O, C, F>) -> Tensor<T, N, O, W> {
    tensor(|n: N, o: O, p: W| {
        sum(|c: C, f: F| {
            let at = (p + f) as T + shift[[n, f, p]];
            let [left, right] = [0, 1].map(|i| x.get([n, c, at.floor() as i64 + i]).unwrap_or(0.0));
            w[[o, c, f]] * (left + (right - left) * (at - at.floor()))
        })
    })
}
