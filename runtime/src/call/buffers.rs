//! The dense buffers of a call, and how generated code allocates, finds and hands them on.

use std::sync::Arc;

use smallvec::SmallVec;

use super::arg::Arg;
use super::frame::{Frame, Table};
use super::interface::{Extent, TypeRef};
use super::stateless::Placer;
use super::watch::Watch;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Result};
use crate::rank::MAX_RANK;
use crate::tensor::{DynTensor, Layout, Storage, bytes_of};

/// The width of a GPU's widest load.
const VECTOR_BYTES: u64 = 16;

/// Names a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The parameter at this position.
    Input(usize),
    /// The output at this position.
    Output(usize),
    /// Scratch, in the compute type.
    Local(usize),
    /// What the forward hands to the backward, in the compute type.
    Saved(usize),
    /// The incoming gradient of the output at this position.
    Seed(usize),
    /// The gradient of the parameter at this position.
    Gradient(usize),
    /// Stands in for that gradient, in the compute type, if a half type's terms are yet to be summed.
    Terms(usize),
}

/// Elements in row-major order with no gaps.
#[derive(Clone)]
pub(super) struct Buffer {
    storage: Storage,
    pub(super) address: u64,
    pub(super) count: usize,
    pub(super) dtype: DType,
    /// For each `Broadcast` extent of a gradient, a bit that says that its tail is summed already.
    pub(super) summed_tails: u32,
}

impl Buffer {
    #[inline]
    pub(super) fn new(device: &Device, dtype: DType, count: usize, zeroed: bool) -> Result<Self> {
        let storage = if zeroed {
            Storage::zeros(device, dtype, count)?
        } else {
            Storage::new(device, dtype, count)?
        };
        Ok(Self { address: storage.address(), storage, count, dtype, summed_tails: 0 })
    }

    /// `storage` has room for the elements, and nothing else uses it.
    pub(super) fn in_storage(
        storage: Storage,
        device: &Device,
        dtype: DType,
        count: usize,
        zeroed: bool,
    ) -> Result<Self> {
        if zeroed {
            // SAFETY: the storage has that many bytes.
            unsafe { crate::tensor::copy::zero(device, storage.address(), count * dtype.size())? };
        }
        Ok(Self { address: storage.address(), storage, count, dtype, summed_tails: 0 })
    }

    /// Shares a dense tensor's storage, and copies any other.
    pub(super) fn of(tensor: &DynTensor) -> Result<Self> {
        if !tensor.layout.is_dense() {
            return Self::of(&tensor.copied()?);
        }
        let (storage, count) = (tensor.storage.clone(), tensor.layout.count());
        Ok(Self { storage, address: tensor.address(), count, dtype: tensor.dtype, summed_tails: 0 })
    }

    fn of_words(device: &Device, words: &[i64]) -> Result<Self> {
        let storage = Storage::from_bytes(device, bytes_of(words))?;
        let (address, count) = (storage.address(), words.len());
        Ok(Self { storage, address, count, dtype: DType::I64, summed_tails: 0 })
    }

    #[inline]
    pub(super) fn into_tensor(
        self,
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<DynTensor> {
        let mut layout = Layout::dense(shape)?;
        if (layout.count(), dtype) != (self.count, self.dtype) {
            let (count, held) = (self.count, self.dtype);
            return Err(Error::internal(format_args!(
                "{count} of {held} are not {shape:?} of {dtype}"
            )));
        }
        let skipped_bytes = self.address.wrapping_sub(self.storage.address());
        layout.offset = (skipped_bytes >> dtype.size().trailing_zeros()) as isize;
        Ok(DynTensor::new(self.storage, layout, dtype, device))
    }
}

/// A call has few buffers at once, so they are found by search.
#[derive(Clone, Default)]
pub(super) struct Buffers {
    /// For a list, this holds the addresses of its items.
    slots: SmallVec<[(Slot, Buffer); 4]>,
    items: Vec<(Slot, Vec<Buffer>)>,
    tables: SmallVec<[(Table, Buffer); 1]>,
    pub(super) placer: Option<Arc<dyn Placer>>,
}

impl Buffers {
    pub(super) fn placed_by(placer: Option<Arc<dyn Placer>>) -> Self {
        Self { placer, ..Self::default() }
    }

    #[inline]
    pub(super) fn get(&self, slot: Slot) -> Option<&Buffer> {
        self.slots.iter().find(|(key, _)| *key == slot).map(|(_, buffer)| buffer)
    }

    #[inline]
    pub(super) fn take(&mut self, slot: Slot) -> Option<Buffer> {
        let position = self.slots.iter().position(|(key, _)| *key == slot)?;
        Some(self.slots.swap_remove(position).1)
    }

    pub(super) fn holds_saved(&self) -> bool {
        self.slots.iter().any(|(slot, _)| matches!(slot, Slot::Saved(_)))
    }

    pub(super) fn take_items(&mut self, slot: Slot) -> Option<Vec<Buffer>> {
        let position = self.items.iter().position(|(key, _)| *key == slot)?;
        Some(self.items.swap_remove(position).1)
    }

    #[inline]
    pub(super) fn put(&mut self, slot: Slot, buffer: Buffer) -> u64 {
        let address = buffer.address;
        self.take(slot);
        self.slots.push((slot, buffer));
        address
    }

    fn put_items(&mut self, slot: Slot, items: Vec<Buffer>, device: &Device) -> Result<u64> {
        let addresses: Vec<i64> = items.iter().map(|item| item.address as i64).collect();
        let address = self.put(slot, Buffer::of_words(device, &addresses)?);
        self.take_items(slot);
        self.items.push((slot, items));
        Ok(address)
    }
}

impl<'a> Frame<'a> {
    /// Starts a buffer's life. A list's gradient gets a tensor for each item, whatever `extents` says.
    ///
    /// # Errors
    /// If the size overflows or memory runs out.
    pub fn alloc(&mut self, slot: Slot, ty: TypeRef, extents: &[i64], zeroed: bool) -> Result<()> {
        let dtype = match slot {
            Slot::Local(_) | Slot::Saved(_) | Slot::Terms(_) => self.dtype(ty).compute(),
            _ => self.dtype(ty),
        };
        let mut summed_tails = 0;
        if let Slot::Gradient(param) | Slot::Terms(param) = slot {
            if self.binding.interface.is_list(param) {
                return self.alloc_items(slot, param, dtype, zeroed);
            }
            summed_tails = self.summed_tails(param, extents);
        }
        let count = element_count(extents).ok_or_else(|| self.too_large(slot, extents))?;
        // An earlier life of the slot ends first, so that its memory can serve again.
        self.buffers.take(slot);
        let buffer = self.new_buffer((slot, 0), dtype, count, zeroed)?;
        self.buffers.slots.push((slot, Buffer { summed_tails, ..buffer }));
        Ok(())
    }

    fn alloc_items(&mut self, slot: Slot, param: usize, dtype: DType, zeroed: bool) -> Result<()> {
        let item = |item| {
            let count = Layout::dense(&self.binding.gradient_shape(param, item, 0))?.count();
            self.new_buffer((Slot::Gradient(param), item), dtype, count, zeroed)
        };
        let items = (0..self.binding.items(param)).map(item).collect::<Result<_>>()?;
        self.buffers.put_items(slot, items, self.device).map(drop)
    }

    fn summed_tails(&self, param: usize, extents: &[i64]) -> u32 {
        let pairs = self.binding.interface.extents(param).iter().zip(extents);
        let is_summed = pairs.filter_map(|(&extent, &size)| match extent {
            Extent::Broadcast(group) => Some(size != self.size(group)),
            _ => None,
        });
        is_summed.enumerate().fold(0, |bits, (turn, is_summed)| bits | u32::from(is_summed) << turn)
    }

    #[cold]
    fn too_large(&self, slot: Slot, extents: &[i64]) -> Error {
        let what = match slot {
            Slot::Output(output) => {
                format!("the output, shape {:?},", self.binding.output_shape(output))
            }
            _ => format!("an intermediate tensor of sizes {extents:?}"),
        };
        Error::Shape(
            self.binding.with_inputs(format!("{what} is too large: its element count overflows")),
        )
    }

    /// Where a buffer starts on the device, or 0 if it is absent. For a list, where its items' addresses do.
    ///
    /// # Errors
    /// If a dense copy, or the zeros for a missing seed, cannot be made.
    pub fn address(&mut self, slot: Slot) -> Result<u64> {
        if let Some(buffer) = self.buffers.get(slot) {
            return Ok(buffer.address);
        }
        let tensor = match slot {
            Slot::Input(param) if self.binding.interface.is_list(param) => {
                let items = self.input(param).iter().map(Buffer::of).collect::<Result<_>>()?;
                return self.buffers.put_items(slot, items, self.device);
            }
            Slot::Input(param) => self.input(param).first(),
            Slot::Seed(output) => match self.seeds.get(output) {
                Some(None) => return self.zero_seed(output),
                seed => seed.and_then(Option::as_ref),
            },
            _ => None,
        };
        match tensor {
            None => Ok(0),
            Some(tensor) if tensor.layout.is_dense() => Ok(tensor.address()),
            Some(tensor) => Ok(self.buffers.put(slot, Buffer::of(tensor)?)),
        }
    }

    /// The type and the number of a buffer's elements, once it has an address.
    pub(super) fn contents(&self, slot: Slot) -> Option<(DType, usize)> {
        let tensor = match (self.buffers.get(slot), slot) {
            (Some(buffer), _) => return Some((buffer.dtype, buffer.count)),
            (None, Slot::Input(param)) => self.input(param).first()?,
            (None, Slot::Seed(output)) => self.seeds.get(output)?.as_ref()?,
            _ => return None,
        };
        Some((tensor.dtype, tensor.layout.count()))
    }

    #[inline]
    fn input(&self, param: usize) -> &'a [DynTensor] {
        self.args.get(self.binding.interface.params[param].argument).map_or(&[], Arg::tensors)
    }

    fn zero_seed(&mut self, output: usize) -> Result<u64> {
        let dtype = self.dtype(self.binding.interface.outputs[output].ty);
        let count = self.binding.output_shape(output).iter().product();
        Ok(self.buffers.put(Slot::Seed(output), Buffer::new(self.device, dtype, count, true)?))
    }

    /// Whether a buffer, or each item of a list, starts at a multiple of 16 bytes.
    ///
    /// # Errors
    /// As for [`address`](Self::address).
    pub fn aligned(&mut self, slot: Slot) -> Result<bool> {
        let address = self.address(slot)?;
        Ok(match self.buffers.items.iter().find(|(key, _)| *key == slot) {
            Some((_, items)) => items.iter().all(|item| item.address.is_multiple_of(VECTOR_BYTES)),
            None => address.is_multiple_of(VECTOR_BYTES),
        })
    }

    /// Where a table lies on the device.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn table(&mut self, table: Table) -> Result<u64> {
        if let Some((_, buffer)) = self.buffers.tables.iter().find(|(key, _)| *key == table) {
            return Ok(buffer.address);
        }
        // Kernels may read a group's table whole, whatever its rank.
        let positions = 0..self.table_length(table).max(MAX_RANK) as i64;
        let words: SmallVec<[i64; 16]> = positions.map(|at| self.lookup(table, at)).collect();
        let buffer = Buffer::of_words(self.device, &words)?;
        let address = buffer.address;
        self.buffers.tables.push((table, buffer));
        Ok(address)
    }

    /// Ends a buffer's life.
    pub fn free(&mut self, slot: Slot) {
        self.buffers.take(slot);
        self.buffers.take_items(slot);
    }

    /// Gives `to` the memory of `from`, which keeps its address, and says whether it could.
    ///
    /// A local or saved buffer goes to an output or a gradient of its type. A `&mut` input goes to
    /// an output, or to the local that will become one, if nothing else holds its memory. Any
    /// other input, or a seed, is shared with a buffer that is never written.
    ///
    /// # Errors
    /// If a dense copy of the input cannot be made.
    pub fn adopt(&mut self, from: Slot, to: Slot) -> Result<bool> {
        let interface = self.binding.interface;
        let buffer = match from {
            Slot::Local(_) | Slot::Saved(_) => self.buffers.get(from).cloned(),
            Slot::Input(param) if interface.is_mutable(param) => self.writable_input(param)?,
            Slot::Input(_) | Slot::Seed(_) => self.shared(from)?,
            _ => None,
        };
        let Some(buffer) = buffer else { return Ok(false) };
        let fits = |dtype: DType, shape: &[usize]| {
            let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size));
            (dtype, count) == (buffer.dtype, Some(buffer.count))
        };
        let fits = match to {
            Slot::Output(output) => {
                fits(self.dtype(interface.outputs[output].ty), &self.binding.output_shape(output))
            }
            Slot::Gradient(param) if !interface.is_list(param) => {
                let shape = self.binding.gradient_shape(param, 0, 0);
                interface.params[param].tensor().is_some_and(|it| fits(self.dtype(it.ty), &shape))
            }
            Slot::Local(_) => buffer.dtype == buffer.dtype.compute(),
            _ => false,
        };
        if fits {
            self.buffers.put(to, buffer);
        }
        Ok(fits)
    }

    /// The dense form of an input or a seed, if it is aligned as a buffer of the call's own would be.
    fn shared(&mut self, slot: Slot) -> Result<Option<Buffer>> {
        if !self.aligned(slot)? {
            return Ok(None);
        }
        let tensor = match slot {
            Slot::Input(param) => self.input(param).first(),
            Slot::Seed(output) => self.seeds.get(output).and_then(Option::as_ref),
            _ => None,
        };
        self.buffers.get(slot).cloned().map(Ok).or_else(|| tensor.map(Buffer::of)).transpose()
    }

    fn writable_input(&mut self, param: usize) -> Result<Option<Buffer>> {
        let argument = self.binding.interface.params[param].argument;
        let Some(Arg::Mutable(tensor)) = self.args.get(argument) else { return Ok(None) };
        // A search for NaN may still refuse the call, and then looks at the old values.
        if Watch::current() != Watch::Nothing {
            return Ok(None);
        }
        if tensor.layout.is_dense() {
            return tensor.storage.is_unique().then(|| Buffer::of(tensor)).transpose();
        }
        // The dense copy is the call's own.
        self.address(Slot::Input(param))?;
        Ok(self.buffers.get(Slot::Input(param)).filter(|copy| copy.storage.is_unique()).cloned())
    }

    /// Leaves only what the backward reads, and makes that independent of the arguments.
    pub(super) fn keep_for_backward(&mut self) -> Result<()> {
        let interface = self.binding.interface;
        let is_kept = |slot: Slot| match slot {
            Slot::Saved(_) => true,
            Slot::Input(param) => {
                interface.params[param].tensor().is_some_and(|it| it.read_by_backward)
            }
            _ => false,
        };
        self.buffers.slots.retain(|(slot, _)| is_kept(*slot));
        self.buffers.items.retain(|(slot, _)| is_kept(*slot));
        for (param, _) in interface.tensors().filter(|(_, tensor)| tensor.read_by_backward) {
            let slot = Slot::Input(param);
            self.address(slot)?;
            if let (None, [tensor]) = (self.buffers.get(slot), self.input(param)) {
                self.buffers.slots.push((slot, Buffer::of(tensor)?));
            }
        }
        Ok(())
    }
}

/// Absent if an extent is negative or the product overflows.
#[inline]
fn element_count(extents: &[i64]) -> Option<usize> {
    if extents.contains(&0) {
        return Some(0);
    }
    let count =
        extents.iter().try_fold(1_i64, |count, &size| count.checked_mul(size).filter(|_| size > 0));
    usize::try_from(count?).ok()
}
