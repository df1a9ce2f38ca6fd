//! Allocates a buffer where the steps first use it, since a product may spare it some work.

use crate::ir::{BufferId, Func, Role, Stmt, Value};
use crate::plan::{Outcome, Step};

/// `guard` is the condition under which the buffer is needed at all.
pub fn allocate_first_use(func: &Func, steps: &mut Vec<Step>, alloc: &Stmt, guard: Option<Value>) {
    let &Stmt::Alloc { buffer, zeroed } = alloc else { return };
    // A gradient may have a stand-in of another shape.
    let is_it = |other: BufferId| {
        other == buffer
            || matches!(func[buffer].role, role @ Role::Gradient(_) if role == func[other].role)
    };
    let uses = |step: &Step| {
        let mut found = false;
        step.walk(&mut |step| step.buffers(|other| found |= is_it(other)));
        found
    };
    let at = steps.iter().position(uses).unwrap_or(steps.len());
    let alloc = match steps.get_mut(at) {
        Some(Step::If { arms, .. }) => {
            return arms.iter_mut().for_each(|arm| allocate_first_use(func, arm, alloc, guard));
        }
        Some(Step::Product(product)) if is_it(product.out().buffer) => {
            let fills = zeroed && product.outcome == Outcome::Add;
            product.outcome = if fills { Outcome::Fill } else { product.outcome };
            Step::Host(Stmt::Alloc { buffer: product.out().buffer, zeroed: zeroed && !fills })
        }
        _ => {
            let alloc = Step::Host(alloc.clone());
            guard.map_or_else(|| alloc.clone(), |guard| Step::when(guard, vec![alloc.clone()]))
        }
    };
    steps.insert(at, alloc);
}
