//! Compiles kernels in a build script, for the program to embed.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, thread};

use opsmith_runtime::__private::file_error;
use opsmith_runtime::__private::precompiled::file_name;
use opsmith_runtime::__private::programs::{Modes, Programs};
use opsmith_runtime::{DType, Op, Result};

use crate::images::{Images, targets};

/// The CUDA kernels that a build script compiles into its program, which then needs no NVRTC.
///
/// Those of the tensors' operators and of the tape come along, for the types that the ops use.
///
/// ```no_run,standalone_crate
/// # extern crate opsmith_runtime as opsmith;
/// # #[opsmith::op]
/// # fn my_op<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> { tensor(|n: N| x[n] * x[n]) }
/// // build.rs
/// fn main() -> opsmith::Result<()> {
///     opsmith_bundle::Kernels::new(["sm_80", "sm_90"])
///         .op(&my_op::OP, &[opsmith::DType::F32])
///         .embed()
/// }
/// ```
///
/// The program then starts with `opsmith::use_embedded_kernels!()?;`.
#[derive(Debug)]
#[must_use = "nothing is compiled before `embed`"]
pub struct Kernels<'a> {
    architectures: Vec<String>,
    ops: Vec<(&'a Op, Vec<DType>)>,
    modes: Modes,
}

impl<'a> Kernels<'a> {
    /// No kernels yet. Each architecture is `sm_NN` for a cubin, or `compute_NN` for PTX. Unless
    /// PTX is named, that of the oldest cubin is added.
    pub fn new(architectures: impl IntoIterator<Item: Into<String>>) -> Self {
        let architectures = architectures.into_iter().map(Into::into).collect();
        Self { architectures, ops: Vec::new(), modes: Modes::Few }
    }

    /// Adds an op and its backward, with each type parameter at those of `dtypes` that it allows.
    pub fn op(mut self, op: &'a Op, dtypes: &[DType]) -> Self {
        self.ops.push((op, dtypes.to_vec()));
        self
    }

    /// Compiles all four modes of each kernel, as `opsmith bundle --all-modes` does.
    pub fn all_modes(self) -> Self {
        Self { modes: Modes::All, ..self }
    }

    /// Compiles them into Cargo's `OUT_DIR`, where `use_embedded_kernels!` finds them.
    ///
    /// # Errors
    /// If this is not a build script, NVRTC is missing, or an architecture or a type does not fit.
    pub fn embed(self) -> Result<()> {
        self.write().map_err(|cause| file_error(format!("cannot embed kernels: {cause}")))
    }

    fn write(&self) -> Result<(), String> {
        let folder =
            env::var_os("OUT_DIR").ok_or("only a build script can, and OUT_DIR is not set")?;
        let folder = PathBuf::from(folder).join("opsmith-kernels");
        let named: Vec<_> =
            self.architectures.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
        if named.is_empty() {
            return Err("no architecture is named".to_owned());
        }
        let mut programs = Programs::new(self.modes);
        for (op, dtypes) in &self.ops {
            let choose = |(name, allowed): (_, &[DType])| {
                let chosen: Vec<_> =
                    allowed.iter().copied().filter(|it| dtypes.contains(it)).collect();
                let refusal = || format!("`{name}` of `{}` allows none of its types", op.name());
                Some(chosen).filter(|chosen| !chosen.is_empty()).ok_or_else(refusal)
            };
            programs.add(op, &op.type_params().map(choose).collect::<Result<Vec<_>, _>>()?);
        }
        let (programs, targets) = (programs.for_program(), targets(&named)?);
        let images =
            Images { programs: &programs, targets: &targets, modes: self.modes, folder: &folder };
        let asked = env::var("NUM_JOBS").ok().and_then(|count| count.parse().ok());
        let jobs = asked.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from);
        images.write(jobs, &|_| ())?;

        // Each path is relative to the file that it stands in.
        let mut code = "{\nstatic FILES: &[(&str, &[u8])] = &[\n".to_owned();
        for program in &programs {
            for name in targets.iter().map(|&target| file_name(&program.name, target)) {
                let _ = writeln!(code, "    ({name:?}, ::core::include_bytes!({name:?})),");
            }
        }
        code += "];\n// SAFETY: NVRTC made these images from the sources that the index names.\n";
        code += "unsafe { ::opsmith::__private::precompiled::embed(::core::include_str!(\"index\"), FILES) }\n}\n";
        images.put("embed.rs", code.as_bytes())
    }
}
