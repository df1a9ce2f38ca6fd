//! Appending statements, and what is known of the values that they define.

use syn::Result;

use super::Checker;
use super::types::Type;
use super::value::{Dim, Val};
use crate::ir::{
    Block, Buffer, BufferId, Check, Expr, Extent, Fault, Literal, Prim, Range, Role, Stmt, Store,
    Ty, Value, Write,
};

pub struct Facts {
    pub ty: Type,
    /// How to compute it again elsewhere. A loop's variable and a fold have no such formula.
    pub formula: Option<Expr>,
    pub is_top_level: bool,
    /// Its value as an `i64`, where literals settle it.
    pub known: Option<i64>,
    /// The axis whose size it is.
    pub size_of: Option<Dim>,
    /// The range of a loop's variable.
    pub range: Option<Range>,
    /// The product in which it is a position, and its index on each leaf.
    pub parts: Option<(Dim, Vec<Value>)>,
}

pub struct BufferFacts {
    pub ty: Type,
    /// Whether the op's author has yet to name it.
    pub is_nameless: bool,
    /// Whether `op::join` fills it.
    pub is_joined: bool,
}

impl Checker {
    pub(super) fn block_mut(&mut self) -> &mut Block {
        self.open.last_mut().unwrap_or(&mut self.top)
    }

    pub(super) fn push(&mut self, stmt: Stmt) {
        self.block_mut().push(stmt);
    }

    /// Runs `inner`, and appends its statements to `block`.
    pub(super) fn append_to<R>(
        &mut self,
        block: &mut Block,
        inner: impl FnOnce(&mut Self) -> R,
    ) -> R {
        self.open.push(std::mem::take(block));
        let result = inner(self);
        *block = self.open.pop().unwrap_or_default();
        result
    }

    /// Runs `inner`, and returns its statements.
    pub(super) fn nested<R>(
        &mut self,
        inner: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<(Block, R)> {
        let mut block = Block::new();
        let result = self.append_to(&mut block, inner)?;
        Ok((block, result))
    }

    /// Runs `inner` at the top level, ahead of the statement under construction.
    pub(super) fn at_top_level<R>(&mut self, inner: impl FnOnce(&mut Self) -> R) -> R {
        let open = std::mem::take(&mut self.open);
        let result = inner(self);
        self.open = open;
        result
    }

    /// A value that the caller defines.
    pub(super) fn new_value(&mut self, ty: Type) -> Value {
        self.facts.push(Facts {
            ty,
            formula: None,
            is_top_level: self.open.is_empty(),
            known: None,
            size_of: None,
            range: None,
            parts: None,
        });
        self.func.new_value(Ty::I64, None)
    }

    pub(super) fn emit(&mut self, ty: Type, expr: Expr) -> Value {
        let value = self.new_value(ty);
        self.facts[value.index()].known = self.fold_constant(&expr);
        self.facts[value.index()].formula = Some(expr.clone());
        self.push(Stmt::Let(value, expr));
        value
    }

    pub(super) fn known(&self, value: Value) -> Option<i64> {
        self.facts[value.index()].known
    }

    /// Lets unrolled code index arrays with `i + 1`, and bound a range with a `const`.
    fn fold_constant(&self, expr: &Expr) -> Option<i64> {
        let (prim, operands) = match expr {
            Expr::Literal(Literal::Int(value)) => return Some(*value),
            Expr::Prim(prim, operands) => (*prim, operands),
            _ => return None,
        };
        let operands: Option<Vec<_>> = operands.iter().map(|&value| self.known(value)).collect();
        match (prim, operands?.as_slice()) {
            (Prim::Neg, [a]) => a.checked_neg(),
            (Prim::Abs, [a]) => a.checked_abs(),
            (Prim::Add | Prim::SizeAdd, [a, b]) => a.checked_add(*b),
            (Prim::Sub | Prim::SizeSub, [a, b]) => a.checked_sub(*b),
            (Prim::Mul | Prim::SizeMul, [a, b]) => a.checked_mul(*b),
            (Prim::Div, [a, b]) => a.checked_div(*b),
            (Prim::Rem, [a, b]) => a.checked_rem(*b),
            (Prim::DivEuclid, [a, b]) => a.checked_div_euclid(*b),
            (Prim::SizeDiv, [a, b]) if *b > 0 => a.checked_div_euclid(*b),
            (Prim::RemEuclid, [a, b]) => a.checked_rem_euclid(*b),
            (Prim::Min, [a, b]) => Some(*a.min(b)),
            (Prim::Max, [a, b]) => Some(*a.max(b)),
            (Prim::And, [a, b]) => Some(a & b),
            (Prim::Or, [a, b]) => Some(a | b),
            (Prim::Xor, [a, b]) => Some(a ^ b),
            _ => None,
        }
    }

    pub(super) fn integer(&mut self, ty: Type, value: i64) -> Value {
        self.emit(ty, Expr::Literal(Literal::Int(value)))
    }

    pub(super) fn i64(&mut self, value: i64) -> Value {
        self.integer(Type::I64, value)
    }

    pub(super) fn float(&mut self, ty: Type, value: f64) -> Value {
        self.emit(ty, Expr::Literal(Literal::float(value)))
    }

    pub(super) fn bool(&mut self, value: bool) -> Value {
        self.emit(Type::BOOL, Expr::Literal(Literal::Bool(value)))
    }

    /// Applies a primitive to operands whose types agree.
    pub(super) fn prim<const N: usize>(&mut self, prim: Prim, operands: [Value; N]) -> Value {
        let ty = if prim.gives_bool() { Type::BOOL } else { self.type_of(operands[N - 1]) };
        self.emit(ty, Expr::Prim(prim, operands.to_vec()))
    }

    pub(super) fn cast(&mut self, value: Value, to: Type) -> Value {
        if self.type_of(value) == self.types.resolve(to) {
            return value;
        }
        self.emit(to, Expr::Prim(Prim::Cast, vec![value]))
    }

    pub(super) fn check(&mut self, holds: Value, fault: Fault, values: Vec<Value>) {
        let fault = self.func.new_fault(fault);
        self.push(Stmt::Check(Check { holds, fault, values }));
    }

    pub(super) fn store(
        &mut self,
        buffer: BufferId,
        index: Vec<Value>,
        value: Value,
        write: Write,
    ) {
        self.push(Stmt::Store(Store { buffer, index, value, write }));
    }

    pub(super) fn new_buffer(
        &mut self,
        name: &str,
        ty: Type,
        shape: Vec<Extent>,
        role: Role,
    ) -> BufferId {
        self.buffers.push(BufferFacts { ty, is_nameless: role == Role::Local, is_joined: false });
        self.func.new_buffer(Buffer { name: name.to_owned(), ty: Ty::I64, shape, role })
    }

    /// Names what has no name yet, so that generated code reads like the author's.
    pub(super) fn give_name(&mut self, val: &Val, name: &str) {
        let name = name.trim_start_matches("r#");
        match val {
            Val::Scalar(scalar) => {
                self.func.values[scalar.value.index()].name.get_or_insert_with(|| name.to_owned());
            }
            Val::Tensor(tensor) => {
                if let Some(buffer) = tensor.buffer()
                    && self.buffers[buffer.index()].is_nameless
                {
                    // Messages must not quote a name that only a callee knows.
                    self.buffers[buffer.index()].is_nameless = self.is_inlined();
                    name.clone_into(&mut self.func[buffer].name);
                }
            }
            Val::Array(items) | Val::Tuple(items) => {
                for (position, item) in items.iter().enumerate() {
                    self.give_name(item, &format!("{name}_{position}"));
                }
            }
            _ => {}
        }
    }
}
