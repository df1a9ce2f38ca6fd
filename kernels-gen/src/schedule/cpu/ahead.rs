//! While a kernel works on a row that an index picked, it fetches one that a later index picks.

use super::{Fetch, Kernel};
use crate::ir::{
    Builder, Expr, Extent, Func, Needs, Prim, Renaming, Route, Stmt, Value, block_at, routes,
};
use crate::schedule::analysis::access;

/// How many indices ahead.
const DISTANCE: i64 = 16;

pub fn fetch_picked_rows(func: &mut Func, kernel: &mut Kernel) -> Option<()> {
    kernel.fetches.is_empty().then_some(())?;
    let body = kernel.body.clone();
    let is_row =
        |stmt: &Stmt| stmt.as_loop().is_some_and(|each| !each.body.iter().any(Stmt::has_loop));
    let [route] = &routes(&body, is_row)[..] else { return None };
    let row = route.end().as_loop().filter(|_| !route.is_conditional())?;
    let mut counters: Vec<_> = kernel.grid.iter().map(|&(var, _)| var).collect();
    counters.extend(route.loops().map(|each| each.var));
    let mut own = vec![row.var];
    row.body.iter().for_each(|stmt| stmt.results(|value| own.push(value)));

    let (buffer, index, picking, (counter, extent)) = row.body.iter().find_map(|stmt| {
        let (buffer, index) = access(stmt).filter(|&(buffer, _)| !func.is_list(buffer))?;
        let (_, leading) = index.split_last().filter(|(last, _)| **last == row.var)?;
        let picking = earlier_statements(route, leading);
        let counter = index_counter(func, &picking, &counters)?;
        leading.iter().all(|it| !own.contains(it)).then_some((buffer, index, picking, counter))
    })?;
    let mut builder = Builder::new(func);
    let (size, later) = (builder.size(extent), builder.with(Prim::Add, counter, DISTANCE));
    let last = builder.with(Prim::Sub, size, 1);
    let mut names = Renaming::default();
    names.values.insert(counter, builder.prim(Prim::Min, [later, last]));
    let picking = names.block(builder.func, &picking);
    builder.block.extend(picking);
    let index = index.iter().map(|&position| names.get(position)).collect();
    kernel.fetches.push(Fetch { during: row.var, buffer, index, ahead: Some(builder.int(0)) });
    let at = route.turns[route.depth()].at;
    block_at(&mut kernel.body, route.way_in()).splice(at..at, builder.take());
    Some(())
}

/// The statements on the way to the end of a route that compute `values`, without their checks.
fn earlier_statements(route: &Route, values: &[Value]) -> Vec<Stmt> {
    let before =
        (0..=route.depth()).flat_map(|depth| &route.blocks[depth][..route.turns[depth].at]);
    Needs::of(values.iter().copied()).slice(&before.cloned().collect::<Vec<_>>())
}

/// The loop that runs along the one index that `picking` loads, and the size of that axis. Any other
/// load might rely on a check.
fn index_counter(func: &Func, picking: &[Stmt], counters: &[Value]) -> Option<(Value, Extent)> {
    let mut others = picking.iter().filter(|stmt| {
        !matches!(stmt, Stmt::Let(_, Expr::Prim(..) | Expr::Literal(_) | Expr::Query(_)))
    });
    let (Stmt::Let(_, Expr::Load(buffer, index)), None) = (others.next()?, others.next()) else {
        return None;
    };
    let (&counter, &extent) = index.last().zip(func[*buffer].shape.last())?;
    let is_plain = index.iter().all(|position| counters.contains(position))
        && index.iter().filter(|&&position| position == counter).count() == 1
        && !func.is_list(*buffer)
        && !matches!(extent, Extent::Broadcast(_));
    is_plain.then_some((counter, extent))
}
