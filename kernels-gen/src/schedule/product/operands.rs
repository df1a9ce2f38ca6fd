//! Describes a site to the primitive.

use crate::ir::{Buffer, Builder, Extent, Func, Prim, Range, Role, Stmt, Value};
use crate::plan::{Outcome, Position, Product, View};
use crate::products::{Access, Digit, Place, Site};

/// The loops around a site's term, if all start at 0.
pub fn levels(site: &Site) -> Option<Vec<(Value, Extent)>> {
    let level = |&(var, range): &(Value, Range)| match range {
        Range::Over(extent) => Some((var, extent)),
        Range::Span(..) => None,
    };
    site.levels.iter().map(level).collect()
}

/// How many positions a digit of one of `levels` has.
pub fn size(host: &mut Builder, levels: &[(Value, Extent)], digit: Digit) -> Value {
    let level = levels.iter().find(|(var, _)| *var == digit.var());
    let whole = host.size(level.map_or(Extent::Literal(1), |&(_, extent)| extent));
    match digit {
        Digit::Whole(_) => whole,
        Digit::Quotient(_, divisor) => host.prim(Prim::Div, [whole, divisor]),
        Digit::Remainder(_, divisor) => divisor,
    }
}

/// `operands` are the two factors and the output.
pub fn product(
    host: &mut Builder,
    site: &Site,
    levels: &[(Value, Extent)],
    operands: [Access; 3],
    outcome: Outcome,
) -> Product {
    let digits: Vec<_> = site.form.loops.iter().map(|&(digit, _)| digit).collect();
    let sizes = digits.iter().map(|&digit| size(host, levels, digit)).collect();
    let mut position = |place: &Place| match place {
        Place::Linear(linear) => {
            let own = place.digits();
            let moves =
                |digit: &Digit| own.contains(digit) || own.contains(&Digit::Whole(digit.var()));
            let moving = digits.iter().enumerate().filter(|(_, digit)| moves(digit));
            let steps = moving.map(|(at, &digit)| (at, linear.coefficient(host, Some(digit))));
            Position::Linear { steps: steps.collect(), start: linear.coefficient(host, None) }
        }
        &Place::Stretched { param, group, var } => {
            let along = digits.iter().take_while(|&&digit| digit != Digit::Whole(var)).count();
            Position::Stretched { param, group, along }
        }
    };
    let views = operands.map(|access| View {
        buffer: access.buffer,
        index: access.places.iter().map(&mut position).collect(),
    });
    Product { sizes, views, outcome }
}

/// Where the primitive can store what goes to `access`. A broadcast input's gradient is summed over
/// the stretched axes there and then, into a buffer with the input's own shape.
pub fn destination(
    func: &mut Func,
    site: &Site,
    mut access: Access,
    unallocated: &[Stmt],
) -> Option<Access> {
    let is_shifted =
        |place: &Place| matches!(place, Place::Linear(linear) if linear.is_shifted_var());
    access.places.iter().all(is_shifted).then_some(())?;
    let Role::Gradient(param) = func[access.buffer].role else { return Some(access) };
    let shape = func.signature.tensors().find(|(at, _)| *at == param)?.1.shape.clone();
    if !shape.iter().any(|extent| matches!(extent, Extent::Broadcast(_))) {
        return Some(access);
    }
    unallocated.iter().find(|alloc| alloc.allocated() == Some(access.buffer))?;
    for (axis, place) in access.places.iter_mut().enumerate() {
        let var = place.as_var()?;
        let is_whole = site.form.loops.iter().any(|(digit, _)| *digit == Digit::Whole(var));
        let covers = site.levels.contains(&(var, Range::Over(func[access.buffer].shape[axis])));
        (is_whole && covers).then_some(())?;
        if let Extent::Broadcast(group) = shape[axis] {
            *place = Place::Stretched { param, group, var };
        }
    }
    access.buffer = func.new_buffer(Buffer { shape, ..func[access.buffer].clone() });
    Some(access)
}
