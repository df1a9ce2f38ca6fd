//! Matches a call's values to an op's parameters.

use smallvec::SmallVec;

use super::environment::Host;
use super::export::Function;
use super::layout::Any;
use super::library::Export;
use super::value::Value;
use crate::call::interface::{Passing, TensorParam};
use crate::call::{Arg, Need, Op, Scalar, ScalarKind, Scalars, Types, one_of};
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::tensor::{Dims, DynTensor};

pub(super) struct Arguments {
    /// Every tensor, in the order of the parameters.
    pub(super) tensors: SmallVec<[DynTensor; 4]>,
    /// Each tensor parameter's position, and where its tensors lie among those.
    pub(super) params: SmallVec<[(usize, std::ops::Range<usize>); 6]>,
    pub(super) dtypes: Vec<DType>,
    pub(super) ranks: Vec<(usize, usize)>,
    scalars: Scalars,
}

#[cold]
pub(super) fn mistyped(name: &str, value: Value<'_>, need: &str) -> Error {
    let message = format!("`{name}` is {}, but must be {need}", value.describe());
    Error::Type(Report::new(message).about(name))
}

/// Shares a tensor for the length of the call. `name` is asked only for a message.
///
/// # Safety
/// The result does not outlive the call. If it `is_writable`, the caller gave it to be written.
pub(super) unsafe fn tensor(
    host: &mut Host<'_>,
    value: Value<'_>,
    is_writable: bool,
    name: &dyn Fn() -> String,
) -> Result<DynTensor> {
    let Value::Tensor(given) = value else { return Err(mistyped(&name(), value, "a tensor")) };
    // SAFETY: a call's tensors stay valid while it runs, and the caller vouches for the rest.
    let share = |device: Device| unsafe { given.share(&device, None, is_writable) };
    let shared = host.device(given.device).and_then(share).and_then(|tensor| {
        let message = "it is to be written, but some of its positions may share an element";
        let repeats = is_writable && tensor.layout.may_repeat();
        if repeats { Err(Error::Argument(Report::new(message))) } else { Ok(tensor) }
    });
    shared.map_err(|error| error.within(format_args!("`{}`", name())))
}

/// Like [`tensor`], for one that is read.
///
/// A kernel takes a `bool` for the byte 0 or 1, but DLPack does not promise that, and in NumPy any
/// other byte is true too. On a GPU the search for those would cost a wait, so there is none.
///
/// # Safety
/// As for [`tensor`].
unsafe fn input(
    host: &mut Host<'_>,
    value: Value<'_>,
    is_writable: bool,
    name: &dyn Fn() -> String,
) -> Result<DynTensor> {
    // SAFETY: the caller vouches for it.
    let given = unsafe { tensor(host, value, is_writable, name) }?;
    if given.dtype != DType::Bool || given.device.is_cuda() {
        return Ok(given);
    }
    let mut flags = given.dense()?;
    if flags.host_bytes().iter().fold(0, |bits, byte| bits | byte) > 1 {
        let valid: Vec<_> = flags.host_bytes().iter().map(|&byte| u8::from(byte != 0)).collect();
        flags = DynTensor::from_elements(&valid, DType::Bool, given.shape(), &given.device)?;
        if is_writable {
            // SAFETY: it was given to be written, and the flags are new and of its shape.
            unsafe { given.overwrite(&flags) }?;
        }
    }
    Ok(if is_writable { given } else { flags })
}

/// The type, if it is stated, and the shape of a tensor or of a stand-in.
fn outline(value: Value<'_>, name: &dyn Fn() -> String) -> Result<(Option<DType>, Dims)> {
    let size = |item: &Any| match item.value() {
        Value::Int(size) => usize::try_from(size).ok(),
        _ => None,
    };
    let stand_in = match value {
        Value::Tensor(given) => {
            let outline = given.dtype().and_then(|dtype| Ok((Some(dtype), given.shape()?)));
            return outline.map_err(|error| error.within(format_args!("`{}`", name())));
        }
        Value::Array([ty, sizes @ ..]) => {
            let dtype = ty.value().dtype();
            let is_type = dtype.is_some() || matches!(ty.value(), Value::None);
            is_type.then_some(dtype).zip(sizes.iter().map(size).collect())
        }
        _ => None,
    };
    stand_in.ok_or_else(|| mistyped(&name(), value, "a tensor, or an array of a type and sizes"))
}

impl Arguments {
    /// How many values a call of the op starts with.
    pub(super) fn count(op: &Op) -> usize {
        op.interface().params.len() + op.open_types().count() + op.rank_axes().count()
    }

    /// # Safety
    /// The result does not outlive the call, and `function` is the one that is then run.
    pub(super) unsafe fn read(
        export: &Export,
        op: &Op,
        function: Function,
        values: &[Any],
        host: &mut Host<'_>,
    ) -> Result<Self> {
        let interface = op.interface();
        let mut rest = values[interface.params.len()..].iter().map(Any::value);
        let mut types = Types::new(interface);
        for (position, value) in op.open_types().zip(&mut rest) {
            let name = interface.type_params[position].name.to_lowercase();
            if !matches!(value, Value::None) {
                let dtype =
                    value.dtype().ok_or_else(|| mistyped(&name, value, "an element type"))?;
                types.fix_by_attribute(position, name, dtype.name())?;
            }
        }
        let mut ranks = Vec::new();
        for (axis, value) in op.rank_axes().zip(rest) {
            match value {
                Value::None => {}
                Value::Int(rank @ 0..) => ranks.push((axis, rank as usize)),
                _ => {
                    return Err(mistyped(
                        &interface.axes[axis].name.to_lowercase(),
                        value,
                        "a rank",
                    ));
                }
            }
        }

        let (mut tensors, mut params) = (SmallVec::new(), SmallVec::new());
        for (param, spec) in interface.tensors() {
            let (start, is_read) = (tensors.len(), function.reads(spec));
            let items = items(interface.params[param].name, spec, &values[param])?;
            for (item, any) in items.iter().enumerate() {
                let name = || interface.item_name(param, item);
                // SAFETY: the caller vouches for the lifetime, and `function` reads no hollow tensor.
                let (dtype, tensor) = unsafe {
                    if is_read {
                        let tensor =
                            input(host, any.value(), spec.passing == Passing::Mutable, &name)?;
                        (Some(tensor.dtype), tensor)
                    } else {
                        let (dtype, shape) = outline(any.value(), &name)?;
                        (dtype, DynTensor::hollow(dtype.unwrap_or(DType::F32), &shape)?)
                    }
                };
                match dtype {
                    Some(dtype) => types.fix(spec.ty, dtype, name())?,
                    None if function == Function::Infer => {}
                    None => return Err(mistyped(&name(), any.value(), "of a stated type")),
                }
                tensors.push(tensor);
            }
            params.push((param, start..tensors.len()));
        }
        let dtypes = settle(export, op, types, function)?;

        let scalars = Scalars::read(interface, &dtypes, |param, need| {
            read_scalars(interface.params[param].name, need, &values[param])
        })?;
        Ok(Self { tensors, params, dtypes, ranks, scalars })
    }

    /// Runs `work` on the arguments. A mutable tensor that overlaps no other is updated where it lies.
    pub(super) fn with_args<T>(&mut self, op: &Op, work: impl FnOnce(&[Arg<'_>]) -> T) -> T {
        let passing = |param: usize| op.interface().params[param].tensor().map(|it| it.passing);
        let in_place = self.params.iter().map(|(param, range)| {
            let others = || self.tensors.iter().enumerate().filter(|(at, _)| *at != range.start);
            passing(*param) == Some(Passing::Mutable)
                && !others().any(|(_, other)| other.may_overlap(&self.tensors[range.start]))
        });
        let in_place: SmallVec<[bool; 16]> = in_place.collect();
        let mut rest = &mut self.tensors[..];
        let tensors = self.params.iter().zip(in_place).map(|((_, range), is_in_place)| {
            let (items, later) = std::mem::take(&mut rest).split_at_mut(range.len());
            rest = later;
            if is_in_place { Arg::Mutable(&mut items[0]) } else { Arg::Tensors(items) }
        });
        work(&self.scalars.args(tensors))
    }

    /// The tensors of a parameter.
    pub(super) fn of(&self, param: usize) -> &[DynTensor] {
        let found = self.params.iter().find(|(own, _)| *own == param);
        found.map_or(&[], |(_, range)| &self.tensors[range.clone()])
    }
}

fn items<'a>(name: &str, spec: &TensorParam, any: &'a Any) -> Result<&'a [Any]> {
    match (spec.passing, any.value()) {
        (Passing::List(_), Value::Array(items)) => Ok(items),
        (Passing::List(_), value) => Err(mistyped(name, value, "a list of tensors")),
        (Passing::Optional, Value::None) => Ok(&[]),
        _ => Ok(std::slice::from_ref(any)),
    }
}

/// The call's types, each of which the bundle holds.
fn settle(export: &Export, op: &Op, types: Types, function: Function) -> Result<Vec<DType>> {
    let givers: SmallVec<[bool; 16]> = types.are_fixed().collect();
    let mut dtypes = types.settle(function != Function::Infer)?;
    for (position, dtype) in dtypes.iter_mut().enumerate() {
        if export.held(op, position).any(|held| held == *dtype) {
            continue;
        }
        let held: Vec<_> = export.held(op, position).collect();
        match held.first().filter(|_| !givers[position]) {
            Some(&first) => *dtype = first,
            None => {
                let name = op.interface().type_params[position].name;
                let message =
                    format!("`{name}` is {dtype}, but in this bundle it must be {}", one_of(&held));
                return Err(Error::Type(Report::new(message)));
            }
        }
    }
    Ok(dtypes)
}

fn read_scalars(name: &str, need: Need, any: &Any) -> Result<SmallVec<[Scalar; 4]>> {
    let items = match (any.value(), need.length) {
        (_, None) => std::slice::from_ref(any),
        (Value::Array(items), Some(length)) if items.len() == length => items,
        (value, Some(length)) => {
            return Err(mistyped(name, value, &format!("an array of {length}")));
        }
    };
    let read = |(element, value)| match (value, need.kind) {
        (Value::Bool(flag), ScalarKind::Bool) => Ok(Scalar::Int(flag.into())),
        (Value::Int(flag @ 0..=1), ScalarKind::Bool) => Ok(Scalar::Int(flag)),
        (Value::Int(number @ 0..), ScalarKind::Usize) => Ok(Scalar::Usize(number as usize)),
        (Value::Int(number), ScalarKind::Int | ScalarKind::Float) => Ok(Scalar::Int(number)),
        (Value::Float(number), ScalarKind::Float) => Ok(Scalar::Float(number)),
        _ => {
            let name = need.length.map_or(name.to_owned(), |_| format!("{name}[{element}]"));
            Err(match (value, mistyped(&name, value, need.kind.noun())) {
                (Value::Int(_), Error::Type(report)) => Error::Argument(report),
                (_, error) => error,
            })
        }
    };
    items.iter().map(Any::value).enumerate().map(read).collect()
}
