//! The scheduled form of a function: what the host does, and the kernels that it launches.

use std::collections::BTreeSet;

use crate::ir::{
    Block, BufferId, Expr, Extent, Func, Loop, Query, Range, Stmt, Table, Value, for_each_stmt,
    free_values,
};

/// One direction of an op, ready to print.
#[derive(Clone)]
pub struct Plan {
    /// Holds the values and buffers that the steps name. Its body is empty.
    pub func: Func,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Runs on the host and touches no element: scalars, checks, sizes, allocations, intrinsics.
    Host(Stmt),
    If {
        condition: Value,
        arms: [Vec<Step>; 2],
    },
    /// Repeats for each item of a list, or each chunk of a loop.
    Each {
        var: Value,
        length: Extent,
        body: Vec<Step>,
    },
    /// Work for the device, before it is scheduled for one.
    Nest(Nest),
    Cpu(Box<crate::schedule::cpu::Launch>),
    Cuda(Box<crate::schedule::cuda::Launch>),
    /// Gives `to` the memory of `from` if the host's `condition` holds, their types agree, and nothing
    /// else holds memory that will be written. Otherwise `copy` allocates and fills `to`.
    Adopt {
        from: BufferId,
        to: BufferId,
        condition: Option<Value>,
        copy: Vec<Step>,
    },
    Product(Box<Product>),
    /// Refuses the call now if a kernel's check failed, so that nothing is overwritten after one.
    Settle,
    Free(BufferId),
}

/// The work of one kernel. Each value that it uses and does not define is the host's, and is an
/// `i64`, a `bool` or a scalar parameter. Each buffer that it uses and does not allocate is in the
/// device's memory. It holds no query, intrinsic, bind, custom rule or [`Write::Last`](crate::ir::Write).
#[derive(Clone, Debug)]
pub struct Nest {
    /// The outermost loops, outermost first: each variable runs from 0 to its extent. None is empty
    /// at launch. Only the stores that are not `Once` can make their positions depend on each other.
    pub grid: Vec<(Value, Extent)>,
    /// What each position of the grid does.
    pub body: Block,
}

/// A call of the matrix-product primitive: under some loops, `out[..] += a[..] * b[..]`. Outside a
/// factor the element is 0, and outside the output the product is dropped. Every value is the host's.
#[derive(Clone, Debug)]
pub struct Product {
    /// The size of each loop.
    pub sizes: Vec<Value>,
    /// The two factors, then the output.
    pub views: [View; 3],
    pub outcome: Outcome,
}

#[derive(Clone, Debug)]
pub struct View {
    pub buffer: BufferId,
    pub index: Vec<Position>,
}

#[derive(Clone, Debug)]
pub enum Position {
    /// `start`, plus the position in each of these loops times its step.
    Linear { start: Value, steps: Vec<(usize, Value)> },
    /// [`Expr::Stretch`] of the position in the loop `along`.
    Stretched { param: usize, group: crate::ir::AxisId, along: usize },
}

/// What becomes of the old elements of a product's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Each sum replaces its element, which no other sum has.
    Replace,
    Add,
    /// As if the whole output were zeroed, and the sums added.
    Fill,
}

/// What a kernel is handed, as 64-bit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Argument {
    /// One word: an `i64`, a `bool` as 0 or 1, or the bits of an `f64` for a scalar of a float type.
    Value(Value),
    /// One word: the size of a buffer's or a loop's extent. A list's `Each` axis has none.
    Size(Extent),
    /// One word: the size of the `Broadcast` extent at this position of a buffer's shape.
    BroadcastSize(BufferId, usize),
    /// One word: the buffer's address; of a list, the address of its items' addresses.
    Buffer(BufferId),
    /// One word: the address of the table, in the device's memory.
    Table(Table),
    /// [`STRETCH_WORDS`] words: a count, then that many pairs of size and stride, innermost first.
    /// The stretched position is the sum of each coordinate times its stride.
    Stretch { param: usize, group: crate::ir::AxisId },
}

pub const STRETCH_WORDS: usize = 17;

impl Plan {
    /// Visits every step, each before those inside it.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Step)) {
        self.steps.iter().for_each(|step| step.walk(&mut visit));
    }
}

impl Step {
    pub fn blocks(&self) -> &[Vec<Step>] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Each { body, .. } | Self::Adopt { copy: body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Vec<Step>] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Each { body, .. } | Self::Adopt { copy: body, .. } => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    /// Runs `steps` if `condition` holds.
    pub fn when(condition: Value, steps: Vec<Step>) -> Self {
        Self::If { condition, arms: [steps, Vec::new()] }
    }

    /// The buffers that the step itself reads or writes, before it is scheduled for a device.
    pub fn buffers(&self, mut visit: impl FnMut(BufferId)) {
        let mut note =
            |stmt: &Stmt| stmt.read().into_iter().chain(stmt.written()).for_each(&mut visit);
        match self {
            Self::Host(stmt) => note(stmt),
            Self::Nest(nest) => for_each_stmt(&nest.body, &mut note),
            Self::Product(product) => product.views.iter().for_each(|view| visit(view.buffer)),
            _ => {}
        }
    }

    /// The [buffers](Self::buffers) of some steps and of all inside them.
    pub fn used(steps: &[Step]) -> BTreeSet<BufferId> {
        let mut used = BTreeSet::new();
        for step in steps {
            step.walk(&mut |step| step.buffers(|buffer| _ = used.insert(buffer)));
        }
        used
    }

    /// The buffers that the host allocates in some steps.
    pub fn allocated(steps: &[Step]) -> BTreeSet<BufferId> {
        let mut allocated = BTreeSet::new();
        for step in steps {
            step.walk(&mut |step| {
                if let Self::Host(stmt) = step {
                    allocated.extend(stmt.allocated());
                }
            });
        }
        allocated
    }

    /// Visits the step and all inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        visit(self);
        self.blocks().iter().flatten().for_each(|inner| inner.walk(visit));
    }
}

impl Product {
    pub fn out(&self) -> &View {
        &self.views[2]
    }

    pub fn values(&self) -> Vec<Value> {
        let mut values = self.sizes.clone();
        for position in self.views.iter().flat_map(|view| &view.index) {
            if let Position::Linear { start, steps } = position {
                values.extend(steps.iter().map(|&(_, step)| step).chain([*start]));
            }
        }
        values
    }
}

impl Nest {
    /// The nest as plain loops.
    pub fn to_block(&self) -> Block {
        self.grid.iter().rev().fold(self.body.clone(), |body, &(var, extent)| {
            vec![Stmt::For(Loop { var, range: Range::Over(extent), body, folds: Vec::new() })]
        })
    }

    /// All that a kernel needs from the host. Literal extents are left out.
    pub fn arguments(&self, func: &Func) -> Vec<Argument> {
        arguments(func, &self.to_block())
    }
}

/// All that `block` needs from the host. Literal extents are left out.
pub fn arguments(func: &Func, block: &[Stmt]) -> Vec<Argument> {
    let mut needed: BTreeSet<_> = free_values(block).into_iter().map(Argument::Value).collect();
    let (mut buffers, mut own, mut extents) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for_each_stmt(block, &mut |stmt| {
        buffers.extend(stmt.read().or(stmt.written()).or(stmt.allocated()));
        own.extend(stmt.allocated());
        if let Some((_, Range::Over(extent))) = stmt.counter() {
            extents.insert(extent);
        }
        match *stmt {
            Stmt::Let(_, Expr::Query(Query::Size(axis))) => _ = extents.insert(Extent::Axis(axis)),
            Stmt::Let(_, Expr::Lookup(table, _)) => _ = needed.insert(Argument::Table(table)),
            Stmt::Let(_, Expr::Stretch { param, group, .. }) => {
                _ = needed.insert(Argument::Stretch { param, group })
            }
            _ => {}
        }
    });
    for &buffer in &buffers {
        needed.extend((!own.contains(&buffer)).then_some(Argument::Buffer(buffer)));
        for (position, &extent) in func[buffer].shape.iter().enumerate() {
            match extent {
                Extent::Broadcast(_) => {
                    _ = needed.insert(Argument::BroadcastSize(buffer, position))
                }
                Extent::Axis(axis) if func.is_ragged(extent) => {
                    _ = needed.insert(Argument::Table(Table::ItemSizes(axis)))
                }
                _ => _ = extents.insert(extent),
            }
        }
    }
    needed.extend(
        extents
            .into_iter()
            .filter(|extent| !matches!(extent, Extent::Literal(_)))
            .map(Argument::Size),
    );
    needed.into_iter().collect()
}
