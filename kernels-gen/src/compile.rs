//! Takes a checked op through the passes.

use std::collections::BTreeSet;

use crate::ir::{
    BufferId, Fault, Func, Printer, Role, Stmt, Ty, for_each_stmt, retain_stmts, verify,
};
use crate::maps::Map;
use crate::plan::Plan;
use crate::schedule::{self, shapes};
use crate::signature::Signature;
use crate::{differentiate, emit, lower, products, simplify};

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
    /// The buffers that the forward hands to the backward.
    pub saved: BTreeSet<BufferId>,
    /// Whether the forward makes checks beyond those of `sizes`.
    pub checks_data: bool,
    /// Present if the runtime may reorder the axes beside a chosen one.
    pub map: Option<Map>,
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

/// Runs every step after the checker. A lost gradient, a misplaced sort and a huge op are errors here.
pub fn compile(mut func: Func) -> syn::Result<Compiled> {
    within_nesting_limit(&func)?;
    let has_backward = differentiate::has_backward(&func.signature);
    let map = Map::of(&func);
    simplify::before_differentiation(&mut func);
    verified(&func, "fusion")?;
    lower::lower(&mut func, has_backward)?;
    simplify::join_rows(&mut func);
    products::prepare(&mut func, has_backward);
    verified(&func, "lowering")?;
    let faults = fault_types(&func);
    let backward = has_backward.then(|| differentiate::differentiate(&mut func)).transpose()?;
    retain_stmts(&mut func.body, &mut |stmt| !matches!(stmt, Stmt::Custom(_)));
    simplify::finish(&mut func);
    let early = simplify::bind_early(&mut func);
    lower::excuse_empty_outputs(&mut func, early);
    simplify::tidy(&mut func, simplify::Stage::Final);
    verified(&func, "the forward's simplification")?;
    [&func].into_iter().chain(&backward).try_for_each(within_size_limit)?;

    let mut ir_text = format!("forward:\n{}", Printer::new(&func).block(&func.body, 1));
    let (mut differentiable_inputs, mut differentiable_outputs, mut inputs_read_by_backward) =
        <(BTreeSet<_>, BTreeSet<_>, BTreeSet<_>)>::default();
    let mut saved = BTreeSet::new();
    if let Some(backward) = &backward {
        verified(backward, "differentiation")?;
        ir_text += &format!("backward:\n{}", Printer::new(backward).block(&backward.body, 1));
        for_each_stmt(&backward.body, &mut |stmt| match stmt
            .read()
            .or(stmt.allocated())
            .map(|buffer| backward[buffer].role)
        {
            Some(Role::Gradient(param)) => _ = differentiable_inputs.insert(param),
            Some(Role::Saved(_)) => saved.extend(stmt.read()),
            Some(Role::Seed(output)) => _ = differentiable_outputs.insert(output),
            Some(Role::Input(param)) => _ = inputs_read_by_backward.insert(param),
            _ => {}
        });
    }
    let (sizes, bounds) = shapes::split_off(&mut func);
    let signature = func.signature.clone();
    let checks_data = func.body.iter().any(Stmt::has_check);
    let forward = schedule::forward(func);
    let backward = backward.map(schedule::backward);
    let plan_text = emit::words::describe(&sizes, &forward, backward.as_ref());
    Ok(Compiled {
        signature,
        faults,
        differentiable_inputs,
        differentiable_outputs,
        inputs_read_by_backward,
        saved,
        checks_data,
        map,
        sizes,
        bounds,
        forward,
        backward,
        ir_text,
        plan_text,
    })
}

/// A malformed function would become unsound code, so each step is verified in every build.
fn verified(func: &Func, step: &str) -> syn::Result<()> {
    verify(func).map_err(|fault| {
        syn::Error::new(
            func.signature.name.span(),
            format!("opsmith has a bug, please report this op: after {step}, {fault}"),
        )
    })
}

/// The backward replays each loop in each one around it.
fn within_nesting_limit(func: &Func) -> syn::Result<()> {
    const MOST_LOOPS: usize = 32;
    fn loops(block: &[Stmt]) -> usize {
        let within = |stmt: &Stmt| stmt.blocks().iter().map(|it| loops(it)).max().unwrap_or(0);
        block.iter().map(|it| usize::from(it.counter().is_some()) + within(it)).max().unwrap_or(0)
    }
    let depth = loops(&func.body);
    if depth <= MOST_LOOPS {
        return Ok(());
    }
    let message = format!(
        "this op nests {depth} axes and loops, but the limit is {MOST_LOOPS}; name a product of axes with `dim!`"
    );
    Err(syn::Error::new(func.signature.name.span(), message))
}

/// Scheduling takes time quadratic in a block's length, and rustc's time grows as fast.
fn within_size_limit(func: &Func) -> syn::Result<()> {
    const MOST_STATEMENTS: usize = 20_000;
    let mut count = 0;
    for_each_stmt(&func.body, &mut |_| count += 1);
    if count <= MOST_STATEMENTS {
        return Ok(());
    }
    let message = format!(
        "this op has {count} operations in one direction once its short loops are unrolled, but the limit is \
         {MOST_STATEMENTS}; split it, or give a literal axis a name"
    );
    Err(syn::Error::new(func.signature.name.span(), message))
}

fn fault_types(func: &Func) -> Vec<(Fault, Vec<Ty>)> {
    let mut faults: Vec<_> = func.faults.iter().map(|fault| (fault.clone(), Vec::new())).collect();
    for_each_stmt(&func.body, &mut |stmt| {
        if let Stmt::Check(check) = stmt {
            faults[check.fault.index()].1 =
                check.values.iter().map(|&value| func[value].ty).collect();
        }
    });
    faults
}
