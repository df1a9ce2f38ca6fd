//! Prints scalar expressions.

use super::Writer;
use crate::ir::{DType, Expr, Extent, Limit, Literal, Prim, Query, Ty, Value};
use crate::plan::Argument;

/// The longest expression that is printed where its one use is.
const INLINE_LENGTH: usize = 48;

/// An expression, and whether it needs brackets to be an operand.
struct Text {
    text: String,
    is_infix: bool,
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { is_infix: text.starts_with('-'), text }
    }
}

impl Writer<'_> {
    pub(super) fn define(&mut self, value: Value, expr: &Expr) {
        let Some(&uses) = self.use_counts.get(&value) else { return };
        let Text { text, is_infix } = self.expr(self.func[value].ty, expr);
        let is_simple = matches!(expr, Expr::Literal(_) | Expr::Query(_) | Expr::Keep { .. })
            || (uses == 1 && text.len() <= INLINE_LENGTH);
        if is_simple && self.func[value].name.is_none() {
            self.names.replace(value, if is_infix { format!("({text})") } else { text });
        } else {
            self.bind(value, &text);
        }
    }

    /// Names a value, unless nothing uses it.
    pub(super) fn bind(&mut self, value: Value, text: &str) {
        if self.use_counts.contains_key(&value) {
            self.declare_value(value, text);
        }
    }

    pub(super) fn declare_value(&mut self, value: Value, text: &str) {
        let (ty, name) = (self.names.type_of(value), self.names.value(value));
        self.line(format!("const {ty} {name} = {text};"));
    }

    /// A value where it stands alone, so that it needs no brackets.
    pub(super) fn bare(&mut self, value: Value) -> String {
        let text = self.names.value(value);
        let inner = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        inner.map(str::to_owned).unwrap_or(text)
    }

    fn expr(&mut self, ty: Ty, expr: &Expr) -> Text {
        match *expr {
            Expr::Literal(literal) => self.literal(ty, literal).into(),
            Expr::Prim(prim, ref operands) => self.prim(ty, prim, operands),
            Expr::Query(Query::Size(axis)) => self.names.extent(Extent::Axis(axis)).into(),
            Expr::Lookup(table, position) => {
                let table = self.names.argument(Argument::Table(table));
                format!("op::load({table} + {})", self.names.value(position)).into()
            }
            Expr::Stretch { param, group, position } => {
                let stretch = self.names.argument(Argument::Stretch { param, group });
                format!("{stretch}.at({})", self.bare(position)).into()
            }
            Expr::Derivative { value, .. } | Expr::Keep { value, .. } => {
                self.names.value(value).into()
            }
            Expr::Load(..) | Expr::Query(_) => unreachable!("{expr:?} is no scalar of a kernel"),
        }
    }

    fn literal(&self, ty: Ty, literal: Literal) -> String {
        let name = self.names.ty(ty, true);
        match (literal, ty) {
            (Literal::Bool(truth), Ty::BOOL) => truth.to_string(),
            (Literal::Bool(truth), _) => format!("{name}({truth})"),
            (Literal::Int(i64::MIN), _) => format!("{name}(op::least<i64>())"),
            (Literal::Int(whole), Ty::I64) => format!("{whole}LL"),
            (Literal::Int(whole), _) => format!("{name}({whole})"),
            (Literal::Float(bits), _) if self.func.signature.is_float(ty) => {
                format!("{name}({:?})", f64::from_bits(bits))
            }
            (Literal::Float(bits), _) => format!("op::cast<{name}>({:?})", f64::from_bits(bits)),
            (Literal::Limit(limit), _) => {
                let function = match limit {
                    Limit::Infinity => "greatest",
                    Limit::NegInfinity => "least",
                    Limit::Nan => "nan",
                    Limit::Epsilon => "epsilon",
                    Limit::Max => "max_finite",
                    Limit::Min => "min_finite",
                    Limit::MinPositive => "min_positive",
                };
                format!("op::{function}<{name}>()")
            }
        }
    }

    fn prim(&mut self, ty: Ty, prim: Prim, operands: &[Value]) -> Text {
        let is_float = self.func.signature.is_float(ty);
        let is_bool = ty == Ty::Fixed(DType::Bool);
        // C++ lets signed integers overflow into anything, so their arithmetic has functions.
        let operator = match prim {
            Prim::Add if is_float => "+",
            Prim::Sub | Prim::Neg if is_float => "-",
            Prim::Mul if is_float => "*",
            Prim::Div if is_float => "/",
            Prim::And if is_bool => "&&",
            Prim::Or if is_bool => "||",
            Prim::Not if is_bool => "!",
            Prim::Eq => "==",
            Prim::Ne => "!=",
            Prim::Lt => "<",
            Prim::Le => "<=",
            Prim::Gt => ">",
            Prim::Ge => ">=",
            Prim::Select => "?",
            _ => return self.call(ty, prim, operands).into(),
        };
        let operands: Vec<_> = operands.iter().map(|&operand| self.names.value(operand)).collect();
        let text = match &operands[..] {
            [only] => format!("{operator}{only}"),
            [condition, yes, no] => format!("{condition} ? {yes} : {no}"),
            pair => pair.join(&format!(" {operator} ")),
        };
        Text { text, is_infix: operator != "!" }
    }

    fn call(&mut self, ty: Ty, prim: Prim, operands: &[Value]) -> String {
        let function = match prim {
            Prim::Cast => format!("cast<{}>", self.names.ty(ty, true)),
            Prim::And | Prim::Or | Prim::Xor | Prim::Not => format!("bit_{}", prim.name()),
            _ => prim.name().to_owned(),
        };
        let operands: Vec<_> = operands.iter().map(|&operand| self.bare(operand)).collect();
        format!("op::{function}({})", operands.join(", "))
    }
}
