//! The table of scalar identities.

use crate::ir::{Expr, Extent, Func, Literal, Prim, Query, Range, Ty, Value};

/// What is known about the operands.
pub trait Facts {
    fn func(&self) -> &Func;

    fn definition(&self, value: Value) -> Option<&Expr>;

    /// The range of a loop variable.
    fn range(&self, value: Value) -> Option<Range>;

    fn literal(&self, value: Value) -> Option<Literal> {
        match self.definition(value)? {
            Expr::Literal(literal) => Some(*literal),
            _ => None,
        }
    }

    /// The value of an `i64` literal.
    fn integer(&self, value: Value) -> Option<i64> {
        match self.literal(value)? {
            Literal::Int(integer) if self.func()[value].ty == Ty::I64 => Some(integer),
            _ => None,
        }
    }

    fn is_number(&self, value: Value, number: f64) -> bool {
        self.literal(value).is_some_and(|literal| {
            literal == Literal::float(number) || literal == Literal::Int(number as i64)
        })
    }

    /// The operands, if `value` is the result of `prim`.
    fn operands_of(&self, value: Value, prim: Prim) -> Option<&[Value]> {
        match self.definition(value)? {
            Expr::Prim(own, operands) if *own == prim => Some(operands),
            _ => None,
        }
    }
}

pub enum Simpler {
    Value(Value),
    Expr(Expr),
}

fn literal(literal: Literal) -> Option<Simpler> {
    Some(Simpler::Expr(Expr::Literal(literal)))
}

fn prim<const N: usize>(prim: Prim, operands: [Value; N]) -> Option<Simpler> {
    Some(Simpler::Expr(Expr::Prim(prim, operands.to_vec())))
}

fn same(value: Value) -> Option<Simpler> {
    Some(Simpler::Value(value))
}

/// A simpler expression with the same value and the same gradient, if the table has one.
pub fn simpler(facts: &impl Facts, expr: &Expr, ty: Ty) -> Option<Simpler> {
    match *expr {
        Expr::Literal(Literal::Int(number)) if ty == Ty::BOOL => {
            literal(Literal::Bool(number != 0))
        }
        Expr::Literal(Literal::Float(bits)) if ty == Ty::I64 => {
            literal(Literal::Int(f64::from_bits(bits) as i64))
        }
        Expr::Prim(op, ref operands) => folded(facts, op, operands)
            .or_else(|| logic(facts, op, operands, ty))
            .or_else(|| arithmetic(facts, op, operands, ty))
            .or_else(|| in_range(facts, op, operands)),
        _ => None,
    }
}

/// Arithmetic on `i64` literals.
fn folded(facts: &impl Facts, op: Prim, operands: &[Value]) -> Option<Simpler> {
    let a = facts.integer(operands[0])?;
    let b = facts.integer(*operands.last()?)?;
    let is_size = a != i64::MIN && b != i64::MIN;
    literal(match op {
        Prim::Neg => Literal::Int(a.wrapping_neg()),
        Prim::Add => Literal::Int(a.wrapping_add(b)),
        Prim::Sub => Literal::Int(a.wrapping_sub(b)),
        Prim::Mul => Literal::Int(a.wrapping_mul(b)),
        Prim::Div => Literal::Int(a.checked_div(b)?),
        Prim::Rem => Literal::Int(a.checked_rem(b)?),
        Prim::SizeAdd if is_size => Literal::Int(a.checked_add(b)?),
        Prim::SizeSub if is_size => Literal::Int(a.checked_sub(b)?),
        Prim::SizeMul if is_size => Literal::Int(a.checked_mul(b)?),
        Prim::Min => Literal::Int(a.min(b)),
        Prim::Max => Literal::Int(a.max(b)),
        Prim::Eq => Literal::Bool(a == b),
        Prim::Ne => Literal::Bool(a != b),
        Prim::Lt => Literal::Bool(a < b),
        Prim::Le => Literal::Bool(a <= b),
        Prim::Gt => Literal::Bool(a > b),
        Prim::Ge => Literal::Bool(a >= b),
        _ => return None,
    })
}

fn logic(facts: &impl Facts, op: Prim, operands: &[Value], ty: Ty) -> Option<Simpler> {
    let truth = |value| match facts.literal(value) {
        Some(Literal::Bool(truth)) => Some(truth),
        _ => None,
    };
    match (op, operands) {
        (Prim::Not, &[a]) => match truth(a) {
            Some(truth) => literal(Literal::Bool(!truth)),
            None => same(facts.operands_of(a, Prim::Not)?[0]),
        },
        (Prim::And | Prim::Or, &[a, b]) if a == b => same(a),
        // `true && x` and `false || x` are `x`; with the other constant they are that constant.
        (Prim::And | Prim::Or, &[a, b]) => {
            let (constant, other) = if truth(a).is_some() { (a, b) } else { (b, a) };
            same(if truth(constant)? == (op == Prim::And) { other } else { constant })
        }
        (Prim::Max, &[a, b]) if ty == Ty::BOOL => prim(Prim::Or, [a, b]),
        (Prim::Min, &[a, b]) if ty == Ty::BOOL => prim(Prim::And, [a, b]),
        (Prim::Select, &[_, yes, no]) if yes == no => same(yes),
        // What `clamp` leaves of an integer, which has no NaN and no gradient.
        (Prim::Ne, &[a, b]) if a == b && facts.func()[a].ty == Ty::I64 => {
            literal(Literal::Bool(false))
        }
        (Prim::Select, &[test, yes, no])
            if ty == Ty::I64 && facts.operands_of(test, Prim::Le) == Some(&[no, yes]) =>
        {
            prim(Prim::Max, [no, yes])
        }
        (Prim::Select, &[test, yes, no])
            if ty == Ty::I64 && facts.operands_of(test, Prim::Ge) == Some(&[no, yes]) =>
        {
            prim(Prim::Min, [no, yes])
        }
        (Prim::Select, &[test, yes, no]) => match (truth(test), truth(yes), truth(no)) {
            (Some(truth), ..) => same(if truth { yes } else { no }),
            (_, _, Some(false)) => prim(Prim::And, [test, yes]),
            (_, Some(true), _) => prim(Prim::Or, [test, no]),
            _ => prim(Prim::Select, [facts.operands_of(test, Prim::Not)?[0], no, yes]),
        },
        _ => None,
    }
}

fn arithmetic(facts: &impl Facts, op: Prim, operands: &[Value], ty: Ty) -> Option<Simpler> {
    use Prim::*;
    // A written `0.0` is kept, since `-0.0 + 0.0` is `0.0`. The passes write their zeros as integers.
    let is_zero = |value| facts.literal(value) == Some(Literal::Int(0));
    let is_one = |value| facts.is_number(value, 1.0);
    let is_finite =
        |value| matches!(facts.literal(value), Some(Literal::Int(_) | Literal::Float(_)));
    let negated = |value| Some(facts.operands_of(value, Neg)?[0]);
    match (op, operands) {
        (Cast, &[a]) if facts.func()[a].ty == ty => same(a),
        (Cast, &[a]) if facts.func().signature.is_float(ty) => {
            literal(Literal::Int(facts.integer(a)?))
        }
        (Neg, &[a]) => same(negated(a)?),
        (Add | Sub | SizeAdd | SizeSub, &[a, b]) if is_zero(b) => same(a),
        (Add | SizeAdd, &[a, b]) if is_zero(a) => same(b),
        // The two halves of a gradient that went through both arms of a branch.
        (Add, &[a, b]) if complementary(facts, a, b).is_some() => {
            prim(Select, complementary(facts, a, b)?)
        }
        (Sub, &[a, b]) if a == b && ty == Ty::I64 => literal(Literal::Int(0)),
        (Add, &[a, b]) if negated(b).is_some() => prim(Sub, [a, negated(b)?]),
        (Add, &[a, b]) if negated(a).is_some() => prim(Sub, [b, negated(a)?]),
        (Sub, &[a, b]) => prim(Add, [a, negated(b)?]),
        (Mul | SizeMul | Div | MulOrZero | DivOrZero, &[a, b]) if is_one(b) => same(a),
        (Mul | SizeMul, &[a, b]) if is_one(a) => same(b),
        (Mul, &[a, b]) if ty == Ty::I64 && (is_zero(a) || is_zero(b)) => literal(Literal::Int(0)),
        (MulOrZero | DivOrZero, &[a, _]) if is_zero(a) => same(a),
        (MulOrZero, &[a, b]) if is_finite(b) => prim(Mul, [a, b]),
        // One order for the operands, so that `a * b` and `b * a` are numbered alike.
        (Add | Mul, &[a, b]) if a > b => prim(op, [b, a]),
        _ => None,
    }
}

/// The operands of one select, if `a` and `b` are selects on one test that are each zero in turn.
fn complementary(facts: &impl Facts, a: Value, b: Value) -> Option<[Value; 3]> {
    let (a, b) = (facts.operands_of(a, Prim::Select)?, facts.operands_of(b, Prim::Select)?);
    let is_zero = |value| facts.literal(value) == Some(Literal::Int(0));
    let in_order = |&(yes, no): &(&[Value], &[Value])| is_zero(yes[2]) && is_zero(no[1]);
    let (yes, no) = [(a, b), (b, a)].into_iter().find(in_order).filter(|_| a[0] == b[0])?;
    Some([a[0], yes[1], no[2]])
}

/// Comparisons that a loop's range decides.
fn in_range(facts: &impl Facts, op: Prim, operands: &[Value]) -> Option<Simpler> {
    let &[a, b] = operands else { return None };
    let is_among = |value, prim| facts.operands_of(value, prim).is_some_and(|it| it.contains(&b));
    let holds = match (op, facts.range(a), facts.definition(a)) {
        (Prim::Ge, Some(Range::Span(start, _)), _) if is_among(start, Prim::Max) => true,
        (Prim::Lt, Some(Range::Span(_, end)), _) if is_among(end, Prim::Min) => true,
        (Prim::Ge, Some(Range::Over(_)), _) | (Prim::Ge, _, Some(Expr::Query(Query::Size(_)))) => {
            facts.integer(b)? <= 0
        }
        (Prim::Ge, Some(Range::Span(start, _)), _) => {
            start == b || facts.integer(start)? >= facts.integer(b)?
        }
        (Prim::Lt, Some(Range::Span(_, end)), _) => {
            end == b || facts.integer(end)? <= facts.integer(b)?
        }
        (Prim::Lt, Some(Range::Over(Extent::Literal(size))), _) => size <= facts.integer(b)?,
        (Prim::Lt, Some(Range::Over(Extent::Axis(axis))), _) => {
            facts.definition(b)? == &Expr::Query(Query::Size(axis))
        }
        _ => false,
    };
    holds.then_some(Simpler::Expr(Expr::Literal(Literal::Bool(true))))
}
