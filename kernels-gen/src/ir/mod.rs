//! The typed IR: scalar SSA values in nested loops that load from and store to buffers.
//!
//! `tensor(|n: N| v)` is `alloc t[N]; for n in N { t[n] = v }`, and a reduction is a loop with a
//! [`Fold`]. Tuples, arrays, closures and calls are gone. Iterations of a loop never read what
//! another wrote, so any loop may run in parallel as far as its [`Write`]s allow. Every buffer is
//! dense and row-major, and all of its writes come before all of its reads. Only the states of a
//! [`Repeat`] change, and only inside it.

mod build;
mod fault;
mod prim;
mod print;
mod repeat;
mod route;
mod verify;
mod walk;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

pub use build::{Builder, index_name};
pub use fault::{Fault, Place};
pub use prim::{DType, Limit, Literal, Monoid, Prim, Ty};
pub use print::Printer;
pub use repeat::{Repeat, Steps, states, swap_buffers};
pub use route::{Needs, Route, Turn, block_at, routes};
pub use verify::verify;
pub use walk::{
    Renaming, any_stmt, for_each_stmt, for_each_stmt_mut, free_values, retain_stmts, rewrite_stmts,
};

use crate::signature::{AxisKind, Passing, Signature};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub usize);

        impl $name {
            pub fn index(self) -> usize {
                self.0
            }
        }
    )*};
}

ids! {
    /// A scalar, defined once and visible in the rest of its block.
    Value,
    BufferId,
    /// A position in [`Signature::axes`].
    AxisId,
    FaultId
}

/// One direction of an op.
#[derive(Clone)]
pub struct Func {
    pub signature: Signature,
    pub values: Vec<ValueInfo>,
    pub buffers: Vec<Buffer>,
    pub faults: Vec<Fault>,
    /// For the size of each loop that the scheduler made of several, the axes that it runs over.
    pub joined: BTreeMap<Value, Vec<Extent>>,
    /// For the size of each loop over a chunk of an axis, where the chunk starts, and the axis.
    pub chunks: BTreeMap<Value, (Value, Extent)>,
    pub body: Block,
}

#[derive(Clone, Debug)]
pub struct ValueInfo {
    /// Values are held in the type's compute type, so this is never a fixed half type.
    pub ty: Ty,
    /// The author's name, where there is one.
    pub name: Option<String>,
    /// Whether it is the variable of a loop that must not be unrolled, however short.
    pub stays_rolled: bool,
    /// Whether it is that of a loop that was moved out of another, and runs even if that is empty.
    pub is_hoisted: bool,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    pub ty: Ty,
    /// A list's first extent is its length.
    pub shape: Vec<Extent>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The parameter at this position.
    Input(usize),
    /// The output at this position. Nothing loads from it.
    Output(usize),
    /// Lives from its `Alloc` to the end of that block, in the compute type.
    Local,
    /// A local that the forward hands to the backward, under this number.
    Saved(usize),
    /// The incoming gradient of the output at this position.
    Seed(usize),
    /// The gradient of the parameter at this position. A broadcast group has its full size in it.
    Gradient(usize),
    /// Stands in for that gradient, in the compute type, when the runtime has yet to sum or round it.
    Terms(usize),
    /// Inside a [`Custom`] backward, the gradient of that buffer. It needs no `Alloc`.
    GradientOf(BufferId),
}

impl Role {
    /// Whether elements have the caller's type, half types included, and not the compute type.
    pub fn is_external(self) -> bool {
        matches!(self, Self::Input(_) | Self::Output(_) | Self::Seed(_) | Self::Gradient(_))
    }
}

/// The size of one axis of a buffer or a loop. The host knows it before the buffer is allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Extent {
    Literal(i64),
    /// A group counts as one axis. An `Each` axis stands only in a list's shape.
    Axis(AxisId),
    /// `Broadcast<[G]>` in an input's shape, indexed by an [`Expr::Stretch`].
    Broadcast(AxisId),
    /// An `i64` computed on the host. Only the scheduler makes these.
    Value(Value),
}

impl Extent {
    /// The whole group in place of a broadcast one.
    pub fn unstretched(self) -> Self {
        if let Self::Broadcast(group) = self { Self::Axis(group) } else { self }
    }
}

pub type Block = Vec<Stmt>;

#[derive(Clone, Debug)]
pub enum Stmt {
    Let(Value, Expr),
    /// Starts the life of a buffer that is not an input or a seed. An output's is at the top level.
    Alloc {
        buffer: BufferId,
        zeroed: bool,
    },
    Store(Store),
    For(Loop),
    Repeat(Repeat),
    If(Branch),
    /// Refuses the call unless `holds`. Later loads and stores may rely on it.
    Check(Check),
    /// Gives `axis` its size, or refuses the call if it has another. At the top level only, from
    /// sizes and scalars.
    Bind {
        axis: AxisId,
        size: Value,
    },
    Intrinsic(Intrinsic),
    Custom(Custom),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// Converted to the value's type.
    Literal(Literal),
    /// Never fails: what can fail has a [`Check`] before it.
    Prim(Prim, Vec<Value>),
    /// One `i64` for each extent. Each is in range, by its axis or by an earlier [`Check`].
    Load(BufferId, Vec<Value>),
    Query(Query),
    /// The entry at a position that is in range.
    Lookup(Table, Value),
    /// Maps a position in `group` to the position in the `Broadcast<[group]>` of parameter `param`.
    Stretch {
        param: usize,
        group: AxisId,
        position: Value,
    },
    /// `value`, whose gradient flows to each `(input, slope)` and nowhere else. `stop_grad` has none.
    Derivative {
        value: Value,
        slopes: Vec<(Value, Value)>,
    },
    /// `value`, which the backward must load (`op::save`) or must compute again (`op::recompute`).
    Keep {
        value: Value,
        save: bool,
    },
}

/// A fact about the call, which the host knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Size(AxisId),
    /// How many axes a group has.
    Rank(AxisId),
    /// A scalar parameter, or one element of an array of them.
    Scalar {
        param: usize,
        element: usize,
    },
    /// Whether an optional parameter was given.
    Present(usize),
    /// Whether the gradient of this parameter was asked for.
    Wanted(usize),
    /// Whether a backward may follow this forward.
    Saving,
    /// Whether this parameter is stretched over any axis.
    Stretched(usize),
    /// The size of the longest tail of a group that each broadcast input has whole or not at all.
    BroadcastRun(AxisId),
    /// 1 if the parameter has that tail, and 0 if it is stretched over it.
    BroadcastStep {
        param: usize,
        group: AxisId,
    },
    OnCuda,
    /// Whether the device is set to sum in a fixed order.
    Deterministic,
    /// Whether a CUDA kernel may have both 128-bit accesses and 64-bit offsets.
    WidePacks,
    /// The CPU's threads, or the GPU's multiprocessors.
    Processors,
    /// Whether a buffer starts at a multiple of 16 bytes.
    Aligned(BufferId),
    /// The bytes of one stored element of a type.
    ElementBytes(Ty),
    IsFloat(Ty),
}

/// A short list of `i64`s that the host knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    /// The size of each member of a group.
    GroupSizes(AxisId),
    /// The row-major stride of each member of a group.
    GroupStrides(AxisId),
    /// The size of an `Each` axis in each item.
    ItemSizes(AxisId),
    /// The sum of those sizes before each item, and after the last.
    ItemStarts(AxisId),
}

#[derive(Clone, Debug)]
pub struct Store {
    pub buffer: BufferId,
    pub index: Vec<Value>,
    pub value: Value,
    pub write: Write,
}

/// How a store meets the others to the same element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// No other `Once` store has this element, but in the state of a [`Repeat`]. Unless the buffer
    /// starts zeroed, these fill it.
    Once,
    Add,
    Max,
    Min,
    /// The last in the order of the loops wins.
    Last,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub var: Value,
    pub range: Range,
    pub body: Block,
    /// As checked, a loop has any number of sums or one other fold, and a loop with folds stores
    /// only to buffers that its body allocates.
    pub folds: Vec<Fold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Range {
    /// From 0 to the size.
    Over(Extent),
    /// From the first to the second, and empty if that is not greater.
    Span(Value, Value),
}

/// Combines `term`, as each iteration leaves it, into `result`, which is visible after the loop.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    pub result: Value,
    pub monoid: Monoid,
    pub term: Value,
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub condition: Value,
    /// What runs if the condition holds, and what runs if not.
    pub arms: [Block; 2],
    pub merges: Vec<Merge>,
}

/// Makes the value from the arm that ran visible after the branch.
#[derive(Clone, Copy, Debug)]
pub struct Merge {
    pub result: Value,
    pub from: [Value; 2],
}

#[derive(Clone, Debug)]
pub struct Check {
    pub holds: Value,
    pub fault: FaultId,
    /// What the message quotes; [`Fault`] says which.
    pub values: Vec<Value>,
}

/// A hand-written primitive, from one whole local buffer to another. It may stand inside loops
/// over extents and inside branches, except for `Compact`.
#[derive(Clone, Copy, Debug)]
pub struct Intrinsic {
    pub kind: IntrinsicKind,
    pub input: BufferId,
    pub output: BufferId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntrinsicKind {
    /// The stable order along the last axis, cut to the length of the output's last axis.
    Order { descending: bool },
    /// The inclusive running sum along the extent at this position.
    PrefixSum { along: usize, reverse: bool },
    /// The positions of a mask that are true. It binds `count` and allocates the output itself.
    Compact { count: AxisId },
}

/// Replaces the derivative of the statements that made `outputs` from `inputs`. It follows those
/// statements, which read their inputs through `stop_grad`.
#[derive(Clone, Debug)]
pub struct Custom {
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    /// Loads the [`Role::GradientOf`] of outputs, and adds to that of inputs.
    pub backward: Block,
}

impl Func {
    pub fn new(signature: Signature) -> Self {
        Self {
            signature,
            values: Vec::new(),
            buffers: Vec::new(),
            faults: Vec::new(),
            joined: BTreeMap::new(),
            chunks: BTreeMap::new(),
            body: Vec::new(),
        }
    }

    pub fn new_value(&mut self, ty: Ty, name: Option<&str>) -> Value {
        self.values.push(ValueInfo {
            ty: ty.compute(),
            name: name.map(str::to_owned),
            stays_rolled: false,
            is_hoisted: false,
        });
        Value(self.values.len() - 1)
    }

    /// A new value with the type and the name of `model`.
    pub fn value_like(&mut self, model: Value) -> Value {
        self.values.push(self[model].clone());
        Value(self.values.len() - 1)
    }

    pub fn new_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    pub fn new_fault(&mut self, fault: Fault) -> FaultId {
        self.faults.push(fault);
        FaultId(self.faults.len() - 1)
    }

    /// Rebuilds the body with [`rewrite_stmts`].
    pub fn rewrite(&mut self, mut rewrite: impl FnMut(&mut Builder, Stmt)) {
        let body = std::mem::take(&mut self.body);
        let mut builder = Builder::new(self);
        rewrite_stmts(&mut builder, body, &mut rewrite);
        self.body = builder.take();
    }

    /// Whether a buffer is a list of tensors, each with memory of its own.
    pub fn is_list(&self, buffer: BufferId) -> bool {
        let (Role::Input(param) | Role::Gradient(param) | Role::Terms(param)) = self[buffer].role
        else {
            return false;
        };
        self.signature.tensor(param).is_some_and(|it| matches!(it.passing, Passing::List(_)))
    }

    /// Whether stores to a buffer may bypass the cache: the op never reads its memory.
    pub fn may_stream(&self, buffer: BufferId) -> bool {
        match self[buffer].role {
            Role::Output(output) => self.signature.outputs[output].updates.is_none(),
            Role::Gradient(_) => !self.is_list(buffer),
            _ => false,
        }
    }

    /// Whether the extent's size differs between the items of a list.
    pub fn is_ragged(&self, extent: Extent) -> bool {
        let Extent::Axis(axis) = extent else { return false };
        matches!(self.signature.axis(axis).kind, AxisKind::Each { .. })
    }

    pub fn buffer_ids(&self) -> impl Iterator<Item = BufferId> + use<> {
        (0..self.buffers.len()).map(BufferId)
    }
}

impl Index<Value> for Func {
    type Output = ValueInfo;

    fn index(&self, value: Value) -> &ValueInfo {
        &self.values[value.0]
    }
}

impl Index<BufferId> for Func {
    type Output = Buffer;

    fn index(&self, buffer: BufferId) -> &Buffer {
        &self.buffers[buffer.0]
    }
}

impl IndexMut<BufferId> for Func {
    fn index_mut(&mut self, buffer: BufferId) -> &mut Buffer {
        &mut self.buffers[buffer.0]
    }
}
