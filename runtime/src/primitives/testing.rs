//! Lets one test body run on the CPU and on the simulator.

use std::sync::Arc;

use super::device::Kernels;
use crate::cuda::nvrtc::{self, Target};
use crate::cuda::{Driver, Gpu, GpuBlock};

/// The CPU, and the simulator if this build has it.
pub(super) fn devices() -> Vec<Option<Arc<Gpu>>> {
    let simulator = cfg!(feature = "sim").then(|| Gpu::open(Driver::Sim, 0).unwrap());
    [None].into_iter().chain(simulator.map(Some)).collect()
}

/// An array on either device.
pub(super) struct Array<'a, T> {
    host: Vec<T>,
    device: Option<(&'a Gpu, GpuBlock)>,
}

impl<'a, T: Copy + Default> Array<'a, T> {
    /// Left uninitialised on the simulator, which reports any element that is read unwritten.
    pub(super) fn output(gpu: Option<&'a Gpu>, len: usize) -> Self {
        let device = gpu.map(|gpu| (gpu, gpu.alloc(len * size_of::<T>()).unwrap()));
        Self { host: vec![T::default(); len], device }
    }

    pub(super) fn input(gpu: Option<&'a Gpu>, values: &[T]) -> Self {
        let array = Self { host: values.to_vec(), ..Self::output(gpu, values.len()) };
        if let Some((gpu, block)) = &array.device {
            // SAFETY: elements are plain numbers, and the block has their size.
            unsafe {
                let bytes = std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values));
                gpu.upload(block.address(), bytes).unwrap();
            }
        }
        array
    }

    pub(super) fn address(&mut self) -> u64 {
        match &self.device {
            Some((_, block)) => block.address(),
            None => self.host.as_mut_ptr().expose_provenance() as u64,
        }
    }

    pub(super) fn into_vec(mut self) -> Vec<T> {
        if let Some((gpu, block)) = &self.device {
            let bytes = size_of_val(&self.host[..]);
            // SAFETY: both sides have this size.
            unsafe { gpu.download(self.host.as_mut_ptr().cast(), block.address(), bytes) }.unwrap();
        }
        self.host
    }
}

/// `len` values made from well-mixed words, the same in every run.
pub(super) fn random<T>(len: usize, make: impl Fn(u64) -> T) -> Vec<T> {
    let mix = |mut word: u64| {
        for _ in 0..3 {
            word = (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        word ^ word >> 29
    };
    (0..len).map(|at| make(mix((at + 31 * len) as u64))).collect()
}

/// Compiles with the real NVRTC, and checks that no kernel needs local memory.
pub(super) fn assert_fits_registers(kernels: Kernels, entries: usize) {
    for arch in [80, 90] {
        let compiled = nvrtc::compile(&kernels.source(), Target::Cubin(arch)).unwrap();
        assert_eq!(compiled.kernels.len(), entries, "{}", compiled.log);
        assert!(compiled.kernels.iter().all(|kernel| kernel.stack_bytes == 0), "{}", compiled.log);
    }
}
