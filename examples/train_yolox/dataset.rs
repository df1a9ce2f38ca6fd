//! Images and the objects in them.

use std::fmt;

use image::RgbImage;

/// Left, top, right and bottom, in pixels.
pub type Corners = [f32; 4];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object {
    pub corners: Corners,
    pub class: usize,
    /// Pascal VOC's mark for an object that a score neither demands nor holds against a detector.
    pub is_difficult: bool,
}

pub struct Sample {
    pub image: RgbImage,
    pub objects: Vec<Object>,
}

pub struct Dataset {
    pub classes: Vec<String>,
    pub train: Vec<Sample>,
    pub test: Vec<Sample>,
}

impl fmt::Display for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} images to train on and {} to score", self.train.len(), self.test.len())?;
        for (class, name) in self.classes.iter().enumerate() {
            let [train, test] = [&self.train, &self.test].map(|samples| {
                samples.iter().flat_map(|it| &it.objects).filter(|it| it.class == class).count()
            });
            write!(f, "\n  {name}: {train} and {test} objects")?;
        }
        Ok(())
    }
}

/// The intersection over the union of two boxes.
pub fn iou(a: Corners, b: Corners) -> f32 {
    let area =
        |[left, top, right, bottom]: Corners| (right - left).max(0.0) * (bottom - top).max(0.0);
    let overlap = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if overlap > 0.0 { overlap / (area(a) + area(b) - overlap) } else { 0.0 }
}
