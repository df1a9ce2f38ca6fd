//! Choosing among the points of a cloud, by their distances.

use opsmith::op;

/// For each centre, the first `samples` points closer than `radius`, and how many were found.
///
/// A row with fewer hits is padded with its first, or with 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let xyz = [5.0_f32, 0.0, 0.0, 0.5, 0.0, 0.0, 0.0, 0.5, 0.0];
/// let points = Tensor::from_slice(&xyz, [1, 3, 3], &cpu)?;
/// let centres = Tensor::from_slice(&[0.0_f32; 3], [1, 1, 3], &cpu)?;
/// let (hits, found) = ops::ball_query(&centres, &points, 1.0, 4)?;
/// assert_eq!((hits.to_vec()?, found.to_vec()?), (vec![1, 2, 1, 1], vec![2]));
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn ball_query<T: Float>(
    centres: Tensor<T, B, M, 3>,
    points: Tensor<T, B, N, 3>,
    radius: T,
    samples: usize,
) -> (Tensor<i64, B, M, S>, Tensor<i64, B, M>) {
    require!(radius >= 0.0, "`radius` is {radius}, but must not be negative");
    dim!(S = samples);
    tensor(|b: B, m: M| {
        let (mut hits, mut found) = (tensor(|_: S| 0), 0);
        for n in 0..N {
            if found == S {
                break;
            }
            if squared_distance(centres[[b, m]], points[[b, n]]) < radius * radius {
                (hits[found], found) = (n, found + 1);
            }
        }
        (padded(hits, found), found)
    })
}

/// Picks `samples` points of each cloud: the first, and then each time the one farthest from all
/// those picked.
///
/// No index comes twice. Of equally far points the first wins, and points with a NaN come last.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let on_a_line = [0.0_f32, 1.0, 9.0, 5.0].map(|x| [x, 0.0, 0.0]);
/// let points = Tensor::from_slice(&on_a_line.concat(), [1, 4, 3], &cpu)?;
/// assert_eq!(ops::farthest_point_sample(&points, 3)?.to_vec()?, [0, 2, 3]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn farthest_point_sample<T: Float>(
    points: Tensor<T, B, N, 3>,
    samples: usize,
) -> Tensor<i64, B, S> {
    // Below every distance, and in this order.
    const INVALID: T = -1.0;
    const PICKED: T = -2.0;
    require!(samples <= N, "`samples` is {samples}, but a cloud has only {N} points");
    dim!(S = samples);
    tensor(|b: B| {
        let is_invalid = |n: N| (0..3).any(|c| points[[b, n, c]].is_nan());
        let mut nearest = tensor(|n: N| if is_invalid(n) { INVALID } else { T::INFINITY });
        let mut picks = tensor(|_: S| 0);
        for s in 1..S {
            let last = picks[s - 1];
            nearest[last] = PICKED;
            nearest = tensor(|n: N| {
                let distance = squared_distance(points[[b, n]], points[[b, last]]);
                if distance < nearest[n] { distance } else { nearest[n] }
            });
            picks[s] = argmax(|n: N| nearest[n]);
        }
        picks
    })
}

#[op::helper]
pub(crate) fn squared_distance<T: Float>(a: [T; 3], b: [T; 3]) -> T {
    (0..3).sum(|c| (a[c] - b[c]).powi(2))
}

/// `hits`, with the first in the place of those that were not found.
#[op::helper]
pub(crate) fn padded(hits: Tensor<i64, S>, found: i64) -> Tensor<i64, S> {
    tensor(|s: S| if s < found { hits[s] } else { hits[0] })
}
