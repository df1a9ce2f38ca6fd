//! The programs that the product's kernels are compiled as.

use crate::DType;
use crate::cuda::{CudaError, CudaKernel, Function, Gpu, SourceKey};

static TILED: &str = concat!(
    include_str!("common.cuh"),
    include_str!("panel.cuh"),
    include_str!("cores.cuh"),
    include_str!("tiled.cu"),
);
static PARTS: &str = concat!(include_str!("common.cuh"), include_str!("parts.cu"));

/// The sides of a block's square of the result. f64 has no registers for the large one.
pub(super) const SMALL_TILE: usize = 64;
pub(super) const LARGE_TILE: usize = 128;
/// The bytes of a factor's row that one step takes.
const STEP_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Program {
    Tiled(Tiling),
    /// Adds up the parts of split sums of this type.
    Parts(DType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    /// What the factors are multiplied as. A half type goes to the tensor cores.
    pub(super) dtype: DType,
    pub(super) side: usize,
    /// For each factor, whether neighbouring threads read along the depth.
    pub(super) along_depth: [bool; 2],
}

impl Tiling {
    pub(super) fn threads(self) -> usize {
        2 * self.side
    }

    /// The terms of each sum that one step takes.
    pub(super) fn step(self) -> usize {
        STEP_BYTES / self.dtype.size()
    }

    /// The size of the kernel's `Shared`, as far as so many stages use it.
    pub(super) fn shared_bytes(self, stages: usize) -> usize {
        let maps = 2 * 16 * (self.side + 2 * self.step());
        let patches = self.threads() * 32 * self.dtype.compute().size();
        maps + patches.max(stages * 2 * self.side * STEP_BYTES)
    }
}

impl Program {
    /// Every program that a product whose factors are multiplied as `dtype` may launch.
    pub(super) fn all(dtype: DType) -> impl Iterator<Item = Self> {
        let sides = [SMALL_TILE, LARGE_TILE].into_iter().take(1 + usize::from(dtype != DType::F64));
        let tilings = sides.flat_map(move |side| {
            let layouts = [[false, false], [false, true], [true, false], [true, true]];
            layouts.map(|along_depth| Self::Tiled(Tiling { dtype, side, along_depth }))
        });
        tilings.chain([Self::Parts(dtype.compute())])
    }

    /// The text, its entry point, its element type, and a number that tells its variants apart.
    fn template(self) -> (&'static str, &'static str, DType, usize) {
        match self {
            Self::Tiled(Tiling { dtype, side, along_depth: [a, b] }) => {
                (TILED, "multiply_tiles", dtype, side + 2 * usize::from(a) + usize::from(b))
            }
            Self::Parts(dtype) => (PARTS, "sum_parts", dtype, 0),
        }
    }

    pub(super) fn source(self) -> String {
        let (text, name, dtype, _) = self.template();
        let choices = match self {
            Self::Tiled(Tiling { side, along_depth: [a, b], .. }) => format!(
                "constexpr int TILE = {side};\nconstexpr bool A_ALONG_K = {a}, B_ALONG_K = {b};\n"
            ),
            Self::Parts(_) => String::new(),
        };
        choices + &CudaKernel { name, text, checks: false, packs: false }.source(&[dtype])
    }

    pub(super) fn load(self, gpu: &Gpu) -> Result<Function, CudaError> {
        let (text, name, dtype, variant) = self.template();
        let key = SourceKey::new(text, (variant as u64) << 8 | dtype as u64);
        gpu.function(key, || self.source(), name)
    }
}
