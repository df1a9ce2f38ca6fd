//! A backward call: from what a forward saved, and seeds, to gradients of the inputs' own shapes.

use std::fmt;
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::binding::Binding;
use super::buffers::{Buffer, Buffers, Slot};
use super::checks;
use super::frame::Frame;
use super::interface::{Direction, Extent};
use super::watch::Watch;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result, Site};
use crate::pooled::Pooled;
use crate::tensor::{Dims, DynTensor, round_to, sum_to};

/// For each parameter, whether its gradient is asked for.
pub(crate) type Wanted = SmallVec<[bool; 16]>;

/// What a forward leaves for its backward.
#[derive(Clone)]
pub(crate) struct Record {
    pub(super) backward: Direction,
    pub(super) binding: Binding,
    pub(super) device: Device,
    pub(super) buffers: Buffers,
    pub(super) wanted: Wanted,
    pub(super) watch: Watch,
    /// Where the forward's checks were deferred. The backward relies on them.
    pub(super) scope: Option<checks::Scope>,
}

impl Record {
    pub(crate) fn outputs(&self) -> usize {
        self.binding.interface.outputs.len()
    }

    /// Hands `emit` each wanted gradient, with its parameter and item, in their order.
    /// There is a place in `seeds` for each output, and a missing seed counts as zeros.
    /// It spends the record.
    pub(crate) fn backward(
        &mut self,
        seeds: &[Option<DynTensor>],
        emit: &mut dyn FnMut(usize, usize, DynTensor) -> Result<()>,
    ) -> Result<()> {
        let site = self.binding.site;
        self.run(seeds, emit).map_err(|error| error.or_at(site))
    }

    fn run(
        &mut self,
        seeds: &[Option<DynTensor>],
        emit: &mut dyn FnMut(usize, usize, DynTensor) -> Result<()>,
    ) -> Result<()> {
        self.scope.as_ref().map_or(Ok(()), checks::Scope::settle_unless_current)?;
        if !self.binding.outputs_empty() {
            let frame = Frame::new(&mut self.binding, &self.device, &mut self.buffers);
            Frame { seeds, wanted: &self.wanted, ..frame }.run(self.backward)?;
        }
        let watch = self.watch.max(Watch::current());
        for (param, tensor) in
            self.binding.interface.tensors().filter(|&(param, _)| self.wanted[param])
        {
            let (slot, dtype) = (Slot::Gradient(param), self.binding.dtype(tensor.ty));
            let items = self.buffers.take_items(slot);
            let mut items =
                items.or_else(|| self.buffers.take_items(Slot::Terms(param))).map(Vec::into_iter);
            for item in 0..self.binding.items(param) {
                let shape = self.binding.input_shape(param, item);
                let gradient = match items.as_mut().map_or_else(
                    || self.buffers.take(slot).or_else(|| self.buffers.take(Slot::Terms(param))),
                    Iterator::next,
                ) {
                    None => DynTensor::zeros(dtype, &shape, &self.device)?,
                    Some(buffer) => self.binding.site.run(|| {
                        let Buffer { summed_tails, dtype: held, .. } = buffer;
                        // A matrix product sums over all that is stretched by itself.
                        let full = match buffer.count == shape.iter().product::<usize>() {
                            true => shape.clone(),
                            false => self.binding.gradient_shape(param, item, summed_tails),
                        };
                        let terms = buffer.into_tensor(&full, held, &self.device)?;
                        if (&full, held) == (&shape, dtype) {
                            return Ok(terms);
                        }
                        round_to(sum_to(terms, &shape)?, dtype)
                    })?,
                };
                if watch != Watch::Nothing {
                    watch.check_backward(&self.binding, seeds, (param, item), &gradient)?;
                }
                emit(param, item, gradient)?;
            }
        }
        Ok(())
    }
}

impl Binding {
    /// There is a seed, or none, for each output.
    pub(super) fn check_seeds<'a>(
        &self,
        seeds: impl Iterator<Item = Option<&'a DynTensor>>,
        device: &Device,
    ) -> Result<()> {
        for (output, seed) in seeds.enumerate() {
            let Some(seed) = seed else { continue };
            let dtype = self.dtype(self.interface.outputs[output].ty);
            check_seed(seed, dtype, &self.output_shape(output), device)?;
        }
        Ok(())
    }

    /// A gradient's shape as a kernel writes it: broadcast groups are full, but for the summed tails.
    pub(super) fn gradient_shape(&self, param: usize, item: usize, mut summed_tails: u32) -> Dims {
        let mut shape = Dims::new();
        for &extent in self.interface.extents(param) {
            self.expand(extent, item, &mut shape);
            if let Extent::Broadcast(group) = extent {
                if summed_tails & 1 == 1 {
                    shape
                        .iter_mut()
                        .rev()
                        .take(self.broadcast_tail(group))
                        .for_each(|size| *size = 1);
                }
                summed_tails >>= 1;
            }
        }
        shape
    }
}

/// What an op's `forward` keeps for its `backward`: sizes, scalars and some tensors.
///
/// `Types` stands for the op and the call's element types and ranks. A clone shares the tensors.
pub struct Saved<Types> {
    record: Option<Pooled<Record>>,
    types: PhantomData<fn() -> Types>,
}

/// The gradient of each item of each parameter.
pub struct InputGradients(Vec<(usize, DynTensor)>);

impl InputGradients {
    /// The gradient of a parameter that is one tensor.
    pub fn one(&mut self, param: usize) -> Option<DynTensor> {
        self.list(param).next().flatten()
    }

    /// The gradients of a list's items, each in the form that `take` accepts.
    pub fn list(&mut self, param: usize) -> impl Iterator<Item = Option<DynTensor>> {
        self.0.extract_if(.., move |(own, _)| *own == param).map(|(_, gradient)| Some(gradient))
    }
}

impl<Types> Saved<Types> {
    pub(super) fn new(record: Option<Pooled<Record>>) -> Self {
        Self { record, types: PhantomData }
    }
}

/// Runs a backward off the tape. `wanted` holds each parameter that has a gradient, and whether to
/// compute it. There is a seed, or none, for each output.
///
/// # Errors
/// If a seed does not fit its output, memory runs out or the device fails.
#[track_caller]
pub fn backward<Types>(
    saved: &Saved<Types>,
    seeds: &[Option<&DynTensor>],
    wanted: &[(usize, bool)],
) -> Result<InputGradients> {
    backward_of(saved.record.as_deref(), seeds, wanted)
}

#[track_caller]
fn backward_of(
    record: Option<&Record>,
    seeds: &[Option<&DynTensor>],
    wanted: &[(usize, bool)],
) -> Result<InputGradients> {
    checks::settle()?;
    let mut gradients = Vec::new();
    let Some(mut record) = record.cloned() else { return Ok(InputGradients(gradients)) };
    let site = Site::caller(record.binding.interface.name);
    site.run(|| record.binding.check_seeds(seeds.iter().copied(), &record.device))?;
    wanted.iter().for_each(|&(param, is_wanted)| record.wanted[param] &= is_wanted);
    let seeds: Vec<_> = seeds.iter().map(|seed| seed.map(DynTensor::detach)).collect();
    record.backward(&seeds, &mut |param, _, gradient| {
        gradients.push((param, gradient.into_gradient()));
        Ok(())
    })?;
    Ok(InputGradients(gradients))
}

/// A seed has the type, the shape and the device of the tensor whose gradient it is.
pub(crate) fn check_seed(
    seed: &DynTensor,
    dtype: DType,
    shape: &[usize],
    device: &Device,
) -> Result<()> {
    if seed.shape() != shape {
        let message =
            format!("the seed has shape {:?}, but its output has shape {shape:?}", seed.shape());
        let report = Report::new(message).about("seed");
        return Err(Error::Shape(report.with_shape(seed.shape()).with_shape(shape)));
    }
    if seed.device != *device {
        let message = format!("the seed is on {}, but its output is on {device}", seed.device);
        return Err(Error::Device(Report::new(message).about("seed")));
    }
    if seed.dtype != dtype {
        let message = format!("the seed is {}, but its output is {dtype}", seed.dtype);
        return Err(Error::Type(Report::new(message).about("seed")));
    }
    Ok(())
}

impl<Types> Clone for Saved<Types> {
    fn clone(&self) -> Self {
        Self::new(self.record.clone())
    }
}

impl<Types> fmt::Debug for Saved<Types> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saved").finish_non_exhaustive()
    }
}
