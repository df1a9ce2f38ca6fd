//! A task's repacked copies: where an element lies in one, and the loops that fill and empty it.
//!
//! A copy has a row for each position of the planes that it holds, and a column for each lane.

use super::packing::Packing;
use super::tile::Tile;
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Loop, Monoid, Prim, Range, Stmt, Store, Table, Ty,
    Value, Write, rewrite_stmts,
};
use crate::schedule::blocks::each_block;

/// The rows that a copy holds of planes that are visited in order, so that it stays in the cache.
const ROWS_AT_ONCE: i64 = 256;

pub struct Copy {
    pub packing: Packing,
    own: BufferId,
    /// The host's count of its rows.
    pub rows: Value,
    /// The host's condition for the buffer to be used at all.
    guard: Option<Value>,
    /// For a list, the row at which each item starts.
    starts: Option<BufferId>,
    /// Of planes that are visited in order: the first step that the copy holds of the loop over them.
    first_step: Value,
}

impl Copy {
    /// `steps` is the host's count of the steps that the loop over the planes takes at once.
    pub fn new(host: &mut Builder, packing: Packing, steps: Value) -> Self {
        let whole = host.func[packing.buffer].clone();
        let is_list = host.func.is_list(packing.buffer);
        let rows = match packing.rows {
            Some((_, end)) => {
                let step = host.product(whole.shape[end..].iter().copied());
                host.saturating_mul(steps, step)
            }
            None if is_list => rows_of_items(host, &packing, Range::Over(whole.shape[0])),
            None => rows_of(host, &packing, None),
        };
        let guard = any_reached(host, &packing.guards);
        let rows = guard.map_or(rows, |guard| {
            let none = host.int(0);
            host.select(guard, rows, none)
        });
        Self {
            own: host.local(&format!("{}_packed", whole.name), whole.ty, Vec::new()),
            starts: is_list.then(|| host.local("starts", Ty::I64, vec![whole.shape[0]])),
            first_step: host.func.new_value(Ty::I64, Some("first")),
            packing,
            rows,
            guard,
        }
    }

    /// The host's count of the steps that the loops over planes take at once.
    pub fn steps_at_once(host: &mut Builder, packings: &[Packing]) -> Value {
        let mut longest = host.int(1);
        for (buffer, (_, end)) in packings.iter().filter_map(|it| Some((it.buffer, it.rows?))) {
            let step = host.product(host.func[buffer].shape[end..].to_vec());
            longest = host.prim(Prim::Max, [longest, step]);
        }
        let most = host.int(ROWS_AT_ONCE);
        host.div_ceil(most, longest)
    }

    /// Makes each access to the buffer one to the copy.
    pub fn redirect(&self, builder: &mut Builder, block: Block, tile: &Tile) -> Block {
        builder.func[self.own].shape = vec![Extent::Value(self.rows), Extent::Value(tile.width)];
        let mut redirect = |builder: &mut Builder, mut stmt: Stmt| {
            if let Stmt::Let(_, Expr::Load(buffer, index))
            | Stmt::Store(Store { buffer, index, .. }) = &mut stmt
                && *buffer == self.packing.buffer
            {
                let slot = builder.prim(Prim::Sub, [index[self.packing.lanes.end - 1], tile.start]);
                (*buffer, *index) = (self.own, vec![self.row(builder, index), slot]);
            }
            builder.push(stmt);
        };
        builder.nested(|builder| rewrite_stmts(builder, block, &mut redirect)).0
    }

    fn row(&self, builder: &mut Builder, index: &[Value]) -> Value {
        let item = self.starts.map(|_| index[0]);
        let mut row = builder.int(0);
        for axis in open_axes(builder, &self.packing).chain(self.packing.lanes.end..index.len()) {
            let position = match self.packing.rows {
                Some((_, end)) if axis + 1 == end => {
                    builder.prim(Prim::Sub, [index[axis], self.first_step])
                }
                _ => index[axis],
            };
            let size = size_of(builder, self.packing.buffer, axis..axis + 1, item);
            row = builder.scale_add(row, size, position);
        }
        self.starts.map_or(row, |starts| {
            let start = builder.load(starts, vec![index[0]]);
            builder.prim(Prim::Add, [start, row])
        })
    }

    /// Puts the copy's life around `block`. `steps` are those of the loop over the planes, if any.
    fn around(
        &self,
        builder: &mut Builder,
        block: Block,
        tile: &Tile,
        steps: Option<Range>,
    ) -> Block {
        let copy = |builder: &mut Builder, inwards: bool| {
            let copy = |builder: &mut Builder| match steps {
                Some(steps) => self.copy_rows(builder, tile, steps, inwards),
                None => self.copy_planes(builder, tile, inwards),
            };
            match self.guard {
                Some(guard) => builder.when(guard, copy),
                None => copy(builder),
            }
        };
        let fill = |builder: &mut Builder| {
            builder.alloc(self.own, false);
            if let Some(Range::Span(first, _)) = steps {
                builder.push(Stmt::Let(self.first_step, Expr::Prim(Prim::Cast, vec![first])));
            }
            if let Some(starts) = self.starts {
                builder.alloc(starts, false);
                builder.each(Range::Over(builder.func[starts].shape[0]), |builder, item| {
                    let first = builder.int(0);
                    let start = rows_of_items(builder, &self.packing, Range::Span(first, item));
                    builder.store(starts, vec![item], start, Write::Once);
                });
            }
            if self.packing.is_read {
                copy(builder, true);
            }
            builder.block.extend(block);
            if self.packing.is_written {
                copy(builder, false);
            }
        };
        builder.nested(fill).0
    }

    fn copy_rows(&self, builder: &mut Builder, tile: &Tile, steps: Range, inwards: bool) {
        let (buffer, (first, after)) = (self.packing.buffer, builder.ends(steps));
        let end = self.packing.rows.map_or(0, |(_, end)| end);
        let step = size_of(builder, buffer, end..builder.func[buffer].shape.len(), None);
        let [first, after] = [first, after].map(|at| builder.prim(Prim::Mul, [at, step]));
        let shift = builder.prim(Prim::Neg, [first]);
        self.transpose(builder, tile, &[], (Range::Span(first, after), shift), inwards);
    }

    fn copy_planes(&self, builder: &mut Builder, tile: &Tile, inwards: bool) {
        let (buffer, open) = (self.packing.buffer, open_axes(builder, &self.packing));
        let copy_item = |builder: &mut Builder, item: Option<Value>, start: Value| {
            let planes = size_of(builder, buffer, open.clone(), item);
            let plane = self.packing.lanes.end..builder.func[buffer].shape.len();
            let (length, zero) = (size_of(builder, buffer, plane, item), builder.int(0));
            builder.each(Range::Span(zero, planes), |builder, plane| {
                let picked =
                    [item.map(|item| (item, 1)), (!open.is_empty()).then_some((plane, open.end))];
                let picked: Vec<_> = picked.into_iter().flatten().collect();
                let shift = builder.scale_add(plane, length, start);
                self.transpose(builder, tile, &picked, (Range::Span(zero, length), shift), inwards);
            });
        };
        match self.starts {
            Some(starts) => {
                builder.each(Range::Over(builder.func[starts].shape[0]), |builder, item| {
                    let start = builder.load(starts, vec![item]);
                    copy_item(builder, Some(item), start);
                })
            }
            None => {
                let start = builder.int(0);
                copy_item(builder, None, start);
            }
        }
    }

    /// Moves a stretch of the planes that the fixed loops and `picked` name, to or from the rows
    /// that lie `shift` further on. A position after zeros stands for all their axes.
    fn transpose(
        &self,
        builder: &mut Builder,
        tile: &Tile,
        picked: &[(Value, usize)],
        (stretch, shift): (Range, Value),
        inwards: bool,
    ) {
        let Packing { buffer, lanes, fixed, .. } = &self.packing;
        let mut index = vec![builder.int(0); builder.func[*buffer].shape.len()];
        fixed.iter().chain(picked).for_each(|&(position, end)| index[end - 1] = position);
        if let Some(start) = self.packing.chunk_start {
            index[0] = builder.prim(Prim::Add, [start, index[0]]);
        }
        builder.each(stretch, |builder, at| {
            builder.each(tile.range(), |builder, lane| {
                let last = index.len() - 1;
                (index[lanes.end - 1], index[last]) = (lane, at);
                let place = [(Prim::Add, [at, shift]), (Prim::Sub, [lane, tile.start])];
                let place = place.map(|(prim, operands)| builder.prim(prim, operands)).to_vec();
                let mut sides = [(*buffer, index), (self.own, place)];
                sides.rotate_left(usize::from(!inwards));
                let [(from, from_index), (to, to_index)] = sides;
                let element = builder.load(from, from_index);
                builder.store(to, to_index, element, Write::Once);
            });
        });
    }
}

/// Puts the life of each copy around the part of `body` that uses it.
pub fn around(
    builder: &mut Builder,
    body: Block,
    copies: &[Copy],
    tile: &Tile,
    steps: Value,
) -> Block {
    let mut stretch = |builder: &mut Builder, stmt: Stmt| {
        let var = stmt.as_loop().map(|each| each.var);
        let is_own = |copy: &&Copy| copy.packing.rows.is_some_and(|rows| Some(rows.0) == var);
        match (stmt, copies.iter().filter(is_own).collect::<Vec<_>>()) {
            (Stmt::For(each), own) if !own.is_empty() => {
                in_stretches(builder, each, &own, tile, steps)
            }
            (other, _) => builder.push(other),
        }
    };
    let (body, ()) = builder.nested(|builder| rewrite_stmts(builder, body, &mut stretch));
    let whole = copies.iter().filter(|copy| copy.packing.rows.is_none());
    whole.fold(body, |body, copy| copy.around(builder, body, tile, None))
}

/// Runs a loop over planes a few steps at a time, inside their copies.
fn in_stretches(builder: &mut Builder, each: Loop, copies: &[&Copy], tile: &Tile, steps: Value) {
    each_block(builder, each.range, steps, |builder, range| {
        let mut block = vec![Stmt::For(Loop { range, ..each })];
        for copy in copies {
            block = copy.around(builder, block, tile, Some(range));
        }
        builder.block.append(&mut block);
    });
}

/// The axes before the free one that a copy holds whole.
fn open_axes(builder: &Builder, packing: &Packing) -> std::ops::Range<usize> {
    let first = usize::from(builder.func.is_list(packing.buffer));
    packing.fixed.last().map_or(first, |&(_, end)| end)..packing.lanes.start
}

/// The product of the sizes of some axes, in this item if the buffer is a list.
fn size_of(
    builder: &mut Builder,
    buffer: BufferId,
    axes: std::ops::Range<usize>,
    item: Option<Value>,
) -> Value {
    let sizes: Vec<_> = axes
        .map(|axis| match (builder.func[buffer].shape[axis], item) {
            (extent @ Extent::Axis(each), Some(item)) if builder.func.is_ragged(extent) => {
                builder.define(Ty::I64, Expr::Lookup(Table::ItemSizes(each), item))
            }
            (extent, _) => builder.size(extent),
        })
        .collect();
    builder.combine(Prim::Mul, sizes).unwrap_or_else(|| builder.int(1))
}

fn rows_of(builder: &mut Builder, packing: &Packing, item: Option<Value>) -> Value {
    let plane = packing.lanes.end..builder.func[packing.buffer].shape.len();
    let parts = [open_axes(builder, packing), plane];
    let sizes = parts.map(|axes| size_of(builder, packing.buffer, axes, item));
    builder.prim(Prim::Mul, sizes)
}

fn rows_of_items(builder: &mut Builder, packing: &Packing, items: Range) -> Value {
    builder.fold(Monoid::Sum, items, |builder, item| rows_of(builder, packing, Some(item)))
}

/// The host's condition for some access to run, or `None` if one always may.
fn any_reached(host: &mut Builder, guards: &[Vec<(Value, usize)>]) -> Option<Value> {
    let mut reached = Vec::new();
    for branches in guards {
        let taken: Vec<_> = branches
            .iter()
            .map(|&(test, side)| if side == 0 { test } else { host.prim(Prim::Not, [test]) })
            .collect();
        reached.push(host.combine(Prim::And, taken)?);
    }
    reached.dedup();
    host.combine(Prim::Or, reached)
}
