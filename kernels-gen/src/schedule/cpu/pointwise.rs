//! Schedules a nest with no inner loop: threads take pieces of its last loop, and lanes run along them.

use super::lanes::is_function;
use super::{Kernel, block_of, hoist, launch, pairs, stages, stretched};
use crate::ir::{
    Builder, Expr, Extent, Func, Loop, Prim, Renaming, Stmt, Table, Ty, Value, any_stmt,
    free_values,
};
use crate::plan::{Nest, Step};
use crate::schedule::on_host;

/// Positions of a pointwise loop that one thread takes at least.
const PIECE: i64 = 2048;

pub fn schedule(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let Some((condition, nests)) = by_host_branch(func, nest) else { return plain(func, nest) };
    vec![Step::If { condition, arms: nests.map(|nest| plain(func, &nest)) }]
}

fn plain(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let mut steps = Vec::new();
    let kernel = kernel(func, nest, &mut steps);
    steps.extend(launch(func, kernel, nest, true));
    steps
}

fn kernel(func: &mut Func, nest: &Nest, steps: &mut Vec<Step>) -> Kernel {
    if let Some((&last, outer)) = nest.grid.split_last()
        && counts_members(&nest.body, last.0)
    {
        let body = Nest { grid: vec![last], body: nest.body.clone() }.to_block();
        return hoist(func, &Nest { grid: outer.to_vec(), body });
    }
    if let Some(kernel) = pairs::kernel(func, nest, steps) {
        return kernel;
    }
    if nest.body.iter().any(|stmt| stmt.any(is_function)) {
        let (mut kernel, length) = in_pieces(func, nest, stages::PIECE, steps);
        if stages::split(func, &mut kernel, length) {
            return kernel;
        }
    }
    in_pieces(func, nest, PIECE, steps).0
}

/// Whether `var` runs over the axes of a group, which are too few to cut into pieces.
fn counts_members(body: &[Stmt], var: Value) -> bool {
    any_stmt(body, &mut |stmt| match *stmt {
        Stmt::Let(_, Expr::Lookup(Table::GroupSizes(_) | Table::GroupStrides(_), at)) => at == var,
        _ => false,
    })
}

/// The host's condition and the nest for each side, if it picks a value by calling a function or not.
/// The side without the call would otherwise lose its registers to the other.
fn by_host_branch(func: &mut Func, nest: &Nest) -> Option<(Value, [Nest; 2])> {
    let from_host = free_values(&nest.to_block());
    let (at, branch) = nest.body.iter().enumerate().find_map(|(at, stmt)| match stmt {
        Stmt::If(branch) if from_host.contains(&branch.condition) && !stmt.has_write() => {
            let [first, second] = branch.arms.each_ref().map(|it| any_stmt(it, &mut is_function));
            (first != second).then_some((at, branch))
        }
        _ => None,
    })?;
    let nests = [0, 1].map(|side| {
        let merged = branch.merges.iter();
        let merged =
            merged.map(|it| Stmt::Let(it.result, Expr::Prim(Prim::Cast, vec![it.from[side]])));
        let mut body = nest.body.clone();
        body.splice(at..=at, branch.arms[side].iter().cloned().chain(merged));
        Nest { grid: nest.grid.clone(), body: Renaming::default().block(func, &body) }
    });
    Some((branch.condition, nests))
}

/// Cuts the last loop of the grid into pieces, and gives the host's value for their `length` too.
fn in_pieces(func: &mut Func, nest: &Nest, length: i64, steps: &mut Vec<Step>) -> (Kernel, Value) {
    let mut grid = nest.grid.clone();
    let (var, extent) = grid.remove(grid.len() - 1);
    let (size, length, pieces, room) = on_host(func, steps, |host| {
        let (size, length) = (host.size(extent), host.int(length));
        (size, length, host.div_ceil(size, length), stretched::room(host, length))
    });
    let mut builder = Builder::new(func);
    let piece = builder.func.new_value(Ty::I64, Some("piece"));
    let range = block_of(&mut builder, piece, length, size);
    let mut each = Loop { var, range, body: nest.body.clone(), folds: Vec::new() };
    let runs = stretched::copy_inputs(&mut builder, &mut each, room);
    builder.push(Stmt::For(each));
    grid.push((piece, Extent::Value(pieces)));
    let pieces = Nest { grid, body: builder.take() };
    (Kernel { runs, ..hoist(func, &pieces) }, length)
}
