//! Local lists. What is scattered into a list's gradient goes straight there, and any other lives in
//! one flat buffer.

use crate::ir::{
    BufferId, Builder, Expr, Extent, Func, Monoid, Prim, Range, Role, Stmt, Table, Ty, Value,
    Write, for_each_stmt, retain_stmts, routes,
};

/// A sum that is only copied to a list's gradient stands in for it, and the runtime rounds it.
pub fn sum_in_gradients(func: &mut Func) {
    for gradient in func.buffer_ids() {
        if let Role::Gradient(param) = func[gradient].role
            && func.is_list(gradient)
            && let Some(sum) = scattered_source(func, gradient)
        {
            func[sum].role = Role::Terms(param);
            retain_stmts(&mut func.body, &mut |stmt| {
                stmt.written().or(stmt.allocated()) != Some(gradient)
            });
            crate::simplify::remove_dead(func);
        }
    }
}

/// The local list that `gradient` is the only copy of, if all that goes into it is scattered.
fn scattered_source(func: &Func, gradient: BufferId) -> Option<BufferId> {
    let [copy] = &routes(&func.body, |stmt| stmt.written() == Some(gradient))[..] else {
        return None;
    };
    let store = copy.store()?;
    let sum = copy.blocks[copy.depth()].iter().find_map(|stmt| match stmt {
        Stmt::Let(value, Expr::Load(sum, index))
            if *value == store.value && *index == store.index =>
        {
            Some(*sum)
        }
        _ => None,
    })?;
    let (mut computed, mut reads, mut is_scattered) = (Vec::new(), 0, true);
    for_each_stmt(&func.body, &mut |stmt| {
        reads += usize::from(stmt.read() == Some(sum));
        match stmt {
            Stmt::Let(_, Expr::Literal(_)) => {}
            Stmt::Store(store) if store.buffer == sum => {
                is_scattered &= store.index.iter().any(|position| computed.contains(position));
            }
            other => other.results(|value| computed.push(value)),
        }
    });
    let is_alike = func[sum].role == Role::Local && func[sum].shape == func[gradient].shape;
    (is_alike && reads == 1 && is_scattered).then_some(sum)
}

pub fn flatten_local_lists(func: &mut Func) {
    let is_list = |&buffer: &BufferId| {
        func[buffer].role == Role::Local
            && func[buffer].shape.iter().any(|&extent| func.is_ragged(extent))
    };
    let lists: Vec<_> = func.body.iter().filter_map(Stmt::allocated).filter(is_list).collect();
    for list in lists {
        let shape = func[list].shape.clone();
        let starts = Builder::new(func).local("starts", Ty::I64, vec![shape[0]]);
        func.rewrite(|builder, mut stmt| {
            match &mut stmt {
                Stmt::Alloc { buffer, .. } if *buffer == list => {
                    builder.alloc(starts, false);
                    builder.each(Range::Over(shape[0]), |builder, item| {
                        let first = builder.int(0);
                        let start = elements(builder, &shape, Range::Span(first, item));
                        builder.store(starts, vec![item], start, Write::Once);
                    });
                    let total = elements(builder, &shape, Range::Over(shape[0]));
                    builder.func[list].shape = vec![Extent::Value(total)];
                }
                Stmt::Let(_, Expr::Load(buffer, index))
                | Stmt::Store(crate::ir::Store { buffer, index, .. })
                    if *buffer == list =>
                {
                    let mut offset = builder.int(0);
                    for (&position, &extent) in index.iter().zip(&shape).skip(1) {
                        let size = size_in(builder, extent, index[0]);
                        offset = builder.scale_add(offset, size, position);
                    }
                    let start = builder.load(starts, vec![index[0]]);
                    *index = vec![builder.prim(Prim::Add, [start, offset])];
                }
                _ => {}
            }
            builder.push(stmt);
        });
    }
}

fn size_in(builder: &mut Builder, extent: Extent, item: Value) -> Value {
    match extent {
        Extent::Axis(axis) if builder.func.is_ragged(extent) => {
            builder.define(Ty::I64, Expr::Lookup(Table::ItemSizes(axis), item))
        }
        _ => builder.size(extent),
    }
}

/// How many elements a range of items has.
fn elements(builder: &mut Builder, shape: &[Extent], items: Range) -> Value {
    builder.fold(Monoid::Sum, items, |builder, item| {
        let sizes: Vec<_> =
            shape[1..].iter().map(|&extent| size_in(builder, extent, item)).collect();
        builder.combine(Prim::Mul, sizes).unwrap_or_else(|| builder.int(1))
    })
}
