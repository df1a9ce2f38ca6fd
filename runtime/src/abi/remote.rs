//! An op in a loaded library, as a [`DynOp`] whose calls are on this side's tape.

use std::sync::{Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::connection::{Connection, SafeCall, items, malformed, text};
use super::export::Function;
use super::layout::Any;
use super::owned::Owned;
use super::value::Value;
use crate::call::interface::{
    Direction, Entry, Interface, ParamKind, Passing, Portable, ShapeRule,
};
use crate::call::{
    Arg, Call, CudaSource, Description, DynOp, Op, Parsed, Scalar, Size, Watch, checks, dynamic,
};
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Result, Site};
use crate::tape::{self, Edges, Origin, Rule};
use crate::tensor::DynTensor;

/// A text that a library gives about an op.
#[derive(Clone, Copy)]
pub(crate) enum Text {
    Ir,
    Plan,
    Rust,
}

/// One op of a library.
pub(crate) struct Remote {
    connection: &'static Connection,
    /// Without shapes, which only the library looks at.
    interface: &'static Interface,
    /// In the order of [`Function`].
    functions: [SafeCall; 4],
    /// In the order of [`Text`].
    texts: [OnceLock<String>; 3],
    /// These hold no steps. The rules of the tape ask them about types.
    entries: Mutex<Vec<&'static Entry>>,
}

impl Connection {
    /// The op that `interface` names. Its shapes are not looked at, and its only axes are ranks.
    ///
    /// # Errors
    /// If the library lacks its functions.
    pub fn op(
        &'static self,
        interface: &'static Interface,
        signature: &'static str,
        docs: &'static str,
    ) -> Result<DynOp> {
        let function = |suffix| self.function(&format!("{}{suffix}", interface.name));
        let functions =
            [function("")?, function("__forward")?, function("__backward")?, function("__infer")?];
        let (texts, entries) = Default::default();
        let remote = Remote { connection: self, interface, functions, texts, entries };
        let rule =
            Box::leak(Box::new(ShapeRule { interface, sizes: elsewhere, bounds: elsewhere }));
        let (ir, plan, rust, cuda, portable) = ("", "", "", &[], &Portable::NONE);
        let description = Description { rule, docs, signature, ir, plan, rust, cuda, portable };
        let op = Op::remote(description, Box::leak(Box::new(remote)));
        Ok(dynamic(Box::leak(Box::new(op)), |_| None))
    }
}

fn elsewhere(_: &mut crate::call::Frame<'_>) -> Result<()> {
    Err(Error::internal("an op of a bundle has no steps here"))
}

fn stand_in(dtype: Option<DType>, shape: &[usize]) -> Owned {
    let ty = dtype.map_or(Owned::NONE, |dtype| Owned::text(dtype.name()));
    Owned::array([ty].into_iter().chain(shape.iter().map(|&size| Owned::int(size as i64))))
}

/// The tensors in a result, which keep its objects alive.
fn tensors(result: &Any, device: &Device) -> Result<Vec<DynTensor>> {
    let share = |any: &Any| match any.value() {
        // SAFETY: the object owns the memory, which nothing else has been given.
        Value::Tensor(it) => unsafe { it.share(device, Some(Box::new(Owned::retain(any))), true) },
        _ => Err(malformed()),
    };
    match result.value() {
        Value::None => Ok(Vec::new()),
        Value::Array(items) => items.iter().map(share).collect(),
        _ => Ok(vec![share(result)?]),
    }
}

impl Remote {
    fn call(&self, function: Function, values: &[Owned], device: &Device) -> Result<Owned> {
        self.connection.share_thread_count()?;
        self.connection.call(self.functions[function as usize], values, device, self.interface.name)
    }

    /// One value for each parameter. `input` gets each tensor, with its parameter's position.
    fn values<Input>(
        &self,
        op: &Op,
        parsed: &Parsed<Input>,
        input: impl Fn(usize, &Input) -> Owned,
    ) -> Vec<Owned> {
        let mut inputs = parsed.inputs.iter();
        let scalar = |argument: usize| match parsed.scalars.0[argument] {
            Some(Scalar::Float(number)) => Owned::float(number),
            Some(Scalar::Int(number)) => Owned::int(number),
            Some(Scalar::Usize(number)) => Owned::int(number as i64),
            None => Owned::NONE,
        };
        let own = self.interface.params.iter().enumerate().map(|(at, param)| match &param.kind {
            ParamKind::Tensor(tensor) => {
                let mut items = inputs.next().into_iter().flatten().map(|item| input(at, item));
                match tensor.passing {
                    Passing::List(_) => Owned::array(items),
                    _ => items.next().unwrap_or(Owned::NONE),
                }
            }
            ParamKind::Scalar { length: Some(length), .. } => {
                Owned::array((param.argument..param.argument + length).map(scalar))
            }
            _ => scalar(param.argument),
        });
        let types = op.open_types().map(|position| Owned::text(parsed.dtypes[position].name()));
        let ranks = op.rank_axes().map(|axis| {
            let stated = parsed.ranks.iter().find(|(own, _)| *own == axis);
            stated.map_or(Owned::NONE, |&(_, rank)| Owned::int(rank as i64))
        });
        own.chain(types).chain(ranks).collect()
    }

    /// The text, or else why the library could not give it.
    pub(crate) fn text(&self, which: Text) -> &str {
        let name = match which {
            Text::Ir => "ir",
            Text::Plan => "plan",
            Text::Rust => "rust",
        };
        self.texts[which as usize].get_or_init(|| {
            let values = [self.interface.name, name].map(Owned::text);
            let described = self.connection.control("describe", &values, "");
            described.and_then(|it| Ok(text(&it)?.to_owned())).unwrap_or_else(|it| it.to_string())
        })
    }

    pub(crate) fn cuda_sources(&self, dtypes: &[DType]) -> Result<Vec<CudaSource>> {
        let types = Owned::array(dtypes.iter().map(|dtype| Owned::text(dtype.name())));
        let values = [Owned::text(self.interface.name), Owned::text("cuda"), types];
        let source = |any: &Any| match items(any)? {
            [name, source] => {
                Ok(CudaSource { name: text(name)?.to_owned(), text: text(source)?.to_owned() })
            }
            _ => Err(malformed()),
        };
        let kernels = self.connection.control("describe", &values, self.interface.name)?;
        items(&kernels)?.iter().map(source).collect()
    }

    pub(crate) fn infer(&self, op: &Op, parsed: &Parsed<Vec<usize>>) -> Result<Vec<Vec<Size>>> {
        let values = self.values(op, parsed, |_, shape| stand_in(None, shape));
        let size = |any: &Any| match any.value() {
            Value::Int(size) => Ok(Size::Exact(size as usize)),
            _ => match items(any)?.first().map(Any::value) {
                Some(Value::Int(bound)) => Ok(Size::AtMost(bound as usize)),
                _ => Ok(Size::Unknown),
            },
        };
        let shape = |any: &Any| items(any)?.iter().skip(1).map(size).collect();
        let outlines = self.call(Function::Infer, &values, &Device::cpu())?;
        items(&outlines)?.iter().take(op.outputs()).map(shape).collect()
    }

    pub(crate) fn entry(&self, dtypes: &[DType]) -> &'static Entry {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.iter().copied().find(|entry| entry.dtypes == dtypes).unwrap_or_else(|| {
            let (interface, forward) =
                (self.interface, Direction { steps: elsewhere, cpu_kernels: &[] });
            let backward = interface.has_gradients_at(dtypes).then_some(forward);
            let dtypes = dtypes.to_vec().leak();
            entries.push(Box::leak(Box::new(Entry {
                interface,
                dtypes,
                sizes: elsewhere,
                forward,
                backward,
            })));
            entries[entries.len() - 1]
        })
    }

    /// Does what `DynCall::run` does.
    pub(crate) fn run(
        &'static self,
        op: &'static Op,
        entry: &'static Entry,
        parsed: &mut Parsed<DynTensor>,
        fallback: &Device,
    ) -> Result<Vec<DynTensor>> {
        let (interface, site) = (self.interface, op.site());
        let call = Call { entry, ranks: &[], device: Some(fallback) };
        let first = parsed.inputs.iter().flatten().next();
        let device = first.map_or(fallback, DynTensor::device).clone();
        let mut args = parsed.args(interface);
        let is_recorded = tape::is_recording();
        let blocked = if is_recorded { call.blocked(&args) } else { None };
        let saves = is_recorded
            && blocked.is_none()
            && !call.wanted(&args, DynTensor::is_tracked).is_empty();
        for arg in &mut args {
            if let Arg::Mutable(tensor) = arg {
                tensor.make_writable()?;
            }
        }
        drop(args);
        if device.is_cuda() {
            // The library's kernels cannot see that a deferred check has failed here.
            checks::settle()?;
        }

        let values = self.values(op, parsed, |_, tensor| Owned::tensor(tensor.detach()));
        let function = if saves { Function::Forward } else { Function::Plain };
        let mut results = tensors(&self.call(function, &values, &device)?.0, &device)?;
        let returned = interface.outputs.iter().filter(|output| output.updates.is_none()).count();
        let carried = results.split_off(returned.min(results.len()));
        if results.len() != returned {
            return Err(malformed());
        }
        let watch = Watch::current();
        let origin = match blocked {
            None if saves => Some(self.record(op, parsed, carried, &device)),
            _ => blocked.map(Origin::Blocked),
        };
        for (position, (spec, result)) in interface.outputs.iter().zip(&mut results).enumerate() {
            if watch != Watch::Nothing {
                watch.check(&format!("output {position}"), result, &[], site)?;
            }
            let has_gradient =
                result.dtype.is_float() && (spec.differentiable || entry.backward.is_none());
            if let Some(origin) = origin.as_ref().filter(|_| has_gradient) {
                result.origin = origin.output(position);
            }
        }

        let mut args = parsed.args(interface);
        let new_value = |args: &[Arg<'_>], param: Option<usize>| {
            args[interface.params[param?].argument].tensors().first().cloned()
        };
        let mut updated: Vec<_> =
            interface.outputs.iter().map(|it| new_value(&args, it.updates)).collect();
        call.update(&mut args, &mut updated, is_recorded);
        results.extend(interface.outputs.iter().filter_map(|it| new_value(&args, it.updates)));
        Ok(results)
    }

    fn record(
        &'static self,
        op: &Op,
        parsed: &Parsed<DynTensor>,
        carried: Vec<DynTensor>,
        device: &Device,
    ) -> Origin {
        let (mut edges, mut wanted, mut is_tracked) = (Edges::new(), 0, SmallVec::new());
        for ((param, spec), items) in self.interface.tensors().zip(&parsed.inputs) {
            if spec.differentiable && items.iter().any(DynTensor::is_tracked) {
                wanted |= 1_i64.checked_shl(param as u32).unwrap_or(-1);
                edges.extend(items.iter().filter_map(|item| item.origin.edge().cloned()));
                is_tracked.extend(items.iter().map(DynTensor::is_tracked));
            }
        }
        let mut values = self.values(op, parsed, |param, tensor| {
            match self.interface.params[param].tensor().is_some_and(|it| it.read_by_backward) {
                true => Owned::tensor(tensor.detach()),
                false => stand_in(Some(tensor.dtype), tensor.shape()),
            }
        });
        values.extend(carried.into_iter().map(Owned::tensor));
        let (device, site) = (device.clone(), op.site());
        let record = RemoteRecord { remote: self, values, wanted, is_tracked, device, site };
        Origin::node(site, edges, Rule::Remote(Mutex::new(Some(Box::new(record)))))
    }
}

/// What the forward of an op in a bundle leaves for its backward.
pub(crate) struct RemoteRecord {
    remote: &'static Remote,
    /// The backward's arguments, up to the seeds.
    values: Vec<Owned>,
    wanted: i64,
    /// For each gradient that the backward gives, whether an edge takes it.
    is_tracked: SmallVec<[bool; 8]>,
    device: Device,
    site: Site,
}

impl RemoteRecord {
    /// The gradient for each edge.
    pub(crate) fn backward(mut self, seeds: &[Option<DynTensor>]) -> Result<Vec<DynTensor>> {
        let seed = |output| seeds.get(output).cloned().flatten().map_or(Owned::NONE, Owned::tensor);
        self.values.extend((0..self.remote.interface.outputs.len()).map(seed));
        self.values.push(Owned::int(self.wanted));
        let result = self.remote.call(Function::Backward, &self.values, &self.device)?;
        let gradients = tensors(&result, &self.device)?;
        if gradients.len() != self.is_tracked.len() {
            return Err(malformed());
        }
        if Watch::current() != Watch::Nothing {
            let check =
                |it| Watch::current().check("in the backward, a gradient", it, &[], self.site);
            gradients.iter().try_for_each(check)?;
        }
        let pairs = gradients.into_iter().zip(self.is_tracked);
        Ok(pairs.filter_map(|(gradient, is_tracked)| is_tracked.then_some(gradient)).collect())
    }
}
