//! Sums of products: the matrix product and convolutions. Images are `[N, C, H, W]`, and each pair
//! of attributes is height, then width.

use opsmith::op;

use crate::sampling::bilinear;

/// The matrix product over the last two axes. The ranks must be equal, and a leading axis of size 1
/// stretches.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let b = Tensor::from_slice(&[10.0_f32, 1.0], [2, 1], &cpu)?;
/// assert_eq!(ops::matmul(&a, &b)?.to_vec()?, [12.0, 34.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn matmul<T: Float>(
    a: Tensor<T, Broadcast<[G]>, M, K>,
    b: Tensor<T, Broadcast<[G]>, K, N>,
) -> Tensor<T, [G], M, N> {
    tensor(|g: G, m: M, n: N| sum(|k: K| a[[g, m, k]] * b[[g, k, n]]))
}

/// Slides each filter of `weight` over the zero-padded image, without flipping it.
///
/// The channels of `x` and the filters are cut into `groups` equal parts, and a filter sees the
/// channels of its own part alone.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [1, 1, 1, 4], &cpu)?;
/// let weight = Tensor::from_slice(&[-1.0_f32, 0.0, 1.0], [1, 1, 1, 3], &cpu)?;
/// let slopes = ops::conv2d(&x, &weight, None, [1, 1], [0, 1], [1, 1], 1)?;
/// assert_eq!(slopes.to_vec()?, [2.0, 2.0, 2.0, -3.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn conv2d<T: Float>(
    x: Tensor<T, N, C, H, W>,
    weight: Tensor<T, O, K, KH, KW>,
    bias: Option<Tensor<T, O>>,
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
) -> Tensor<T, N, O, OH, OW> {
    require!(stride[0] > 0 && stride[1] > 0, "`stride` must be at least 1");
    require!(dilation[0] > 0 && dilation[1] > 0, "`dilation` must be at least 1");
    require!(groups > 0, "`groups` must be at least 1");
    require!(
        C % groups == 0 && C / groups == K,
        "`x` has {C} channels, but `weight` takes {K} in each of {groups} groups"
    );
    require!(O % groups == 0, "the {O} filters of `weight` do not make {groups} equal `groups`");
    require!(KH > 0 && KW > 0, "the kernel of `weight` is {KH} by {KW}, which is empty");
    dim!(SpanH = dilation[0] * (KH - 1) + 1);
    dim!(SpanW = dilation[1] * (KW - 1) + 1);
    dim!(PaddedH = H + 2 * padding[0]);
    dim!(PaddedW = W + 2 * padding[1]);
    require!(
        SpanH <= PaddedH && SpanW <= PaddedW,
        "the kernel spans {SpanH} by {SpanW}, but the padded image is only {PaddedH} by {PaddedW}"
    );
    dim!(OH = (PaddedH - SpanH) / stride[0] + 1);
    dim!(OW = (PaddedW - SpanW) / stride[1] + 1);
    tensor(|n: N, o: O, oh: OH, ow: OW| {
        let group = o / (O / groups);
        let total = sum(|k: K, kh: KH, kw: KW| {
            let h = oh * stride[0] + kh * dilation[0] - padding[0];
            let w = ow * stride[1] + kw * dilation[1] - padding[1];
            weight[[o, k, kh, kw]] * x.get([n, group * K + k, h, w]).unwrap_or(0.0)
        });
        if let Some(bias) = bias { total + bias[o] } else { total }
    })
}

/// A convolution whose taps each move by an `offset` of their own at each place, and read the image
/// bilinearly, with zeros outside. If there is a `mask`, it weighs each tap at each place.
///
/// The channels of `offset` are the taps in row-major order, each as y and then x.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[2.0_f32, 4.0], [1, 1, 1, 2], &cpu)?;
/// let offset = Tensor::from_slice(&[0.0_f32, 0.0, 0.5, 0.5], [1, 2, 1, 2], &cpu)?;
/// let weight = Tensor::from_slice(&[10.0_f32], [1, 1, 1, 1], &cpu)?;
/// let moved = ops::deform_conv2d(&x, &offset, &weight, None, [1, 1], [0, 0], [1, 1])?;
/// assert_eq!(moved.to_vec()?, [30.0, 20.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn deform_conv2d<T: Float>(
    x: Tensor<T, N, C, H, W>,
    offset: Tensor<T, N, { 2 * KH * KW }, OH, OW>,
    weight: Tensor<T, O, C, KH, KW>,
    mask: Option<Tensor<T, N, { KH * KW }, OH, OW>>,
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
) -> Tensor<T, N, O, OH, OW> {
    require!(stride[0] > 0 && stride[1] > 0, "`stride` must be at least 1");
    require!(dilation[0] > 0 && dilation[1] > 0, "`dilation` must be at least 1");
    require!(KH > 0 && KW > 0, "the kernel of `weight` is {KH} by {KW}, which is empty");
    dim!(SpanH = dilation[0] * (KH - 1) + 1);
    dim!(SpanW = dilation[1] * (KW - 1) + 1);
    dim!(PaddedH = H + 2 * padding[0]);
    dim!(PaddedW = W + 2 * padding[1]);
    require!(
        SpanH <= PaddedH && SpanW <= PaddedW,
        "the kernel spans {SpanH} by {SpanW}, but the padded image is only {PaddedH} by {PaddedW}"
    );
    dim!(OH = (PaddedH - SpanH) / stride[0] + 1);
    dim!(OW = (PaddedW - SpanW) / stride[1] + 1);
    tensor(|n: N, o: O, oh: OH, ow: OW| {
        sum(|c: C, kh: KH, kw: KW| {
            let tap = kh * KW + kw;
            let h = oh * stride[0] + kh * dilation[0] - padding[0];
            let w = ow * stride[1] + kw * dilation[1] - padding[1];
            let [down, across] = [0, 1].map(|axis| offset[[n, 2 * tap + axis, oh, ow]]);
            let sample = bilinear(x[[n, c]], h as T + down, w as T + across);
            let share = if let Some(mask) = mask { mask[[n, tap, oh, ow]] } else { 1.0 };
            weight[[o, c, kh, kw]] * (sample * share)
        })
    })
}
