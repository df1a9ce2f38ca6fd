//! What the host works out about a kernel before it calls it.

use crate::ir::{Builder, Prim, Query, Range, Repeat, Steps, Stmt, Value, for_each_stmt};
use crate::schedule::analysis::cost;

/// The guess at a range that only the kernel knows.
const UNKNOWN_LENGTH: i64 = 16;

/// About how many instructions a block takes, without vectors.
pub fn work(host: &mut Builder, block: &[Stmt]) -> Value {
    let (loops, scalars): (Vec<_>, Vec<_>) = block.iter().partition(|stmt| stmt.has_loop());
    let mut total = host.int(
        scalars.into_iter().map(|stmt| cost(std::slice::from_ref(stmt))).sum::<usize>() as i64 + 1,
    );
    for stmt in loops {
        let length = match (stmt, stmt.counter()) {
            (_, Some((_, Range::Over(extent))))
            | (&Stmt::Repeat(Repeat { steps: Steps::AtMost(extent), .. }), _) => {
                Some(host.size(extent))
            }
            (_, counter) => counter.map(|_| host.int(UNKNOWN_LENGTH)),
        };
        for (side, inner) in stmt.blocks().iter().enumerate() {
            let once = work(host, inner);
            let length = length.filter(|_| stmt.as_repeat().is_none() || side == Repeat::STEP);
            let all = length.map_or(once, |length| host.saturating_mul(length, once));
            total = host.prim(Prim::Add, [total, all]);
        }
    }
    total
}

/// The bytes of the kernel's own buffers, each from a multiple of 64.
pub fn scratch(host: &mut Builder, block: &[Stmt]) -> Value {
    let mut total = host.int(0);
    for_each_stmt(block, &mut |stmt| {
        if let Some(buffer) = stmt.allocated() {
            let elements = host.product(host.func[buffer].shape.clone());
            // No compute type is wider than both its stored type and `f32`.
            let stored = host.query(Query::ElementBytes(host.func[buffer].ty));
            let width = host.with(Prim::Max, stored, 4);
            let bytes = host.saturating_mul(elements, width);
            let padded = host.with(Prim::Add, bytes, 64);
            total = host.prim(Prim::SizeAdd, [total, padded]);
        }
    });
    total
}
