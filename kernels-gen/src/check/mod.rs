//! Turns the syntax of an op into typed IR, or into one error in the author's words.
//!
//! The checker is a staged evaluator. An expression evaluates to a compile-time value (a scalar of
//! the IR, an array, a tuple, a closure, a view of a buffer) while statements are appended to the
//! function. Closures and callees are evaluated where they are called, so the IR has neither.
//! Nothing is optimised here.

mod absent;
mod assign;
mod axes;
mod branch;
mod build;
mod call;
mod conform;
mod expr;
mod gradients;
mod groups;
mod index;
mod inline;
mod integers;
mod interface;
mod join;
mod lengths;
mod lists;
mod loops;
mod math;
mod methods;
mod operators;
mod passing;
mod patterns;
mod primitives;
mod reduce;
mod scan;
mod sizes;
mod states;
mod stmt;
mod tensors;
mod types;
mod value;

use std::collections::HashMap;
use std::rc::Rc;

use quote::ToTokens;
use syn::Result;

use crate::ir::{Block, BufferId, Func, Value};
pub use crate::parse::Callees;
use crate::parse::{Callee, Definition, Kind, bail};
use crate::signature::Signature;
use absent::OptionalAxis;
use assign::Variables;
use build::{BufferFacts, Facts};
use lists::ItemAxes;
use loops::Exits;
use sizes::Sizes;
use types::{Type, Types};
use value::{Dim, Scope};

/// The tokens that an error would underline.
type At<'a> = &'a dyn ToTokens;

/// Checks an op. Its options are read from its `#[op(..)]` attribute, if it still has one.
pub fn check_op(item: &syn::ItemFn, callees: &Callees) -> Result<Func> {
    let definition = Definition::parse(item)?;
    if definition.kind == Kind::Helper {
        bail!(definition.name(), "`{}` is a helper, not an op", definition.name());
    }
    check(&definition, callees)
}

/// Checks an op or a helper. A helper's function serves no purpose but this check.
pub fn check(definition: &Definition, callees: &Callees) -> Result<Func> {
    let mut checker = Checker::new(definition, callees);
    checker.function(definition)?;
    let has_short_sums = checker.has_short_sums && definition.kind == Kind::Op;
    let func = checker.finish()?;
    // Short sums are unrolled, unless they turn out to be the taps of a matrix product.
    let rolled = has_short_sums.then(|| {
        let mut checker = Checker { rolls_sums: true, ..Checker::new(definition, callees) };
        checker.function(definition).and_then(|()| checker.finish()).ok()
    });
    Ok(rolled.flatten().filter(crate::products::has_short_loops).unwrap_or(func))
}

/// Checks the functions of `source`, each of which may call those before it, and returns the ops.
pub fn check_file(source: &str) -> Result<Vec<Func>> {
    let mut callees = Callees::default();
    let mut ops = Vec::new();
    for item in &syn::parse_file(source)?.items {
        let syn::Item::Fn(item) = item else { continue };
        let definition = Definition::parse(item)?;
        let func = check(&definition, &callees)?;
        ops.extend((definition.kind == Kind::Op).then_some(func));
        let callee = Callee { definition, callees: callees.clone() };
        callees.0.insert(item.sig.ident.to_string(), Rc::new(callee));
    }
    Ok(ops)
}

/// The last op of [`check_file`].
pub fn check_source(source: &str) -> Result<Func> {
    let last = check_file(source)?.pop();
    last.ok_or_else(|| syn::Error::new(proc_macro2::Span::call_site(), "there is no op"))
}

/// The signature of an op whose body may be wrong: enough to type its calls.
pub fn declared_signature(definition: &Definition) -> Result<Signature> {
    let mut checker = Checker::new(definition, &Callees::default());
    checker.declare_inputs(definition)?;
    checker.declare_outputs(definition)?;
    Ok(checker.func.signature)
}

struct Checker {
    func: Func,
    /// One for each value of `func`.
    facts: Vec<Facts>,
    /// One for each buffer of `func`.
    buffers: Vec<BufferFacts>,
    types: Types,
    sizes: Sizes,
    /// The top level, which takes sizes from anywhere.
    top: Block,
    /// The blocks under construction inside the top level, the innermost last.
    open: Vec<Block>,
    frame: Frame,
    scope: Scope,
    variables: Variables,
    /// The buffers that the enclosing run-time loops write in place.
    open_states: Vec<BufferId>,
    exits: Option<Exits>,
    /// The conditions of the enclosing first arms.
    conditions: Vec<Value>,
    /// How often a tensor was copied to write a part of it.
    element_writes: usize,
    nesting: Nesting,
    /// The expressions evaluated so far, counting each unrolled or inlined copy.
    steps: usize,
    /// Whether a sum inside a closure is short enough to unroll, and whether to keep it a loop even so.
    has_short_sums: bool,
    rolls_sums: bool,
}

/// What the names in types mean, in the op itself or in one inlined call.
#[derive(Default)]
struct Frame {
    name: String,
    types: HashMap<String, Type>,
    axes: HashMap<String, Dim>,
    /// The names that a `let` gave axes, and whether its block has ended, which frees them.
    let_axes: HashMap<String, bool>,
    /// The names in the result, each of which means one axis throughout.
    result_axes: Vec<String>,
    /// The caller's axes that each group stands for.
    members: HashMap<String, Vec<Dim>>,
    /// The `Each` axes that stand for ordinary axes of the caller.
    item_axes: HashMap<String, ItemAxes>,
    optional_axes: HashMap<String, OptionalAxis>,
    /// The formulas of the signature that are not computed yet, and the input axes they size.
    formulas: Vec<(syn::Expr, Option<Dim>)>,
    /// The parameters, which those formulas see whatever the body shadows or assigns.
    parameters: Scope,
    /// The variable of each `&mut` parameter.
    updated: Vec<usize>,
    has_self: bool,
    callees: Callees,
    /// How deeply the function's first statement is nested.
    start: Nesting,
}

/// What encloses the expression being evaluated.
#[derive(Clone, Copy, Default)]
struct Nesting {
    expressions: usize,
    /// Closures whose positions run in parallel.
    positions: usize,
    loops: usize,
    /// Those of the loops that are not unrolled.
    steps: usize,
    branches: usize,
    calls: usize,
}

impl Checker {
    fn new(definition: &Definition, callees: &Callees) -> Self {
        let signature = Signature {
            name: definition.name().clone(),
            visibility: definition.item.vis.clone(),
            attributes: definition.item.attrs.clone(),
            text: definition.text(),
            type_params: definition.type_params.clone(),
            axes: Vec::new(),
            params: Vec::new(),
            outputs: Vec::new(),
            returns_tuple: false,
        };
        let name = definition.name().to_string();
        Self {
            func: Func::new(signature),
            facts: Vec::new(),
            buffers: Vec::new(),
            types: Types::default(),
            sizes: Sizes::default(),
            top: Block::new(),
            open: Vec::new(),
            frame: Frame { name, callees: callees.clone(), ..Frame::default() },
            scope: Scope::default(),
            variables: Variables::default(),
            open_states: Vec::new(),
            exits: None,
            conditions: Vec::new(),
            element_writes: 0,
            nesting: Nesting::default(),
            steps: 0,
            has_short_sums: false,
            rolls_sums: false,
        }
    }

    /// Whether the code being evaluated is a callee's. That was checked where it was written, for
    /// any types and axes, so what only this call's types and axes would refuse is let through.
    fn is_inlined(&self) -> bool {
        self.nesting.calls > 0
    }

    /// Runs `inner` with one more level of some nesting.
    fn within<R>(
        &mut self,
        level: fn(&mut Nesting) -> &mut usize,
        inner: impl FnOnce(&mut Self) -> R,
    ) -> R {
        *level(&mut self.nesting) += 1;
        let result = inner(self);
        *level(&mut self.nesting) -= 1;
        result
    }

    /// Runs `inner` with the names of `scope`, and forgets those that it adds.
    fn in_scope<R>(&mut self, scope: Scope, inner: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.scope, scope);
        let result = inner(self);
        self.scope = outer;
        result
    }

    fn finish(mut self) -> Result<Func> {
        self.settle_types()?;
        self.func.body = self.top;
        Ok(self.func)
    }
}
