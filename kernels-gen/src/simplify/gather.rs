//! Turns the additions into a zeroed buffer around: each element sums what would reach it.
//!
//! Differentiation makes an addition of each load. Where the index is made of loop variables, the
//! element can find its own terms, and needs no zeroing, no atomics and no second pass.

use super::{Definitions, free_locals};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, Literal, Loop, Monoid, Needs, Prim, Range,
    Renaming, Route, Stmt, Turn, Value, Write, block_at, for_each_stmt_mut, retain_stmts, routes,
};
use crate::schedule::analysis::as_store;

pub fn invert_one(func: &mut Func) -> bool {
    let mut candidates = free_locals(func).into_iter().filter(|&(_, zeroed)| zeroed);
    let Some(inversion) = candidates.find_map(|(buffer, _)| Inversion::of(func, buffer)) else {
        return false;
    };
    inversion.apply(func);
    true
}

/// For each axis of the buffer, the enclosing loop variable that fixes it.
type Owned = Vec<Option<Value>>;

struct Inversion {
    buffer: BufferId,
    /// Into the innermost block that holds all the additions for the elements that it owns.
    way_in: Vec<Turn>,
    owned: Owned,
    /// The statement in that block after which the elements are stored.
    after: usize,
    /// The other arms of the branches on the way, which must store zeros.
    bare_arms: Vec<(Vec<Turn>, Owned)>,
    terms: Vec<Term>,
}

/// One addition, as seen from that block.
struct Term {
    /// Each statement around it, outermost first, with what it needs from inside that statement.
    layers: Vec<(Layer, Block)>,
    /// The axes that no loop runs over, with the index at which it adds.
    pinned: Vec<(usize, Value)>,
    value: Value,
}

enum Layer {
    /// A loop over this axis of the buffer.
    Axis {
        var: Value,
        axis: usize,
    },
    /// A loop that the index does not follow.
    Sum {
        var: Value,
        range: Range,
    },
    Arm {
        condition: Value,
        side: usize,
    },
}

impl Inversion {
    fn of(func: &Func, buffer: BufferId) -> Option<Self> {
        let (definitions, shape) = (Definitions::of(func), &func[buffer].shape);
        let scope = routes(&func.body, |stmt| stmt.allocated() == Some(buffer)).first()?.depth();
        let sites = routes(&func.body, |stmt| stmt.written() == Some(buffer));
        let stores: Vec<_> = sites
            .iter()
            .map(|site| site.store().filter(|store| store.write == Write::Add))
            .collect::<Option<_>>()?;

        let (mut depth, mut owned, mut bare_arms) = (scope, vec![None; shape.len()], Vec::new());
        while let Some(first) = sites.first()
            && sites
                .iter()
                .all(|site| site.depth() > depth && site.turns[depth] == first.turns[depth])
        {
            if let Some((var, range)) = first.at(depth).counter() {
                let each = Loop { var, range, body: Block::new(), folds: Vec::new() };
                let owns = |&axis: &usize| {
                    stores.iter().all(|store| definitions.covers(&each, shape, &store.index, axis))
                };
                let may_stop = first.at(depth).as_repeat().is_some_and(|it| it.stop.is_some());
                let Some(axis) = (0..shape.len()).find(owns).filter(|_| !may_stop) else { break };
                owned[axis] = Some(var);
            } else {
                let mut turns = first.turns[..=depth].to_vec();
                turns[depth].side ^= 1;
                bare_arms.push((turns, owned.clone()));
            }
            depth += 1;
        }
        let terms: Vec<_> = sites
            .iter()
            .map(|site| Term::of(func, &definitions, &site.from(depth), &owned))
            .collect::<Option<_>>()?;
        if depth == 0
            && sites.iter().zip(&terms).all(|(site, term)| term.suits_partial_sums(shape, site))
        {
            return None;
        }
        let last = sites.last()?;
        // The terms are computed again later, when the state of a loop may have changed.
        let states = last.open_states();
        let mut slices = terms.iter().flat_map(|term| &term.layers).flat_map(|(_, slice)| slice);
        if slices.any(|stmt| stmt.reads_any(&states)) {
            return None;
        }
        Some(Self {
            buffer,
            way_in: last.turns[..depth].to_vec(),
            owned,
            after: last.turns[depth].at,
            bare_arms,
            terms,
        })
    }

    fn apply(self, func: &mut Func) {
        let mut builder = Builder::new(func);
        let ty = builder.func[self.buffer].ty;
        let zero = |builder: &mut Builder| builder.define(ty, Expr::Literal(Literal::Int(0)));
        builder.each_element(self.buffer, &self.owned, &mut |builder, index| {
            let terms: Vec<_> = self.terms.iter().map(|term| term.at(builder, &index)).collect();
            let total = builder.combine(Prim::Add, terms).unwrap_or_else(|| zero(builder));
            builder.store(self.buffer, index, total, Write::Once);
        });
        let mut insertions = vec![(&self.way_in, self.after + 1, builder.take())];
        for (turns, owned) in &self.bare_arms {
            builder.each_element(self.buffer, owned, &mut |builder, index| {
                let zero = zero(builder);
                builder.store(self.buffer, index, zero, Write::Once);
            });
            insertions.push((turns, 0, builder.take()));
        }
        for (turns, at, block) in insertions {
            block_at(&mut func.body, turns).splice(at..at, block);
        }
        retain_stmts(&mut func.body, &mut |stmt| {
            !as_store(stmt).is_some_and(|it| it.buffer == self.buffer && it.write == Write::Add)
        });
        for_each_stmt_mut(&mut func.body, &mut |stmt| match stmt {
            Stmt::Alloc { buffer, zeroed } if *buffer == self.buffer => *zeroed = false,
            _ => {}
        });
    }
}

impl Term {
    /// `None` if finding this term from the element would do more work than the addition does.
    fn of(func: &Func, definitions: &Definitions, site: &Route, owned: &Owned) -> Option<Self> {
        let store = site.store()?;
        let shape = &func[store.buffer].shape;
        let mut open: Vec<_> = (0..shape.len()).filter(|&axis| owned[axis].is_none()).collect();
        let slices = site
            .slice(&mut Needs::of(store.index.iter().copied().chain([store.value])).with_checks());
        let mut layers = Vec::new();
        for (depth, slice) in slices.into_iter().skip(1).enumerate() {
            let layer = match site.at(depth) {
                // The matrix product takes these additions as they are.
                Stmt::For(each) if func[each.var].stays_rolled => return None,
                Stmt::For(each) => match open
                    .iter()
                    .position(|&axis| definitions.covers(each, shape, &store.index, axis))
                {
                    Some(found) => Layer::Axis { var: each.var, axis: open.remove(found) },
                    None => Layer::Sum { var: each.var, range: each.range },
                },
                Stmt::If(branch) => {
                    Layer::Arm { condition: branch.condition, side: site.turns[depth].side }
                }
                _ => return None,
            };
            let is_repeated = open.iter().any(|&axis| !is_short(shape[axis]));
            let must_stay = |stmt: &Stmt| stmt.has_check() || stmt.has_intrinsic();
            if slice.iter().any(|stmt| must_stay(stmt) || is_repeated && stmt.has_loop()) {
                return None;
            }
            layers.push((layer, slice));
        }
        let is_search = open.iter().any(|&axis| !is_short(shape[axis]))
            && layers.iter().any(|(layer, _)| matches!(layer, Layer::Sum { .. }));
        let pinned = open.into_iter().map(|axis| (axis, store.index[axis])).collect();
        (!is_search).then_some(Self { layers, pinned, value: store.value })
    }

    /// Whether it is like a weight's gradient in a kernel that reads the same rows anyway. Summing
    /// that in parts as the rows go by is cheaper than reading them again.
    fn suits_partial_sums(&self, shape: &[Extent], site: &Route) -> bool {
        let loops: Vec<_> = self
            .layers
            .iter()
            .filter(|(layer, _)| !matches!(layer, Layer::Arm { .. }))
            .map(|(layer, _)| layer)
            .collect();
        let [rows @ .., Layer::Axis { .. }] = &loops[..] else { return false };
        !rows.is_empty()
            && rows.iter().all(|layer| matches!(layer, Layer::Sum { .. }))
            && !self
                .layers
                .iter()
                .skip_while(|(layer, _)| !matches!(layer, Layer::Axis { .. }))
                .flat_map(|(_, slice)| slice)
                .any(Stmt::has_loop)
            && self.pinned.iter().all(|&(axis, _)| is_short(shape[axis]))
            && site
                .at(0)
                .any(|stmt| stmt.written().is_some() && stmt.written() != site.end().written())
    }

    /// What this addition gives to the element at `index`.
    fn at(&self, builder: &mut Builder, index: &[Value]) -> Value {
        self.through(builder, 0, index, &mut Renaming::default())
    }

    fn through(
        &self,
        builder: &mut Builder,
        depth: usize,
        index: &[Value],
        renaming: &mut Renaming,
    ) -> Value {
        let Some((layer, slice)) = self.layers.get(depth) else {
            let hits: Vec<_> = self
                .pinned
                .iter()
                .map(|&(axis, at)| builder.prim(Prim::Eq, [index[axis], renaming.get(at)]))
                .collect();
            let value = renaming.get(self.value);
            return builder
                .combine(Prim::And, hits)
                .map_or(value, |hit| builder.or_zero(hit, 0, |_| value));
        };
        let inside = |builder: &mut Builder, renaming: &mut Renaming| {
            let slice = renaming.block(builder.func, slice);
            builder.block.extend(slice);
            self.through(builder, depth + 1, index, renaming)
        };
        match *layer {
            Layer::Axis { var, axis } => {
                renaming.values.insert(var, index[axis]);
                inside(builder, renaming)
            }
            Layer::Sum { var, range } => {
                builder.fold(Monoid::Sum, renaming.range(range), |builder, position| {
                    renaming.values.insert(var, position);
                    inside(builder, renaming)
                })
            }
            Layer::Arm { condition, side } => {
                builder.or_zero(renaming.get(condition), side, |builder| inside(builder, renaming))
            }
        }
    }
}

fn is_short(extent: Extent) -> bool {
    matches!(extent, Extent::Literal(..=8))
}
