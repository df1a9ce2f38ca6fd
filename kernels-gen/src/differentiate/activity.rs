//! Which values and buffers depend on an input that has a gradient.

use std::collections::HashSet;

use super::rules::passes_gradient;
use crate::ir::{BufferId, Expr, Func, IntrinsicKind, Role, Stmt, Value};

#[derive(Default)]
pub struct Activity {
    pub values: HashSet<Value>,
    pub buffers: HashSet<BufferId>,
}

impl Activity {
    pub fn of(func: &Func) -> Self {
        let has_gradient = |param| {
            func.signature.tensors().any(|(at, tensor)| {
                at == param && !tensor.no_grad && func.signature.may_be_float(tensor.ty)
            })
        };
        let buffers = func.buffer_ids().filter(
            |&buffer| matches!(func[buffer].role, Role::Input(param) if has_gradient(param)),
        );
        let mut activity = Self { values: HashSet::new(), buffers: buffers.collect() };
        activity.spread(func, &func.body);
        activity
    }

    pub fn has(&self, value: Value) -> bool {
        self.values.contains(&value)
    }

    fn mark(&mut self, func: &Func, value: Value, is_active: bool) {
        if is_active && func.signature.may_be_float(func[value].ty) {
            self.values.insert(value);
        }
    }

    fn spread(&mut self, func: &Func, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(value, expr) => self.mark(func, *value, self.depends(expr)),
                Stmt::Store(store) => {
                    self.buffers.extend(self.has(store.value).then_some(store.buffer))
                }
                Stmt::For(each) => {
                    self.spread(func, &each.body);
                    each.folds
                        .iter()
                        .for_each(|fold| self.mark(func, fold.result, self.has(fold.term)));
                }
                Stmt::If(branch) => {
                    branch.arms.iter().for_each(|arm| self.spread(func, arm));
                    for merge in &branch.merges {
                        self.mark(
                            func,
                            merge.result,
                            merge.from.iter().any(|&from| self.has(from)),
                        );
                    }
                }
                Stmt::Intrinsic(intrinsic)
                    if matches!(intrinsic.kind, IntrinsicKind::PrefixSum { .. }) =>
                {
                    self.buffers.extend(
                        self.buffers.contains(&intrinsic.input).then_some(intrinsic.output),
                    );
                }
                Stmt::Custom(custom)
                    if custom.inputs.iter().any(|input| self.buffers.contains(input)) =>
                {
                    self.buffers.extend(
                        custom
                            .outputs
                            .iter()
                            .filter(|&&output| func.signature.may_be_float(func[output].ty)),
                    );
                }
                _ => {}
            }
        }
    }

    fn depends(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Prim(prim, operands) => operands
                .iter()
                .enumerate()
                .any(|(position, &operand)| self.has(operand) && passes_gradient(*prim, position)),
            Expr::Load(buffer, _) => self.buffers.contains(buffer),
            Expr::Derivative { slopes, .. } => slopes.iter().any(|&(input, _)| self.has(input)),
            Expr::Keep { value, .. } => self.has(*value),
            _ => false,
        }
    }
}
