//! What expressions evaluate to.

use std::rc::Rc;

use super::types::Type;
use crate::ir::{AxisId, BufferId, Value};
use crate::parse::counted;

/// An axis, as the author sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Literal(i64),
    Axis(AxisId),
    /// A callee's group, which stands for these axes of its caller.
    Product(Rc<[Dim]>),
    /// An `Each` axis of a list, before an item is picked.
    Each(AxisId),
    /// That axis in one item.
    Item(AxisId, Value),
    /// One member of a group.
    Member(Rc<Dim>, Value),
}

impl Dim {
    pub fn group(members: &[Dim]) -> Self {
        match members {
            [only] => only.clone(),
            _ => Self::Product(members.into()),
        }
    }

    /// The axes that loops and buffers have for these.
    pub fn leaves(dims: &[Dim]) -> Vec<Dim> {
        let leaves = |dim: &Dim| match dim {
            Self::Product(members) => Self::leaves(members),
            other => vec![other.clone()],
        };
        dims.iter().flat_map(leaves).collect()
    }

    /// Whether it means the same everywhere in the op.
    pub fn is_fixed(&self) -> bool {
        match self {
            Self::Literal(_) | Self::Axis(_) | Self::Each(_) => true,
            Self::Product(members) => members.iter().all(Self::is_fixed),
            Self::Item(..) | Self::Member(..) => false,
        }
    }
}

#[derive(Clone)]
pub enum Val {
    Scalar(Scalar),
    /// Never empty.
    Array(Vec<Val>),
    Tuple(Vec<Val>),
    Tensor(Tensor),
    /// A tensor whose first axis is the list's length.
    List(Tensor),
    Option(Optional),
    Closure(Rc<Closure>),
    /// From the first up to the second.
    Range(Value, Value),
    /// An `Axis<D>` parameter: `D`, and the axes before it.
    Choice(Dim, Vec<Dim>),
    /// What a `break` or a `continue` gives.
    Never,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scalar {
    pub value: Value,
    /// The axis that it is known to be an index on.
    pub carries: Option<Dim>,
}

/// A view, which is read only when an element is needed. Only the open state of a loop
/// changes once it is read, and no expression gives a view of that.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub source: Source,
    /// One for each extent of the source. The open ones match the leaves of `shape`.
    pub slots: Vec<Slot>,
    pub shape: Vec<Dim>,
    pub ty: Type,
    /// The axis that every element is an index on.
    pub carries: Option<Dim>,
    pub no_grad: bool,
    /// `op::save` or `op::recompute`, for each element that is read.
    pub save: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Buffer(BufferId),
    /// `G::SIZES`
    Sizes(Dim),
    /// `g.coords()`
    Coords(Dim, Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Open,
    /// Open, but of size 1 in the source: every index reads position 0.
    Stretched,
    At(Value),
}

#[derive(Clone)]
pub enum Optional {
    None,
    Some(Box<Val>),
    /// The value means something, and a view may be read, only where the `bool` holds.
    Maybe(Value, Box<Val>),
}

pub struct Closure {
    pub syntax: syn::ExprClosure,
    pub scope: Scope,
    /// Whether it was written in a formula, whose arithmetic is that of sizes.
    pub in_formula: bool,
}

impl Val {
    pub const UNIT: Self = Self::Tuple(Vec::new());

    pub fn index(value: Value, dim: &Dim) -> Self {
        Self::Scalar(Scalar { value, carries: Some(dim.clone()) })
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Self::Tuple(items) if items.is_empty())
    }

    /// The items of a tuple, or else the value itself.
    pub fn into_items(self) -> Vec<Val> {
        match self {
            Self::Tuple(items) => items,
            other => vec![other],
        }
    }

    /// How many values it consists of.
    pub fn weight(&self) -> usize {
        match self {
            Self::Array(items) | Self::Tuple(items) => {
                1 + items.iter().map(Self::weight).sum::<usize>()
            }
            Self::Option(Optional::Some(inner) | Optional::Maybe(_, inner)) => 1 + inner.weight(),
            _ => 1,
        }
    }

    /// Whether using it may read a buffer.
    pub fn has_view(&self) -> bool {
        match self {
            Self::Array(items) | Self::Tuple(items) => items.iter().any(Self::has_view),
            Self::Option(Optional::Some(inner) | Optional::Maybe(_, inner)) => inner.has_view(),
            other => matches!(other, Self::Tensor(_)),
        }
    }

    /// The axis that all of its elements are indices on.
    pub fn carries(&self) -> Option<Dim> {
        match self {
            Self::Scalar(Scalar { carries, .. }) | Self::Tensor(Tensor { carries, .. }) => {
                carries.clone().filter(Dim::is_fixed)
            }
            Self::Array(items) => {
                let first = items.first()?.carries();
                items[1..].iter().all(|item| item.carries() == first).then_some(first)?
            }
            _ => None,
        }
    }

    /// What it is, for a message.
    pub fn noun(&self) -> String {
        match self {
            Self::Scalar(_) => "a scalar".to_owned(),
            Self::Array(items) => format!("an array of {}", items.len()),
            Self::Tuple(items) if items.is_empty() => "`()`".to_owned(),
            Self::Tuple(items) => format!("a tuple of {}", items.len()),
            Self::Tensor(tensor) => {
                format!("a tensor with {}", counted(tensor.shape.len(), "axis", "axes"))
            }
            Self::List(_) => "a list of tensors".to_owned(),
            Self::Option(_) => "an `Option`".to_owned(),
            Self::Closure(_) => "a closure".to_owned(),
            Self::Range(..) => "a range".to_owned(),
            Self::Never => "an exit from the loop".to_owned(),
            Self::Choice(..) => "an `Axis` parameter".to_owned(),
        }
    }
}

impl Optional {
    pub fn map(self, map: impl FnOnce(Val) -> Val) -> Self {
        match self {
            Self::None => Self::None,
            Self::Some(value) => Self::Some(Box::new(map(*value))),
            Self::Maybe(present, value) => Self::Maybe(present, Box::new(map(*value))),
        }
    }
}

impl From<Value> for Val {
    fn from(value: Value) -> Self {
        Self::Scalar(Scalar { value, carries: None })
    }
}

impl Tensor {
    pub fn new(source: Source, shape: Vec<Dim>, ty: Type) -> Self {
        let slots = vec![Slot::Open; Dim::leaves(&shape).len()];
        Self { source, slots, shape, ty, carries: None, no_grad: false, save: None }
    }

    pub fn buffer(&self) -> Option<BufferId> {
        match self.source {
            Source::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// The buffer of which this is a plain and complete view.
    pub fn whole(&self) -> Option<BufferId> {
        let is_plain = !self.no_grad && self.save.is_none();
        self.buffer().filter(|_| is_plain && self.slots.iter().all(|slot| *slot == Slot::Open))
    }

    pub fn has_each_axis(&self) -> bool {
        self.shape.iter().any(|dim| matches!(dim, Dim::Each(_)))
    }

    /// The positions in `slots` of the leaves of the axis at `position`.
    pub fn slots_of(&self, position: usize) -> Vec<usize> {
        let before = Dim::leaves(&self.shape[..position]).len();
        let count = Dim::leaves(&self.shape[position..=position]).len();
        let open = (0..self.slots.len()).filter(|&slot| !matches!(self.slots[slot], Slot::At(_)));
        open.skip(before).take(count).collect()
    }

    /// The indices that are settled.
    pub fn index(&self) -> Vec<Value> {
        let settled = |slot: &Slot| match slot {
            Slot::At(value) => Some(*value),
            _ => None,
        };
        self.slots.iter().filter_map(settled).collect()
    }
}

/// The local names in view, the latest first. A closure keeps the scope that it was written in.
#[derive(Clone, Default)]
pub struct Scope(Option<Rc<Entry>>);

struct Entry {
    name: String,
    binding: Binding,
    outer: Scope,
}

#[derive(Clone)]
pub enum Binding {
    Fixed(Val),
    /// A `const`, which a pattern compares with.
    Constant(Val),
    /// The `let mut` variable with this number.
    Variable(usize),
}

impl Scope {
    pub fn add(&mut self, name: String, binding: Binding) {
        let outer = std::mem::take(self);
        self.0 = Some(Rc::new(Entry { name, binding, outer }));
    }

    pub fn get(&self, name: &str) -> Option<&Binding> {
        self.entries().find(|entry| entry.name == name).map(|entry| &entry.binding)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.entries().map(|entry| &entry.name)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.0.as_deref(), |entry| entry.outer.0.as_deref())
    }
}
