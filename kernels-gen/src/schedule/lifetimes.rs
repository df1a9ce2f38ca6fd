//! Returns each local buffer to the pool as soon as it has been used for the last time.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::{BufferId, Func, Role};
use crate::plan::Step;

pub fn free_after_last_use(func: &Func, steps: &mut Vec<Step>) {
    let mut locals = Step::allocated(steps);
    locals.retain(|&buffer| func[buffer].role == Role::Local);
    free(steps, &locals, false);
}

/// No step outside these allocates or uses a buffer of `own`. Unless the steps repeat, what the last
/// of them uses is left to the steps around them, or to the frame.
fn free(steps: &mut Vec<Step>, own: &BTreeSet<BufferId>, repeat: bool) {
    let mut lives = BTreeMap::new();
    for (at, step) in steps.iter().enumerate() {
        let step = std::slice::from_ref(step);
        for &buffer in (&Step::used(step) | &Step::allocated(step)).intersection(own) {
            lives.entry(buffer).or_insert((at, at)).1 = at;
        }
    }
    for (at, step) in steps.iter_mut().enumerate() {
        if matches!(step, Step::If { .. } | Step::Each { .. }) {
            let within = lives.iter().filter(|(_, life)| **life == (at, at)).map(|it| *it.0);
            let (within, repeat) = (within.collect(), matches!(step, Step::Each { .. }));
            step.blocks_mut().iter_mut().for_each(|inner| free(inner, &within, repeat));
        }
    }
    let mut frees: Vec<_> = lives.into_iter().map(|(buffer, life)| (life.1 + 1, buffer)).collect();
    frees.retain(|&(after, _)| repeat || after < steps.len());
    frees.sort();
    for (after, buffer) in frees.into_iter().rev() {
        steps.insert(after, Step::Free(buffer));
    }
}
