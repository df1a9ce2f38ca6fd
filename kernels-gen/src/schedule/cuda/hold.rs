//! Keeps a row in its team's registers, so that memory is read once however many loops need it.

use super::facts::Facts;
use super::kernel::{
    Access, At, Kernel, Length, Op, Packing, Place, RegisterId, Sweep, Transfer, for_each_op_mut,
};
use super::partials::is_partial;
use super::uses::{Use, Uses, reached};
use crate::ir::{BufferId, Builder, Extent, Func, Range, Ty, Value};

/// The registers that a thread spends on rows.
const BUDGET: i64 = 64;
/// The least and the most elements that a thread holds of each row.
const ELEMENTS: (i64, i64) = (8, 32);

/// What can be held along one extent.
struct Rows<'a> {
    extent: Extent,
    locals: Vec<BufferId>,
    /// The loads of each row that several sweeps read.
    inputs: Vec<Vec<&'a Use>>,
    partials: usize,
}

impl Rows<'_> {
    fn count(&self) -> i64 {
        (self.locals.len() + self.inputs.len() + self.partials) as i64
    }
}

/// Holds the rows of the extent that gains most, if any does.
pub fn hold_rows(host: &mut Builder, facts: &Facts, kernel: &mut Kernel) {
    let uses = Uses::new(facts, &kernel.body);
    let mut extents: Vec<_> = uses.of.values().flatten().filter_map(Use::row).collect();
    extents.sort();
    extents.dedup();
    let candidates =
        extents.into_iter().map(|extent| rows(host.func, facts, kernel, &uses, extent));
    let Some(mut best) = candidates.max_by_key(Rows::count) else { return };
    while best.count() * ELEMENTS.0 > BUDGET && best.inputs.pop().is_some() {}
    if best.count() == 0 || best.count() * ELEMENTS.0 > BUDGET {
        return;
    }
    let elements = 1 << (BUDGET / best.count()).min(ELEMENTS.1).ilog2();
    kernel.held = Some((best.extent, elements));

    let is_held = |sweep: &Sweep| {
        let mut sites = uses.of.values().flatten().filter_map(|found| found.sweep.as_ref());
        sites.any(|site| site.id == sweep.first && site.row == Some(best.extent))
    };
    for_each_op_mut(&mut kernel.body, &mut |op| match op {
        Op::Sweep(sweep) if is_held(sweep) => sweep.packing = Packing::Held,
        _ => {}
    });
    for &buffer in &best.locals {
        let register = kernel.new_register(buffer, Length::Row);
        move_to_register(&mut kernel.body, buffer, register, |_| At::Current);
    }
    if !best.inputs.is_empty() {
        preload(host, kernel, best.extent, &best.inputs);
    }
}

fn rows<'a>(
    func: &Func,
    facts: &Facts,
    kernel: &Kernel,
    uses: &'a Uses,
    extent: Extent,
) -> Rows<'a> {
    let mut rows = Rows { extent, locals: Vec::new(), inputs: Vec::new(), partials: 0 };
    for (&buffer, all) in &uses.of {
        let is_one_row = is_one_row(all, extent);
        match uses.locals.get(&buffer) {
            Some(&in_sweep) => rows.locals.extend((is_one_row && !in_sweep).then_some(buffer)),
            None if is_partial(func, facts, all) => rows.partials += usize::from(is_one_row),
            None if func.is_list(buffer) || all.iter().any(|found| found.write.is_some()) => {}
            None => rows.inputs.extend(shared_rows(facts, kernel, all, extent)),
        }
    }
    rows
}

/// Whether the buffer is one row along `extent`, and each thread touches only its own part.
pub fn is_one_row(uses: &[Use], extent: Extent) -> bool {
    uses.iter().all(|found| found.row() == Some(extent) && found.access.index.len() == 1)
}

/// Groups the loads that several sweeps make of one row, where that is safe to read at the start.
fn shared_rows<'a>(
    facts: &Facts,
    kernel: &Kernel,
    loads: &'a [Use],
    extent: Extent,
) -> Vec<Vec<&'a Use>> {
    let mut groups: Vec<Vec<&Use>> = Vec::new();
    for load in loads.iter().filter(|load| load.row() == Some(extent)) {
        let row = row_of(load);
        // What every row reads alike, such as a weight, stays in the cache.
        let is_common =
            facts.has_grid() && !row.iter().flatten().any(|at| facts.varies_by_row(at.0));
        let is_strided = kernel.widest_pack() > 1 && row.last() != Some(&None);
        if is_common || is_strided || !row.iter().flatten().all(|at| kernel.grid.contains(at)) {
            continue;
        }
        match groups.iter_mut().find(|group| row_of(group[0]) == row) {
            Some(group) => group.push(load),
            None => groups.push(vec![load]),
        }
    }
    groups.retain(|group| group.iter().any(|load| load.sweep != group[0].sweep));
    groups
}

/// The load's index, with a gap for the axis that its sweep runs over.
fn row_of(load: &Use) -> Vec<Option<(Value, Extent)>> {
    let index = load.access.index.iter().enumerate();
    index.map(|(axis, &at)| (Some(axis) != load.row_axis()).then_some(at)).collect()
}

/// Loads all the rows in one sweep at the start, so that their latencies overlap.
fn preload(host: &mut Builder, kernel: &mut Kernel, extent: Extent, inputs: &[Vec<&Use>]) {
    let first = host.func.new_value(Ty::I64, Some("first"));
    let (mut start, mut before) = (Vec::new(), Vec::new());
    for loads in inputs {
        let mut access = loads[0].access.clone();
        let register = kernel.new_register(access.buffer, Length::Row);
        for_each_op_mut(&mut kernel.body, &mut |op| {
            if let Some(place) = op.place_mut()
                && matches!(place, Place::Memory(at) if loads.iter().any(|load| load.access == *at))
            {
                *place = Place::Register(register, At::Current);
            }
        });
        access.index =
            row_of(loads[0]).into_iter().map(|at| at.unwrap_or((first, extent))).collect();
        let guard = reached(host, loads.iter().copied());
        start.push(Op::Declare(register));
        let transfer = Transfer { register, access, write: None, step: None, aligned: true, guard };
        before.push(Op::Transfer(transfer));
    }
    start.push(Op::Sweep(Box::new(Sweep {
        outer: Vec::new(),
        across: None,
        var: host.loop_var(Range::Over(extent)),
        range: Range::Over(extent),
        first,
        packing: Packing::Held,
        before,
        body: Vec::new(),
        after: Vec::new(),
        folds: Vec::new(),
    })));
    kernel.body.splice(0..0, start);
}

/// Replaces a buffer, and its allocation if the kernel has it, by a register.
pub fn move_to_register(
    ops: &mut [Op],
    buffer: BufferId,
    register: RegisterId,
    at: impl Fn(&Access) -> At,
) {
    for_each_op_mut(ops, &mut |op| {
        if matches!(op, Op::Alloc { buffer: allocated, .. } if *allocated == buffer) {
            *op = Op::Declare(register);
        }
        if let Some(place) = op.place_mut()
            && let Place::Memory(access) = place
            && access.buffer == buffer
        {
            *place = Place::Register(register, at(access));
        }
    });
}
