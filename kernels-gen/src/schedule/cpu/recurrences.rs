//! Lets the positions of a tile take the steps of their sequential loops together.
//!
//! Where the loops end at different steps, the tile goes on until the last has, and the positions
//! that are done sit the steps out.

use std::collections::BTreeMap;

use super::lanes::{arithmetic, outweighs_accesses, scattered};
use super::tiles::Tiler;
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Func, Merge, Monoid, Prim, Range, Repeat, Stmt, Value,
    Write, any_stmt,
};
use crate::schedule::analysis::{Variation, access};

/// The width of a tile that waits for its slowest position, or whose positions each read a row.
pub const NARROW_TILE: i64 = 32;
/// A step with less arithmetic loses more to keeping track of who has stopped than lanes gain.
const WORTH_TRACKING: usize = 16;

/// Whether `body` has a loop of scalar steps that would gain from the lanes of `across`.
pub fn gain(func: &Func, across: &Variation, body: &[Stmt]) -> bool {
    any_stmt(body, &mut |stmt| {
        stmt.as_repeat().is_some_and(|it| {
            it.is_scalar()
                && (it.stop.is_none() || arithmetic(func, it.step()) >= WORTH_TRACKING)
                && outweighs_accesses(func, across, it.step())
        })
    })
}

/// Whether the positions may leave the loop at different steps.
pub fn may_part(repeat: &Repeat) -> bool {
    !repeat.step().iter().any(|stmt| stmt.has_loop() || stmt.any(|it| it.allocated().is_some()))
}

pub fn need_narrow_tiles(func: &Func, across: &Variation, body: &[Stmt]) -> bool {
    any_stmt(body, &mut |stmt| {
        stmt.as_repeat().is_some_and(|it| {
            let ends_vary = matches!(it.range, Range::Span(_, end) if across.varies(end));
            ends_vary || it.stop.is_some() || scattered(func, across, it.step()) > 0
        })
    })
}

impl Tiler {
    pub(super) fn repeat(&mut self, builder: &mut Builder, mut repeat: Repeat) {
        let [mut setup, mut step] = std::mem::take(&mut repeat.blocks);
        let running = repeat.stop.map(|stop| {
            let running = self.column(builder, stop);
            repeat.states.push(running);
            builder.append_to(&mut setup, |builder| {
                let yes = builder.truth(true);
                builder.store(running, Vec::new(), yes, Write::Once);
            });
            builder.append_to(&mut step, |builder| {
                let goes_on = builder.prim(Prim::Not, [stop]);
                builder.store(running, Vec::new(), goes_on, Write::Once);
            });
            running
        });
        let mut own_end = None;
        if let Range::Span(start, end) = repeat.range
            && self.differs(end)
        {
            own_end = Some(end);
            repeat.range = Range::Span(start, self.greatest(builder, |_| end));
        }
        let takes_part = |builder: &mut Builder| {
            let mut tests = Vec::from_iter(running.map(|it| builder.load(it, Vec::new())));
            tests.extend(own_end.map(|end| builder.prim(Prim::Lt, [repeat.var, end])));
            builder.combine(Prim::And, tests)
        };
        if let (mut guarded, Some(test)) = builder.nested(takes_part) {
            builder.append_to(&mut guarded, |builder| only_if(builder, test, step, &repeat.states));
            step = guarded;
        }
        let (setup, ()) = builder.nested(|builder| self.block(builder, setup));
        let (step, stop) = builder.nested(|builder| {
            self.block(builder, step);
            running?;
            let any = self.greatest(builder, |it| takes_part(it).unwrap_or_else(|| it.truth(true)));
            Some(builder.prim(Prim::Not, [any]))
        });
        builder.push(Stmt::Repeat(Repeat { blocks: [setup, step], stop, ..repeat }));
    }

    /// The greatest that `term` gives over the tile.
    fn greatest(
        &mut self,
        builder: &mut Builder,
        term: impl FnOnce(&mut Builder) -> Value,
    ) -> Value {
        let (mut stretch, term) = builder.nested(term);
        let terms = self.column(builder, term);
        builder
            .append_to(&mut stretch, |builder| builder.store(terms, Vec::new(), term, Write::Once));
        self.stretch(builder, stretch);
        let ((start, end), zero) = (builder.ends(self.range()), builder.int(0));
        let slots = Range::Span(zero, builder.prim(Prim::Sub, [end, start]));
        builder.fold(Monoid::Max, slots, |builder, slot| builder.load(terms, vec![slot]))
    }
}

/// Runs `step` if `test` holds. Its scalar states are stored either way, since masked stores are slow.
fn only_if(builder: &mut Builder, test: Value, step: Block, states: &[BufferId]) {
    let is_plain = |&state: &BufferId| {
        let is_use = |stmt: &Stmt| access(stmt).is_some_and(|(buffer, _)| buffer == state);
        step.iter().all(|stmt| {
            access(stmt).map_or(!stmt.any(is_use), |it| it.0 != state || it.1.is_empty())
        })
    };
    let is_scalar = |state: &BufferId| builder.func[*state].shape.len() == 1 && is_plain(state);
    let scalars: Vec<_> = states.iter().copied().filter(is_scalar).collect();
    let before: BTreeMap<_, _> =
        scalars.into_iter().map(|it| (it, builder.load(it, Vec::new()))).collect();
    let mut held = before.clone();
    let (arm, ()) = builder.nested(|builder| {
        for stmt in step {
            match (access(&stmt).and_then(|(state, _)| held.get_mut(&state)), stmt) {
                (Some(held), Stmt::Let(value, _)) => {
                    builder.push(Stmt::Let(value, Expr::Prim(Prim::Cast, vec![*held])))
                }
                (Some(held), Stmt::Store(store)) if store.write == Write::Once => {
                    *held = store.value
                }
                (Some(held), Stmt::Store(store)) => {
                    *held = builder.prim(Prim::Add, [*held, store.value])
                }
                (_, other) => builder.push(other),
            }
        }
    });
    let mut branch = Branch::one_sided(test, 0, arm);
    let merge = |(state, &last): (&BufferId, &Value)| Merge {
        result: builder.func.value_like(last),
        from: [last, before[state]],
    };
    branch.merges = held.iter().map(merge).collect();
    let results: Vec<_> = branch.merges.iter().map(|merge| merge.result).collect();
    builder.push(Stmt::If(branch));
    for (&state, result) in held.keys().zip(results) {
        builder.store(state, Vec::new(), result, Write::Once);
    }
}
