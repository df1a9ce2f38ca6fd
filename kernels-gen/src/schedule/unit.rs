//! The variant of a nest for a trailing group of one element.
//!
//! In `[A], D, [B]`, the group `B` is empty whenever `D` is the last axis. Then `D` is contiguous,
//! and should take the lanes.

use super::analysis::{access, is_group};
use super::peel::peel;
use crate::ir::{
    Builder, Expr, Extent, Func, Literal, Prim, Range, Stmt, for_each_stmt, rewrite_stmts,
};
use crate::plan::Nest;

/// The group, and the nest for when its size is 1. In it an index `[.., d, 0]` is written
/// `[.., 0, d]`: the same offset, in which the unit stride shows.
pub fn variant(func: &mut Func, nest: &Nest) -> Option<(Extent, Nest)> {
    let block = nest.to_block();
    let (mut trailing, mut iterated) = (Vec::new(), Vec::new());
    for_each_stmt(&block, &mut |stmt| {
        if let Some((buffer, index)) = access(stmt)
            .filter(|&(buffer, index)| index.len() > 1 + usize::from(func.is_list(buffer)))
        {
            trailing.extend(func[buffer].shape.last().copied().zip(index.last().copied()));
        }
        iterated.extend(stmt.as_loop().map(|each| (each.range, each.var)));
    });
    let (group, _) = trailing.into_iter().find(|&(extent, var)| {
        is_group(func, extent) && iterated.contains(&(Range::Over(extent), var))
    })?;
    let vars: Vec<_> = iterated
        .into_iter()
        .filter(|&(range, _)| range == Range::Over(group))
        .map(|(_, var)| var)
        .collect();

    let mut builder = Builder::new(func);
    rewrite_stmts(&mut builder, block, &mut |builder, mut stmt| match &mut stmt {
        Stmt::For(each) if each.range == Range::Over(group) => {
            builder.push(Stmt::Let(each.var, Expr::Literal(Literal::Int(0))));
            builder.block.append(&mut each.body);
            for fold in &each.folds {
                let only = if fold.monoid.gives_position() { each.var } else { fold.term };
                builder.push(Stmt::Let(fold.result, Expr::Prim(Prim::Cast, vec![only])));
            }
        }
        Stmt::Let(_, Expr::Load(buffer, index))
        | Stmt::Store(crate::ir::Store { buffer, index, .. }) => {
            let (rank, first) = (index.len(), usize::from(builder.func.is_list(*buffer)));
            if rank > first + 1
                && builder.func[*buffer].shape[rank - 1] == group
                && vars.contains(&index[rank - 1])
            {
                index.swap(rank - 2, rank - 1);
            }
            builder.push(stmt);
        }
        _ => builder.push(stmt),
    });
    let mut unit = Nest { grid: Vec::new(), body: builder.take() };
    peel(&mut unit);
    Some((group, unit))
}
