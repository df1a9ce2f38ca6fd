//! The tape: how each tracked tensor was computed, as a graph that tensors own.

mod backward;
mod gradients;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

pub use gradients::Gradients;

use crate::call::Record;
use crate::call::interface::Interface;
use crate::device::Device;
use crate::error::Site;
use crate::pooled::Pooled;
use crate::scope::with;
use crate::tensor::{Dims, DynTensor, Layout};

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
}

/// Runs `work` with nothing recorded on this thread: its results are untracked, and no values are
/// saved for a backward.
pub fn no_grad<T>(work: impl FnOnce() -> T) -> T {
    with(&RECORDING, false, work)
}

/// Runs `work` with recording on, also inside [`no_grad`].
pub(crate) fn recording<T>(work: impl FnOnce() -> T) -> T {
    with(&RECORDING, true, work)
}

#[inline]
pub(crate) fn is_recording() -> bool {
    RECORDING.get()
}

/// A tensor's place on the tape.
#[derive(Clone)]
pub(crate) enum Origin {
    Constant,
    Edge(Edge),
    /// A backward through it must fail. What is computed from it inherits this, and needs no node.
    Blocked(Blocked),
}

#[derive(Clone, Copy)]
pub(crate) enum Blocked {
    /// It comes from a gradient.
    Gradient,
    /// It comes from this op, which updates tensors in place.
    InPlace(&'static Interface),
    OutOfMemory,
}

/// One output of a node.
#[derive(Clone)]
pub(crate) struct Edge {
    node: Pooled<Node>,
    output: u32,
}

pub(crate) type Edges = SmallVec<[Edge; 2]>;

struct Node {
    /// Greater than that of every node before it, so the ids give the order of a backward.
    id: u64,
    site: Site,
    /// Its tracked inputs.
    edges: Edges,
    rule: Rule,
}

/// How a node hands its gradient to its edges.
pub(crate) enum Rule {
    /// Keeps it for [`Gradients`], and passes it on if there is an edge.
    Keep,
    View(View),
    /// The edges are the tensor before the assignment, then the values, as far as they are tracked.
    Assign {
        window: Layout,
        has_base: bool,
        has_values: bool,
    },
    /// The backward takes the record. `items` has the parameter and the item of each edge.
    Op {
        record: Mutex<Option<Pooled<Record>>>,
        items: SmallVec<[(u32, u32); 2]>,
    },
    /// Likewise, for an op in a bundle.
    Remote(Mutex<Option<Box<crate::abi::RemoteRecord>>>),
}

/// Shapes and devices are the input's.
pub(crate) enum View {
    Slice { shape: Dims, window: Layout },
    Reshape(Dims),
    Permute { inverse: Dims },
    Broadcast(Dims),
    Transfer(Device),
}

impl Origin {
    /// The first output of a new node.
    pub(crate) fn node(site: Site, edges: Edges, rule: Rule) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        match Pooled::new(Node { id, site, edges, rule }) {
            Ok(node) => Self::Edge(Edge { node, output: 0 }),
            Err(_) => Self::Blocked(Blocked::OutOfMemory),
        }
    }

    /// Another output of the same node.
    pub(crate) fn output(&self, output: usize) -> Self {
        match self {
            Self::Edge(edge) => Self::Edge(Edge { node: edge.node.clone(), output: output as u32 }),
            other => other.clone(),
        }
    }

    #[inline]
    pub(crate) fn edge(&self) -> Option<&Edge> {
        if let Self::Edge(edge) = self { Some(edge) } else { None }
    }

    #[inline]
    pub(crate) fn blocked(&self) -> Option<Blocked> {
        if let Self::Blocked(blocked) = *self { Some(blocked) } else { None }
    }

    /// Whether it is a parameter: tracked, and computed from nothing that is.
    pub(crate) fn is_leaf(&self) -> bool {
        self.edge().is_some_and(|edge| edge.node.edges.is_empty())
    }
}

/// A long chain of nodes must not be dropped by recursion.
impl Drop for Node {
    fn drop(&mut self) {
        while let Some(edge) = self.edges.pop() {
            if let Some(mut node) = edge.node.into_inner() {
                self.edges.append(&mut node.edges);
            }
        }
    }
}

/// A blocked tensor stays so, since making it a parameter would cut its path silently.
pub(crate) fn track(mut tensor: DynTensor, site: Site) -> DynTensor {
    let edge = tensor.origin.edge();
    let is_kept = edge.is_some_and(|edge| matches!(edge.node.rule, Rule::Keep));
    if !is_kept && tensor.origin.blocked().is_none() {
        tensor.origin = Origin::node(site, edge.cloned().into_iter().collect(), Rule::Keep);
    }
    tensor
}

/// Gives `result`, which is off the tape and has the values and the shape of `input`, its place.
pub(crate) fn record_identity(mut result: DynTensor, input: &DynTensor) -> DynTensor {
    if is_recording() {
        result.origin = input.origin.clone();
    }
    result
}

/// Puts `result`, which is off the tape, behind `input`.
#[inline]
pub(crate) fn record_view(
    mut result: DynTensor,
    input: &DynTensor,
    site: Site,
    view: impl FnOnce() -> View,
) -> DynTensor {
    match &input.origin {
        Origin::Constant => {}
        _ if !is_recording() => {}
        Origin::Blocked(_) => result.origin = input.origin.clone(),
        Origin::Edge(edge) => {
            result.origin =
                Origin::node(site, [edge.clone()].into_iter().collect(), Rule::View(view()));
        }
    }
    result
}

/// Notes that `values` were written where `window` lies in a dense tensor of the target's shape.
///
/// With recording off, a parameter stays itself. Any other target is still recorded, with the
/// values as constants, since its old place on the tape would give wrong gradients.
pub(crate) fn record_assignment(
    target: &mut DynTensor,
    values: &DynTensor,
    window: Layout,
    site: Site,
) {
    let values = if is_recording() { &values.origin } else { &Origin::Constant };
    if !is_recording() && target.origin.is_leaf() {
        return;
    }
    if let Some(blocked) = target.origin.blocked().or(values.blocked()) {
        target.origin = Origin::Blocked(blocked);
        return;
    }
    let (base, values) = (target.origin.edge(), values.edge());
    let rule = Rule::Assign { window, has_base: base.is_some(), has_values: values.is_some() };
    let edges: Edges = base.into_iter().chain(values).cloned().collect();
    if !edges.is_empty() {
        target.origin = Origin::node(site, edges, rule);
    }
}
