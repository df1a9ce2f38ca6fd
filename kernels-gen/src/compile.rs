//! Takes a checked op through the passes.

use std::collections::BTreeSet;

use crate::ir::{Fault, Func, Ty};
use crate::plan::Plan;
use crate::signature::Signature;

/// An op, ready to print.
#[derive(Clone)]
pub struct Compiled {
    pub signature: Signature,
    /// Each way to refuse a call, with the types of the values that it quotes.
    pub faults: Vec<(Fault, Vec<Ty>)>,
    /// The parameters that have a gradient, by position.
    pub differentiable_inputs: BTreeSet<usize>,
    /// The outputs whose gradient reaches an input, by position.
    pub differentiable_outputs: BTreeSet<usize>,
    /// The parameters whose elements the backward reads. It needs only the shapes of the others.
    pub inputs_read_by_backward: BTreeSet<usize>,
    /// Binds the computed axes and makes the checks that need no data.
    pub sizes: Func,
    /// Binds each data-dependent axis to its upper bound.
    pub bounds: Func,
    pub forward: Plan,
    pub backward: Option<Plan>,
    /// Both directions after simplification, as text.
    pub ir_text: String,
    /// The kernels, saved values and checks, in words.
    pub plan_text: String,
}

impl Compiled {
    pub fn has_backward(&self) -> bool {
        self.backward.is_some()
    }
}
