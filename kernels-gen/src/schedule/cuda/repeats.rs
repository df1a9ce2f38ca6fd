//! Spares the host the arithmetic that one variant repeats, or shares with the tests that pick it.

use std::collections::HashMap;

use crate::ir::{Expr, Func, Stmt, Ty, Value};
use crate::plan::Step;

/// Makes the host's scalars use the first of equal values. A repeat stays for the launches and
/// buffers that name it, and is otherwise dead.
pub fn share_repeats(func: &Func, steps: &mut [Step]) {
    Scope::default().visit(func, steps);
}

#[derive(Clone, Default)]
struct Scope {
    first: HashMap<(Ty, Expr), Value>,
    repeats: HashMap<Value, Value>,
}

impl Scope {
    fn visit(mut self, func: &Func, steps: &mut [Step]) {
        for step in steps {
            if let Step::Host(Stmt::Let(value, expr)) = step {
                expr.operands_mut(|operand| {
                    *operand = *self.repeats.get(operand).unwrap_or(operand)
                });
                let first = *self.first.entry((func[*value].ty, expr.clone())).or_insert(*value);
                self.repeats.extend((first != *value).then_some((*value, first)));
            }
            for inner in step.blocks_mut() {
                self.clone().visit(func, inner);
            }
        }
    }
}
