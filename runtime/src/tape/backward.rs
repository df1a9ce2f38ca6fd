//! The backward pass: visits nodes from the newest to the oldest, without recursion.

use std::cell::Cell;
use std::collections::{BinaryHeap, HashMap};
use std::sync::PoisonError;

use smallvec::SmallVec;

use super::{Blocked, Edge, Node, Origin, Rule, View};
use crate::call::{Watch, check_seed, checks};
use crate::error::{Error, Report, Result, Site};
use crate::pooled::Pooled;
use crate::tensor::{DynTensor, Layout, add_into, sum_to};

/// A list or a table with room for more than this is not kept for the next backward.
const MOST_SPARE: usize = 1 << 12;

thread_local! {
    // What earlier backwards left, emptied, so that a warm one never reaches the system allocator.
    static SPARE_PASS: Cell<Option<Box<Pass>>> = const { Cell::new(None) };
    static SPARE_LIST: Cell<Vec<(u64, DynTensor)>> = const { Cell::new(Vec::new()) };
}

/// The gradient of each node that keeps one, in falling order of id.
#[derive(Clone, Default)]
pub(super) struct Kept(pub(super) Vec<(u64, DynTensor)>);

impl Drop for Kept {
    fn drop(&mut self) {
        if (1..=MOST_SPARE).contains(&self.0.capacity()) {
            self.0.clear();
            let _ = SPARE_LIST.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

/// Sends each seed back from its tensor.
pub(super) fn run(roots: &[(&DynTensor, &DynTensor)], site: Site) -> Result<Kept> {
    site.run(checks::settle)?;
    let mut pass = SPARE_PASS.try_with(Cell::take).ok().flatten().unwrap_or_default();
    pass.kept.0 = SPARE_LIST.try_with(Cell::take).unwrap_or_default();
    for &(root, seed) in roots {
        site.run(|| check_root(root, seed))?;
        if let Some(edge) = root.origin.edge() {
            site.run(|| pass.send(edge, seed.detach()))?;
        }
    }
    while let Some(id) = pass.order.pop() {
        if let Some(Pending { node, seeds }) = &mut pass.pending.remove(&id) {
            pass.visit(node, seeds, site).map_err(|error| error.or_at(node.site))?;
        }
    }
    let kept = std::mem::take(&mut pass.kept);
    if pass.pending.capacity() <= MOST_SPARE {
        let _ = SPARE_PASS.try_with(|spare| spare.set(Some(pass)));
    }
    Ok(kept)
}

fn check_root(root: &DynTensor, seed: &DynTensor) -> Result<()> {
    check_seed(seed, root.dtype, root.shape(), &root.device)?;
    root.origin.blocked().map_or(Ok(()), |blocked| Err(blocked.explain()))
}

impl Blocked {
    pub(super) fn explain(self) -> Error {
        match self {
            Self::Gradient => Error::Gradient(Report::new(
                "the tensor was computed from a gradient, and a gradient cannot be differentiated; \
                 to use one as a constant, `detach` it or work under `no_grad`",
            )),
            Self::InPlace(interface) => Error::Gradient(Report::new(format!(
                "the tensor was computed through `{}`, which updates tensors in place and has no \
                 backward; `detach` its tracked inputs if no gradient should flow there",
                interface.name
            ))),
            Self::OutOfMemory => Error::OutOfMemory(Report::new(
                "out of memory: a step could not be recorded on the tape",
            )),
        }
    }
}

/// For each output of a node, the sum of the gradients that have reached it.
type Seeds = SmallVec<[Option<DynTensor>; 1]>;

struct Pending {
    node: Pooled<Node>,
    seeds: Seeds,
}

#[derive(Default)]
struct Pass {
    /// The ids of the pending nodes.
    order: BinaryHeap<u64>,
    pending: HashMap<u64, Pending, std::hash::BuildHasherDefault<IdHasher>>,
    kept: Kept,
}

impl Pass {
    /// The sum so far for an edge.
    fn sum(&mut self, edge: &Edge) -> &mut Option<DynTensor> {
        let pending = self.pending.entry(edge.node.id).or_insert_with(|| {
            self.order.push(edge.node.id);
            Pending { node: edge.node.clone(), seeds: Seeds::new() }
        });
        let output = edge.output as usize;
        if pending.seeds.len() <= output {
            pending.seeds.resize(output + 1, None);
        }
        &mut pending.seeds[output]
    }

    fn send(&mut self, edge: &Edge, gradient: DynTensor) -> Result<()> {
        match self.sum(edge) {
            Some(sum) => edge.node.site.run(|| add_into(sum, gradient))?,
            empty => *empty = Some(gradient),
        }
        Ok(())
    }

    fn visit(&mut self, node: &Node, seeds: &mut Seeds, caller: Site) -> Result<()> {
        if let Rule::Op { record, items } = &node.rule {
            let mut record = record.lock().unwrap_or_else(PoisonError::into_inner).take();
            let record = record.as_mut().and_then(Pooled::get_mut);
            let record = record.ok_or_else(|| spent(node.site).at(caller))?;
            seeds.resize(record.outputs(), None);
            let mut edges = items.iter().zip(&node.edges).peekable();
            return record.backward(seeds, &mut |param, item, gradient| {
                let edge = edges.next_if(|&(&at, _)| at == (param as u32, item as u32));
                edge.map_or(Ok(()), |(_, edge)| self.send(edge, gradient))
            });
        }
        if let Rule::Remote(record) = &node.rule {
            let record = record.lock().unwrap_or_else(PoisonError::into_inner).take();
            let gradients = record.ok_or_else(|| spent(node.site).at(caller))?.backward(seeds)?;
            return node.edges.iter().zip(gradients).try_for_each(|(edge, it)| self.send(edge, it));
        }
        let Some(gradient) = seeds.pop().flatten() else { return Ok(()) };
        match node.rule {
            Rule::View(ref view) => {
                node.site.run(|| self.undo_view(view, &node.edges[0], gradient))
            }
            Rule::Assign { ref window, has_base, has_values } => {
                let base = node.edges.first().filter(|_| has_base);
                self.undo_assignment(
                    window,
                    base,
                    node.edges.last().filter(|_| has_values),
                    gradient,
                )
            }
            _ => self.keep(node, gradient),
        }
    }

    fn keep(&mut self, node: &Node, gradient: DynTensor) -> Result<()> {
        // Finite terms can still overflow in their sum, which no op's check sees.
        let watch = Watch::current();
        if watch != Watch::Nothing {
            watch.check(
                "in the backward, the sum of the tensor's gradients",
                &gradient,
                &[],
                node.site,
            )?;
        }
        if let Some(edge) = node.edges.first() {
            self.send(edge, gradient.clone())?;
        }
        self.kept.0.push((node.id, gradient.into_gradient()));
        Ok(())
    }

    fn undo_view(&mut self, view: &View, edge: &Edge, gradient: DynTensor) -> Result<()> {
        let undone = match view {
            View::Slice { shape, window } => return self.send_part(edge, shape, window, gradient),
            View::Reshape(shape) => gradient.reshaped(shape)?,
            View::Permute { inverse } => gradient.view(gradient.layout.permuted(inverse)),
            View::Broadcast(shape) => sum_to(gradient, shape)?,
            View::Transfer(device) => gradient.moved_to(device, edge.node.site)?,
        };
        self.send(edge, undone)
    }

    /// Adds to the part alone, so that many slices of one tensor cost no more than their elements.
    fn send_part(
        &mut self,
        edge: &Edge,
        shape: &[usize],
        window: &Layout,
        mut part: DynTensor,
    ) -> Result<()> {
        let sum = match self.sum(edge) {
            Some(sum) => {
                add_into(&mut part, sum.read_window(window)?.copied()?)?;
                sum
            }
            empty => empty.insert(DynTensor::zeros(part.dtype, shape, &part.device)?),
        };
        sum.write_window(window, &part)
    }

    fn undo_assignment(
        &mut self,
        window: &Layout,
        base: Option<&Edge>,
        values: Option<&Edge>,
        mut gradient: DynTensor,
    ) -> Result<()> {
        if let Some(values) = values {
            // A view would keep the whole gradient shared, and so force a copy of it below.
            self.send(values, gradient.read_window(window)?.copied()?)?;
        }
        let Some(base) = base else { return Ok(()) };
        let zeros = gradient.repeated_zero(window.shape())?;
        gradient.write_window(window, &zeros)?;
        self.send(base, gradient)
    }
}

impl DynTensor {
    /// Marks it, so that differentiating it is an error and never zeros.
    pub(crate) fn into_gradient(self) -> Self {
        Self { origin: Origin::Blocked(Blocked::Gradient), ..self }
    }
}

#[cold]
fn spent(op: Site) -> Error {
    Error::Gradient(Report::new(format!(
        "an earlier backward has freed what `{}`{} saved; compute its result again, `detach` it, \
         or add the losses and run one backward",
        op.op,
        op.place()
    )))
}

/// Ids are consecutive numbers that no outsider chooses, so one multiplication spreads them.
#[derive(Default)]
struct IdHasher(u64);

impl std::hash::Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = (self.0 ^ id).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
