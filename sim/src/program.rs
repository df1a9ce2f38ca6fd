//! A kernel as it is run: decoded, with calls inlined and every operand in a register.

use std::sync::Arc;

use crate::limits::WARP_SIZE;
use crate::ptx::{Space, Type};

/// One register of every lane of a warp. Bits above the register's width are arbitrary, so readers truncate.
pub(crate) type Row = [u64; WARP_SIZE];
/// An index into a warp's rows.
pub(crate) type Reg = usize;
/// A set of lanes, one bit each.
pub(crate) type Mask = u32;

/// The lanes of `mask`, ascending.
#[inline]
pub(crate) fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP_SIZE);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes of `mask` for which `test` holds.
#[inline]
pub(crate) fn select(mask: Mask, test: impl Fn(usize) -> bool) -> Mask {
    lanes(mask).fold(0, |chosen, lane| chosen | Mask::from(test(lane)) << lane)
}

/// Variable `i` of the shared, local or parameter space starts at `(i + 1) * VARIABLE_STRIDE`, so that an overrun
/// lands in a gap and not in a neighbour.
pub(crate) const VARIABLE_STRIDE: u64 = 1 << 22;
/// The size of the range of generic addresses that each of those spaces takes.
pub(crate) const WINDOW_BYTES: u64 = 1 << 44;

/// The generic address of address zero of `space`.
pub(crate) fn window(space: Space) -> u64 {
    match space {
        Space::Generic | Space::Global | Space::Const => 0,
        Space::Shared => WINDOW_BYTES,
        Space::Local => 2 * WINDOW_BYTES,
        Space::Param => 3 * WINDOW_BYTES,
    }
}

/// The space that a generic address points into.
pub(crate) fn space_of(address: u64) -> Space {
    let inside = |space: &Space| address.wrapping_sub(window(*space)) < WINDOW_BYTES;
    [Space::Shared, Space::Local, Space::Param].into_iter().find(inside).unwrap_or(Space::Global)
}

pub(crate) struct Kernel {
    pub name: String,
    /// The module's text, from which a fault quotes its instruction.
    pub source: Arc<str>,
    pub code: Vec<Instruction>,
    /// Of a warp's diverged paths, the one at the instruction of lowest rank runs first.
    pub ranks: Vec<u32>,
    pub register_count: usize,
    pub presets: Vec<(Reg, Preset)>,
    pub params: Vec<Slot>,
    /// The first is the dynamic shared memory, whose size the launch gives.
    pub shared: Vec<Slot>,
    pub locals: Vec<Slot>,
    pub max_threads: u64,
    pub required_block: Option<[u32; 3]>,
}

/// A variable, and where it lies when those of its space are packed.
pub(crate) struct Slot {
    pub name: String,
    pub offset: usize,
    pub size: usize,
    /// Whether it carries a call's argument or result, which the compiler copies padding and all.
    pub is_argument: bool,
}

pub(crate) fn packed_size(slots: &[Slot]) -> usize {
    slots.last().map_or(0, |slot| slot.offset + slot.size)
}

/// What a read-only register holds when a thread starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Preset {
    Constant(u64),
    Param { index: usize, offset: usize, size: usize },
    BlockSize(usize),
    GridSize(usize),
    DynamicSharedSize,
    BlockIndex(usize),
    ThreadIndex(usize),
    Lane,
    Warp,
}

pub(crate) struct Instruction {
    pub op: Op,
    /// The predicate that enables a lane.
    pub guard: Option<Reg>,
    pub line: u32,
}

pub(crate) type Compute = Box<dyn Fn(&mut [Row], Mask) + Send + Sync>;
pub(crate) type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(crate) enum Op {
    /// Anything that only maps registers to registers.
    Compute(Compute),
    /// Faults unless all 32 lanes execute it together.
    WholeWarp,
    Access(Box<Access>),
    StartCopy(Box<AsyncCopy>),
    CommitCopies,
    /// Waits for all but so many of the latest groups of copies.
    AwaitCopies(u64),
    Fence(Scope),
    Branch(usize),
    BranchIndexed(Reg, Vec<usize>),
    Barrier(Option<BarrierReduction>),
    Collective(Box<Collective>),
    ActiveMask(Reg),
    Trap,
    Exit,
}

/// The threads with which a fence or an atomic access is coherent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Block,
    Device,
}

/// What an access promises about other accesses to the same bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strength {
    Plain,
    /// `ld.global.nc`: nothing in the kernel writes them.
    ReadOnly,
    /// Atomic or volatile, and safe beside other such accesses of the block.
    Block,
    /// The same, for the whole device.
    Device,
}

pub(crate) struct Access {
    pub action: Action,
    pub space: Space,
    pub strength: Strength,
    pub base: Reg,
    /// The type of `base`, which may be 32 bits wide.
    pub base_type: Type,
    pub offset: u64,
    pub element: Type,
    /// A register for each element of the vector.
    pub values: Vec<Reg>,
}

pub(crate) enum Action {
    Load,
    Store,
    /// Counts as a store, and leaves the bytes uninitialised: an asynchronous copy is on its way there.
    Claim,
    /// Stores `update(old, operands..)` and puts the old value in `values[0]`.
    Atomic {
        update: Update,
        operands: [Reg; 2],
    },
}

/// The three accesses of a `cp.async`, which share their registers.
pub(crate) struct AsyncCopy {
    pub load: Access,
    pub claim: Access,
    pub store: Access,
    /// How many bytes are read. The rest are zeros.
    pub source_bytes: Reg,
}

pub(crate) struct BarrierReduction {
    /// The result, from the number of true predicates and the number of threads.
    pub reduce: fn(u32, u32) -> u64,
    pub predicate: Reg,
    pub result: Reg,
}

/// An instruction for which the lanes named in `members` wait for each other.
pub(crate) struct Collective {
    pub kind: CollectiveKind,
    pub members: Reg,
    pub inputs: [Reg; 3],
    pub result: Reg,
    pub flag: Reg,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Sync,
    Shuffle(Shuffle),
    Vote(Vote),
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Reduction, Type),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Reduction {
    #[inline]
    pub fn apply(self, ty: Type, a: u64, b: u64) -> u64 {
        match self {
            Reduction::Add => a.wrapping_add(b),
            Reduction::Min => std::cmp::min_by_key(a, b, |&value| ty.sort_key(value)),
            Reduction::Max => std::cmp::max_by_key(a, b, |&value| ty.sort_key(value)),
            Reduction::And => a & b,
            Reduction::Or => a | b,
            Reduction::Xor => a ^ b,
        }
    }
}
