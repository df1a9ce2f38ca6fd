//! A buffer that is only copied somewhere is written there in the first place.

use super::{Definitions, free_locals};
use crate::ir::{
    Block, BufferId, Expr, Func, Needs, Renaming, Stmt, Store, Turn, Value, Write, block_at,
    for_each_stmt, routes,
};

pub fn forward_one(func: &mut Func) -> bool {
    let mut candidates = free_locals(func).into_iter().rev().filter(|&(_, zeroed)| !zeroed);
    let Some(copy) = candidates.find_map(|(buffer, _)| WholeCopy::of(func, buffer)) else {
        return false;
    };
    copy.apply(func);
    true
}

/// The only use of `source`: a store of each of its elements.
struct WholeCopy {
    source: BufferId,
    alloc: Vec<Turn>,
    store_turns: Vec<Turn>,
    store: Store,
    /// The copy's loop variables, as they index the source.
    vars: Vec<Value>,
    /// Computes the store's index from them.
    indexing: Block,
}

impl WholeCopy {
    fn of(func: &Func, source: BufferId) -> Option<Self> {
        let [load] = &routes(&func.body, |stmt| stmt.read() == Some(source))[..] else {
            return None;
        };
        let Stmt::Let(element, Expr::Load(_, vars)) = load.end() else { return None };
        let (mut uses, mut all_once) = (0, true);
        for_each_stmt(&func.body, &mut |stmt| {
            stmt.operands(|value| uses += usize::from(value == *element));
            all_once &= stmt.written() != Some(source)
                || matches!(stmt, Stmt::Store(Store { write: Write::Once, .. }));
        });
        let copy = routes(
            &func.body,
            |stmt| matches!(stmt, Stmt::Store(store) if store.value == *element),
        )
        .pop()?;
        let alloc = routes(&func.body, |stmt| stmt.allocated() == Some(source)).pop()?;
        let (store, scope) = (copy.store()?, alloc.depth());
        let nest = copy.from(scope);
        let definitions = Definitions::of(func);
        let is_covered = |axis| {
            nest.loops().any(|each| definitions.covers(each, &func[source].shape, vars, axis))
        };
        let is_whole = nest.depth() == vars.len()
            && (0..vars.len()).all(is_covered)
            && nest.loops().filter(|each| vars.contains(&each.var)).count() == vars.len();
        // Another writer of the destination, or a reader of a loop's state, that came before the
        // copy could now come after it.
        let between = &nest.blocks[0][alloc.turns[scope].at..nest.turns[0].at];
        let is_overtaken = |stmt: &Stmt| {
            stmt.any(|stmt| stmt.written() == Some(store.buffer)) || stmt.reads_any(&[store.buffer])
        };
        if uses != 1
            || !all_once
            || !is_whole
            || store.write != Write::Once
            || between.iter().any(is_overtaken)
        {
            return None;
        }

        let mut needs = Needs::of(store.index.iter().copied());
        let inner = nest.slice(&mut needs).concat();
        let mut indexing = needs.slice(between);
        indexing.extend(inner);
        let is_arithmetic = |stmt: &Stmt| matches!(stmt, Stmt::Let(..)) && stmt.read().is_none();
        let binds_axis = |stmt: &Stmt| {
            matches!(stmt, Stmt::Bind { .. } | Stmt::Intrinsic(_))
                && stmt.written() == stmt.allocated()
        };
        let is_movable = indexing.iter().all(is_arithmetic)
            && !between.iter().any(binds_axis)
            && !nest.at(0).has_check()
            && !nest.at(0).any(|stmt| stmt.allocated() == Some(store.buffer));
        is_movable.then(|| Self {
            source,
            alloc: alloc.turns.clone(),
            store_turns: copy.turns.clone(),
            store: store.clone(),
            vars: vars.clone(),
            indexing,
        })
    }

    fn apply(self, func: &mut Func) {
        let (last, scope) = (self.store_turns.len() - 1, self.alloc.len() - 1);
        block_at(&mut func.body, &self.store_turns[..last]).remove(self.store_turns[last].at);
        let block = block_at(&mut func.body, &self.alloc[..scope]);
        if let Some(late) =
            block.iter().position(|stmt| stmt.allocated() == Some(self.store.buffer))
        {
            let alloc = block.remove(late);
            block.insert(late.min(self.alloc[scope].at), alloc);
        }
        func.rewrite(|builder, stmt| match stmt {
            Stmt::Store(store) if store.buffer == self.source => {
                let mut renaming = Renaming::default();
                renaming.values.extend(self.vars.iter().copied().zip(store.index));
                let indexing = renaming.block(builder.func, &self.indexing);
                builder.block.extend(indexing);
                let index =
                    self.store.index.iter().map(|&position| renaming.get(position)).collect();
                builder.store(self.store.buffer, index, store.value, Write::Once);
            }
            other => builder.push(other),
        });
    }
}
