//! Checks an index that counts up with a run-time range before the loop, and not in each iteration.
//!
//! Such an index first falls outside at the start of the range, or where it reaches the axis's size.

use crate::ir::{
    Builder, Check, Expr, Fault, Func, Loop, Needs, Prim, Range, Renaming, Stmt, Value,
    for_each_stmt,
};
use crate::schedule::analysis::{Stride, Variation};

pub fn check_ends(func: &mut Func) {
    func.rewrite(|builder, mut stmt| {
        if let Stmt::For(each) = &mut stmt {
            take_check(builder, each);
        }
        builder.push(stmt);
    });
}

fn take_check(builder: &mut Builder, each: &mut Loop) -> Option<()> {
    let Range::Span(start, end) = each.range else { return None };
    // Among several checks, another might have failed first.
    let mut checks = 0;
    for_each_stmt(&each.body, &mut |stmt| checks += usize::from(matches!(stmt, Stmt::Check(_))));
    let at = each.body.iter().position(|stmt| matches!(stmt, Stmt::Check(_)))?;
    let Stmt::Check(check @ Check { values, .. }) = &each.body[at] else { return None };
    let (&[index, size], Fault::Index(_), 1) =
        (&values[..], &builder.func.faults[check.fault.index()], checks)
    else {
        return None;
    };
    let variation = Variation::new(&each.body, each.var);
    let test = Needs::default().with_checks().slice(&each.body[..=at]);
    let is_plain = |stmt: &Stmt| match stmt {
        Stmt::Let(value, Expr::Prim(prim, operands)) if prim.gives_bool() => {
            !variation.varies(*value) || operands[0] == index && !variation.varies(operands[1])
        }
        Stmt::Let(value, Expr::Prim(Prim::Or, _)) => !variation.varies(*value),
        other => matches!(other, Stmt::Let(_, Expr::Prim(..) | Expr::Literal(_)) | Stmt::Check(_)),
    };
    if variation.stride(index) != Stride::Literal(1)
        || variation.varies(size)
        || !test.iter().all(is_plain)
    {
        return None;
    }

    let check_at = |builder: &mut Builder, position: Value| {
        let mut renaming = Renaming::default();
        renaming.values.insert(each.var, position);
        let test = renaming.block(builder.func, &test);
        builder.block.extend(test);
        (renaming.get(index), renaming.get(size))
    };
    let runs = builder.prim(Prim::Gt, [end, start]);
    builder.when(runs, |builder| {
        let (first, size) = check_at(builder, start);
        let room = builder.prim(Prim::Sub, [size, first]);
        // `start + room`, which must not wrap.
        let greatest = builder.int(i64::MAX);
        let latest = builder.prim(Prim::Sub, [greatest, room]);
        let base = builder.prim(Prim::Min, [start, latest]);
        let (outside, last) =
            (builder.prim(Prim::Add, [base, room]), builder.with(Prim::Sub, end, 1));
        let position = builder.prim(Prim::Min, [outside, last]);
        check_at(builder, position);
    });
    each.body.remove(at);
    Some(())
}
