//! Operators and casts.

use syn::{BinOp, Expr, Result, UnOp};

use super::sizes::checked;
use super::types::{Need, Type};
use super::value::Val;
use super::{At, Checker};
use crate::ir::{self, Fault, Literal, Prim, Ty, Value};
use crate::parse::{TypeForm, bail, spell_expr, ungrouped};

impl Checker {
    pub(super) fn unary(&mut self, unary: &syn::ExprUnary) -> Result<Val> {
        let (prim, need, what) = match (unary.op, ungrouped(&unary.expr)) {
            (UnOp::Neg(_), Expr::Lit(it)) => return self.literal(&it.lit, true).map(Val::from),
            (UnOp::Neg(_), _) => (Prim::Neg, Need::Number, "`-`"),
            (UnOp::Not(_), _) => (Prim::Not, Need::IntegerOrBool, "`!`"),
            _ => return self.expr(&unary.expr),
        };
        let operand = self.operand(&unary.expr, what)?;
        self.need(self.type_of(operand), need, &unary.expr, what)?;
        Ok(self.prim(prim, [operand]).into())
    }

    /// A scalar. Whole tensors have no arithmetic, which is worth a message of its own.
    fn operand(&mut self, expr: &Expr, what: &str) -> Result<Value> {
        let value = self.expr(expr)?;
        self.scalar_operand(value, expr, what)
    }

    pub(super) fn scalar_operand(&mut self, value: Val, expr: &Expr, what: &str) -> Result<Value> {
        if let Val::Tensor(tensor) = &value
            && !tensor.shape.is_empty()
            && crate::parse::bare_name(expr).is_some()
        {
            let names = tensor.shape.iter().map(|dim| self.dim_name(dim));
            let names: Vec<_> = names.map(|name| (name.to_lowercase(), name)).collect();
            let is_word = |name: &String| name.chars().all(char::is_alphabetic);
            let example = match &names[..] {
                _ if !names.iter().all(|(index, name)| is_word(name) && index != name) => {
                    "tensor(..)".to_owned()
                }
                [(index, axis)] => {
                    format!("tensor(|{index}: {axis}| {}[{index}] ..)", spell_expr(expr))
                }
                _ => {
                    let typed: Vec<_> =
                        names.iter().map(|(it, axis)| format!("{it}: {axis}")).collect();
                    let indices: Vec<_> = names.iter().map(|(it, _)| it.as_str()).collect();
                    let (typed, indices) = (typed.join(", "), indices.join(", "));
                    format!("tensor(|{typed}| {}[[{indices}]] ..)", spell_expr(expr))
                }
            };
            bail!(
                expr,
                "{what} works on scalars, but this is a whole tensor; apply it to each element, in `{example}`"
            );
        }
        Ok(self.as_scalar(value, expr)?.value)
    }

    pub(super) fn binary(&mut self, binary: &syn::ExprBinary) -> Result<Val> {
        let what = format!("`{}`", spell_expr(&binary.op));
        let Some((prim, need, assigns)) = primitive(binary.op) else {
            return self.short_circuit(binary, &what);
        };
        if matches!(prim, Prim::Eq | Prim::Ne) {
            let sides = [self.expr(&binary.left)?, self.expr(&binary.right)?];
            return self.equality(prim, sides, binary, &what).map(Val::from);
        }
        let (left, mut right) = if assigns {
            let right = self.operand(&binary.right, &what)?;
            (self.old_value(&binary.left, &what)?, right)
        } else {
            (self.operand(&binary.left, &what)?, self.operand(&binary.right, &what)?)
        };
        if prim == Prim::Xor && self.surely(self.type_of(left), Need::Float) {
            bail!(
                binary.op,
                "`^` is the exclusive or; for a power, write `.powi(2)` or `.powf(y)`"
            );
        }
        if matches!(prim, Prim::Shl | Prim::Shr) {
            right = self.shift_distance(left, right);
        }
        self.same_type(self.type_of(left), self.type_of(right), binary, &what)?;
        self.need(self.type_of(left), need, &binary.left, &what)?;
        let result = self.arithmetic(prim, left, right, &binary.right)?;
        if !assigns {
            return Ok(result.into());
        }
        self.assign(&binary.left, result.into(), binary)?;
        Ok(Val::UNIT)
    }

    /// `==` or `!=`, of scalars or item by item.
    fn equality(
        &mut self,
        prim: Prim,
        sides: [Val; 2],
        binary: &syn::ExprBinary,
        what: &str,
    ) -> Result<Value> {
        let is_array = |side: &Val| match side {
            Val::Tensor(tensor) => !tensor.shape.is_empty() && Self::is_array_like(tensor),
            other => matches!(other, Val::Array(_)),
        };
        let (left, right) = match sides {
            [Val::Tuple(left), Val::Tuple(right)] => (left, right),
            [left, right] if is_array(&left) && is_array(&right) => {
                (self.as_array(left, &binary.left)?, self.as_array(right, &binary.right)?)
            }
            [left, right] => {
                let left = self.scalar_operand(left, &binary.left, what)?;
                let right = self.scalar_operand(right, &binary.right, what)?;
                self.same_type(self.type_of(left), self.type_of(right), binary, what)?;
                return Ok(self.prim(prim, [left, right]));
            }
        };
        if left.len() != right.len() {
            bail!(
                binary,
                "{what} has {} items on one side, but {} on the other",
                left.len(),
                right.len()
            );
        }
        let joint = if prim == Prim::Eq { Prim::And } else { Prim::Or };
        let mut holds = self.bool(prim == Prim::Eq);
        for pair in left.into_iter().zip(right) {
            let item = self.equality(prim, pair.into(), binary, what)?;
            holds = self.prim(joint, [holds, item]);
        }
        Ok(holds)
    }

    /// As in Rust, a distance has any integer type, and does not give it to the `1` of `1 << bits`.
    fn shift_distance(&mut self, shifted: Value, distance: Value) -> Value {
        let (ty, own) = (self.type_of(shifted), self.type_of(distance));
        if !self.surely(own, Need::Integer) || own == Type::I64 && self.unify(ty, own) {
            return distance;
        }
        self.cast(distance, ty)
    }

    /// The left side of `+=` and the like. The assignment evaluates its indices once more.
    fn old_value(&mut self, place: &Expr, what: &str) -> Result<Value> {
        let mark = self.variables.mark();
        let value = self.operand(place, what)?;
        if !self.variables.rewind(mark).is_empty() {
            bail!(
                place,
                "an index before {what} cannot assign a variable; name it with `let` first"
            );
        }
        Ok(value)
    }

    fn short_circuit(&mut self, binary: &syn::ExprBinary, what: &str) -> Result<Val> {
        let what = format!("each side of {what}");
        let left = self.typed(&binary.left, Type::BOOL, &what)?;
        let right = |this: &mut Self| this.typed(&binary.right, Type::BOOL, &what).map(Val::from);
        match binary.op {
            BinOp::And(_) => self.branch(left, binary, right, |this| Ok(this.bool(false).into())),
            _ => self.branch(left, binary, |this| Ok(this.bool(true).into()), right),
        }
    }

    /// Whether arithmetic on `value` is that of sizes.
    pub(super) fn is_size(&mut self, value: Value) -> bool {
        let ty = self.type_of(value);
        self.sizes.in_formula && self.settled(ty) == Ty::I64 && self.unify(ty, Type::I64)
    }

    /// A primitive of two operands whose types agree, after the check that a division needs.
    pub(super) fn arithmetic(
        &mut self,
        prim: Prim,
        left: Value,
        right: Value,
        right_at: At,
    ) -> Result<Value> {
        let prim = match prim {
            _ if !self.is_size(left) => prim,
            Prim::Div => Prim::SizeDiv,
            _ => checked(prim),
        };
        if matches!(prim, Prim::Div | Prim::Rem | Prim::DivEuclid | Prim::RemEuclid) {
            self.check_divisor(right, right_at)?;
        }
        Ok(self.prim(prim, [left, right]))
    }

    fn check_divisor(&mut self, divisor: Value, at: At) -> Result<()> {
        let ty = self.type_of(divisor);
        let is_integer = self.surely(ty, Need::Integer);
        let is_safe = match self.facts[divisor.index()].formula {
            Some(ir::Expr::Literal(Literal::Int(0))) if is_integer && !self.is_inlined() => {
                bail!(at, "this divides by zero")
            }
            Some(ir::Expr::Literal(Literal::Int(value))) => value != 0,
            Some(ir::Expr::Literal(Literal::Float(bits))) => f64::from_bits(bits).abs() >= 1.0,
            _ => false,
        };
        if is_safe || self.surely(ty, Need::Float) {
            return Ok(());
        }
        let zero = self.integer(ty, 0);
        let mut holds = self.prim(Prim::Ne, [divisor, zero]);
        if !is_integer {
            // One half is 0 in every integer type, and in no float type.
            let half = self.float(ty, 0.5);
            let is_float = self.prim(Prim::Ne, [half, zero]);
            holds = self.prim(Prim::Or, [holds, is_float]);
        }
        self.check(holds, Fault::DivisionByZero, Vec::new());
        Ok(())
    }

    pub(super) fn cast_expr(&mut self, cast: &syn::ExprCast) -> Result<Value> {
        let value = self.operand(&cast.expr, "`as`")?;
        let (from, to) = (self.type_of(value), self.scalar_type(&TypeForm::parse(&cast.ty)?)?);
        // `0.1 as T` is the nearest `T`, not the nearest value of some default type.
        if Self::is_literal_expr(&cast.expr) {
            let is_float = self.func.signature.is_float(self.settled(from));
            if is_float && self.surely(to, Need::Float) || !is_float && to == Type::I64 {
                self.unify(from, to);
            } else {
                self.unify(from, if is_float { Type::Known(Ty::F64) } else { Type::I64 });
            }
        }
        Ok(self.cast(value, to))
    }
}

/// What an operator computes, what it needs of its operands, and whether it assigns.
fn primitive(op: BinOp) -> Option<(Prim, Need, bool)> {
    let (prim, need) = match op {
        BinOp::Add(_) | BinOp::AddAssign(_) => (Prim::Add, Need::Number),
        BinOp::Sub(_) | BinOp::SubAssign(_) => (Prim::Sub, Need::Number),
        BinOp::Mul(_) | BinOp::MulAssign(_) => (Prim::Mul, Need::Number),
        BinOp::Div(_) | BinOp::DivAssign(_) => (Prim::Div, Need::Number),
        BinOp::Rem(_) | BinOp::RemAssign(_) => (Prim::Rem, Need::Number),
        BinOp::BitAnd(_) | BinOp::BitAndAssign(_) => (Prim::And, Need::IntegerOrBool),
        BinOp::BitOr(_) | BinOp::BitOrAssign(_) => (Prim::Or, Need::IntegerOrBool),
        BinOp::BitXor(_) | BinOp::BitXorAssign(_) => (Prim::Xor, Need::IntegerOrBool),
        BinOp::Shl(_) | BinOp::ShlAssign(_) => (Prim::Shl, Need::Integer),
        BinOp::Shr(_) | BinOp::ShrAssign(_) => (Prim::Shr, Need::Integer),
        BinOp::Eq(_) => (Prim::Eq, Need::Anything),
        BinOp::Ne(_) => (Prim::Ne, Need::Anything),
        BinOp::Lt(_) => (Prim::Lt, Need::Anything),
        BinOp::Le(_) => (Prim::Le, Need::Anything),
        BinOp::Gt(_) => (Prim::Gt, Need::Anything),
        BinOp::Ge(_) => (Prim::Ge, Need::Anything),
        _ => return None,
    };
    Some((prim, need, !prim.gives_bool() && spell_expr(&op).ends_with('=')))
}
