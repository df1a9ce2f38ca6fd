//! Has Cargo build a crate as a shared library.

use std::env::{self, consts::DLL_EXTENSION};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use serde::Deserialize;

use crate::Result;

#[derive(Args)]
#[command(next_help_heading = "Passed to Cargo")]
pub struct CargoFlags {
    /// The profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
    /// The folder for what Cargo builds
    #[arg(long, value_name = "DIR")]
    target_dir: Option<PathBuf>,
    /// The crate's features to turn on
    #[arg(long, value_name = "LIST")]
    features: Vec<String>,
    /// Refuse to change Cargo.lock
    #[arg(long)]
    locked: bool,
}

/// One of Cargo's messages. Only that of a finished artifact has these.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

fn is_library(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == DLL_EXTENSION) && path.is_file()
}

fn manifest(source: &Path) -> Result<PathBuf> {
    let is_manifest = source.file_name().is_some_and(|name| name == "Cargo.toml");
    let path = if is_manifest { source.to_owned() } else { source.join("Cargo.toml") };
    path.canonicalize().map_err(|cause| {
        format!("{} is not a crate: cannot read {}: {cause}", source.display(), path.display())
            .into()
    })
}

/// Refuses what is neither a crate nor a library.
pub fn check(source: &Path) -> Result<()> {
    if is_library(source) { Ok(()) } else { manifest(source).map(drop) }
}

/// The library that `source` is, or is built into.
pub fn library(source: &Path, flags: &CargoFlags) -> Result<PathBuf> {
    if is_library(source) {
        return Ok(source.canonicalize()?);
    }
    let manifest = manifest(source)?;
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // The crate's own configuration and toolchain are found from the working folder.
    cargo.current_dir(manifest.parent().unwrap_or(source)).stderr(Stdio::inherit());
    cargo.args([
        "rustc",
        "--lib",
        "--crate-type=cdylib",
        "--message-format=json-render-diagnostics",
    ]);
    cargo.args(["--profile", &flags.profile]).args(flags.locked.then_some("--locked"));
    cargo.args(flags.features.iter().map(|features| format!("--features={features}")));
    if let Some(folder) = &flags.target_dir {
        cargo.arg("--target-dir").arg(path::absolute(folder)?);
    }
    // Each load reads the whole library to check it.
    let done = cargo.args(["--", "-Cstrip=symbols"]).output().map_err(|cause| {
        format!("cannot run Cargo: {cause}. A bundle is built with Rust, from https://rustup.rs")
    })?;
    if !done.status.success() {
        return Err(format!("Cargo could not build {}", source.display()).into());
    }
    let lines = done.stdout.split(|&byte| byte == b'\n');
    let artifacts = lines.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let own = artifacts.filter(|it| it.manifest_path.canonicalize().is_ok_and(|it| it == manifest));
    let found = own.flat_map(|artifact| artifact.filenames).rfind(|path| is_library(path));
    found.ok_or_else(|| format!("Cargo made no shared library of {}", source.display()).into())
}
