//! Loads and stores that the primitive can make by itself.

use super::{Digit, Facts, Linear};
use crate::ir::{AxisId, BufferId, Expr, Extent, Func, Prim, Range, Value};

#[derive(Clone, Debug)]
pub struct Access {
    pub buffer: BufferId,
    pub places: Vec<Place>,
    /// The index as the nest computes it.
    index: Vec<Value>,
}

/// The index on one axis.
#[derive(Clone, Debug)]
pub enum Place {
    Linear(Linear),
    /// [`Expr::Stretch`] of a loop's variable.
    Stretched {
        param: usize,
        group: AxisId,
        var: Value,
    },
}

impl Access {
    /// Of the element that some loop variables name.
    pub fn at(buffer: BufferId, vars: &[Value]) -> Self {
        let places = vars.iter().map(|&var| Place::Linear(Linear::var(var))).collect();
        Self { buffer, places, index: vars.to_vec() }
    }

    pub fn new(func: &Func, facts: &Facts, buffer: BufferId, index: &[Value]) -> Option<Self> {
        let shape = &func[buffer].shape;
        if func.is_list(buffer) || shape.iter().any(|&extent| func.is_ragged(extent)) {
            return None;
        }
        let place =
            |(&position, extent): (&Value, &Extent)| match (facts.definition(position), extent) {
                (Some(&Expr::Stretch { param, group, position: var }), Extent::Broadcast(_)) => {
                    let is_whole = facts.range(var) == Some(Range::Over(Extent::Axis(group)));
                    is_whole.then_some(Place::Stretched { param, group, var })
                }
                (_, Extent::Broadcast(_)) => None,
                _ => Linear::of(facts, position).map(Place::Linear),
            };
        let places = index.iter().zip(shape).map(place).collect::<Option<_>>()?;
        Some(Self { buffer, places, index: index.to_vec() })
    }

    /// The read that gives `value`, if that is an element of a buffer, or else zero outside it.
    pub fn of_factor(func: &Func, facts: &Facts, value: Value) -> Option<Self> {
        if let Some(Expr::Load(buffer, index)) = facts.definition(value) {
            return Self::new(func, facts, *buffer, index);
        }
        let (condition, element, _) = facts.or_zero(value)?;
        let access = Self::of_factor(func, facts, element)?;
        let tests = facts.conjuncts(condition);
        tests.iter().all(|&test| access.is_bound(func, facts, test)).then_some(access)
    }

    /// Whether `test` is one of those that say that the index is in range.
    pub fn is_bound(&self, func: &Func, facts: &Facts, test: Value) -> bool {
        let Some((prim, &[a, b])) = facts.operation(test) else { return false };
        let mut axes = self.index.iter().zip(&func[self.buffer].shape);
        axes.any(|(&position, &extent)| {
            let other = if position == a { b } else { a };
            match (prim, position == a, position == b) {
                (Prim::Ge, true, _) | (Prim::Le, _, true) => facts.integer(other) == Some(0),
                (Prim::Lt, true, _) | (Prim::Gt, _, true) => facts.is_size(other, extent),
                _ => false,
            }
        })
    }

    pub fn digits(&self) -> impl Iterator<Item = Digit> + use<'_> {
        self.places.iter().flat_map(Place::digits)
    }

    /// How many axes have an index that only arithmetic could show to be in range.
    pub fn computed_axes(&self) -> usize {
        self.places.iter().filter(|place| place.as_var().is_none()).count()
    }
}

impl Place {
    pub fn digits(&self) -> Vec<Digit> {
        match self {
            Self::Linear(linear) => linear.digits().collect(),
            Self::Stretched { var, .. } => vec![Digit::Whole(*var)],
        }
    }

    pub fn as_var(&self) -> Option<Value> {
        match self {
            Self::Linear(linear) => linear.as_var(),
            Self::Stretched { var, .. } => Some(*var),
        }
    }

    /// Whether two loops move it, as they do a window: from place to place, and within itself.
    pub fn is_window(&self) -> bool {
        let mut vars =
            self.digits().into_iter().filter(|it| it.divisor().is_none()).map(Digit::var);
        vars.next().is_some_and(|first| vars.any(|var| var != first))
    }
}
