//! A data set that needs no files: discs, boxes and triangles on a noisy slope of colour.

use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{Ellipse, PrimitiveStyle, Rectangle, Triangle};
use fastrand::Rng;
use image::{Rgb, RgbImage};

use crate::dataset::{Dataset, Object, Sample, iou};
use crate::pictures::Canvas;

pub const CLASSES: [&str; 3] = ["disc", "box", "triangle"];
const MOST_OBJECTS: usize = 5;

/// The same square images in every run. One in six is empty.
pub fn draw(side: u32) -> Dataset {
    let mut random = Rng::with_seed(0);
    let mut samples = |count| {
        (0..count).map(|_| sample(side, random.usize(..=MOST_OBJECTS), &mut random)).collect()
    };
    Dataset {
        classes: CLASSES.map(String::from).to_vec(),
        test: samples(200),
        train: samples(1200),
    }
}

/// An image with up to `count` shapes: one that would hide much of another is left out.
pub fn sample(side: u32, count: usize, random: &mut Rng) -> Sample {
    let [left, right] = [(); 2].map(|()| [(); 3].map(|()| random.u32(..90)));
    let mut image = RgbImage::from_fn(side, side, |x, _| {
        let shade = |c: usize| (left[c] * (side - x) + right[c] * x) / side + random.u32(..24);
        Rgb([0, 1, 2].map(shade).map(|shade| shade as u8))
    });
    let mut objects = Vec::<Object>::new();
    for _ in 0..count {
        let width = random.u32(side / 8..side * 2 / 5);
        let height = random.u32(width * 3 / 4..=width * 4 / 3);
        let (x, y) = (random.u32(..=side - width), random.u32(..=side - height));
        let corners = [x, y, x + width, y + height].map(|it| it as f32);
        if objects.iter().all(|other| iou(other.corners, corners) < 0.05) {
            let class = random.usize(..CLASSES.len());
            let frame = Rectangle::new(Point::new(x as i32, y as i32), Size::new(width, height));
            paint(&mut Canvas(&mut image), class, frame, random);
            objects.push(Object { corners, class, is_difficult: false });
        }
    }
    Sample { image, objects }
}

/// The colour says nothing of the class.
fn paint(canvas: &mut Canvas, class: usize, frame: Rectangle, random: &mut Rng) {
    let mut colour = [random.u8(170..), random.u8(60..), random.u8(..)];
    random.shuffle(&mut colour);
    let fill = PrimitiveStyle::with_fill(Rgb888::new(colour[0], colour[1], colour[2]));
    let Rectangle { top_left, size } = frame;
    match CLASSES[class] {
        "disc" => canvas.add(Ellipse::new(top_left, size).into_styled(fill)),
        "box" => canvas.add(frame.into_styled(fill)),
        _ => {
            let (right, bottom) = (size.width as i32 - 1, size.height as i32 - 1);
            let [a, b, c] = [(random.i32(0..=right), 0), (0, bottom), (right, bottom)]
                .map(|(x, y)| top_left + Point::new(x, y));
            canvas.add(Triangle::new(a, b, c).into_styled(fill));
        }
    }
}
