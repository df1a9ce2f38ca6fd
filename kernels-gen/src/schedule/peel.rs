//! Finds the grid of a kernel: its outer loops, down to where the work branches out.

use crate::ir::{Block, Branch, Extent, Loop, Range, Stmt, Value};
use crate::plan::Nest;

/// Moves outer loops of the body into the grid while there is one that holds all the work.
pub fn peel(nest: &mut Nest) {
    while let Some((each, body)) = outer_loop(&nest.body) {
        nest.grid.push(each);
        nest.body = body;
    }
}

/// The statement that does all of a block's work, and the scalar statements before it.
pub fn sole_work(block: &[Stmt]) -> Option<(&[Stmt], &Stmt)> {
    let (last, before) = block.split_last()?;
    before.iter().all(|stmt| !stmt.has_loop() && !stmt.has_write()).then_some((before, last))
}

/// The arm of a branch that only guards it.
pub fn guarded_arm(stmt: &Stmt) -> Option<(Value, usize, &Block)> {
    let Stmt::If(Branch { condition, arms, merges }) = stmt else { return None };
    let side = usize::from(arms[0].is_empty());
    (merges.is_empty() && arms[1 - side].is_empty()).then_some((*condition, side, &arms[side]))
}

/// The loop that can be outermost, and its body with all that stood around it moved inside.
fn outer_loop(block: &[Stmt]) -> Option<((Value, Extent), Block)> {
    let (before, work) = sole_work(block)?;
    let (each, inside) = match work {
        Stmt::For(Loop { var, range: Range::Over(extent), body, folds }) if folds.is_empty() => {
            ((*var, *extent), body.clone())
        }
        _ => {
            let (condition, side, arm) = guarded_arm(work)?;
            let (each, body) = outer_loop(arm)?;
            (each, vec![Stmt::If(Branch::one_sided(condition, side, body))])
        }
    };
    Some((each, before.iter().cloned().chain(inside).collect()))
}
