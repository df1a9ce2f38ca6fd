//! Which values and buffers depend on an input that has a gradient.

use std::collections::HashSet;

use super::rules::passes_gradient;
use crate::ir::{BufferId, Expr, Func, IntrinsicKind, Role, Stmt, Value, for_each_stmt, states};

#[derive(Default)]
pub struct Activity {
    pub values: HashSet<Value>,
    pub buffers: HashSet<BufferId>,
    /// The states of loops from which no gradient comes back.
    barren: HashSet<BufferId>,
}

impl Activity {
    pub fn of(func: &Func) -> Self {
        let has_gradient = |param| {
            func.signature
                .tensor(param)
                .is_some_and(|it| !it.no_grad && func.signature.may_be_float(it.ty))
        };
        let buffers = func.buffer_ids().filter(
            |&buffer| matches!(func[buffer].role, Role::Input(param) if has_gradient(param)),
        );
        let barren = barren_states(func);
        let mut activity = Self { values: HashSet::new(), buffers: buffers.collect(), barren };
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
                    let is_active = self.has(store.value) && !self.barren.contains(&store.buffer);
                    self.buffers.extend(is_active.then_some(store.buffer));
                }
                Stmt::Repeat(repeat) => {
                    let mut known = usize::MAX;
                    while std::mem::replace(&mut known, self.buffers.len()) != self.buffers.len() {
                        repeat.blocks.iter().for_each(|inner| self.spread(func, inner));
                    }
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

/// The states that reach no output but through comparisons, integers or `stop_grad`.
fn barren_states(func: &Func) -> HashSet<BufferId> {
    let mut barren: HashSet<_> = states(&func.body).into_iter().collect();
    if barren.is_empty() {
        return barren;
    }
    let mut stmts = Vec::new();
    for_each_stmt(&func.body, &mut |stmt| stmts.push(stmt));
    let is_output = |&buffer: &BufferId| matches!(func[buffer].role, Role::Output(_));
    let mut buffers: HashSet<_> = func.buffer_ids().filter(is_output).collect();
    let (mut values, mut known) = (HashSet::new(), usize::MAX);
    while std::mem::replace(&mut known, values.len() + buffers.len())
        != values.len() + buffers.len()
    {
        for stmt in stmts.iter().rev() {
            let mut sources = Vec::new();
            match stmt {
                Stmt::Let(value, expr) if values.contains(value) => match expr {
                    Expr::Prim(prim, operands) => {
                        let passing = (0..operands.len()).filter(|&at| passes_gradient(*prim, at));
                        sources.extend(passing.map(|at| operands[at]));
                    }
                    Expr::Load(buffer, _) => _ = buffers.insert(*buffer),
                    Expr::Derivative { slopes, .. } => sources.extend(slopes.iter().map(|it| it.0)),
                    other => other.operands(|operand| sources.push(operand)),
                },
                Stmt::Store(store) if buffers.contains(&store.buffer) => sources.push(store.value),
                Stmt::For(each) => {
                    let reached = each.folds.iter().filter(|it| values.contains(&it.result));
                    sources.extend(reached.map(|fold| fold.term));
                }
                Stmt::If(branch) => {
                    let reached = branch.merges.iter().filter(|it| values.contains(&it.result));
                    sources.extend(reached.flat_map(|merge| merge.from));
                }
                Stmt::Intrinsic(it) if buffers.contains(&it.output) => _ = buffers.insert(it.input),
                Stmt::Custom(custom) if custom.outputs.iter().any(|it| buffers.contains(it)) => {
                    buffers.extend(&custom.inputs)
                }
                _ => {}
            }
            values
                .extend(sources.into_iter().filter(|&it| func.signature.may_be_float(func[it].ty)));
        }
    }
    barren.retain(|state| !buffers.contains(state));
    barren
}
