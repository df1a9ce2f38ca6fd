//! Finds where a result that goes unused could spoil a gradient.
//!
//! In `let y = x.ln() * w; if x > 0.0 { y } else { 0.0 }` the gradient of `y` is zero just where
//! `x.ln()` is not finite, and their product must be zero too. That takes a test, so it is made only
//! where both can happen.

use std::collections::HashSet;

use crate::ir::{
    BufferId, Expr, Extent, Func, Loop, Monoid, Prim, Range, Stmt, Value, for_each_stmt,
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
    /// The indices of the loops that may be empty while an output is not.
    idle: HashSet<Value>,
    /// The indices of the extremes that are computed ahead of a loop, and may go unused.
    unchecked: HashSet<Value>,
}

impl Hazards {
    pub fn of(func: &Func) -> Self {
        let mut hazards = Self::default();
        hazards.find_idle(func, &func.body, &mut Vec::new());
        for_each_stmt(&func.body, &mut |stmt| match stmt {
            Stmt::For(each) if matches!(each.range, Range::Over(_)) => {
                hazards.sweeping.insert(each.var);
            }
            Stmt::Let(value, Expr::Literal(_)) => _ = hazards.sweeping.insert(*value),
            _ => {}
        });
        let outputs = func.buffer_ids().filter(|&buffer| func[buffer].role.is_external());
        hazards.find_unused(
            func,
            &func.body,
            &mut Marks { buffers: outputs.collect(), ..Marks::default() },
        );
        // A step of a loop reads what a later statement stored in the step before.
        let mut known = usize::MAX;
        while std::mem::replace(&mut known, hazards.singular.buffers.len())
            != hazards.singular.buffers.len()
        {
            hazards.find_singular(func, &func.body);
        }
        hazards
    }

    /// Whether the gradient of `result` may be zero where `factor` is not finite.
    pub fn meet(&self, result: Value, factor: Value) -> bool {
        self.unused.contains(&result) && self.singular.values.contains(&factor)
    }

    /// Whether an extreme may be that of no terms, and so have no winner.
    pub fn may_lack_winner(&self, each: &Loop) -> bool {
        self.unchecked.contains(&each.var)
    }

    /// `open` holds the ranges of the loops around the block, none of which is empty.
    fn find_idle(&mut self, func: &Func, block: &[Stmt], open: &mut Vec<Range>) {
        for stmt in block {
            let outer = open.len();
            if let Stmt::For(each) = stmt {
                if !open.contains(&each.range) && may_be_idle(func, each) {
                    self.idle.insert(each.var);
                }
                open.push(each.range);
            }
            stmt.blocks().iter().for_each(|inner| self.find_idle(func, inner, open));
            open.truncate(outer);
        }
    }

    fn find_singular(&mut self, func: &Func, block: &[Stmt]) {
        for stmt in block {
            stmt.blocks().iter().for_each(|inner| self.find_singular(func, inner));
            let Marks { values, buffers } = &mut self.singular;
            let mut is_singular = match stmt {
                Stmt::Let(_, Expr::Prim(prim, _)) => has_pole(*prim),
                Stmt::For(each) => self.unchecked.contains(&each.var),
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
    fn find_unused(&mut self, func: &Func, block: &[Stmt], used: &mut Marks) {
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
                    let outer = self.idle.contains(&each.var).then(|| used.clone());
                    // Only the winner's position is read.
                    if has_extreme(each) {
                        self.sweeping.remove(&each.var);
                        self.unchecked.extend(
                            (terms.is_empty() && func[each.var].is_hoisted).then_some(each.var),
                        );
                    }
                    used.values.extend(terms);
                    self.find_unused(func, &each.body, used);
                    if let Some(outer) = outer {
                        // A buffer with the loop's axis is empty when the loop is.
                        let has_axis = |buffer: &BufferId| {
                            func[*buffer].shape.iter().any(|&it| Range::Over(it) == each.range)
                        };
                        used.buffers.retain(|it| outer.buffers.contains(it) || has_axis(it));
                        used.values = outer.values;
                    }
                }
                // Whatever a step stores may be overwritten.
                Stmt::Repeat(repeat) => {
                    for block in &repeat.blocks {
                        self.find_unused(func, block, &mut Marks::default());
                    }
                }
                Stmt::If(branch) => {
                    let [yes, no] = [0, 1].map(|side| {
                        let mut in_arm = used.clone();
                        let merges =
                            branch.merges.iter().filter(|it| used.values.contains(&it.result));
                        in_arm.values.extend(merges.map(|merge| merge.from[side]));
                        self.find_unused(func, &branch.arms[side], &mut in_arm);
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

/// An op whose outputs are all empty has no backward to run, and an extreme of nothing is refused.
fn may_be_idle(func: &Func, each: &Loop) -> bool {
    let signature = &func.signature;
    let mut outputs = signature.outputs.iter().filter(|output| signature.may_be_float(output.ty));
    !has_extreme(each)
        && match each.range {
            Range::Over(Extent::Literal(size)) => size == 0,
            Range::Over(extent) => outputs.any(|output| !output.shape.contains(&extent)),
            Range::Span(..) => true,
        }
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
