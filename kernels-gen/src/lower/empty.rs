//! An op whose outputs have no element does nothing, so no output needs what it would reduce.

use crate::ir::{Builder, Extent, Fault, Func, IntrinsicKind, Prim, Stmt, Value, any_stmt};
use crate::signature::AxisKind;

/// A host value that is true if the op may stop after its early checks. It may not if it would
/// miss a `require!` on data, or a size that only the data gives.
pub fn skips_empty_outputs(builder: &mut Builder, late: &[Stmt]) -> Value {
    let func = &*builder.func;
    let must_run = any_stmt(late, &mut |stmt| match stmt {
        Stmt::Check(check) => matches!(func.faults[check.fault.index()], Fault::Require { .. }),
        Stmt::Intrinsic(intrinsic) => matches!(intrinsic.kind, IntrinsicKind::Compact { .. }),
        _ => false,
    });
    let is_known = |extent: &Extent| match *extent {
        Extent::Axis(axis) => func.signature.axis(axis).kind != AxisKind::DataDependent,
        _ => true,
    };
    let shapes: Vec<Vec<_>> = func
        .signature
        .outputs
        .iter()
        .map(|output| output.shape.iter().copied().filter(is_known).collect())
        .collect();
    let mut skips = builder.truth(!must_run);
    for shape in shapes {
        let mut is_empty = builder.truth(false);
        for extent in shape {
            let size = builder.size(extent);
            let is_zero = builder.with(Prim::Eq, size, 0);
            is_empty = builder.prim(Prim::Or, [is_empty, is_zero]);
        }
        skips = builder.prim(Prim::And, [skips, is_empty]);
    }
    skips
}

/// Lets the derived checks for an empty axis pass when the op is skipped. `early` counts the
/// statements that need no data.
pub fn excuse_empty_outputs(func: &mut Func, early: usize) {
    let is_derived = |func: &Func, stmt: &Stmt| {
        let Stmt::Check(check) = stmt else { return false };
        matches!(func.faults[check.fault.index()], Fault::Empty { lacks: Some(_), .. })
    };
    let late = func.body.split_off(early);
    let (derived, rest): (Vec<_>, Vec<_>) =
        std::mem::take(&mut func.body).into_iter().partition(|stmt| is_derived(func, stmt));
    let mut builder = Builder { func, block: rest };
    let skips = skips_empty_outputs(&mut builder, &late);
    for mut stmt in derived {
        if let Stmt::Check(check) = &mut stmt {
            check.holds = builder.prim(Prim::Or, [check.holds, skips]);
        }
        builder.push(stmt);
    }
    builder.block.extend(late);
    func.body = builder.take();
}
