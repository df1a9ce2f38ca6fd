//! Reads and writes through indices. An index in `-n..n` is accepted, and any other is an error.

use opsmith::op;

/// The slices of `x` at `index` along `axis`. A negative index counts from the end.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let index = Tensor::from_slice(&[-1_i64, 0, 1], [3], &cpu)?;
/// assert_eq!(ops::index_select(&x, &index, 0)?.to_vec()?, [3.0, 4.0, 1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn index_select<T: Element>(
    x: Tensor<T, [A], D, [B]>,
    index: Tensor<i64, M>,
    axis: Axis<D>,
) -> Tensor<T, [A], M, [B]> {
    tensor(|a: A, m: M| x[[a, wrap(index[m], D)]])
}

/// `x`, with each slice of `src` along `axis` added to the slice that `index` names.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let index = Tensor::from_slice(&[1_i64, 1], [2], &cpu)?;
/// let src = Tensor::from_slice(&[10.0_f32, 20.0, 30.0, 40.0], [2, 2], &cpu)?;
/// assert_eq!(ops::index_add(&x, &index, &src, 0)?.to_vec()?, [1.0, 2.0, 43.0, 64.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn index_add<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    index: Tensor<i64, M>,
    src: Tensor<T, [A], M, [B]>,
    axis: Axis<D>,
) -> Tensor<T, [A], D, [B]> {
    scatter_add(x, |a: A, m: M| ([a, wrap(index[m], D)], src[[a, m]]))
}

/// Reads `x` along `axis` at an index for each element. Off that axis, the shapes are equal.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let index = Tensor::from_slice(&[1_i64, 0], [2, 1], &cpu)?;
/// assert_eq!(ops::gather(&x, &index, 1)?.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn gather<T: Element>(
    x: Tensor<T, [A], D, [B]>,
    index: Tensor<i64, [A], M, [B]>,
    axis: Axis<D>,
) -> Tensor<T, [A], M, [B]> {
    tensor(|a: A, m: M, b: B| x[[a, wrap(index[[a, m, b]], D), b]])
}

/// `x`, with each element of `src` written along `axis` at its index.
///
/// Of several writes to one place, the last wins and alone gets the gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 0.0, 0.0], [3], &cpu)?;
/// let index = Tensor::from_slice(&[2_i64, 0, 2], [3], &cpu)?;
/// let src = Tensor::from_slice(&[5.0_f32, 6.0, 7.0], [3], &cpu)?;
/// assert_eq!(ops::scatter(&x, &index, &src, 0)?.to_vec()?, [6.0, 0.0, 7.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn scatter<T: Element>(
    x: Tensor<T, [A], D, [B]>,
    index: Tensor<i64, [A], M, [B]>,
    src: Tensor<T, [A], M, [B]>,
    axis: Axis<D>,
) -> Tensor<T, [A], D, [B]> {
    scatter(x, |a: A, m: M, b: B| ([a, wrap(index[[a, m, b]], D), b], src[[a, m, b]]))
}

/// `x`, with each element of `src` added along `axis` at its index.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 0.0, 0.0], [3], &cpu)?;
/// let index = Tensor::from_slice(&[2_i64, 0, 2], [3], &cpu)?;
/// let src = Tensor::from_slice(&[5.0_f32, 6.0, 7.0], [3], &cpu)?;
/// assert_eq!(ops::scatter_add(&x, &index, &src, 0)?.to_vec()?, [6.0, 0.0, 12.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn scatter_add<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    index: Tensor<i64, [A], M, [B]>,
    src: Tensor<T, [A], M, [B]>,
    axis: Axis<D>,
) -> Tensor<T, [A], D, [B]> {
    scatter_add(x, |a: A, m: M, b: B| ([a, wrap(index[[a, m, b]], D), b], src[[a, m, b]]))
}

/// The parts of `x` that the rows of `index` address, each by its first `R` coordinates.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let index = Tensor::from_slice(&[1_i64, 0, 0, -1], [2, 2], &cpu)?;
/// assert_eq!(ops::gather_nd::<_, 2, _>(&x, &index)?.to_vec()?, [3.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn gather_nd<T: Element, const R: usize>(
    x: Tensor<T, [G; R], [B]>,
    index: Tensor<i64, M, R>,
) -> Tensor<T, M, [B]> {
    tensor(|m: M| x[G::at(|r| wrap(index[[m, r]], G::SIZES[r]))])
}

/// `x`, with `values` written to the parts that the rows of `index` address, or added to them.
///
/// A row holds the first `R` coordinates. Of several writes to one place, the last wins.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let index = Tensor::from_slice(&[1_i64, 0, 0, -1], [2, 2], &cpu)?;
/// let values = Tensor::from_slice(&[30.0_f32, 20.0], [2], &cpu)?;
/// let y = ops::index_put::<_, 2, _>(&x, &index, &values, false)?;
/// assert_eq!(y.to_vec()?, [1.0, 20.0, 30.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn index_put<T: Num, const R: usize>(
    x: Tensor<T, [G; R], [B]>,
    index: Tensor<i64, M, R>,
    values: Tensor<T, M, [B]>,
    accumulate: bool,
) -> Tensor<T, [G; R], [B]> {
    let update = |m: M| ([G::at(|r| wrap(index[[m, r]], G::SIZES[r]))], values[m]);
    if accumulate { scatter_add(x, update) } else { scatter(x, update) }
}

/// `x`, with the slices of `src` written along `axis` at `start`, `start + step` and so on.
///
/// A negative `start` counts from the end.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 0.0, 0.0, 0.0], [4], &cpu)?;
/// let src = Tensor::from_slice(&[5.0_f32, 6.0], [2], &cpu)?;
/// assert_eq!(ops::slice_assign(&x, &src, 0, 1, 2)?.to_vec()?, [0.0, 5.0, 0.0, 6.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn slice_assign<T: Element>(
    x: Tensor<T, [A], D, [B]>,
    src: Tensor<T, [A], M, [B]>,
    axis: Axis<D>,
    start: i64,
    step: usize,
) -> Tensor<T, [A], D, [B]> {
    require!(step > 0, "`step` is 0, but must be at least 1");
    let first = if start < 0 { start + D } else { start };
    require!(
        M == 0 || first >= 0 && first < D && M - 1 <= (D - 1 - first) / step,
        "{M} slices from `start` {start} by `step` {step} leave an axis whose size is {D}"
    );
    scatter(x, |a: A, m: M| ([a, first + m * step], src[[a, m]]))
}

/// Adds an axis of size `classes` that is true only at each index.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let index = Tensor::from_slice(&[0_i64, -1], [2], &cpu)?;
/// assert_eq!(ops::one_hot(&index, 3)?.to_vec()?, [true, false, false, false, false, true]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn one_hot(index: Tensor<i64, [G]>, classes: usize) -> Tensor<bool, [G], C> {
    dim!(C = classes);
    tensor(|g: G| {
        let class = wrap(index[g], C);
        tensor(|c: C| c == class)
    })
}

/// The sum of the rows `offsets[s]..offsets[s + 1]` of `x`, for each segment `s`.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3, 1], &cpu)?;
/// let offsets = Tensor::from_slice(&[0_i64, 2, 2, 3], [4], &cpu)?;
/// assert_eq!(ops::segment_sum(&x, &offsets)?.to_vec()?, [3.0, 0.0, 3.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn segment_sum<T: Num>(x: Tensor<T, N, C>, offsets: Tensor<i64, P>) -> Tensor<T, S, C>
where
    P: NonEmpty,
{
    dim!(S = P - 1);
    tensor(|s: S| {
        let (start, end) = (offsets[s as i64], offsets[s + 1]);
        require!(start <= end, "`offsets` fall from {start} to {end}");
        require!(start >= 0 && end <= N, "`offsets` span {start}..{end}, but `x` has {N} rows");
        tensor(|c: C| (start..end).sum(|n| x[[n, c]]))
    })
}
