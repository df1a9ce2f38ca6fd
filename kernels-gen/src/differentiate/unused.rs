//! Finds where a result that goes unused could spoil a gradient.
//!
//! In `let y = x.ln() * w; if x > 0.0 { y } else { 0.0 }` the gradient of `y` is zero just where
//! `x.ln()` is not finite, and their product must be zero too. That takes a test, so it is made only
//! where both can happen.

use std::collections::HashSet;

use crate::ir::{
    BufferId, Expr, Extent, Func, Loop, Monoid, Prim, Range, Role, Stmt, Value, for_each_stmt,
};

#[derive(Clone, Default)]
struct Marks {
    values: HashSet<Value>,
    buffers: HashSet<BufferId>,
}

#[derive(Default)]
pub struct Hazards {
    /// What may be infinite or NaN though the inputs are finite.
    singular: Marks,
    /// What a branch, a selection or an index may pass over.
    unused: HashSet<Value>,
    /// The indices that between them reach every element.
    sweeping: HashSet<Value>,
    /// The indices of loops that fill an output, and may be empty while another output is not.
    idle: HashSet<Value>,
}

impl Hazards {
    pub fn of(func: &Func) -> Self {
        let mut hazards = Self { idle: idle_loops(func), ..Self::default() };
        // A step of a loop reads what a later statement stored in the step before.
        let mut known = usize::MAX;
        while std::mem::replace(&mut known, hazards.singular.buffers.len())
            != hazards.singular.buffers.len()
        {
            hazards.find_singular(func, &func.body);
        }
        for_each_stmt(&func.body, &mut |stmt| match stmt {
            Stmt::For(each) if matches!(each.range, Range::Over(_)) => {
                hazards.sweeping.insert(each.var);
            }
            Stmt::Let(value, Expr::Literal(_)) => _ = hazards.sweeping.insert(*value),
            _ => {}
        });
        let outputs = func.buffer_ids().filter(|&buffer| func[buffer].role.is_external());
        hazards
            .find_unused(&func.body, &mut Marks { buffers: outputs.collect(), ..Marks::default() });
        hazards
    }

    /// Whether the gradient of `result` may be zero where `factor` is not finite.
    pub fn meet(&self, result: Value, factor: Value) -> bool {
        self.unused.contains(&result) && self.singular.values.contains(&factor)
    }

    fn find_singular(&mut self, func: &Func, block: &[Stmt]) {
        for stmt in block {
            stmt.blocks().iter().for_each(|inner| self.find_singular(func, inner));
            let Marks { values, buffers } = &mut self.singular;
            let mut is_singular = match stmt {
                Stmt::Let(_, Expr::Prim(prim, _)) => has_pole(*prim),
                // Moved out of an idle loop, an extreme may be that of no terms.
                Stmt::For(each) => !self.idle.is_empty() && has_extreme(each),
                _ => stmt.read().is_some_and(|buffer| buffers.contains(&buffer)),
            };
            stmt.operands(|value| is_singular |= values.contains(&value));
            if is_singular {
                let is_float = |value: Value| func.signature.may_be_float(func[value].ty);
                stmt.results(|value| values.extend(is_float(value).then_some(value)));
                buffers.extend(stmt.written());
            }
        }
    }

    /// `used` holds what is sure to reach an output whenever the block runs.
    fn find_unused(&mut self, block: &[Stmt], used: &mut Marks) {
        for stmt in block.iter().rev() {
            match stmt {
                Stmt::Let(value, _) if !used.values.contains(value) => {
                    _ = self.unused.insert(*value)
                }
                Stmt::Let(_, Expr::Prim(Prim::Select | Prim::Max | Prim::Min, _)) => {}
                Stmt::Let(_, Expr::Load(buffer, index)) => {
                    let is_whole = index.iter().all(|position| self.sweeping.contains(position));
                    used.buffers.extend(is_whole.then_some(*buffer));
                }
                Stmt::Let(_, Expr::Derivative { slopes, .. }) => {
                    used.values.extend(slopes.iter().map(|&(input, _)| input));
                }
                Stmt::Let(_, Expr::Prim(prim, _)) if prim.gives_bool() => {}
                Stmt::Let(_, expr) => expr.operands(|operand| _ = used.values.insert(operand)),
                Stmt::Store(store) if used.buffers.contains(&store.buffer) => {
                    used.values.insert(store.value);
                }
                Stmt::Intrinsic(intrinsic) if used.buffers.contains(&intrinsic.output) => {
                    used.buffers.insert(intrinsic.input);
                }
                Stmt::For(each) => {
                    let folds = each.folds.iter().filter(|fold| used.values.contains(&fold.result));
                    let terms: Vec<_> = folds.map(|fold| fold.term).collect();
                    let outer = self.idle.contains(&each.var).then(|| used.values.clone());
                    used.values.extend(terms);
                    // Only the winner's position is read.
                    if has_extreme(each) {
                        self.sweeping.remove(&each.var);
                    }
                    self.find_unused(&each.body, used);
                    if let Some(outer) = outer {
                        used.values = outer;
                    }
                }
                // Whatever a step stores may be overwritten.
                Stmt::Repeat(repeat) => {
                    repeat.blocks.iter().for_each(|it| self.find_unused(it, &mut Marks::default()))
                }
                Stmt::If(branch) => {
                    let [yes, no] = [0, 1].map(|side| {
                        let mut in_arm = used.clone();
                        let merges =
                            branch.merges.iter().filter(|it| used.values.contains(&it.result));
                        in_arm.values.extend(merges.map(|merge| merge.from[side]));
                        self.find_unused(&branch.arms[side], &mut in_arm);
                        in_arm
                    });
                    used.values = &yes.values & &no.values;
                    used.buffers = &yes.buffers & &no.buffers;
                }
                _ => {}
            }
        }
    }
}

fn idle_loops(func: &Func) -> HashSet<Value> {
    let is_output = |buffer: BufferId| matches!(func[buffer].role, Role::Output(_));
    let outputs: Vec<_> = func.buffer_ids().filter(|&buffer| is_output(buffer)).collect();
    let mut idle = HashSet::new();
    for_each_stmt(&func.body, &mut |stmt| {
        if let Stmt::For(Loop { var, range: Range::Over(extent @ Extent::Axis(_)), .. }) = stmt
            && stmt.any(|inner| inner.written().is_some_and(is_output))
            && outputs.iter().any(|&output| {
                func.signature.may_be_float(func[output].ty) && !func[output].shape.contains(extent)
            })
        {
            idle.insert(*var);
        }
    });
    idle
}

fn has_extreme(each: &Loop) -> bool {
    each.folds.iter().any(|fold| matches!(fold.monoid, Monoid::Max | Monoid::Min))
}

fn has_pole(prim: Prim) -> bool {
    use Prim::*;
    matches!(
        prim,
        Div | Rem
            | RemEuclid
            | Recip
            | Sqrt
            | Rsqrt
            | Powf
            | Asin
            | Acos
            | Ln
            | Log2
            | Log10
            | Ln1p
            | Exp
            | Exp2
            | ExpM1
            | Sinh
            | Cosh
    )
}
