//! NVIDIA's run-time compiler, found when first needed. It works without a GPU or a driver.

mod library;
mod report;
mod search;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt};

use library::Library;
pub use report::KernelReport;

const HOW_TO_GET: &str = "Install the CUDA toolkit or run `pip install nvidia-cuda-nvrtc` \
    (`nvidia-cuda-nvrtc-cu12` for a CUDA 12 driver), and if it is still not found, set \
    OPSMITH_NVRTC to the folder that holds the library";

/// Why a kernel could not be compiled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum NvrtcError {
    #[error("NVRTC, which compiles CUDA kernels, was not found: {reason}. {HOW_TO_GET}")]
    NotFound { reason: String },
    #[error(
        "NVRTC {}.{} cannot compile for this GPU (sm_{capability}): set OPSMITH_NVRTC to the \
         folder of an older one", version.0, version.1
    )]
    UnsupportedDevice { version: (u32, u32), capability: u32 },
    #[error("NVRTC could not compile for {target}: {log}")]
    Compile { target: Target, log: String },
}

/// What to compile to. The number is a compute capability: 90 for 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Machine code.
    Cubin(u32),
    /// Assembly text, which the driver or the simulator translates.
    Ptx(u32),
}

impl Target {
    /// Its compute capability.
    pub fn architecture(self) -> u32 {
        let (Self::Cubin(architecture) | Self::Ptx(architecture)) = self;
        architecture
    }

    /// NVRTC's options. Division, square roots and subnormals follow IEEE 754, as on the CPU.
    pub fn options(self) -> Vec<String> {
        // As in Rust, a product and a sum are rounded apart unless the source fuses them.
        let fixed =
            ["--std=c++17", "--prec-div=true", "--prec-sqrt=true", "--ftz=false", "--fmad=false"];
        let mut options = vec![format!("--gpu-architecture={self}")];
        options.extend(fixed.map(String::from));
        if let Self::Cubin(_) = self {
            options.push("--ptxas-options=-v".to_owned());
        }
        options
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cubin(arch) => write!(f, "sm_{arch}"),
            Self::Ptx(arch) => write!(f, "compute_{arch}"),
        }
    }
}

impl std::str::FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let target = text.split_once('_').and_then(|(kind, number)| match kind {
            "sm" => number.parse().ok().map(Self::Cubin),
            "compute" => number.parse().ok().map(Self::Ptx),
            _ => None,
        });
        target.ok_or_else(|| format!("`{text}` is not an architecture such as sm_80 or compute_80"))
    }
}

/// The outcome of compiling one source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The cubin, or the PTX text with no terminator.
    pub image: Vec<u8>,
    /// The PTX text that a cubin was assembled from.
    pub ptx: Vec<u8>,
    /// Warnings, and for a cubin the assembler's report.
    pub log: String,
    /// What each kernel of a cubin uses. Empty for PTX.
    pub kernels: Vec<KernelReport>,
}

/// A loaded NVRTC. Several threads may compile at once.
pub struct Nvrtc {
    library: Library,
    path: PathBuf,
    version: (u32, u32),
    architectures: Vec<u32>,
}

/// The process's NVRTC: the one that `OPSMITH_NVRTC` names if that is set, else the first in a CUDA
/// toolkit, in one of NVIDIA's Python wheels, or on the system's library path. One that is too new
/// for a driver in use is passed over.
pub fn find() -> Result<&'static Nvrtc, NvrtcError> {
    static FOUND: OnceLock<Result<Nvrtc, NvrtcError>> = OnceLock::new();
    let search = || Nvrtc::search(&|name| env::var_os(name), super::driver::cuda_generation());
    FOUND.get_or_init(search).as_ref().map_err(Clone::clone)
}

/// Compiles with the process's NVRTC, bypassing the disk cache.
pub fn compile(source: &str, target: Target) -> Result<Compiled, NvrtcError> {
    find()?.compile(source, target)
}

impl Nvrtc {
    /// A driver loads no code from a later major version of CUDA than its own, `generation`.
    fn search(
        variable: search::Variables<'_>,
        generation: Option<u32>,
    ) -> Result<Self, NvrtcError> {
        let search::Candidates { paths, mut reason } = search::candidates(variable);
        for path in paths {
            match Self::open(&path) {
                Ok(found) => match generation.filter(|&driver| driver < found.version.0) {
                    None => return Ok(found),
                    Some(driver) => {
                        let (path, major) = (path.display(), found.version.0);
                        reason =
                            format!("{path} is for CUDA {major}, but the driver for CUDA {driver}");
                    }
                },
                Err(cause) if path.is_file() => {
                    reason = format!("{} could not be loaded ({cause})", path.display());
                }
                Err(_) => {}
            }
        }
        Err(NvrtcError::NotFound { reason })
    }

    fn open(path: &Path) -> Result<Self, String> {
        let library = Library::open(path, &search::builtins_beside(path))?;
        let (version, architectures) = (library.version()?, library.architectures()?);
        Ok(Self { library, path: path.to_owned(), version, architectures })
    }

    /// The library's file; only its name if the system's loader found it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The compute capabilities that it compiles for, ascending.
    pub fn architectures(&self) -> &[u32] {
        &self.architectures
    }

    /// Compiles a source that includes no headers.
    pub fn compile(&self, source: &str, target: Target) -> Result<Compiled, NvrtcError> {
        let outcome = self.library.compile(source, target);
        let ([image, ptx], log) = outcome.map_err(|log| NvrtcError::Compile { target, log })?;
        Ok(Compiled { image, ptx, kernels: report::parse(&log), log })
    }
}

impl fmt::Debug for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nvrtc({}.{}, {})", self.version.0, self.version.1, self.path.display())
    }
}
