//! The `opsmith` command: lists, shows, runs and times ops, and builds bundles of them.

mod bench;
mod bundle;
mod call;
mod describe;
mod doctor;
mod file;
mod layout;
mod names;
mod source;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use bundle::BundleFlags;
use call::{Call, CallFlags};
use describe::Emit;
use names::{ATTRIBUTE, Assignment};
use source::Source;

/// A refusal is only ever printed, so it needs no more structure than its message.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Lists, shows, runs and times the ops of opsmith's library or of a bundle, and builds bundles.
#[derive(Parser)]
#[command(name = "opsmith", version)]
#[command(after_help = "The exit status is 1 for a refusal, and 2 for a wrong flag.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the ops and their signatures
    Ops(Source),
    /// Prints what was generated for an op
    Show {
        /// The op's name
        op: String,
        /// What to print
        #[arg(long, value_enum, default_value = "plan")]
        emit: Emit,
        /// The type of each type parameter in CUDA source [default: f32]
        #[arg(long, value_delimiter = ',')]
        dtype: Vec<String>,
        #[command(flatten)]
        source: Source,
    },
    /// Prints the output shapes for some input shapes, or the shape error
    Infer {
        /// The op's name
        op: String,
        /// An input's shape, as `a=112,4`; `x=` has rank 0, and a list is `xs.0=..`, `xs.1=..`
        #[arg(value_name = "NAME=SHAPE")]
        shapes: Vec<Assignment>,
        #[arg(long = "attr", value_name = "NAME=VALUE", help = ATTRIBUTE)]
        attributes: Vec<Assignment>,
        #[command(flatten)]
        source: Source,
    },
    /// Runs an op on a safetensors file, and its backward if that holds `grad.out.N`
    Run {
        #[command(flatten)]
        call: CallFlags,
        /// The safetensors file that gets `out.N` and `grad.NAME`
        #[arg(long)]
        out: PathBuf,
    },
    /// Times the same call as `run`, warm; on the simulator, counts its traffic instead
    Bench {
        #[command(flatten)]
        call: CallFlags,
        /// How long to sample for
        #[arg(long, value_name = "MS", default_value_t = 350)]
        milliseconds: u32,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Builds a crate into a folder that runs its ops with no compiler
    Bundle(BundleFlags),
    /// Says which SIMD level, driver, NVRTC and cache it finds, and how to get what is missing
    Doctor,
}

impl Command {
    /// Does the work, and returns the text for standard output.
    fn execute(self) -> Result<String> {
        match self {
            Self::Ops(source) => Ok(describe::list(&source.all()?)),
            Self::Show { op, emit, dtype, source } => {
                describe::show(source.op(&op)?.op(), emit, &dtype)
            }
            Self::Infer { op, shapes, attributes, source } => {
                describe::infer(source.op(&op)?.op(), &shapes, &attributes)
            }
            Self::Run { call, out } => {
                file::write(&out, &Call::load(&call)?.results()?)?;
                Ok(String::new())
            }
            Self::Bench { call, milliseconds, json } => {
                bench::report(&call, Duration::from_millis(milliseconds.into()), json)
            }
            Self::Bundle(flags) => bundle::build(&flags),
            Self::Doctor => Ok(doctor::report()),
        }
    }
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    match Cli::parse().command.execute().and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(refusal) => {
            // With standard error gone, the status is all that can be said.
            let _ = writeln!(io::stderr(), "error: {refusal}");
            ExitCode::FAILURE
        }
    }
}
