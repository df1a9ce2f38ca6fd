//! Moves work into the only branch that needs it. This undoes value numbering's speculation where
//! it does not pay, and leaves a gradient that nobody asked for uncomputed.

use std::collections::{HashMap, HashSet};

use super::fuse;
use crate::ir::{Block, Branch, BufferId, Expr, Merge, Prim, Stmt, Value};
use crate::schedule::analysis::cost;

/// A select that would skip at least this much becomes a branch.
const WORTH_A_BRANCH: usize = 14;

/// Where a value is needed, among the statements after it in its block.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Arm { at: usize, side: usize },
    Always,
}

/// `yielded` is what the enclosing statement takes from the block.
pub fn sink(block: &mut Block, yielded: &[Value]) {
    sink_among(block, yielded, &[]);
}

/// A load of one of the open `states` stays where it is.
fn sink_among(block: &mut Block, yielded: &[Value], states: &[BufferId]) {
    fuse::branches(block);
    let mut own = HashSet::new();
    block.iter().for_each(|stmt| stmt.results(|value| _ = own.insert(value)));
    // Only a condition from outside the block is likely to be the same in all lanes.
    let selects: Vec<_> = (0..block.len())
        .filter(|&at| select(&block[at]).is_some_and(|branch| !own.contains(&branch.condition)))
        .collect();
    let homes = find_homes(block, yielded, &selects, states);
    let skipped = |select: usize| -> usize {
        let is_in_arm = |home: &Need| matches!(home, Need::Arm { at, .. } if *at == select);
        block
            .iter()
            .zip(&homes)
            .filter(|(_, home)| is_in_arm(home))
            .map(|(stmt, _)| cost(std::slice::from_ref(stmt)))
            .sum()
    };
    let branches: Vec<_> =
        selects.into_iter().filter(|&at| skipped(at) >= WORTH_A_BRANCH).collect();
    for at in branches {
        block[at] = select(&block[at]).map_or_else(|| block[at].clone(), Stmt::If);
    }

    let homes = find_homes(block, yielded, &[], states);
    let mut slots: Vec<_> = std::mem::take(block).into_iter().map(Some).collect();
    for (from, home) in homes.into_iter().enumerate().rev() {
        if let Need::Arm { at, side } = home
            && let (Some(stmt), Some(branch)) = (slots[from].take(), &mut slots[at])
        {
            branch.blocks_mut()[side].insert(0, stmt);
        }
    }
    block.extend(slots.into_iter().flatten());

    for stmt in block {
        match stmt {
            Stmt::For(each) => {
                let terms: Vec<_> = each.folds.iter().map(|fold| fold.term).collect();
                sink_among(&mut each.body, &terms, states);
            }
            Stmt::Repeat(repeat) => {
                let [setup, step] = &mut repeat.blocks;
                sink_among(setup, &[], states);
                sink_among(step, repeat.stop.as_slice(), &[states, &repeat.states].concat());
            }
            Stmt::If(Branch { arms, merges, .. }) => {
                for (side, arm) in arms.iter_mut().enumerate() {
                    let merged: Vec<_> = merges.iter().map(|merge| merge.from[side]).collect();
                    sink_among(arm, &merged, states);
                }
            }
            _ => {}
        }
    }
}

/// A select, as a branch with empty arms.
fn select(stmt: &Stmt) -> Option<Branch> {
    let Stmt::Let(result, Expr::Prim(Prim::Select, operands)) = stmt else { return None };
    let merges = vec![Merge { result: *result, from: [operands[1], operands[2]] }];
    Some(Branch { condition: operands[0], arms: [Vec::new(), Vec::new()], merges })
}

/// Where each statement belongs, if those at `selects` were branches too.
fn find_homes(
    block: &[Stmt],
    yielded: &[Value],
    selects: &[usize],
    states: &[BufferId],
) -> Vec<Need> {
    let mut needs: HashMap<Value, Need> =
        yielded.iter().map(|&value| (value, Need::Always)).collect();
    let mut homes = vec![Need::Always; block.len()];
    for (at, stmt) in block.iter().enumerate().rev() {
        let mut wanted = Vec::new();
        stmt.results(|value| wanted.extend(needs.get(&value)));
        let is_movable = !stmt.has_write()
            && !stmt.has_check()
            && !stmt.reads_any(states)
            && !matches!(stmt, Stmt::Let(_, Expr::Literal(_) | Expr::Query(_)));
        if let [first, rest @ ..] = &wanted[..]
            && is_movable
            && rest.iter().all(|other| other == first)
        {
            homes[at] = *first;
        }
        let mut note = |value: Value, need: Need| {
            needs
                .entry(value)
                .and_modify(|known| *known = if *known == need { need } else { Need::Always })
                .or_insert(need);
        };
        let as_branch = if selects.contains(&at) { select(stmt) } else { None };
        let branch = if let Stmt::If(branch) = stmt { Some(branch) } else { as_branch.as_ref() };
        match branch.filter(|_| homes[at] == Need::Always) {
            Some(branch) => {
                note(branch.condition, Need::Always);
                for (side, arm) in branch.arms.iter().enumerate() {
                    branch
                        .merges
                        .iter()
                        .for_each(|merge| note(merge.from[side], Need::Arm { at, side }));
                    arm.iter().for_each(|inner| {
                        inner.walk(|inner| {
                            inner.operands(|value| note(value, Need::Arm { at, side }))
                        })
                    });
                }
            }
            None => stmt.walk(|inner| inner.operands(|value| note(value, homes[at]))),
        }
    }
    homes
}
