//! Reverse mode: derives the backward as a function in the same IR.

mod activity;
mod loops;
mod record;
mod reverse;
mod rules;
mod save;
mod unused;

use std::collections::{BTreeSet, HashSet};

use activity::Activity;
use save::Saves;

use crate::ir::{
    BufferId, Builder, Expr, Fault, FaultId, Fold, Func, Monoid, Needs, Prim, Role, Route, Stmt,
    Ty, Value, block_at, for_each_stmt, retain_stmts, routes, states,
};
use crate::signature::Signature;
use crate::simplify;

/// Whether the op has a float output and a float input, and updates nothing in place.
pub fn has_backward(signature: &Signature) -> bool {
    signature.outputs.iter().all(|output| output.updates.is_none())
        && signature.outputs.iter().any(|output| signature.may_be_float(output.ty))
        && signature
            .tensors()
            .any(|(_, tensor)| !tensor.no_grad && signature.may_be_float(tensor.ty))
}

/// Derives and simplifies the backward, and makes `forward` save what that reads.
pub fn differentiate(forward: &mut Func) -> syn::Result<Func> {
    add_helper_folds(forward);
    let saves = Saves::choose(forward);
    let mut backward = forward.clone();
    let positions = record::prepare(&mut backward);
    let activity = Activity::of(&backward);
    reverse::derive(&mut backward, &activity, &saves, positions)?;
    report_lost_gradients(&backward)?;
    // Those of a custom backward have only now found their place.
    crate::lower::batch_intrinsics(&mut backward)?;
    drop_repeated_checks(&mut backward, forward);
    simplify::finish(&mut backward);
    saves.keep_what_is_read(forward, &mut backward);
    simplify::store_distinct(forward, &mut backward);
    Ok(backward)
}

/// The backward of a maximum needs to know where it was, and that of a product needs the product
/// of the factors that are not zero, and how many are. These follow the fold, in that order.
fn add_helper_folds(func: &mut Func) {
    let activity = Activity::of(func);
    func.rewrite(|builder: &mut Builder, mut stmt| {
        if let Stmt::For(each) = &mut stmt
            && let [Fold { result, monoid, term }] = each.folds[..]
            && activity.has(result)
        {
            let ty = builder.func[term].ty;
            let (extra, helpers) = builder.nested(|builder| match monoid {
                Monoid::Max => vec![(Monoid::ArgMax, term, Ty::I64, "winner")],
                Monoid::Min => vec![(Monoid::ArgMin, term, Ty::I64, "winner")],
                Monoid::Prod => {
                    let (is_zero, one) = (builder.with(Prim::Eq, term, 0), builder.number(ty, 1.0));
                    let (factor, count) =
                        (builder.select(is_zero, one, term), builder.cast(is_zero, ty));
                    vec![(Monoid::Prod, factor, ty, "product"), (Monoid::Sum, count, ty, "zeros")]
                }
                _ => Vec::new(),
            });
            each.body.extend(extra);
            for (monoid, term, ty, name) in helpers {
                each.folds.push(Fold {
                    result: builder.func.new_value(ty, Some(name)),
                    monoid,
                    term,
                });
            }
        }
        builder.push(stmt);
    });
}

fn report_lost_gradients(backward: &Func) -> syn::Result<()> {
    let signature = &backward.signature;
    let reached: BTreeSet<_> = backward
        .body
        .iter()
        .filter_map(Stmt::allocated)
        .filter_map(|buffer| match backward[buffer].role {
            Role::Gradient(param) => Some(param),
            _ => None,
        })
        .collect();
    let mut lost = signature.tensors().filter(|(at, tensor)| {
        !tensor.no_grad && signature.may_be_float(tensor.ty) && !reached.contains(at)
    });
    let Some((at, _)) = lost.next() else { return Ok(()) };
    let name = &signature.params[at].name;
    let message = format!(
        "no gradient can reach `{name}`: the outputs use it only through comparisons, rounding, \
         integers or `stop_grad`, if at all; if that is on purpose, write `#[no_grad] {name}`"
    );
    Err(syn::Error::new(name.span(), message))
}

/// The forward has made every check. Only an index that is computed from floats is checked again,
/// since a last bit may differ when it is recomputed.
fn drop_repeated_checks(backward: &mut Func, forward: &Func) {
    let mut custom = HashSet::new();
    for_each_stmt(&forward.body, &mut |stmt| {
        if let Stmt::Custom(rule) = stmt {
            for_each_stmt(&rule.backward, &mut |stmt| {
                custom.extend(if let Stmt::Check(check) = stmt { Some(check.fault) } else { None })
            });
        }
    });
    // Which stores a loop makes may hang on a comparison of floats.
    let mut inexact_buffers: HashSet<_> = states(&backward.body).into_iter().collect();
    let mut inexact = HashSet::new();
    spread_inexact(backward, &backward.body, &mut inexact, &mut inexact_buffers);
    retain_stmts(&mut backward.body, &mut |stmt| match stmt {
        Stmt::Check(check) => {
            custom.contains(&check.fault)
                || matches!(forward.faults[check.fault.index()], Fault::Index(_))
                    && inexact.contains(&check.holds)
        }
        _ => true,
    });
    drop_idle_checks(backward, &custom);
}

/// Removes the checks of the replayed loops that no gradient needs, and with them those loops.
fn drop_idle_checks(backward: &mut Func, custom: &HashSet<FaultId>) {
    let is_gradient = |&buffer: &BufferId| matches!(backward[buffer].role, Role::Gradient(_));
    let buffers = backward.buffer_ids().filter(is_gradient).collect();
    let mut needs = Needs { buffers, ..Needs::default() };
    let (mut busy, mut known) = (HashSet::new(), usize::MAX);
    let checks = routes(&backward.body, |stmt| matches!(stmt, Stmt::Check(_)));
    let stays = |route: &Route, busy: &HashSet<Value>| {
        let mut loops = route.enclosing().filter_map(Stmt::counter);
        matches!(route.end(), Stmt::Check(check) if custom.contains(&check.fault))
            || loops.all(|(var, _)| busy.contains(&var))
    };
    // A check that stays needs its operands, and the loops that those come from keep their checks.
    while std::mem::replace(&mut known, busy.len()) != busy.len() {
        for route in checks.iter().filter(|route| stays(route, &busy)) {
            route.end().operands(|value| _ = needs.values.insert(value));
            route
                .enclosing()
                .for_each(|it| it.head_operands(|value| _ = needs.values.insert(value)));
        }
        let slice = needs.slice(&backward.body);
        for_each_stmt(&slice, &mut |stmt| busy.extend(stmt.counter().map(|(var, _)| var)));
    }
    let idle = checks.iter().rev().filter(|route| !stays(route, &busy));
    for mut turns in idle.map(|route| route.turns.clone()).collect::<Vec<_>>() {
        if let Some(last) = turns.pop() {
            block_at(&mut backward.body, &turns).remove(last.at);
        }
    }
}

fn spread_inexact(
    func: &Func,
    block: &[Stmt],
    values: &mut HashSet<Value>,
    buffers: &mut HashSet<BufferId>,
) {
    for stmt in block {
        let mut is_inexact = false;
        stmt.head_operands(|value| is_inexact |= values.contains(&value));
        values.extend(stmt.counter().filter(|_| is_inexact).map(|(var, _)| var));
        stmt.blocks().iter().for_each(|inner| spread_inexact(func, inner, values, buffers));
        stmt.operands(|value| is_inexact |= values.contains(&value));
        is_inexact |= stmt.read().is_some_and(|buffer| buffers.contains(&buffer));
        let computes = matches!(stmt, Stmt::Let(_, Expr::Prim(..)) | Stmt::For(_));
        stmt.results(|value| {
            if is_inexact || computes && func.signature.may_be_float(func[value].ty) {
                values.insert(value);
            }
        });
        buffers.extend(stmt.written().filter(|_| is_inexact));
    }
}
