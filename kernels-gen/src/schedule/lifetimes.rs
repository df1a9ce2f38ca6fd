//! Returns each local buffer to the pool as soon as it has been used for the last time.

use crate::ir::{Func, Role};
use crate::plan::Step;

pub fn free_after_last_use(func: &Func, steps: &mut Vec<Step>) {
    let mut last_uses = std::collections::BTreeMap::new();
    let mut allocated = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        step.walk(&mut |step| {
            step.buffers(|buffer| _ = last_uses.insert(buffer, at));
            if let Step::Host(stmt) = step {
                allocated.extend(stmt.allocated());
            }
        });
    }
    // The frame frees whatever is left at the end.
    let last = steps.len().saturating_sub(1);
    let mut frees: Vec<_> = last_uses
        .into_iter()
        .filter(|&(buffer, at)| {
            func[buffer].role == Role::Local && allocated.contains(&buffer) && at < last
        })
        .collect();
    frees.sort_by_key(|&(_, at)| at);
    for (buffer, at) in frees.into_iter().rev() {
        steps.insert(at + 1, Step::Free(buffer));
    }
}
