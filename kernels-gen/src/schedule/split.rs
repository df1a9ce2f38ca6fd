//! Cuts long rows into chunks, for when there are too few rows to keep the device busy.

use super::blocks::{block_in, count_positions};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Fold, Func, Loop, Monoid, Needs, Prim, Range, Renaming,
    Stmt, Ty, Value, Write, any_stmt, for_each_stmt,
};
use crate::plan::Nest;

/// Each loop of the body becomes a nest over the grid and `chunks`, which leaves its folds in
/// partial buffers; a last nest stores what follows from their totals. Returns those buffers, to be
/// allocated, and the nests. The result depends on `chunks` and on nothing else about the device.
pub fn across(func: &mut Func, nest: &Nest, chunks: Value) -> Option<(Vec<BufferId>, Vec<Nest>)> {
    let is_shared = |stmt: &Stmt| {
        stmt.allocated().is_some()
            || matches!(stmt, Stmt::Store(store) if store.write != Write::Once)
    };
    let is_hidden_loop = |stmt: &Stmt| stmt.has_loop() && stmt.as_loop().is_none();
    if any_stmt(&nest.body, &mut |stmt| is_shared(stmt))
        || nest.body.iter().any(is_hidden_loop)
        || !nest.body.iter().any(Stmt::has_loop)
    {
        return None;
    }
    let mut splitter = Splitter {
        builder: Builder::new(func),
        nest,
        chunks,
        partials: Vec::new(),
        nests: Vec::new(),
    };
    for stmt in &nest.body {
        match stmt {
            Stmt::For(each) => splitter.phase(each.clone()),
            other => splitter.builder.push(other.clone()),
        }
    }
    let rest = splitter.builder.take();
    if rest.iter().any(|stmt| stmt.has_write() || stmt.has_check()) {
        splitter.finish(nest.grid.clone(), &rest, &rest);
    }
    Some((splitter.partials, splitter.nests))
}

struct Splitter<'a> {
    /// Holds the row's scalars so far, with each earlier loop replaced by one over its partials.
    builder: Builder<'a>,
    nest: &'a Nest,
    chunks: Value,
    partials: Vec<BufferId>,
    nests: Vec<Nest>,
}

impl Splitter<'_> {
    fn phase(&mut self, mut each: Loop) {
        let original = each.folds.clone();
        // A position is compared by the value found there.
        let values: Vec<_> = original
            .iter()
            .map(|fold| {
                let monoid = match fold.monoid {
                    Monoid::ArgMax => Monoid::Max,
                    Monoid::ArgMin => Monoid::Min,
                    _ => return fold.result,
                };
                let result = self.builder.func.new_value(self.builder.func[fold.term].ty, None);
                each.folds.push(Fold { result, monoid, term: fold.term });
                result
            })
            .collect();
        let shape: Vec<_> = self
            .nest
            .grid
            .iter()
            .map(|&(_, extent)| extent)
            .chain([Extent::Value(self.chunks)])
            .collect();
        let partials: Vec<_> = each
            .folds
            .iter()
            .map(|fold| {
                (
                    fold.result,
                    self.builder.local("partial", self.builder.func[fold.result].ty, shape.clone()),
                )
            })
            .collect();
        let (grid, chunks) = (&self.nest.grid, self.chunks);
        let index =
            |chunk: Value| grid.iter().map(|&(var, _)| var).chain([chunk]).collect::<Vec<_>>();

        let chunk = self.builder.func.new_value(Ty::I64, Some("chunk"));
        let (work, ()) = self.builder.nested(|builder| {
            each.range = part_of(builder, each.range, chunk, chunks);
            builder.push(Stmt::For(each));
            partials.iter().for_each(|&(result, partial)| {
                builder.store(partial, index(chunk), result, Write::Once)
            });
        });
        let whole: Block = self.builder.block.iter().chain(&work).cloned().collect();
        self.finish(
            grid.iter().copied().chain([(chunk, Extent::Value(chunks))]).collect(),
            &whole,
            &work,
        );

        let partial_of = |value: Value| {
            partials.iter().find(|(result, _)| *result == value).map(|&(_, partial)| partial)
        };
        for (fold, value) in original.iter().zip(values) {
            let (Some(compared), Some(own)) = (partial_of(value), partial_of(fold.result)) else {
                continue;
            };
            let total = self.builder.fold(
                fold.monoid,
                Range::Over(Extent::Value(chunks)),
                |builder, chunk| builder.load(compared, index(chunk)),
            );
            let expr = if fold.monoid.gives_position() {
                Expr::Load(own, index(total))
            } else {
                Expr::Prim(Prim::Cast, vec![total])
            };
            self.builder.push(Stmt::Let(fold.result, expr));
        }
        self.partials.extend(partials.into_iter().map(|(_, partial)| partial));
    }

    /// Adds a nest with the part of `whole` that the stores in `work` need.
    fn finish(&mut self, grid: Vec<(Value, Extent)>, whole: &[Stmt], work: &[Stmt]) {
        let mut needs = Needs::default().with_checks();
        for_each_stmt(work, &mut |stmt| needs.buffers.extend(stmt.written()));
        let body = Renaming::default().block(self.builder.func, &needs.slice(whole));
        self.nests.push(Nest { grid, body });
    }
}

/// One of `count` parts of a range. The last may be empty.
fn part_of(builder: &mut Builder, range: Range, part: Value, count: Value) -> Range {
    let size = count_positions(builder, range);
    let even = builder.div_ceil(size, count);
    // Long parts keep the alignment of the start.
    let padded = builder.with(Prim::Add, even, 63);
    let (is_long, aligned) =
        (builder.with(Prim::Ge, even, 256), builder.with(Prim::And, padded, !63));
    let length = builder.select(is_long, aligned, even);
    block_in(builder, range, part, length, size)
}
