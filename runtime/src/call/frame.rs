//! One direction of one call, as generated host code sees it: facts about the call, and its sizes.

use super::arg::Arg;
use super::binding::Binding;
use super::buffers::Buffers;
use super::interface::{Direction, ParamKind, TypeRef};
use crate::cpu::threads;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Result};
use crate::simd::{CpuKernel, One, V};
use crate::tensor::DynTensor;

/// A count, then up to eight pairs of size and stride.
const STRETCH_WORDS: usize = 17;

/// A short list of integers that the host knows, about the axis of this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// The size of each member of a group.
    GroupSizes(usize),
    /// The row-major stride of each member of a group.
    GroupStrides(usize),
    /// The size of an `Each` axis in each item.
    ItemSizes(usize),
    /// The sum of those sizes before each item, and after the last.
    ItemStarts(usize),
}

/// What generated host code runs against.
pub struct Frame<'a> {
    pub(super) binding: &'a mut Binding,
    pub(super) device: &'a Device,
    /// Those of the direction that is running.
    pub(super) cpu_kernels: &'static [CpuKernel],
    /// Empty in a backward, which finds its inputs among the buffers.
    pub(super) args: &'a [Arg<'a>],
    /// For each output. Empty in a forward.
    pub(super) seeds: &'a [Option<DynTensor>],
    /// For each parameter. Empty if no backward can follow.
    pub(super) wanted: &'a [bool],
    pub(super) buffers: &'a mut Buffers,
}

impl<'a> Frame<'a> {
    #[inline]
    pub(super) fn new(
        binding: &'a mut Binding,
        device: &'a Device,
        buffers: &'a mut Buffers,
    ) -> Self {
        Self { binding, device, cpu_kernels: &[], args: &[], seeds: &[], wanted: &[], buffers }
    }

    /// Runs a direction's steps. Every launch of a call happens in here.
    #[inline]
    pub(super) fn run(&mut self, direction: Direction) -> Result<()> {
        self.cpu_kernels = direction.cpu_kernels;
        let outcome = (direction.steps)(self);
        // A kernel's failed check came before whatever the host has met since.
        self.settle().and(outcome)
    }

    /// The call's type for each type parameter.
    pub fn dtypes(&self) -> &[DType] {
        &self.binding.dtypes
    }

    /// What a type is in this call.
    #[inline]
    pub fn dtype(&self, ty: TypeRef) -> DType {
        self.binding.dtype(ty)
    }

    /// The size of an axis: for a group the product of its members', for an `Each` axis their sum.
    #[inline]
    pub fn size(&self, axis: usize) -> i64 {
        self.binding.size(axis) as i64
    }

    /// Whether an argument or a [`bind`](Self::bind) has given the axis its size.
    #[inline]
    pub fn is_bound(&self, axis: usize) -> bool {
        self.binding.axes[axis].size().is_some()
    }

    /// How many axes a group has.
    pub fn rank(&self, axis: usize) -> i64 {
        self.binding.members(axis).len() as i64
    }

    /// A scalar: the bits of an `f64` if its type is a float in this call, else an `i64`.
    #[inline]
    pub fn word(&self, param: usize, element: usize) -> u64 {
        self.binding.word(param, element)
    }

    /// A scalar, converted if it is a float.
    pub fn int(&self, param: usize, element: usize) -> i64 {
        let word = self.word(param, element);
        if self.is_float(param) { f64::from_bits(word) as i64 } else { word as i64 }
    }

    /// A scalar, converted if it is an integer.
    pub fn float(&self, param: usize, element: usize) -> f64 {
        let word = self.word(param, element);
        if self.is_float(param) { f64::from_bits(word) } else { word as i64 as f64 }
    }

    fn is_float(&self, param: usize) -> bool {
        let kind = &self.binding.interface.params[param].kind;
        matches!(*kind, ParamKind::Scalar { ty: Some(ty), .. } if self.dtype(ty).is_float())
    }

    /// A float of the host, rounded as a kernel of this call would hold it.
    pub fn rounded(&self, ty: TypeRef, value: V<One, f64>) -> V<One, f64> {
        if self.dtype(ty) == DType::F64 { value } else { value.cast::<f32>().cast() }
    }

    /// Whether a parameter has fewer elements than the groups that it is broadcast over.
    pub fn is_stretched(&self, param: usize) -> bool {
        self.binding.gradient_shape(param, 0, 0) != self.binding.input_shape(param, 0)
    }

    /// Whether an optional parameter was given.
    pub fn present(&self, param: usize) -> bool {
        self.binding.items(param) > 0
    }

    /// Whether a parameter's gradient is asked for.
    #[inline]
    pub fn wanted(&self, param: usize) -> bool {
        self.wanted.get(param) == Some(&true)
    }

    /// Whether a backward may follow this forward.
    #[inline]
    pub fn saving(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Whether the device runs CUDA kernels.
    #[inline]
    pub fn on_cuda(&self) -> bool {
        self.device.is_cuda()
    }

    /// Whether sums must have a fixed order.
    pub fn deterministic(&self) -> bool {
        self.device.is_deterministic()
    }

    /// Whether a CUDA kernel may have both 128-bit accesses and 64-bit offsets.
    pub fn has_wide_packs(&self) -> bool {
        crate::cuda::precompiled::has_wide_packs()
    }

    /// The CPU's threads, or the GPU's multiprocessors.
    pub fn processors(&self) -> i64 {
        self.device
            .gpu()
            .map_or_else(|| threads::count() as i64, |gpu| gpu.multiprocessors().into())
    }

    /// Whether every output, by the axes bound so far, has no element.
    pub fn outputs_empty(&self) -> bool {
        self.binding.outputs_empty()
    }

    /// The size of the longest tail of a group that each broadcast input has whole or not at all.
    /// It is 1 for an empty group.
    pub fn broadcast_run(&self, group: usize) -> i64 {
        let tail =
            self.binding.members(group).iter().rev().take(self.binding.broadcast_tail(group));
        tail.product::<usize>() as i64
    }

    /// 1 if the parameter has that tail, and 0 if it is stretched over it.
    pub fn broadcast_step(&self, param: usize, group: usize) -> i64 {
        let pairs = self.stretched(param, group).iter().zip(self.binding.members(group));
        pairs.rev().take(self.binding.broadcast_tail(group)).all(|(own, full)| own == full).into()
    }

    /// The size of the `Broadcast` extent at `position` in a parameter's shape.
    pub fn broadcast_size(&self, param: usize, position: usize) -> i64 {
        self.binding.stretched_at(param, position).iter().product::<usize>() as i64
    }

    /// How a position in a group maps to one in a parameter's `Broadcast` of it: a count, then that
    /// many pairs of size and stride, innermost first.
    pub fn stretch(&self, param: usize, group: usize) -> [u64; STRETCH_WORDS] {
        let mut words = [0; STRETCH_WORDS];
        let (mut count, mut stride) = (0, 1);
        let pairs = self.stretched(param, group).iter().zip(self.binding.members(group));
        for (&own, &full) in pairs.rev().filter(|&(_, &full)| full != 1) {
            let step = if own == full { stride } else { 0 };
            if count > 0 && (words[2 * count] == 0) == (step == 0) {
                words[2 * count - 1] *= full as u64;
            } else {
                count += 1;
                (words[2 * count - 1], words[2 * count]) = (full as u64, step);
            }
            stride *= own as u64;
        }
        words[0] = count as u64;
        words
    }

    pub(super) fn stretched(&self, param: usize, group: usize) -> &[usize] {
        let mut stretches = self.binding.stretches.iter();
        let found =
            stretches.find(|it| (usize::from(it.param), it.group as usize) == (param, group));
        found.map_or(&[], |stretch| self.binding.stretched(stretch))
    }

    /// The entry of a table at `position`, or 0 outside it.
    pub fn lookup(&self, table: Table, position: i64) -> i64 {
        let position = usize::try_from(position).ok().filter(|&at| at < self.table_length(table));
        position.map_or(0, |position| match table {
            Table::GroupSizes(axis) | Table::ItemSizes(axis) => {
                self.binding.members(axis)[position]
            }
            Table::GroupStrides(axis) => {
                self.binding.members(axis)[position + 1..].iter().product()
            }
            Table::ItemStarts(axis) => self.binding.item_starts(axis)[position],
        }) as i64
    }

    pub(super) fn table_length(&self, table: Table) -> usize {
        match table {
            Table::ItemStarts(axis) => self.binding.item_starts(axis).len(),
            Table::GroupSizes(axis) | Table::GroupStrides(axis) | Table::ItemSizes(axis) => {
                self.binding.members(axis).len()
            }
        }
    }

    /// Gives an axis its size.
    ///
    /// # Errors
    /// If it has another, or the size is negative.
    pub fn bind(&mut self, axis: usize, size: i64) -> Result<()> {
        let name = self.binding.interface.axes[axis].name;
        let size = usize::try_from(size).map_err(|_| self.binding.bad_size(name, size))?;
        self.bind_because(axis, size, "")
    }

    /// `reason` follows "`N` must be 3" in the message.
    pub(super) fn bind_because(&mut self, axis: usize, size: usize, reason: &str) -> Result<()> {
        match self.binding.axes[axis].size() {
            None => self.binding.axes[axis].set_size(size),
            Some(bound) if bound == size => {}
            Some(_) => return Err(self.binding.wrong_size(axis, size, reason)),
        }
        Ok(())
    }

    /// The error for the op's fault of this number.
    #[cold]
    pub fn fault(&self, number: usize, values: &[u64]) -> Error {
        self.binding.fault(number, values)
    }
}
