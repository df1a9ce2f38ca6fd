//! Lets the launch that adds up partial sums round them too.
//!
//! A gradient that every row adds to is summed in a local buffer of the compute type, and then
//! copied if it is of a half type. On a GPU each total arrives whole, so it can go straight there.

use super::arguments::arguments;
use super::kernel::{Launch, Op, Place, Store, any_op, for_each_op_mut};
use crate::ir::{BufferId, Func, Query, Role, Stmt, Value, Write};
use crate::plan::{Argument, Step};
use crate::schedule::on_host;

/// `steps` are scheduled for both devices.
pub fn round_in_place(func: &mut Func, steps: &mut Vec<Step>) {
    let mut pairs = Vec::new();
    walk(steps, &mut |step| {
        if let Step::Adopt { from, to, condition: None, copy } = step
            && matches!((func[*from].role, func[*to].role), (Role::Local, Role::Gradient(_)))
            && count(copy, &|step| matches!(step, Step::Host(Stmt::Alloc { .. }))) == 1
        {
            pairs.push((*from, *to));
        }
    });
    pairs.retain(|&(sums, gradient)| is_finished_once(steps, sums, gradient));
    if pairs.is_empty() {
        return;
    }
    let mut start = Vec::new();
    let on_cuda = on_host(func, &mut start, |host| host.query(Query::OnCuda));
    for (sums, gradient) in pairs {
        redirect(func, steps, (sums, gradient), on_cuda);
    }
    steps.splice(0..0, start);
}

/// Visits each step, but not those that copy for a takeover.
fn walk<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
    for step in steps {
        visit(step);
        if !matches!(step, Step::Adopt { .. }) {
            step.blocks().iter().for_each(|inner| walk(inner, visit));
        }
    }
}

/// How many of the steps that one call runs may pass `test`.
fn count(steps: &[Step], test: &impl Fn(&Step) -> bool) -> usize {
    let within = |step: &Step| {
        let most = step.blocks().iter().map(|inner| count(inner, test)).max().unwrap_or(0);
        if matches!(step, Step::Each { .. }) { 2 * most } else { most + usize::from(test(step)) }
    };
    steps.iter().map(within).sum()
}

fn uses(step: &Step, buffer: BufferId) -> bool {
    match step {
        Step::Host(stmt) => {
            let mut found = false;
            stmt.clone().buffers_mut(|own| found |= *own == buffer);
            found
        }
        Step::Cuda(launch) => launch.arguments.contains(&Argument::Buffer(buffer)),
        Step::Product(product) => product.views.iter().any(|view| view.buffer == buffer),
        Step::Adopt { from, to, copy, .. } => {
            [*from, *to].contains(&buffer) || count(copy, &|step| uses(step, buffer)) > 0
        }
        // With no catch-all, a new kind of step has to say what it touches.
        Step::If { .. } | Step::Each { .. } | Step::Settle | Step::Free(_) => false,
        Step::Nest(_) | Step::Cpu(_) => false,
    }
}

/// Whether `sums` starts as zeros, gets its totals from one launch, and then only becomes `gradient`.
fn is_finished_once(steps: &[Step], sums: BufferId, gradient: BufferId) -> bool {
    let finishes = |step: &Step| {
        matches!(step, Step::Cuda(launch) if launch.kernel.finishes) && uses(step, sums)
    };
    let mut is_plain = true;
    walk(steps, &mut |step| {
        is_plain &= match *step {
            Step::Host(Stmt::Alloc { buffer, zeroed }) if buffer == sums => zeroed,
            Step::Adopt { from, to, .. } if (from, to) == (sums, gradient) => true,
            _ => !uses(step, gradient) && (finishes(step) || !uses(step, sums)),
        }
    });
    is_plain && count(steps, &finishes) == 1
}

fn redirect(func: &Func, steps: &mut [Step], pair: (BufferId, BufferId), on_cuda: Value) {
    let (sums, gradient) = pair;
    for step in steps {
        let for_cuda = match step {
            Step::Host(Stmt::Alloc { buffer, .. }) if *buffer == sums => {
                vec![Step::Host(Stmt::Alloc { buffer: gradient, zeroed: true })]
            }
            Step::Adopt { from, copy, .. } if *from == sums => {
                drop_launches(copy);
                Vec::new()
            }
            Step::Cuda(launch) => {
                store_totals(func, launch, pair);
                continue;
            }
            _ => {
                step.blocks_mut().iter_mut().for_each(|inner| redirect(func, inner, pair, on_cuda));
                continue;
            }
        };
        *step = Step::If { condition: on_cuda, arms: [for_cuda, vec![step.clone()]] };
    }
}

fn drop_launches(steps: &mut Vec<Step>) {
    steps.retain(|step| !matches!(step, Step::Cuda(_)));
    steps.iter_mut().flat_map(Step::blocks_mut).for_each(drop_launches);
}

fn store_totals(func: &Func, launch: &mut Launch, (sums, gradient): (BufferId, BufferId)) {
    let kernel = &mut launch.kernel;
    if !any_op(&kernel.body, |op| op.access().is_some_and(|(at, _)| at.buffer == sums)) {
        return;
    }
    for_each_op_mut(&mut kernel.body, &mut |op| {
        if let Op::Store(Store { place: Place::Memory(at), write, .. }) = op
            && at.buffer == sums
        {
            (at.buffer, *write) = (gradient, Write::Once);
        }
    });
    kernel.mutable.insert(gradient);
    launch.arguments = arguments(func, kernel, &launch.geometry);
}
