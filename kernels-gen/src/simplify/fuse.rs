//! Joins loops over the same range, and branches on the same condition, that are independent, or where
//! the second only reads what the same iteration of the first stored.

use std::collections::{HashMap, HashSet};

use crate::ir::{
    Block, BufferId, Expr, Func, Prim, Range, Stmt, Store, Value, Write, any_stmt, for_each_stmt,
    for_each_stmt_mut,
};
use crate::schedule::analysis::{Variation, access, as_store, cost};

pub fn siblings(func: &mut Func) -> bool {
    fuse(&mut func.body, true, &[])
}

/// Joins the branches of a block and of those inside it, and leaves the loops.
pub fn branches(block: &mut Block) {
    while fuse_first(
        block,
        &[],
        |a, b| matches!((a, b), (Stmt::If(a), Stmt::If(b)) if a.condition == b.condition),
    ) {}
    block.iter_mut().flat_map(Stmt::blocks_mut).for_each(branches);
}

fn fuse(block: &mut Block, is_top: bool, states: &[BufferId]) -> bool {
    let mut changed = false;
    while fuse_first(block, states, |a, b| are_alike(a, b, is_top)) {
        changed = true;
    }
    for stmt in block {
        let is_top = is_top && matches!(stmt, Stmt::If(_));
        let states = [states, stmt.as_repeat().map_or(&[], |repeat| &repeat.states)].concat();
        for inner in stmt.blocks_mut() {
            changed |= fuse(inner, is_top, &states);
        }
    }
    changed
}

fn are_alike(a: &Stmt, b: &Stmt, is_top: bool) -> bool {
    match (a, b) {
        (Stmt::If(a), Stmt::If(b)) => a.condition == b.condition,
        // Kernels are joined only where neither loses any of its parallelism.
        (Stmt::For(first), Stmt::For(second)) => {
            first.range == second.range
                && !loses_lanes(a, b)
                && !loses_lanes(b, a)
                && (!is_top || grid(a) == grid(b) && !stands_alone(a) && !stands_alone(b))
        }
        _ => false,
    }
}

/// Whether `flat` has costly work in its innermost loop, where `other` has a loop that only some
/// positions run. Joined, the lanes would go to that loop, and the work of all positions be scalar.
fn loses_lanes(flat: &Stmt, other: &Stmt) -> bool {
    let (Some(flat), Some(other)) = (flat.as_loop(), other.as_loop()) else { return false };
    let variation = Variation::new(&other.body, other.var);
    let is_rare =
        |stmt: &Stmt| matches!(stmt, Stmt::If(branch) if variation.varies(branch.condition));
    let mut inner = other.body.iter().filter(|stmt| stmt.has_loop()).peekable();
    inner.peek().is_some()
        && inner.all(is_rare)
        && !flat.body.iter().any(Stmt::has_loop)
        && cost(&flat.body) >= Prim::Exp.cost()
}

/// The ranges of the outer loops that only repeat one inner loop, or hold the innermost work.
pub fn grid(stmt: &Stmt) -> Vec<Range> {
    let Some(each) = stmt.as_loop().filter(|each| each.folds.is_empty()) else { return Vec::new() };
    let mut inner = each.body.iter().filter(|stmt| stmt.has_loop() || stmt.has_write());
    let rest =
        if let (Some(only), None) = (inner.next(), inner.next()) { grid(only) } else { Vec::new() };
    [each.range].into_iter().chain(rest).collect()
}

/// A scatter has its own ways to run in parallel, and a plain copy may never have to run.
pub fn stands_alone(stmt: &Stmt) -> bool {
    let (mut loads, mut stores, mut others) = (Vec::new(), Vec::new(), 0);
    stmt.walk(|stmt| match stmt {
        Stmt::Let(value, Expr::Load(_, index)) => loads.push((*value, index)),
        Stmt::Store(store) => stores.push(store),
        Stmt::For(each) if each.folds.is_empty() => {}
        _ => others += 1,
    });
    let is_copy = match (&loads[..], &stores[..]) {
        (&[(value, index)], &[store]) => store.value == value && store.index == *index,
        _ => false,
    };
    is_copy && others == 0 || stores.iter().any(|store| store.write != Write::Once)
}

/// The loads of `second` that get what the same iteration of `first` stores, with the stored values.
fn handed_over(first: &Stmt, second: &Stmt, states: &[BufferId]) -> HashMap<Value, Value> {
    let mut handed = HashMap::new();
    let (Some(producer), Some(consumer)) = (first.as_loop(), second.as_loop()) else {
        return handed;
    };
    let stores = producer.body.iter().filter_map(as_store);
    // The state of a loop may be stored again, by either of them.
    let is_final = |store: &Store| {
        let mut others = Vec::new();
        for stmt in [first, second] {
            stmt.walk(|stmt| others.extend(stmt.written().and(access(stmt))));
        }
        !states.contains(&store.buffer)
            || others.iter().filter(|it| it.0 == store.buffer).count() == 1
    };
    for store in stores.filter(|store| {
        store.write == Write::Once && store.index.contains(&producer.var) && is_final(store)
    }) {
        let wanted = store
            .index
            .iter()
            .map(|&position| if position == producer.var { consumer.var } else { position });
        second.walk(|stmt| match stmt {
            Stmt::Let(value, Expr::Load(buffer, index))
                if *buffer == store.buffer && wanted.clone().eq(index.iter().copied()) =>
            {
                handed.insert(*value, store.value);
            }
            _ => {}
        });
    }
    handed
}

/// Whether each iteration of the loops at the two ends of `span` has elements of `state` to itself,
/// and nothing between them uses it. Then the second may overwrite what the first has read.
fn keep_apart(span: &[Stmt], state: BufferId) -> bool {
    let [Stmt::For(first), between @ .., Stmt::For(second)] = span else { return false };
    let mut uses = Vec::new();
    for each in [first, second] {
        for_each_stmt(&each.body, &mut |stmt| {
            uses.extend(access(stmt).filter(|it| it.0 == state).map(|(_, index)| (each.var, index)))
        });
    }
    let rank = uses.first().map_or(0, |(_, index)| index.len());
    (0..rank).any(|axis| uses.iter().all(|(var, index)| index[axis] == *var))
        && !any_stmt(between, &mut |stmt| access(stmt).is_some_and(|it| it.0 == state))
}

/// Joins the first pair that can be. What lies between goes before or after them.
fn fuse_first(
    block: &mut Block,
    states: &[BufferId],
    alike: impl Fn(&Stmt, &Stmt) -> bool,
) -> bool {
    for first in 0..block.len() {
        let is_partner = |stmt: &Stmt| alike(&block[first], stmt);
        if block[first].blocks().is_empty() || !block[first + 1..].iter().any(is_partner) {
            continue;
        }
        let mut after = Dependants::default();
        after.add(&block[first]);
        let mut must_follow = Vec::new();
        for second in first + 1..block.len() {
            let handed = if is_partner(&block[second]) {
                Some(handed_over(&block[first], &block[second], states))
            } else {
                None
            };
            // An element that something between them writes again is not the one that was stored.
            let is_rewritten = |buffer| {
                block[first + 1..second]
                    .iter()
                    .any(|stmt| stmt.any(|stmt| stmt.written() == Some(buffer)))
            };
            let is_handed = |stmt: &Stmt| match (stmt, &handed) {
                (Stmt::Let(value, Expr::Load(buffer, _)), Some(handed)) => {
                    handed.contains_key(value) && !is_rewritten(*buffer)
                }
                _ => false,
            };
            let is_in_place = |stmt: &Stmt| {
                let state = stmt.written().filter(|buffer| states.contains(buffer));
                let mut is_early = true;
                stmt.operands(|value| is_early &= !after.values.contains(&value));
                is_early && state.is_some_and(|state| keep_apart(&block[first..=second], state))
            };
            let is_excused = |stmt: &Stmt| is_handed(stmt) || is_in_place(stmt);
            if let Some(handed) =
                handed.as_ref().filter(|_| !after.includes(&block[second], is_excused))
            {
                let mut span: Block = block.drain(first..=second).collect();
                let joined = join(span.remove(0), span.remove(span.len() - 1), handed);
                let (late, early): (Vec<_>, Vec<_>) =
                    span.into_iter().zip(must_follow).partition(|(_, follows)| *follows);
                let ordered = early.into_iter().chain([(joined, false)]).chain(late);
                block.splice(first..first, ordered.map(|(stmt, _)| stmt));
                return true;
            }
            must_follow.push(after.follow(&block[second]));
        }
    }
    false
}

/// What a set of statements makes.
#[derive(Default)]
pub struct Dependants {
    values: HashSet<Value>,
    /// With whether all writes to it are additions, which may come in any order.
    buffers: Vec<(BufferId, bool)>,
    /// What they read, which only the state of a loop may overwrite.
    read: HashSet<BufferId>,
    /// Whether there is a check or a size among them on which anything later may rely.
    has_check: bool,
    /// Whether any of them holds a check, which may have been taken out of a later loop.
    guards_accesses: bool,
}

fn is_addition(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Store(store) if store.write == Write::Add)
}

impl Dependants {
    pub fn add(&mut self, stmt: &Stmt) {
        stmt.results(|value| _ = self.values.insert(value));
        self.has_check |= matches!(stmt, Stmt::Bind { .. } | Stmt::Intrinsic(_));
        self.guards_accesses |= stmt.has_check();
        stmt.walk(|stmt| {
            self.read.extend(stmt.read());
            self.buffers.extend(
                stmt.written().or(stmt.allocated()).map(|buffer| (buffer, is_addition(stmt))),
            )
        });
    }

    /// Adds `stmt` if it depends on them, and says whether it does.
    pub fn follow(&mut self, stmt: &Stmt) -> bool {
        let depends = self.includes(stmt, |_| false)
            || self.guards_accesses && stmt.any(|stmt| access(stmt).is_some());
        if depends {
            self.add(stmt);
            self.has_check |= stmt.has_check();
        }
        depends
    }

    pub fn includes(&self, stmt: &Stmt, is_excused: impl Fn(&Stmt) -> bool) -> bool {
        self.has_check
            || stmt.any(|stmt| {
                let mut depends = self.buffers.iter().any(|&(buffer, only_added)| {
                    stmt.read() == Some(buffer)
                        || stmt.written() == Some(buffer) && !(only_added && is_addition(stmt))
                });
                depends |= stmt.written().is_some_and(|buffer| self.read.contains(&buffer));
                stmt.operands(|value| depends |= self.values.contains(&value));
                depends && !is_excused(stmt)
            })
    }
}

fn join(mut first: Stmt, mut second: Stmt, handed: &HashMap<Value, Value>) -> Stmt {
    if let (Some(kept), Some(dropped)) =
        (first.as_loop().map(|each| each.var), second.as_loop().map(|each| each.var))
    {
        for_each_stmt_mut(std::slice::from_mut(&mut second), &mut |stmt| {
            stmt.operands_mut(|value| *value = if *value == dropped { kept } else { *value });
            if let Stmt::Let(value, expr) = stmt
                && let Some(&stored) = handed.get(value)
            {
                *expr = Expr::Prim(Prim::Cast, vec![stored]);
            }
        });
    }
    first
        .blocks_mut()
        .iter_mut()
        .zip(second.blocks_mut())
        .for_each(|(kept, added)| kept.append(added));
    match (&mut first, second) {
        (Stmt::For(kept), Stmt::For(added)) => kept.folds.extend(added.folds),
        (Stmt::If(kept), Stmt::If(added)) => kept.merges.extend(added.merges),
        _ => {}
    }
    first
}
