//! A local list, such as the gradient of a list that is still being summed, lives in one flat buffer.

use crate::ir::{
    BufferId, Builder, Expr, Extent, Func, Monoid, Prim, Range, Role, Stmt, Table, Ty, Value,
};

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
                        builder.store(starts, vec![item], start, crate::ir::Write::Once);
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
