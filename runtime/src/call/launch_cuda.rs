//! Launches a generated CUDA kernel.

use smallvec::SmallVec;

use super::checks;
use super::frame::Frame;
use crate::cuda::CudaKernel;
use crate::error::{Error, Result};

impl Frame<'_> {
    /// Queues a kernel. The first of `words` picks its mode. No blocks is no work.
    ///
    /// # Safety
    /// The compiler made the kernel, the geometry and the words together, for this frame.
    ///
    /// # Errors
    /// If the kernel cannot be compiled, or the device fails.
    pub unsafe fn launch_cuda(
        &mut self,
        kernel: &CudaKernel,
        blocks: i64,
        threads: i64,
        shared_bytes: i64,
        words: &[u64],
    ) -> Result<()> {
        let geometry = [blocks, threads, shared_bytes].map(u32::try_from);
        let (Some(gpu), [Ok(blocks), Ok(threads), Ok(shared_bytes)], Some(&mode)) =
            (self.device.gpu(), geometry, words.first())
        else {
            return Err(Error::internal(format_args!("`{}` cannot be launched", kernel.name)));
        };
        if blocks == 0 {
            return Ok(());
        }
        let (dtypes, mode) = (self.dtypes(), kernel.mode(mode));
        let key = kernel.key(dtypes, mode);
        let function = gpu.function(key, || kernel.source_in(dtypes, mode), kernel.name)?;

        checks::enlist(self.device, kernel.checks.then_some(&*self.binding), |record| {
            let mut all = SmallVec::<[u64; 64]>::from_slice(&record);
            all.extend_from_slice(words);
            let (grid, block) = ([blocks, 1, 1], [threads, 1, 1]);
            // SAFETY: the caller vouches for the words, and memory is freed in the stream's order.
            Ok(unsafe { gpu.launch(function, grid, block, shared_bytes, &all) }?)
        })
    }

    /// Refuses the call now if a check in one of its kernels has failed.
    ///
    /// Where checks are deferred this does not wait: the kernels after a failure do nothing.
    ///
    /// # Errors
    /// That check's, or the device's.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        if self.device.is_cuda() { checks::settle_unless_deferred() } else { Ok(()) }
    }
}
