//! Which innermost loops run a vector at a time.

use std::collections::BTreeSet;

use super::Launch;
use crate::ir::{Expr, Extent, Func, Loop, Prim, Range, Stmt, Ty, Value, Write, for_each_stmt};
use crate::plan::Nest;
use crate::schedule::analysis::{Stride, Variation, access, as_store};
use crate::signature::AxisKind;

/// Rows of at most this many elements are loaded and stored by shuffles.
pub const LONGEST_ROW: i64 = 8;
/// What an access that goes lane by lane costs, against the arithmetic that vectors would save.
const SCATTERED_COST: usize = 6;

pub fn choose(func: &Func, block: &[Stmt], grid: &[(Value, Extent)]) -> BTreeSet<Value> {
    let mut lanes = BTreeSet::new();
    for each in innermost(block) {
        let is_grid = grid.iter().any(|&(var, _)| var == each.var);
        lanes.extend((!is_grid && pays(func, block, each)).then_some(each.var));
    }
    lanes
}

/// Whether the vector loops call a math function, whose polynomial is one long chain, and all run
/// over a piece or a tile. Loops with folds and short rows would lose more from twice the lanes.
pub fn has_long_chains(block: &[Stmt], lanes: &BTreeSet<Value>) -> bool {
    let mut loops = innermost(block);
    loops.retain(|each| lanes.contains(&each.var));
    loops.len() == lanes.len()
        && loops.iter().all(|each| each.folds.is_empty() && matches!(each.range, Range::Span(..)))
        && loops.iter().flat_map(|each| &each.body).any(|stmt| stmt.any(is_function))
}

pub fn is_function(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Let(_, Expr::Prim(prim, _)) if prim.cost() >= Prim::Exp.cost())
}

/// If the last loop of a pointwise nest strides through memory and another does not, moves that one last.
pub fn best_loop_last(func: &Func, nest: &Nest) -> Nest {
    let is_adjacent = |&(var, _): &(Value, Extent)| {
        let variation = Variation::new(&nest.body, var);
        let advances = |stmt: &Stmt| {
            as_store(stmt).is_some_and(|it| {
                variation.access_stride(func, it.buffer, &it.index) == Stride::Literal(1)
            })
        };
        scattered(func, &variation, &nest.body) == 0
            && nest.body.iter().any(|stmt| stmt.any(advances))
    };
    let strides = nest
        .grid
        .last()
        .is_some_and(|&(var, _)| scattered(func, &Variation::new(&nest.body, var), &nest.body) > 0);
    // The order of the loops decides which bad position is the first.
    let is_free = !nest.body.iter().any(|stmt| stmt.has_loop() || stmt.has_check());
    let mut grid = nest.grid.clone();
    if let Some(at) = grid.iter().rposition(is_adjacent).filter(|_| is_free && strides) {
        grid[at..].rotate_left(1);
    }
    Nest { grid, body: nest.body.clone() }
}

/// Whether the extent counts a group's axes, of which there are few.
fn is_rank(func: &Func, extent: Extent) -> bool {
    matches!(extent, Extent::Axis(axis) if func.signature.axis(axis).kind == AxisKind::Rank)
}

pub fn innermost(block: &[Stmt]) -> Vec<&Loop> {
    let mut loops = Vec::new();
    for_each_stmt(block, &mut |stmt| {
        loops.extend(stmt.as_loop().filter(|each| !each.body.iter().any(Stmt::has_loop)))
    });
    loops
}

/// How many accesses of `body` would go lane by lane.
pub fn scattered(func: &Func, variation: &Variation, body: &[Stmt]) -> usize {
    let mut count = 0;
    for_each_stmt(body, &mut |stmt| {
        let Some((buffer, index)) = access(stmt) else { return };
        let is_accumulated = matches!(stmt, Stmt::Store(store) if store.write != Write::Once);
        count += match variation.access_stride(func, buffer, index) {
            Stride::Literal(0..=LONGEST_ROW) => 0,
            // A broadcast input advances by one or stands still.
            Stride::Value(_) if matches!(func[buffer].shape.last(), Some(Extent::Broadcast(_))) => {
                0
            }
            _ => 1 + usize::from(is_accumulated),
        };
    });
    count
}

fn pays(func: &Func, block: &[Stmt], each: &Loop) -> bool {
    let variation = Variation::new(block, each.var);
    is_possible(func, &variation, each) && outweighs_accesses(func, &variation, &each.body)
}

/// Gives the lanes to long folds whose loads have even steps. In one lane, each term waits for the last.
pub fn give_to_strided_folds(func: &Func, launch: &mut Launch) {
    let block = [&launch.kernel.prologue[..], &launch.kernel.body].concat();
    for each in innermost(&block).into_iter().filter(|each| !each.folds.is_empty()) {
        let variation = Variation::new(&block, each.var);
        let is_irregular = |stmt: &Stmt| {
            access(stmt).is_some_and(|(buffer, index)| {
                variation.access_stride(func, buffer, index) == Stride::Irregular
            })
        };
        let is_even = !each.body.iter().any(|stmt| stmt.has_write() || stmt.any(is_irregular));
        launch.lanes.extend((is_even && is_possible(func, &variation, each)).then_some(each.var));
    }
}

fn is_possible(func: &Func, variation: &Variation, each: &Loop) -> bool {
    let mut is_possible = !matches!(each.range, Range::Over(extent) if is_rank(func, extent));
    for_each_stmt(&each.body, &mut |stmt| {
        is_possible &= match stmt {
            Stmt::Let(value, Expr::Lookup(..) | Expr::Stretch { .. }) => !variation.varies(*value),
            Stmt::Alloc { .. } => false,
            _ => access(stmt)
                .is_none_or(|(buffer, index)| !func.is_list(buffer) || !variation.varies(index[0])),
        };
    });
    is_possible
}

/// Whether vectors save more on the arithmetic of `body` than they lose on its accesses.
pub fn outweighs_accesses(func: &Func, variation: &Variation, body: &[Stmt]) -> bool {
    arithmetic(func, body) >= SCATTERED_COST * scattered(func, variation, body)
}

/// The cost of all but the work on indices and masks.
pub fn arithmetic(func: &Func, body: &[Stmt]) -> usize {
    let mut arithmetic = 0;
    for_each_stmt(body, &mut |stmt| {
        if let Stmt::Let(value, Expr::Prim(prim, _)) = stmt
            && !matches!(func[*value].ty, Ty::I64 | Ty::BOOL)
        {
            arithmetic += prim.cost();
        }
    });
    arithmetic
}

/// Makes each loop over `range` a vector loop, and none inside it.
pub fn give_to(launch: &mut Launch, range: Range) {
    for_each_stmt(&launch.kernel.body, &mut |stmt| {
        if let Some(each) = stmt.as_loop().filter(|each| each.range == range) {
            stmt.walk(|inner| _ = inner.as_loop().map(|it| launch.lanes.remove(&it.var)));
            launch.lanes.insert(each.var);
        }
    });
}
