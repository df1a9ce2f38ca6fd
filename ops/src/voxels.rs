//! Point clouds on a grid.

use opsmith::op;

use crate::neighbours::{padded, squared_distance};

/// Sorts points into the cells of a grid. Returns each voxel's points, padded with zeros, its cell
/// as z, y, x, and how many points it holds.
///
/// A point starts with x, y, z. `range` is the least x, y, z and then the greatest, and points
/// outside it are left out. A cell is `floor((p - low) / voxel_size)` in `f32`. Voxels are in order
/// of their first point, and keep their first `max_points`. Memory follows the points, not the grid.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let xyz = [2.5_f32, 0.5, 0.5, 0.5, 0.5, 1.5, 2.1, 0.1, 0.1];
/// let points = Tensor::from_slice(&xyz, [3, 3], &cpu)?;
/// let range = [0.0, 0.0, 0.0, 4.0, 4.0, 4.0];
/// let (voxels, cells, counts) = ops::voxelize(&points, [1.0; 3], range, 5, 100)?;
/// assert_eq!(voxels.shape(), [2, 5, 3]);
/// assert_eq!(cells.to_vec()?, [0, 0, 2, 1, 0, 0]);
/// assert_eq!(counts.to_vec()?, [2, 1]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn voxelize<T: Float>(
    #[no_grad] points: Tensor<T, N, D>,
    voxel_size: [f32; 3],
    range: [f32; 6],
    max_points: usize,
    max_voxels: usize,
) -> (Tensor<T, K, P, D>, Tensor<i64, K, 3>, Tensor<i64, K>) {
    require!(D >= 3, "a point starts with x, y and z, but `points` has {D} columns");
    let grid = (0..3).map(|c| ((range[c + 3] - range[c]) / voxel_size[c]).round_ties_even());
    for c in 0..3 {
        require!(voxel_size[c] > 0.0, "`voxel_size` must be positive, but is {voxel_size}");
        require!(range[c] <= range[c + 3], "`range` is {range}, which ends before it starts");
    }
    require!(
        grid[0] * grid[1] * grid[2] < 4e18,
        "`range` and `voxel_size` make a grid of {grid} cells, which is too many to number"
    );
    dim!(P = max_points);

    let cell = |n: N| (0..3).map(|c| ((points[[n, c]] as f32 - range[c]) / voxel_size[c]).floor());
    let key = tensor(|n: N| {
        let at = cell(n);
        let ([x, y, z], [width, height, _]) = (at.map(|it| it as i64), grid.map(|it| it as i64));
        let is_inside = (0..3).all(|c| at[c] >= 0.0 && at[c] < grid[c]);
        if is_inside { (z * height + y) * width + x } else { -1 }
    });
    // The order is stable, so the points of a voxel follow each other as they came.
    let order = argsort(|n: N| key[n]);
    let sorted = tensor(|n: N| key[order[n]]);
    let leads = |n: N| sorted[n] >= 0 && sorted.get(n - 1).unwrap_or(-1) != sorted[n];
    let after = scatter_add(tensor(|_: N| 0), |n: N| leads(n).then_some(([order[n]], n + 1)));
    let firsts: Tensor<i64, V> = filter(|n: N| after[n] > 0);
    dim!(K = V.min(max_voxels));

    tensor(|k: K| {
        let first = firsts[k as i64];
        let start = after[first] - 1;
        let held = count(|p: P| sorted.get(start + p).unwrap_or(-1) == key[first]);
        let voxel = tensor(|p: P, d: D| if p < held { points[[order[start + p], d]] } else { 0.0 });
        (voxel, cell(first).rev().map(|it| it as i64), held)
    })
}

/// For each centre, the first `samples` points within `radius` among those of nearby cells, and
/// how many were found.
///
/// `coords` is each centre's image, z, y, x, and `grid` holds a point's index in each cell, or -1.
/// Cells up to `reach` away in z, y and x are searched, z outermost. A row with fewer hits is
/// padded with its first, or with 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let points = Tensor::from_slice(&[2.0_f32, 0.0, 0.0, 1.0, 0.0, 0.0], [2, 3], &cpu)?;
/// let grid = Tensor::from_slice(&[-1_i64, 1, 0], [1, 1, 1, 3], &cpu)?;
/// let centres = Tensor::from_slice(&[0.5_f32, 0.0, 0.0], [1, 3], &cpu)?;
/// let coords = Tensor::from_slice(&[0_i64; 4], [1, 4], &cpu)?;
/// let (hits, found) = ops::voxel_query(&centres, &points, &coords, &grid, 1.5, 3, [2; 3])?;
/// assert_eq!((hits.to_vec()?, found.to_vec()?), (vec![1, 0, 1], vec![2]));
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn voxel_query<T: Float>(
    centres: Tensor<T, M, 3>,
    points: Tensor<T, N, 3>,
    coords: Tensor<i64, M, 4>,
    grid: Tensor<i64, B, Z, Y, X>,
    radius: T,
    samples: usize,
    reach: [usize; 3],
) -> (Tensor<i64, M, S>, Tensor<i64, M>) {
    // Far beyond any grid, and small enough that a sum of two cannot wrap.
    const FAR: i64 = 1 << 61;
    require!(radius >= 0.0, "`radius` is {radius}, but must not be negative");
    dim!(S = samples);
    let around = |cell: i64, reach: i64, size: i64| {
        let (cell, reach) = (cell.clamp(-FAR, FAR), reach.min(FAR));
        (cell - reach).max(0)..(cell + reach + 1).min(size)
    };
    tensor(|m: M| {
        let cells = grid[coords[[m, 0]]];
        let (mut hits, mut found) = (tensor(|_: S| 0), 0);
        for z in around(coords[[m, 1]], reach[0], Z) {
            for y in around(coords[[m, 2]], reach[1], Y) {
                for x in around(coords[[m, 3]], reach[2], X) {
                    let n = cells[[z, y, x]];
                    if found == S {
                        break;
                    }
                    if n >= 0 && squared_distance(centres[m], points[n]) <= radius * radius {
                        (hits[found], found) = (n, found + 1);
                    }
                }
            }
        }
        (padded(hits, found), found)
    })
}
