//! A generated kernel's text, and the programs that are made of it.

use std::fmt::Write;

use super::modules::SourceKey;
use crate::element::DType;

const SCALARS: &str = include_str!("prelude/scalar.cuh");
const MEMORY: &str = include_str!("prelude/memory.cuh");
const TEAMS: &str = include_str!("prelude/team.cuh");

/// One CUDA kernel of an op, generic over the op's types.
#[derive(Clone, Copy, Debug)]
pub struct CudaKernel {
    /// Its entry point.
    pub name: &'static str,
    /// What follows the prelude.
    pub text: &'static str,
    /// Whether it can refuse the call.
    pub checks: bool,
    /// Whether its text depends on [`CudaMode::packs`].
    pub packs: bool,
}

/// The choices that a kernel is compiled for, besides its types. The host picks them at launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CudaMode {
    /// Whether a thread moves up to 128 bits at once.
    pub packs: bool,
    /// Whether counts and offsets have 64 bits.
    pub wide: bool,
}

impl CudaMode {
    /// The mode for aligned tensors of fewer than `2^30` elements.
    pub const USUAL: Self = Self { packs: true, wide: false };
}

impl CudaKernel {
    /// A whole program for these types of the op's type parameters, in the usual mode.
    pub fn source(&self, dtypes: &[DType]) -> String {
        self.source_in(dtypes, self.mode(0))
    }

    /// A whole program, exactly as a launch in `mode` compiles it.
    pub fn source_in(&self, dtypes: &[DType], mode: CudaMode) -> String {
        Self::program(std::slice::from_ref(self), dtypes, mode)
    }

    /// Every mode that a launch can ask for.
    pub fn modes(&self) -> impl Iterator<Item = CudaMode> {
        (0..4).filter(|word| self.packs || word & 1 == 0).map(|word| self.mode(word))
    }

    /// The mode that a launch's first word asks for.
    pub(crate) fn mode(&self, word: u64) -> CudaMode {
        CudaMode { packs: self.packs && word & 1 == 0, wide: word & 2 != 0 }
    }

    /// Stands for what [`source_in`](Self::source_in) gives.
    pub(crate) fn key(&self, dtypes: &[DType], mode: CudaMode) -> SourceKey {
        // The linker may merge equal texts of ops with different numbers of types, so a 1 leads.
        let flags = 4 | u64::from(mode.wide) << 1 | u64::from(mode.packs);
        let variant = dtypes.iter().fold(flags, |variant, &dtype| variant << 3 | dtype as u64);
        SourceKey::new(self.text, variant)
    }

    /// One program with several kernels of an op, after a single prelude.
    pub fn program(kernels: &[Self], dtypes: &[DType], mode: CudaMode) -> String {
        let CudaMode { packs, wide } = mode;
        let index = if wide { "i64" } else { "i32" };
        let choices = format!("using Index = {index};\nconstexpr bool PACKS = {packs};\n");
        let mut source = [SCALARS, &choices, MEMORY, TEAMS, ""].join("\n");
        for (position, dtype) in dtypes.iter().enumerate() {
            let _ = writeln!(source, "using Type{position} = {};", dtype.name());
        }
        for kernel in kernels {
            source.push('\n');
            source.push_str(kernel.text);
        }
        source
    }
}
