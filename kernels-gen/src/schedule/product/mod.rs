//! Hands a nest's sums of products to the primitive.
//!
//! The nest is cut into steps: those that compute sides, the products, and whatever is left. If that
//! takes scratch memory for each position of the outer loop, the steps run for a chunk of it at a time.
//! The host picks these steps or the plain nest, by the sizes.

mod allocate;
mod extract;
mod hoist;
mod operands;
mod order;
mod reshape;

pub use allocate::allocate_first_use;

use super::on_host;
use crate::ir::{Block, Builder, Extent, Func, Prim, Query, Range, Stmt, Ty, Value};
use crate::plan::{Nest, Step};
use crate::products::{Class, Digit, Facts, Known, sites};
use extract::Extraction;

/// Fewer products than this take less time than the primitive's planning.
const LEAST_WORK: i64 = 1 << 13;
/// On CUDA, fewer rows or columns than this would leave most of a tile idle.
const LEAST_CUDA_SIDE: i64 = 8;
/// The elements of scratch memory for one chunk, on CUDA and on the CPU.
const CHUNK_ELEMENTS: [i64; 2] = [1 << 26, 1 << 21];
/// A scatter's threads may have nothing else to share than the positions of a chunk.
const SHORTEST_CHUNK: i64 = 4;
/// Each of the host's conditions that the steps are specialised for doubles them.
const MOST_SPECIALISED: usize = 2;

/// The steps that can stand in for a nest. Each [`Step::Nest`] in them is a block with no grid yet.
pub struct Products {
    /// The host's steps that decide whether they do.
    pub deciding: Vec<Step>,
    pub pays: Value,
    pub steps: Vec<Step>,
}

/// What the host must know of one product to decide on it.
struct Outline {
    ty: Ty,
    /// All loops around it, and those of the primitive.
    levels: Vec<(Value, Extent)>,
    loops: Vec<(Digit, Class)>,
}

/// `unallocated` are the allocations that have yet to be made.
pub fn schedule(
    func: &mut Func,
    known: &Known,
    work: &[Stmt],
    unallocated: &[Stmt],
) -> Option<Products> {
    if sites(func, &Facts::new(known, work), work).is_empty() {
        return None;
    }
    let mut planner = Planner { func, known: known.clone(), unallocated, outlines: Vec::new() };
    let mut deciding = Vec::new();
    let work =
        planner.on_host(&mut deciding, |host, known| reshape::count_from_zero(host, known, work));
    let steps = planner.steps(work, MOST_SPECIALISED);
    let pays = on_host(planner.func, &mut deciding, |host| pays(host, &planner.outlines))?;
    Some(Products { deciding, pays, steps })
}

struct Planner<'a> {
    func: &'a mut Func,
    known: Known,
    unallocated: &'a [Stmt],
    outlines: Vec<Outline>,
}

impl Planner<'_> {
    fn on_host<R>(
        &mut self,
        steps: &mut Vec<Step>,
        fill: impl FnOnce(&mut Builder, &Known) -> R,
    ) -> R {
        let first = steps.len();
        let result = on_host(self.func, steps, |host| fill(host, &self.known));
        for step in &steps[first..] {
            if let Step::Host(stmt) = step {
                self.known.host.admit(self.func, stmt);
            }
        }
        result
    }

    fn steps(&mut self, work: Block, specialisations: usize) -> Vec<Step> {
        if specialisations > 0
            && let Some(condition) = reshape::optional_epilogue(self.func, &self.known, &work)
        {
            let arms = [0, 1].map(|side| {
                let work = reshape::assuming(self.func, &work, condition, side);
                self.steps(work, specialisations - 1)
            });
            return vec![Step::If { condition, arms }];
        }
        if let Some((sums, [additions, rest])) =
            reshape::batch_outermost(self.func, &self.known, &work)
        {
            let mut steps = vec![Step::Host(Stmt::Alloc { buffer: sums, zeroed: true })];
            steps.extend(self.steps(additions, 0));
            steps.extend(self.steps(rest, 0));
            return steps;
        }
        let mut whole = Extraction::of(self.func, &self.known, work.clone(), self.unallocated);
        self.outlines.append(&mut whole.outlines);
        self.in_chunks(&work, &whole).unwrap_or(whole.steps)
    }

    /// The same steps for one chunk of the outer loop after another, if that saves memory.
    fn in_chunks(&mut self, work: &[Stmt], whole: &Extraction) -> Option<Vec<Step>> {
        let [Stmt::For(outer)] = work else { return None };
        let Range::Over(extent) = outer.range else { return None };
        let shapes = whole.scratch.iter().map(|&buffer| self.func[buffer].shape.clone());
        let rows: Vec<_> = shapes
            .filter_map(|mut shape| {
                shape.remove(shape.iter().position(|&own| own == extent)?);
                Some(shape)
            })
            .collect();
        if rows.is_empty() || !outer.folds.is_empty() || matches!(extent, Extent::Literal(_)) {
            return None;
        }

        let (mut steps, mut body) = (Vec::new(), Vec::new());
        let (size, longest, chunks) = self.on_host(&mut steps, |host, _| {
            let rows: Vec<_> = rows.into_iter().map(|shape| host.product(shape)).collect();
            let (on_cuda, [large, small]) =
                (host.query(Query::OnCuda), CHUNK_ELEMENTS.map(|it| host.int(it)));
            let (budget, size) = (host.select(on_cuda, large, small), host.size(extent));
            let row = host.combine(Prim::Add, rows).unwrap_or(budget);
            let longest = host.prim(Prim::PartCount, [budget, row]);
            let longest = host.with(Prim::Max, longest, SHORTEST_CHUNK);
            let chunks = host.prim(Prim::PartCount, [size, longest]);
            (size, host.prim(Prim::PartCount, [size, chunks]), chunks)
        });
        let var = self.func.new_value(Ty::I64, Some("chunk"));
        self.known.host.insert(var);
        let (start, length) = self.on_host(&mut body, |host, _| {
            let start = host.prim(Prim::Mul, [var, longest]);
            let rest = host.prim(Prim::Sub, [size, start]);
            (start, host.prim(Prim::Min, [rest, longest]))
        });
        self.func.chunks.insert(length, (start, extent));
        let part = vec![Stmt::For(reshape::shifted(self.func, outer.clone(), start, length))];
        let chunk = Extraction::of(self.func, &self.known, part, self.unallocated);
        // A shifted loop may be neither divided nor broadcast along without a copy.
        let is_alike =
            (chunk.products, chunk.scratch.len()) == (whole.products, whole.scratch.len());
        body.extend(chunk.steps);
        steps.push(Step::Each { var, length: Extent::Value(chunks), body });
        is_alike.then_some(steps)
    }
}

fn nest(body: Block) -> Step {
    Step::Nest(Nest { grid: Vec::new(), body })
}

/// Whether the primitive can take every product, and at least one is worth it.
fn pays(host: &mut Builder, outlines: &[Outline]) -> Option<Value> {
    let (mut needed, mut reasons) = (Vec::new(), Vec::new());
    for Outline { ty, levels, loops } in outlines {
        needed
            .extend((!host.func.signature.is_float(*ty)).then(|| host.query(Query::IsFloat(*ty))));
        for &(_, extent) in levels {
            let size = host.size(extent);
            needed.push(host.with(Prim::Gt, size, 0));
        }
        for &(digit, _) in loops {
            if let Digit::Remainder(var, divisor) = digit {
                let size = operands::size(host, levels, Digit::Whole(var));
                let rest = host.prim(Prim::Rem, [size, divisor]);
                needed.extend([host.with(Prim::Gt, divisor, 0), host.with(Prim::Eq, rest, 0)]);
            }
        }
        let [batch, rows, columns, depth] =
            [Class::Batch, Class::Rows, Class::Columns, Class::Depth].map(|class| {
                let own = loops.iter().filter(|(_, own)| *own == class);
                let sizes: Vec<_> =
                    own.map(|&(digit, _)| operands::size(host, levels, digit)).collect();
                host.product(sizes.into_iter().map(Extent::Value))
            });
        let work = host.product([batch, rows, columns, depth].map(Extent::Value));
        let (side, on_cuda) = (host.prim(Prim::Min, [rows, columns]), host.query(Query::OnCuda));
        let fits = [host.with(Prim::Ge, side, LEAST_CUDA_SIDE), host.prim(Prim::Not, [on_cuda])];
        let tests = [host.with(Prim::Ge, work, LEAST_WORK), host.prim(Prim::Or, fits)];
        reasons.push(host.prim(Prim::And, tests));
    }
    needed.push(host.combine(Prim::Or, reasons)?);
    host.combine(Prim::And, needed)
}
