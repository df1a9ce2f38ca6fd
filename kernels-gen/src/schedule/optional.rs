//! What only a backward or an unrequested gradient needs is stored only if that is asked for, and
//! an optional input is loaded only if it is there.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::{
    BufferId, Builder, Expr, Func, Prim, Query, Role, Stmt, Value, Write, for_each_stmt, routes,
};
use crate::products::Known;
use crate::signature::Passing;
use crate::simplify::Definitions;

/// The requests that need a buffer: the gradients of parameters, or `None` for a backward.
type Requests = BTreeSet<Option<usize>>;

/// Puts each store to such a buffer under its condition, and returns the conditions.
pub fn guard(func: &mut Func) -> BTreeMap<BufferId, Value> {
    let gradients = func
        .body
        .iter()
        .filter_map(Stmt::allocated)
        .filter(|&buffer| matches!(func[buffer].role, Role::Gradient(_) | Role::Terms(_)))
        .count();
    let mut requests: BTreeMap<BufferId, Option<Requests>> = BTreeMap::new();
    for buffer in func.body.iter().filter_map(Stmt::allocated) {
        let own = match func[buffer].role {
            // A backward runs only if some gradient is asked for.
            Role::Gradient(param) | Role::Terms(param) if gradients > 1 => {
                Some(Requests::from([Some(param)]))
            }
            Role::Saved(_) => Some(Requests::from([None])),
            Role::Local => Some(Requests::new()),
            _ => None,
        };
        requests.insert(buffer, own);
    }
    pass_to_sources(&func.body, &mut requests);

    let mut builder = Builder::new(func);
    let mut conditions: BTreeMap<&Requests, Value> = BTreeMap::new();
    let mut guards = BTreeMap::new();
    for (&buffer, requests) in &requests {
        let Some(requests) = requests.as_ref().filter(|requests| requests.len() < gradients.max(2))
        else {
            continue;
        };
        let condition = conditions.get(requests).copied().or_else(|| {
            let flags: Vec<_> = requests
                .iter()
                .map(|request| builder.query(request.map_or(Query::Saving, Query::Wanted)))
                .collect();
            builder.combine(Prim::Or, flags)
        });
        conditions.extend(condition.map(|condition| (requests, condition)));
        guards.extend(condition.map(|condition| (buffer, condition)));
    }
    let flags = builder.take();
    func.body.splice(0..0, flags);

    // A statement that reads such a buffer may run for the sake of another of its stores, and that
    // request is among the buffer's, so no load is ever left without its stores.
    func.rewrite(|builder, stmt| match stmt.written().and_then(|buffer| guards.get(&buffer)) {
        Some(&condition) => builder.when(condition, |builder| builder.push(stmt)),
        None => builder.push(stmt),
    });
    for buffer in summed_in_parts(func) {
        guards.remove(&buffer);
    }
    guards
}

/// What a statement reads is needed whenever anything that it makes is. `None` is always.
fn pass_to_sources(block: &[Stmt], requests: &mut BTreeMap<BufferId, Option<Requests>>) {
    for stmt in block.iter().rev() {
        // Each statement of an arm becomes a kernel of its own, which runs or not by itself.
        if let Stmt::If(branch) = stmt {
            branch.arms.iter().for_each(|arm| pass_to_sources(arm, requests));
            continue;
        }
        let mut needed =
            Some(Requests::new()).filter(|_| !stmt.has_check() && !stmt.has_intrinsic());
        stmt.results(|_| needed = None);
        let mut private = BTreeSet::new();
        stmt.walk(|inner| {
            private.extend(inner.allocated());
            match inner.written().map(|buffer| (buffer, requests.get(&buffer))) {
                Some((_, Some(written))) => needed = union(needed.take(), written),
                Some((buffer, None)) if !private.contains(&buffer) => needed = None,
                _ => {}
            }
        });
        stmt.walk(|inner| {
            let primitive_output = inner.written().filter(|_| matches!(inner, Stmt::Intrinsic(_)));
            for buffer in inner.read().into_iter().chain(primitive_output) {
                requests.entry(buffer).and_modify(|own| *own = union(own.take(), &needed));
            }
        });
    }
}

fn union(a: Option<Requests>, b: &Option<Requests>) -> Option<Requests> {
    Some(a?.union(b.as_ref()?).copied().collect())
}

/// Small sums like a weight's gradient. They are always allocated, since a scheduler may finish
/// them in a kernel of its own.
fn summed_in_parts(func: &Func) -> Vec<BufferId> {
    let (mut computed, mut summed) = (BTreeSet::new(), Vec::new());
    for_each_stmt(&func.body, &mut |stmt| match stmt {
        Stmt::Let(_, Expr::Literal(_)) => {}
        Stmt::Store(store)
            if store.write != Write::Once
                && !store.index.iter().any(|position| computed.contains(position)) =>
        {
            summed.push(store.buffer);
        }
        other => other.results(|value| _ = computed.insert(value)),
    });
    let states = crate::ir::states(&func.body);
    summed.retain(|buffer| !states.contains(buffer));
    summed
}

/// Puts a load under the host's test for its input, where only a test on data implies that one, as
/// `bias.is_some() && x[n] > 0.0` does. The schedulers load ahead of any test but the host's.
pub fn guard_inputs(func: &mut Func) {
    let optional = |stmt: &Stmt| match func[stmt.read()?].role {
        Role::Input(param) if func.signature.tensor(param)?.passing == Passing::Optional => {
            Some(param)
        }
        _ => None,
    };
    let (definitions, known) = (Definitions::of(func), Known::of(func));
    let mut exposed = BTreeMap::new();
    for route in routes(&func.body, |stmt| optional(stmt).is_some()) {
        let (&Stmt::Let(value, _), Some(param)) = (route.end(), optional(route.end())) else {
            continue;
        };
        let mut conditions = route.enclosing().filter_map(|stmt| match stmt {
            Stmt::If(branch) => Some(branch.condition),
            _ => None,
        });
        let follows_data =
            route.at(0).has_check() || conditions.clone().any(|it| !known.host.contains(it));
        let test = Expr::Query(Query::Present(param));
        if follows_data && conditions.all(|it| definitions.get(it) != Some(&test)) {
            exposed.insert(value, param);
        }
    }
    func.rewrite(|builder, stmt| match stmt {
        Stmt::Let(value, load) if exposed.contains_key(&value) => {
            let (ty, is_there) =
                (builder.func[value].ty, builder.query(Query::Present(exposed[&value])));
            let element = builder.or_zero(is_there, 0, |builder| builder.define(ty, load));
            builder.push(Stmt::Let(value, Expr::Prim(Prim::Cast, vec![element])));
        }
        other => builder.push(other),
    });
}
