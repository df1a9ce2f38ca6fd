//! Cuts a function into host steps and nests.
//!
//! Each loop of the top level is a nest. A scalar that needs data is recomputed by each nest that
//! uses it, or, if it comes from a loop, passed on in a buffer of one element.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::analysis::is_index_check;
use super::peel::{guarded_arm, peel, sole_work};
use super::{broadcast, collapse, on_host, product, reuse, states};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Extent, Func, Literal, Needs, Prim, Query, Range,
    Renaming, Stmt, Ty, Value, Write, for_each_stmt, for_each_stmt_mut, retain_stmts,
};
use crate::plan::{Nest, Step};
use crate::products::Known;
use crate::signature::Passing;
use crate::simplify::HostValues;

/// `guards` holds the condition under which each optional buffer is allocated.
pub fn outline(func: &mut Func, guards: &BTreeMap<BufferId, Value>) -> Vec<Step> {
    let (read_only, orders) = (reuse::read_only(func), reuse::orders(func));
    let body = std::mem::take(&mut func.body);
    let mut outliner = Outliner {
        func,
        guards,
        read_only,
        orders,
        known: Known::new(&body),
        levels: Vec::new(),
        unallocated: Vec::new(),
    };
    outliner.block(&body, None)
}

struct Outliner<'a> {
    func: &'a mut Func,
    guards: &'a BTreeMap<BufferId, Value>,
    read_only: Vec<BufferId>,
    orders: Vec<BufferId>,
    known: Known,
    levels: Vec<Level>,
    /// Allocations wait for the first use, which may find memory to take over instead.
    unallocated: Vec<Stmt>,
}

/// An open block of the top level.
struct Level {
    /// The branch that it is an arm of, if only the device knows the condition.
    guard: Option<(Value, usize)>,
    /// What a nest must compute for itself.
    scalars: Block,
}

impl Outliner<'_> {
    fn block(&mut self, block: &[Stmt], guard: Option<(Value, usize)>) -> Vec<Step> {
        self.levels.push(Level { guard, scalars: Vec::new() });
        let mut steps = Vec::new();
        for (at, stmt) in block.iter().enumerate() {
            self.stmt(stmt, &block[at + 1..], &mut steps);
        }
        self.allocate(&mut steps, |buffer| {
            block.iter().any(|stmt| stmt.allocated() == Some(buffer))
        });
        self.levels.pop();
        steps
    }

    fn remember(&mut self, stmt: Stmt) {
        if let Some(level) = self.levels.last_mut() {
            level.scalars.push(stmt);
        }
    }

    fn stmt(&mut self, stmt: &Stmt, later: &[Stmt], steps: &mut Vec<Step>) {
        let is_guarded = self.levels.iter().any(|level| level.guard.is_some());
        if !(is_guarded && stmt.has_check()) && self.known.host.admit(self.func, stmt) {
            if !self.is_argument(stmt) {
                self.remember(stmt.clone());
            }
            return steps.push(Step::Host(stmt.clone()));
        }
        match stmt {
            // Kernels that add up partial sums, or load ahead, do not ask whether the arm ran.
            &Stmt::Alloc { buffer, zeroed } => {
                self.unallocated.push(Stmt::Alloc { buffer, zeroed: zeroed || is_guarded })
            }
            Stmt::Intrinsic(_) => {
                self.allocate(steps, |buffer| mentions(stmt, buffer));
                steps.push(Step::Host(stmt.clone()));
            }
            _ if !stmt.has_loop() && !stmt.has_write() && !stmt.has_check() => {
                self.remember(stmt.clone())
            }
            Stmt::If(branch) => self.branch(branch.clone(), steps),
            _ => {
                let mut results = Vec::new();
                stmt.results(|value| results.push(value));
                let mut work = states::keep_private(self.func, stmt, self.guards);
                let carriers: Vec<_> = results.iter().map(|&value| self.carrier(value)).collect();
                work.extend(
                    results
                        .iter()
                        .zip(&carriers)
                        .map(|(&value, &buffer)| store_scalar(buffer, value)),
                );
                let products = (!is_guarded)
                    .then(|| product::schedule(self.func, &self.known, &work, &self.unallocated));
                match products.flatten() {
                    Some(products) => self.either(products, work, later, steps),
                    None => self.nest(work, later, steps),
                }
                results.into_iter().zip(carriers).for_each(|(value, buffer)| {
                    self.remember(Stmt::Let(value, Expr::Load(buffer, Vec::new())))
                });
                // A later nest that repeats a load repeats its check.
                if is_index_check(self.func, stmt) {
                    self.remember(stmt.clone());
                }
            }
        }
    }

    /// Whether a kernel is handed what this host statement gives, instead of computing it again.
    fn is_argument(&self, stmt: &Stmt) -> bool {
        let mut is_word = true;
        stmt.results(|value| is_word &= matches!(self.func[value].ty, Ty::I64 | Ty::BOOL));
        match stmt {
            Stmt::Let(_, Expr::Literal(_)) => false,
            Stmt::Let(_, Expr::Query(_)) => true,
            _ => is_word,
        }
    }

    /// A buffer that takes `value` from one nest to the next.
    fn carrier(&mut self, value: Value) -> BufferId {
        let (name, ty) = (
            self.func[value].name.clone().unwrap_or_else(|| "total".to_owned()),
            self.func[value].ty,
        );
        let buffer = Builder::new(self.func).local(&name, ty, Vec::new());
        self.unallocated.push(Stmt::Alloc { buffer, zeroed: false });
        buffer
    }

    fn branch(&mut self, mut branch: Branch, steps: &mut Vec<Step>) {
        let mut loads = Vec::new();
        for merge in std::mem::take(&mut branch.merges) {
            let buffer = self.carrier(merge.result);
            branch
                .arms
                .iter_mut()
                .zip(merge.from)
                .for_each(|(arm, value)| arm.push(store_scalar(buffer, value)));
            loads.push(Stmt::Let(merge.result, Expr::Load(buffer, Vec::new())));
        }
        self.allocate(steps, |buffer| {
            branch.arms.iter().flatten().any(|stmt| mentions(stmt, buffer))
        });
        let (condition, is_on_host) =
            (branch.condition, self.known.host.contains(branch.condition));
        let arms = [0, 1]
            .map(|side| self.block(&branch.arms[side], (!is_on_host).then_some((condition, side))));
        if is_on_host {
            steps.push(Step::If { condition, arms });
        } else {
            steps.extend(arms.into_iter().flatten());
        }
        loads.into_iter().for_each(|load| self.remember(load));
    }

    /// Makes the waiting allocations that pass `is_due`.
    fn allocate(&mut self, steps: &mut Vec<Step>, is_due: impl Fn(BufferId) -> bool) {
        for alloc in self.unallocated.extract_if(.., |alloc| alloc.allocated().is_some_and(&is_due))
        {
            let guard = alloc.allocated().and_then(|buffer| self.guards.get(&buffer));
            let step = Step::Host(alloc);
            steps.push(guard.map_or_else(
                || step.clone(),
                |&condition| Step::when(condition, vec![step.clone()]),
            ));
        }
    }

    /// `work` with the scalars and the branches that it needs.
    fn in_context(&mut self, work: Block) -> Block {
        let mut needs = Needs::default().with_checks();
        for_each_stmt(&work, &mut |stmt| needs.buffers.extend(stmt.written()));
        let mut block = work;
        for level in self.levels.iter().rev() {
            block.splice(0..0, level.scalars.iter().cloned());
            if let Some((condition, side)) = level.guard {
                block = vec![Stmt::If(Branch::one_sided(condition, side, block))];
            }
        }
        needs.slice(&block)
    }

    /// Lets the host choose between `products` and the plain nest that they stand in for.
    fn either(
        &mut self,
        products: product::Products,
        work: Block,
        later: &[Stmt],
        steps: &mut Vec<Step>,
    ) {
        let product::Products { deciding, pays, steps: mut rough } = products;
        self.finish(deciding, steps);
        let pays = self.and_sources_exist(Some(pays), &work, steps).unwrap_or(pays);
        let (waiting, mut plain) = (self.unallocated.clone(), Vec::new());
        self.nest(work, later, &mut plain);
        for alloc in &waiting {
            let buffer = alloc.allocated();
            if self.unallocated.iter().all(|other| other.allocated() != buffer) {
                let guard = buffer.and_then(|buffer| self.guards.get(&buffer).copied());
                product::allocate_first_use(self.func, &mut rough, alloc, guard);
            }
        }
        let arms = [self.finished(rough), plain];
        steps.push(Step::If { condition: pays, arms });
    }

    /// The host's condition that `test` holds and that all which `work` reads is allocated. Where it
    /// is not, nobody has asked for what `work` stores, but its loads need not stand behind that test.
    fn and_sources_exist(
        &mut self,
        test: Option<Value>,
        work: &[Stmt],
        steps: &mut Vec<Step>,
    ) -> Option<Value> {
        let mut tests = BTreeSet::from_iter(test);
        for_each_stmt(work, &mut |stmt| {
            tests.extend(stmt.read().and_then(|it| self.guards.get(&it)))
        });
        on_host(self.func, steps, |host| host.combine(Prim::And, tests))
    }

    fn finished(&mut self, rough: Vec<Step>) -> Vec<Step> {
        self.levels.push(Level { guard: None, scalars: Vec::new() });
        let mut steps = Vec::new();
        self.finish(rough, &mut steps);
        self.levels.pop();
        steps
    }

    /// Finds the grids of steps whose nests are plain blocks.
    fn finish(&mut self, rough: Vec<Step>, steps: &mut Vec<Step>) {
        for mut step in rough {
            match step {
                Step::Host(stmt @ Stmt::Let(..)) => self.stmt(&stmt, &[], steps),
                Step::Nest(nest) => self.nest(nest.body, &[], steps),
                _ => {
                    if let Step::Each { var, .. } = step {
                        self.known.host.insert(var);
                    }
                    for inner in step.blocks_mut() {
                        *inner = self.finished(std::mem::take(inner));
                    }
                    steps.push(step);
                }
            }
        }
    }

    fn nest(&mut self, work: Block, later: &[Stmt], steps: &mut Vec<Step>) {
        let block = self.in_context(work);
        let mut nest =
            Nest { grid: Vec::new(), body: Renaming::default().block(self.func, &block) };
        self.lift_host_values(&mut nest, None, steps);
        let guard = self.peel(&mut nest, steps);
        let guard = self.and_sources_exist(guard, &nest.body, steps);
        let shared = reuse::shared(self.func, &nest, [&self.read_only, &self.orders], steps);
        // The runtime sums a seed that it shares, so such a gradient is not split into runs.
        let shrinkable = if shared.is_some() { &[][..] } else { &self.unallocated };
        let variants = broadcast::split_runs(self.func, &nest, shrinkable, steps);
        let block = nest.to_block();

        let waiting: Vec<_> = self
            .unallocated
            .iter()
            .filter(|alloc| matches!(alloc, Stmt::Alloc { zeroed: false, .. }))
            .filter_map(Stmt::allocated)
            .collect();
        let scalars: Block =
            self.levels.iter().flat_map(|level| level.scalars.iter().cloned()).collect();
        let takeovers = if let Some(shared) = shared.filter(|it| waiting.contains(&it.pairs[0].1)) {
            shared
        } else if self.levels.len() == 1 && variants.summing.is_none() {
            reuse::find(self.func, &nest, &waiting, &scalars, later)
        } else {
            reuse::Takeovers::default()
        };
        if let Some(checks) = &takeovers.checks_first {
            let checks = Renaming::default().block(self.func, checks);
            steps.extend(self.block(&checks, None));
            steps.push(Step::Settle);
        }
        let mut work = self.launch(variants.plain);
        if let Some(on_cpu) = variants.on_cpu {
            let arms = [std::mem::take(&mut work), self.launch(on_cpu)];
            let condition = on_host(self.func, &mut work, |host| host.query(Query::OnCuda));
            work.push(Step::If { condition, arms });
        }
        if let Some((condition, summing)) = variants.summing {
            work = vec![Step::If { condition, arms: [self.launch(summing), work] }];
        }
        let mut adoptions = Vec::new();
        for &(from, to) in &takeovers.pairs {
            let mut copy = Vec::new();
            self.allocate(&mut copy, |buffer| buffer == to);
            if takeovers.is_copy {
                copy.append(&mut work);
            }
            adoptions.push(Step::Adopt { from, to, condition: takeovers.condition, copy });
        }
        self.allocate(steps, |buffer| block.iter().any(|stmt| mentions(stmt, buffer)));
        adoptions.append(&mut work);
        match guard {
            Some(condition) => steps.push(Step::when(condition, adoptions)),
            None => steps.append(&mut adoptions),
        }
    }

    /// Launches a nest unless its grid is empty. Items of a list that differ in size go one by one.
    fn launch(&mut self, mut nest: Nest) -> Vec<Step> {
        let mut steps = Vec::new();
        let is_length = |extent: Extent| {
            self.func.signature.tensors().any(|(_, tensor)| match tensor.passing {
                Passing::List(length) => extent == Extent::Axis(length),
                _ => false,
            })
        };
        let is_ragged = sole_work(&nest.body)
            .and_then(|(_, work)| work.as_loop())
            .is_some_and(|each| each.folds.is_empty() && matches!(each.range, Range::Span(..)));
        if let Some(at) = nest.grid.iter().position(|&(_, extent)| is_ragged && is_length(extent)) {
            let (var, length) = nest.grid.remove(at);
            self.known.host.insert(var);
            self.lift_host_values(&mut nest, Some(var), &mut steps);
            peel(&mut nest);
            steps.extend(self.launch(nest));
            return vec![Step::Each { var, length, body: steps }];
        }
        let nest = on_host(self.func, &mut steps, |host| collapse::adjacent_loops(host, &nest));
        let has_work = on_host(self.func, &mut steps, |host| {
            let positions = host.product(nest.grid.iter().map(|&(_, extent)| extent));
            host.with(Prim::Gt, positions, 0)
        });
        steps.push(Step::when(has_work, vec![Step::Nest(nest)]));
        steps
    }

    /// Moves to the host what it can compute of a nest's integers, and turns each range from 0 to
    /// one of them into an extent. `item` is a position that any table of a list has.
    fn lift_host_values(&mut self, nest: &mut Nest, item: Option<Value>, steps: &mut Vec<Step>) {
        let mut zeros = HashSet::new();
        let mut literals: BTreeMap<Value, Stmt> = BTreeMap::new();
        retain_stmts(&mut nest.body, &mut |stmt| {
            let Stmt::Let(value, expr) = stmt else { return true };
            if let Expr::Literal(literal) = expr {
                zeros.extend((*literal == Literal::Int(0)).then_some(*value));
                literals.insert(*value, stmt.clone());
                return true;
            }
            let mut operands = Vec::new();
            expr.operands(|operand| operands.push(operand));
            let is_safe = matches!(expr, Expr::Prim(..) | Expr::Query(_))
                || matches!(expr, Expr::Lookup(_, position) if Some(*position) == item);
            let is_known = |operand: &Value| {
                self.func[*operand].ty == Ty::I64 && literals.contains_key(operand)
                    || self.known.host.contains(*operand)
            };
            if !is_safe || !self.is_argument(stmt) || !operands.iter().all(is_known) {
                return true;
            }
            let mut renaming = Renaming::default();
            let mut lifted = renaming.block(
                self.func,
                &operands
                    .iter()
                    .filter_map(|operand| literals.get(operand).cloned())
                    .collect::<Block>(),
            );
            let mut own = stmt.clone();
            own.operands_mut(|operand| *operand = renaming.get(*operand));
            lifted.push(own);
            let is_lifted = lifted.iter().all(|stmt| self.known.host.admit(self.func, stmt));
            steps.extend(lifted.into_iter().filter(|_| is_lifted).map(Step::Host));
            !is_lifted
        });
        for_each_stmt_mut(&mut nest.body, &mut |stmt| {
            if let Stmt::For(each) = stmt
                && let Range::Span(start, end) = each.range
                && zeros.contains(&start)
                && self.known.host.contains(end)
            {
                let size = on_host(self.func, steps, |host| host.with(Prim::Max, end, 0));
                self.known.host.insert(size);
                each.range = Range::Over(Extent::Value(size));
            }
        });
    }

    /// Finds the grid, and returns the host's condition for the nest to do anything.
    fn peel(&mut self, nest: &mut Nest, steps: &mut Vec<Step>) -> Option<Value> {
        let mut private = HashSet::new();
        for_each_stmt(&nest.body, &mut |stmt| private.extend(stmt.allocated()));
        let host = &self.known.host;
        let guard =
            on_host(self.func, steps, |builder| activity(builder, &nest.body, host, &private));
        peel(nest);
        // A branch around all of the work is now the host's.
        while let Some((before, work)) = sole_work(&nest.body)
            && let Some((_, _, arm)) =
                guarded_arm(work).filter(|(condition, ..)| host.contains(*condition))
            && !before.iter().any(Stmt::has_check)
        {
            nest.body = before.iter().chain(arm).cloned().collect();
            peel(nest);
        }
        guard
    }
}

/// The host's condition for `block` to store or check anything, or `None` if it always may.
fn activity(
    builder: &mut Builder,
    block: &[Stmt],
    host: &HostValues,
    private: &HashSet<BufferId>,
) -> Option<Value> {
    let mut conditions = Vec::new();
    for stmt in block.iter().filter(|stmt| stmt.has_check() || stmt.has_write()) {
        match stmt {
            Stmt::If(branch) if host.contains(branch.condition) => {
                for (side, arm) in branch.arms.iter().enumerate() {
                    let taken = if side == 0 {
                        branch.condition
                    } else {
                        builder.prim(Prim::Not, [branch.condition])
                    };
                    conditions.push(
                        activity(builder, arm, host, private)
                            .map_or(taken, |inner| builder.prim(Prim::And, [taken, inner])),
                    );
                }
            }
            Stmt::If(_) | Stmt::For(_) | Stmt::Repeat(_) => {
                for inner in stmt.blocks() {
                    conditions.push(activity(builder, inner, host, private)?);
                }
            }
            _ if stmt
                .written()
                .or(stmt.allocated())
                .is_some_and(|buffer| private.contains(&buffer)) => {}
            _ => return None,
        }
    }
    Some(builder.combine(Prim::Or, conditions).unwrap_or_else(|| builder.truth(false)))
}

fn mentions(stmt: &Stmt, buffer: BufferId) -> bool {
    stmt.any(|stmt| stmt.read() == Some(buffer) || stmt.written() == Some(buffer))
}

fn store_scalar(buffer: BufferId, value: Value) -> Stmt {
    Stmt::Store(crate::ir::Store { buffer, index: Vec::new(), value, write: Write::Once })
}
