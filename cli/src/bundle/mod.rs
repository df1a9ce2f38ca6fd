//! `opsmith bundle`: makes a crate into a folder that runs its ops with no compiler.

mod cargo;
mod draft;
mod header;
mod progress;

use std::collections::BTreeMap;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use clap::Args;
use opsmith::__private::nvrtc::{self, Target};
use opsmith::__private::programs::{Modes, Program};
use opsmith_bundle::__private::{self as format, FileRecord, Images, OpRecord};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::Result;
use draft::Draft;
use progress::Progress;

#[derive(Args)]
pub struct BundleFlags {
    /// The folder or the Cargo.toml of a crate with `opsmith::bundle!`, or its built library
    #[arg(value_name = "CRATE")]
    source: PathBuf,
    /// The folder to make. A bundle that is there is replaced once the new one is whole
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// `sm_NN` for a cubin, `compute_NN` for PTX. Unless PTX is named, the oldest cubin's is added
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "sm_80")]
    arch: Vec<Target>,
    /// Leave out the CUDA kernels, which needs no NVRTC
    #[arg(long, conflicts_with_all = ["arch", "all_modes"])]
    cpu_only: bool,
    /// Compile all four modes of each CUDA kernel, not only the usual and the most general
    #[arg(long)]
    all_modes: bool,
    /// How many programs NVRTC compiles at once [default: the number of cores]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    cargo: cargo::CargoFlags,
}

/// What a library says of itself.
#[derive(Deserialize)]
struct Contents {
    name: String,
    opsmith: String,
    ops: Vec<Box<RawValue>>,
}

/// Builds the bundle, and says what it holds.
pub fn build(flags: &BundleFlags) -> Result<String> {
    // What can be refused at once is, before Cargo takes minutes.
    let targets = flags.targets()?;
    cargo::check(&flags.source)?;
    let draft = Draft::for_bundle(&flags.out)?;
    let built = cargo::library(&flags.source, &flags.cargo)?;

    // SAFETY: the user has asked to build this crate, which runs its code anyway.
    let library = unsafe { format::connect(&built) }?;
    let contents: Contents = serde_json::from_str(&library.contents()?)?;
    let ops = contents.ops.iter().map(|op| serde_json::from_str(op.get()));
    let ops: Vec<OpRecord> = ops.collect::<serde_json::Result<_>>()?;
    let programs = if flags.cpu_only { Vec::new() } else { library.programs(flags.all_modes)? };

    let (name, folder) = (&contents.name, draft.path());
    let (library, header) = (format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"), format!("{name}.h"));
    fs::copy(&built, folder.join(&library)).map_err(|cause| unwritable(&flags.out, &cause))?;
    write(folder, &header, &header::print(name, &ops))?;
    let mut files = vec![library.clone(), header.clone()];
    files.extend(flags.write_kernels(&programs, &targets, folder)?);

    let architectures: Vec<_> = targets.iter().map(Target::to_string).collect();
    let members = [
        ("format", json!(format::FORMAT)),
        ("name", json!(name)),
        ("opsmith", json!(contents.opsmith)),
        ("target", json!(format::own_target())),
        ("library", json!(library)),
        ("header", json!(header)),
        ("cuda", json!(architectures)),
    ];
    write(folder, format::MANIFEST, &manifest(&members, folder, &files, &contents)?)?;
    draft.publish()?;

    let kernels = match architectures.is_empty() {
        true => "for the CPU alone".to_owned(),
        false => format!("with {} CUDA programs for {}", programs.len(), architectures.join(", ")),
    };
    let noun = if ops.len() == 1 { "op" } else { "ops" };
    Ok(format!("{}: {} {noun}, {kernels}\n", flags.out.display(), ops.len()))
}

impl BundleFlags {
    fn targets(&self) -> Result<Vec<Target>> {
        if self.cpu_only {
            return Ok(Vec::new());
        }
        nvrtc::find().map_err(|error| format!("{error}. `--cpu-only` builds for the CPU alone"))?;
        Ok(format::targets(&self.arch)?)
    }

    /// Fills `cuda/`, and gives the files in it that its index does not cover.
    fn write_kernels(
        &self,
        programs: &[Program],
        targets: &[Target],
        folder: &Path,
    ) -> Result<Vec<String>> {
        let modes = if self.all_modes { Modes::All } else { Modes::Few };
        let images = Images { programs, targets, modes, folder: &folder.join("cuda") };
        let jobs =
            self.jobs.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from);
        let progress = Progress::new(programs);
        images.write(jobs, &|program| progress.advance(program))?;

        // An op's programs differ only in a few `using` lines, so one stands for them all.
        let mut sources = BTreeMap::new();
        for program in programs {
            let (op, variant) = program.name.split_once('/').unwrap_or((&program.name, ""));
            let chosen = sources.entry(format!("{op}.cu")).or_insert(program);
            if variant.split('.').all(|part| ["f32", "usual"].contains(&part)) {
                *chosen = program;
            }
        }
        for (name, program) in &sources {
            images.put(
                name,
                format!("// The source of {}.*\n{}", program.name, program.source).as_bytes(),
            )?;
        }
        Ok(sources
            .keys()
            .map(String::as_str)
            .chain(["index"])
            .map(|it| format!("cuda/{it}"))
            .collect())
    }
}

/// With a line for each member, file and op.
fn manifest(
    members: &[(&str, serde_json::Value)],
    folder: &Path,
    files: &[String],
    contents: &Contents,
) -> Result<String> {
    let mut records = Vec::new();
    for name in files {
        let bytes = fs::read(folder.join(name))?;
        let sha256 = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        let record = serde_json::to_string(&FileRecord::new(&bytes, sha256))?;
        records.push(format!("    {}: {record}", json!(name)));
    }
    let members: String =
        members.iter().map(|(key, value)| format!("  \"{key}\": {value},\n")).collect();
    let ops: Vec<_> = contents.ops.iter().map(|op| format!("    {op}")).collect();
    let (files, ops) = (records.join(",\n"), ops.join(",\n"));
    Ok(format::seal(&format!(
        "{{\n{members}  \"files\": {{\n{files}\n  }},\n  \"ops\": [\n{ops}\n  ],\n  "
    )))
}

fn write(folder: &Path, name: &str, text: &str) -> Result<()> {
    Ok(fs::write(folder.join(name), text).map_err(|cause| unwritable(folder, &cause))?)
}

fn unwritable(folder: &Path, cause: &std::io::Error) -> String {
    format!("cannot write {}: {cause}", folder.display())
}
