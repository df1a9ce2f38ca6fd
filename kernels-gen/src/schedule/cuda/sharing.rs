//! Settles how threads share memory: where locals live, which stores are atomic, and the barriers.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::hold::move_to_register;
use super::kernel::{Access, At, Kernel, Length, Op, Owner, Place, Store, any_op, for_each_op_mut};
use super::uses::{Use, Uses, literal_count};
use crate::ir::{BufferId, Expr, Extent, Func, Range, Role, Value, Write};

/// The most elements of a local buffer that a thread keeps for itself.
const SMALL_LOCAL: i64 = 64;

/// Gives each local buffer that is left registers, or a slice of the block's arena.
pub fn place_locals(func: &Func, facts: &Facts, kernel: &mut Kernel) {
    let uses = Uses::new(facts, &kernel.body);
    for (&buffer, &in_sweep) in &uses.locals {
        let mut all = uses.of.get(&buffer).into_iter().flatten();
        let is_private =
            in_sweep || all.all(|found| found.write.is_none() || found.sweep.is_none());
        match literal_count(func[buffer].shape.iter().copied()) {
            Some(count @ 1..=SMALL_LOCAL) if is_private => {
                // Each thread of a team fills a copy of its own.
                for_each_op_mut(&mut kernel.body, &mut |op| {
                    let is_own = op.access().is_some_and(|(access, _)| access.buffer == buffer);
                    if let Op::Store(store) = op {
                        store.by_leader &= !is_own;
                    }
                });
                let register = kernel.new_register(buffer, Length::Fixed(count));
                let at = |access: &Access| At::Index(access.index.clone());
                move_to_register(&mut kernel.body, buffer, register, at);
            }
            _ => {
                kernel.scratch.insert(buffer, if in_sweep { Owner::Thread } else { Owner::Team });
            }
        }
    }
}

/// Makes the accumulations atomic that two threads may make to one element.
pub fn mark_atomics(facts: &Facts, kernel: &mut Kernel) {
    let uses = Uses::new(facts, &kernel.body);
    let mut contended = BTreeSet::new();
    for (&buffer, all) in &uses.of {
        let stores: Vec<_> = all.iter().filter(|found| found.write.is_some()).collect();
        if stores.iter().all(|store| store.write == Some(Write::Once)) {
            continue;
        }
        let owner = kernel.scratch.get(&buffer).copied();
        let is_part = kernel.partials.iter().any(|partial| partial.parts == buffer);
        let team_owns = owner.is_some()
            || is_part
            || kernel.grid.iter().all(|&(var, _)| separates(facts, var, &stores));
        let thread_owns = |store: &&Use| {
            let beside: Vec<_> =
                stores.iter().copied().filter(|other| other.sweep == store.sweep).collect();
            let mut vars = store.sweep.iter().flat_map(|site| &site.vars);
            // A sweep that stands for an empty grid has one iteration, and a variable of no loop.
            vars.all(|&var| facts.is_host(var) || separates(facts, var, &beside))
        };
        if owner != Some(Owner::Thread) && !(team_owns && stores.iter().all(thread_owns)) {
            contended.insert(buffer);
        }
    }
    for_each_op_mut(&mut kernel.body, &mut |op| {
        if let Op::Store(Store { place: Place::Memory(access), write, atomic, .. }) = op {
            *atomic = *write != Write::Once && contended.contains(&access.buffer);
        }
    });
}

/// Whether two values of `var` never lead `stores` to the same element.
fn separates(facts: &Facts, var: Value, stores: &[&Use]) -> bool {
    let first = &stores[0].access.index;
    let extents = |store: &Use| store.access.index.iter().map(|at| at.1).collect::<Vec<_>>();
    stores.iter().all(|store| extents(store) == extents(stores[0]))
        && (0..first.len()).any(|at| {
            facts.is_shift_of(first[at].0, var)
                && stores.iter().all(|store| store.access.index[at] == first[at])
        })
}

/// Notes which buffers change, and fences the stores that the team may read or repeat.
pub fn add_barriers(func: &Func, facts: &Facts, kernel: &mut Kernel) {
    let uses = Uses::new(facts, &kernel.body);
    let mut shared = BTreeSet::new();
    for (&buffer, all) in &uses.of {
        if all.iter().all(|found| found.write.is_none()) {
            continue;
        }
        let same_memory = updated_input(func, buffer);
        kernel.mutable.extend([buffer].into_iter().chain(same_memory));
        let is_read = all.iter().any(|found| found.write.is_none())
            || same_memory.is_some_and(|input| uses.of.contains_key(&input));
        let is_stored_again = kernel.states.contains(&buffer)
            || all.iter().any(|found| found.write != Some(Write::Once));
        let only_atomics = !any_op(&kernel.body, |op| match op {
            Op::Store(Store { place: Place::Memory(access), atomic, .. }) => {
                access.buffer == buffer && !atomic
            }
            _ => false,
        });
        // The leader meets its own stores in order, as do the threads of a sweep that runs once.
        let has_one_site = all.iter().all(|found| found.sweep == all[0].sweep)
            && all[0].sweep.as_ref().is_none_or(|site| !site.repeats);
        if is_read || (is_stored_again && !only_atomics && !has_one_site) {
            shared.insert(buffer);
        }
    }
    kernel.mutable.extend(kernel.scratch.keys());
    shared.retain(|buffer| kernel.scratch.get(buffer) != Some(&Owner::Thread));
    if kernel.has_teams() {
        fence(&mut kernel.body, &shared);
        // In lockstep, a team with no row would read locals and states that it never filled.
        let shares_locals =
            !kernel.states.is_empty() || kernel.scratch.values().any(|&owner| owner == Owner::Team);
        // Outside its sweeps it would also read what the team of the last row is overwriting.
        let mut changing = kernel.mutable.iter().filter_map(|it| uses.of.get(it)).flatten();
        let races = changing.any(|found| found.write.is_none() && found.sweep.is_none());
        kernel.lockstep = !kernel.has_checks()
            && !shares_locals
            && !races
            && keeps_step(facts, &kernel.body)
            && stays_in_range(facts, &kernel.body, false);
    }
}

/// The input whose memory an output may have taken over.
fn updated_input(func: &Func, output: BufferId) -> Option<BufferId> {
    let Role::Output(position) = func[output].role else { return None };
    let param = func.signature.outputs[position].updates?;
    func.buffer_ids().find(|&input| func[input].role == Role::Input(param))
}

fn fence(ops: &mut Vec<Op>, shared: &BTreeSet<BufferId>) {
    let writes = |op: &Op| match op {
        Op::Alloc { buffer, zeroed } => *zeroed && shared.contains(buffer),
        _ => op.access().is_some_and(|(at, write)| write.is_some() && shared.contains(&at.buffer)),
    };
    for mut op in std::mem::take(ops) {
        if matches!(op, Op::If { .. } | Op::For { .. }) {
            op.blocks_mut().into_iter().for_each(|inner| fence(inner, shared));
            ops.push(op);
        } else if any_op(std::slice::from_ref(&op), writes) {
            if !matches!(ops.last(), Some(Op::Sync)) {
                ops.push(Op::Sync);
            }
            ops.extend([op, Op::Sync]);
        } else {
            ops.push(op);
        }
    }
}

/// Whether every team meets the same barriers and shuffles, whatever its row.
fn keeps_step(facts: &Facts, ops: &[Op]) -> bool {
    let meets = |op: &Op| match op {
        Op::Sweep(sweep) => !sweep.folds.is_empty(),
        _ => matches!(op, Op::Sync),
    };
    ops.iter().all(|op| {
        let controls = match *op {
            Op::If { condition, .. } => vec![condition],
            // A team without a row might never reach its stop.
            Op::For { stop: Some(_), .. } => return false,
            Op::For { range: Range::Span(start, end), .. } => vec![start, end],
            Op::For { .. } => Vec::new(),
            _ => return true,
        };
        // A team without a row folds no terms, even where all rows have the same.
        let differs = |value| facts.varies_by_row(value) || facts.depends_on_fold(value);
        let parts = controls.into_iter().any(differs);
        let inner = op.blocks();
        inner.iter().all(|ops| if parts { !any_op(ops, meets) } else { keeps_step(facts, ops) })
    })
}

/// Whether a team without a row, whose sweeps are empty, only goes where that of the last row does.
/// Nothing vouches for any other position. `is_astray` is whether a fold has picked the way to `ops`.
fn stays_in_range(facts: &Facts, ops: &[Op], is_astray: bool) -> bool {
    let is_vouched = |value: Value| !is_astray && !facts.depends_on_fold(value);
    let is_safe = |&(position, extent): &(Value, Extent)| {
        is_vouched(position)
            || facts.is_inside(position, extent)
            || !is_astray && facts.is_winner(position)
    };
    ops.iter().all(|op| match op {
        Op::If { condition, arms, .. } => {
            arms.iter().all(|arm| stays_in_range(facts, arm, !is_vouched(*condition)))
        }
        &Op::For { range: Range::Span(start, end), .. }
            if !is_vouched(start) || !is_vouched(end) =>
        {
            false
        }
        Op::For { body, .. } => stays_in_range(facts, body, is_astray),
        Op::Let(_, Expr::Lookup(_, position)) => is_vouched(*position),
        Op::Load { place, .. } | Op::Store(Store { place, by_leader: false, .. }) => match place {
            Place::Memory(Access { index, .. }) | Place::Register(_, At::Index(index)) => {
                index.iter().all(is_safe)
            }
            Place::Register(_, At::Current) => true,
        },
        _ => true,
    })
}
