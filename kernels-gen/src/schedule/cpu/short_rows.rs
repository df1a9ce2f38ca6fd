//! The variant for many short rows, which gives each lane a row.
//!
//! Along a short row, most of the time goes to partial vectors and to combining the lanes. Here the
//! row's inputs are first copied to buffers of its own, and its results copied out last. With the
//! lanes across a tile of rows, those copies are transposes, and all else is whole vectors.

use std::collections::BTreeSet;

use super::lanes::innermost;
use super::{Fetch, Kernel, columns, hoist, launch, plainly, tiles};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Extent, Func, Loop, Needs, Prim, Query, Range,
    Renaming, Route, Stmt, Store, Ty, Value, Write, any_stmt, block_at, for_each_stmt,
    for_each_stmt_mut, free_values, retain_stmts, routes,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{Variation, access, cost};
use crate::schedule::peel::peel;
use crate::schedule::{collapse, on_host};

/// The longest row that is worth transposing for several passes, and for one.
const LONGEST: [i64; 2] = [31, 10];
/// Elements of any size but four bytes are transposed in registers only by squares of this side.
const SQUARE: i64 = 8;
const FEWEST_ROWS: i64 = 16;
/// The rows of a tile, and of one whose rows are longer than one pass would take. Its buffers stay in
/// the first cache, and it is over before the fetches of the next have run dry.
const TILE: [i64; 2] = [64, 32];

/// The host's test for the variant, and its steps, if the nest folds rows in plain passes.
pub fn variant(func: &mut Func, nest: &Nest, steps: &mut Vec<Step>) -> Option<(Value, Vec<Step>)> {
    let (length, longest) = common_length(&nest.body)?;
    let Nest { grid, body } = joined(func, nest, steps).unwrap_or_else(|| nest.clone());
    let (checks, body) = without_late_checks(&body)?;
    let (&(row, rows), source) = (grid.last()?, body.clone());
    let mut stager = Stager {
        variation: Variation::new(&source, row),
        known: free_values(&source),
        length,
        private: Vec::new(),
        staged: Vec::new(),
    };
    for_each_stmt(&body, &mut |stmt| stager.private.extend(stmt.allocated()));
    let body = stager.scope(&mut Builder::new(func), body)?;
    let (staged, staged_nest) = (stager.staged, Nest { grid, body });
    if staged.is_empty() || !columns::go_alike(&staged_nest) {
        return None;
    }
    let (condition, width) = on_host(func, steps, |host| {
        let (length, rows) = (host.size(length), host.size(rows));
        let mut tests =
            vec![host.with(Prim::Le, length, longest), host.with(Prim::Ge, rows, FEWEST_ROWS)];
        for &buffer in &staged {
            let bytes = host.query(Query::ElementBytes(host.func[buffer].ty));
            let halves = [host.with(Prim::Eq, bytes, 2), host.with(Prim::Ge, length, SQUARE)];
            let ways = [host.with(Prim::Eq, bytes, 4), host.prim(Prim::And, halves)];
            tests.push(host.prim(Prim::Or, ways));
        }
        let (is_tiny, [tall, low]) =
            (host.with(Prim::Le, length, LONGEST[1]), TILE.map(|it| host.int(it)));
        (host.combine(Prim::And, tests), host.select(is_tiny, tall, low))
    });
    let mut short = Vec::new();
    if !checks.is_empty() {
        let body = Renaming::default().block(func, &checks);
        let mut checks = Nest { grid: staged_nest.grid.clone(), body };
        peel(&mut checks);
        let checks = on_host(func, &mut short, |host| collapse::adjacent_loops(host, &checks));
        // A loop that has joined the grid may be empty.
        let has_work = on_host(func, &mut short, |host| {
            let positions = host.product(checks.grid.iter().map(|it| it.1));
            host.with(Prim::Gt, positions, 0)
        });
        short.push(Step::when(has_work, plainly(func, &checks)));
    }
    let mut kernel = hoist(func, &staged_nest);
    kernel.padded = tiles::split(func, &mut kernel, width, &mut short);
    fetch_next_tile(func, &mut kernel, &staged, width);
    kernel.notes.push("short rows, transposed");
    short.extend(launch(func, kernel, nest, true));
    Some((condition?, short))
}

/// The nest with the last two loops of its grid as one, if the passes see them only side by side.
/// The last may be too short to fill the lanes.
fn joined(func: &mut Func, nest: &Nest, steps: &mut Vec<Step>) -> Option<Nest> {
    let &[ref outer @ .., (first, tall), (second, wide)] = &nest.grid[..] else { return None };
    let pair_at = |func: &Func, buffer: BufferId, index: &[Value]| {
        let at = index.windows(2).position(|pair| pair == [first, second])?;
        let is_alone = index.iter().filter(|it| [first, second].contains(it)).count() == 2;
        (is_alone && func[buffer].shape[at + 1] == wide && !func.is_list(buffer)).then_some(at)
    };
    let variations = [first, second].map(|var| Variation::new(&nest.body, var));
    let is_apart = |stmt: &Stmt| {
        access(stmt).is_some_and(|(buffer, index)| {
            let varies = |&position: &Value| variations.iter().any(|it| it.varies(position));
            index.iter().any(varies) && pair_at(func, buffer, index).is_none()
        })
    };
    if innermost(&nest.body).iter().any(|pass| any_stmt(&pass.body, &mut |it| is_apart(it))) {
        return None;
    }
    let (rows, width) = on_host(func, steps, |host| (host.product([tall, wide]), host.size(wide)));
    let mut builder = Builder::new(func);
    let (row, zero) = (builder.func.new_value(Ty::I64, Some("row")), builder.int(0));
    builder.push(Stmt::Let(first, Expr::Prim(Prim::Div, vec![row, width])));
    builder.push(Stmt::Let(second, Expr::Prim(Prim::Rem, vec![row, width])));
    let mut body = [builder.take(), nest.body.clone()].concat();
    let mut needs = Needs::default().with_checks();
    for_each_stmt_mut(&mut body, &mut |stmt| {
        needs.buffers.extend(stmt.written());
        if let Stmt::Let(_, Expr::Load(buffer, index)) | Stmt::Store(Store { buffer, index, .. }) =
            stmt
            && let Some(at) = pair_at(func, *buffer, index)
        {
            (index[at], index[at + 1]) = (zero, row);
        }
    });
    let grid = outer.iter().copied().chain([(row, Extent::Value(rows))]).collect();
    Some(Nest { grid, body: Renaming::default().block(func, &needs.slice(&body)) })
}

/// The extent that all innermost loops run over, and how long it may be for the variant to pay.
fn common_length(body: &[Stmt]) -> Option<(Extent, i64)> {
    let passes = innermost(body);
    let Range::Over(length) = passes.first()?.range else { return None };
    let is_irregular = |stmt: &Stmt| !matches!(stmt.counter(), None | Some((_, Range::Over(_))));
    let is_plain = passes.iter().all(|each| each.range == Range::Over(length))
        && !any_stmt(body, &mut |stmt| is_irregular(stmt) || stmt.as_repeat().is_some());
    let is_single = passes.len() == 1;
    let longest = LONGEST[usize::from(is_single)];
    let is_long = matches!(length, Extent::Literal(size) if size > longest);
    let may_pay = !(is_long || is_single && passes[0].folds.is_empty());
    (is_plain && may_pay).then_some((length, longest))
}

/// What must run first, and the rest. A tile's checks after a loop could report a later row first.
fn without_late_checks(body: &[Stmt]) -> Option<(Block, Block)> {
    let mut rest = body.to_vec();
    if !body.iter().skip_while(|stmt| !stmt.has_loop()).any(Stmt::has_check) {
        return Some((Block::new(), rest));
    }
    let checks = Needs::default().with_checks().slice(body);
    let is_costly =
        |stmt: &Stmt| stmt.has_write() || stmt.as_loop().is_some_and(|it| !it.folds.is_empty());
    retain_stmts(&mut rest, &mut |stmt| !matches!(stmt, Stmt::Check(_)));
    (!any_stmt(&checks, &mut |stmt| is_costly(stmt))).then_some((checks, rest))
}

/// One row of an outside buffer, and the row's own copy of it.
struct Staged {
    buffer: BufferId,
    /// Without its last position, which follows the pass.
    index: Vec<Value>,
    copy: BufferId,
    /// For a result, the host's condition for storing it, if any.
    result: Option<Option<(Value, usize)>>,
}

struct Stager<'a> {
    variation: Variation<'a>,
    /// The values from outside the body, and the variables of the loops around the open scope.
    known: BTreeSet<Value>,
    length: Extent,
    private: Vec<BufferId>,
    /// The buffers that are copied.
    staged: Vec<BufferId>,
}

impl Stager<'_> {
    /// A block of passes and of loops around passes, with the copies of the rows that its own visit.
    fn scope(&mut self, builder: &mut Builder, mut block: Block) -> Option<Block> {
        for stmt in &mut block {
            match stmt {
                Stmt::For(each) if each.body.iter().any(Stmt::has_loop) => {
                    self.known.insert(each.var);
                    each.body = self.scope(builder, std::mem::take(&mut each.body))?;
                }
                Stmt::If(_) if stmt.has_loop() => return None,
                _ => {}
            }
        }
        let (mut whole, rows) = builder.nested(|builder| {
            let rows = self.redirect(builder, &mut block)?;
            rows.iter().for_each(|row| builder.alloc(row.copy, false));
            rows.iter().filter(|row| row.result.is_none()).for_each(|row| self.copy(builder, row));
            Some(rows)
        });
        whole.append(&mut block);
        for row in rows? {
            let (copy_out, ()) = builder.nested(|builder| self.copy(builder, &row));
            match row.result {
                Some(Some((condition, side))) => {
                    whole.push(Stmt::If(Branch::one_sided(condition, side, copy_out)))
                }
                Some(None) => whole.extend(copy_out),
                None => {}
            }
            self.staged.push(row.buffer);
        }
        Some(whole)
    }

    /// Sends the accesses of the block's own passes to copies. Their literals go to `builder`.
    fn redirect(&self, builder: &mut Builder, block: &mut Block) -> Option<Vec<Staged>> {
        let (original, mut rows) = (block.clone(), Vec::<Staged>::new());
        let mut literals = Renaming::default();
        let is_outside = |stmt: &Stmt| access(stmt).is_some_and(|it| !self.private.contains(&it.0));
        for route in routes(&original, is_outside) {
            let (buffer, index) = access(route.end())?;
            let is_pass = |each: &&Loop| !each.body.iter().any(Stmt::has_loop);
            let varies = index.iter().any(|&position| self.variation.varies(position));
            let Some(pass) = route.loops().next().filter(|it| is_pass(it) && varies) else {
                continue;
            };
            let (_, fixed) = index
                .split_last()
                .filter(|(last, _)| **last == pass.var && !builder.func.is_list(buffer))?;
            for &position in fixed.iter().filter(|position| !self.known.contains(position)) {
                let literal = self.variation.literal(position)?;
                literals.values.entry(position).or_insert_with(|| builder.int(literal));
            }
            let index: Vec<_> = fixed.iter().map(|&position| literals.get(position)).collect();
            let result = self.result(&route)?;
            let is_same =
                |it: &&Staged| it.buffer == buffer && it.index == index && result.is_none();
            let copy = rows.iter().find(is_same).map(|it| it.copy).unwrap_or_else(|| {
                let whole = builder.func[buffer].clone();
                let name = format!("{}_tile", whole.name);
                let copy = builder.local(&name, whole.ty, vec![self.length]);
                rows.push(Staged { buffer, index, copy, result });
                copy
            });
            if let Stmt::Let(_, Expr::Load(buffer, index))
            | Stmt::Store(Store { buffer, index, .. }) =
                &mut block_at(block, route.way_in())[route.turns[route.depth()].at]
            {
                (*buffer, *index) = (copy, vec![pass.var]);
            }
        }
        Some(rows)
    }

    /// [`Staged::result`] for an access in a pass, if it is sure to reach the whole row.
    fn result(&self, route: &Route) -> Option<Option<Option<(Value, usize)>>> {
        match (route.end(), route.depth()) {
            (Stmt::Store(Store { write: Write::Once, .. }), 1) => Some(Some(None)),
            (Stmt::Store(Store { write: Write::Once, .. }), 2) => match route.at(1) {
                Stmt::If(branch) if self.known.contains(&branch.condition) => {
                    Some(Some(Some((branch.condition, route.turns[1].side))))
                }
                _ => None,
            },
            // A guarded load may be of a buffer that is not there.
            (Stmt::Let(..), 1) => Some(None),
            _ => None,
        }
    }

    /// Copies a row in, or a result out.
    fn copy(&self, builder: &mut Builder, row: &Staged) {
        builder.each(Range::Over(self.length), |builder, at| {
            let whole = row.index.iter().copied().chain([at]).collect();
            let mut ends = [(row.buffer, whole), (row.copy, vec![at])];
            ends.rotate_left(usize::from(row.result.is_some()));
            let [from, to] = ends;
            let element = builder.load(from.0, from.1);
            builder.store(to.0, to.1, element, Write::Once);
        });
    }
}

/// The busiest pass visits as many elements as a tile has, and asks for those of the next.
fn fetch_next_tile(func: &mut Func, kernel: &mut Kernel, staged: &[BufferId], width: Value) {
    let is_across =
        |stmt: &Stmt| stmt.as_loop().is_some_and(|it| !it.body.iter().any(Stmt::has_loop));
    let found = routes(&kernel.body, is_across);
    let is_copy = |stmt: &Stmt| access(stmt).is_some_and(|(buffer, _)| staged.contains(&buffer));
    let passes = found.iter().filter(|route| route.depth() > 0 && !route.is_conditional());
    let passes = passes.filter(|route| !route.end().any(is_copy));
    let Some(busiest) = passes.max_by_key(|route| cost(std::slice::from_ref(route.end()))) else {
        return;
    };
    let Some(across @ &Loop { range: Range::Span(start, end), .. }) = busiest.end().as_loop()
    else {
        return;
    };
    let mut builder = Builder::new(func);
    let (slot, zero) = (builder.prim(Prim::Sub, [across.var, start]), builder.int(0));
    let visited = busiest.loops().fold(zero, |outer, each| {
        let (_, length) = builder.ends(each.range);
        builder.scale_add(outer, length, each.var)
    });
    let ahead = builder.scale_add(visited, width, slot);

    // Each copy's own index, at the next tile's first row. Its other positions are the grid's.
    let outside = free_values(&kernel.body);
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
