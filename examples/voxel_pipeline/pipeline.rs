//! The stages, and the few ops that join the library's together.

use std::time::Instant;

use opsmith::prelude::*;
use opsmith::{Result, memory, ops};

use crate::scan::Point;

/// The least x, y, z, and the greatest.
pub const RANGE: [f32; 6] = [-25.6, -25.6, -3.2, 25.6, 25.6, 3.2];
const VOXEL: f32 = 0.2;
const GRID: [usize; 3] = [32, 256, 256];
const KEYPOINTS: usize = 512;

/// What the picture shows.
pub struct Scene {
    pub voxels: Vec<Point>,
    pub keypoints: Vec<Point>,
    /// Centre x, y, length, width and angle.
    pub boxes: Vec<[f32; 5]>,
}

/// The mean of each voxel's points.
#[op]
fn voxel_means(voxels: Tensor<f32, K, P, D>, counts: Tensor<i64, K>) -> Tensor<f32, K, D> {
    tensor(|k: K, d: D| sum(|p: P| voxels[[k, p, d]]) / counts[k] as f32)
}

/// A batch of one grid, with each voxel's number in its cell and -1 elsewhere.
#[op]
fn cell_index(cells: Tensor<i64, K, 3>, size: [usize; 3]) -> Tensor<i64, 1, Z, Y, X> {
    dim!(Z = size[0]);
    dim!(Y = size[1]);
    dim!(X = size[2]);
    let empty = [tensor(|_: Z, _: Y, _: X| -1)];
    scatter_max(empty, |k: K| ([0, cells[[k, 0]], cells[[k, 1]], cells[[k, 2]]], k as i64))
}

/// Each cell as image 0, z, y, x.
#[op]
fn in_first_image(cells: Tensor<i64, M, 3>) -> Tensor<i64, M, 4> {
    tensor(|m: M| [0, cells[[m, 0]], cells[[m, 1]], cells[[m, 2]]])
}

/// A box along the main axis of the points that rise above each group's floor, and its score.
#[op]
fn propose(
    #[no_grad] groups: Tensor<f32, 1, 4, M, S>,
    found: Tensor<i64, 1, M>,
) -> (Tensor<f32, M, 5>, Tensor<f32, M>) {
    tensor(|m: M| {
        let hits = 0..found[[0, m]].max(1);
        let at = |s| (0..3).map(|c| groups[[0, c, m, s]]);
        let (floor, top) = (hits.min(|s| at(s)[2]), hits.max(|s| at(s)[2]));
        let weight = |s| if at(s)[2] > floor + 0.25 { 1.0 } else { 0.0 };
        let (count, x, y) = hits.sum(|s| (weight(s), weight(s) * at(s)[0], weight(s) * at(s)[1]));
        let [x, y] = [x, y].map(|total| total / count.max(1.0));
        let offset = |s| [at(s)[0] - x, at(s)[1] - y].map(|it| it * weight(s));
        let (xx, xy, yy) = hits.sum(|s| {
            let [dx, dy] = offset(s);
            (dx * dx, dx * dy, dy * dy)
        });
        let angle = 0.5 * (2.0 * xy).atan2(xx - yy);
        let (sin, cos) = angle.sin_cos();
        let length = 2.0 * hits.max(|s| (offset(s)[0] * cos + offset(s)[1] * sin).abs());
        let width = 2.0 * hits.max(|s| (offset(s)[1] * cos - offset(s)[0] * sin).abs());
        ([x, y, length + 0.4, width + 0.4, angle], (top - floor) * count.ln_1p())
    })
}

/// Runs one stage, and prints its time and the CPU memory that it took at its peak.
fn stage<R>(name: &str, device: &Device, work: impl FnOnce() -> Result<(R, String)>) -> Result<R> {
    memory::reset_peak();
    let (before, start) = (memory::usage().in_use, Instant::now());
    let (result, summary) = work()?;
    device.synchronize()?;
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    let megabytes = memory::usage().peak.saturating_sub(before) as f64 / 1e6;
    println!("{name:10}{milliseconds:8.2} ms{megabytes:8.2} MB  {summary}");
    Ok(result)
}

fn rows<const D: usize>(tensor: &Tensor<f32, Rank2>) -> Result<Vec<[f32; D]>> {
    Ok(tensor.to_vec()?.as_chunks().0.to_vec())
}

pub fn run(points: &[Point], device: &Device) -> Result<Scene> {
    let points = Tensor::from_slice(points.as_flattened(), [points.len(), 4], device)?;

    let (features, cells) = stage("voxelize", device, || {
        let (voxels, cells, counts) = ops::voxelize(&points, [VOXEL; 3], RANGE, 5, 1_000_000)?;
        let summary = format!("{} voxels", counts.len());
        Ok(((voxel_means(&voxels, &counts)?, cells), summary))
    })?;
    let [count, _] = features.dims();
    let centres = features.narrow(1, 0, 3)?.contiguous()?;

    let picks = stage("sample", device, || {
        let picks = ops::farthest_point_sample(&centres.unsqueeze(0)?, KEYPOINTS.min(count))?;
        let summary = format!("{} keypoints", picks.len());
        Ok((picks.squeeze(0)?, summary))
    })?;
    let keypoints = ops::index_select(&centres, &picks, 0)?;

    let (near, wide, found) = stage("query", device, || {
        let coords = in_first_image(&ops::index_select(&cells, &picks, 0)?)?;
        let grid = cell_index(&cells, GRID)?;
        let (near, close) =
            ops::voxel_query(&keypoints, &centres, &coords, &grid, 0.8, 16, [4; 3])?;
        let (wide, found) =
            ops::ball_query(&keypoints.unsqueeze(0)?, &centres.unsqueeze(0)?, 2.4, 512)?;
        let [close, far] = [close.sum_all()?.to_scalar()?, found.sum_all()?.to_scalar()?];
        Ok(((near, wide, found), format!("{close} voxels in nearby cells, {far} in balls")))
    })?;

    let channels = features.transpose(0, 1)?.unsqueeze(0)?.contiguous()?.tracked();
    let grouped = stage("group", device, || {
        let grouped = ops::group_points(&channels, &near.unsqueeze(0)?)?;
        let summary = format!("shape {:?}", grouped.shape());
        Ok((grouped, summary))
    })?;
    stage("pool", device, || {
        let (pooled, _) = ops::max(&grouped, -1)?;
        let gradient = pooled.sum_all()?.backward()?.of(&channels)?;
        let reached = gradient.to_vec()?.iter().filter(|&&slope| slope != 0.0).count();
        Ok(((), format!("a gradient for {reached} of {} features", gradient.len())))
    })?;

    let boxes = stage("suppress", device, || {
        let (boxes, scores) = propose(&ops::group_points(&channels.detach(), &wide)?, &found)?;
        let stands_out = ops::gt(&scores, &Tensor::full(4.0, [1], device)?)?;
        let (boxes, scores) =
            (ops::mask_select(&boxes, &stands_out)?, ops::mask_select(&scores, &stands_out)?);
        let kept = ops::nms_rotated(&boxes, &scores, 0.01)?;
        let summary = format!("{} of {} boxes kept", kept.len(), scores.len());
        Ok((ops::index_select(&boxes, &kept, 0)?, summary))
    })?;
    Ok(Scene {
        voxels: rows(&features)?,
        keypoints: rows(&ops::index_select(&features, &picks, 0)?)?,
        boxes: rows(&boxes)?,
    })
}

#[cfg(test)]
mod tests {
    use opsmith::testing::devices;

    use super::*;

    #[test]
    fn a_scan_with_no_point_in_range_goes_through_every_stage() {
        for device in devices() {
            for points in [&[][..], &[[99.0, 0.0, 0.0, 1.0], [f32::NAN; 4]]] {
                let scene = run(points, &device).unwrap();
                assert!(
                    scene.voxels.is_empty() && scene.keypoints.is_empty() && scene.boxes.is_empty()
                );
            }
        }
    }

    #[test]
    fn each_car_of_the_street_gets_a_box() {
        let scene = run(&crate::scan::street(), &Device::cpu()).unwrap();
        assert_eq!(scene.keypoints.len(), KEYPOINTS);
        for &[x, y, ..] in scene.voxels.iter().filter(|voxel| voxel[2] > -1.0) {
            assert!(scene.boxes.iter().any(|it| (it[0] - x).hypot(it[1] - y) < 5.0), "{x}, {y}");
        }
    }
}
