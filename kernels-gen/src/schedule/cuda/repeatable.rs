//! The variants for when atomics will not do: they reorder sums of floats, and take no single byte.

use super::kernel::{Layout, Op, Place, Store, for_each_op};
use super::{Draft, Known, exact, recompute};
use crate::ir::{Builder, DType, Extent, Func, Prim, Query, Ty, Value, Write};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::owners;
use crate::schedule::on_host;

/// With this many threads for each multiprocessor, taking the updates in order is no slower.
const ENOUGH_OWNERS: i64 = 128;
/// Sums in fixed point take 20 bytes of scratch for each element.
const MOST_EXACT_ELEMENTS: i64 = 1 << 25;

/// `usual`, the steps of `nest`, behind the host's test for whether their atomics will do.
pub fn guard(func: &mut Func, nest: &Nest, usual: Vec<Step>) -> Vec<Step> {
    let mut steps = Vec::new();
    let (reorders, bytes) = on_host(func, &mut steps, |host| objections(host, &usual));
    let objects =
        on_host(func, &mut steps, |host| host.combine(Prim::Or, reorders.into_iter().chain(bytes)));
    let Some(condition) = objects else { return usual };

    let nest = &recompute::recompute_locals(func, nest);
    let (draft, owned) = ordered(func, nest);
    let (mut careful, in_order) = (Vec::new(), draft.launch(func));
    let draft = reorders.map(|_| Draft::new(func, nest, Known::default(), false));
    let targets = draft.and_then(|draft| {
        on_host(func, &mut careful, |host| exact::targets(host, &draft.facts, &draft.kernel))
    });
    match targets {
        None => careful.extend(in_order),
        Some(targets) => {
            let condition = on_host(func, &mut careful, |host| {
                let (owners, elements) = (host.product(owned), exact::elements(host, &targets));
                let processors = host.query(Query::Processors);
                let enough = host.with(Prim::Mul, processors, ENOUGH_OWNERS);
                let is_wide = host.prim(Prim::Ge, [owners, enough]);
                let is_large = host.with(Prim::Gt, elements, MOST_EXACT_ELEMENTS);
                let reasons = host.prim(Prim::Or, [is_wide, is_large]);
                bytes.map_or(reasons, |bytes| host.prim(Prim::Or, [reasons, bytes]))
            });
            let launch = |func: &mut Func, nest: &Nest| {
                Draft::new(func, nest, Known::default(), false).launch(func)
            };
            let arms = [in_order, exact::steps(func, nest, &targets, launch)];
            careful.push(Step::If { condition, arms });
        }
    }
    steps.push(Step::If { condition, arms: [careful, usual] });
    steps
}

/// The host's flags for whether an atomic of `steps` would reorder a sum that must be repeatable,
/// and for whether one would take a byte.
fn objections(host: &mut Builder, steps: &[Step]) -> (Option<Value>, Option<Value>) {
    let (mut sums_floats, mut types) = (false, Vec::new());
    let (func, signature) = (&*host.func, &host.func.signature);
    let mut survey = |op: &Op| {
        if let Op::Store(Store { place: Place::Memory(at), atomic: true, write, .. }) = op {
            let ty = func[at.buffer].ty;
            sums_floats |= *write == Write::Add && signature.may_be_float(ty);
            let is_byte = matches!(ty, Ty::Param(_) | Ty::Fixed(DType::U8 | DType::Bool));
            if is_byte && !signature.is_float(ty) && !types.contains(&ty) {
                types.push(ty);
            }
        }
    };
    for step in steps {
        step.walk(&mut |step| {
            if let Step::Cuda(launch) = step {
                for_each_op(&launch.kernel.body, &mut survey);
            }
        });
    }
    let mut are_bytes = Vec::new();
    for ty in types {
        let bytes = host.query(Query::ElementBytes(ty));
        are_bytes.push(host.with(Prim::Eq, bytes, 1));
    }
    (sums_floats.then(|| host.query(Query::Deterministic)), host.combine(Prim::Or, are_bytes))
}

/// The nest with no two threads at one element: each takes the updates of its own in order. Also
/// gives the extents of the loops that tell the threads apart.
fn ordered(func: &mut Func, nest: &Nest) -> (Draft, Vec<Extent>) {
    let owners = owners(nest);
    let (grid, serial): (Vec<_>, Vec<_>) =
        nest.grid.iter().partition(|(var, _)| owners.values().all(|vars| vars.contains(var)));
    let owned = grid.iter().map(|&(_, extent)| extent).collect();
    let body = Nest { grid: serial, body: nest.body.clone() }.to_block();
    let (order, known) = (Some(nest.grid.clone()), Known::default());
    (Draft::with_layout(func, &Nest { grid, body }, known, Layout::Solo, false, order), owned)
}
