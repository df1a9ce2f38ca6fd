//! Runs an op on every device, type and layout, and compares each result with one in `f64`.

use std::mem::discriminant;

use super::host::{Placement, Tolerance};
use super::sample::{Input, Sample, Scheme};
use super::{Failure, devices, gradient};
use crate::call::{Arguments, DynOp, ParamKind, Size};
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Result};
use crate::tape::Gradients;
use crate::tensor::DynTensor;

/// Checks an op on every device and SIMD level at hand, forward and backward.
///
/// The trials have empty, one-element, odd-sized and long axes. In each, the op's result on the
/// CPU in `f64` is checked against shape inference and finite differences, and is then what every
/// device must give, for each element type, on dense and on strided inputs. An op may refuse a
/// trial that has a size of 0 or 1, if every device refuses it.
#[derive(Clone, Debug)]
pub struct OpCheck {
    op: DynOp,
    dtypes: Vec<DType>,
    devices: Vec<Device>,
    finite_differences: bool,
}

/// The outputs and the gradients, with their names.
type Results = Vec<(String, Input)>;

impl OpCheck {
    /// A check of `name::dynamic()`, in `f32` and `f64`, on all of [`devices`].
    pub fn new(op: DynOp) -> Self {
        let dtypes = vec![DType::F32, DType::F64];
        Self { op, dtypes, devices: devices(), finite_differences: true }
    }

    /// Tries these element types instead. An input that cannot have one gets its widest.
    #[must_use]
    pub fn dtypes(self, dtypes: &[DType]) -> Self {
        Self { dtypes: dtypes.to_vec(), ..self }
    }

    /// Tries these devices instead.
    #[must_use]
    pub fn devices(self, devices: &[Device]) -> Self {
        Self { devices: devices.to_vec(), ..self }
    }

    /// For an op whose gradient is not its derivative, on purpose, as under `stop_grad`.
    #[must_use]
    pub fn without_finite_differences(self) -> Self {
        Self { finite_differences: false, ..self }
    }

    /// Runs every trial, on the arguments that `arguments` makes from its [`Sample`].
    ///
    /// # Errors
    /// The first disagreement, with the shapes, the type, the device and the position.
    pub fn run(&self, arguments: impl Fn(&mut Sample) -> Arguments<Input>) -> Result<(), Failure> {
        let mut first = Sample::new(Scheme::Odd);
        self.trial(&arguments(&mut first), Scheme::Odd)?;
        Scheme::others(first.sizes_drawn())
            .try_for_each(|scheme| self.trial(&arguments(&mut Sample::new(scheme)), scheme))
    }

    fn trial(&self, given: &Arguments<Input>, scheme: Scheme) -> Result<(), Failure> {
        let checks = || {
            self.check_reference(given, scheme)?;
            self.dtypes.iter().try_for_each(|&dtype| self.check_devices(given, dtype))
        };
        checks().map_err(|failure| {
            let shapes = given.inputs().map(|(name, input)| format!("{name} {:?}", input.shape));
            let shapes = shapes.collect::<Vec<_>>().join(", ");
            failure.within(format_args!("{} of {shapes}", self.op.op().name()))
        })
    }

    fn check_reference(&self, given: &Arguments<Input>, scheme: Scheme) -> Result<(), Failure> {
        let cpu = Device::cpu();
        let tensors = self.place(given, DType::F64, Placement::Dense, &cpu)?;
        let outputs = match self.op.call(tensors.clone(), &cpu) {
            Err(error) if scheme.may_be_refused() && is_refusal(&error) => return Ok(()),
            result => result?,
        };
        self.check_inference(given, &outputs)?;
        let is_narrow =
            |output: &DynTensor| output.dtype().is_float() && output.dtype() != DType::F64;
        if !self.finite_differences || outputs.iter().any(is_narrow) {
            return Ok(());
        }
        for (turn, (name, input)) in tensors.inputs().enumerate() {
            if input.dtype() == DType::F64 && self.is_differentiable(name) {
                let call = |input: &DynTensor| self.op.call(replaced(&tensors, turn, input)?, &cpu);
                gradient::check(input, &call, false)
                    .map_err(|failure| failure.within(format_args!("for `{name}`")))?;
            }
        }
        Ok(())
    }

    fn check_inference(
        &self,
        given: &Arguments<Input>,
        outputs: &[DynTensor],
    ) -> Result<(), Failure> {
        let shapes = given.try_map(|_, input| Ok::<_, Error>(input.shape.clone()))?;
        let fits = |(inferred, &size): (&Size, &usize)| match *inferred {
            Size::Exact(exact) => size == exact,
            Size::AtMost(most) => size <= most,
            Size::Unknown => true,
        };
        for (number, (inferred, output)) in
            self.op.op().infer(&shapes)?.iter().zip(outputs).enumerate()
        {
            let (sizes, shape) = (inferred.sizes(), output.shape());
            if sizes.len() != shape.len() || !sizes.iter().zip(shape).all(fits) {
                return Err(Failure(format!(
                    "output {number} is {shape:?}, but `infer` says {inferred}"
                )));
            }
        }
        Ok(())
    }

    fn check_devices(&self, given: &Arguments<Input>, dtype: DType) -> Result<(), Failure> {
        let rounded = given.try_map(|name, input| {
            let rounded = input.rounded(self.dtype_of(name, input, dtype))?;
            Ok::<_, Error>(Input { dtype: input.dtype, ..rounded })
        })?;
        let exact = if dtype.is_float() { DType::F64 } else { dtype };
        let expected = self.results(&rounded, exact, Placement::Dense, &Device::cpu());
        for device in &self.devices {
            for placement in Placement::ALL {
                compare(&self.results(&rounded, dtype, placement, device), &expected, dtype)
                    .map_err(|failure| {
                        failure.within(format_args!("{dtype} on {device:?}, {placement:?} layout"))
                    })?;
            }
        }
        Ok(())
    }

    fn results(
        &self,
        given: &Arguments<Input>,
        dtype: DType,
        placement: Placement,
        device: &Device,
    ) -> Result<Results> {
        let tensors = self.place(given, dtype, placement, device)?.try_map(|name, tensor| {
            let is_wanted = tensor.dtype().is_float() && self.is_differentiable(name);
            if is_wanted { tensor.clone().tracked() } else { Ok(tensor.clone()) }
        })?;
        let outputs = self.op.call(tensors.clone(), device)?;
        let (mut results, mut seeds) = (Results::new(), Vec::new());
        for (number, output) in outputs.iter().enumerate() {
            results.push((format!("output {number}"), Input::read(output)?));
            if output.is_tracked() {
                // Every float type holds these seeds exactly.
                let seed = gradient::seed_for(number, output).rounded(DType::BF16)?;
                seeds.push((output, seed.place(output.dtype(), placement, device)?));
            }
        }
        if !seeds.is_empty() {
            let roots: Vec<_> = seeds.iter().map(|(output, seed)| (*output, seed)).collect();
            let gradients = Gradients::from_seeds(&roots)?;
            for (name, input) in tensors.inputs().filter(|(_, input)| input.is_tracked()) {
                let gradient = Input::read(&gradients.of_dyn(input)?)?;
                results.push((format!("the gradient of `{name}`"), gradient));
            }
        }
        Ok(results)
    }

    fn place(
        &self,
        given: &Arguments<Input>,
        dtype: DType,
        placement: Placement,
        device: &Device,
    ) -> Result<Arguments> {
        given.try_map(|name, input| {
            input.place(self.dtype_of(name, input, dtype), placement, device)
        })
    }

    fn kind_of(&self, name: &str) -> Option<ParamKind> {
        self.op.op().params().into_iter().find(|param| param.name == name).map(|param| param.kind)
    }

    fn is_differentiable(&self, name: &str) -> bool {
        matches!(self.kind_of(name), Some(ParamKind::Tensor { differentiable: true, .. }))
    }

    fn dtype_of(&self, name: &str, input: &Input, under_test: DType) -> DType {
        let Some(ParamKind::Tensor { dtypes, .. }) = self.kind_of(name) else { return under_test };
        let rank = |dtype: &DType| (*dtype == under_test, dtype.is_float(), dtype.size());
        input.dtype.or(dtypes.into_iter().max_by_key(rank)).unwrap_or(under_test)
    }
}

/// The same arguments, with `tensor` as the input at this `position`.
fn replaced(tensors: &Arguments, position: usize, tensor: &DynTensor) -> Result<Arguments> {
    let mut turns = 0..;
    tensors.try_map(|_, own| Ok(if turns.next() == Some(position) { tensor } else { own }.clone()))
}

/// Whether the op objects to its arguments, as opposed to a failure of the machinery.
fn is_refusal(error: &Error) -> bool {
    use Error::{Argument, Arithmetic, Empty, Index, Shape};
    matches!(error, Shape(_) | Index { .. } | Empty(_) | Argument(_) | Arithmetic(_))
}

fn compare(
    found: &Result<Results>,
    expected: &Result<Results>,
    dtype: DType,
) -> Result<(), Failure> {
    let (found, expected) = match (found, expected) {
        (Ok(found), Ok(expected)) => (found, expected),
        (Err(found), Err(expected))
            if is_refusal(found) && discriminant(found) == discriminant(expected) =>
        {
            return Ok(());
        }
        (Err(error), _) => return Err(error.clone().into()),
        (Ok(_), Err(error)) => return Err(Failure(format!("it ran, but should say \"{error}\""))),
    };
    if found.len() != expected.len() {
        return Err(Failure("its gradients are for other inputs than in f64".to_owned()));
    }
    for ((name, found), (_, expected)) in found.iter().zip(expected) {
        if found.shape != expected.shape {
            let (found, expected) = (&found.shape, &expected.shape);
            return Err(Failure(format!(
                "{name} has shape {found:?}, but should have {expected:?}"
            )));
        }
        let relative = match found.dtype.filter(|own| own.is_float()) {
            Some(own) => precision(own).max(precision(dtype)),
            None => 0.0,
        };
        // Terms of about 1 may have cancelled, so a small result is not held to its own size.
        let tolerance = Tolerance { relative, absolute: relative * expected.magnitude().max(1.0) };
        if let Some(difference) = found.first_difference(&expected.values, tolerance) {
            return Err(Failure(format!("{name} {difference}")));
        }
    }
    Ok(())
}

/// The relative error that a sound computation in this type stays within.
fn precision(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        DType::F32 => 3e-5,
        _ => 1e-10,
    }
}
