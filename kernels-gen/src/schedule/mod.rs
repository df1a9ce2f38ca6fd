//! Decides what runs on the host, what each kernel does, and how its loops meet the hardware.

pub mod analysis;
mod blocks;
mod broadcast;
mod collapse;
pub mod cpu;
pub mod cuda;
mod distribute;
mod lifetimes;
mod optional;
mod outline;
mod peel;
mod product;
mod ragged;
mod reuse;
pub mod shapes;
pub mod split;
mod states;
pub mod unit;
mod unrounded;

use crate::ir::{Builder, Expr, Func, Query, Role, Stmt};
use crate::plan::{Nest, Plan, Step};
use crate::{lower, simplify};

/// `func` is what [`shapes::split_off`] left.
pub fn forward(mut func: Func) -> Plan {
    let (body, mut steps) = (func.body.clone(), Vec::new());
    let condition = on_host(&mut func, &mut steps, |host| lower::skips_empty_outputs(host, &body));
    let is_output = |stmt: &&Stmt| {
        stmt.allocated().is_some_and(|buffer| matches!(func[buffer].role, Role::Output(_)))
    };
    let outputs = body.iter().filter(is_output).cloned().map(Step::Host).collect();
    let Plan { func, steps: work } = schedule(func, "forward");
    steps.push(Step::If { condition, arms: [outputs, work] });
    Plan { func, steps }
}

pub fn backward(func: Func) -> Plan {
    schedule(func, "backward")
}

/// Kernels are named after `direction`.
fn schedule(mut func: Func, direction: &str) -> Plan {
    reuse::aim_primitives(&mut func);
    reuse::separate_copies(&mut func);
    ragged::sum_in_gradients(&mut func);
    distribute::separate(&mut func);
    // Nothing may remove dead code after this: only a buffer's extent uses a list's total.
    ragged::flatten_local_lists(&mut func);
    optional::guard_inputs(&mut func);
    let guards = optional::guard(&mut func);
    // The allocations need their guards too.
    simplify::sink(&mut func.body, &Vec::from_iter(guards.values().copied()));
    let mut steps = outline::outline(&mut func, &guards);
    unrounded::keep_terms_wide(&mut func, &mut steps);
    lifetimes::free_after_last_use(&func, &mut steps);
    let mut steps = for_devices(&mut func, steps, None);
    cuda::round_in_place(&mut func, &mut steps);
    cpu::leave_zeros_to_kernels(&func, &mut steps);
    name_kernels(&mut steps, direction, &mut [0; 2]);
    Plan { func, steps }
}

type Scheduler = fn(&mut Func, &Nest) -> Vec<Step>;

const DEVICES: [Scheduler; 2] = [cuda::schedule, cpu::schedule];

/// `device` is the only one that the steps can run on, if a branch around them says so.
fn for_devices(func: &mut Func, steps: Vec<Step>, device: Option<Scheduler>) -> Vec<Step> {
    let (mut scheduled, mut on_cuda) = (Vec::new(), Vec::new());
    for mut step in steps {
        let picks = matches!(step, Step::If { condition, .. } if on_cuda.contains(&condition));
        for (side, inner) in step.blocks_mut().iter_mut().enumerate() {
            let device = if picks { Some(DEVICES[side]) } else { device };
            *inner = for_devices(func, std::mem::take(inner), device);
        }
        match (step, device) {
            (Step::Nest(nest), Some(schedule)) => scheduled.extend(schedule(func, &nest)),
            (Step::Nest(nest), None) => {
                let condition = on_host(func, &mut scheduled, |host| host.query(Query::OnCuda));
                scheduled.push(Step::If { condition, arms: DEVICES.map(|it| it(func, &nest)) });
            }
            (step, _) => {
                if let Step::Host(Stmt::Let(flag, Expr::Query(Query::OnCuda))) = step {
                    on_cuda.push(flag);
                }
                scheduled.push(step);
            }
        }
    }
    scheduled
}

fn name_kernels(steps: &mut [Step], direction: &str, counts: &mut [usize; 2]) {
    for step in steps {
        let (name, count) = match step {
            Step::Cpu(launch) => (&mut launch.name, &mut counts[0]),
            Step::Cuda(launch) => (&mut launch.name, &mut counts[1]),
            other => {
                other
                    .blocks_mut()
                    .iter_mut()
                    .for_each(|inner| name_kernels(inner, direction, counts));
                continue;
            }
        };
        *name = format!("{direction}_{count}");
        *count += 1;
    }
}

/// Appends what `fill` builds to `steps`, as the host's work.
pub(crate) fn on_host<R>(
    func: &mut Func,
    steps: &mut Vec<Step>,
    fill: impl FnOnce(&mut Builder) -> R,
) -> R {
    let mut builder = Builder::new(func);
    let result = fill(&mut builder);
    steps.extend(builder.block.into_iter().map(Step::Host));
    result
}
