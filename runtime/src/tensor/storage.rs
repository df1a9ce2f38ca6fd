//! The memory under tensors.

use super::foreign::Owner;
use crate::cpu::memory::Block;
use crate::cuda::GpuBlock;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::pooled::Pooled;

/// Shared bytes on a device. Only a sole owner writes to them.
#[derive(Clone)]
pub(crate) struct Storage(Pooled<Memory>);

enum Memory {
    Host(Block),
    Gpu(GpuBlock),
    Lent(Storage),
    /// Another library's, which `_owner` keeps alive.
    Foreign {
        address: u64,
        is_writable: bool,
        _owner: Option<Owner>,
    },
}

impl Storage {
    /// Uninitialised room for `count` elements.
    pub(crate) fn new(device: &Device, dtype: DType, count: usize) -> Result<Self> {
        let bytes = count.checked_mul(dtype.size()).ok_or_else(|| too_large(dtype, count))?;
        let memory = match device.gpu() {
            None => Memory::Host(Block::new(bytes)?),
            Some(gpu) => Memory::Gpu(gpu.alloc(bytes)?),
        };
        Ok(Self(Pooled::new(memory)?))
    }

    pub(crate) fn zeros(device: &Device, dtype: DType, count: usize) -> Result<Self> {
        let storage = Self::new(device, dtype, count)?;
        // SAFETY: the storage is new, and has that many bytes.
        unsafe { super::copy::zero(device, storage.address(), count * dtype.size())? };
        Ok(storage)
    }

    /// A copy of `bytes`, which are on the host.
    pub(crate) fn from_bytes(device: &Device, bytes: &[u8]) -> Result<Self> {
        let storage = Self::new(device, DType::U8, bytes.len())?;
        let to = storage.address();
        // SAFETY: the storage is new, and has room for `bytes`.
        unsafe {
            match device.gpu() {
                None => (to as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                Some(gpu) => gpu.upload(to, bytes)?,
            }
        }
        Ok(storage)
    }

    /// Memory that is not the pool's. Unless it `is_writable`, it never has a sole owner.
    pub(crate) fn foreign(address: u64, owner: Option<Owner>, is_writable: bool) -> Result<Self> {
        Ok(Self(Pooled::new(Memory::Foreign { address, is_writable, _owner: owner })?))
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(*self.0, Memory::Foreign { .. })
    }

    /// A second handle that counts as the sole owner, so that an op can update a part in place.
    /// The real one must be the sole owner, and must stay unused until the second is dropped.
    pub(super) fn lend(&mut self) -> Result<Self> {
        Ok(Self(Pooled::new(Memory::Lent(self.clone()))?))
    }

    /// The first byte, in the device's address space.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        match &*self.0 {
            Memory::Host(block) => block.ptr() as u64,
            Memory::Gpu(block) => block.address(),
            Memory::Lent(owner) => owner.address(),
            Memory::Foreign { address, .. } => *address,
        }
    }

    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.0.is_unique() && !matches!(*self.0, Memory::Foreign { is_writable: false, .. })
    }
}

#[cold]
fn too_large(dtype: DType, count: usize) -> Error {
    Error::OutOfMemory(Report::new(format!(
        "out of memory: {count} elements of {dtype} are more than any machine can hold"
    )))
}
