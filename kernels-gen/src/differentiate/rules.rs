//! The derivative of each primitive.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use crate::ir::{Builder, Expr, Literal, Prim, Query, Ty, Value};

/// A scalar formula under construction, in one type.
struct Formula<'a, 'b> {
    builder: &'a mut Builder<'b>,
    ty: Ty,
}

/// Spells a formula in prefix form: `(Mul g (Sub 1.0 y))`.
macro_rules! formula {
    ($f:ident, 0) => { $f.builder.define($f.ty, Expr::Literal(Literal::Int(0))) };
    ($f:ident, $number:literal) => { $f.builder.number($f.ty, $number) };
    ($f:ident, { $number:expr }) => { $f.builder.number($f.ty, $number) };
    ($f:ident, $value:ident) => { $value };
    ($f:ident, ($prim:ident $($operand:tt)+)) => {{
        let operands = [$(formula!($f, $operand)),+];
        $f.builder.prim(Prim::$prim, operands)
    }};
}

/// Whether a gradient passes from the result of `prim` to its operand at `position`.
pub fn passes_gradient(prim: Prim, position: usize) -> bool {
    use Prim::*;
    match prim {
        Select => position > 0,
        Copysign => position == 0,
        Floor | Ceil | Round | RoundTiesEven | Trunc | Signum | DivEuclid | Uniform => false,
        And | Or | Xor | Not | Shl | Shr => false,
        _ => !prim.gives_bool() && !prim.is_size_arithmetic(),
    }
}

/// The gradient of the operand at `position`, where `y` is the result and `g` its gradient.
///
/// A derivative that can be infinite or NaN at a finite point is applied with `MulOrZero` or
/// `DivOrZero`, so that a zero gradient stays zero.
pub fn pull(
    builder: &mut Builder,
    prim: Prim,
    operands: &[Value],
    position: usize,
    y: Value,
    g: Value,
) -> Value {
    use Prim::*;
    let f = Formula { ty: builder.func[y].ty, builder };
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let (own, other) = if position == 0 { (a, b) } else { (b, a) };
    macro_rules! rule {
        ($($formula:tt)+) => { formula!(f, ($($formula)+)) };
    }
    match (prim, position) {
        (Add, _) | (Sub | Rem | RemEuclid, 0) | (MulAdd, 2) => g,
        (Sub | Neg, _) => rule!(Neg g),
        (Mul | MulAdd, _) => rule!(Mul g other),
        (MulOrZero, _) => rule!(MulOrZero g other),
        (Div | DivOrZero, 0) => rule!(DivOrZero g b),
        (Div | DivOrZero, _) => rule!(Neg (MulOrZero (DivOrZero g b) y)),
        (Rem, _) => rule!(Neg (MulOrZero g (Trunc (Div a b)))),
        (RemEuclid, _) => rule!(Neg (MulOrZero g (DivEuclid a b))),
        (Recip, _) => rule!(Neg (MulOrZero (MulOrZero g y) y)),
        (Abs, _) => rule!(Select (Gt a 0) g (Select (Lt a 0) (Neg g) 0)),
        (Copysign, _) => rule!(Select (Eq a 0) 0 (Select (Eq y a) g (Neg g))),
        // A tie halves it, and a NaN passes it to both.
        (Max, _) => rule!(Select (Lt own other) 0 (Select (Eq a b) (Mul g 0.5) g)),
        (Min, _) => rule!(Select (Gt own other) 0 (Select (Eq a b) (Mul g 0.5) g)),
        (Select, 1) => rule!(Select a g 0),
        (Select, _) => rule!(Select a 0 g),
        (Cast, _) => pull_cast(f.builder, a, g),
        (Sqrt, _) => rule!(DivOrZero g (Add y y)),
        (Rsqrt, _) => rule!(MulOrZero g (Mul (Mul (Mul y { -0.5 }) y) y)),
        (Cbrt, _) => rule!(DivOrZero g (Mul (Mul y y) 3.0)),
        (Hypot, _) => rule!(MulOrZero g (DivOrZero own y)),
        (Exp, _) => rule!(MulOrZero g y),
        (Exp2, _) => rule!(MulOrZero g (Mul y { LN_2 })),
        (ExpM1, _) => rule!(MulOrZero g (Exp a)),
        (Ln, _) => rule!(DivOrZero g a),
        (Log2, _) => rule!(DivOrZero g (Mul a { LN_2 })),
        (Log10, _) => rule!(DivOrZero g (Mul a { LN_10 })),
        (Ln1p, _) => rule!(DivOrZero g (Add a 1.0)),
        (Powf, 0) => rule!(MulOrZero g (MulOrZero b (Powf a (Sub b 1.0)))),
        (Powf, _) => rule!(Select (And (Eq a 0) (Ge b 0)) 0 (MulOrZero g (Mul y (Ln a)))),
        (Sin, _) => rule!(Mul g (Cos a)),
        (Cos, _) => rule!(Neg (Mul g (Sin a))),
        (Tan, _) => rule!(Mul g (Add (Mul y y) 1.0)),
        (Asin, _) => rule!(DivOrZero g (Sqrt (Mul (Sub 1.0 a) (Add 1.0 a)))),
        (Acos, _) => rule!(Neg (DivOrZero g (Sqrt (Mul (Sub 1.0 a) (Add 1.0 a))))),
        (Atan, _) => rule!(Div g (Add (Mul a a) 1.0)),
        // The squared length would overflow or vanish long before the slope does.
        (Atan2, 0) => rule!(DivOrZero (MulOrZero g (DivOrZero b (Hypot a b))) (Hypot a b)),
        (Atan2, _) => rule!(Neg (DivOrZero (MulOrZero g (DivOrZero a (Hypot a b))) (Hypot a b))),
        (Sinh, _) => rule!(MulOrZero g (Cosh a)),
        (Cosh, _) => rule!(MulOrZero g (Sinh a)),
        (Tanh, _) => rule!(Mul g (Mul (Sub 1.0 y) (Add 1.0 y))),
        (Erf, _) => rule!(Mul g (Mul (Exp (Neg (Mul a a))) { FRAC_2_SQRT_PI })),
        (Erfc, _) => rule!(Mul g (Mul (Exp (Neg (Mul a a))) { -FRAC_2_SQRT_PI })),
        (Sigmoid, _) => rule!(Mul g (Mul y (Sub 1.0 y))),
        (Softplus, _) => rule!(Mul g (Sigmoid a)),
        _ => formula!(f, 0),
    }
}

/// A cast to a type parameter rounds in the calls where that is no float. Those have a backward
/// only if some output has another type.
fn pull_cast(builder: &mut Builder, operand: Value, g: Value) -> Value {
    let (from, to) = (builder.func[operand].ty, builder.func[g].ty);
    let signature = &builder.func.signature;
    let may_round = !signature.is_float(to)
        && signature.outputs.iter().any(|it| it.ty != to && signature.may_be_float(it.ty));
    let term = builder.cast(g, from);
    if !may_round {
        return term;
    }
    let is_float = builder.query(Query::IsFloat(to));
    let f = Formula { ty: from, builder };
    formula!(f, (Select is_float term 0))
}

/// The operands that, if not finite, make NaN of a zero gradient in the rule for `position`.
pub fn plain_factors(prim: Prim, operands: &[Value], position: usize) -> &[Value] {
    use Prim::*;
    match (prim, position) {
        (Mul | MulAdd, 0) => &operands[1..2],
        (Mul | MulAdd, 1) => &operands[..1],
        (Sin | Cos | Tan | Atan | Atan2 | Tanh | Erf | Erfc | Sigmoid | Softplus, _) => operands,
        _ => &[],
    }
}

/// `term`, but zero where `g` is.
pub fn zero_with(builder: &mut Builder, g: Value, term: Value) -> Value {
    let f = Formula { ty: builder.func[g].ty, builder };
    formula!(f, (Select (Eq g 0) 0 term))
}

/// The gradient of one factor of a product. `rest` is the product of the factors that are not
/// zero, and `zeros` counts the others.
pub fn pull_product(
    builder: &mut Builder,
    factor: Value,
    rest: Value,
    zeros: Value,
    g: Value,
) -> Value {
    let f = Formula { ty: builder.func[factor].ty, builder };
    let others = formula!(f, (Select (Eq factor 0)
        (Select (Eq zeros 1.0) rest 0)
        (Select (Eq zeros 0) (Div rest factor) 0)));
    formula!(f, (MulOrZero g others))
}
