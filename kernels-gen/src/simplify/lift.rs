//! An addition to one element from inside a loop or a branch becomes one addition after it.

use std::collections::HashSet;

use super::Definitions;
use crate::ir::{
    Block, Builder, Extent, Fold, Func, Monoid, Prim, Range, Stmt, Store, Value, Write,
    for_each_stmt,
};

pub fn accumulations(func: &mut Func) -> bool {
    let mut ranges = std::collections::HashMap::new();
    let definitions = Definitions::of(func);
    let mut in_range: HashSet<(Value, Extent)> = HashSet::new();
    for_each_stmt(&func.body, &mut |stmt| match stmt {
        Stmt::For(each) => _ = ranges.insert(each.var, each.range),
        Stmt::Store(store) => {
            let axes = store.index.iter().copied().zip(func[store.buffer].shape.iter().copied());
            in_range.extend(axes.filter(|&(position, extent)| {
                match (definitions.literal(position), extent) {
                    (Some(at), Extent::Literal(size)) => (0..size).contains(&at),
                    _ => ranges.get(&position) == Some(&Range::Over(extent)),
                }
            }));
        }
        _ => {}
    });
    let is_in_range = |func: &Func, store: &Store| {
        store
            .index
            .iter()
            .zip(&func[store.buffer].shape)
            .all(|(&position, &extent)| in_range.contains(&(position, extent)))
    };

    let mut changed = false;
    func.rewrite(|builder, mut stmt| {
        let mut lifted = Vec::new();
        match &mut stmt {
            Stmt::For(each) => {
                for mut store in take_invariant(&mut each.body, Some(each.var), |_| true) {
                    let result = builder.func.new_value(builder.func[store.value].ty, None);
                    each.folds.push(Fold { result, monoid: Monoid::Sum, term: store.value });
                    store.value = result;
                    lifted.push(store);
                }
            }
            Stmt::If(branch) => {
                for side in 0..2 {
                    for mut store in take_invariant(&mut branch.arms[side], None, |store| {
                        is_in_range(builder.func, store)
                    }) {
                        store.value = branch.merge_with_zero(builder.func, side, store.value);
                        lifted.push(store);
                    }
                }
            }
            _ => {}
        }
        let range = stmt.as_loop().map(|each| each.range);
        builder.push(stmt);
        for store in lifted {
            changed = true;
            match range.filter(|_| !is_in_range(builder.func, &store)) {
                // Nothing vouches for the index of a loop that never ran.
                Some(range) => when_not_empty(builder, range, store),
                None => builder.push(Stmt::Store(store)),
            }
        }
    });
    changed
}

fn when_not_empty(builder: &mut Builder, range: Range, store: Store) {
    let (start, end) = builder.ends(range);
    let has_run = builder.prim(Prim::Gt, [end, start]);
    builder.when(has_run, |builder| builder.push(Stmt::Store(store)));
}

/// Takes the additions out of `block` whose buffer and index come from outside it.
fn take_invariant(
    block: &mut Block,
    var: Option<Value>,
    allow: impl Fn(&Store) -> bool,
) -> Vec<Store> {
    let mut own: HashSet<_> = var.into_iter().collect();
    block.iter().for_each(|stmt| stmt.results(|value| _ = own.insert(value)));
    let mut buffers: Vec<_> = block.iter().filter_map(Stmt::allocated).collect();
    // An addition to a loop's state keeps its place among the other uses of that.
    for_each_stmt(block, &mut |stmt| match stmt {
        Stmt::Store(store) if store.write == Write::Once => buffers.push(store.buffer),
        other => buffers.extend(other.read()),
    });
    let is_invariant = |stmt: &mut Stmt| {
        matches!(stmt, Stmt::Store(store) if store.write == Write::Add
            && !buffers.contains(&store.buffer)
            && !store.index.iter().any(|position| own.contains(position))
            && allow(store))
    };
    let taken = block.extract_if(.., is_invariant);
    taken
        .filter_map(|stmt| if let Stmt::Store(store) = stmt { Some(store) } else { None })
        .collect()
}
