//! Cuts the last loop of a grid into tiles, and a body into stretches that each loop over a tile.
//!
//! What passes from one stretch to another is kept in small buffers, with a slot for each position.

use std::collections::{BTreeMap, HashSet};

use super::{Kernel, block_of};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, Loop, Needs, Prim, Range, Renaming, Stmt, Store,
    Ty, Value, Write, for_each_stmt, for_each_stmt_mut, free_values,
};
use crate::plan::Step;
use crate::schedule::analysis::access;
use crate::schedule::on_host;

/// `width` is the host's. Returns the buffers that have a slot for each position, as their last axis.
pub fn split(
    func: &mut Func,
    kernel: &mut Kernel,
    width: Value,
    steps: &mut Vec<Step>,
) -> Vec<BufferId> {
    let Some((var, extent)) = kernel.grid.pop() else { return Vec::new() };
    let (size, tiles) = on_host(func, steps, |host| {
        let size = host.size(extent);
        (size, host.div_ceil(size, width))
    });
    let mut builder = Builder::new(func);
    let tile = builder.func.new_value(Ty::I64, Some("tile"));
    let range = block_of(&mut builder, tile, width, size);
    // The kernel's own buffers will grow, and other variants of the nest share them.
    let body = Renaming::default().block(builder.func, &kernel.body);
    let widened = cross(&mut builder, Loop { var, range, body, folds: Vec::new() }, width);
    kernel.body = builder.take();
    kernel.grid.push((tile, Extent::Value(tiles)));
    widened
}

/// Runs a loop of at most `width` positions, and without folds, inside its inner loops.
pub fn cross(builder: &mut Builder, each: Loop, width: Value) -> Vec<BufferId> {
    let mut tiler = Tiler {
        var: each.var,
        range: each.range,
        slot: builder.func.new_value(Ty::I64, Some("slot")),
        width,
        varying: HashSet::from([each.var]),
        kept: BTreeMap::new(),
        widened: HashSet::new(),
        positions: Vec::new(),
    };
    let mut needs = Needs::default().with_checks();
    for_each_stmt(&each.body, &mut |stmt| needs.buffers.extend(stmt.written()));
    for_each_stmt(&each.body, &mut |stmt| {
        _ = stmt.allocated().map(|own| needs.buffers.remove(&own))
    });
    let (body, ()) = builder.nested(|builder| tiler.block(builder, each.body));
    // A fold's buffer is read before it is written, so only the buffers of values can be dropped.
    for_each_stmt(&body, &mut |stmt| needs.buffers.extend(stmt.read()));
    builder.block.extend(needs.slice(&body));
    tiler.widened.into_iter().collect()
}

/// Whether all positions of a loop go the same way round its inner loops, as [`cross`] sees it.
pub fn can_cross(each: &Loop) -> bool {
    fn go_alike(block: &[Stmt], varying: &mut HashSet<Value>, own: &mut HashSet<BufferId>) -> bool {
        block.iter().all(|stmt| {
            own.extend(stmt.allocated());
            if !varies(stmt, varying, own) {
                return true;
            }
            let mut diverges = false;
            stmt.head_operands(|value| diverges |= varying.contains(&value));
            stmt.results(|value| _ = varying.insert(value));
            !stmt.has_loop()
                || !diverges && stmt.blocks().iter().all(|it| go_alike(it, varying, own))
        })
    }
    go_alike(&each.body, &mut HashSet::from([each.var]), &mut HashSet::new())
}

fn varies(stmt: &Stmt, varying: &HashSet<Value>, widened: &HashSet<BufferId>) -> bool {
    stmt.has_write()
        || stmt.any(|stmt| access(stmt).is_some_and(|(buffer, _)| widened.contains(&buffer)))
        || free_values(std::slice::from_ref(stmt)).iter().any(|value| varying.contains(value))
}

pub struct Tiler {
    var: Value,
    range: Range,
    /// The position within the tile. Each stretch defines it.
    slot: Value,
    width: Value,
    varying: HashSet<Value>,
    /// The buffer that holds each varying value of an earlier stretch.
    kept: BTreeMap<Value, BufferId>,
    /// The kernel's own buffers, which have gained an axis for the tile.
    widened: HashSet<BufferId>,
    /// Arithmetic on the position, which each stretch repeats so that its even steps show.
    positions: Block,
}

impl Tiler {
    /// Adds a statement to the open stretch, or runs it once if the whole tile shares it.
    pub fn sort(&mut self, builder: &mut Builder, stmt: Stmt, stretch: &mut Block) {
        if let Stmt::Alloc { buffer, .. } = stmt {
            builder.func[buffer].shape.push(Extent::Value(self.width));
            self.widened.insert(buffer);
            builder.push(stmt);
        } else if self.varies(&stmt) {
            stmt.results(|value| _ = self.varying.insert(value));
            if self.is_position(builder.func, &stmt) { &mut self.positions } else { stretch }
                .push(stmt);
        } else {
            builder.push(stmt);
        }
    }

    fn is_position(&self, func: &Func, stmt: &Stmt) -> bool {
        let Stmt::Let(value, Expr::Prim(Prim::Add | Prim::Sub | Prim::Mul, operands)) = stmt else {
            return false;
        };
        let is_known = |operand: &Value| {
            *operand == self.var
                || !self.varying.contains(operand)
                || self.positions.iter().any(|it| matches!(it, Stmt::Let(own, _) if own == operand))
        };
        func[*value].ty == Ty::I64 && operands.iter().all(is_known)
    }

    /// Notes that later stretches find `value` in `buffer`.
    pub fn keep(&mut self, value: Value, buffer: BufferId) {
        self.varying.insert(value);
        self.kept.insert(value, buffer);
    }

    pub fn differs(&self, value: Value) -> bool {
        self.varying.contains(&value)
    }

    pub fn range(&self) -> Range {
        self.range
    }

    pub fn varies(&self, stmt: &Stmt) -> bool {
        varies(stmt, &self.varying, &self.widened)
    }

    /// A new buffer with an element like `model` for each position of the tile.
    pub fn column(&mut self, builder: &mut Builder, model: Value) -> BufferId {
        let name = builder.func[model].name.clone().unwrap_or_else(|| "column".to_owned());
        let buffer = builder.local(&name, builder.func[model].ty, vec![Extent::Value(self.width)]);
        builder.alloc(buffer, false);
        self.widened.insert(buffer);
        buffer
    }

    /// Runs statements for each position of the tile.
    pub fn stretch(&mut self, builder: &mut Builder, mut stretch: Block) {
        if stretch.is_empty() {
            return;
        }
        let loads = free_values(&stretch).into_iter().filter_map(|value| {
            Some(Stmt::Let(value, Expr::Load(*self.kept.get(&value)?, Vec::new())))
        });
        let mut body = Needs::of(free_values(&stretch)).slice(&self.positions);
        body.extend(loads);
        let mut results = Vec::new();
        stretch.iter().for_each(|stmt| stmt.results(|value| results.push(value)));
        body.append(&mut stretch);
        for value in results {
            let buffer = self.column(builder, value);
            self.keep(value, buffer);
            body.push(Stmt::Store(Store { buffer, index: Vec::new(), value, write: Write::Once }));
        }
        for_each_stmt_mut(&mut body, &mut |stmt| match stmt {
            Stmt::Let(_, Expr::Load(buffer, index)) | Stmt::Store(Store { buffer, index, .. })
                if self.widened.contains(buffer) =>
            {
                index.push(self.slot);
            }
            _ => {}
        });
        let (start, _) = builder.ends(self.range);
        body.insert(0, Stmt::Let(self.slot, Expr::Prim(Prim::Sub, vec![self.var, start])));
        let each = Stmt::For(Loop { var: self.var, range: self.range, body, folds: Vec::new() });
        let each = Renaming::default().stmt(builder.func, &each);
        builder.push(each);
    }
}
