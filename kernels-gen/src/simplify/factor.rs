//! In a backward, takes a factor that a loop does not change out of its sum.
//!
//! The factor is often the gradient from an earlier sum. Without it the two loops are independent,
//! and become one pass over the data. A forward keeps the author's own order of operations.

use crate::ir::{Expr, Fold, Func, Loop, Monoid, Prim, Role, Stmt, Value};

pub fn out_of_sums(func: &mut Func) -> bool {
    if !func.buffers.iter().any(|buffer| matches!(buffer.role, Role::Seed(_))) {
        return false;
    }
    let mut changed = false;
    func.rewrite(|builder, mut stmt| {
        let mut after = Vec::new();
        if let Stmt::For(each) = &mut stmt {
            for at in 0..each.folds.len() {
                while let Some((term, prim, operands)) = factored(each, each.folds[at]) {
                    let (fold, sum) =
                        (&mut each.folds[at], builder.func.new_value(builder.func[term].ty, None));
                    let operands = operands
                        .into_iter()
                        .map(|operand| if operand == term { sum } else { operand });
                    after.push(Stmt::Let(fold.result, Expr::Prim(prim, operands.collect())));
                    (fold.result, fold.term) = (sum, term);
                }
            }
        }
        changed |= !after.is_empty();
        builder.push(stmt);
        builder.block.extend(after.into_iter().rev());
    });
    changed
}

/// The simpler term, and how the fold's term is made of it. The same then holds of their sums.
fn factored(each: &Loop, fold: Fold) -> Option<(Value, Prim, Vec<Value>)> {
    let is_inside = |value: Value| {
        let mut is_defined = value == each.var;
        each.body.iter().for_each(|stmt| stmt.results(|result| is_defined |= result == value));
        is_defined
    };
    let (prim, operands) = each.body.iter().find_map(|stmt| match stmt {
        Stmt::Let(value, Expr::Prim(prim, operands))
            if *value == fold.term && fold.monoid == Monoid::Sum =>
        {
            Some((*prim, operands))
        }
        _ => None,
    })?;
    // A sum of nothing stays zero, whatever the factor.
    match (prim, &operands[..]) {
        (Prim::Neg, &[a]) => Some((a, prim, vec![a])),
        (Prim::Add, &[a, b]) if a == b => Some((a, prim, vec![a, a])),
        (Prim::Mul, &[a, b]) | (Prim::Mul, &[b, a]) if is_inside(a) && !is_inside(b) => {
            Some((a, Prim::MulOrZero, vec![a, b]))
        }
        (Prim::MulOrZero | Prim::DivOrZero, &[a, b]) if is_inside(a) && !is_inside(b) => {
            Some((a, prim, vec![a, b]))
        }
        _ => None,
    }
}
