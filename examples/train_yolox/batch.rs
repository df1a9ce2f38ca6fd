//! Samples as tensors, padded to one size and one number of objects.

use image::{Rgb, RgbImage, imageops};
use opsmith::Result;
use opsmith::prelude::*;

use crate::dataset::Sample;
use crate::model::STRIDES;

const PADDING: Rgb<u8> = Rgb([114; 3]);

pub struct Batch {
    /// `[B, 3, H, W]`, from -1 to 1.
    pub images: Tensor<f32, Rank4>,
    /// `[B, G, 4]`: centre and size.
    pub boxes: Tensor<f32, Rank3>,
    pub classes: Tensor<i64, Rank2>,
    /// How many of each image's `G` rows are objects.
    pub counts: Tensor<i64, Rank1>,
}

impl Batch {
    pub fn new(samples: &[Sample], device: &Device) -> Result<Self> {
        let most = |size: fn(&Sample) -> usize| samples.iter().map(size).max().unwrap_or(0);
        let width = most(|it| it.image.width() as usize).next_multiple_of(STRIDES[2]);
        let height = most(|it| it.image.height() as usize).next_multiple_of(STRIDES[2]);
        let rows = most(|it| it.objects.len());

        let (mut pixels, mut boxes, mut classes) = (Vec::new(), Vec::new(), Vec::new());
        for (at, Sample { image, objects }) in samples.iter().enumerate() {
            let mut padded = RgbImage::from_pixel(width as u32, height as u32, PADDING);
            imageops::replace(&mut padded, image, 0, 0);
            pixels.extend_from_slice(&padded);
            for object in objects {
                let [left, top, right, bottom] = object.corners;
                boxes.push([
                    left.midpoint(right),
                    top.midpoint(bottom),
                    right - left,
                    bottom - top,
                ]);
                classes.push(object.class as i64);
            }
            boxes.resize((at + 1) * rows, [0.0; 4]);
            classes.resize((at + 1) * rows, 0);
        }
        let counts = samples.iter().map(|it| it.objects.len() as i64).collect();
        let size = samples.len();
        Ok(Self {
            images: planes(&Tensor::from_vec(pixels, [size, height, width, 3], device)?)?,
            boxes: Tensor::from_vec(boxes.into_flattened(), [size, rows, 4], device)?,
            classes: Tensor::from_vec(classes, [size, rows], device)?,
            counts: Tensor::from_vec(counts, [size], device)?,
        })
    }
}

/// Pixels travel to the device as bytes, and become floats there.
#[op]
fn planes(pixels: Tensor<u8, B, H, W, 3>) -> Tensor<f32, B, 3, H, W> {
    tensor(|b: B| (0..3).map(|c| tensor(|y: H, x: W| pixels[[b, y, x, c]] as f32 / 127.5 - 1.0)))
}

/// A copy that is mirrored, left to right and top to bottom, each at random.
///
/// Cells and shapes have no upright. For photographs of things that do, leave the second out.
pub fn flipped(sample: &Sample, random: &mut fastrand::Rng) -> Sample {
    let (mut image, mut objects) = (sample.image.clone(), sample.objects.clone());
    let sides = [image.width() as f32, image.height() as f32];
    let flips = [imageops::flip_horizontal_in_place, imageops::flip_vertical_in_place];
    for (axis, flip) in flips.into_iter().enumerate().filter(|_| random.bool()) {
        flip(&mut image);
        for corners in objects.iter_mut().map(|object| &mut object.corners) {
            (corners[axis], corners[axis + 2]) =
                (sides[axis] - corners[axis + 2], sides[axis] - corners[axis]);
        }
    }
    Sample { image, objects }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::Object;

    #[test]
    fn a_box_stays_on_its_pixels_through_flips_and_padding() -> Result<()> {
        let image = RgbImage::from_fn(40, 20, |x, y| Rgb([255 * u8::from((x, y) == (3, 5)), 0, 0]));
        let dot = Object { corners: [3.0, 5.0, 4.0, 6.0], class: 2, is_difficult: false };
        let (sample, mut random) =
            (Sample { image, objects: vec![dot] }, fastrand::Rng::with_seed(1));
        let mut places = std::collections::BTreeSet::new();
        for _ in 0..20 {
            let empty = Sample { image: RgbImage::new(8, 40), objects: Vec::new() };
            let batch = Batch::new(&[empty, flipped(&sample, &mut random)], &Device::cpu())?;
            assert_eq!(batch.images.shape(), [2, 3, 64, 64]);
            assert_eq!((batch.counts.to_vec()?, batch.classes.to_vec()?), (vec![0, 1], vec![0, 2]));
            let centre = batch.boxes.slice(s![1, 0])?.to_vec()?;
            let (x, y) = (centre[0] as usize, centre[1] as usize);
            assert_eq!(batch.images.slice(s![1, .., y, x])?.to_vec()?, [1.0, -1.0, -1.0]);
            places.insert((x, y));
        }
        assert_eq!(places.len(), 4);
        Ok(())
    }
}
