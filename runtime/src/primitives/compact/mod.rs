//! The ascending indices at which a mask is true, in two steps so that the result fits exactly.

mod cpu;
pub(super) mod cuda;
#[cfg(test)]
mod tests;

use super::PrimitiveError;
use crate::cpu::memory::Block;
use crate::cpu::threads;
use crate::cuda::{Gpu, GpuBlock};

/// A mask that has been counted, and is ready to have its indices written.
pub(crate) struct Counted<'a> {
    mask: u64,
    n: usize,
    total: usize,
    /// For each block of the mask, how many flags are true up to its end.
    ends: Ends<'a>,
}

enum Ends<'a> {
    Cpu(Block),
    Gpu(&'a Gpu, GpuBlock),
    EmptyMask,
}

/// Counts the true flags: any byte but zero. On a GPU this waits, and reads back only the total.
///
/// # Safety
/// On the device named, `mask` holds `n` bytes, which stay unchanged while the result is in use.
pub(crate) unsafe fn count(
    gpu: Option<&Gpu>,
    mask: u64,
    n: usize,
) -> Result<Counted<'_>, PrimitiveError> {
    let (total, ends) = match gpu {
        _ if n == 0 => (0, Ends::EmptyMask),
        Some(gpu) => {
            // SAFETY: the caller vouches for the mask.
            let (total, ends) = unsafe { cuda::count(gpu, mask, n) }?;
            (total, Ends::Gpu(gpu, ends))
        }
        None => {
            // SAFETY: the caller vouches for the mask.
            let (total, ends) = unsafe { cpu::count(mask, n, threads::count()) }?;
            (total, Ends::Cpu(ends))
        }
    };
    Ok(Counted { mask, n, total, ends })
}

impl Counted<'_> {
    /// How many flags are true.
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// Writes the indices of the true flags.
    ///
    /// # Safety
    /// On the mask's device, `out` is separate memory for [`Self::total`] elements of i64.
    pub(crate) unsafe fn write(&self, out: u64) -> Result<(), PrimitiveError> {
        // SAFETY: `count`'s caller vouches for the mask, and ours for `out`.
        unsafe {
            match &self.ends {
                Ends::Cpu(ends) if self.total > 0 => {
                    cpu::write(self.mask, self.n, ends, out, threads::count());
                }
                Ends::Gpu(gpu, ends) if self.total > 0 => {
                    cuda::write(gpu, self.mask, self.n, ends, out)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
