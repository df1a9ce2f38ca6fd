//! Reads a folder in Pascal VOC's layout:
//!
//! ```text
//! ImageSets/Main/train.txt    the names of images, one a line; likewise test.txt
//! JPEGImages/NAME.jpg         or .jpeg, or .png
//! Annotations/NAME.xml
//! ```

mod annotation;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use image::imageops::FilterType;
use image::{DynamicImage, GenericImageView, ImageDecoder, ImageReader};

use self::annotation::Annotation;
use crate::dataset::{Dataset, Object, Sample};
use crate::progress_bar;

const EXTENSIONS: [&str; 6] = ["jpg", "jpeg", "png", "JPG", "JPEG", "PNG"];

/// One line of a list.
struct Entry {
    image: PathBuf,
    xml: PathBuf,
    annotation: Annotation,
}

/// Images are scaled so that their longer side is `side`. The classes are those that occur, sorted.
pub fn read(folder: &Path, side: u32) -> Result<Dataset> {
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let (train, test) = (entries(folder, "train")?, entries(folder, "test")?);
    let labels = train.iter().chain(&test).flat_map(|entry| &entry.annotation.labels);
    let classes = Vec::from_iter(labels.map(|label| label.name.clone()).collect::<BTreeSet<_>>());

    let bar = progress_bar("reading", train.len() + test.len());
    let samples = |entries: &[Entry], list: &str| {
        let mut samples = Vec::new();
        for entry in entries {
            let warn = |what: String| {
                bar.suspend(|| eprintln!("warning: {}: {what}", entry.xml.display()))
            };
            samples.push(sample(entry, &classes, side, warn)?);
            bar.inc(1);
        }
        ensure!(
            samples.iter().flat_map(|it| &it.objects).any(|it| !it.is_difficult),
            "no image of {} has an object with an area that is not marked as difficult",
            list_path(folder, list).display()
        );
        Ok(samples)
    };
    Ok(Dataset { train: samples(&train, "train")?, test: samples(&test, "test")?, classes })
}

fn list_path(folder: &Path, list: &str) -> PathBuf {
    folder.join("ImageSets").join("Main").join(format!("{list}.txt"))
}

fn entries(folder: &Path, list: &str) -> Result<Vec<Entry>> {
    let path = list_path(folder, list);
    let mut entries = Vec::new();
    for (line, name) in (1..).zip(text(&path)?.replace("\r\n", "\n").split(['\n', '\r'])) {
        let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if !name.is_empty() {
            let context = || format!("{}, line {line}", path.display());
            entries.push(entry(folder, name).with_context(context)?);
        }
    }
    ensure!(!entries.is_empty(), "{} names no image", path.display());
    Ok(entries)
}

fn entry(folder: &Path, name: &str) -> Result<Entry> {
    let images = folder.join("JPEGImages");
    let image_of = |stem: &str| {
        EXTENSIONS.iter().map(|it| images.join(format!("{stem}.{it}"))).find(|it| it.is_file())
    };
    // A list that `ls` made has the extensions too.
    let bare = name.rsplit_once('.').filter(|(_, end)| EXTENSIONS.contains(end) || *end == "xml");
    let mut stems = [name].into_iter().chain(bare.map(|(stem, _)| stem));
    let Some((stem, image)) = stems.find_map(|stem| Some((stem, image_of(stem)?))) else {
        bail!("{} has no JPEG or PNG image named {name:?}", images.display());
    };
    let [usual, capitals] =
        ["xml", "XML"].map(|it| folder.join("Annotations").join(format!("{stem}.{it}")));
    let xml = if !usual.exists() && capitals.exists() { capitals } else { usual };
    let annotation = Annotation::parse(&text(&xml)?).with_context(|| xml.display().to_string())?;
    Ok(Entry { image, xml, annotation })
}

/// Decodes by the byte-order mark, or as UTF-8, or failing that as an XML declaration says. Bytes
/// that still make no sense are replaced: mostly they are in a `<path>`, which nothing reads.
fn text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, has_faults) = UTF_8.decode(&bytes);
    let declared = || {
        let (_, rest) = text.split_once("?>")?.0.split_once("encoding")?;
        Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes())
    };
    Ok(match declared() {
        Some(encoding) if has_faults => encoding.decode(&bytes).0.into_owned(),
        _ => text.to_string(),
    })
}

fn sample(entry: &Entry, classes: &[String], side: u32, warn: impl Fn(String)) -> Result<Sample> {
    let Entry { image: path, annotation, .. } = entry;
    let image =
        open(path, annotation.size).with_context(|| format!("cannot read {}", path.display()))?;
    let (width, height) = image.dimensions();
    if let Some((across, down)) = annotation.size.filter(|&size| size != (width, height)) {
        warn(format!(
            "its size is {across} by {down}, but the image is {width} by {height}; the boxes are \
             taken to be in the image's pixels"
        ));
    }
    let scaled = image.resize(side, side, FilterType::Triangle).into_rgb8();
    let ends = [(width as f32, scaled.width() as f32), (height as f32, scaled.height() as f32)];

    let mut objects = Vec::new();
    for label in &annotation.labels {
        let inside: [f32; 4] =
            std::array::from_fn(|at| label.corners[at].clamp(0.0, ends[at % 2].0));
        if inside[2] - inside[0] < 1.0 || inside[3] - inside[1] < 1.0 {
            warn(format!(
                "line {}: the box {:?} of `{}` covers no pixel of the image, and is left out",
                label.line, label.corners, label.name
            ));
            continue;
        }
        objects.push(Object {
            corners: std::array::from_fn(|at| inside[at] * ends[at % 2].1 / ends[at % 2].0),
            class: classes.partition_point(|name| *name < label.name),
            is_difficult: label.is_difficult,
        });
    }
    Ok(Sample { image: scaled, objects })
}

/// Turns a photograph as its camera asks, unless the stated size shows that it was labelled unturned.
fn open(path: &Path, stated: Option<(u32, u32)>) -> Result<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let stored = DynamicImage::from_decoder(decoder)?;
    let mut turned = stored.clone();
    turned.apply_orientation(orientation);
    let fits = |image: &DynamicImage| stated == Some(image.dimensions());
    Ok(if fits(&stored) && !fits(&turned) { stored } else { turned })
}
