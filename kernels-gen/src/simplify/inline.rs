//! Fusion of a producer into its consumers: a load becomes the computation that was stored.

use std::collections::HashMap;

use super::{Definitions, free_locals};
use crate::ir::{
    Block, BufferId, Expr, Func, Needs, Prim, Renaming, Repeat, Role, Route, Stmt, Turn, Value,
    Write, any_stmt, block_at, routes,
};
use crate::products::is_read_through_windows;
use crate::schedule::analysis::{as_store, cost};

/// An element of at most this cost is computed wherever it is read.
const CHEAP: usize = 8;
/// An element of at most this cost is computed a second time rather than stored and loaded.
/// A row's own buffer stays in the cache, and is worth more.
const REPEATABLE: usize = 24;
const REPEATABLE_IN_ROW: usize = 12;

/// Replaces all loads of one local buffer, if any is worth it.
pub fn inline_one(func: &mut Func) -> bool {
    let mut candidates = free_locals(func).into_iter().rev().filter(|&(_, zeroed)| !zeroed);
    let Some((buffer, mut edits)) = candidates.find_map(|(buffer, _)| {
        Some((buffer, plan(func, buffer).filter(|_| !is_read_through_windows(func, buffer))?))
    }) else {
        return false;
    };
    // Each edit moves the statements after it, so the rest are planned again.
    let mut remaining = edits.len();
    while let Some(edit) = edits.pop() {
        edit.apply(func);
        remaining -= 1;
        edits = if remaining > 0 { plan(func, buffer).unwrap_or_default() } else { Vec::new() };
    }
    true
}

/// How one load is replaced.
struct Edit {
    load: Vec<Turn>,
    /// What each of the producer's loop variables is at the load.
    positions: HashMap<Value, Value>,
    /// The producer's statements, each part with how deep on the way to the load it goes.
    parts: Vec<(usize, Block)>,
    value: Value,
    /// The producer, if its checks move with it and it must go.
    moved: Option<Vec<Turn>>,
}

fn plan(func: &Func, buffer: BufferId) -> Option<Vec<Edit>> {
    let definitions = Definitions::of(func);
    let scope = routes(&func.body, |stmt| stmt.allocated() == Some(buffer)).first()?.depth();
    let stores = routes(&func.body, |stmt| stmt.written() == Some(buffer));
    let loads = routes(&func.body, |stmt| stmt.read() == Some(buffer));
    let is_plain = |route: &Route| {
        route.store().is_some_and(|store| store.write == Write::Once)
            && !route.from(scope).is_conditional()
    };
    if loads.is_empty() || !stores.iter().all(is_plain) {
        return None;
    }
    let mut sources = Vec::new();
    for load in &loads {
        let Stmt::Let(_, Expr::Load(_, index)) = load.end() else { return None };
        let mut matching = Vec::new();
        for (at, store) in stores.iter().enumerate() {
            matching.extend(
                positions(func, &definitions, &store.from(scope), index)?
                    .map(|positions| (at, positions)),
            );
        }
        sources.push(matching.pop().filter(|_| matching.is_empty())?);
    }
    let readers = |store: usize| sources.iter().filter(|(source, _)| *source == store).count();
    let edit = |(load, (store, positions)): (&Route, &(usize, HashMap<Value, Value>))| {
        let site = Site {
            scope,
            producer: &stores[*store],
            load,
            positions,
            is_only_reader: readers(*store) == 1,
        };
        site.edit(func)
    };
    loads.iter().zip(&sources).map(edit).collect()
}

/// What the producer's loop variables are where it stores at `index`: `Some(None)` if it never
/// does, and `None` if that cannot be told.
fn positions(
    func: &Func,
    definitions: &Definitions,
    producer: &Route,
    index: &[Value],
) -> Option<Option<HashMap<Value, Value>>> {
    let store = producer.store()?;
    let mut positions = HashMap::new();
    for (axis, (&stored, &loaded)) in store.index.iter().zip(index).enumerate() {
        if producer
            .loops()
            .any(|each| definitions.covers(each, &func[store.buffer].shape, &store.index, axis))
        {
            positions.insert(stored, loaded);
        } else if definitions.literal(stored)? != definitions.literal(loaded)? {
            return Some(None);
        }
    }
    (positions.len() == producer.depth()).then_some(Some(positions))
}

struct Site<'a> {
    /// The depth of the block that allocates the buffer.
    scope: usize,
    producer: &'a Route<'a>,
    load: &'a Route<'a>,
    positions: &'a HashMap<Value, Value>,
    is_only_reader: bool,
}

impl Site<'_> {
    fn edit(&self, func: &Func) -> Option<Edit> {
        let (producer, store) = (self.producer.from(self.scope), self.producer.store()?);
        let slices = producer.slice(&mut Needs::of([store.value]).with_checks());
        let all = slices.concat();
        let has_checks = all.iter().any(Stmt::has_check);
        let has_loops = all.iter().any(|stmt| stmt.has_loop() || stmt.has_write());
        let element_cost = slices.last().map_or(0, |slice| cost(slice));
        let mut edit = Edit {
            load: self.load.turns.clone(),
            positions: self.positions.clone(),
            parts: Vec::new(),
            value: store.value,
            moved: None,
        };
        let states = self.producer.open_states();
        if self.is_overwritten(&all, &states) {
            return None;
        }
        // What is laid out ahead of a loop's many steps stays so.
        let is_prepared = self.load.from(self.scope).repeats().next().is_some()
            && any_stmt(&all, &mut |stmt| stmt.read().is_some_and(|it| !states.contains(&it)));
        if !has_checks && !has_loops && !is_prepared && cost(&all) <= CHEAP {
            edit.parts.push((self.load.depth(), all));
            return Some(edit);
        }

        // Otherwise no part may run more often than it did.
        let is_repeated = producer.depth() > 0 && self.stays_alive(func, &producer);
        let repeatable = if self.scope == 0 { REPEATABLE } else { REPEATABLE_IN_ROW };
        if !self.is_only_reader || is_repeated && (has_loops || element_cost > repeatable) {
            return None;
        }
        let (mut depth, mut bound) = (self.scope, Vec::new());
        for (each, slice) in producer.loops().zip(slices.into_iter().skip(1)) {
            let position = self.positions[&each.var];
            depth = depth.max(
                1 + (self.scope..self.load.depth())
                    .find(|&at| self.loop_var(at) == Some(position))?,
            );
            bound.push(position);
            let is_light = slice.is_empty()
                || !is_prepared && !slice.iter().any(Stmt::has_loop) && cost(&slice) <= CHEAP;
            let mut around = (self.scope..depth).filter_map(|at| self.loop_var(at));
            if !is_light && !around.all(|var| bound.contains(&var)) {
                return None;
            }
            // A reduction would end the grid here, and leave few rows to a far larger consumer.
            if self.scope == 0 && (1..nesting(self.load.blocks[depth])).contains(&nesting(&slice)) {
                return None;
            }
            edit.parts.push((depth, slice));
        }
        if has_checks {
            edit.moved = Some(self.whole_move(&producer)?);
        }
        Some(edit)
    }

    fn loop_var(&self, depth: usize) -> Option<Value> {
        let stmt = self.load.at(depth);
        let is_setup = stmt.as_repeat().is_some() && self.load.turns[depth].side == Repeat::SETUP;
        stmt.counter().filter(|_| !is_setup).map(|(var, _)| var)
    }

    /// Whether one of the open `states` that `work` reads may change on the way to the load.
    fn is_overwritten(&self, work: &[Stmt], states: &[BufferId]) -> bool {
        let [from, to] = [self.producer, self.load].map(|route| route.turns[self.scope].at);
        states.iter().any(|&state| {
            let between = &self.load.blocks[self.scope][from..=to];
            work.iter().any(|stmt| stmt.reads_any(&[state]))
                && any_stmt(between, &mut |stmt| stmt.written() == Some(state))
        })
    }

    /// Whether the producer's loops have results that inlining cannot take away.
    fn stays_alive(&self, func: &Func, producer: &Route) -> bool {
        producer.loops().any(|each| !each.folds.is_empty())
            || producer.at(0).any(|stmt| {
                as_store(stmt).is_some_and(|it| {
                    it.write != Write::Once || func[it.buffer].role != Role::Local
                })
            })
    }

    /// The way to the producer, if the load reaches each of its positions and it does nothing else.
    fn whole_move(&self, producer: &Route) -> Option<Vec<Turn>> {
        let load = self.load.from(self.scope);
        let ranges_agree = producer.loops().all(|own| {
            load.loops()
                .any(|other| other.var == self.positions[&own.var] && other.range == own.range)
        });
        let (mut writes, mut checks) = (0, 0);
        producer.at(0).walk(|stmt| {
            writes += usize::from(stmt.written().is_some());
            checks += usize::from(matches!(stmt, Stmt::Check(_)));
        });
        let before_store = |depth: usize| producer.blocks[depth][..producer.turns[depth].at].iter();
        (1..=producer.depth()).flat_map(before_store).for_each(|stmt| {
            stmt.walk(|stmt| checks -= usize::from(matches!(stmt, Stmt::Check(_))))
        });
        let is_alone =
            writes == 1 && checks == 0 && producer.loops().all(|each| each.folds.is_empty());
        (ranges_agree && is_alone && !load.is_conditional() && load.depth() == producer.depth())
            .then(|| self.producer.turns[..=self.scope].to_vec())
    }
}

/// How many loops stand around the innermost statement.
fn nesting(block: &[Stmt]) -> usize {
    let own = |stmt: &Stmt| usize::from(stmt.as_loop().is_some());
    let depths =
        block.iter().flat_map(|stmt| stmt.blocks().iter().map(move |it| own(stmt) + nesting(it)));
    depths.max().unwrap_or(0)
}

impl Edit {
    fn apply(self, func: &mut Func) {
        let mut renaming = Renaming { values: self.positions, ..Renaming::default() };
        let parts: Vec<_> =
            self.parts.iter().map(|(depth, part)| (*depth, renaming.block(func, part))).collect();
        let mut turns = self.load;
        let last = turns.len() - 1;
        if let Stmt::Let(_, expr) = &mut block_at(&mut func.body, &turns[..last])[turns[last].at] {
            // A cast to the same type is a copy.
            *expr = Expr::Prim(Prim::Cast, vec![renaming.get(self.value)]);
        }
        for (depth, part) in parts {
            let at = turns[depth].at;
            turns[depth].at += part.len();
            block_at(&mut func.body, &turns[..depth]).splice(at..at, part);
        }
        if let Some([way_in @ .., producer]) = self.moved.as_deref() {
            block_at(&mut func.body, way_in).remove(producer.at);
        }
    }
}
