//! Writes a scatter's updates down before they stand for election, if where they go is inexact.
//!
//! An election computes each index in several kernels. A math function may differ in its last bit
//! between scalar and vector code, and the winner would then store somewhere else.

use crate::ir::{
    Builder, Expr, Func, Needs, Prim, Range, Route, Stmt, Ty, Value, Write, any_stmt, block_at,
    routes,
};

pub fn inexact_updates(func: &mut Func) {
    let is_contested = |stmt: &Stmt| match stmt {
        Stmt::Store(store) => !matches!(store.write, Write::Once | Write::Add),
        _ => false,
    };
    for turn in 0..routes(&func.body, is_contested).len() {
        let body = func.body.clone();
        record(func, &body, &routes(&body, is_contested)[turn]);
    }
}

fn record(func: &mut Func, body: &[Stmt], route: &Route) -> Option<()> {
    let store = route.store()?;
    let scope = routes(body, |stmt| stmt.allocated() == Some(store.buffer)).first()?.depth();
    let update = route.from(scope);
    let slices = update.slice(&mut Needs::of(store.index.iter().copied()));
    if update.depth() == 0
        || !slices.iter().any(|slice| any_stmt(slice, &mut |stmt| is_inexact(func, stmt)))
    {
        return None;
    }
    let extent = |range| if let Range::Over(extent) = range { Some(extent) } else { None };
    let shape: Vec<_> = update.loops().map(|each| extent(each.range)).collect::<Option<_>>()?;
    let vars: Vec<Value> = update.loops().map(|each| each.var).collect();

    let mut builder = Builder::new(func);
    let is_made = builder.truth(true);
    let mut column = |name: &str, value: Value| {
        let buffer = builder.local(name, builder.func[value].ty, shape.clone());
        builder.store(buffer, vars.clone(), value, Write::Once);
        buffer
    };
    let places: Vec<_> = store
        .index
        .iter()
        .map(|&position| (!vars.contains(&position)).then(|| column("place", position)))
        .collect();
    let (values, made) = (column("update", store.value), column("is_made", is_made));
    let notes = builder.take();
    // Zeros mark the updates that were skipped, and keep fusion from computing the others again.
    places.iter().flatten().chain([&values, &made]).for_each(|&buffer| builder.alloc(buffer, true));
    let allocs = builder.take();
    builder.each_element(made, &vec![None; shape.len()], &mut |builder, at| {
        let is_made = builder.define(Ty::BOOL, Expr::Load(made, at.clone()));
        builder.when(is_made, |builder| {
            let index =
                places.iter().zip(&store.index).filter_map(|(place, position)| match place {
                    Some(place) => Some(builder.load(*place, at.clone())),
                    None => vars.iter().position(|var| var == position).map(|axis| at[axis]),
                });
            let (index, value) = (index.collect(), builder.load(values, at.clone()));
            builder.store(store.buffer, index, value, store.write);
        });
    });
    let replay = builder.take();

    let at = route.turns[route.depth()].at;
    block_at(&mut func.body, route.way_in()).splice(at..=at, notes);
    let (block, at) = (block_at(&mut func.body, &route.turns[..scope]), route.turns[scope].at);
    block.splice(at + 1..at + 1, replay);
    block.splice(at..at, allocs);
    Some(())
}

/// Whether the statement's result may depend on how it is scheduled.
fn is_inexact(func: &Func, stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Let(_, Expr::Prim(prim, _)) => {
            *prim != Prim::Uniform
                && (prim.cost() >= Prim::Rsqrt.cost() || *prim == Prim::MulAdd)
                && is_float(func, stmt)
        }
        Stmt::For(_) => is_float(func, stmt),
        _ => false,
    }
}

fn is_float(func: &Func, stmt: &Stmt) -> bool {
    let mut is_float = false;
    stmt.results(|value| is_float |= func.signature.may_be_float(func[value].ty));
    is_float
}
