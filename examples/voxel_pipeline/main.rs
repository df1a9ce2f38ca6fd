//! The point-cloud stages of a Voxel R-CNN on one LiDAR scan, and a bird's-eye picture of them.
//!
//!     cargo run --release --example voxel_pipeline [SCAN]

mod picture;
mod pipeline;
mod scan;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use opsmith::Device;

/// Voxelizes a scan, samples and groups its points, and suppresses rotated boxes around them.
#[derive(Parser)]
struct Options {
    /// A KITTI-style `.bin` file: x, y, z and intensity as f32 [default: a made-up street]
    scan: Option<PathBuf>,
    /// Where the picture goes
    #[arg(long, default_value = "voxel_pipeline.png")]
    out: PathBuf,
    /// [default: CUDA if there is a GPU]
    #[arg(long)]
    device: Option<Kind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Cpu,
    Cuda,
    Sim,
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let device = match options.device {
        None => Device::best(),
        Some(Kind::Cpu) => Device::cpu(),
        Some(Kind::Cuda) => Device::cuda(0)?,
        Some(Kind::Sim) => Device::sim()?,
    };
    let points = match &options.scan {
        Some(path) => scan::read(path)?,
        None => scan::street(),
    };
    println!("{} points, on {device}", points.len());
    let scene = pipeline::run(&points, &device)?;
    picture::draw(&scene)
        .save(&options.out)
        .map_err(|error| format!("cannot write {}: {error}", options.out.display()))?;
    println!("wrote {}", options.out.display());
    Ok(())
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
