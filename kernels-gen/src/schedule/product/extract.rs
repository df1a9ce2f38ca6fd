//! Takes the sites out of a nest, one after another.

use std::collections::HashSet;

use super::hoist::{hoist, writes};
use super::{Outline, nest, operands, order, reshape};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, Needs, Prim, Route, Stmt, Value, Write, block_at,
    for_each_stmt, routes,
};
use crate::plan::{Outcome, Step};
use crate::products::{Access, Facts, Known, Side, Site, sites};
use crate::schedule::analysis::as_store;
use crate::schedule::on_host;

/// After so many changes, what is left of a nest stays in its loops.
const MOST_CHANGES: usize = 64;

#[derive(Default)]
pub struct Extraction {
    pub steps: Vec<Step>,
    /// The buffers that the steps allocate.
    pub scratch: Vec<BufferId>,
    pub products: usize,
    pub outlines: Vec<Outline>,
}

impl Extraction {
    pub fn of(func: &mut Func, known: &Known, mut work: Block, unallocated: &[Stmt]) -> Self {
        let (mut extraction, mut parts) = (Self::default(), Vec::new());
        for _ in 0..MOST_CHANGES {
            let facts = Facts::new(known, &work);
            let found = sites(func, &facts, &work);
            let mut extractor =
                Extractor { func, facts: &facts, work: &work, unallocated, done: &mut extraction };
            let Some(rest) = found.iter().find_map(|site| extractor.advance(site)) else { break };
            work = rest;
            if extraction.products > parts.len() {
                parts.push(std::mem::take(&mut extraction.steps));
            }
        }
        parts.push(std::mem::take(&mut extraction.steps));
        extraction.steps = order::by_lifetimes(parts, &work);
        extraction.steps.extend((!work.is_empty()).then(|| nest(work)));
        extraction
    }
}

struct Extractor<'a> {
    func: &'a mut Func,
    facts: &'a Facts<'a>,
    work: &'a [Stmt],
    unallocated: &'a [Stmt],
    done: &'a mut Extraction,
}

impl Extractor<'_> {
    /// Takes out the site, or something that must come before it. Returns the rest of the nest.
    fn advance(&mut self, site: &Site) -> Option<Block> {
        let levels = operands::levels(site)?;
        if let Some(buffer) = self.entangled(site) {
            let hoisted = hoist(self.func, self.work, &site.route, buffer);
            self.done.scratch.extend(hoisted.alloc.as_ref().and_then(Stmt::allocated));
            self.done.steps.extend(hoisted.alloc.map(Step::Host));
            self.done.steps.extend((!hoisted.producer.is_empty()).then(|| nest(hoisted.producer)));
            return Some(hoisted.rest);
        }

        let (mut steps, mut conditions) = (Vec::new(), site.conditions.clone());
        let [a, b] = &site.form.sides;
        let (a, b) = (
            self.factor(site, a, &levels, &mut steps)?,
            self.factor(site, b, &levels, &mut steps)?,
        );
        let (out, outcome, rest) = if let Some(target) = &site.target {
            (target.clone(), Outcome::Add, without(self.work, &site.route))
        } else if let Some((store, out)) = self.sole_store(site) {
            let arms = (0..store.depth()).filter_map(|depth| match store.at(depth) {
                Stmt::If(branch) => Some((branch.condition, store.turns[depth].side == 0)),
                _ => None,
            });
            conditions = arms.collect();
            (out, Outcome::Replace, without(self.work, &store))
        } else {
            let kept = reshape::kept_levels(site, &levels[..site.route.loops().count()]);
            let sums = self.scratch("sums", site, &kept, &mut steps);
            let vars: Vec<_> = kept.into_iter().map(|(var, _)| var).collect();
            let rest = replace_fold(self.func, self.work, site, sums, &vars)?;
            (Access::at(sums, &vars), Outcome::Replace, rest)
        };
        let product = on_host(self.func, &mut steps, |host| {
            operands::product(host, site, &levels, [a, b, out], outcome)
        });
        steps.push(Step::Product(Box::new(product)));
        for (condition, holds) in conditions.into_iter().rev() {
            let arms = if holds { [steps, Vec::new()] } else { [Vec::new(), steps] };
            steps = vec![Step::If { condition, arms }];
        }
        self.done.steps.extend(steps);
        self.done.products += 1;
        let (ty, loops) = (self.func[site.term].ty, site.form.loops.clone());
        self.done.outlines.push(Outline { ty, levels, loops });
        Some(rest)
    }

    /// A buffer of the site's that the nest still allocates, or fills before the site.
    fn entangled(&self, site: &Site) -> Option<BufferId> {
        let in_nest = |test: &dyn Fn(&Stmt) -> bool| self.work.iter().any(|stmt| stmt.any(test));
        let is_allocated = |buffer| in_nest(&|stmt| stmt.allocated() == Some(buffer));
        let is_unready = |&buffer: &BufferId| {
            is_allocated(buffer) || self.work.iter().any(|stmt| writes(stmt, buffer))
        };
        // Other additions may come in any order.
        let target = site.target.as_ref().map(|target| target.buffer).filter(|&buffer| {
            is_allocated(buffer)
                || in_nest(&|it| {
                    as_store(it).is_some_and(|it| it.buffer == buffer && it.write != Write::Add)
                })
        });
        let reads = site.reads(self.func, self.facts)?.into_iter().filter(is_unready);
        let is_private = |buffer: BufferId| {
            let inside = |stmt: &Stmt| stmt.as_loop().is_some() || matches!(stmt, Stmt::If(_));
            site.earlier
                .iter()
                .any(|it| inside(it.stmt) && it.stmt.any(|it| it.allocated() == Some(buffer)))
        };
        reads.filter(|&buffer| !is_private(buffer)).chain(target).next()
    }

    fn scratch(
        &mut self,
        name: &str,
        site: &Site,
        levels: &[(Value, Extent)],
        steps: &mut Vec<Step>,
    ) -> BufferId {
        let shape = levels.iter().map(|&(_, extent)| extent).collect();
        let buffer = on_host(self.func, steps, |host| {
            let buffer = host.local(name, host.func[site.term].ty, shape);
            host.alloc(buffer, false);
            buffer
        });
        self.done.scratch.push(buffer);
        buffer
    }

    /// Where the primitive reads a side, after `steps` have computed it if they must.
    fn factor(
        &mut self,
        site: &Site,
        side: &Side,
        levels: &[(Value, Extent)],
        steps: &mut Vec<Step>,
    ) -> Option<Access> {
        if let Some(access) = &side.access {
            return Some(access.clone());
        }
        let (slice, mut vars) =
            (site.slice(self.func, self.facts, &side.factors)?, side.vars.clone());
        slice.order(self.facts, &mut vars);
        let level = |var: &Value| levels.iter().copied().find(|(own, _)| own == var);
        let levels: Vec<_> = vars.iter().filter_map(level).collect();
        let buffer = self.scratch("factor", site, &levels, steps);
        let mut builder = Builder::new(self.func);
        slice.under(&mut builder, &levels, &mut |builder, renaming| {
            let index = vars.iter().map(|&var| renaming.get(var)).collect();
            let value = builder.combine(Prim::Mul, side.factors.iter().map(|&it| renaming.get(it)));
            builder.store(buffer, index, value.unwrap_or(site.term), Write::Once);
        });
        steps.push(nest(builder.take()));
        Some(Access::at(buffer, &vars))
    }

    /// The store that is all there is to do with a fold's result, and where it goes.
    fn sole_store<'s>(&mut self, site: &Site<'s>) -> Option<(Route<'s>, Access)> {
        let (result, work) = (site.result?, site.route.blocks[0]);
        let (mut uses, mut own) = (0, HashSet::new());
        for_each_stmt(work, &mut |stmt| {
            stmt.operands(|value| uses += usize::from(value == result));
            own.extend(stmt.allocated());
        });
        let is_it = |stmt: &Stmt| {
            as_store(stmt).is_some_and(|it| it.write == Write::Once && it.value == result)
        };
        let route = routes(work, is_it).pop().filter(|_| uses == 1 && site.scales.is_empty())?;
        let store = route.store().filter(|store| !own.contains(&store.buffer))?;
        let is_plain = |stmt: &Stmt| match stmt {
            Stmt::For(each) => site.form.sides.iter().any(|side| side.vars.contains(&each.var)),
            Stmt::If(branch) => self.facts.is_host(branch.condition),
            _ => false,
        };
        if !route.enclosing().all(is_plain) {
            return None;
        }
        let access = Access::new(self.func, self.facts, store.buffer, &store.index)?;
        let access = operands::destination(self.func, site, access, self.unallocated)?;
        Some((route, access))
    }
}

/// The nest without the statement at the end of `route`.
fn without(work: &[Stmt], route: &Route) -> Block {
    let mut rest = work.to_vec();
    block_at(&mut rest, route.way_in()).remove(route.turns[route.depth()].at);
    without_dead_code(&rest)
}

/// The nest with a site's fold taken from `sums`, at the loop variables `vars`.
pub fn replace_fold(
    func: &mut Func,
    work: &[Stmt],
    site: &Site,
    sums: BufferId,
    vars: &[Value],
) -> Option<Block> {
    let (result, at) = (site.result?, site.route.turns[site.route.depth()].at);
    let mut builder = Builder::new(func);
    let sum = builder.load(sums, vars.to_vec());
    site.scales.iter().fold(sum, |sum, &(prim, scale)| builder.prim(prim, [sum, scale]));
    let mut loading = builder.take();
    if let Some(Stmt::Let(last, Expr::Load(..) | Expr::Prim(..))) = loading.last_mut() {
        *last = result;
    }
    let mut rest = work.to_vec();
    let block = block_at(&mut rest, site.route.way_in());
    if let Stmt::For(each) = &mut block[at] {
        each.folds.retain(|fold| fold.result != result);
    }
    block.splice(at + 1..at + 1, loading);
    Some(without_dead_code(&rest))
}

/// Only what checks, or stores to a buffer that outlives the nest.
pub fn without_dead_code(work: &[Stmt]) -> Block {
    let (mut needs, mut own) = (Needs::default().with_checks(), HashSet::new());
    for_each_stmt(work, &mut |stmt| {
        own.extend(stmt.allocated());
        needs.buffers.extend(stmt.written().filter(|buffer| !own.contains(buffer)));
    });
    needs.slice(work)
}
