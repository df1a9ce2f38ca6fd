//! A pointwise step that alone reads a tensor runs where each element of that tensor is made.
//!
//! This fuses what inlining cannot: a producer that makes passes over rows of its own choosing,
//! such as the channels of a batch norm. The tensor between the two is then never stored or saved.

use super::free_locals;
use crate::ir::{
    Block, BufferId, Expr, Func, Needs, Prim, Range, Renaming, Stmt, Store, Turn, Value, Write,
    any_stmt, block_at, routes,
};

pub fn join_one(func: &mut Func) -> bool {
    // A custom backward needs its tensors whole.
    if any_stmt(&func.body, &mut |stmt| matches!(stmt, Stmt::Custom(_))) {
        return false;
    }
    let mut candidates = free_locals(func).into_iter().filter(|&(_, zeroed)| !zeroed);
    let Some(epilogue) = candidates.find_map(|(buffer, _)| Epilogue::of(func, buffer)) else {
        return false;
    };
    epilogue.apply(func);
    true
}

struct Epilogue {
    /// The way to the producer's one store, and that store.
    site: Vec<Turn>,
    store: Store,
    /// Where the consumer stands in the top level, and its variables as they index the tensor.
    consumer: usize,
    vars: Vec<Value>,
    /// What it does for one element, with the scalars that it takes from after the producer.
    work: Block,
}

impl Epilogue {
    fn of(func: &Func, buffer: BufferId) -> Option<Self> {
        let ([site], [load]) = (
            &routes(&func.body, |stmt| stmt.written() == Some(buffer))[..],
            &routes(&func.body, |stmt| stmt.read() == Some(buffer))[..],
        ) else {
            return None;
        };
        let (store, Stmt::Let(_, Expr::Load(_, vars))) = (site.store()?, load.end()) else {
            return None;
        };
        let (first, second) = (site.turns[0].at, load.turns[0].at);
        let runs_over = |(&var, &extent)| {
            let mut loops = load.loops().filter(|each| each.folds.is_empty());
            loops.any(|each| each.var == var && each.range == Range::Over(extent))
        };
        let visits_each_once = load.depth() == vars.len()
            && vars.iter().zip(&func[buffer].shape).all(runs_over)
            && load.loops().all(|each| vars.contains(&each.var));
        // The producer's innermost loop must run along the rows of both.
        let along = site.loops().last().map(|each| each.var);
        if first >= second
            || !visits_each_once
            || store.write != Write::Once
            || site.is_conditional()
            || along != Some(*store.index.last()?)
        {
            return None;
        }

        let mut own = Block::new();
        for depth in 1..load.depth() {
            let (_, before) =
                load.blocks[depth].split_last().filter(|(last, _)| last.has_loop())?;
            if before.iter().any(|stmt| stmt.has_loop() || stmt.has_write()) {
                return None;
            }
            own.extend_from_slice(before);
        }
        own.extend_from_slice(load.blocks[load.depth()]);
        let passed = &func.body[first..second];
        let mut needs = Needs::default();
        needs.add_uses(&own);
        needs.buffers.clear();
        let mut work = needs.slice(passed);
        work.append(&mut own);

        let is_passed = |other| any_stmt(passed, &mut |stmt| stmt.written() == Some(other));
        let is_in_the_way = |stmt: &Stmt| match stmt {
            Stmt::Let(..) => stmt.read().is_some_and(|other| other != buffer && is_passed(other)),
            Stmt::Store(own) => {
                own.write != Write::Once || own.index.last() != vars.last() || is_passed(own.buffer)
            }
            other => !matches!(other, Stmt::If(_)),
        };
        let is_relied_on = |stmt: &Stmt| {
            stmt.has_check() || stmt.has_intrinsic() || matches!(stmt, Stmt::Bind { .. })
        };
        let is_free = !any_stmt(&work, &mut |stmt| is_in_the_way(stmt))
            && !passed[1..].iter().any(is_relied_on);
        is_free.then(|| Self {
            site: site.turns.clone(),
            store: store.clone(),
            consumer: second,
            vars: vars.clone(),
            work,
        })
    }

    fn apply(mut self, func: &mut Func) {
        for stmt in &mut self.work {
            if let (true, Stmt::Let(_, expr)) = (stmt.read() == Some(self.store.buffer), stmt) {
                // A cast to the same type is a copy.
                *expr = Expr::Prim(Prim::Cast, vec![self.store.value]);
            }
        }
        let mut renaming = Renaming::default();
        renaming.values.extend(self.vars.into_iter().zip(self.store.index));
        let work = renaming.block(func, &self.work);
        let (first, last) = (self.site[0].at, self.site.len() - 1);
        let at = self.site[last].at;
        block_at(&mut func.body, &self.site[..last]).splice(at..=at, work);

        func.body.remove(self.consumer);
        let is_filled = |stmt: &mut Stmt| match *stmt {
            Stmt::Alloc { buffer, .. } => {
                any_stmt(&self.work, &mut |it| it.written() == Some(buffer))
            }
            _ => false,
        };
        let allocations: Block = func.body.extract_if(first..self.consumer, is_filled).collect();
        func.body.splice(first..first, allocations);
    }
}
