//! The ways in which arguments fail to fit an interface, and their messages.

use super::arg::Arg;
use super::binding::{Binding, Source, Stretch};
use super::interface::{Extent, ParamKind};
use crate::element::DType;
use crate::error::{Error, Report};
use crate::tensor::check_shape;

/// One tensor among the arguments.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) param: usize,
    pub(super) item: usize,
}

impl Item {
    #[inline]
    pub(super) fn source(self, axis: Option<usize>) -> Source {
        Source { param: self.param as u16, axis: axis.map(|axis| axis as u8) }
    }
}

impl Source {
    pub(super) fn member(self, member: usize) -> Self {
        Self { axis: self.axis.map(|axis| axis + member as u8), ..self }
    }

    fn item(self) -> Item {
        Item { param: self.param.into(), item: 0 }
    }
}

pub(super) enum Mismatch {
    Rank(Item),
    Literal {
        at: Item,
        axis: usize,
        needed: usize,
    },
    /// Without `axis`, it is the length of a list that differs.
    Size {
        at: Item,
        axis: Option<usize>,
        name: usize,
        needed: usize,
        source: Option<Source>,
    },
    Broadcast {
        stretch: Stretch,
        member: usize,
    },
    /// An `Axis<D>` argument, among `rank` axes.
    Choice {
        param: usize,
        rank: usize,
    },
    Scalar {
        param: usize,
        element: usize,
        dtype: Option<DType>,
    },
    NoItems {
        param: usize,
    },
    Ambiguous {
        param: usize,
    },
    Impossible(Vec<usize>),
}

impl Mismatch {
    #[cold]
    pub(super) fn explain(self, binding: &Binding, args: &[Arg<'_>]) -> Error {
        let (call, interface) = (Call { binding, args }, binding.interface);
        let about =
            |param: usize, message| Report::new(message).about(interface.params[param].name);
        match self {
            Self::Rank(at) => call.rank(at),
            Self::Literal { at, axis, needed } => {
                let message = format!("{}, but must have size {needed}", call.size(at, Some(axis)));
                call.shape_error(message, at, None)
            }
            Self::Size { at, axis, name, needed, source } => {
                let (found, name) = (call.size(at, axis), interface.axes[name].name);
                let message = match source {
                    Some(source) => {
                        let other = call.size(source.item(), source.axis.map(usize::from));
                        format!("{found}, but {other}, and both are `{name}`")
                    }
                    None => format!("{found}, but `{name}` is {needed}"),
                };
                call.shape_error(message, at, source.map(Source::item))
            }
            Self::Broadcast { stretch, member } => call.broadcast(stretch, member),
            Self::Choice { param, rank } => call.choice(param, rank),
            Self::Scalar { param, element, dtype } => {
                let spec = &interface.params[param];
                let value = match args[spec.argument + element] {
                    Arg::Float(value) => value.to_string(),
                    Arg::Int(value) => value.to_string(),
                    Arg::Usize(value) => value.to_string(),
                    _ => "a tensor".to_owned(),
                };
                let dtype = dtype.unwrap_or(DType::I64);
                let message = format!("`{}` is {value}, which does not fit {dtype}", spec.name);
                Error::Argument(about(param, message))
            }
            Self::NoItems { param } => {
                let name = interface.params[param].name;
                let message = format!("`{name}` is empty, but must hold at least one tensor");
                Error::Empty(about(param, message))
            }
            Self::Ambiguous { param } => {
                let name = interface.params[param].name;
                let message =
                    format!("nothing says how the axes of `{name}` divide into its groups");
                Error::Shape(about(param, message))
            }
            Self::Impossible(shape) => {
                check_shape(&shape).err().unwrap_or_else(|| Error::internal("a shape was refused"))
            }
        }
    }
}

/// "axis 1 of `x`, shape [2, 3], has size 3", or "`xs` has 2 items".
pub(super) fn describe_size(
    binding: &Binding,
    at: Item,
    axis: Option<usize>,
    shape: &[usize],
) -> String {
    match axis {
        Some(axis) => {
            let name = binding.interface.quoted(at.param, at.item);
            format!("axis {axis} of {name}, shape {shape:?}, has size {}", shape[axis])
        }
        None => {
            let name = binding.interface.params[at.param].name;
            format!("`{name}` has {} items", binding.items(at.param))
        }
    }
}

struct Call<'a> {
    binding: &'a Binding,
    args: &'a [Arg<'a>],
}

impl Call<'_> {
    fn shape(&self, at: Item) -> &[usize] {
        let arg = &self.args[self.binding.interface.params[at.param].argument];
        if at.item < arg.items() { arg.shape(at.item) } else { &[] }
    }

    fn size(&self, at: Item, axis: Option<usize>) -> String {
        describe_size(self.binding, at, axis, self.shape(at))
    }

    fn rank_of(&self, at: Item) -> String {
        let (name, shape) = (self.binding.interface.quoted(at.param, at.item), self.shape(at));
        format!("{name} has rank {}, shape {shape:?}", shape.len())
    }

    fn shape_error(&self, message: String, at: Item, other: Option<Item>) -> Error {
        let report =
            Report::new(message).about(self.binding.interface.item_name(at.param, at.item));
        let items = [at].into_iter().chain(other);
        Error::Shape(items.fold(report, |report, at| report.with_shape(self.shape(at))))
    }

    fn rank(&self, at: Item) -> Error {
        let Binding { interface, axes, .. } = self.binding;
        let extents = interface.extents(at.param);
        let rank_of = |&extent: &Extent| {
            interface.group_of(extent).map_or(Some(1), |group| self.binding.group_rank(group))
        };
        let needed = extents.iter().filter_map(rank_of).fold(0, usize::saturating_add);
        let is_exact = extents.iter().all(|extent| rank_of(extent).is_some());
        let giver = match at.item {
            0 => extents.iter().find_map(|&extent| axes[interface.group_of(extent)?].source),
            _ => Some(at.source(None)),
        };
        let other = giver.map(Source::item).filter(|other| (other.param, 0) != (at.param, at.item));
        let (found, spelling) = (self.rank_of(at), interface.spell(extents));
        let need = format!("needs rank {needed}{}", if is_exact { "" } else { " or more" });
        let message = match other {
            Some(other) if is_exact && self.shape(other).len() == needed => {
                format!("{found}, but {}", self.rank_of(other))
            }
            Some(other) => {
                format!("{found}, but {need}, as {spelling}, since {}", self.rank_of(other))
            }
            None => format!("{found}, but {need}, as {spelling}"),
        };
        self.shape_error(message, at, other)
    }

    fn broadcast(&self, stretch: Stretch, member: usize) -> Error {
        let group = stretch.group as usize;
        let source_of =
            |stretch: &Stretch| Source { param: stretch.param, axis: Some(stretch.axis) };
        let needed = self.binding.members(group)[member];
        let has_it = |other: &&Stretch| {
            other.group == stretch.group && self.binding.stretched(other)[member] == needed
        };
        let giver = self.binding.stretches.iter().find(has_it).map(source_of);
        let own = source_of(&stretch).member(member);
        let other =
            giver.or(self.binding.axes[group].source).map_or(own, |giver| giver.member(member));
        let [found, given] = [own, other].map(|at| self.size(at.item(), at.axis.map(usize::from)));
        let message = format!("{found}, but {given}; only a size of 1 broadcasts");
        self.shape_error(message, own.item(), Some(other.item()))
    }

    fn choice(&self, param: usize, rank: usize) -> Error {
        let interface = self.binding.interface;
        let (name, axis) = (interface.params[param].name, self.binding.word(param, 0) as i64);
        let ParamKind::Axis(choice) = &interface.params[param].kind else {
            return Error::internal("a parameter is not an axis");
        };
        let reference = Item { param: choice.reference, item: 0 };
        let rule = if rank == 0 {
            "there is no axis to choose".to_owned()
        } else if (-(rank as i64)..rank as i64).contains(&axis) {
            let chosen = interface.spell(&choice.shape[choice.position..=choice.position]);
            let chosen = &chosen[1..chosen.len() - 1];
            format!("that axis cannot be the `{chosen}` of {}", interface.spell(choice.shape))
        } else {
            format!("must be in -{rank}..{rank}")
        };
        let message = format!("`{name}` is {axis}, but {rule}: {}", self.rank_of(reference));
        Error::Argument(Report::new(message).about(name).with_shape(self.shape(reference)))
    }
}
