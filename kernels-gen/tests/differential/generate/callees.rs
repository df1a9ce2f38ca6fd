// What random ops may call.

#[op::helper]
fn blend<T: Float>(a: T, b: T) -> T {
    if a > b {
        return a * b;
    }
    a.sin() - b
}

#[op::helper]
fn snap_slope<T: Float>(x: T, y: T) -> (T, T) {
    (y, 0.5 + x)
}

#[op::helper(derivative = snap_slope)]
fn snap<T: Float>(x: T, y: T) -> T {
    x.round() + y
}

#[op::helper]
fn dot<T: Float>(a: Tensor<T, D>, b: Tensor<T, D>) -> T {
    sum(|d: D| a[d] * b[d])
}

#[op]
fn silu<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g] * x[g].sigmoid())
}

#[op]
fn times<T: Float>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * b[g])
}

#[op]
fn softmax<T: Float>(x: Tensor<T, [B], D>) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let peak = max(|d: D| x[[b, d]]);
        let total = sum(|d: D| (x[[b, d]] - peak).exp());
        tensor(|d: D| (x[[b, d]] - peak).exp() / total)
    })
}

#[op]
fn running<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    cumsum(|g: G| x[g])
}

#[op]
fn bend_backward<T: Float>(
    x: Tensor<T, [G]>,
    y: Tensor<T, [G]>,
    dy: Tensor<T, [G]>,
) -> Tensor<T, [G]> {
    let total = sum(|g: G| dy[g] * y[g]);
    tensor(|g: G| dy[g] * x[g].cos() + 0.25 * total)
}

#[op(backward = bend_backward)]
fn bend<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].tanh())
}

#[op]
fn sorted<T: Float>(x: Tensor<T, [B], D>) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let order = argsort(|d: D| x[[b, d]]);
        tensor(|d: D| x[[b, order[d]]])
    })
}

#[op]
fn centre<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], D, [B]> {
    let total = tensor(|a: A, b: B| sum(|d: D| x[[a, d, b]]));
    tensor(|a: A, d: D, b: B| x[[a, d, b]] - total[[a, b]] / D as T)
}

#[op]
fn mix_backward<T: Float>(
    a: Tensor<T, [G]>,
    b: Tensor<T, [G]>,
    y: Tensor<T, [G]>,
    dy: Tensor<T, [G]>,
) -> (Tensor<T, [G]>, Tensor<T, [G]>) {
    tensor(|g: G| (dy[g] * b[g].sin(), dy[g] * (a[g] - y[g])))
}

#[op(backward = mix_backward)]
fn mix<T: Float>(a: Tensor<T, [G]>, b: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * b[g].cos())
}

#[op]
fn smear_backward<T: Float>(
    x: Tensor<T, [B], D>,
    #[no_grad] y: Tensor<T, [B], D>,
    dy: Tensor<T, [B], D>,
) -> Tensor<T, [B], D> {
    tensor(|b: B| scatter(cumsum(|d: D| dy[[b, d]]), |d: D| (d / 2, dy[[b, d]] * x[[b, d]])))
}

#[op(backward = smear_backward)]
fn smear<T: Float>(x: Tensor<T, [B], D>) -> Tensor<T, [B], D> {
    tensor(|b: B| cumsum(|d: D| x[[b, d]]))
}
