//! The detector: a residual backbone, a feature pyramid, and a head for each of its three levels.

use std::path::Path;

use anyhow::{Context, ensure};
use opsmith::prelude::*;
use opsmith::safetensors::Tensors;
use opsmith::{Result, ops};

use crate::layers::{Builder, Conv, Features, Mode};

/// The pixels in a cell of each level.
pub const STRIDES: [usize; 3] = [8, 16, 32];
/// The logit of 0.01. Nearly all cells are background, so that is where training starts.
const UNLIKELY: f32 = -4.6;

/// Numbers of channels.
pub struct Widths {
    /// At strides 2, 4, 8, 16 and 32.
    pub backbone: [usize; 5],
    pub pyramid: usize,
}

impl Widths {
    pub const SMALL: Self = Self { backbone: [16, 32, 48, 64, 96], pyramid: 48 };
}

pub struct Yolox {
    stem: Conv,
    stages: Vec<Stage>,
    /// From the finest to the coarsest.
    levels: Vec<Level>,
    classes: Vec<String>,
}

/// Halves the image, and refines it through a bottleneck.
struct Stage {
    down: Conv,
    squeeze: Conv,
    expand: Conv,
}

/// A level of the pyramid, and its head. Boxes and classes have a branch each.
struct Level {
    merge: Conv,
    smooth: Conv,
    boxes: [Conv; 2],
    classes: [Conv; 2],
}

impl Yolox {
    pub fn new(
        widths: &Widths,
        classes: &[String],
        random: &mut fastrand::Rng,
        device: &Device,
    ) -> Result<Self> {
        let (mut make, Widths { backbone, pyramid }) = (Builder { random, device }, widths);
        let stem = make.conv("stem".into(), [3, backbone[0]], 3, 2)?;
        let stages = (0..4).map(|at| Stage::new(&mut make, at, backbone[at], backbone[at + 1]));
        let stages = stages.collect::<Result<_>>()?;
        let levels = (0..3).map(|at| {
            let from = backbone[at + 2] + if at < 2 { *pyramid } else { 0 };
            Level::new(&mut make, at, [from, *pyramid], classes.len())
        });
        Ok(Self { stem, stages, levels: levels.collect::<Result<_>>()?, classes: classes.to_vec() })
    }

    /// `[B, A, 5 + C]`: for each of [`anchors`], a box, its objectness and its classes.
    pub fn forward(&mut self, images: &Features, mode: Mode) -> Result<Tensor<f32, Rank3>> {
        let mut maps = vec![self.stem.forward(images, mode)?];
        for (at, stage) in self.stages.iter_mut().enumerate() {
            maps.push(stage.forward(&maps[at], mode)?);
        }
        let (mut coarser, mut predictions) = (None, Vec::new());
        for ((level, map), stride) in self.levels.iter_mut().zip(maps.drain(2..)).zip(STRIDES).rev()
        {
            let features = level.features(map, coarser.as_ref(), mode)?;
            predictions.insert(0, ops::yolox_decode(&level.head(&features, mode)?, stride as f64)?);
            coarser = Some(features);
        }
        ops::concat(&predictions, 1)
    }

    pub fn device(&self) -> Device {
        self.stem.weight.value.device().clone()
    }

    pub fn layers(&mut self) -> impl Iterator<Item = &mut Conv> {
        let stages =
            self.stages.iter_mut().flat_map(|it| [&mut it.down, &mut it.squeeze, &mut it.expand]);
        let levels = self.levels.iter_mut().flat_map(|it| {
            [&mut it.merge, &mut it.smooth].into_iter().chain(&mut it.boxes).chain(&mut it.classes)
        });
        [&mut self.stem].into_iter().chain(stages).chain(levels)
    }

    pub fn parameter_count(&mut self) -> usize {
        let vectors = |layer: &Conv| if layer.norm.is_some() { 2 } else { 1 };
        self.layers().map(|it| it.weight.value.len() + vectors(it) * it.bias.value.len()).sum()
    }

    /// Every parameter and stored statistic by name, and the classes as metadata, one a line.
    pub fn tensors(&mut self) -> Tensors {
        let mut tensors = Tensors::new();
        tensors.insert_metadata("classes", self.classes.join("\n"));
        for Conv { name, weight, bias, norm, .. } in self.layers() {
            tensors.insert(format!("{name}.weight"), &weight.value);
            tensors.insert(format!("{name}.bias"), &bias.value);
            if let Some(norm) = norm {
                tensors.insert(format!("{name}.scale"), &norm.scale.value);
                tensors.insert(format!("{name}.mean"), &norm.mean);
                tensors.insert(format!("{name}.variance"), &norm.variance);
            }
        }
        tensors
    }

    pub fn save(&mut self, path: &Path) -> Result<()> {
        self.tensors().save(path)
    }

    pub fn load(&mut self, path: &Path) -> anyhow::Result<()> {
        let stored = Tensors::load(path, &self.device())?;
        self.take(&stored).with_context(|| format!("{} is of another model", path.display()))
    }

    fn take(&mut self, stored: &Tensors) -> anyhow::Result<()> {
        fn like<R: Rank>(
            stored: &Tensors,
            name: String,
            old: &Tensor<f32, R>,
        ) -> anyhow::Result<Tensor<f32, R>> {
            let new: Tensor<f32, R> = stored.get(&name)?;
            let (found, wanted) = (new.shape(), old.shape());
            ensure!(found == wanted, "`{name}` has the shape {found:?}, and not {wanted:?}");
            Ok(if old.is_tracked() { new.tracked() } else { new })
        }

        let classes: Vec<_> = stored.get_metadata("classes").unwrap_or_default().lines().collect();
        ensure!(classes == self.classes, "its classes are {classes:?}, and not {:?}", self.classes);
        for Conv { name, weight, bias, norm, .. } in self.layers() {
            weight.value = like(stored, format!("{name}.weight"), &weight.value)?;
            bias.value = like(stored, format!("{name}.bias"), &bias.value)?;
            if let Some(norm) = norm {
                norm.scale.value = like(stored, format!("{name}.scale"), &norm.scale.value)?;
                norm.mean = like(stored, format!("{name}.mean"), &norm.mean)?;
                norm.variance = like(stored, format!("{name}.variance"), &norm.variance)?;
            }
        }
        Ok(())
    }
}

impl Stage {
    fn new(make: &mut Builder, at: usize, from: usize, to: usize) -> Result<Self> {
        Ok(Self {
            down: make.conv(format!("stages.{at}.down"), [from, to], 3, 2)?,
            squeeze: make.conv(format!("stages.{at}.squeeze"), [to, to / 2], 1, 1)?,
            expand: make.conv(format!("stages.{at}.expand"), [to / 2, to], 3, 1)?,
        })
    }

    fn forward(&mut self, x: &Features, mode: Mode) -> Result<Features> {
        let x = self.down.forward(x, mode)?;
        &x + &self.expand.forward(&self.squeeze.forward(&x, mode)?, mode)?
    }
}

impl Level {
    fn new(
        make: &mut Builder,
        at: usize,
        [from, width]: [usize; 2],
        classes: usize,
    ) -> Result<Self> {
        let mut branch = |name: &str, bias: &[f32]| -> Result<_> {
            Ok([
                make.conv(format!("levels.{at}.{name}.0"), [width, width], 3, 1)?,
                make.output(format!("levels.{at}.{name}.1"), width, bias)?,
            ])
        };
        // A box starts in the middle of its cell, and about three cells wide.
        Ok(Self {
            boxes: branch("boxes", &[0.5, 0.5, 1.0, 1.0, UNLIKELY])?,
            classes: branch("classes", &vec![UNLIKELY; classes])?,
            merge: make.conv(format!("levels.{at}.merge"), [from, width], 1, 1)?,
            smooth: make.conv(format!("levels.{at}.smooth"), [width, width], 3, 1)?,
        })
    }

    fn features(
        &mut self,
        mut map: Features,
        coarser: Option<&Features>,
        mode: Mode,
    ) -> Result<Features> {
        if let Some(coarser) = coarser {
            map = ops::concat(&[map, ops::upsample_nearest2d(coarser, [2, 2])?], 1)?;
        }
        self.smooth.forward(&self.merge.forward(&map, mode)?, mode)
    }

    fn head(&mut self, features: &Features, mode: Mode) -> Result<Features> {
        let branch = |[hidden, output]: &mut [Conv; 2]| {
            output.forward(&hidden.forward(features, mode)?, mode)
        };
        ops::concat(&[branch(&mut self.boxes)?, branch(&mut self.classes)?], 1)
    }
}

/// `[A, 3]`: the centre and the stride of each cell of each level.
pub fn anchors(images: &Features) -> Result<Tensor<f32, Rank2>> {
    let [_, _, height, width] = images.dims();
    let level = |stride| cells(height, width, stride, images.device());
    ops::concat(&STRIDES.into_iter().map(level).collect::<Result<Vec<_>>>()?, 0)
}

#[op]
fn cells(height: usize, width: usize, stride: usize) -> Tensor<f32, A, 3> {
    dim!(H = height / stride);
    dim!(W = width / stride);
    let centre = |cell: i64| (cell as f32 + 0.5) * stride as f32;
    op::join::<A>(|y: H| tensor(|x: W| [centre(x), centre(y), stride as f32]))
}
