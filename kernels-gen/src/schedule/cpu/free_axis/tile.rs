//! Moves the loops over a tile of the free axis inside all that their lanes share.

use std::collections::{BTreeSet, HashSet};

use crate::ir::{
    Block, Branch, Builder, Expr, Fold, Loop, Merge, Monoid, Prim, Range, Renaming, Stmt, Store,
    Value, Write, free_values, rewrite_stmts,
};
use crate::schedule::cpu::{columns, tiles};
use crate::simplify::sink;

/// The stretch of the free axis that a task works on.
pub struct Tile {
    pub start: Value,
    pub end: Value,
    /// The host's bound on its length.
    pub width: Value,
}

impl Tile {
    pub fn range(&self) -> Range {
        Range::Span(self.start, self.end)
    }

    /// Lets `change` put any statements in the place of each loop over the tile.
    pub fn rewrite(
        &self,
        builder: &mut Builder,
        block: Block,
        mut change: impl FnMut(&mut Builder, Loop),
    ) -> Block {
        let mut rewrite = |builder: &mut Builder, stmt: Stmt| match stmt {
            Stmt::For(each) if each.range == self.range() => change(builder, each),
            other => builder.push(other),
        };
        builder.nested(|builder| rewrite_stmts(builder, block, &mut rewrite)).0
    }

    /// Runs a loop only if the tile has a position. What its lanes share is unchecked otherwise.
    pub fn unless_empty(&self, builder: &mut Builder, mut each: Loop) {
        let has_lanes = builder.prim(Prim::Lt, [self.start, self.end]);
        let mut branch = Branch::one_sided(has_lanes, 0, Vec::new());
        for fold in &mut each.folds {
            let [inner, none] = [(); 2].map(|()| builder.func.value_like(fold.result));
            let of_nothing = if fold.monoid.gives_position() { Monoid::Sum } else { fold.monoid };
            branch.arms[1].push(Stmt::Let(none, Expr::Literal(columns::identity(of_nothing))));
            let result = std::mem::replace(&mut fold.result, inner);
            branch.merges.push(Merge { result, from: [inner, none] });
        }
        branch.arms[0].push(Stmt::For(each));
        builder.push(Stmt::If(branch));
    }

    /// With `shares_much` the loop goes inside its inner loops, which then run once for the tile.
    /// Otherwise they run for each vector, and their folds stay in registers.
    pub fn move_inwards(&self, builder: &mut Builder, each: Loop, shares_much: bool) -> Option<()> {
        let allocates = each.body.iter().any(|stmt| stmt.any(|stmt| stmt.allocated().is_some()));
        let has_loops = each.body.iter().any(Stmt::has_loop);
        if (allocates || shares_much && has_loops)
            && each.folds.is_empty()
            && tiles::can_cross(&each)
        {
            tiles::cross(builder, each, self.width);
        } else if allocates {
            return None;
        } else {
            lift_shared(builder, each);
        }
        Some(())
    }
}

/// Finishes a loop over the tile that is where it will stay. `host` holds the host's values.
pub fn finish(builder: &mut Builder, mut each: Loop, host: &BTreeSet<Value>) {
    let additions = sum_shared_additions(builder, &mut each);
    let (mut shared, mut conditions) = (free_values(&[Stmt::For(each.clone())]), Vec::new());
    shared.retain(|value| !host.contains(value));
    let straight =
        Loop { body: without_guards(&each.body, &shared, &mut conditions), ..each.clone() };
    let push = |builder: &mut Builder, mut each: Loop| {
        sink(&mut each.body, &each.folds.iter().map(|fold| fold.term).collect::<Vec<_>>());
        lift_shared(builder, each);
    };
    if conditions.len() < 2 {
        push(builder, each);
    } else {
        // Most positions pass all their tests of being in range, and get a loop with no branches.
        let results: Vec<_> = each.folds.iter().map(|fold| fold.result).collect();
        let [(plain, first), (guarded, second)] = [straight, each].map(|each| {
            let (block, mut names) =
                (builder.nested(|builder| push(builder, each)).0, Renaming::default());
            (names.block(builder.func, &block), names)
        });
        let merge = |result| Merge { result, from: [first.get(result), second.get(result)] };
        let condition =
            builder.combine(Prim::And, conditions).unwrap_or_else(|| builder.truth(true));
        let merges = results.into_iter().map(merge).collect();
        builder.push(Stmt::If(Branch { condition, arms: [plain, guarded], merges }));
    }
    builder.block.extend(additions);
}

/// Runs once, before a loop that is not empty, what is the same in all its iterations.
fn lift_shared(builder: &mut Builder, mut each: Loop) {
    let mut varying = HashSet::from([each.var]);
    let is_shared = |stmt: &mut Stmt| {
        let varies = stmt.has_write()
            || free_values(std::slice::from_ref(stmt)).iter().any(|value| varying.contains(value));
        stmt.results(|value| varying.extend(varies.then_some(value)));
        !varies
    };
    builder.block.extend(each.body.extract_if(.., is_shared));
    builder.push(Stmt::For(each));
}

/// `block` as it runs when each guard among `shared` holds. Those go to `conditions`.
fn without_guards(block: &[Stmt], shared: &BTreeSet<Value>, conditions: &mut Vec<Value>) -> Block {
    let mut straight = Vec::new();
    for stmt in block {
        match stmt {
            Stmt::If(Branch { condition, arms: [taken, other], merges })
                if shared.contains(condition) && other.is_empty() =>
            {
                conditions.push(*condition);
                straight.extend(without_guards(taken, shared, conditions));
                let copy = |merge: &Merge| Expr::Prim(Prim::Cast, vec![merge.from[0]]);
                straight.extend(merges.iter().map(|merge| Stmt::Let(merge.result, copy(merge))));
            }
            Stmt::If(branch) => {
                let arms =
                    branch.arms.each_ref().map(|arm| without_guards(arm, shared, conditions));
                straight.push(Stmt::If(Branch { arms, ..branch.clone() }));
            }
            other => straight.push(other.clone()),
        }
    }
    straight
}

/// Turns each addition of all lanes to one element into a fold. Gives what then follows the loop.
fn sum_shared_additions(builder: &mut Builder, each: &mut Loop) -> Block {
    let (outside, mut terms) = (free_values(&[Stmt::For(each.clone())]), HashSet::new());
    each.body.iter().for_each(|stmt| stmt.results(|value| _ = terms.insert(value)));
    let mut sum = |store: &Store| {
        let is_shared = store.write == Write::Add
            && terms.contains(&store.value)
            && store.index.iter().all(|position| outside.contains(position));
        let result = is_shared.then(|| builder.func.value_like(store.value))?;
        each.folds.push(Fold { result, monoid: Monoid::Sum, term: store.value });
        Some(Store { value: result, ..store.clone() })
    };
    take_stores(&mut each.body, &outside, &mut sum)
}

/// Takes out the stores that `replace` has another for, with the branches on `outside` around them.
fn take_stores(
    block: &mut Block,
    outside: &BTreeSet<Value>,
    replace: &mut impl FnMut(&Store) -> Option<Store>,
) -> Block {
    let mut taken = Vec::new();
    block.retain_mut(|stmt| match stmt {
        Stmt::Store(store) => replace(store).map(|store| taken.push(Stmt::Store(store))).is_none(),
        Stmt::If(Branch { condition, arms, .. }) if outside.contains(condition) => {
            let arms = arms.each_mut().map(|arm| take_stores(arm, outside, replace));
            if arms.iter().any(|arm| !arm.is_empty()) {
                taken.push(Stmt::If(Branch { condition: *condition, arms, merges: Vec::new() }));
            }
            true
        }
        _ => true,
    });
    taken
}
