//! The scene from above: voxels brighten with their height, keypoints are orange, and boxes green.

use image::{Rgb, RgbImage};

use crate::pipeline::{RANGE, Scene};

const SIDE: u32 = 768;
const PIXELS_PER_METRE: f32 = SIDE as f32 / (RANGE[3] - RANGE[0]);

pub fn draw(scene: &Scene) -> RgbImage {
    let mut picture = RgbImage::from_pixel(SIDE, SIDE, Rgb([14, 16, 24]));
    let mut voxels = scene.voxels.clone();
    voxels.sort_by(|a, b| a[2].total_cmp(&b[2]));
    for [x, y, z, _] in voxels {
        let height = (z - RANGE[2]) / (RANGE[5] - RANGE[2]);
        let colour = [300.0 * height, 40.0 + 330.0 * height, 110.0 + 260.0 * height];
        dot(&mut picture, [x, y], 2, Rgb(colour.map(|level| level as u8)));
    }
    for &[x, y, ..] in &scene.keypoints {
        dot(&mut picture, [x, y], 3, Rgb([255, 150, 40]));
    }
    scene.boxes.iter().for_each(|&rotated| outline(&mut picture, rotated));
    picture
}

fn dot(picture: &mut RgbImage, [x, y]: [f32; 2], size: i64, colour: Rgb<u8>) {
    let [left, top] =
        [x - RANGE[0], RANGE[4] - y].map(|metres| (metres * PIXELS_PER_METRE) as i64 - size / 2);
    for at in 0..size * size {
        if let (Ok(column), Ok(row)) =
            (u32::try_from(left + at % size), u32::try_from(top + at / size))
            && let Some(pixel) = picture.get_pixel_mut_checked(column, row)
        {
            *pixel = colour;
        }
    }
}

fn outline(picture: &mut RgbImage, [x, y, length, width, angle]: [f32; 5]) {
    let (sin, cos) = angle.sin_cos();
    let steps = (length.max(width) * PIXELS_PER_METRE * 2.0) as u32 + 1;
    for step in 0..=steps {
        let along = step as f32 / steps as f32 - 0.5;
        for [u, v] in [[along, -0.5], [along, 0.5], [-0.5, along], [0.5, along]] {
            let (u, v) = (u * length, v * width);
            dot(picture, [x + u * cos - v * sin, y + u * sin + v * cos], 1, Rgb([80, 240, 120]));
        }
    }
}
