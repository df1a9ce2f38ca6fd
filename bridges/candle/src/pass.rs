//! The forward and the backward of one call, on opsmith's tape.

use std::hash::RandomState;

use candle_core::{Error, Result, Tensor, bail};
use opsmith_runtime::__private::foreign;
use opsmith_runtime::{Arguments, DType, Device, DynOp, DynTensor, Gradients, ParamKind};

use crate::memory::{Locked, Values, lock, refusal, seen_as};

/// An op with all its arguments.
pub(crate) struct Invocation {
    op: DynOp,
    /// Each tensor is a position in `inputs`.
    arguments: Arguments<usize>,
    inputs: Vec<Input>,
    keys: RandomState,
}

struct Input {
    name: String,
    tensor: Tensor,
    dtype: DType,
    wants_gradient: bool,
}

/// What a forward leaves for one backward. It refers to the inputs' memory, and holds no lock.
pub(crate) struct Recording {
    /// The inputs whose gradients are wanted.
    leaves: Vec<DynTensor>,
    /// For each output that has a gradient, its place on the tape.
    roots: Vec<Option<DynTensor>>,
    fingerprints: Vec<u64>,
}

impl Recording {
    pub(crate) fn has_gradient(&self, output: usize) -> bool {
        self.roots[output].is_some()
    }
}

impl Invocation {
    pub(crate) fn new(op: DynOp, arguments: &Arguments<Tensor>) -> Result<Self> {
        let (params, mut inputs) = (op.op().params(), Vec::new());
        let arguments = arguments.try_map(|name, tensor| {
            let op = op.op().name();
            // The op itself refuses a name that it lacks.
            let (accepted, differentiable) = match params.iter().find(|it| it.name == name) {
                Some(param) => match &param.kind {
                    ParamKind::Tensor { dtypes, differentiable, .. } => {
                        (&dtypes[..], *differentiable)
                    }
                    _ => (&[][..], false),
                },
                None => (&[][..], false),
            };
            if !tensor.device().is_cpu() {
                let place = tensor.device().location();
                bail!("{op}: `{name}` is on {place:?}, but the bridge takes tensors on the CPU");
            }
            let Some(dtype) = seen_as(tensor.dtype(), accepted) else {
                let found = tensor.dtype().as_str();
                bail!("{op}: `{name}` is {found}, which opsmith lacks; convert it with `to_dtype`");
            };
            let wants_gradient = differentiable && dtype.is_float() && tensor.track_op();
            inputs.push(Input { name: name.into(), tensor: tensor.clone(), dtype, wants_gradient });
            Ok(inputs.len() - 1)
        })?;
        Ok(Self { op, arguments, inputs, keys: RandomState::new() })
    }

    pub(crate) fn name(&self) -> &'static str {
        self.op.op().name()
    }

    /// The inputs whose gradients are wanted.
    pub(crate) fn tracked(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().filter(|input| input.wants_gradient).map(|input| &input.tensor)
    }

    /// The outputs, then the new value of each `&mut` parameter.
    pub(crate) fn forward(&self) -> Result<(Vec<Values>, Recording)> {
        lock(self.inputs.iter().map(|input| &input.tensor), |locked| {
            let (results, recording) = self.record(locked)?;
            Ok((results.iter().map(Values::of).collect::<Result<_>>()?, recording))
        })
    }

    /// The gradient of each tracked input that the seeds reach. Each seed comes with its output.
    ///
    /// Candle may cross a node many times, and a recording serves once. Without one, the forward
    /// runs again.
    pub(crate) fn backward(
        &self,
        recording: Option<Recording>,
        seeds: &[(usize, Tensor)],
    ) -> Result<Vec<Option<Values>>> {
        let inputs = self.inputs.iter().map(|input| &input.tensor);
        lock(inputs.chain(seeds.iter().map(|(_, seed)| seed)), |locked| {
            let (inputs, locked_seeds) = locked.split_at(self.inputs.len());
            let Recording { leaves, roots, .. } = match recording {
                Some(recording) => self.check_unchanged(inputs, recording)?,
                None => self.record(inputs)?.1,
            };
            let mut seeded = Vec::new();
            for ((output, seed), locked) in seeds.iter().zip(locked_seeds) {
                let name = self.name();
                let Some(root) = &roots[*output] else {
                    bail!("{name}: a second backward cannot run inside opsmith's `no_grad`");
                };
                if seen_as(seed.dtype(), &[]) != Some(root.dtype()) {
                    bail!("{name}: the gradient of output {output} is {}", seed.dtype().as_str());
                }
                // SAFETY: the seed and all that is computed from it are gone before the lock is.
                seeded.push((root, unsafe { locked.lend(root.dtype()) }?));
            }
            let seeded: Vec<_> = seeded.iter().map(|(root, seed)| (*root, seed)).collect();
            let gradients = Gradients::from_seeds(&seeded).map_err(refusal)?;
            let gradient = |leaf| gradients.get_dyn(leaf).as_ref().map(Values::of).transpose();
            leaves.iter().map(gradient).collect()
        })
    }

    fn record(&self, locked: &[Locked<'_>]) -> Result<(Vec<DynTensor>, Recording)> {
        let mut leaves = Vec::new();
        let arguments = self.arguments.try_map(|_, &position| {
            let Input { dtype, wants_gradient, .. } = self.inputs[position];
            // SAFETY: results are read under this lock, and the recording only by `backward`,
            // which takes the lock again and compares the fingerprints.
            let mut tensor = unsafe { locked[position].lend(dtype) }?;
            if wants_gradient {
                tensor = tensor.tracked().map_err(refusal)?;
                leaves.push(tensor.clone());
            }
            Ok::<_, Error>(tensor)
        })?;
        let results = self.op.call(arguments, &Device::cpu()).map_err(refusal)?;
        // Candle gets a copy of the values, so a root need not keep them.
        let root = |result: &DynTensor| {
            result.is_tracked().then(|| foreign::root(result)).transpose().map_err(refusal)
        };
        let roots: Vec<_> = results.iter().map(root).collect::<Result<_>>()?;
        let relied_on = if roots.iter().any(Option::is_some) { locked } else { &[] };
        let fingerprints = relied_on.iter().map(|input| input.fingerprint(&self.keys)).collect();
        Ok((results, Recording { leaves, roots, fingerprints }))
    }

    fn check_unchanged(&self, locked: &[Locked<'_>], recording: Recording) -> Result<Recording> {
        for ((input, locked), before) in self.inputs.iter().zip(locked).zip(&recording.fingerprints)
        {
            if locked.fingerprint(&self.keys) != *before {
                bail!(
                    "{}: `{}` was changed between the call and its backward",
                    self.name(),
                    input.name
                );
            }
        }
        Ok(recording)
    }
}
