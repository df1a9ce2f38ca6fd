//! The functions that a library exports for each op.

use std::sync::Arc;

use smallvec::SmallVec;

use super::arguments::{Arguments, mistyped, tensor};
use super::environment::{Environment, Host};
use super::error::{publish, without_panics};
use super::layout::{Any, DlDevice};
use super::library::Export;
use super::owned::Owned;
use super::results::{Destination, Destinations, Framework, Results};
use super::value::{Value, slice};
use crate::call::interface::{Entry, TensorParam};
use crate::call::{Arg, Call, Carried, Op, Size, Slot, Stateless, Tensors, checks};
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::tensor::DynTensor;

/// The functions of an op.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Function {
    Plain,
    Forward,
    Backward,
    Infer,
}

/// The arguments of `TVMFFISafeCallType`.
#[allow(missing_docs)]
pub struct RawCall {
    pub handle: *const Environment,
    pub arguments: *const Any,
    pub count: i32,
    pub result: *mut Any,
}

/// One exported function of one op.
pub struct Exported(pub(super) &'static Export, pub(super) Function);

impl Function {
    /// Whether it needs more of a parameter than its shape and its type.
    pub(super) fn reads(self, tensor: &TensorParam) -> bool {
        match self {
            Self::Plain | Self::Forward => true,
            Self::Backward => tensor.read_by_backward,
            Self::Infer => false,
        }
    }
}

impl RawCall {
    /// Does the work of an exported function, and gives its status.
    ///
    /// # Safety
    /// The pointers are as docs/bundle-format.md describes them.
    pub(super) unsafe fn serve(
        self,
        work: impl FnOnce(Option<&Environment>, &[Any]) -> Result<Owned>,
    ) -> i32 {
        // SAFETY: the caller vouches for all three pointers.
        unsafe {
            let values = slice(self.arguments, self.count.into());
            match without_panics(|| work(self.handle.as_ref(), values)) {
                Ok(_) if self.result.is_null() => 0,
                Ok(value) => {
                    self.result.write(value.into_any());
                    0
                }
                Err(error) => {
                    publish(&error, self.handle.is_null());
                    -1
                }
            }
        }
    }
}

impl Exported {
    /// # Safety
    /// The call is as docs/bundle-format.md describes it.
    #[inline(never)]
    pub unsafe fn call(self, raw: RawCall) -> i32 {
        // SAFETY: the caller vouches for the call.
        unsafe { raw.serve(|environment, values| self.run(&mut Host::new(environment)?, values)) }
    }

    /// # Safety
    /// As for [`Self::call`].
    pub(super) unsafe fn run(&self, host: &mut Host<'_>, values: &[Any]) -> Result<Owned> {
        let Self(export, function) = *self;
        let dynamic = (export.op)();
        let (op, own) = (dynamic.op(), Arguments::count(dynamic.op()));
        let more = op.carried().count() + op.outputs() + 1;
        let needed = if function == Function::Backward { own + more } else { own };
        let mut work = || {
            if values.len() < needed || function == Function::Infer && values.len() > needed {
                let message = format!("it takes {needed} arguments, but got {}", values.len());
                return Err(Error::Type(Report::new(message)));
            }
            // SAFETY: the arguments end with this closure, which runs that function.
            let mut arguments = unsafe { Arguments::read(export, op, function, values, host) }?;
            if function == Function::Infer {
                return infer(op, &mut arguments);
            }
            let entry = dynamic.entry(&arguments.dtypes)?;
            let invocation = Invocation { op, entry, host, arguments, given: &values[needed..] };
            match function {
                // SAFETY: the caller vouches that a forward came before.
                Function::Backward => unsafe { invocation.backward(&values[own..needed]) },
                _ => invocation.forward(function == Function::Forward && op.has_backward()),
            }
        };
        work().map_err(|error| error.or_at(op.site()))
    }
}

fn infer(op: &Op, arguments: &mut Arguments) -> Result<Owned> {
    let (dtypes, ranks) = (arguments.dtypes.clone(), arguments.ranks.clone());
    let outlines = arguments.with_args(op, |args| op.infer_all(&dtypes, &ranks, args))?;
    let size = |size| match size {
        Size::Exact(size) => Owned::int(size as i64),
        Size::AtMost(bound) => Owned::array([Owned::int(bound as i64)]),
        Size::Unknown => Owned::array([]),
    };
    let stand_in = |(dtype, sizes): (DType, Vec<Size>)| {
        Owned::array([Owned::text(dtype.name())].into_iter().chain(sizes.into_iter().map(size)))
    };
    Ok(Owned::array(outlines.into_iter().map(stand_in)))
}

/// A call whose leading arguments have been read.
struct Invocation<'a, 'h> {
    op: &'static Op,
    entry: &'static Entry,
    host: &'a mut Host<'h>,
    arguments: Arguments,
    /// The tensors that the caller gave for the results, if any.
    given: &'a [Any],
}

impl Invocation<'_, '_> {
    /// Also settles the device, where no tensor that is `read` does.
    fn results(
        &mut self,
        sources: impl Iterator<Item = Option<(Slot, usize)>>,
        read: &[&DynTensor],
    ) -> Result<(Results, Device)> {
        let mut device = read.first().map(|tensor| tensor.device.clone());
        if self.given.is_empty() {
            let device = device.unwrap_or(Device::cpu());
            let framework = |allocator| Framework { allocator, device: DlDevice::of(&device) };
            let allocated = self.host.allocator().map(|it| Arc::new(framework(it)));
            return Ok((allocated.map_or(Results::Pooled, Results::Allocated), device));
        }
        let sources: SmallVec<[_; 8]> = sources.collect();
        if sources.len() != self.given.len() {
            return Err(Error::Type(Report::new(format!(
                "it got {} more arguments than it takes, but has {} results to write to them",
                self.given.len(),
                sources.len()
            ))));
        }
        let mut destinations = Vec::new();
        for (position, (any, source)) in self.given.iter().zip(sources).enumerate() {
            // SAFETY: it was given to be written, and is dropped with the results.
            let tensor =
                unsafe { tensor(self.host, any.value(), true, &|| format!("result {position}")) }?;
            let is_apart = tensor.device == *device.get_or_insert_with(|| tensor.device.clone())
                && !read.iter().any(|input| input.may_overlap(&tensor))
                && !destinations.iter().any(|it: &Destination| it.tensor.may_overlap(&tensor));
            destinations.push(Destination { tensor, source: source.filter(|_| is_apart) });
        }
        Ok((Results::Given(Arc::new(Destinations(destinations))), device.unwrap_or(Device::cpu())))
    }

    fn forward(mut self, saves: bool) -> Result<Owned> {
        let (op, outputs) = (self.op, self.entry.interface.outputs);
        let returned = outputs.iter().filter(|output| output.updates.is_none()).count();
        let carried = op.carried().filter(|_| saves).map(|carried| match carried {
            Carried::Buffer(saved) => Some((Slot::Saved(saved.number), 0)),
            _ => None,
        });
        let sources = (0..returned).map(|output| Some((Slot::Output(output), 0))).chain(carried);
        let inputs = std::mem::take(&mut self.arguments.tensors);
        let (results, device) = self.results(sources, &SmallVec::<[_; 8]>::from_iter(&inputs))?;
        self.arguments.tensors = inputs;

        let ranks = std::mem::take(&mut self.arguments.ranks);
        let call = Call { entry: self.entry, ranks: &ranks, device: Some(&device) };
        let call = Stateless { op, call, placer: results.placer() };
        let mut values = self.arguments.with_args(op, |args| call.forward(args, saves))?;
        let mut updated: Tensors = values.drain(returned..outputs.len()).collect();
        // A result may lie in a mutable tensor's memory, so it leaves before that is written.
        let value = results.deliver(values)?;
        let olds = || outputs.iter().filter_map(|it| self.arguments.of(it.updates?).first());
        for (old, new) in olds().zip(&mut updated) {
            // So may the new value of another mutable tensor.
            if old.address() != new.address() && olds().any(|other| other.may_overlap(new)) {
                *new = new.copied()?;
            }
        }
        for (old, new) in olds().zip(&updated) {
            if old.address() != new.address() && device.is_cuda() {
                // After a deferred failure the new memory is unwritten, and the old values must stay.
                checks::settle()?;
            }
            // SAFETY: it was given to be written, and its new value lies exactly there or apart.
            unsafe { old.overwrite(new) }?;
        }
        Ok(value)
    }

    /// `values` are the carried tensors, the seeds and the mask of wanted gradients.
    ///
    /// # Safety
    /// They and the inputs are those of a forward that succeeded.
    unsafe fn backward(mut self, values: &[Any]) -> Result<Owned> {
        let (op, interface) = (self.op, self.entry.interface);
        checks::settle_all_threads()?;
        let (carried, rest) = values.split_at(op.carried().count());
        let (seeds, mask) = rest.split_at(op.outputs());
        let mut share = |any: &Any, noun: &str, position: usize| {
            // SAFETY: it is dropped before the call ends, and only read.
            unsafe { tensor(self.host, any.value(), false, &|| format!("{noun} {position}")) }
        };
        let carried = carried.iter().enumerate().map(|(at, any)| share(any, "saved value", at));
        let carried: Tensors = carried.collect::<Result<_>>()?;
        let seeds = seeds.iter().zip(interface.outputs).enumerate().map(|(at, (any, output))| {
            let is_given = output.differentiable && !matches!(any.value(), Value::None);
            is_given.then(|| share(any, "seed", at)).transpose()
        });
        let seeds: SmallVec<[_; 2]> = seeds.collect::<Result<_>>()?;
        let wanted = self.wanted(mask[0].value())?;

        let read = interface.tensors().filter(|(_, tensor)| tensor.read_by_backward);
        let inputs: Tensors =
            read.flat_map(|(param, _)| self.arguments.of(param)).cloned().collect();
        let read: SmallVec<[_; 8]> =
            seeds.iter().flatten().chain(&carried).chain(&inputs).collect();
        if let Some(other) = read.iter().find(|tensor| tensor.device != read[0].device) {
            let message = format!("its tensors are on {} and on {}", read[0].device, other.device);
            return Err(Error::Device(Report::new(message)));
        }
        let items = self.arguments.params.iter().filter(|(param, _)| wanted[*param]);
        let sources: SmallVec<[_; 8]> = items
            .flat_map(|(param, all)| (0..all.len()).map(|it| Some((Slot::Gradient(*param), it))))
            .collect();
        let (results, device) = self.results(sources.into_iter(), &read)?;

        let ranks = std::mem::take(&mut self.arguments.ranks);
        let call = Call { entry: self.entry, ranks: &ranks, device: Some(&device) };
        let call = Stateless { op, call, placer: results.placer() };
        // SAFETY: the caller vouches for the forward.
        let run =
            |args: &[Arg<'_>]| unsafe { call.backward(args, &carried, &seeds, &wanted, &device) };
        results.deliver(self.arguments.with_args(op, run)?)
    }

    /// For each parameter, whether the mask asks for its gradient and it has a tensor.
    fn wanted(&self, mask: Value<'_>) -> Result<SmallVec<[bool; 16]>> {
        let Value::Int(bits) = mask else { return Err(mistyped("wanted", mask, "an integer")) };
        let Entry { interface, dtypes, backward, .. } = self.entry;
        let mut wanted = SmallVec::from_elem(false, interface.params.len());
        for position in (0..64).filter(|position| bits >> position & 1 == 1) {
            let param = interface.params.get(position);
            let tensor = param.and_then(|param| param.tensor()).filter(|_| backward.is_some());
            if !tensor.is_some_and(|it| it.differentiable && it.ty.resolve(dtypes).is_float()) {
                let name =
                    param.map_or(format!("parameter {position}"), |it| format!("`{}`", it.name));
                let message = format!("the gradient of {name} is asked for, but it has none");
                return Err(Error::Gradient(Report::new(message)));
            }
            wanted[position] = !self.arguments.of(position).is_empty();
        }
        Ok(wanted)
    }
}
