//! The scheduled form of a function: what the host does, and the kernels that it launches.

use crate::ir::{Block, BufferId, Extent, Func, Stmt, Table, Value};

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
    If { condition: Value, arms: [Vec<Step>; 2] },
    /// Repeats for each item of a list.
    Each { var: Value, length: Extent, body: Vec<Step> },
    /// Work for the device, before it is scheduled for one.
    Nest(Nest),
    Cpu(Box<crate::schedule::cpu::Launch>),
    Cuda(Box<crate::schedule::cuda::Launch>),
    /// Gives `to` the memory of `from` if their types agree and nothing else holds it. Otherwise
    /// `copy` allocates and fills `to`.
    Adopt { from: BufferId, to: BufferId, copy: Vec<Step> },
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
