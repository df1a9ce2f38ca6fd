//! The language's primitives, on a call's buffers.

use super::buffers::{Buffer, Slot};
use super::frame::Frame;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::primitives::{self, PrimitiveError, compact};

impl Frame<'_> {
    /// Writes the first `k` indices of the stable order of each of `rows` rows of `n` keys.
    ///
    /// # Errors
    /// If memory runs out or the device fails.
    pub fn order(
        &mut self,
        input: Slot,
        output: Slot,
        rows: i64,
        n: i64,
        k: i64,
        descending: bool,
    ) -> Result<()> {
        // The op refuses this where it reaches the sort, so no row that gets here is read.
        if k > n {
            return Ok(());
        }
        let (keys, dtype) = self.operand(input, &[rows, n], None)?;
        let (out, _) = self.operand(output, &[rows, k], Some(DType::I64))?;
        let (gpu, shape) = (self.device.gpu(), [rows as usize, n as usize]);
        // SAFETY: both buffers have the type and the size, and are different slots.
        Ok(unsafe { primitives::order(gpu, keys, dtype, shape, descending, k as usize, out) }?)
    }

    /// Writes the inclusive running sums along the middle axis of `[outer, n, inner]`.
    ///
    /// # Errors
    /// If memory runs out or the device fails.
    pub fn prefix_sum(
        &mut self,
        input: Slot,
        output: Slot,
        outer: i64,
        n: i64,
        inner: i64,
        reverse: bool,
    ) -> Result<()> {
        let shape = [outer, n, inner];
        let (values, dtype) = self.operand(input, &shape, None)?;
        let (out, _) = self.operand(output, &shape, Some(dtype))?;
        let (gpu, shape) = (self.device.gpu(), shape.map(|size| size as usize));
        // SAFETY: both buffers have the type and the size, and are different slots.
        Ok(unsafe { primitives::prefix_sum(gpu, values, dtype, shape, reverse, out) }?)
    }

    /// Allocates `output` and fills it with the positions at which a mask of `n` flags is true.
    /// Their number binds `count_axis`.
    ///
    /// # Errors
    /// If that axis has another size, memory runs out or the device fails.
    pub fn compact(&mut self, input: Slot, output: Slot, n: i64, count_axis: usize) -> Result<()> {
        // The count is waited for anyway, and means nothing after a failed check.
        super::checks::settle()?;
        let (mask, _) = self.operand(input, &[n], Some(DType::Bool))?;
        // SAFETY: the mask has `n` flags, and nothing writes to it meanwhile.
        let counted = unsafe { compact::count(self.device.gpu(), mask, n as usize) }?;
        self.bind_because(count_axis, counted.total(), ", the number of positions selected")?;
        let positions = Buffer::new(self.device, DType::I64, counted.total(), false)?;
        // SAFETY: the buffer is new, and has room for the total.
        Ok(unsafe { counted.write(self.buffers.put(output, positions)) }?)
    }

    /// The address and the type of a buffer that must hold `shape`, and `dtype` if that is given.
    fn operand(&mut self, slot: Slot, shape: &[i64], dtype: Option<DType>) -> Result<(u64, DType)> {
        let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size as usize));
        match self.buffers.get(slot) {
            Some(buffer) if buffer.count >= count && dtype.is_none_or(|it| it == buffer.dtype) => {
                Ok((buffer.address, buffer.dtype))
            }
            _ => Err(Error::internal(format_args!("{slot:?} does not hold {shape:?}"))),
        }
    }
}

impl From<PrimitiveError> for Error {
    #[cold]
    fn from(error: PrimitiveError) -> Self {
        match error {
            PrimitiveError::OutOfMemory(error) => error.into(),
            PrimitiveError::Cuda(error) => error.into(),
            PrimitiveError::UnsupportedType { .. } => Self::Type(Report::new(error.to_string())),
            PrimitiveError::TooFewElements { .. } | PrimitiveError::IndexOverflow => {
                Self::Shape(Report::new(error.to_string()))
            }
            PrimitiveError::TooManyWindows => Self::internal(format_args!("{error}")),
        }
    }
}
