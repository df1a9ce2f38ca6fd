//! What a float's definition says about its range, which can spare a function its argument reduction.
//!
//! Any of these values may also be NaN.

use super::code::Code;
use crate::ir::{BufferId, Expr, Prim, Stmt, Value, Write, any_stmt};

impl Code<'_> {
    /// Whether it lies in `0..=1`.
    pub fn is_fraction(&self, value: Value) -> bool {
        match self.definitions.get(&value) {
            Some(Expr::Prim(Prim::Sigmoid, _)) => true,
            Some(Expr::Prim(Prim::Exp | Prim::Exp2, power)) => self.is_never_positive(power[0]),
            Some(&Expr::Load(buffer, _)) => self.holds_fractions(buffer),
            _ => false,
        }
    }

    fn is_never_positive(&self, value: Value) -> bool {
        let Some(Expr::Prim(Prim::Neg, negated)) = self.definitions.get(&value) else {
            return false;
        };
        match self.definitions.get(&negated[0]) {
            Some(Expr::Prim(Prim::Abs | Prim::Sqrt | Prim::Exp, _)) => true,
            Some(Expr::Prim(Prim::Mul, factors)) => factors[0] == factors[1],
            _ => false,
        }
    }

    /// Whether it is the kernel's own, and each store to it is of a fraction that was just computed.
    fn holds_fractions(&self, buffer: BufferId) -> bool {
        let is_computed = |value| matches!(self.definitions.get(&value), Some(Expr::Prim(..)));
        let mut is_own = false;
        let has_other = any_stmt(self.whole, &mut |stmt| {
            is_own |= stmt.allocated() == Some(buffer);
            match stmt {
                Stmt::Store(store) if store.buffer == buffer => {
                    store.write != Write::Once
                        || !is_computed(store.value)
                        || !self.is_fraction(store.value)
                }
                _ => stmt.written() == Some(buffer),
            }
        });
        is_own && !has_other
    }
}
