//! The variant for many short rows, which gives each lane a row.
//!
//! Along a short row, most of the time goes to partial vectors and to combining the lanes. Here the
//! row's inputs are first copied to buffers of its own, and its results copied out last. With the
//! lanes across a tile of rows, those copies are transposes, and all else is whole vectors.

use super::{Fetch, Kernel, columns, hoist, tiles};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Extent, Func, Prim, Query, Range, Renaming, Stmt,
    Store, Value, Write, block_at, free_values, routes,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{Variation, access, cost};
use crate::schedule::on_host;

const LONGEST: i64 = 48;
const FEWEST_ROWS: i64 = 16;
/// The rows of a tile, whose buffers stay in the first cache.
const TILE: i64 = 64;

/// One row of an outside buffer, and the row's own copy of it.
struct Staged {
    buffer: BufferId,
    /// Without its last position, which follows the pass.
    index: Vec<Value>,
    copy: BufferId,
    /// For a result, the host's condition for storing it, if any.
    result: Option<Option<(Value, usize)>>,
}

/// The host's test for the variant, and its kernel, if the nest makes several plain passes over a row.
pub fn variant(func: &mut Func, nest: &Nest, steps: &mut Vec<Step>) -> Option<(Value, Kernel)> {
    let &(row, rows) = nest.grid.last()?;
    let length = common_length(&nest.body)?;
    let (body, staged) = stage(func, nest, row, length)?;
    let staged_nest = Nest { grid: nest.grid.clone(), body };
    if !columns::go_alike(&staged_nest) {
        return None;
    }
    let (condition, width) = on_host(func, steps, |host| {
        let sizes = [host.size(length), host.size(rows)];
        let mut condition =
            [host.with(Prim::Le, sizes[0], LONGEST), host.with(Prim::Ge, sizes[1], FEWEST_ROWS)]
                .to_vec();
        // Only elements of four bytes are transposed in registers.
        for &buffer in &staged {
            let bytes = host.query(Query::ElementBytes(host.func[buffer].ty));
            condition.push(host.with(Prim::Eq, bytes, 4));
        }
        (host.combine(Prim::And, condition), host.int(TILE))
    });
    let mut kernel = hoist(func, &staged_nest);
    tiles::split(func, &mut kernel, width, steps);
    fetch_next_tile(func, &mut kernel, &staged, width);
    kernel.notes.push("short rows, transposed");
    Some((condition?, kernel))
}

/// The busiest pass visits as many elements as a tile has, and asks for those of the next.
fn fetch_next_tile(func: &mut Func, kernel: &mut Kernel, staged: &[BufferId], width: Value) {
    let is_across =
        |stmt: &Stmt| stmt.as_loop().is_some_and(|it| !it.body.iter().any(Stmt::has_loop));
    let found = routes(&kernel.body, is_across);
    let passes = found.iter().filter(|route| route.depth() > 0 && !route.is_conditional());
    let Some(busiest) = passes.max_by_key(|route| cost(std::slice::from_ref(route.end()))) else {
        return;
    };
    let (Some(along), Some(across)) = (busiest.loops().last(), busiest.end().as_loop()) else {
        return;
    };
    let Range::Span(start, end) = across.range else { return };
    let mut builder = Builder::new(func);
    let slot = builder.prim(Prim::Sub, [across.var, start]);
    let (ahead, zero) = (builder.scale_add(along.var, width, slot), builder.int(0));

    // Each copy's own index, at the next tile's first row. Its other positions are the grid's.
    let outside = free_values(&kernel.body);
    let is_copy = |stmt: &Stmt| access(stmt).is_some_and(|(buffer, _)| staged.contains(&buffer));
    for route in routes(&kernel.body, is_copy) {
        let Some((buffer, index)) = access(route.end()) else { continue };
        let next = |&position: &Value| match route.loops().find(|each| each.var == position) {
            Some(each) if each.range == across.range => Some(end),
            Some(_) => Some(zero),
            None => outside.contains(&position).then_some(position),
        };
        let Some(index) = index.iter().map(next).collect() else { continue };
        kernel.fetches.push(Fetch { during: across.var, buffer, index, ahead: Some(ahead) });
    }
    let turns = busiest.turns.clone();
    block_at(&mut kernel.body, &turns).append(&mut builder.block);
}

fn common_length(body: &[Stmt]) -> Option<Extent> {
    let passes: Vec<_> =
        body.iter().filter(|stmt| stmt.has_loop()).map(Stmt::as_loop).collect::<Option<_>>()?;
    let Range::Over(length) = passes.get(1)?.range else { return None };
    let is_plain = passes
        .iter()
        .all(|each| each.range == Range::Over(length) && !each.body.iter().any(Stmt::has_loop));
    // Checks in two stretches could report a later row first.
    let has_late_check = body.iter().skip_while(|stmt| !stmt.has_loop()).any(Stmt::has_check);
    (is_plain && !has_late_check && !matches!(length, Extent::Literal(size) if size > LONGEST))
        .then_some(length)
}

/// The body with the copies, and the buffers that are copied.
fn stage(
    func: &mut Func,
    nest: &Nest,
    row: Value,
    length: Extent,
) -> Option<(Block, Vec<BufferId>)> {
    let (variation, outside) = (Variation::new(&nest.body, row), free_values(&nest.body));
    let private: Vec<_> = nest.body.iter().filter_map(Stmt::allocated).collect();
    let mut builder = Builder::new(func);
    let (mut body, mut staged) = (nest.body.clone(), Vec::<Staged>::new());
    let mut literals = Renaming::default();
    for route in routes(&nest.body, |stmt| {
        access(stmt).is_some_and(|(buffer, _)| !private.contains(&buffer))
    }) {
        let (buffer, index) = access(route.end())?;
        let Some(pass) = route
            .loops()
            .next()
            .filter(|_| index.iter().any(|&position| variation.varies(position)))
        else {
            continue;
        };
        let (_, fixed) = index
            .split_last()
            .filter(|(last, _)| **last == pass.var && !builder.func.is_list(buffer))?;
        for &position in fixed.iter().filter(|position| !outside.contains(position)) {
            let literal = variation.literal(position)?;
            literals.values.entry(position).or_insert_with(|| builder.int(literal));
        }
        let index: Vec<_> = fixed.iter().map(|&position| literals.get(position)).collect();
        let result = match (route.end(), route.depth()) {
            (Stmt::Store(Store { write: Write::Once, .. }), 1) => Some(None),
            (Stmt::Store(Store { write: Write::Once, .. }), 2) => match route.at(1) {
                Stmt::If(branch) if outside.contains(&branch.condition) => {
                    Some(Some((branch.condition, route.turns[1].side)))
                }
                _ => return None,
            },
            // A guarded load may be of a buffer that is not there.
            (Stmt::Let(..), 1) => None,
            _ => return None,
        };
        let known = staged
            .iter()
            .find(|other| other.buffer == buffer && other.index == index && result.is_none())
            .map(|other| other.copy);
        let copy = known.unwrap_or_else(|| {
            let whole = builder.func[buffer].clone();
            let copy = builder.local(&format!("{}_tile", whole.name), whole.ty, vec![length]);
            staged.push(Staged { buffer, index, copy, result });
            copy
        });
        if let Stmt::Let(_, Expr::Load(buffer, index)) | Stmt::Store(Store { buffer, index, .. }) =
            &mut block_at(&mut body, route.way_in())[route.turns[route.depth()].at]
        {
            (*buffer, *index) = (copy, vec![pass.var]);
        }
    }
    if staged.is_empty() {
        return None;
    }

    staged.iter().for_each(|row| builder.alloc(row.copy, false));
    let whole = |row: &Staged, at: Value| row.index.iter().copied().chain([at]).collect();
    for row in staged.iter().filter(|row| row.result.is_none()) {
        builder.each(Range::Over(length), |builder, at| {
            let element = builder.load(row.buffer, whole(row, at));
            builder.store(row.copy, vec![at], element, Write::Once);
        });
    }
    builder.block.append(&mut body);
    for (row, guard) in staged.iter().filter_map(|row| Some((row, row.result?))) {
        let (mut copy_out, ()) = builder.nested(|builder| {
            builder.each(Range::Over(length), |builder, at| {
                let element = builder.load(row.copy, vec![at]);
                builder.store(row.buffer, whole(row, at), element, Write::Once);
            });
        });
        if let Some((condition, side)) = guard {
            copy_out = vec![Stmt::If(Branch::one_sided(condition, side, copy_out))];
        }
        builder.block.append(&mut copy_out);
    }
    Some((builder.take(), staged.iter().map(|row| row.buffer).collect()))
}
