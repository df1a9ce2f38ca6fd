//! Schedules a nest for CUDA.
//!
//! A position of the grid is served by one thread, or by a *team* whose size the host picks at
//! launch. A team runs the body together and shares out its long loops, which are *sweeps*. This
//! file picks the variants that a nest needs; the others each do one step for one variant.

mod arguments;
mod facts;
mod geometry;
mod hold;
mod kernel;
mod lower;
mod packs;
mod partials;
mod recompute;
mod sharing;
mod short_rows;
mod uses;

pub(crate) use arguments::{broadcast_size, use_counts};
pub use kernel::*;

use self::facts::Facts;
use self::geometry::Fitting;
use crate::ir::{
    Builder, DType, Expr, Extent, Func, Loop, Prim, Query, Range, Stmt, Ty, Value, Write,
    for_each_stmt, retain_stmts,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::owners;

/// A row of up to this literal length fits the registers of any team.
const ALWAYS_HELD: i64 = 64;

/// The host's steps that run `nest` on a GPU.
pub fn schedule(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let (mut steps, nest) = lift_flags(nest);
    steps.extend(by_length(func, &nest, Known::default()));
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

/// Keeps rows in registers where they fit, and streams them otherwise.
fn by_length(func: &mut Func, nest: &Nest, known: Known) -> Vec<Step> {
    let streamed = |func: &mut Func| {
        let nest = recompute::recompute_locals(func, nest);
        Draft::new(func, &nest, known, false).steps(func, &nest)
    };
    let held = Draft::new(func, nest, known, true);
    let Some((extent, _)) = held.kernel.held else { return streamed(func) };
    if matches!(extent, Extent::Literal(..=ALWAYS_HELD)) {
        return held.steps(func, nest);
    }
    let mut host = Builder::new(func);
    let condition = held.fitting(&mut host).holds(extent);
    let mut steps = take_steps(&mut host);
    steps.push(Step::If { condition, arms: [held.steps(func, nest), streamed(func)] });
    steps
}

fn take_steps(host: &mut Builder) -> Vec<Step> {
    host.take().into_iter().map(Step::Host).collect()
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

    /// The nest with no two threads at one element: each takes the updates of its own in order.
    fn ordered(func: &mut Func, nest: &Nest, known: Known) -> Self {
        let owners = owners(nest);
        let (grid, serial): (Vec<_>, Vec<_>) =
            nest.grid.iter().partition(|(var, _)| owners.values().all(|vars| vars.contains(var)));
        let body = serial.iter().rev().fold(nest.body.clone(), |body, &(var, extent)| {
            vec![Stmt::For(Loop { var, range: Range::Over(extent), body, folds: Vec::new() })]
        });
        let order = Some(nest.grid.clone());
        Self::with_layout(func, &Nest { grid, body }, known, Layout::Solo, false, order)
    }

    fn fitting<'a, 'f>(&'a self, host: &'a mut Builder<'f>) -> Fitting<'a, 'f> {
        let span_length = self.known.span_length;
        Fitting { host, facts: &self.facts, kernel: &self.kernel, span_length }
    }

    /// The host's flag for whether atomics will not do: they reorder sums, and take no single byte.
    fn needs_order(&self, host: &mut Builder) -> Option<Value> {
        let mut queries = Vec::new();
        for_each_op(&self.kernel.body, &mut |op| {
            if let Op::Store(Store { place: Place::Memory(at), atomic: true, write, .. }) = op {
                let ty = host.func[at.buffer].ty;
                let signature = &host.func.signature;
                let is_byte = matches!(ty, Ty::Param(_) | Ty::Fixed(DType::U8 | DType::Bool));
                let reasons = [
                    (*write == Write::Add && signature.may_be_float(ty), Query::Deterministic),
                    (is_byte && !signature.is_float(ty), Query::ElementBytes(ty)),
                ];
                for (applies, query) in reasons {
                    if applies && !queries.contains(&query) {
                        queries.push(query);
                    }
                }
            }
        });
        let mut reasons = Vec::new();
        for query in queries {
            let answer = host.query(query);
            let is_flag = query == Query::Deterministic;
            reasons.push(if is_flag { answer } else { host.with(Prim::Eq, answer, 1) });
        }
        host.combine(Prim::Or, reasons)
    }

    fn steps(self, func: &mut Func, nest: &Nest) -> Vec<Step> {
        let mut host = Builder::new(func);
        let Some(condition) = self.needs_order(&mut host) else { return self.launch(func) };
        let mut steps = take_steps(&mut host);
        let ordered = Self::ordered(func, nest, self.known).launch(func);
        steps.push(Step::If { condition, arms: [ordered, self.launch(func)] });
        steps
    }

    fn launch(mut self, func: &mut Func) -> Vec<Step> {
        let mut host = Builder { func, block: std::mem::take(&mut self.flags) };
        let launch = self.fitting(&mut host).launch();
        let (blocks, partials) = (launch.blocks, &self.kernel.partials);
        let overflow = launch.geometry.arena.as_ref().map(|arena| arena.overflow);
        partials::allocate(&mut host, partials, blocks);
        let mut steps = take_steps(&mut host);
        steps.push(Step::Cuda(Box::new(launch)));
        steps.extend(overflow.map(Step::Free));
        if !partials.is_empty() {
            let finish = partials::finish(&mut host, partials, blocks);
            steps.extend(take_steps(&mut host));
            let known = Known { unit: None, span_length: Some(blocks) };
            steps.extend(Self::new(func, &finish, known, false).launch(func));
            steps.extend(partials.iter().map(|partial| Step::Free(partial.parts)));
        }
        steps
    }
}
