//! Whether an op along a chosen axis treats each position of its other axes alike and apart.
//!
//! The runtime may then put those axes in the order that suits the memory.

use std::collections::HashMap;

use crate::ir::{
    AxisId, Expr, Extent, Func, IntrinsicKind, Literal, Query, Range, Stmt, Table, Value, any_stmt,
    for_each_stmt, routes,
};
use crate::signature::{AxisKind, ParamKind, Passing, Signature};

/// An op of one tensor `[A], D, [B]`, whose `Axis<D>` is the parameter `choice`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Map {
    pub input: usize,
    pub choice: usize,
    /// Whether its outputs are `[A], [B]`. Otherwise they are like the input, and follow from folds.
    pub reduces: bool,
}

impl Map {
    /// `func` is as checked.
    pub fn of(func: &Func) -> Option<Self> {
        let (map, [before, along, behind]) = by_signature(&func.signature)?;
        let folds = any_stmt(&func.body, &mut |stmt| {
            let each = stmt.as_loop().filter(|each| each.range == Range::Over(Extent::Axis(along)));
            each.is_some_and(|each| !each.folds.is_empty())
        });
        (folds && is_mapped(func, before) && is_mapped(func, behind)).then_some(map)
    }
}

fn by_signature(signature: &Signature) -> Option<(Map, [AxisId; 3])> {
    let mut choices = signature.params.iter().enumerate().filter_map(|(at, it)| match it.kind {
        ParamKind::Axis(axis) => Some((at, axis)),
        _ => None,
    });
    let ((choice, along), None) = (choices.next()?, choices.next()) else { return None };
    let is_group = |axis: AxisId| matches!(signature.axis(axis).kind, AxisKind::Group { .. });
    let has_group = |shape: &[Extent]| {
        shape
            .iter()
            .any(|it| matches!(*it, Extent::Axis(axis) | Extent::Broadcast(axis) if is_group(axis)))
    };
    let mut inputs = signature.tensors().filter(|(_, tensor)| has_group(&tensor.shape));
    let ((input, tensor), None) = (inputs.next()?, inputs.next()) else { return None };
    let &[Extent::Axis(before), Extent::Axis(own), Extent::Axis(behind)] = &tensor.shape[..] else {
        return None;
    };
    let is_free = |axis| signature.axis(axis).kind == AxisKind::Group { rank: None };
    let has_shape = |shape: &[Extent]| {
        signature.outputs.iter().all(|it| it.shape == shape && it.updates.is_none())
    };
    let reduces = has_shape(&[before, behind].map(Extent::Axis));
    let is_fit = (own, tensor.passing) == (along, Passing::Plain)
        && before != behind
        && is_free(before)
        && is_free(behind)
        && (reduces || has_shape(&tensor.shape));
    is_fit.then_some((Map { input, choice, reduces }, [before, along, behind]))
}

/// Whether no result depends on another position of `group`, on its own, or on how many there are.
fn is_mapped(func: &Func, group: AxisId) -> bool {
    let extent = Extent::Axis(group);
    let is_over =
        |stmt: &Stmt| matches!(stmt.counter(), Some((_, Range::Over(own))) if own == extent);
    let mut vars = Vec::new();
    for route in routes(&func.body, is_over) {
        match route.end().as_loop() {
            Some(each) if each.folds.is_empty() && !route.enclosing().any(is_over) => {
                vars.push(each.var);
                let mut own = Vec::new();
                for_each_stmt(&each.body, &mut |stmt| own.extend(stmt.allocated()));
                let is_shared = |it| !own.contains(&it) && !func[it].shape.contains(&extent);
                if any_stmt(&each.body, &mut |stmt| stmt.written().is_some_and(is_shared)) {
                    return false;
                }
            }
            _ => return false,
        }
    }
    sizes_only_tested(func, group)
        && !any_stmt(&func.body, &mut |stmt| observes(func, stmt, group, &vars))
}

/// Whether a statement does more with a position in `group` than to index the group with it.
fn observes(func: &Func, stmt: &Stmt, group: AxisId, vars: &[Value]) -> bool {
    let (extent, mut uses) = (Extent::Axis(group), 0);
    stmt.operands(|value| uses += usize::from(vars.contains(&value)));
    let (buffer, index) = match stmt {
        Stmt::Let(_, Expr::Load(buffer, index)) => (*buffer, index),
        Stmt::Store(store) => (store.buffer, &store.index),
        Stmt::Let(_, Expr::Query(Query::Rank(axis)))
        | Stmt::Let(_, Expr::Lookup(Table::GroupSizes(axis) | Table::GroupStrides(axis), _))
        | Stmt::Bind { axis, .. } => return *axis == group || uses > 0,
        Stmt::Intrinsic(intrinsic) => {
            let shape = &func[intrinsic.input].shape;
            return match intrinsic.kind {
                IntrinsicKind::PrefixSum { along, .. } => shape[along] == extent,
                _ => shape.last() == Some(&extent),
            };
        }
        _ => return uses > 0,
    };
    let positions = index.iter().zip(&func[buffer].shape).filter(|(_, own)| **own == extent);
    let is_plain = positions.clone().all(|(position, _)| vars.contains(position));
    !is_plain || uses > 1 || positions.count() != uses
}

/// Whether the group's size is only compared with 0. A call that is rearranged is never empty.
fn sizes_only_tested(func: &Func, group: AxisId) -> bool {
    let mut definitions = HashMap::new();
    for_each_stmt(&func.body, &mut |stmt| {
        if let Stmt::Let(value, expr) = stmt {
            definitions.insert(*value, expr);
        }
    });
    let is_size = |value| definitions.get(&value) == Some(&&Expr::Query(Query::Size(group)));
    let is_zero = |value| definitions.get(&value) == Some(&&Expr::Literal(Literal::Int(0)));
    !any_stmt(&func.body, &mut |stmt| {
        let mut is_used = false;
        stmt.operands(|value| is_used |= is_size(value));
        is_used
            && !matches!(stmt, Stmt::Let(_, Expr::Prim(prim, operands))
                if prim.gives_bool() && operands.iter().any(|&it| is_zero(it)))
    })
}
