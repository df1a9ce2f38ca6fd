//! A zeroed buffer whose first kernel has a task for each part of it is cleared there, part by part.
//! That saves a pass over memory, and each part is in the cache when the additions come.

use std::collections::BTreeSet;

use super::destinations::Share;
use super::free_axis::Survey;
use super::{Kernel, Launch};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Func, Literal, Prim, Range, Renaming, Role, Stmt,
    Value, Write, for_each_stmt, for_each_stmt_mut,
};
use crate::plan::{Argument, Nest, Step, arguments};

/// How a kernel can do without the zeros of a buffer that it adds to.
#[derive(Clone, Debug)]
pub struct Fill {
    buffer: BufferId,
    /// The kernel reaches each element if the host takes all the branches of one of these.
    guards: Vec<Vec<(Value, usize)>>,
    /// What each position of the grid must then do first.
    clear: Block,
}

impl Fill {
    /// For a buffer that the tasks copy in and out again. They copy zeros in instead.
    pub fn by_copy(buffer: BufferId, guards: Vec<Vec<(Value, usize)>>) -> Self {
        Self { buffer, guards, clear: Vec::new() }
    }

    /// For each buffer of which a position of the grid owns one stretch.
    pub fn by_owners(
        func: &mut Func,
        kernel: &Kernel,
        nest: &Nest,
        share: Option<Share>,
    ) -> Vec<Self> {
        let block = nest.to_block();
        let survey = Survey::new(func, &block);
        let owners = &kernel.grid[..kernel.grid.len() - usize::from(share.is_some())];
        let is_owner = |var| owners.iter().any(|owner| owner.0 == var);
        let buffers: BTreeSet<_> = survey.sites.iter().map(|site| site.buffer).collect();
        let owned = buffers.into_iter().filter_map(|buffer| {
            let mut sites = survey.sites.iter().filter(|site| site.buffer == buffer);
            let spans = survey.walk(sites.clone().next()?, 0, is_owner);
            let end = spans.last().map_or(0, |&(_, end)| end);
            let is_owned = sites.all(|site| {
                site.route.store().is_some_and(|store| store.write == Write::Add)
                    && survey.walk(site, 0, is_owner) == spans
                    && !survey.spills(site)
            });
            let is_stretch = spans.len() == owners.len()
                && end < func[buffer].shape.len()
                && share.as_ref().is_none_or(|share| share.axis == end);
            (is_owned && is_stretch && !kernel.grid.is_empty() && !func.is_list(buffer))
                .then_some((buffer, spans, end))
        });
        let owned: Vec<_> = owned.collect();

        let mut builder = Builder::new(func);
        let fill = |(buffer, spans, end): (BufferId, Vec<(Value, usize)>, usize)| {
            let (shape, mut names) = (builder.func[buffer].shape.clone(), Renaming::default());
            let (first, after) = match &share {
                Some(Share { bounds, range, .. }) => {
                    let bounds = names.block(builder.func, bounds);
                    builder.block.extend(bounds);
                    builder.ends(names.range(*range))
                }
                None => builder.ends(Range::Over(shape[end])),
            };
            let step = builder.product(shape[end + 1..].iter().copied());
            let [first, after] = [first, after].map(|at| builder.prim(Prim::Mul, [at, step]));
            let mut index = vec![builder.int(0); shape.len()];
            spans.into_iter().for_each(|(var, end)| index[end - 1] = var);
            let zero = builder.define(builder.func[buffer].ty, Expr::Literal(Literal::Int(0)));
            builder.each(Range::Span(first, after), |builder, at| {
                index[shape.len() - 1] = at;
                builder.store(buffer, index, zero, Write::Once);
            });
            Self { buffer, guards: vec![Vec::new()], clear: builder.take() }
        };
        owned.into_iter().map(fill).collect()
    }
}

/// A zeroed buffer's allocation, and the host's condition for it.
#[derive(Clone, Copy)]
struct Zeros {
    buffer: BufferId,
    guard: Option<Value>,
}

pub fn leave_zeros_to_kernels(func: &Func, steps: &mut Vec<Step>) {
    for inner in steps.iter_mut().flat_map(Step::blocks_mut) {
        leave_zeros_to_kernels(func, inner);
    }
    for at in (0..steps.len()).rev() {
        let Some(zeros) = Zeros::of(func, &steps[at]) else { continue };
        if zeros.first_use(&steps[at + 1..]).is_some_and(|(_, step)| zeros.is_filled_in(step)) {
            let mut later = steps.split_off(at + 1);
            zeros.allocate_in(func, &mut later);
            steps.splice(at.., later);
        }
    }
}

impl Zeros {
    fn of(func: &Func, step: &Step) -> Option<Self> {
        match step {
            &Step::Host(Stmt::Alloc { buffer, zeroed: true }) => {
                matches!(func[buffer].role, Role::Local | Role::Terms(_))
                    .then_some(Self { buffer, guard: None })
            }
            Step::If { condition, arms: [only, none] } if only.len() == 1 && none.is_empty() => {
                let inner = Self::of(func, &only[0]).filter(|inner| inner.guard.is_none())?;
                Some(Self { guard: Some(*condition), ..inner })
            }
            _ => None,
        }
    }

    fn first_use(self, steps: &[Step]) -> Option<(usize, &Step)> {
        let uses = |step: &Step| {
            let mut found = false;
            step.walk(&mut |step| match step {
                Step::Host(stmt) => for_each_stmt_mut(&mut [stmt.clone()], &mut |stmt| {
                    stmt.buffers_mut(|buffer| found |= *buffer == self.buffer);
                }),
                Step::Cpu(launch) => {
                    found |= launch.arguments.contains(&Argument::Buffer(self.buffer))
                }
                Step::If { .. } | Step::Each { .. } | Step::Settle => {}
                Step::Free(buffer) => found |= *buffer == self.buffer,
                _ => found = true,
            });
            found
        };
        steps.iter().enumerate().find(|(_, step)| uses(step))
    }

    fn fill(self, launch: &Launch) -> Option<&Fill> {
        let is_implied = |guard: &(Value, usize)| Some(*guard) == self.guard.map(|it| (it, 0));
        launch.fills.iter().find(|fill| {
            fill.buffer == self.buffer && fill.guards.iter().any(|all| all.iter().all(is_implied))
        })
    }

    fn is_filled_in(self, step: &Step) -> bool {
        match step {
            Step::Cpu(launch) => self.fill(launch).is_some(),
            Step::If { arms, .. } => arms
                .iter()
                .any(|arm| self.first_use(arm).is_some_and(|(_, it)| self.is_filled_in(it))),
            _ => false,
        }
    }

    fn allocate_in(self, func: &Func, steps: &mut Vec<Step>) {
        let user = self.first_use(steps).filter(|(_, step)| self.is_filled_in(step)).map(|it| it.0);
        match user.map(|at| &mut steps[at]) {
            Some(Step::If { arms, .. }) => {
                return arms.iter_mut().for_each(|arm| self.allocate_in(func, arm));
            }
            Some(Step::Cpu(launch)) => self.clear_in(func, launch),
            _ => {}
        }
        let alloc = Step::Host(Stmt::Alloc { buffer: self.buffer, zeroed: user.is_none() });
        steps.insert(0, self.guard.map_or(alloc.clone(), |guard| Step::when(guard, vec![alloc])));
    }

    fn clear_in(self, func: &Func, launch: &mut Launch) {
        let mut clear = self.fill(launch).map(|fill| fill.clear.clone()).unwrap_or_default();
        for_each_stmt_mut(&mut launch.kernel.body, &mut |stmt| {
            if let (true, Stmt::Let(_, expr)) = (stmt.read() == Some(self.buffer), stmt) {
                *expr = Expr::Literal(Literal::Int(0));
            }
        });
        for_each_stmt(&clear, &mut |stmt| launch.lanes.extend(stmt.as_loop().map(|each| each.var)));
        if let Some(guard) = self.guard.filter(|_| !clear.is_empty()) {
            clear = vec![Stmt::If(Branch::one_sided(guard, 0, clear))];
        }
        let needed = arguments(
            func,
            &Nest { grid: launch.kernel.grid.clone(), body: clear.clone() }.to_block(),
        );
        let missing: Vec<_> =
            needed.into_iter().filter(|it| !launch.arguments.contains(it)).collect();
        launch.arguments.extend(missing);
        launch.kernel.body.splice(0..0, clear);
    }
}
