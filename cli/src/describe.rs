//! The subcommands that need no data: `ops`, `show` and `infer`.

use clap::ValueEnum;
use opsmith::{DType, DynOp, Op};

use crate::Result;
use crate::names::{self, Assignment};

#[derive(Clone, Copy, ValueEnum)]
pub enum Emit {
    /// The forward and the backward in the compiler's own form
    Ir,
    /// The host code and the CPU kernels
    Rust,
    /// The CUDA kernels
    Cuda,
    /// The kernels, saved values and checks, in words
    Plan,
}

pub fn list(ops: &[DynOp]) -> String {
    let mut ops: Vec<_> = ops.iter().map(DynOp::op).collect();
    ops.sort_by_key(|op| op.name());
    ops.iter().map(|op| format!("{}\n", op.signature())).collect()
}

pub fn show(op: &Op, emit: Emit, dtypes: &[String]) -> Result<String> {
    let text = match emit {
        Emit::Ir => op.ir().to_owned(),
        Emit::Plan => op.plan().to_owned(),
        Emit::Rust => prettyplease::unparse(&syn::parse_file(op.rust())?),
        Emit::Cuda => {
            let dtypes: Vec<_> = match dtypes {
                [] => op.type_params().map(|(_, allowed)| usual(allowed)).collect(),
                names => names.iter().map(|name| dtype(name)).collect::<Result<_>>()?,
            };
            let sources = op.cuda_sources(&dtypes)?.into_iter();
            let units =
                sources.map(|source| format!("// ---- {} ----\n{}", source.name, source.text));
            units.collect::<Vec<_>>().join("\n")
        }
    };
    Ok(format!("{}\n", text.trim_end()))
}

/// `f32`, unless a bundle lacks it.
fn usual(allowed: &[DType]) -> DType {
    allowed.first().copied().filter(|_| !allowed.contains(&DType::F32)).unwrap_or(DType::F32)
}

fn dtype(name: &str) -> Result<DType> {
    DType::from_name(name).ok_or_else(|| {
        let known: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        format!("`{name}` is not an element type; those are {}", known.join(", ")).into()
    })
}

pub fn infer(op: &Op, shapes: &[Assignment], attributes: &[Assignment]) -> Result<String> {
    let inputs = shapes.iter().map(|given| Ok((given.name.clone(), shape(op, given)?)));
    let arguments = names::arguments(op, inputs.collect::<Result<_>>()?, attributes)?;
    let outputs = op.infer(&arguments)?.into_iter().enumerate();
    Ok(outputs.map(|(number, shape)| format!("out.{number}: {shape}\n")).collect())
}

fn shape(op: &Op, Assignment { name, value }: &Assignment) -> Result<Vec<usize>> {
    if value.is_empty() {
        return Ok(Vec::new());
    }
    let sizes: Option<_> = value.split(',').map(|size| size.trim().parse().ok()).collect();
    sizes.ok_or_else(|| {
        let need = "sizes with commas between them, as in `112,4`";
        format!("{}: the shape of `{name}` is `{value}`, but must be {need}", op.name()).into()
    })
}
