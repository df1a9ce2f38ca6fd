//! Runs compiled ops on every device, and holds them to the compiler's plain evaluator.

use std::collections::BTreeMap;
use std::ops::Range;

use opsmith::{Arguments, DType, Device, DynOp, DynTensor, Error, Gradients, SimdLevel};
use opsmith_gen::check::check_source;
use opsmith_gen::ir::{self, AxisId, Extent, Func};
use opsmith_gen::signature::{AxisKind, ParamKind, Passing, Signature, TensorParam};

use crate::case::Case;
use crate::evaluator::{Scalar, Stop};
use crate::oracle::{Oracle, Slope, same_elements};
use crate::random::Random;
use crate::sources::Library;

/// Lengths on both sides of the sizes of vectors, warps, blocks and pieces.
const LONG: [i64; 8] = [16, 33, 64, 130, 256, 520, 1030, 4100];

/// The CPU at each SIMD level, and the simulator in both of its modes.
pub fn devices() -> Vec<Device> {
    let sim = Device::sim().unwrap();
    let cpus = SimdLevel::available().iter().copied().flat_map(Device::cpu_with);
    cpus.chain([sim.deterministic(), sim]).collect()
}

/// Tries each op of `source` on the cases of `seeds`. Gives how many calls it compared on each
/// device, and what went wrong.
pub fn check(source: &str, ops: &[DynOp], seeds: Range<u64>) -> (usize, Vec<String>) {
    let (devices, mut calls, mut failures) = (devices(), 0, Vec::new());
    for (name, source) in Library::parse(source).ops() {
        let (own, failure) = match ops.iter().find(|op| op.op().name() == name) {
            Some(op) => check_op(&source, op, DType::F64, &devices, seeds.clone()),
            None => (0, Some(format!("{name} is not listed"))),
        };
        calls += own;
        failures.extend(failure);
    }
    (calls, failures)
}

/// Likewise for the last op of `source`, with `float` for its type parameters that are floats.
pub fn check_op(
    source: &str,
    op: &DynOp,
    float: DType,
    devices: &[Device],
    seeds: Range<u64>,
) -> (usize, Option<String>) {
    let (func, mut calls) = (check_source(source).unwrap(), 0);
    let mut trials = seeds.filter_map(|seed| Trial::new(&func, float, seed));
    let failure = trials.find_map(|trial| {
        calls += 1;
        devices.iter().find_map(|device| {
            let why = trial.run(op, device).err()?;
            let case = trial.oracle.case.describe(&func.signature);
            Some(format!("{} on {device:?}: {why}\n{case}", func.signature.name))
        })
    });
    (calls, failure)
}

struct Trial<'a> {
    signature: &'a Signature,
    float: DType,
    oracle: Oracle<'a>,
    seeds: Vec<Vec<Scalar>>,
    /// The parameters whose gradients are asked for.
    slopes: BTreeMap<usize, Slope>,
    tolerance: f64,
}

impl<'a> Trial<'a> {
    /// `None` if rounding could decide the result, or no real call is like the case.
    fn new(func: &'a Func, float: DType, seed: u64) -> Option<Self> {
        let (signature, random) = (&func.signature, &mut Random::new(!seed));
        let oracle = Oracle::new(func, seed, long_axes(signature, random));
        let is_single =
            float == DType::F32 || signature.tensors().any(|(_, tensor)| tensor.ty == ir::Ty::F32);
        let (tolerance, least_gap) = if is_single { (2e-3, 1e-5) } else { (1e-6, 1e-10) };
        if oracle.edges.gap < least_gap
            || oracle.edges.largest > 1e5
            || matches!(oracle.outcome, Err(Stop::OutOfFuel))
            || is_single && oracle.is_ill_conditioned(tolerance)
        {
            return None;
        }
        let seeds = oracle.seeds(random);
        let has_backward =
            oracle.outcome.is_ok() && signature.outputs.iter().all(|it| it.updates.is_none());
        let mut slopes = BTreeMap::new();
        for (param, tensor) in signature.tensors().filter(|_| has_backward) {
            if signature.is_float(tensor.ty) && !tensor.no_grad && !random.one_in(4) {
                slopes.extend(oracle.slope(param, &seeds, random).map(|slope| (param, slope)));
            }
        }
        Some(Self { signature, float, oracle, seeds, slopes, tolerance })
    }

    fn run(&self, op: &DynOp, device: &Device) -> Result<(), String> {
        let (arguments, inputs) = self.arguments(device);
        let (outputs, expected) = match (op.call(arguments, device), &self.oracle.outcome) {
            (Ok(outputs), Ok(expected)) => (outputs, expected),
            (Err(error), Ok(_)) | (Err(error @ (Error::Internal(_) | Error::Device(_))), _) => {
                return Err(format!("the call fails: {error}"));
            }
            (Ok(_), Err(stop)) if !self.oracle.is_refusal_optional => {
                return Err(format!("a bad call is let through: {stop:?}"));
            }
            (_, Err(_)) => return Ok(()),
        };
        for (at, (output, expected)) in outputs.iter().zip(expected).enumerate() {
            same_elements(&elements(output)?, expected, self.tolerance)
                .map_err(|why| format!("output {at} is wrong: {why}"))?;
        }
        let roots: Vec<_> = (outputs.iter().zip(&self.seeds))
            .filter(|(output, _)| output.is_tracked())
            .map(|(output, seed)| (output, tensor(seed, output.dtype(), output.shape(), device)))
            .collect();
        if roots.is_empty() {
            return Ok(());
        }
        let roots: Vec<_> = roots.iter().map(|(output, seed)| (*output, seed)).collect();
        let gradients = Gradients::from_seeds(&roots)
            .map_err(|error| format!("the backward fails: {error}"))?;
        self.slopes.iter().try_for_each(|(param, slope)| {
            let mut gradient = Vec::new();
            for item in &inputs[param] {
                let own = gradients.of_dyn(item).map_err(|error| error.to_string())?;
                gradient.extend(elements(&own)?.into_iter().map(Scalar::float));
            }
            let name = &self.signature.params[*param].name;
            let outcome = slope.compare(&gradient, 10.0 * self.tolerance.min(1e-4));
            outcome.map_err(|why| format!("the gradient of `{name}` is wrong: {why}"))
        })
    }

    /// The arguments, and the items of each tensor whose gradient is asked for.
    fn arguments(&self, device: &Device) -> (Arguments, BTreeMap<usize, Vec<DynTensor>>) {
        let case = &self.oracle.case;
        let (mut arguments, mut tracked) = (Arguments::new(), BTreeMap::new());
        for (at, (param, given)) in self.signature.params.iter().zip(&case.arguments).enumerate() {
            let name = &param.name.to_string();
            arguments = match &param.kind {
                ParamKind::Tensor(form) => {
                    let dtype = self.dtype(form.ty);
                    let item = |(item, scalars): (usize, &Vec<Scalar>)| {
                        let shape = shape(self.signature, case, at, &form.shape, item);
                        let item = tensor(scalars, dtype, &shape, device);
                        if self.slopes.contains_key(&at) { item.tracked().unwrap() } else { item }
                    };
                    let mut items: Vec<_> = given.iter().enumerate().map(item).collect();
                    tracked.extend(self.slopes.contains_key(&at).then(|| (at, items.clone())));
                    match form.passing {
                        Passing::List(_) => arguments.list(name, items),
                        _ if items.is_empty() => arguments,
                        _ => arguments.input(name, items.remove(0)),
                    }
                }
                ParamKind::Scalar { .. } => {
                    let spell = |scalar: &Scalar| match scalar {
                        Scalar::Bool(truth) => truth.to_string(),
                        number => number.float().to_string(),
                    };
                    arguments
                        .attribute(name, given[0].iter().map(spell).collect::<Vec<_>>().join(","))
                }
                &ParamKind::Axis(axis) => {
                    let position = |(at, form): (usize, &TensorParam)| {
                        let before = form.shape.iter().position(|&it| it == Extent::Axis(axis))?;
                        Some(shape(self.signature, case, at, &form.shape[..before], 0).len())
                    };
                    arguments
                        .attribute(name, self.signature.tensors().find_map(position).unwrap_or(0))
                }
            };
        }
        // A type that no given tensor has is an attribute.
        for (at, param) in self.signature.type_params.iter().enumerate() {
            let ty = ir::Ty::Param(at);
            let mut tensors = self.signature.tensors();
            if tensors.all(|(param, tensor)| tensor.ty != ty || case.arguments[param].is_empty()) {
                arguments =
                    arguments.attribute(&param.name.to_string().to_lowercase(), self.dtype(ty));
            }
        }
        (arguments, tracked)
    }

    fn dtype(&self, ty: ir::Ty) -> DType {
        match (ty, self.oracle.case.dtype(ty)) {
            (ir::Ty::Param(_), ir::DType::F64) => self.float,
            (_, ir::DType::F32) => DType::F32,
            (_, ir::DType::F64) => DType::F64,
            (_, ir::DType::I64) => DType::I64,
            (_, ir::DType::I32) => DType::I32,
            (_, ir::DType::U8) => DType::U8,
            (_, ir::DType::Bool) => DType::Bool,
            (_, other) => panic!("no op under test takes {other:?}"),
        }
    }
}

/// In half of the cases, one or two axes are long.
fn long_axes(signature: &Signature, random: &mut Random) -> BTreeMap<AxisId, i64> {
    let shapes = || signature.tensors().map(|(_, tensor)| &tensor.shape);
    let axes = shapes().flatten().filter_map(|extent| match *extent {
        Extent::Axis(axis) | Extent::Broadcast(axis) => Some(axis),
        _ => None,
    });
    let (axes, mut long) = (axes.collect::<Vec<_>>(), BTreeMap::new());
    for lengths in [&LONG[..], &LONG[..3]].into_iter().take(random.pick(&[0, 0, 0, 1, 1, 2])) {
        let Some(axis) = random.pick_from(axes.clone()) else { break };
        let is_repeated =
            shapes().any(|shape| shape.iter().filter(|&&it| it == Extent::Axis(axis)).count() > 1);
        long.insert(axis, if is_repeated { LONG[0] } else { random.pick(lengths) });
    }
    long
}

fn shape(
    signature: &Signature,
    case: &Case,
    param: usize,
    extents: &[Extent],
    item: usize,
) -> Vec<usize> {
    let sizes = |&extent: &Extent| match extent {
        Extent::Broadcast(group) => case.stretched[&(param, group)].clone(),
        Extent::Axis(axis) if matches!(signature.axis(axis).kind, AxisKind::Group { .. }) => {
            case.members(axis).to_vec()
        }
        _ => vec![case.size(param, extent, item)],
    };
    extents.iter().flat_map(sizes).map(|size| size as usize).collect()
}

fn tensor(scalars: &[Scalar], dtype: DType, shape: &[usize], device: &Device) -> DynTensor {
    let bytes = scalars.iter().flat_map(|scalar| match dtype {
        DType::F32 => (scalar.float() as f32).to_ne_bytes().to_vec(),
        DType::F64 => scalar.float().to_ne_bytes().to_vec(),
        DType::I32 => (scalar.int() as i32).to_ne_bytes().to_vec(),
        DType::U8 => vec![scalar.int() as u8],
        DType::Bool => vec![scalar.truth().into()],
        _ => scalar.int().to_ne_bytes().to_vec(),
    });
    DynTensor::from_bytes(&bytes.collect::<Vec<_>>(), dtype, shape, device).unwrap()
}

fn elements(tensor: &DynTensor) -> Result<Vec<Scalar>, String> {
    let scalar = |bytes: &[u8]| match tensor.dtype() {
        DType::F32 => Scalar::Float(f32::from_ne_bytes(bytes.try_into().unwrap()).into(), None),
        DType::F64 => Scalar::Float(f64::from_ne_bytes(bytes.try_into().unwrap()), None),
        DType::I32 => Scalar::Int(i32::from_ne_bytes(bytes.try_into().unwrap()).into()),
        DType::U8 => Scalar::Int(bytes[0].into()),
        DType::Bool => Scalar::Bool(bytes[0] != 0),
        _ => Scalar::Int(i64::from_ne_bytes(bytes.try_into().unwrap())),
    };
    let bytes = tensor.to_bytes().map_err(|error| error.to_string())?;
    Ok(bytes.chunks(tensor.dtype().size()).map(scalar).collect())
}
