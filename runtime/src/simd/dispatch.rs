//! A kernel's entry points, one for each level.

use super::{One, Simd, SimdLevel};

/// One piece of a kernel's work.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The first position of the piece.
    pub start: i64,
    /// One past its last position.
    pub end: i64,
    /// Memory that nothing else uses while the piece runs.
    pub scratch: *mut u8,
}

/// A kernel compiled for one level. Calling it requires that the CPU has that level, and whatever
/// the kernel requires of its arguments.
pub type KernelFn = unsafe fn(args: *const u64, task: &Task);

/// A kernel, generic over the level.
pub trait Kernel {
    /// Whether its time goes to long chains of arithmetic, so that AVX2 should run two at once.
    const HAS_LONG_CHAINS: bool = false;

    /// Does one piece of the work. Implementations must be `#[inline(always)]`, as must whatever
    /// they call with vectors: only the entry point has the level's instructions.
    ///
    /// # Safety
    ///
    /// `args` and `task` must be what this kernel expects.
    unsafe fn run<S: Simd>(args: *const u64, task: &Task);
}

/// The entry points. As methods of the kernel's type, they go to the codegen unit of its module, so
/// that kernels compile in parallel and an edit recompiles only its own.
trait Entries: Kernel {
    unsafe fn on_one_lane(args: *const u64, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe { Self::run::<One>(args, task) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
    unsafe fn on_avx2(args: *const u64, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { Self::HAS_LONG_CHAINS } {
                Self::run::<super::avx2::Paired>(args, task);
            } else {
                Self::run::<super::avx2::Avx2>(args, task);
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[cfg_attr(opsmith_native_only, allow(dead_code))]
    #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw,bmi1,bmi2")]
    unsafe fn on_avx512(args: *const u64, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe { Self::run::<super::avx512::Avx512>(args, task) }
    }

    #[cfg(target_arch = "aarch64")]
    #[target_feature(enable = "neon")]
    unsafe fn on_neon(args: *const u64, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe { Self::run::<super::neon::Neon>(args, task) }
    }
}

impl<K: Kernel> Entries for K {}

/// A kernel compiled for every level.
#[derive(Clone, Copy, Debug)]
pub struct CpuKernel {
    portable: KernelFn,
    /// AVX2, or NEON on Arm.
    vector: KernelFn,
    avx512: KernelFn,
}

impl CpuKernel {
    /// Compiles `K` for each level.
    #[cfg(all(target_arch = "x86_64", not(opsmith_native_only)))]
    pub const fn of<K: Kernel>() -> Self {
        Self { portable: K::on_one_lane, vector: K::on_avx2, avx512: K::on_avx512 }
    }

    /// Compiles `K` for AVX2 alone and uses that for every level, for quick development builds.
    #[cfg(all(target_arch = "x86_64", opsmith_native_only))]
    pub const fn of<K: Kernel>() -> Self {
        Self::only(K::on_avx2)
    }

    /// Compiles `K` for each level.
    #[cfg(target_arch = "aarch64")]
    pub const fn of<K: Kernel>() -> Self {
        Self { vector: K::on_neon, ..Self::portable::<K>() }
    }

    /// Compiles `K` for each level.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub const fn of<K: Kernel>() -> Self {
        Self::portable::<K>()
    }

    /// Compiles `K` for one lane alone and uses that for every level.
    pub const fn portable<K: Kernel>() -> Self {
        Self::only(K::on_one_lane)
    }

    const fn only(entry: KernelFn) -> Self {
        Self { portable: entry, vector: entry, avx512: entry }
    }

    /// The entry point for `level`.
    #[inline]
    pub const fn at(&self, level: SimdLevel) -> KernelFn {
        match level {
            SimdLevel::Portable => self.portable,
            SimdLevel::Avx2 | SimdLevel::Neon => self.vector,
            SimdLevel::Avx512 => self.avx512,
        }
    }
}
