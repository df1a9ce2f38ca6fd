//! Candle's memory as opsmith's tensors, and results as candle's memory.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use candle_core::{CpuStorage, Error, Layout, Result, Shape, Storage, Tensor, bail};
use opsmith_runtime::__private::foreign;
use opsmith_runtime::{DType, Device, DynTensor, Element, RankDyn};

/// The element type that an op is to see, given those that its parameter accepts.
///
/// Candle has no `bool`, and its indices are `u32`, which opsmith lacks.
pub(crate) fn seen_as(dtype: candle_core::DType, accepted: &[DType]) -> Option<DType> {
    use candle_core::DType::*;
    Some(match (dtype, accepted) {
        (U8, [DType::Bool]) => DType::Bool,
        (U32, [DType::I64]) | (I64, _) => DType::I64,
        (U8, _) => DType::U8,
        (I32, _) => DType::I32,
        (F16, _) => DType::F16,
        (BF16, _) => DType::BF16,
        (F32, _) => DType::F32,
        (F64, _) => DType::F64,
        _ => return None,
    })
}

/// The elements of a candle tensor, while its storage is locked.
#[derive(Clone, Copy)]
pub(crate) struct Locked<'a> {
    storage: &'a CpuStorage,
    layout: &'a Layout,
}

/// Runs `work` while nothing can write to any of the tensors.
pub(crate) fn lock<'a, T>(
    tensors: impl Iterator<Item = &'a Tensor>,
    work: impl FnOnce(&[Locked<'_>]) -> Result<T>,
) -> Result<T> {
    let guards: Vec<_> = tensors.map(Tensor::storage_and_layout).collect();
    let locked = guards.iter().map(|(guard, layout)| match &**guard {
        Storage::Cpu(storage) => Ok(Locked { storage, layout }),
        _ => bail!("a tensor is not on the CPU"),
    });
    work(&locked.collect::<Result<Vec<_>>>()?)
}

impl Locked<'_> {
    /// A tensor of `dtype` over the same memory, or a copy where the bytes would mean something else.
    ///
    /// # Safety
    /// No op reads the result unless the storage is locked and has the same [`Self::fingerprint`].
    pub(crate) unsafe fn lend(self, dtype: DType) -> Result<DynTensor> {
        let (cpu, shape) = (Device::cpu(), self.layout.dims());
        let is_bool =
            |flags: &[u8]| self.span().is_some_and(|at| flags[at].iter().all(|&it| it < 2));
        // SAFETY: each type has the size of the storage's own, and the caller vouches for the rest.
        let view = |dtype| unsafe { self.view(dtype) };
        match (self.storage, dtype) {
            (CpuStorage::U32(_), _) => {
                let indices = values::<i32>(&view(DType::I32)?)?;
                let widened = |at: usize| i64::from(indices[at].cast_unsigned());
                Ok(opsmith_runtime::Tensor::from_fn(shape, &cpu, widened).map_err(refusal)?.into())
            }
            (CpuStorage::U8(flags), DType::Bool) if !is_bool(flags) => {
                let flags = values::<u8>(&view(DType::U8)?)?;
                let is_set = |at: usize| flags[at] != 0;
                Ok(opsmith_runtime::Tensor::from_fn(shape, &cpu, is_set).map_err(refusal)?.into())
            }
            _ => view(dtype),
        }
    }

    /// Stands for what a backward relies on: where the memory is, and the integers, which the
    /// forward has checked as indices. An op keeps a copy of an input that is not contiguous.
    pub(crate) fn fingerprint(self, keys: &RandomState) -> u64 {
        let memory = self.memory();
        match (self.storage, self.span()) {
            (CpuStorage::U8(values), Some(span)) => keys.hash_one((memory, &values[span])),
            (CpuStorage::I32(values), Some(span)) => keys.hash_one((memory, &values[span])),
            (CpuStorage::I64(values), Some(span)) => keys.hash_one((memory, &values[span])),
            _ => keys.hash_one(memory),
        }
    }

    /// The elements' positions in the storage, if there are no gaps between them.
    fn span(self) -> Option<Range<usize>> {
        let (start, end) = self.layout.contiguous_offsets()?;
        Some(start..end).filter(|_| start < end && end <= self.memory().1)
    }

    /// The storage's address and length.
    fn memory(self) -> (usize, usize) {
        fn of<T>(values: &[T]) -> (usize, usize) {
            (values.as_ptr().expose_provenance(), values.len())
        }
        match self.storage {
            CpuStorage::U8(values) => of(values),
            CpuStorage::U32(values) => of(values),
            CpuStorage::I32(values) => of(values),
            CpuStorage::I64(values) => of(values),
            CpuStorage::F16(values) => of(values),
            CpuStorage::BF16(values) => of(values),
            CpuStorage::F32(values) => of(values),
            CpuStorage::F64(values) => of(values),
            _ => (0, 0),
        }
    }

    /// # Safety
    /// The elements are valid as `dtype`, and as for [`Self::lend`].
    unsafe fn view(self, dtype: DType) -> Result<DynTensor> {
        let (shape, start) = (self.layout.dims(), self.layout.start_offset());
        let (address, length) = self.memory();
        if shape.contains(&0) {
            return DynTensor::from_bytes(&[], dtype, shape, &Device::cpu()).map_err(refusal);
        }
        // Safe code can pair a storage with any shape, by `Tensor::from_storage`.
        let last = shape
            .iter()
            .zip(self.layout.stride())
            .try_fold(start, |last, (size, &step)| last.checked_add((size - 1).checked_mul(step)?));
        if last.is_none_or(|last| last >= length) {
            bail!("a tensor of shape {shape:?} reaches beyond its {length} elements");
        }
        let strides: Vec<_> = self.layout.stride().iter().map(|&step| step as isize).collect();
        let first = (address + start * dtype.size()) as u64;
        // SAFETY: every element lies in the storage, and the caller vouches for its life.
        unsafe { foreign::tensor(first, dtype, shape, &strides, &Device::cpu(), None) }
            .map_err(refusal)
    }
}

/// A result in candle's memory, which is yet to get its place in candle's graph.
pub(crate) struct Values {
    pub(crate) storage: CpuStorage,
    pub(crate) shape: Shape,
}

impl Values {
    pub(crate) fn of(tensor: &DynTensor) -> Result<Self> {
        let storage = match tensor.dtype() {
            DType::F16 => CpuStorage::F16(values(tensor)?),
            DType::BF16 => CpuStorage::BF16(values(tensor)?),
            DType::F32 => CpuStorage::F32(values(tensor)?),
            DType::F64 => CpuStorage::F64(values(tensor)?),
            DType::I32 => CpuStorage::I32(values(tensor)?),
            DType::I64 => CpuStorage::I64(values(tensor)?),
            DType::U8 | DType::Bool => CpuStorage::U8(tensor.to_bytes().map_err(refusal)?),
            other => bail!("candle has no tensors of {other}"),
        };
        Ok(Self { storage, shape: tensor.shape().into() })
    }

    /// A constant.
    pub(crate) fn into_tensor(self) -> Tensor {
        let untracked = candle_core::op::BackpropOp::none();
        Tensor::from_storage(Storage::Cpu(self.storage), self.shape, untracked, false)
    }
}

fn values<T: Element>(tensor: &DynTensor) -> Result<Vec<T>> {
    tensor.typed::<T, RankDyn>().and_then(|typed| typed.to_vec()).map_err(refusal)
}

/// An error of opsmith as candle's, with the same text.
pub(crate) fn refusal(error: opsmith_runtime::Error) -> Error {
    Error::wrap(error)
}
