//! One call of an op on a file's tensors, which `run` makes once and `bench` many times.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use opsmith::__private::check_known;
use opsmith::{Device, DynCall, DynTensor, Gradients, Op, ParamKind};

use crate::file::{self, Named};
use crate::names::{self, ATTRIBUTE, Assignment, number_after};
use crate::source::Source;
use crate::{Result, layout};

const SEED: &str = "grad.out";

#[derive(Args)]
pub struct CallFlags {
    /// The op's name
    op: String,
    /// A safetensors file with the inputs under their names; a list is `xs.0`, `xs.1`
    #[arg(long = "in", value_name = "IN")]
    input: PathBuf,
    #[arg(long = "attr", value_name = "NAME=VALUE", help = ATTRIBUTE)]
    attributes: Vec<Assignment>,
    /// The inputs whose gradients are wanted [default: all that have one]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    wrt: Vec<String>,
    /// Inputs to hold transposed in memory, with the same shapes and values
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    column_major: Vec<String>,
    /// Where it runs
    #[arg(long, value_enum, default_value = "cpu")]
    pub device: Target,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Target {
    /// The processor
    Cpu,
    /// The first GPU
    Cuda,
    /// The CUDA kernels, on a simulator that checks them
    Sim,
}

pub struct Call {
    op: &'static Op,
    prepared: DynCall,
    pub device: Device,
    pub input_bytes: usize,
    /// The inputs whose gradients are wanted.
    pub tracked: Named,
    /// Each `grad.out.N`, with its `N`.
    pub seeds: Vec<(usize, DynTensor)>,
}

impl Call {
    pub fn load(flags: &CallFlags) -> Result<Self> {
        let dynamic = flags.source.op(&flags.op)?;
        let op = dynamic.op();
        let device = match flags.device {
            Target::Cpu => Device::cpu(),
            Target::Cuda => Device::cuda(0)?,
            Target::Sim => Device::sim()?,
        };
        let stored = file::read(&flags.input, &device);
        let (mut inputs, mut seeds) = (Vec::new(), Vec::new());
        for (name, tensor) in stored.map_err(|cause| format!("{}: {cause}", op.name()))? {
            match number_after(SEED, &name) {
                Some(output) => seeds.push((output, tensor)),
                None => inputs.push((name, tensor)),
            }
        }
        layout::column_major(op, &mut inputs, &flags.column_major)?;
        if seeds.is_empty() && !flags.wrt.is_empty() {
            let cause = format!("`--wrt` asks for gradients, but the file holds no `{SEED}.N`");
            return Err(format!("{}: {cause}", op.name()).into());
        }
        let tracked =
            if seeds.is_empty() { Vec::new() } else { track(op, &mut inputs, &flags.wrt)? };
        let input_bytes = inputs.iter().map(|(_, tensor)| bytes(tensor)).sum();
        let prepared =
            dynamic.prepare(names::arguments(op, inputs, &flags.attributes)?, &device)?;
        Ok(Self { op, prepared, device, input_bytes, tracked, seeds })
    }

    /// Runs the call, and gives every tensor that `run` writes.
    pub fn results(&mut self) -> Result<Named> {
        let outputs = self.forward()?;
        let gradients = self.backward(&outputs)?;
        let numbered = outputs.into_iter().enumerate();
        let mut results: Named =
            numbered.map(|(number, it)| (format!("out.{number}"), it)).collect();
        for ((name, input), gradient) in self.tracked.iter().zip(gradients) {
            // No seeded output depends on this input, and absent seeds count as zero.
            let zeros = || {
                DynTensor::from_bytes(
                    &vec![0; bytes(input)],
                    input.dtype(),
                    input.shape(),
                    &self.device,
                )
            };
            results.push((format!("grad.{name}"), gradient.map_or_else(zeros, Ok)?));
        }
        Ok(results)
    }

    pub fn forward(&mut self) -> Result<Vec<DynTensor>> {
        Ok(self.prepared.run()?)
    }

    /// The gradient of each tracked input that the seeds reach.
    pub fn backward(&self, outputs: &[DynTensor]) -> Result<Vec<Option<DynTensor>>> {
        let mut roots = Vec::new();
        for (number, seed) in &self.seeds {
            let output = seeded_output(outputs, *number, seed)
                .map_err(|cause| format!("{}: `{SEED}.{number}` {cause}", self.op.name()))?;
            roots.extend(output.is_tracked().then_some((output, seed)));
        }
        if roots.is_empty() {
            return Ok(vec![None; self.tracked.len()]);
        }
        let gradients = Gradients::from_seeds(&roots)?;
        Ok(self.tracked.iter().map(|(_, input)| gradients.get_dyn(input)).collect())
    }
}

pub fn bytes(tensor: &DynTensor) -> usize {
    let sizes = tensor.shape().iter();
    sizes.fold(tensor.dtype().size(), |bytes, &size| bytes.saturating_mul(size))
}

fn seeded_output<'a>(
    outputs: &'a [DynTensor],
    number: usize,
    seed: &DynTensor,
) -> Result<&'a DynTensor> {
    let Some(output) = outputs.get(number) else {
        return Err(format!("is given, but the op has no `out.{number}`").into());
    };
    if !output.dtype().is_float() {
        return Err(format!(
            "is given, but `out.{number}` is {}, which has no gradient",
            output.dtype()
        )
        .into());
    }
    if (output.dtype(), output.shape()) != (seed.dtype(), seed.shape()) {
        let describe =
            |tensor: &DynTensor| format!("{} of shape {:?}", tensor.dtype(), tensor.shape());
        return Err(
            format!("is {}, but `out.{number}` is {}", describe(seed), describe(output)).into()
        );
    }
    Ok(output)
}

/// Tracks the inputs that `wrt` names, or all that have a gradient, and returns them.
fn track(op: &Op, inputs: &mut Named, wrt: &[String]) -> Result<Named> {
    let params = op.params();
    let mut candidates = Vec::new();
    for (name, tensor) in inputs {
        let param =
            params.iter().find(|it| it.name == *name || number_after(&it.name, name).is_some());
        if let Some(param) = param
            && matches!(param.kind, ParamKind::Tensor { differentiable: true, .. })
            && tensor.dtype().is_float()
        {
            // A list is named whole, or by item.
            candidates.push(([param.name.as_str(), name.as_str()], tensor));
        }
    }
    let mut known: Vec<_> = candidates.iter().flat_map(|(names, _)| *names).collect();
    known.sort_unstable();
    known.dedup();
    for name in wrt {
        check_known(op, "differentiable input", name, &known)?;
    }
    let mut tracked = Vec::new();
    for (names @ [_, own], tensor) in candidates {
        if wrt.is_empty() || wrt.iter().any(|asked| names.contains(&asked.as_str())) {
            *tensor = tensor.clone().tracked()?;
            tracked.push((own.to_owned(), tensor.clone()));
        }
    }
    Ok(tracked)
}
