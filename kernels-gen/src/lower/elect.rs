//! Decides which update of an overwriting, greatest or least scatter wins each element.
//!
//! A first pass leaves the highest rank in a buffer of winners, and then only the winner stores.
//! That gives the same result in any order of execution, and the gradient to the winner alone.

use crate::ir::{
    Block, BufferId, Builder, Expr, Func, Needs, Prim, Range, Renaming, Route, Stmt, Store, Ty,
    Value, Write, any_stmt, block_at, retain_stmts, rewrite_stmts, routes,
};

pub fn winners(func: &mut Func, has_backward: bool) {
    let mut contested = Vec::new();
    for route in routes(&func.body, |stmt| matches!(stmt, Stmt::Store(_))) {
        let needs_winner = |store: &&Store| {
            let has_gradient = has_backward && func.signature.may_be_float(func[store.buffer].ty);
            store.write == Write::Last
                || has_gradient && matches!(store.write, Write::Max | Write::Min)
        };
        contested.extend(route.store().filter(needs_winner).map(|store| store.buffer));
    }
    contested.dedup();
    for buffer in contested {
        let Some(alloc) = routes(&func.body, |stmt| stmt.allocated() == Some(buffer)).pop() else {
            continue;
        };
        let (way_in, start) = (alloc.way_in().to_vec(), alloc.turns[alloc.depth()].at + 1);
        let block = block_at(&mut func.body, &way_in);
        let end = block
            .iter()
            .rposition(|stmt| stmt.any(|stmt| stmt.written() == Some(buffer)))
            .map_or(start, |last| last + 1);
        let writers: Block = block.drain(start..end).collect();
        let elected = elect(&mut Builder::new(func), buffer, writers, has_backward);
        block_at(&mut func.body, &way_in).splice(start..start, elected);
    }
}

struct Election {
    buffer: BufferId,
    winners: BufferId,
    /// The axes of the buffer that `winners` has: along the others, the same update wins.
    axes: Vec<usize>,
    /// For a greatest or least scatter, its result.
    best: Option<BufferId>,
    /// For each store of such a scatter whose value is computed, where the first pass leaves that.
    /// A second kernel may round it differently, and would find no update equal to the result.
    offers: Vec<Option<BufferId>>,
}

fn elect(builder: &mut Builder, buffer: BufferId, mut writers: Block, has_backward: bool) -> Block {
    let found = routes(
        &writers,
        |stmt| matches!(stmt, Stmt::Store(store) if store.buffer == buffer && store.write != Write::Once),
    );
    let Some((update, store)) = found.first().and_then(|route| Some((route, route.store()?)))
    else {
        return writers;
    };
    let (name, shape) = (builder.func[buffer].name.clone(), builder.func[buffer].shape.clone());
    let overwrites = store.write == Write::Last;

    let is_free = |axis: usize| {
        let others = store
            .index
            .iter()
            .enumerate()
            .filter(|&(other, _)| other != axis)
            .map(|(_, &position)| position);
        let mut needs = Needs::of(others);
        update.slice(&mut needs);
        let var = store.index[axis];
        overwrites
            && found.len() == 1
            && update.loops().any(|each| each.var == var)
            && !needs.values.contains(&var)
            && update.loops().all(|each| each.var != var || each.range == Range::Over(shape[axis]))
    };
    let axes: Vec<_> = (0..shape.len()).filter(|&axis| !is_free(axis)).collect();
    let free_vars: Vec<_> = (0..shape.len())
        .filter(|axis| !axes.contains(axis))
        .map(|axis| store.index[axis])
        .collect();
    let winners = builder.local(
        &format!("{name}_winner"),
        Ty::I64,
        axes.iter().map(|&axis| shape[axis]).collect(),
    );
    let best = (!overwrites)
        .then(|| builder.local(&format!("{name}_best"), builder.func[buffer].ty, shape.clone()));
    let sites = routes(&writers, |stmt| stmt.written() == Some(buffer));
    let offers = sites.iter().map(|site| best.and_then(|_| offer(builder, site))).collect();
    let election = Election { buffer, winners, axes, best, offers };
    let ranked: Vec<_> = sites.iter().map(|site| ranked_loops(site, &free_vars)).collect();
    let position = |site: usize| ranked[site].iter().map(|&(var, _)| var).collect();

    if let Some(best) = best {
        builder.alloc(best, false);
        election.pass(builder, &writers, &[], &mut |builder, site, store| {
            let value = builder.define(
                builder.func[store.value].ty,
                Expr::Derivative { value: store.value, slopes: Vec::new() },
            );
            if let Some(offer) = election.offers[site] {
                builder.store(offer, position(site), value, Write::Once);
            }
            builder.store(best, store.index, value, store.write);
        });
    }
    builder.alloc(winners, true);
    election.pass(builder, &writers, &free_vars, &mut |builder, site, mut store| {
        if let Some(offer) = election.offers[site] {
            store.value = builder.load(offer, position(site));
        }
        election.stand(builder, &ranked[site], &store)
    });
    election.each_store(builder, &mut writers, &mut |builder, site, store| {
        // Without a backward, the base may be copied whole and then overwritten.
        if store.write == Write::Once && !has_backward {
            return builder.push(Stmt::Store(store));
        }
        let rank = election.rank(builder, &ranked[site], &store);
        let winner = builder.load(winners, election.seat(&store));
        let wins = builder.prim(Prim::Eq, [winner, rank]);
        builder.when(wins, |builder| builder.store(buffer, store.index, store.value, Write::Once));
    });
    builder.block.append(&mut writers);
    builder.take()
}

/// Allocates a buffer for what a store gives at each position of its loops, unless that is a plain
/// element of an earlier tensor. It starts zeroed, so that fusion leaves it alone.
fn offer(builder: &mut Builder, site: &Route) -> Option<BufferId> {
    let value = site.store()?.value;
    let is_own = |buffer| any_stmt(site.blocks[0], &mut |stmt| stmt.allocated() == Some(buffer));
    let is_computed = any_stmt(site.blocks[0], &mut |stmt| {
        let mut defines = false;
        stmt.results(|result| defines |= result == value);
        defines && stmt.read().is_none_or(is_own)
    });
    let extent = |(_, range)| if let Range::Over(extent) = range { Some(extent) } else { None };
    let shape = site
        .enclosing()
        .filter_map(Stmt::counter)
        .map(extent)
        .collect::<Option<_>>()
        .filter(|_| is_computed)?;
    let offer = builder.local("offers", builder.func[value].ty, shape);
    builder.alloc(offer, true);
    Some(offer)
}

type Loops = Vec<(Value, Range)>;

fn ranked_loops(site: &Route, free_vars: &[Value]) -> Loops {
    site.enclosing().filter_map(Stmt::counter).filter(|(var, _)| !free_vars.contains(var)).collect()
}

type Replace<'a> = dyn FnMut(&mut Builder, usize, Store) + 'a;

impl Election {
    /// Replaces each store to the buffer; `replace` is told which it is.
    fn each_store(&self, builder: &mut Builder, block: &mut Block, replace: &mut Replace) {
        let mut site = 0;
        let mut rewrite = |builder: &mut Builder, stmt| match stmt {
            Stmt::Store(store) if store.buffer == self.buffer => {
                replace(builder, site, store);
                site += 1;
            }
            other => builder.push(other),
        };
        *block =
            builder.nested(|builder| rewrite_stmts(builder, std::mem::take(block), &mut rewrite)).0;
    }

    /// Adds a copy of the writers with other stores, and without the loops over `free_vars`.
    fn pass(
        &self,
        builder: &mut Builder,
        writers: &Block,
        free_vars: &[Value],
        replace: &mut Replace,
    ) {
        let mut copy = writers.clone();
        self.each_store(builder, &mut copy, replace);
        let mut needs = Needs::default();
        needs.buffers.extend(self.offers.iter().flatten().chain(&self.best).chain([&self.winners]));
        // The checks of the values alone stay with the real stores.
        retain_stmts(&mut copy, &mut |stmt| {
            let Stmt::Check(check) = stmt else { return true };
            let mut needs = Needs::of([check.holds]);
            needs.slice(writers);
            !free_vars.iter().any(|var| needs.values.contains(var))
        });
        let copy = needs.with_checks().slice(&copy);
        let mut unwrap = |builder: &mut Builder, stmt| match stmt {
            Stmt::For(each) if free_vars.contains(&each.var) => {
                let (start, end) = builder.ends(each.range);
                let has_run = builder.prim(Prim::Gt, [end, start]);
                builder.push(Stmt::Let(each.var, Expr::Prim(Prim::Cast, vec![start])));
                builder.when(has_run, |builder| builder.block.extend(each.body));
            }
            other => builder.push(other),
        };
        let copy = builder.nested(|builder| rewrite_stmts(builder, copy, &mut unwrap)).0;
        let copy = Renaming::default().block(builder.func, &copy);
        builder.block.extend(copy);
    }

    fn seat(&self, store: &Store) -> Vec<Value> {
        self.axes.iter().map(|&axis| store.index[axis]).collect()
    }

    /// A later overwrite outranks an earlier one and the base. Among equal extremes it is the reverse.
    fn rank(&self, builder: &mut Builder, loops: &Loops, store: &Store) -> Value {
        let mut rank = builder.int(0);
        if store.write != Write::Once {
            for &(var, range) in loops {
                let (_, size) = builder.ends(range);
                rank = builder.scale_add(rank, size, var);
            }
            rank = builder.with(Prim::Add, rank, 1);
        }
        if self.best.is_none() {
            return rank;
        }
        let highest = builder.int(i64::MAX);
        builder.prim(Prim::Sub, [highest, rank])
    }

    fn stand(&self, builder: &mut Builder, loops: &Loops, store: &Store) {
        let is_candidate = match self.best {
            None if store.write == Write::Once => return,
            None => builder.truth(true),
            Some(best) => {
                let best = builder.load(best, store.index.clone());
                let tests = [
                    builder.prim(Prim::Eq, [store.value, best]),
                    builder.prim(Prim::IsNan, [store.value]),
                ];
                builder.prim(Prim::Or, tests)
            }
        };
        let rank = self.rank(builder, loops, store);
        builder.when(is_candidate, |builder| {
            builder.store(self.winners, self.seat(store), rank, Write::Max)
        });
    }
}
