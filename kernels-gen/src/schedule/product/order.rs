//! Orders the products of a nest so that little of their scratch is held at once.

use std::collections::BTreeSet;

use super::nest;
use crate::ir::{BufferId, Stmt, for_each_stmt};
use crate::plan::Step;

/// Each part is a product with what it needs first, and `rest` runs last. A part that is done with its scratch
/// goes before those whose scratch has to wait for a later step, if it does not depend on them.
pub fn by_lifetimes(parts: Vec<Vec<Step>>, rest: &[Stmt]) -> Vec<Step> {
    let (mut done, mut waiting) = (Vec::new(), Vec::new());
    let rest = Step::used(&[nest(rest.to_vec())]);
    for (at, part) in parts.iter().enumerate() {
        let own = Step::allocated(part);
        let is_kept = !own.is_disjoint(&rest)
            || parts[at + 1..].iter().any(|later| !own.is_disjoint(&Step::used(later)));
        let goes_first = !own.is_empty() && !is_kept && commute(part, &waiting);
        if goes_first { &mut done } else { &mut waiting }.extend(part.iter().cloned());
    }
    [done, waiting].concat()
}

fn commute(first: &[Step], second: &[Step]) -> bool {
    let leaves_alone = |steps: &[Step], others: &[Step]| {
        changed(steps).is_some_and(|changed| changed.is_disjoint(&Step::used(others)))
    };
    leaves_alone(first, second) && leaves_alone(second, first)
}

/// The buffers that some steps allocate or write, unless they may refuse the call.
fn changed(steps: &[Step]) -> Option<BTreeSet<BufferId>> {
    let (mut changed, mut checks) = (Step::allocated(steps), false);
    for step in steps {
        step.walk(&mut |step| match step {
            Step::Product(product) => _ = changed.insert(product.out().buffer),
            Step::Nest(nest) => for_each_stmt(&nest.body, &mut |stmt| {
                changed.extend(stmt.written());
                checks |= matches!(stmt, Stmt::Check(_));
            }),
            _ => {}
        });
    }
    (!checks).then_some(changed)
}
