//! Schedules a nest for CUDA.
//!
//! A position of the grid is served by one thread, or by a *team* whose size the host picks at
//! launch. A team runs the body together and shares out its long loops, which are *sweeps*. This
//! file picks the variants that a nest needs; the others each do one step for one variant.

mod arguments;
mod exact;
mod facts;
mod geometry;
mod hold;
mod kernel;
mod lower;
mod packs;
mod partials;
mod recompute;
mod repeatable;
mod repeats;
mod rounding;
mod sharing;
mod short_rows;
#[cfg(test)]
mod tests;
mod uses;

pub(crate) use arguments::{broadcast_size, use_counts};
pub use kernel::*;
pub(crate) use rounding::round_in_place;

use self::facts::Facts;
use self::geometry::{Chunks, Fitting};
use crate::ir::{Builder, Expr, Extent, Func, Prim, Stmt, Value, for_each_stmt, retain_stmts};
use crate::plan::{Nest, Step};
use crate::schedule::{on_host, split, unit};

/// A row of up to this literal length fits the registers of any team.
const ALWAYS_HELD: i64 = 64;

/// The host's steps that run `nest` on a GPU.
pub fn schedule(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let (mut steps, nest) = lift_flags(nest);
    let variant = unit::variant(func, &nest).filter(|(group, unit)| {
        let known = Known { unit: Some(*group), span_length: None };
        // A pointwise nest is coalesced either way, and can only gain packs.
        unit.body.iter().any(Stmt::has_loop)
            || Draft::new(func, unit, known, false).kernel.has_packs()
    });
    let mut usual = Vec::new();
    match variant {
        None => usual.extend(by_rows(func, &nest, Known::default())),
        Some((group, unit)) => {
            let condition = on_host(func, &mut usual, |host| {
                let size = host.size(group);
                host.with(Prim::Eq, size, 1)
            });
            let known = Known { unit: Some(group), span_length: None };
            let arms = [by_rows(func, &unit, known), by_rows(func, &nest, Known::default())];
            usual.push(Step::If { condition, arms });
        }
    }
    steps.extend(repeatable::guard(func, &nest, usual));
    repeats::share_repeats(func, &mut steps);
    steps
}

/// What the steps around a nest have settled.
#[derive(Clone, Copy, Default)]
struct Known {
    /// An extent that is 1.
    unit: Option<Extent>,
    /// About how long the nest's run-time ranges are.
    span_length: Option<Value>,
}

/// Leaves logic on the host's flags to the host, which must know what a kernel will touch.
fn lift_flags(nest: &Nest) -> (Vec<Step>, Nest) {
    let facts = Facts::new(nest);
    let (mut lifted, mut steps) = (Vec::new(), Vec::new());
    for_each_stmt(&nest.body, &mut |stmt| {
        if let Stmt::Let(value, Expr::Prim(Prim::And | Prim::Or | Prim::Not, operands)) = stmt
            && operands.iter().all(|operand| facts.is_host(*operand) || lifted.contains(operand))
        {
            lifted.push(*value);
            steps.push(Step::Host(stmt.clone()));
        }
    });
    let mut nest = nest.clone();
    retain_stmts(
        &mut nest.body,
        &mut |stmt| !matches!(stmt, Stmt::Let(value, _) if lifted.contains(value)),
    );
    (steps, nest)
}

/// Cuts rows into chunks where they are too few to fill the device.
fn by_rows(func: &mut Func, nest: &Nest, known: Known) -> Vec<Step> {
    let streamed_nest = recompute::recompute_locals(func, nest);
    let streamed = Draft::new(func, &streamed_nest, known, false);
    let mut steps = Vec::new();
    let split = in_chunks(func, &streamed_nest, &streamed, &mut steps);
    let whole = by_length(func, nest, streamed);
    match split {
        Some((condition, chunked)) => steps.push(Step::If { condition, arms: [chunked, whole] }),
        None => steps.extend(whole),
    }
    steps
}

/// The steps for rows in chunks, and the host's flag for them, which `steps` then define.
fn in_chunks(
    func: &mut Func,
    nest: &Nest,
    whole: &Draft,
    steps: &mut Vec<Step>,
) -> Option<(Value, Vec<Step>)> {
    // Each loop becomes a launch, after which a later row's fault would pass for the first.
    let loops = nest.body.iter().filter(|stmt| stmt.has_loop()).count();
    if !whole.kernel.has_teams() || (whole.kernel.has_checks() && loops > 1) {
        return None;
    }
    let mut host = Builder::new(func);
    let Chunks { count, length, pays } = whole.fitting(&mut host).chunks()?;
    let sizes = host.take();
    let (partials, nests) = split::across(func, nest, count)?;
    steps.extend(sizes.into_iter().map(Step::Host));

    let alloc = |&buffer| Step::Host(Stmt::Alloc { buffer, zeroed: false });
    let mut chunked: Vec<_> = partials.iter().map(alloc).collect();
    let known = Known { span_length: Some(length), ..whole.known };
    for nest in &nests {
        chunked.extend(Draft::new(func, nest, known, false).launch(func));
    }
    chunked.extend(partials.into_iter().map(Step::Free));
    Some((pays, chunked))
}

/// Keeps rows in registers where they fit, and streams them otherwise.
fn by_length(func: &mut Func, nest: &Nest, streamed: Draft) -> Vec<Step> {
    let held = streamed.kernel.has_teams().then(|| Draft::new(func, nest, streamed.known, true));
    let Some(((extent, _), held)) = held.and_then(|held| Some((held.kernel.held?, held))) else {
        return streamed.launch(func);
    };
    if matches!(extent, Extent::Literal(..=ALWAYS_HELD)) {
        return held.launch(func);
    }
    let mut steps = Vec::new();
    let condition = on_host(func, &mut steps, |host| held.fitting(host).holds(extent));
    let arms = [held.launch(func), streamed.launch(func)];
    steps.push(Step::If { condition, arms });
    steps
}

/// One variant's kernel, before the host's arithmetic for it.
struct Draft {
    kernel: Kernel,
    facts: Facts,
    known: Known,
    /// Defines the host values that the kernel names.
    flags: Vec<Stmt>,
}

impl Draft {
    fn new(func: &mut Func, nest: &Nest, known: Known, holds_rows: bool) -> Self {
        let layout = lower::best_layout(&Facts::new(nest), nest);
        let draft = Self::with_layout(func, nest, known, layout, holds_rows, None);
        if layout == Layout::Columns && (!draft.kernel.lockstep || draft.kernel.sums_in_memory()) {
            return Self::with_layout(func, nest, known, Layout::LooseColumns, false, None);
        }
        draft
    }

    fn with_layout(
        func: &mut Func,
        nest: &Nest,
        known: Known,
        layout: Layout,
        holds_rows: bool,
        fault_order: Option<Vec<(Value, Extent)>>,
    ) -> Self {
        let facts = Facts::new(nest);
        let mut kernel = lower::lower(func, &facts, nest, layout, known.unit);
        kernel.fault_order = fault_order;
        let mut host = Builder::new(func);
        if holds_rows && kernel.has_teams() {
            hold::hold_rows(&mut host, &facts, &mut kernel);
        }
        if kernel.fault_order.is_none() {
            partials::split_sums(&mut host, &facts, &mut kernel);
        }
        let flags = host.take();
        sharing::place_locals(func, &facts, &mut kernel);
        sharing::mark_atomics(&facts, &mut kernel);
        sharing::add_barriers(func, &facts, &mut kernel);
        packs::pack_sweeps(func, &facts, &mut kernel);
        short_rows::pack_short_rows(func, &facts, &mut kernel);
        Self { kernel, facts, known, flags }
    }

    fn fitting<'a, 'f>(&'a self, host: &'a mut Builder<'f>) -> Fitting<'a, 'f> {
        let span_length = self.known.span_length;
        Fitting { host, facts: &self.facts, kernel: &self.kernel, span_length }
    }

    fn launch(self, func: &mut Func) -> Vec<Step> {
        let partials = &self.kernel.partials;
        let mut steps: Vec<_> = self.flags.iter().cloned().map(Step::Host).collect();
        let launch = on_host(func, &mut steps, |host| {
            let launch = self.fitting(host).launch();
            partials::allocate(host, partials, launch.blocks);
            launch
        });
        let blocks = launch.blocks;
        let overflow = launch.geometry.arena.as_ref().map(|arena| arena.overflow);
        steps.push(Step::Cuda(Box::new(launch)));
        steps.extend(overflow.map(Step::Free));
        if !partials.is_empty() {
            let finish = on_host(func, &mut steps, |host| partials::finish(host, partials, blocks));
            steps.extend(Self::finishing(func, &finish, blocks).launch(func));
            steps.extend(partials.iter().map(|partial| Step::Free(partial.parts)));
        }
        steps
    }

    /// The kernel that adds up `blocks` parts. Each element has one team, whose leader stores it.
    fn finishing(func: &mut Func, nest: &Nest, blocks: Value) -> Self {
        let facts = Facts::new(nest);
        let mut kernel = lower::lower(func, &facts, nest, Layout::Columns, None);
        kernel.finishes = true;
        sharing::add_barriers(func, &facts, &mut kernel);
        let known = Known { unit: None, span_length: Some(blocks) };
        Self { kernel, facts, known, flags: Vec::new() }
    }
}
