//! A kernel as the CUDA emitter prints it: the IR's statements, with threads and registers.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::{BufferId, Check, Expr, Extent, Fold, Func, Merge, Range, Ty, Value, Write};
use crate::plan::Argument;

/// The most threads of a block, which leaves 128 registers to each.
pub const MOST_THREADS: i64 = 512;

/// The 4-byte elements of a sector.
pub const PATCH: i64 = 8;

/// A kernel, with the host values that launch it.
#[derive(Clone, Debug)]
pub struct Launch {
    pub name: String,
    /// The first is [`Geometry::mode`].
    pub arguments: Vec<Argument>,
    pub blocks: Value,
    pub threads: Value,
    pub shared_bytes: Value,
    pub kernel: Kernel,
    pub geometry: Geometry,
}

/// The host values that tell a kernel how it was launched.
#[derive(Clone, Debug)]
pub struct Geometry {
    /// Picks the compiled form: 1 for scalar accesses only, plus 2 for 64-bit offsets.
    pub mode: Value,
    /// The threads of a team, a power of two.
    pub team_size: Option<Value>,
    pub arena: Option<Arena>,
}

/// The memory of a block's local buffers: shared memory if that has room, else part of `overflow`.
#[derive(Clone, Debug)]
pub struct Arena {
    pub overflow: BufferId,
    /// The bytes of `overflow` that each block has, or 0 if it uses shared memory.
    pub stride: Value,
    /// For each buffer, where its first copy starts, and the bytes of each copy.
    pub slices: BTreeMap<BufferId, (Value, Value)>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub layout: Layout,
    /// The rows that teams take in turn. Without teams, the body is one sweep over the grid.
    pub grid: Vec<(Value, Extent)>,
    pub body: Vec<Op>,
    /// Whether all threads of a block reach each barrier together.
    pub lockstep: bool,
    /// The loops whose position ranks failed checks, if that is not the order of the grid.
    pub fault_order: Option<Vec<(Value, Extent)>>,
    pub registers: Vec<Register>,
    /// The extent of the rows that stay in registers, and how many 4-byte elements a thread holds.
    pub held: Option<(Extent, i64)>,
    pub partials: Vec<Partial>,
    /// Whether it adds up the partial sums of the kernel before it, and stores each total once.
    pub finishes: bool,
    /// The block's number, where the body uses it.
    pub block: Option<Value>,
    /// The local buffers that live in memory.
    pub scratch: BTreeMap<BufferId, Owner>,
    /// The buffers that may change while the kernel runs.
    pub mutable: BTreeSet<BufferId>,
    /// Those of them, registers included, whose elements are overwritten after they are read.
    pub states: Vec<BufferId>,
}

/// Which threads share a position of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Each position has one thread.
    Solo,
    /// Each has a team of neighbouring threads, because its own elements are neighbours.
    Rows,
    /// Each has a team of distant threads, because the next position's elements are neighbours.
    Columns,
    /// As `Rows`, for columns whose threads cannot keep in step. Teams are as small as can be.
    LooseColumns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    Team,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// Anything but a load.
    Let(Value, Expr),
    /// Gives zero where `guard` is false.
    Load {
        value: Value,
        place: Place,
        guard: Option<Value>,
    },
    Store(Store),
    Alloc {
        buffer: BufferId,
        zeroed: bool,
    },
    /// Starts the life of a register, as zeros.
    Declare(RegisterId),
    Transfer(Transfer),
    Check(Check),
    If {
        condition: Value,
        arms: [Vec<Op>; 2],
        merges: Vec<Merge>,
    },
    /// A loop that each thread runs whole.
    For {
        var: Value,
        range: Range,
        body: Vec<Op>,
        folds: Vec<Fold>,
        backwards: bool,
        /// Whether an iteration is the last.
        stop: Option<Value>,
    },
    Sweep(Box<Sweep>),
    /// Makes the team's stores visible to all of it.
    Sync,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub place: Place,
    pub value: Value,
    pub write: Write,
    pub atomic: bool,
    /// Whether the whole team reaches it with one value, so that one thread does it.
    pub by_leader: bool,
}

/// Loops whose iterations are dealt to the threads of a team, or without teams to all threads.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub outer: Vec<(Value, Extent)>,
    /// One more loop, along which another tensor's elements are neighbours, as in a transposition.
    /// [`PATCH`] neighbouring threads differ in it, so that a warp fills sectors both ways.
    pub across: Option<(Value, Extent)>,
    pub var: Value,
    pub range: Range,
    /// `var` at the first element of a pack. It also identifies the sweep.
    pub first: Value,
    pub packing: Packing,
    /// Runs once for each pack, before its elements.
    pub before: Vec<Op>,
    pub body: Vec<Op>,
    pub after: Vec<Op>,
    pub folds: Vec<Fold>,
}

/// How many neighbouring iterations a thread takes at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    One,
    /// The kernel's width, which divides the range.
    Whole,
    /// The kernel's width, or what is left of the range.
    Ragged,
    /// As `Whole`, and unrolled: a thread's packs are the slots of its [`Length::Row`] registers.
    Held,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Memory(Access),
    Register(RegisterId, At),
}

/// An element of a buffer. Axes may be joined, and those that are known to be 1 left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub buffer: BufferId,
    pub index: Vec<(Value, Extent)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum At {
    /// Where the enclosing sweep is.
    Current,
    Index(Vec<(Value, Extent)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterId(pub usize);

/// Elements that one thread keeps in registers.
#[derive(Clone, Debug)]
pub struct Register {
    /// Gives the name and the element type.
    pub buffer: BufferId,
    pub length: Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// The kernel's width.
    Pack,
    /// The thread's share of a held row.
    Row,
    Fixed(i64),
}

/// Moves a whole register, or the current slot of a row, from or to memory.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub register: RegisterId,
    /// The first element.
    pub access: Access,
    /// `None` for a load.
    pub write: Option<Write>,
    /// The distance between elements, if it may not be 1.
    pub step: Option<Value>,
    /// Whether the host has made sure that the first element is aligned and the pack is whole.
    pub aligned: bool,
    pub guard: Option<Value>,
}

/// A sum over all positions of the grid. Each block leaves its part in `parts`.
#[derive(Clone, Debug)]
pub struct Partial {
    pub target: BufferId,
    /// Has the blocks as its first axis, then `shape`.
    pub parts: BufferId,
    /// As many elements as the target's, in the same order.
    pub shape: Vec<Extent>,
    /// Where each thread sums. Without one, the body adds straight into `parts`.
    pub register: Option<RegisterId>,
    /// The host's flag for whether anything is added.
    pub enabled: Option<Value>,
}

impl Kernel {
    pub fn new_register(&mut self, buffer: BufferId, length: Length) -> RegisterId {
        self.registers.push(Register { buffer, length });
        RegisterId(self.registers.len() - 1)
    }

    pub fn has_teams(&self) -> bool {
        self.layout != Layout::Solo
    }

    pub fn has_checks(&self) -> bool {
        any_op(&self.body, |op| matches!(op, Op::Check(_)))
    }

    pub fn has_atomics(&self) -> bool {
        any_op(&self.body, |op| matches!(op, Op::Store(Store { atomic: true, .. })))
    }

    /// Whether the body adds into partial sums in memory, which only one team of a block may do.
    pub fn sums_in_memory(&self) -> bool {
        self.partials.iter().any(|partial| partial.register.is_none())
    }

    /// The registers whose length is a multiple of the kernel's width.
    fn packed(&self) -> impl Iterator<Item = &Register> {
        self.registers.iter().filter(|register| !matches!(register.length, Length::Fixed(_)))
    }

    /// The most elements of a pack.
    pub fn widest_pack(&self) -> i64 {
        match self.layout {
            Layout::Solo => 16,
            // A thread may hold as few as eight elements of a row.
            Layout::Rows => 8,
            Layout::Columns | Layout::LooseColumns => 1,
        }
    }

    /// Whether the host picks between packs and single elements.
    pub fn has_packs(&self) -> bool {
        self.widest_pack() > 1 && self.packed().next().is_some()
    }

    /// The element types that set the width, each with whether it counts as its compute type.
    pub fn packed_types(&self, func: &Func) -> Vec<(Ty, bool)> {
        let mut types = Vec::new();
        for register in self.packed() {
            let buffer = &func[register.buffer];
            // A row that never meets memory as a pack need not narrow those that do.
            let ty = (buffer.ty, register.length == Length::Pack && !buffer.role.is_external());
            if !types.contains(&ty) {
                types.push(ty);
            }
        }
        types
    }
}

impl Sweep {
    /// The variables of its loops.
    pub fn vars(&self) -> impl Iterator<Item = Value> {
        self.around().into_iter().map(|(var, _)| var).chain([self.var])
    }

    /// All its loops but that of `var`.
    pub fn around(&self) -> Vec<(Value, Extent)> {
        [&self.outer, self.across.as_slice()].concat()
    }

    /// Whether its elements only fill packs, so that those past the end may run as well.
    pub fn only_fills_packs(&self) -> bool {
        let has_effect = |op: &Op| match op {
            Op::Let(_, expr) => matches!(expr, Expr::Lookup(..)),
            Op::Load { place, .. } | Op::Store(Store { place, .. }) => {
                !matches!(place, Place::Register(_, At::Current))
            }
            Op::If { .. } => false,
            _ => true,
        };
        self.folds.is_empty() && !any_op(&self.body, has_effect)
    }
}

impl Op {
    pub fn blocks(&self) -> Vec<&Vec<Op>> {
        match self {
            Self::If { arms, .. } => arms.iter().collect(),
            Self::For { body, .. } => vec![body],
            Self::Sweep(sweep) => vec![&sweep.before, &sweep.body, &sweep.after],
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Op>> {
        match self {
            Self::If { arms, .. } => arms.iter_mut().collect(),
            Self::For { body, .. } => vec![body],
            Self::Sweep(sweep) => vec![&mut sweep.before, &mut sweep.body, &mut sweep.after],
            _ => Vec::new(),
        }
    }

    pub fn place_mut(&mut self) -> Option<&mut Place> {
        match self {
            Self::Load { place, .. } | Self::Store(Store { place, .. }) => Some(place),
            _ => None,
        }
    }

    /// The memory that it touches, and how it writes there.
    pub fn access(&self) -> Option<(&Access, Option<Write>)> {
        match self {
            Self::Load { place: Place::Memory(access), .. } => Some((access, None)),
            Self::Store(Store { place: Place::Memory(access), write, .. }) => {
                Some((access, Some(*write)))
            }
            Self::Transfer(transfer) => Some((&transfer.access, transfer.write)),
            _ => None,
        }
    }
}

/// Visits every op, each before those inside it.
pub fn for_each_op<'a>(ops: &'a [Op], visit: &mut impl FnMut(&'a Op)) {
    for op in ops {
        visit(op);
        op.blocks().into_iter().for_each(|inner| for_each_op(inner, visit));
    }
}

pub fn for_each_op_mut(ops: &mut [Op], visit: &mut impl FnMut(&mut Op)) {
    for op in ops {
        visit(op);
        op.blocks_mut().into_iter().for_each(|inner| for_each_op_mut(inner, visit));
    }
}

pub fn any_op(ops: &[Op], mut test: impl FnMut(&Op) -> bool) -> bool {
    let mut found = false;
    for_each_op(ops, &mut |op| found = found || test(op));
    found
}

pub fn has_loop(ops: &[Op]) -> bool {
    any_op(ops, |op| matches!(op, Op::For { .. }))
}

impl Launch {
    /// How the work meets the threads, in words.
    pub fn describe(&self) -> String {
        let kernel = &self.kernel;
        let layout = match kernel.layout {
            Layout::Solo if kernel.fault_order.is_some() => "a thread for each target, in order",
            Layout::Solo => "a thread for each position",
            Layout::Rows => "part of a warp, a warp or a block for each row",
            Layout::Columns => "coalesced columns, with one or more threads for each",
            Layout::LooseColumns => "a thread for each column, or more where columns are few",
        };
        let moves_short_row = |op: &Op| {
            matches!(op, Op::Transfer(transfer)
                if matches!(kernel.registers[transfer.register.0].length, Length::Fixed(_)))
        };
        let traits = [
            (kernel.has_packs(), "128-bit accesses where aligned"),
            (any_op(&kernel.body, moves_short_row), "short rows in one access"),
            (kernel.held.is_some(), "rows in registers"),
            (!kernel.scratch.is_empty(), "local tensors in shared memory where they fit"),
            (!kernel.partials.is_empty(), "partial sums for each block"),
            (kernel.has_atomics(), "atomics"),
            (kernel.has_checks(), "checks"),
        ];
        let present = traits.into_iter().filter_map(|(present, words)| present.then_some(words));
        [layout].into_iter().chain(present).collect::<Vec<_>>().join("; ")
    }
}
