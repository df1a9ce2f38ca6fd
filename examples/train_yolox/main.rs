//! Trains a small YOLOX detector, with every op of it generated.
//!
//!     cargo run --release --example train_yolox
//!     cargo run --release --example train_yolox -- --data VOC_FOLDER --epochs 30

mod batch;
mod bench;
mod dataset;
mod detect;
mod layers;
mod model;
mod optimizer;
mod pictures;
mod score;
mod shapes;
mod train;
mod voc;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use opsmith::Device;

use crate::model::{Widths, Yolox};

/// Trains a small YOLOX detector, and scores it on images that it has not seen.
#[derive(Parser)]
struct Flags {
    /// A Pascal VOC folder, to train on its `train` list and score its `test` list.
    /// Without one, it draws shapes.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over the training images, or 0 to only score [default: 30, or 10 for shapes]
    #[arg(long)]
    epochs: Option<u16>,
    /// cpu, cuda, cuda:N or sim [default: the first GPU, or else the CPU]
    #[arg(long, value_parser = device)]
    device: Option<Device>,
    /// Where the weights, the loss curve and the pictures go
    #[arg(long, value_name = "DIR", default_value = "target/train_yolox")]
    out: PathBuf,
    /// The longer side of an image, in pixels [default: 256, or 128 for shapes]
    #[arg(long, value_parser = clap::value_parser!(u32).range(64..=4096))]
    size: Option<u32>,
    /// Images in a step
    #[arg(long, default_value_t = 8, value_parser = RangedU64ValueParser::<usize>::from(1..))]
    batch: usize,
    /// Start from the weights that an earlier run saved
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Decides the first weights, the order of the images and their flips
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Only time this many steps, for benches/train_step.py
    #[arg(long, value_name = "STEPS")]
    bench: Option<usize>,
}

fn main() -> ExitCode {
    let Err(error) = run(Flags::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(flags: Flags) -> Result<()> {
    let (device, out) = (flags.device.unwrap_or_else(Device::best), &flags.out);
    fs::create_dir_all(out).with_context(|| format!("cannot make the folder {}", out.display()))?;
    let (data, usual_epochs) = match &flags.data {
        Some(folder) => (voc::read(folder, flags.size.unwrap_or(256))?, 30),
        None => (shapes::draw(flags.size.unwrap_or(128)), 10),
    };
    let mut random = fastrand::Rng::with_seed(flags.seed);
    let mut model = Yolox::new(&Widths::SMALL, &data.classes, &mut random, &device)?;
    if let Some(path) = &flags.weights {
        model.load(path)?;
    }
    if let Some(steps) = flags.bench {
        return bench::run(&mut model, &data.train, flags.batch, steps, out);
    }
    println!("{data}\n{} parameters, on {device}", model.parameter_count());

    let epochs = flags.epochs.unwrap_or(usual_epochs).into();
    if epochs > 0 {
        let losses = train::fit(&mut model, &data.train, epochs, flags.batch, &mut random)?;
        model.save(&out.join("weights.safetensors"))?;
        pictures::save(&pictures::loss_curve(&losses), &out.join("loss.png"))?;
        train::save_losses(&losses, &out.join("loss.csv"))?;
    }

    let found = detect::objects(&mut model, &data.test, flags.batch)?;
    let sheet = pictures::detections(&data.test, &found, &data.classes);
    pictures::save(&sheet, &out.join("predictions.png"))?;
    println!("results are in {}", out.display());

    let mut precisions = Vec::new();
    for (class, name) in data.classes.iter().enumerate() {
        if let Some(precision) = score::average_precision(&data.test, &found, class) {
            println!("AP50 {precision:.3} {name}");
            precisions.push(precision);
        }
    }
    println!("mAP50 {:.4}", precisions.iter().sum::<f64>() / precisions.len() as f64);
    Ok(())
}

fn device(name: &str) -> Result<Device> {
    Ok(match (name, name.strip_prefix("cuda:").map(str::parse)) {
        ("cpu", _) => Device::cpu(),
        ("sim", _) => Device::sim()?,
        ("cuda", _) => Device::cuda(0)?,
        (_, Some(Ok(index))) => Device::cuda(index)?,
        _ => bail!("the devices are cpu, cuda, cuda:N and sim"),
    })
}

/// A bar on standard error, if that is a terminal.
fn progress_bar(label: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}, {eta} left {msg}");
    ProgressBar::new(length as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(label)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
