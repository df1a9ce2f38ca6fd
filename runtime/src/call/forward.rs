//! A forward call, from arguments to outputs that are on the tape.

use std::sync::Mutex;

use smallvec::SmallVec;

use super::arg::Arg;
use super::backward::{Record, Saved, Wanted};
use super::binding::Binding;
use super::buffers::{Buffer, Buffers, Slot};
use super::checks;
use super::frame::Frame;
use super::interface::{Entry, TensorParam};
use super::mismatch::Mismatch;
use super::watch::Watch;
use crate::device::Device;
use crate::error::{Error, Report, Result, Site};
use crate::pooled::Pooled;
use crate::tape::{self, Blocked, Edges, Origin, Rule};
use crate::tensor::DynTensor;

/// All of a call but its arguments.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The op, at the call's element types.
    pub entry: &'static Entry,
    /// Each rank that the caller states, after the number of its axis.
    pub ranks: &'a [(usize, usize)],
    /// Where to run if no argument is a tensor.
    pub device: Option<&'a Device>,
}

/// Runs one of the runtime's own ops, which returns one tensor, in the name of `site`.
pub(crate) fn apply(entry: &'static Entry, site: Site, args: &mut [Arg<'_>]) -> Result<DynTensor> {
    let mut output = None;
    Call { entry, ranks: &[], device: None }.run_at(
        site,
        args,
        std::slice::from_mut(&mut output),
    )?;
    output.ok_or_else(|| Error::internal("an op returned nothing"))
}

/// Like [`apply`], for an op that updates one tensor and returns none.
pub(crate) fn apply_in_place(
    entry: &'static Entry,
    site: Site,
    args: &mut [Arg<'_>],
) -> Result<()> {
    Call { entry, ranks: &[], device: None }.run_at(site, args, &mut [None])
}

impl Call<'_> {
    /// Runs the op and records it on the tape. `outputs` has a place for each of the op's.
    ///
    /// # Errors
    /// If the op refuses the call.
    #[track_caller]
    pub fn run(self, args: &mut [Arg<'_>], outputs: &mut [Option<DynTensor>]) -> Result<()> {
        self.run_at(Site::caller(self.entry.interface.name), args, outputs)
    }

    /// Runs the op off the tape, and returns what its backward needs.
    ///
    /// # Errors
    /// If the op refuses the call.
    #[track_caller]
    pub fn forward<Types>(
        self,
        args: &mut [Arg<'_>],
        outputs: &mut [Option<DynTensor>],
    ) -> Result<Saved<Types>> {
        self.save(Site::caller(self.entry.interface.name), args, outputs).map(Saved::new)
    }

    fn save(
        self,
        site: Site,
        args: &mut [Arg<'_>],
        outputs: &mut [Option<DynTensor>],
    ) -> Result<Option<Pooled<Record>>> {
        let wanted = self.wanted(args, |_| true);
        let record =
            self.execute(site, args, &wanted, outputs).map_err(|error| error.or_at(site))?;
        self.update(args, outputs, false);
        Ok(record)
    }

    pub(super) fn run_at(
        self,
        site: Site,
        args: &mut [Arg<'_>],
        outputs: &mut [Option<DynTensor>],
    ) -> Result<()> {
        match self.entry.interface.map {
            Some(map) if self.run_rearranged(map, site, args, outputs) => Ok(()),
            _ => self.run_as_given(site, args, outputs),
        }
    }

    pub(super) fn run_as_given(
        self,
        site: Site,
        args: &mut [Arg<'_>],
        outputs: &mut [Option<DynTensor>],
    ) -> Result<()> {
        let has_history = |tensor: &DynTensor| !matches!(tensor.origin, Origin::Constant);
        let is_recorded =
            args.iter().any(|arg| arg.tensors().iter().any(has_history)) && tape::is_recording();
        let blocked = if is_recorded { self.blocked(args) } else { None };
        let wanted = match blocked {
            None if is_recorded => self.wanted(args, DynTensor::is_tracked),
            _ => Wanted::new(),
        };
        let record =
            self.execute(site, args, &wanted, outputs).map_err(|error| error.or_at(site))?;
        if let Some(origin) =
            blocked.map(Origin::Blocked).or_else(|| Some(self.record(record?, args, site)))
        {
            let has_backward = self.entry.backward.is_some();
            for (position, (spec, output)) in
                self.entry.interface.outputs.iter().zip(&mut *outputs).enumerate()
            {
                if let Some(output) = output.as_mut().filter(|output| output.dtype.is_float())
                    && (spec.differentiable || !has_backward)
                {
                    output.origin = origin.output(position);
                }
            }
        }
        self.update(args, outputs, is_recorded);
        Ok(())
    }

    /// The arguments of the tensor parameters that pass `test` and are floats.
    fn floats<'b>(
        self,
        args: &'b [Arg<'_>],
        test: impl Fn(&TensorParam) -> bool,
    ) -> impl Iterator<Item = (usize, &'b [DynTensor])> {
        let Entry { interface, dtypes, .. } = self.entry;
        let floats =
            interface.tensors().filter(move |(_, it)| test(it) && it.ty.resolve(dtypes).is_float());
        floats.map(move |(param, _)| (param, args[interface.params[param].argument].tensors()))
    }

    /// For each parameter, whether it has a gradient and a tensor that passes `test`. Empty if none has.
    pub(crate) fn wanted(self, args: &[Arg<'_>], test: impl Fn(&DynTensor) -> bool) -> Wanted {
        let mut wanted = Wanted::new();
        if self.entry.backward.is_some() {
            for (param, tensors) in self.floats(args, |tensor| tensor.differentiable) {
                if tensors.iter().any(&test) {
                    wanted.resize(self.entry.interface.params.len(), false);
                    wanted[param] = true;
                }
            }
        }
        wanted
    }

    /// Why a backward through the outputs would have to fail, if it would.
    pub(crate) fn blocked(self, args: &[Arg<'_>]) -> Option<Blocked> {
        let interface = self.entry.interface;
        if interface.outputs.iter().any(|output| output.updates.is_some()) {
            let inputs = || self.floats(args, |tensor| !tensor.no_grad).flat_map(|(_, it)| it);
            if inputs().any(DynTensor::is_tracked) {
                return Some(Blocked::InPlace(interface));
            }
            return inputs().find_map(|tensor| tensor.origin.blocked());
        }
        self.entry.backward?;
        let mut inputs = self.floats(args, |tensor| tensor.differentiable).flat_map(|(_, it)| it);
        inputs.find_map(|tensor| tensor.origin.blocked())
    }

    fn record(self, record: Pooled<Record>, args: &[Arg<'_>], site: Site) -> Origin {
        let (mut edges, mut items) = (Edges::new(), SmallVec::new());
        for (param, tensors) in self.floats(args, |tensor| tensor.differentiable) {
            for (item, tensor) in tensors.iter().enumerate() {
                if let Some(edge) = tensor.origin.edge() {
                    edges.push(edge.clone());
                    items.push((param as u32, item as u32));
                }
            }
        }
        Origin::node(site, edges, Rule::Op { record: Mutex::new(Some(record)), items })
    }

    /// Moves the new value of each `&mut` parameter into it. One that was asked for its gradient
    /// stays itself, and any other loses its history only loudly.
    pub(crate) fn update(
        self,
        args: &mut [Arg<'_>],
        outputs: &mut [Option<DynTensor>],
        is_recorded: bool,
    ) {
        let interface = self.entry.interface;
        let mut is_cut = None;
        for (spec, output) in interface.outputs.iter().zip(outputs) {
            let Some(param) = spec.updates else { continue };
            // Asked once, before any argument has changed.
            let reads_tracked =
                *is_cut.get_or_insert_with(|| is_recorded && self.cuts_a_path(args));
            if let (Arg::Mutable(tensor), Some(output)) =
                (&mut args[interface.params[param].argument], output.take())
            {
                tensor.adopt(output);
                let loses_gradient =
                    tensor.is_tracked() || (reads_tracked && tensor.dtype.is_float());
                if loses_gradient && !tensor.origin.is_leaf() {
                    tensor.origin = Origin::Blocked(Blocked::InPlace(interface));
                }
            }
        }
    }

    /// Whether an update in place reads something that leads to a tracked tensor. A gradient and a
    /// parameter that is updated too do not count, so that an optimiser's state stays a constant.
    fn cuts_a_path(self, args: &[Arg<'_>]) -> bool {
        self.floats(args, |tensor| !tensor.no_grad).any(|(param, tensors)| {
            tensors.iter().any(|tensor| match &tensor.origin {
                Origin::Constant | Origin::Blocked(Blocked::Gradient) => false,
                origin => !(origin.is_leaf() && self.entry.interface.is_mutable(param)),
            })
        })
    }

    /// Checks, runs and fills in `outputs`. There is a record if any gradient is wanted.
    fn execute(
        self,
        site: Site,
        args: &[Arg<'_>],
        wanted: &[bool],
        outputs: &mut [Option<DynTensor>],
    ) -> Result<Option<Pooled<Record>>> {
        let entry = self.entry;
        let mut binding = Binding::new(entry.interface, entry.dtypes, site);
        binding.bind_arguments(args, self.ranks)?;
        let device = self.device(&binding, args)?;
        let mut buffers = Buffers::default();
        let mut frame = Frame { args, wanted, ..Frame::new(&mut binding, device, &mut buffers) };
        (entry.sizes)(&mut frame)?;
        frame.run(entry.forward)?;
        for (position, output) in outputs.iter_mut().enumerate() {
            *output = Some(frame.take_output(position)?);
        }
        if device.is_cuda() && self.replaces_memory(args, outputs) {
            // After a deferred failure the new memory is unwritten, and the old values must stay.
            checks::settle()?;
        }
        let watch = Watch::current();
        if watch != Watch::Nothing {
            watch.check_forward(frame.binding, args, outputs)?;
        }
        let Some(backward) = entry.backward.filter(|_| frame.saving()) else { return Ok(None) };
        frame.keep_for_backward()?;
        let (device, wanted) = (device.clone(), Wanted::from_slice(wanted));
        let scope = device.is_cuda().then(checks::deferred_scope).flatten();
        Ok(Some(Pooled::new(Record { backward, binding, device, buffers, wanted, watch, scope })?))
    }

    /// Whether the new value of some `&mut` parameter lies elsewhere than its old one.
    fn replaces_memory(self, args: &[Arg<'_>], outputs: &[Option<DynTensor>]) -> bool {
        let interface = self.entry.interface;
        interface.outputs.iter().zip(outputs).any(|(spec, new)| {
            let old = spec.updates.map(|param| args[interface.params[param].argument].tensors());
            old.is_some_and(|old| {
                old.first().map(DynTensor::address) != new.as_ref().map(DynTensor::address)
            })
        })
    }

    /// The device that all the tensors are on.
    pub(super) fn device<'b>(
        &'b self,
        binding: &Binding,
        args: &'b [Arg<'_>],
    ) -> Result<&'b Device> {
        let interface = self.entry.interface;
        let mut first = None;
        for (param, _) in interface.tensors() {
            for (item, tensor) in
                args[interface.params[param].argument].tensors().iter().enumerate()
            {
                let &mut (device, giver) = first.get_or_insert((&tensor.device, param));
                if tensor.device != *device {
                    let (name, other) = (interface.quoted(param, item), interface.quoted(giver, 0));
                    let message =
                        format!("{name} is on {}, but {other} is on {device}", tensor.device);
                    return Err(Error::Device(
                        Report::new(message).about(interface.item_name(param, item)),
                    ));
                }
            }
        }
        first.map(|(device, _)| device).or(self.device).ok_or_else(|| {
            let list = interface.tensors().find(|&(param, _)| interface.is_list(param));
            Mismatch::NoItems { param: list.map_or(0, |(param, _)| param) }.explain(binding, args)
        })
    }
}

impl Frame<'_> {
    /// An output that has no element need not have been allocated.
    #[inline]
    pub(super) fn take_output(&mut self, output: usize) -> Result<DynTensor> {
        let dtype = self.dtype(self.binding.interface.outputs[output].ty);
        let buffer = match self.buffers.take(Slot::Output(output)) {
            Some(buffer) => buffer,
            None => Buffer::new(self.device, dtype, 0, false)?,
        };
        buffer.into_tensor(&self.binding.output_shape(output), dtype, self.device)
    }
}
