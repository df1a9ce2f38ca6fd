//! Finds buffers that can take over the memory of another: the end of a plain copy, and the new
//! value of a `&mut` parameter. A copy that is never changed may share the caller's.

use std::collections::{BTreeMap, BTreeSet};

use super::analysis::access;
use super::on_host;
use super::peel::peel;
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, IntrinsicKind, Needs, Prim, Range, Role, Stmt,
    Store, Ty, Value, Write, any_stmt, block_at, for_each_stmt, retain_stmts, routes,
};
use crate::plan::{Nest, Step};
use crate::simplify::{Definitions, remove_dead};

#[derive(Default)]
pub struct Takeovers {
    /// From which buffer to which.
    pub pairs: Vec<(BufferId, BufferId)>,
    /// Whether the nest is a copy, and has nothing left to do after its takeover.
    pub is_copy: bool,
    /// What the host must find true as well.
    pub condition: Option<Value>,
    /// Checks that must pass first, so that a refused call leaves the parameter as it was.
    pub checks_first: Option<Block>,
}

/// `waiting` are the buffers not yet allocated. `scalars` and `later` run, or run again, after the nest.
pub fn find(
    func: &Func,
    nest: &Nest,
    waiting: &[BufferId],
    scalars: &[Stmt],
    later: &[Stmt],
) -> Takeovers {
    let is_read_again = |buffer| {
        [scalars, later]
            .iter()
            .any(|block| any_stmt(block, &mut |stmt| stmt.read() == Some(buffer)))
    };
    let updated = |output: usize| func.signature.outputs[output].updates.map(Role::Input);
    let is_updated = |buffer: BufferId| {
        (0..func.signature.outputs.len()).any(|output| updated(output) == Some(func[buffer].role))
    };

    let copy = plain_copy(func, nest).filter(|&(from, to)| {
        let is_expendable = func[from].role == Role::Local || is_updated(from);
        is_expendable && !func.is_list(to) && !matches!(func[to].role, Role::Saved(_))
    });
    let in_place = waiting.iter().filter_map(|&to| {
        let Role::Output(output) = func[to].role else { return None };
        let from = func.buffer_ids().find(|&from| Some(func[from].role) == updated(output))?;
        let is_written_again = any_stmt(later, &mut |stmt| stmt.written() == Some(to));
        (updates_each_element(nest, from, to) && !is_written_again).then_some((from, to))
    });
    let mut pairs: Vec<_> = copy.map_or_else(|| in_place.collect(), |pair| vec![pair]);
    pairs.retain(|&(from, to)| waiting.contains(&to) && !is_read_again(from));

    let mut checks_first = None;
    if pairs.iter().any(|&(from, _)| is_updated(from)) {
        let mut needs = Needs::default().with_checks();
        let checks = needs.slice(later);
        let binds_axis = |stmt: &Stmt| matches!(stmt, Stmt::Bind { .. } | Stmt::Intrinsic(_));
        let is_unwritten = |buffer: &BufferId| {
            waiting.contains(buffer)
                || any_stmt(&nest.body, &mut |stmt| stmt.written() == Some(*buffer))
        };
        if nest.body.iter().any(Stmt::has_check)
            || later.iter().any(binds_axis)
            || needs.buffers.iter().any(is_unwritten)
        {
            return Takeovers::default();
        }
        checks_first = Some(checks);
    }
    Takeovers { is_copy: copy.is_some() && !pairs.is_empty(), pairs, condition: None, checks_first }
}

/// Lets a primitive write where its result would be copied, as from each arm of a branch.
pub fn aim_primitives(func: &mut Func) {
    for route in routes(&func.body.clone(), |stmt| matches!(stmt, Stmt::Intrinsic(_))) {
        let (Some(result), None) = (route.end().written(), route.end().allocated()) else {
            continue;
        };
        let Some(copy) = route.blocks[route.depth()].get(route.turns[route.depth()].at + 1) else {
            continue;
        };
        let mut nest = Nest { grid: Vec::new(), body: vec![copy.clone()] };
        peel(&mut nest);
        let Some((_, to)) = plain_copy(func, &nest).filter(|it| it.0 == result) else { continue };
        let count = |test: &dyn Fn(&Stmt) -> bool| routes(&func.body, test).len();
        if matches!(func[to].role, Role::Local | Role::Saved(_))
            && func[result].role == Role::Local
            && count(&|stmt| stmt.read() == Some(result)) == 1
            && count(&|stmt| stmt.read() == Some(to)) > 0
            && route.loops().next().is_none()
            && !route.enclosing().any(|stmt| stmt.as_repeat().is_some())
        {
            let (block, at) =
                (block_at(&mut func.body, route.way_in()), route.turns[route.depth()].at);
            block[at].buffers_mut(|buffer| *buffer = if *buffer == result { to } else { *buffer });
            block.remove(at + 1);
            remove_dead(func);
            return aim_primitives(func);
        }
    }
}

/// Gives a result that is a plain copy of a seed, or of a sort's order, a loop of its own, which may
/// never have to run.
pub fn separate_copies(func: &mut Func) {
    let (definitions, orders, mut copies) = (Definitions::of(func), orders(func), Vec::new());
    for result in read_only(func) {
        let found = routes(&func.body, |stmt| stmt.written() == Some(result));
        let Some((route, store)) = found.first().and_then(|it| Some((it, it.store()?))) else {
            continue;
        };
        let Some(Expr::Load(from, index)) = definitions.get(store.value) else { continue };
        let shape = &func[result].shape;
        let is_whole = !route.is_conditional()
            && (store.index.iter().zip(shape))
                .map(|(&var, &it)| (var, Range::Over(it)))
                .eq(route.loops().map(|it| (it.var, it.range)));
        let axis_of = |(var, extent): (&Value, &Extent)| {
            store.index.iter().position(|it| it == var).filter(|&at| shape[at] == *extent)
        };
        let axes: Option<Vec<_>> = index.iter().zip(&func[*from].shape).map(axis_of).collect();
        let is_fit = match func[result].role {
            Role::Gradient(_) => matches!(func[*from].role, Role::Seed(_)) && *index == store.index,
            Role::Output(_) => orders.contains(from) && index.len() == shape.len(),
            _ => false,
        };
        if is_fit && is_whole && store.write == Write::Once {
            copies.extend(axes.map(|axes| (*from, axes, result)));
        }
    }
    for (from, axes, result) in &copies {
        retain_stmts(&mut func.body, &mut |stmt| stmt.written() != Some(*result));
        let mut builder = Builder::new(func);
        builder.each_element(*result, &vec![None; axes.len()], &mut |builder, index| {
            let element = builder.load(*from, axes.iter().map(|&axis| index[axis]).collect());
            builder.store(*result, index, element, Write::Once);
        });
        let copy = builder.take();
        func.body.extend(copy);
    }
    if !copies.is_empty() {
        remove_dead(func);
    }
}

/// The buffers that live to the end of the function, and that only sorts write.
pub fn orders(func: &Func) -> Vec<BufferId> {
    let is_sort = |stmt: &Stmt| match stmt {
        Stmt::Intrinsic(it) => matches!(it.kind, IntrinsicKind::Order { .. }),
        _ => false,
    };
    let is_order = |&buffer: &BufferId| {
        let writers = routes(&func.body, |stmt| stmt.written() == Some(buffer));
        !writers.is_empty() && writers.iter().all(|route| is_sort(route.end()))
    };
    let is_index = |&buffer: &BufferId| func[buffer].ty == Ty::I64;
    func.body.iter().filter_map(Stmt::allocated).filter(is_index).filter(is_order).collect()
}

/// The buffers that have one store, and that only the runtime reads: results, and the inputs of primitives.
pub fn read_only(func: &Func) -> Vec<BufferId> {
    let (mut stores, mut loaded) = (BTreeMap::<BufferId, usize>::new(), BTreeSet::new());
    for_each_stmt(&func.body, &mut |stmt| {
        stmt.written().into_iter().for_each(|buffer| *stores.entry(buffer).or_default() += 1);
        loaded.extend(stmt.read().filter(|_| !stmt.has_intrinsic()));
    });
    stores.retain(|buffer, count| {
        let is_free = match func[*buffer].role {
            Role::Output(output) => func.signature.outputs[output].updates.is_none(),
            role => matches!(role, Role::Gradient(_) | Role::Local),
        };
        *count == 1 && is_free && !func.is_list(*buffer) && !loaded.contains(buffer)
    });
    stores.into_keys().collect()
}

/// The takeover of an input, a seed or one of the `orders`, if the nest only copies that to one of the `read_only`. With
/// the axes in another order, the host tests that only those of size 1 have moved.
pub fn shared(
    func: &mut Func,
    nest: &Nest,
    [read_only, orders]: [&[BufferId]; 2],
    steps: &mut Vec<Step>,
) -> Option<Takeovers> {
    let (from, index, store) = lone_copy(nest)?;
    let is_kept = |param| func.signature.outputs.iter().all(|it| it.updates != Some(param));
    let is_fit = match func[from].role {
        Role::Input(param) => func[store.buffer].role == Role::Local && is_kept(param),
        Role::Seed(_) => true,
        _ => orders.contains(&from) && matches!(func[store.buffer].role, Role::Output(_)),
    };
    if !is_fit || func.is_list(from) || !read_only.contains(&store.buffer) {
        return None;
    }
    let axes = |buffer: BufferId, index: &[Value]| -> Vec<(Value, Extent)> {
        index.iter().copied().zip(func[buffer].shape.iter().copied()).collect()
    };
    let (source, target) = (axes(from, index), axes(store.buffer, &store.index));
    let is_whole =
        |axes: &[_]| axes.len() == nest.grid.len() && nest.grid.iter().all(|it| axes.contains(it));
    if !is_whole(&source) || !is_whole(&target) {
        return None;
    }
    let place = |axis: &(Value, Extent)| target.iter().position(|it| it == axis);
    let condition = on_host(func, steps, |host| {
        let mut tests = Vec::new();
        for (at, outer) in source.iter().enumerate() {
            for inner in source[at + 1..].iter().filter(|inner| place(inner) < place(outer)) {
                let sizes = [outer.1, inner.1].map(|extent| host.size(extent));
                let least = host.prim(Prim::Min, sizes);
                tests.push(host.with(Prim::Le, least, 1));
            }
        }
        host.combine(Prim::And, tests)
    });
    let pairs = vec![(from, store.buffer)];
    Some(Takeovers { pairs, is_copy: true, condition, checks_first: None })
}

/// The buffer and the index that are loaded, and the store, if the nest only moves elements.
fn lone_copy(nest: &Nest) -> Option<(BufferId, &[Value], &Store)> {
    let mut work = nest.body.iter().filter(|stmt| !matches!(stmt, Stmt::Let(_, Expr::Literal(_))));
    let (Stmt::Let(element, Expr::Load(from, index)), Stmt::Store(store), None) =
        (work.next()?, work.next()?, work.next())
    else {
        return None;
    };
    (store.value == *element && store.write == Write::Once).then_some((*from, index, store))
}

/// The two ends, if all that the nest does is to copy one buffer whole.
fn plain_copy(func: &Func, nest: &Nest) -> Option<(BufferId, BufferId)> {
    let (from, index, store) = lone_copy(nest)?;
    let is_same = store.index == index;
    let is_whole =
        nest.grid.iter().copied().eq(index.iter().copied().zip(func[from].shape.iter().copied()));
    (is_same && is_whole && func[from].shape == func[store.buffer].shape)
        .then_some((from, store.buffer))
}

/// Whether a load of a `&mut` parameter follows a store of its new value.
pub fn reads_after_update(func: &Func, block: &[Stmt]) -> bool {
    let mut updated = Vec::new();
    any_stmt(block, &mut |stmt| {
        if let Some(Role::Output(output)) = stmt.written().map(|buffer| func[buffer].role) {
            updated.extend(func.signature.outputs[output].updates.map(Role::Input));
        }
        stmt.read().is_some_and(|buffer| updated.contains(&func[buffer].role))
    })
}

/// Whether each element of `from` is read only by the position that then stores it in `to`.
fn updates_each_element(nest: &Nest, from: BufferId, to: BufferId) -> bool {
    let (mut indices, mut is_stored, mut is_safe) = (Vec::new(), false, true);
    for_each_stmt(&nest.body, &mut |stmt| {
        if let Some((buffer, index)) =
            access(stmt).filter(|&(buffer, _)| buffer == from || buffer == to)
        {
            is_safe &= !is_stored && nest.grid.iter().all(|(var, _)| index.contains(var));
            is_stored = buffer == to;
            indices.push(index);
        }
    });
    is_safe && is_stored && indices.windows(2).all(|pair| pair[0] == pair[1])
}
