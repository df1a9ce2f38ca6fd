//! Runs a plan as the CPU would, with each launch as plain loops.

use std::collections::BTreeSet;

use opsmith_gen::ir::{BufferId, Expr, Literal, Prim, Role, Stmt, for_each_stmt_mut};
use opsmith_gen::plan::{Plan, Step};
use opsmith_gen::schedule::cpu::Launch;

use super::{Machine, Run, Scalar, Slot, broken};

/// What a plan's result must not depend on.
#[derive(Clone, Debug, Default)]
pub struct Machinery {
    /// The parameters whose gradients are asked for.
    pub wanted: BTreeSet<usize>,
    pub threads: i64,
    /// Whether a buffer takes over another's memory where the runtime could let it.
    pub adopts: bool,
    /// Whether the plan is told that elements are as small as a half type's.
    pub has_halves: bool,
    /// The notes of the kernels that have run.
    pub notes: BTreeSet<&'static str>,
}

impl Machinery {
    /// The plan with its size thresholds lowered, so that small cases reach every variant. These
    /// are its powers of two from 128 up, which no op under test spells itself, and each 16 that
    /// the host's sizes must reach.
    pub fn with_low_thresholds(plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        lower_thresholds(&mut plan.steps);
        plan
    }
}

fn lower_thresholds(steps: &mut [Step]) {
    let mut lower = |stmt: &mut Stmt| {
        if let Stmt::Let(_, Expr::Literal(Literal::Int(number @ 128..))) = stmt
            && number.count_ones() == 1
        {
            *number = i64::from(2 + number.trailing_zeros() % 3);
        }
    };
    for at in 1..steps.len() {
        if let [
            Step::Host(Stmt::Let(bound, Expr::Literal(Literal::Int(number @ 16)))),
            Step::Host(Stmt::Let(_, Expr::Prim(Prim::Ge, operands))),
        ] = &mut steps[at - 1..=at]
            && operands[1] == *bound
        {
            *number = 2;
        }
    }
    for step in steps {
        step.blocks_mut().iter_mut().for_each(|inner| lower_thresholds(inner));
        match step {
            Step::Host(stmt) => for_each_stmt_mut(std::slice::from_mut(stmt), &mut lower),
            Step::Cpu(launch) => {
                for_each_stmt_mut(&mut launch.kernel.prologue, &mut lower);
                for_each_stmt_mut(&mut launch.kernel.body, &mut lower);
            }
            _ => {}
        }
    }
}

impl<'a> Machine<'a> {
    pub fn run_plan(&mut self, plan: &'a Plan) -> Run {
        self.enter(&plan.func);
        self.steps(&plan.steps)
    }

    fn steps(&mut self, steps: &[Step]) -> Run {
        self.scope(|this| steps.iter().try_for_each(|step| this.step(step)))
    }

    fn step(&mut self, step: &Step) -> Run {
        match step {
            Step::Host(stmt) => self.stmt(stmt),
            Step::If { condition, arms } => {
                self.steps(&arms[usize::from(!self.get(*condition)?.truth())])
            }
            Step::Each { var, length, body } => (0..self.size(*length)?).try_for_each(|item| {
                self.scope(|this| {
                    this.define(*var, Scalar::Int(item));
                    this.steps(body)
                })
            }),
            Step::Cpu(launch) => {
                let outcome = self.scope(|this| this.launch(launch));
                self.task = None;
                outcome
            }
            Step::Adopt { from, to, condition, .. }
                if self.may_adopt(*from, *to)
                    && condition.map_or(Ok(true), |it| self.get(it).map(Scalar::truth))? =>
            {
                self.slots.insert(self.slot(*to), self.storage(self.slot(*from))?);
                Ok(())
            }
            Step::Adopt { copy, .. } => self.steps(copy),
            Step::Free(buffer) => {
                self.slots.remove(&self.slot(*buffer));
                Ok(())
            }
            Step::Product(product) => self.product(product),
            Step::Settle => Ok(()),
            Step::Nest(_) | Step::Cuda(_) => broken("a step is not for the CPU"),
        }
    }

    fn may_adopt(&self, from: BufferId, to: BufferId) -> bool {
        // As in the runtime, a `&mut` input goes to a buffer only if no other holds its memory.
        let is_taken = match self.slot(from) {
            slot @ Slot::Of(Role::Input(param)) => {
                self.func.signature.outputs.iter().any(|it| it.updates == Some(param))
                    && self.slots.values().filter(|&at| self.slots.get(&slot) == Some(at)).count()
                        > 1
            }
            _ => false,
        };
        self.machinery.adopts
            && !is_taken
            && self.has(self.slot(from))
            && matches!(
                self.slot(to),
                Slot::Local(_) | Slot::Of(Role::Output(_) | Role::Gradient(_))
            )
    }

    fn launch(&mut self, launch: &Launch) -> Run {
        let kernel = &launch.kernel;
        self.machinery.notes.extend(&kernel.notes);
        let sizes = kernel.grid.iter().map(|&(_, extent)| self.size(extent));
        let sizes = sizes.collect::<Run<Vec<_>>>()?;
        let rows = self.int(launch.rows)?;
        if rows != sizes.iter().product::<i64>() {
            return broken("a launch's rows are not its grid's");
        }
        let first = self.tasks + 1;
        self.tasks += rows as u32 + 1;
        self.task = Some((self.tasks, first));
        if rows > 0 {
            self.block(&kernel.prologue)?;
        }
        for row in 0..rows {
            self.task = Some((first + row as u32, first));
            self.scope(|this| {
                let mut rest = row;
                for (&(var, _), size) in kernel.grid.iter().zip(&sizes).rev() {
                    this.define(var, Scalar::Int(rest % size));
                    rest /= size;
                }
                this.block(&kernel.body)
            })?;
        }
        Ok(())
    }
}
