//! The places where a nest sums products: a fold, or an addition to a buffer.

use super::facts::Vars;
use super::form::{Form, MOST_FACTORS, Term};
use super::slice::Earlier;
use super::{Access, Facts, Slice};
use crate::ir::{
    BufferId, Func, Monoid, Prim, Range, Role, Route, Stmt, Store, Value, Write, any_stmt, routes,
};
use crate::signature::Passing;

pub struct Site<'a> {
    /// Ends at the outermost fold's loop, or at the addition.
    pub route: Route<'a>,
    /// The fold's. Absent for an addition.
    pub result: Option<Value>,
    /// The addition's.
    pub target: Option<Access>,
    /// The loops around the term, outermost first. The host knows how long each is.
    pub levels: Vec<(Value, Range)>,
    /// The host's conditions for the site to be reached, each with whether it must hold.
    pub conditions: Vec<(Value, bool)>,
    pub term: Value,
    pub form: Form,
    /// The fold's result is that of the two sides, with these operations then applied in order.
    pub scales: Vec<(Prim, Value)>,
    /// The results of the folds that are part of this sum.
    pub parts: Vec<Value>,
    pub earlier: Vec<Earlier<'a>>,
    /// Whether the primitive computes results that a condition on the device would have left out.
    pub speculates: bool,
}

/// The sites of a nest, each after those that it holds.
pub fn sites<'a>(func: &Func, facts: &Facts<'a>, block: &'a [Stmt]) -> Vec<Site<'a>> {
    let is_root = |stmt: &Stmt| match stmt {
        Stmt::For(each) => each.folds.iter().any(|fold| fold.monoid == Monoid::Sum),
        _ => matches!(stmt, Stmt::Store(Store { write: Write::Add, .. })),
    };
    let mut found = Vec::new();
    for route in routes(block, is_root).into_iter().filter(|route| route.depth() > 0) {
        let results: Vec<_> = match route.end() {
            Stmt::For(each) => each.folds.iter().map(|fold| Some(fold.result)).collect(),
            _ => vec![None],
        };
        found
            .extend(results.into_iter().filter_map(|it| Site::new(func, facts, route.clone(), it)));
    }
    let parts: Vars = found.iter().flat_map(|site| site.parts.iter().copied()).collect();
    found.retain(|site| site.result.is_none_or(|result| !parts.contains(&result)));
    found.sort_by_key(|site| {
        let turns = site.route.turns.iter().map(|turn| (turn.at, turn.side));
        let mut key: Vec<_> = turns.collect();
        key[site.route.depth()].1 = usize::MAX;
        key
    });
    found
}

/// The way from the top of a nest down to a term.
#[derive(Default)]
struct Descent<'a> {
    levels: Vec<(Value, Range)>,
    summed: Vars,
    parts: Vec<Value>,
    conditions: Vec<(Value, bool)>,
    /// Tests on the device without which no term is added, though the sum is used.
    guards: Vec<Value>,
    speculates: bool,
    /// The statements that have run, in runs, each with its depth and whether it is guarded.
    blocks: Vec<(&'a [Stmt], usize, bool)>,
}

impl<'a> Descent<'a> {
    fn along(func: &Func, facts: &Facts<'a>, route: &Route<'a>) -> Option<Self> {
        let mut descent = Self::default();
        for depth in 0..=route.depth() {
            descent.pass(&route.blocks[depth][..route.turns[depth].at]);
            match route.at(depth) {
                _ if depth == route.depth() => {}
                Stmt::For(each) => descent.enter(func, facts, each.var, each.range)?,
                Stmt::If(branch) => {
                    let holds = route.turns[depth].side == 0;
                    let tests = if holds {
                        facts.conjuncts(branch.condition)
                    } else {
                        [branch.condition].into()
                    };
                    for test in tests {
                        match (facts.is_host(test), route.store()) {
                            (true, _) => descent.conditions.push((test, holds)),
                            (false, None) => descent.speculates = true,
                            (false, Some(_)) => descent.guards.push(holds.then_some(test)?),
                        }
                    }
                }
                _ => return None,
            }
        }
        Some(descent)
    }

    fn pass(&mut self, block: &'a [Stmt]) {
        self.blocks.push((block, self.blocks.len(), self.speculates || !self.guards.is_empty()));
    }

    fn enter(&mut self, func: &Func, facts: &Facts, var: Value, range: Range) -> Option<()> {
        let is_ragged = matches!(range, Range::Over(extent) if func.is_ragged(extent));
        self.levels.push((var, range));
        (facts.is_counted(range) && !is_ragged).then_some(())
    }

    /// Goes down through the sums and the guards that make `value`, to their term.
    fn term_of(&mut self, func: &Func, facts: &Facts<'a>, mut value: Value) -> Option<Value> {
        loop {
            if let Some(Stmt::For(each)) = facts.maker(value)
                && let Some(fold) = each.folds.iter().find(|fold| fold.result == value)
                && fold.monoid == Monoid::Sum
            {
                self.enter(func, facts, each.var, each.range)?;
                self.summed.insert(each.var);
                self.parts.push(value);
                self.pass(&each.body);
                value = fold.term;
            } else if let Some((condition, inner, arm)) = facts.or_zero(value) {
                self.guards.extend(facts.conjuncts(condition));
                self.pass(arm);
                value = inner;
            } else {
                return Some(value);
            }
        }
    }
}

impl<'a> Site<'a> {
    fn new(
        func: &Func,
        facts: &Facts<'a>,
        route: Route<'a>,
        result: Option<Value>,
    ) -> Option<Self> {
        let sum = result.or(route.store().map(|store| store.value))?;
        if !func.signature.may_be_float(func[sum].ty) {
            return None;
        }
        let mut descent = Descent::along(func, facts, &route)?;
        let term = descent.term_of(func, facts, sum).filter(|_| descent.levels.len() > 1)?;
        if result.is_some() {
            // The first part is the site itself.
            descent.parts.first().filter(|&&first| first == sum)?;
            descent.parts.remove(0);
        }
        let is_outside = |value: Value| {
            let mut is_inside = false;
            route.end().walk(|stmt| stmt.results(|own| is_inside |= own == value));
            result.is_some() && !is_inside && descent.guards.is_empty()
        };
        let (mut factors, mut scales) = (Vec::new(), Vec::new());
        flatten(facts, term, &is_outside, &mut factors, &mut scales)?;

        let target = match route.store() {
            Some(store) => Some(Access::new(func, facts, store.buffer, &store.index)?),
            None => None,
        };
        let apart = target.as_ref().map_or_else(Vars::new, |it| loops_around(&route, it.buffer));
        let Descent { levels, summed, parts, conditions, guards, speculates, blocks } = descent;
        let whole = Term {
            factors: &factors,
            levels: &levels,
            summed: &summed,
            apart: &apart,
            target: target.as_ref(),
        };
        let form = whole.form(func, facts)?;

        // The primitive leaves out what falls outside an operand, and knows no other condition.
        let accesses = || form.sides.iter().filter_map(|side| side.access.as_ref()).chain(&target);
        let is_bound = |&test: &Value| accesses().any(|access| access.is_bound(func, facts, test));
        if !guards.iter().all(is_bound) {
            return None;
        }
        let earlier = blocks.iter().flat_map(|&(block, depth, is_guarded)| {
            block.iter().map(move |stmt| Earlier { stmt, depth, is_guarded })
        });
        let earlier = earlier.collect();
        let site = Self {
            route,
            result,
            target,
            levels,
            conditions,
            term,
            form,
            scales,
            parts,
            earlier,
            speculates,
        };
        site.can_move(func, facts).then_some(site)
    }

    /// What computes `values` from the top of the nest.
    pub fn slice(&self, func: &Func, facts: &Facts, values: &[Value]) -> Option<Slice> {
        Slice::new(func, facts, &self.earlier, values)
    }

    /// The buffers that the two sides read, unless a side cannot be computed elsewhere.
    pub fn reads(&self, func: &Func, facts: &Facts) -> Option<Vec<BufferId>> {
        let mut buffers = Vec::new();
        for side in &self.form.sides {
            match &side.access {
                Some(access) => buffers.push(access.buffer),
                None => buffers.extend(self.slice(func, facts, &side.factors)?.reads()),
            }
        }
        Some(buffers)
    }

    /// Whether all that the sum needs can be had before the nest runs.
    fn can_move(&self, func: &Func, facts: &Facts) -> bool {
        let Some(reads) = self.reads(func, facts) else { return false };
        let target = self.target.as_ref().map(|target| target.buffer);
        let is_involved = |buffer| reads.contains(&buffer) || target == Some(buffer);
        let is_sequential = any_stmt(self.route.blocks[0], &mut |stmt| {
            stmt.as_repeat().is_some() && stmt.any(|it| it.written().is_some_and(is_involved))
        });
        // Only a condition may say that such a buffer holds anything.
        let is_doubtful = |&buffer: &BufferId| match func[buffer].role {
            Role::Input(param) => func
                .signature
                .tensors()
                .any(|(at, it)| at == param && it.passing == Passing::Optional),
            Role::Local => {
                let stores = routes(self.route.blocks[0], |stmt| stmt.written() == Some(buffer));
                stores.iter().any(Route::is_conditional)
            }
            _ => false,
        };
        !(is_sequential || self.speculates && reads.iter().any(is_doubtful))
    }
}

/// The loops on `route` in each iteration of which `buffer` is allocated afresh.
fn loops_around(route: &Route, buffer: BufferId) -> Vars {
    let allocates = |block: &&[Stmt]| block.iter().any(|stmt| stmt.allocated() == Some(buffer));
    let depth = route.blocks.iter().position(allocates).unwrap_or(0);
    route.enclosing().take(depth).filter_map(Stmt::as_loop).map(|each| each.var).collect()
}

/// Lists the factors of `value`, apart from those that can be applied to the whole sum.
fn flatten(
    facts: &Facts,
    value: Value,
    is_outside: &dyn Fn(Value) -> bool,
    factors: &mut Vec<Value>,
    scales: &mut Vec<(Prim, Value)>,
) -> Option<()> {
    match facts.operation(value) {
        Some((prim @ Prim::Mul, &[inner, scale]) | (prim @ Prim::Mul, &[scale, inner]))
        | Some((prim @ (Prim::Div | Prim::MulOrZero | Prim::DivOrZero), &[inner, scale]))
            if is_outside(scale) && !is_outside(inner) =>
        {
            flatten(facts, inner, is_outside, factors, scales)?;
            scales.push((prim, scale));
        }
        Some((Prim::Mul, &[a, b])) if !is_outside(value) => {
            flatten(facts, a, is_outside, factors, scales)?;
            flatten(facts, b, is_outside, factors, scales)?;
        }
        _ => factors.push(value),
    }
    (factors.len() <= MOST_FACTORS).then_some(())
}
