//! Any opsmith op on candle tensors, with candle's autograd.
//!
//! ```
//! use candle_core::{Device, Tensor, Var};
//! use opsmith::prelude::op;
//! use opsmith_candle::Call;
//!
//! /// Each row's weighted sum, and its largest element.
//! #[op]
//! fn summarise<T: Float>(x: Tensor<T, N, D>, w: Tensor<T, D>) -> (Tensor<T, N>, Tensor<T, N>) {
//!     tensor(|n: N| (sum(|d: D| x[[n, d]] * w[d]), max(|d: D| x[[n, d]])))
//! }
//!
//! # fn main() -> candle_core::Result<()> {
//! let x = Var::new(&[[1.0_f32, 5.0], [4.0, 2.0]], &Device::Cpu)?;
//! let w = Tensor::new(&[10.0_f32, 20.0], &Device::Cpu)?;
//! let [total, peak] = Call::new(summarise::dynamic()).input("x", &x).input("w", &w).run()?;
//!
//! let grads = (total + peak)?.sum_all()?.backward()?;
//! assert_eq!(grads.get(&x).unwrap().to_vec2::<f32>()?, [[10.0, 21.0], [11.0, 20.0]]);
//! # Ok(())
//! # }
//! ```
//!
//! Inputs are read where they lie. Each result is copied once, since candle owns its memory as a
//! `Vec`. A `bool` is a `u8` in candle, and indices may be `u32`. Tensors must be on the CPU.
//!
//! The tensors and the errors in this API are those of `candle-core` 0.11.

mod graph;
mod memory;
mod pass;

use candle_core::{Error, Result, Tensor, Var, bail};
use opsmith_runtime::{Arguments, DynOp, ParamKind};

use pass::Invocation;

/// An op with its arguments, which have the names of its parameters.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Call {
    op: DynOp,
    arguments: Arguments<Tensor>,
    updated: Vec<(String, Var)>,
}

impl Call {
    /// A call of `name::dynamic()`, with no arguments yet.
    pub fn new(op: DynOp) -> Self {
        Self { op, arguments: Arguments::new(), updated: Vec::new() }
    }

    /// Adds a tensor. An optional one is simply left out.
    pub fn input(self, name: &str, tensor: &Tensor) -> Self {
        Self { arguments: self.arguments.input(name, tensor.clone()), ..self }
    }

    /// Adds a list of tensors.
    pub fn list(self, name: &str, items: impl IntoIterator<Item: AsRef<Tensor>>) -> Self {
        let items = items.into_iter().map(|item| item.as_ref().clone());
        Self { arguments: self.arguments.list(name, items), ..self }
    }

    /// Adds the variable for a `&mut` parameter. It takes its new value if the call succeeds.
    pub fn update(mut self, name: &str, variable: &Var) -> Self {
        self.updated.push((name.to_owned(), variable.clone()));
        self.input(name, &variable.as_detached_tensor())
    }

    /// Adds anything else, spelled as `0.5`, `-1`, `true`, `7,7` or `f16`.
    pub fn attribute(self, name: &str, value: impl ToString) -> Self {
        Self { arguments: self.arguments.attribute(name, value), ..self }
    }

    /// Runs the op, and gives the `N` tensors that it returns.
    ///
    /// # Errors
    /// If it returns another number of tensors, and as for [`run_to_vec`](Self::run_to_vec).
    pub fn run<const N: usize>(&self) -> Result<[Tensor; N]> {
        let (name, returned) = (self.name(), self.op.op().outputs() - self.variables()?.len());
        if returned != N {
            bail!("{name}: the op returns {returned} tensors, but {N} were expected");
        }
        self.run_to_vec()?.try_into().map_err(|_| Error::msg("an output is missing"))
    }

    /// Runs the op, and gives the tensors that it returns.
    ///
    /// # Errors
    /// If the op refuses the call, with its own message, or a tensor is not on the CPU.
    pub fn run_to_vec(&self) -> Result<Vec<Tensor>> {
        let variables = self.variables()?;
        let invocation = Invocation::new(self.op, &self.arguments)?;
        let (mut results, recording) = invocation.forward()?;
        let new_values = results.split_off(results.len() - variables.len());
        for (variable, value) in variables.iter().zip(new_values) {
            variable.set(&value.into_tensor())?;
        }
        if variables.is_empty() {
            return graph::attach(invocation, recording, results);
        }
        // Such an op has no backward, which must be an error and not a gradient of zero.
        let tracked = self.arguments.inputs().map(|(_, input)| input).find(|it| it.track_op());
        results.into_iter().map(|result| graph::dead_end(self.name(), tracked, result)).collect()
    }

    fn name(&self) -> &'static str {
        self.op.op().name()
    }

    /// The variable of each `&mut` parameter, in their order.
    fn variables(&self) -> Result<Vec<&Var>> {
        let (op, mut variables) = (self.name(), Vec::new());
        for param in self.op.op().params() {
            let is_mutable = matches!(param.kind, ParamKind::Tensor { mutable: true, .. });
            let name = param.name;
            match self.updated.iter().find(|(own, _)| *own == name) {
                Some((_, variable)) if is_mutable => variables.push(variable),
                Some(_) => bail!("{op}: the op does not update `{name}`; give it with `input`"),
                None if is_mutable => bail!("{op}: the op updates `{name}`; give it with `update`"),
                None => {}
            }
        }
        Ok(variables)
    }
}

// A link to the manual's page, since a package cannot read outside its folder.
#[cfg(doctest)]
#[doc = include_str!("../frameworks.md")]
struct FrameworksPage;
