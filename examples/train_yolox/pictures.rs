//! Pictures of the results: predicted boxes, and the loss curve.

use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context, Result};
use embedded_graphics::mono_font::iso_8859_1::FONT_6X10;
use embedded_graphics::mono_font::{MonoTextStyle, MonoTextStyleBuilder};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{Line, Polyline, PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Alignment, Baseline, Text};
use image::{Rgb, RgbImage, imageops};

use crate::dataset::Sample;
use crate::detect::Detection;
use crate::train::{LOSS_NAMES, Losses, mean};

const COLOURS: [Rgb888; 6] = [
    Rgb888::new(230, 159, 0),
    Rgb888::new(86, 180, 233),
    Rgb888::new(40, 190, 130),
    Rgb888::new(220, 130, 190),
    Rgb888::new(240, 228, 66),
    Rgb888::new(240, 110, 60),
];
const WHITE: Rgb<u8> = Rgb([255; 3]);
/// Boxes with a lower score are not drawn.
const LEAST_SCORE: f32 = 0.4;

/// An image to draw on. What falls outside it is cut off.
pub struct Canvas<'a>(pub &'a mut RgbImage);

impl Canvas<'_> {
    pub fn add(&mut self, item: impl Drawable<Color = Rgb888>) {
        let Ok(_) = item.draw(self);
    }
}

impl OriginDimensions for Canvas<'_> {
    fn size(&self) -> Size {
        self.0.dimensions().into()
    }
}

impl DrawTarget for Canvas<'_> {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I>(&mut self, pixels: I) -> Result<(), Infallible>
    where
        I: IntoIterator<Item = Pixel<Rgb888>>,
    {
        for Pixel(at, colour) in pixels {
            if let Some(pixel) = self.0.get_pixel_mut_checked(at.x as u32, at.y as u32) {
                *pixel = Rgb([colour.r(), colour.g(), colour.b()]);
            }
        }
        Ok(())
    }
}

pub fn save(picture: &RgbImage, path: &Path) -> Result<()> {
    picture.save(path).with_context(|| format!("cannot write {}", path.display()))
}

/// The first eight images at twice their size, with what was found in them.
pub fn detections(samples: &[Sample], found: &[Vec<Detection>], classes: &[String]) -> RgbImage {
    const COLUMNS: u32 = 4;
    const GAP: u32 = 4;
    let tiles = samples.iter().zip(found).take(8);
    let tiles: Vec<_> =
        tiles.map(|(sample, found)| with_boxes(&sample.image, found, classes)).collect();
    let pitch = |size: fn(&RgbImage) -> u32| tiles.iter().map(size).max().unwrap_or(0) + GAP;
    let (across, down, count) =
        (pitch(RgbImage::width), pitch(RgbImage::height), tiles.len() as u32);
    let (width, height) = (count.min(COLUMNS) * across, count.div_ceil(COLUMNS) * down);
    let mut sheet = RgbImage::from_pixel(width + GAP, height + GAP, WHITE);
    for (at, tile) in (0..).zip(&tiles) {
        let (x, y) = (GAP + at % COLUMNS * across, GAP + at / COLUMNS * down);
        imageops::replace(&mut sheet, tile, x.into(), y.into());
    }
    sheet
}

fn with_boxes(image: &RgbImage, found: &[Detection], classes: &[String]) -> RgbImage {
    let (width, height) = (2 * image.width(), 2 * image.height());
    let mut picture = RgbImage::from_fn(width, height, |x, y| image[(x / 2, y / 2)]);
    let (mut canvas, last) =
        (Canvas(&mut picture), Point::new(width as i32 - 1, height as i32 - 1));
    for &Detection { corners, class, score } in
        found.iter().filter(|it| it.score >= LEAST_SCORE).rev()
    {
        let [from, to] = [0, 2].map(|at| {
            let corner = Point::new((2.0 * corners[at]) as i32, (2.0 * corners[at + 1]) as i32);
            corner.component_max(Point::zero()).component_min(last)
        });
        let colour = COLOURS[class % COLOURS.len()];
        canvas.add(
            Rectangle::with_corners(from, to).into_styled(PrimitiveStyle::with_stroke(colour, 2)),
        );
        let style = MonoTextStyleBuilder::new().font(&FONT_6X10).text_color(Rgb888::BLACK);
        let label = format!("{} {score:.2}", classes[class]);
        let room = width as i32 - 6 * label.chars().count() as i32;
        let place = Point::new((from.x - 1).min(room), from.y - 11).component_max(Point::zero());
        canvas.add(Text::with_baseline(
            &label,
            place,
            style.background_color(colour).build(),
            Baseline::Top,
        ));
    }
    picture
}

/// Each loss against the step, as the means of about 150 stretches.
pub fn loss_curve(history: &[Losses]) -> RgbImage {
    let stretch = history.len().div_ceil(150).max(1);
    let means: Vec<_> = history.chunks(stretch).map(mean).collect();
    let highest = means.iter().flatten().fold(1.0_f32, |a, &b| a.max(b));
    let tick = (highest / 8.0).ceil();
    let ticks = (highest / tick).ceil();
    let place = |across: f32, loss: f32| {
        Point::new(50 + (570.0 * across) as i32, 330 - (300.0 * loss / (tick * ticks)) as i32)
    };

    let mut picture = RgbImage::from_pixel(640, 360, WHITE);
    let mut canvas = Canvas(&mut picture);
    let (ink, faint) = (MonoTextStyle::new(&FONT_6X10, Rgb888::BLACK), Rgb888::new(220, 220, 220));
    for loss in (0..=ticks as u32).map(|at| at as f32 * tick) {
        let (from, to) = (place(0.0, loss), place(1.0, loss));
        canvas.add(Line::new(from, to).into_styled(PrimitiveStyle::with_stroke(faint, 1)));
        canvas.add(Text::with_alignment(
            &loss.to_string(),
            from + Point::new(-8, 3),
            ink,
            Alignment::Right,
        ));
    }
    for (across, label) in
        [(0.0, "1".into()), (0.5, "step".into()), (1.0, history.len().to_string())]
    {
        canvas.add(Text::with_alignment(
            &label,
            place(across, 0.0) + Point::new(0, 16),
            ink,
            Alignment::Center,
        ));
    }
    for (at, name) in LOSS_NAMES.iter().enumerate() {
        let (pen, last) = (PrimitiveStyle::with_stroke(COLOURS[at], 2), means.len().max(2) - 1);
        let point = |(step, losses): (usize, &Losses)| place(step as f32 / last as f32, losses[at]);
        let points: Vec<_> = means.iter().enumerate().map(point).collect();
        canvas.add(Polyline::new(&points).into_styled(pen));
        let key = Point::new(50 + 130 * at as i32, 14);
        canvas.add(Line::new(key, key + Point::new(16, 0)).into_styled(pen));
        canvas.add(Text::new(&format!("{name} loss"), key + Point::new(22, 3), ink));
    }
    picture
}
