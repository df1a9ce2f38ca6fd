//! The one loop whose steps run in order, and may read what earlier ones wrote.
//!
//! All that changes is in its *states*. To the statements after the loop, a state is a buffer like
//! any other, with all of its writes before their reads. Inside the loop it is *open*: a `Once`
//! store overwrites an element, so loads and stores of it keep their order.

use proc_macro2::Span;

use super::{Block, BufferId, Extent, Range, Route, Stmt, Value, for_each_stmt_mut};

#[derive(Clone, Debug)]
pub struct Repeat {
    pub var: Value,
    pub range: Range,
    /// Whether `var` falls from the end of the range. Only a backward has such loops.
    pub backwards: bool,
    pub steps: Steps,
    /// Allocated in the same block, and written nowhere else. A scalar is a state of rank 0.
    pub states: Vec<BufferId>,
    /// The setup, which fills every state, and the step.
    pub blocks: [Block; 2],
    /// A `bool` of the step: if it holds, that step is the last.
    pub stop: Option<Value>,
}

/// What the host knows of a loop's length.
#[derive(Clone, Copy, Debug)]
pub enum Steps {
    AtMost(Extent),
    /// Only the data settles the range.
    Unknown,
    /// The `while` or the `loop` written here, which no gradient may cross.
    Endless(Span),
}

impl Repeat {
    pub const SETUP: usize = 0;
    pub const STEP: usize = 1;

    pub fn setup(&self) -> &Block {
        &self.blocks[Self::SETUP]
    }

    pub fn step(&self) -> &Block {
        &self.blocks[Self::STEP]
    }

    /// Whether its steps are scalar work, with no parallel loop in them.
    pub fn is_scalar(&self) -> bool {
        !self.step().iter().any(|stmt| stmt.any(|stmt| stmt.as_loop().is_some()))
    }
}

impl Stmt {
    pub fn as_repeat(&self) -> Option<&Repeat> {
        match self {
            Self::Repeat(repeat) => Some(repeat),
            _ => None,
        }
    }

    pub fn has_repeat(&self) -> bool {
        self.any(|stmt| stmt.as_repeat().is_some())
    }

    /// The variable and the range of a loop of either kind.
    pub fn counter(&self) -> Option<(Value, Range)> {
        match self {
            Self::For(each) => Some((each.var, each.range)),
            Self::Repeat(repeat) => Some((repeat.var, repeat.range)),
            _ => None,
        }
    }

    /// Whether it reads one of `buffers`, at any depth.
    pub fn reads_any(&self, buffers: &[BufferId]) -> bool {
        !buffers.is_empty() && self.any(|stmt| stmt.read().is_some_and(|it| buffers.contains(&it)))
    }
}

impl<'a> Route<'a> {
    /// The sequential loops in whose step the statement stands.
    pub fn repeats(&self) -> impl Iterator<Item = &'a Repeat> + use<'a, '_> {
        let in_step = (0..self.depth()).filter(|&depth| self.turns[depth].side == Repeat::STEP);
        in_step.filter_map(|depth| self.at(depth).as_repeat())
    }

    /// The states that may still change where the statement stands.
    pub fn open_states(&self) -> Vec<BufferId> {
        self.repeats().flat_map(|repeat| repeat.states.iter().copied()).collect()
    }
}

/// The states of every sequential loop in `block`.
pub fn states(block: &[Stmt]) -> Vec<BufferId> {
    let mut states = Vec::new();
    super::for_each_stmt(block, &mut |stmt| {
        states.extend(stmt.as_repeat().into_iter().flat_map(|repeat| &repeat.states))
    });
    states
}

/// Makes `block` use the second buffer of each pair in place of the first.
pub fn swap_buffers(block: &mut [Stmt], pairs: &[(BufferId, BufferId)]) {
    for_each_stmt_mut(block, &mut |stmt| {
        stmt.buffers_mut(|buffer| {
            *buffer = pairs.iter().find(|pair| pair.0 == *buffer).map_or(*buffer, |pair| pair.1)
        })
    });
}
