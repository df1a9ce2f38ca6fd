//! Sums that every position of the grid adds to, such as a weight's gradient.
//!
//! Atomics would all meet at the same few addresses. Instead each block leaves a partial sum, and
//! one more launch adds those up in a fixed order.

use super::facts::Facts;
use super::hold::{is_one_row, move_to_register};
use super::kernel::{At, Kernel, Length, Partial, Place, for_each_op_mut};
use super::uses::{Use, Uses, literal_count, reached};
use crate::ir::{Builder, Extent, Func, Monoid, Prim, Range, Ty, Value, Write};
use crate::plan::Nest;

/// The most elements of a sum that each thread keeps whole.
const SMALL_SUM: i64 = 16;

/// Whether these, all the uses of an outside buffer, add to the same elements from every position.
pub fn is_partial(func: &Func, facts: &Facts, uses: &[Use]) -> bool {
    let is_common = |position| !facts.varies_by_row(position) && !facts.depends_on_data(position);
    facts.has_grid()
        && uses.iter().all(|found| {
            found.write == Some(Write::Add)
                && !func.is_list(found.access.buffer)
                && found.access.index.iter().all(|&(position, _)| is_common(position))
        })
}

/// Redirects such sums. The first extent of each buffer of parts is set once the blocks are known.
pub fn split_sums(host: &mut Builder, facts: &Facts, kernel: &mut Kernel) {
    let uses = Uses::new(facts, &kernel.body);
    for (&target, all) in &uses.of {
        if uses.locals.contains_key(&target) || !is_partial(host.func, facts, all) {
            continue;
        }
        let shape: Vec<_> = all[0].access.index.iter().map(|&(_, extent)| extent).collect();
        let length = match (literal_count(shape.iter().copied()), kernel.held) {
            (_, Some((extent, _))) if is_one_row(all, extent) => Some(Length::Row),
            (Some(count @ 1..=SMALL_SUM), _) => Some(Length::Fixed(count)),
            _ if kernel.has_teams() => None,
            _ => continue,
        };
        let name = format!("{}_parts", host.func[target].name);
        let parts = host.local(&name, host.func[target].ty, shape.clone());
        let register = length.map(|length| kernel.new_register(parts, length));
        match register {
            Some(register) if length == Some(Length::Row) => {
                move_to_register(&mut kernel.body, target, register, |_| At::Current)
            }
            Some(register) => move_to_register(&mut kernel.body, target, register, |access| {
                At::Index(access.index.clone())
            }),
            None => {
                let block =
                    *kernel.block.get_or_insert(host.func.new_value(Ty::I64, Some("block")));
                for_each_op_mut(&mut kernel.body, &mut |op| match op.place_mut() {
                    Some(Place::Memory(access)) if access.buffer == target => {
                        access.buffer = parts;
                        // An offset does not depend on the size of the first axis.
                        access.index.insert(0, (block, Extent::Literal(1)));
                    }
                    _ => {}
                });
            }
        }
        let enabled = reached(host, all);
        kernel.partials.push(Partial { target, parts, shape, register, enabled });
    }
}

/// Allocates the parts of `blocks` blocks.
pub fn allocate(host: &mut Builder, partials: &[Partial], blocks: Value) {
    for partial in partials {
        let rows = if_enabled(host, partial, blocks);
        host.func[partial.parts].shape.insert(0, Extent::Value(rows));
        host.alloc(partial.parts, partial.register.is_none());
    }
}

fn if_enabled(host: &mut Builder, partial: &Partial, count: Value) -> Value {
    let Some(enabled) = partial.enabled else { return count };
    let zero = host.int(0);
    host.select(enabled, count, zero)
}

/// One nest that adds all the parts to their targets. It is empty if no sum is enabled.
pub fn finish(host: &mut Builder, partials: &[Partial], blocks: Value) -> Nest {
    let mut counts = Vec::new();
    for partial in partials {
        let count = host.product(partial.shape.iter().copied());
        counts.push(if_enabled(host, partial, count));
    }
    let longest = host.combine(Prim::Max, counts.iter().copied()).unwrap_or(blocks);
    let element = host.func.new_value(Ty::I64, Some("element"));
    let (body, ()) = host.nested(|body| {
        let zero = body.int(0);
        for (partial, &count) in partials.iter().zip(&counts) {
            let inside = body.prim(Prim::Lt, [element, count]);
            // An empty range, where a branch would part the threads of a block at a barrier.
            let end = body.select(inside, blocks, zero);
            // An index of zeros and then the element has the element's offset, whatever the shape.
            let flat =
                |rank: usize| (1..=rank).map(move |axis| if axis == rank { element } else { zero });
            let total = body.fold(Monoid::Sum, Range::Span(zero, end), |term, block| {
                let index = [block].into_iter().chain(flat(partial.shape.len()));
                term.load(partial.parts, index.collect())
            });
            let index = flat(body.func[partial.target].shape.len()).collect();
            body.when(inside, |arm| arm.store(partial.target, index, total, Write::Add));
        }
    });
    Nest { grid: vec![(element, Extent::Value(longest))], body }
}
