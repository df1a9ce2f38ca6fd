//! Arguments by name, with attributes as text, and how they are matched to an op's parameters.

use smallvec::SmallVec;

use super::arg::Arg;
use super::interface::{AxisKind, Interface, Param, Passing};
use super::op::{Op, ParamKind};
use super::scalars::{Need, Scalar, ScalarKind, Scalars};
use super::types::Types;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::spelling::check_known;
use crate::tensor::DynTensor;

/// The arguments of a call by name. An input is a [`DynTensor`], or a shape for inference.
#[derive(Clone, Debug)]
pub struct Arguments<Input = DynTensor> {
    given: Vec<(String, Given<Input>)>,
}

#[derive(Clone, Debug)]
enum Given<Input> {
    One(Input),
    List(Vec<Input>),
    Attribute(String),
}

impl<Input> Default for Arguments<Input> {
    fn default() -> Self {
        Self { given: Vec::new() }
    }
}

impl<Input> Arguments<Input> {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor.
    #[must_use]
    pub fn input(self, name: &str, input: impl Into<Input>) -> Self {
        self.with(name, Given::One(input.into()))
    }

    /// Adds a list of tensors.
    #[must_use]
    pub fn list(self, name: &str, items: impl IntoIterator<Item: Into<Input>>) -> Self {
        self.with(name, Given::List(items.into_iter().map(Into::into).collect()))
    }

    /// Adds anything else, spelled as `0.5`, `-1`, `true`, `7,7` or `f16`.
    #[must_use]
    pub fn attribute(self, name: &str, value: impl ToString) -> Self {
        self.with(name, Given::Attribute(value.to_string()))
    }

    /// Replaces each input by `change(name, input)`, as for moving them all to a device.
    ///
    /// # Errors
    /// The first that `change` gives.
    pub fn try_map<To, E>(
        &self,
        mut change: impl FnMut(&str, &Input) -> Result<To, E>,
    ) -> Result<Arguments<To>, E> {
        let given = self.given.iter().map(|(name, given)| {
            let given = match given {
                Given::One(input) => Given::One(change(name, input)?),
                Given::List(items) => Given::List(
                    items.iter().map(|item| change(name, item)).collect::<Result<_, E>>()?,
                ),
                Given::Attribute(text) => Given::Attribute(text.clone()),
            };
            Ok((name.clone(), given))
        });
        Ok(Arguments { given: given.collect::<Result<_, E>>()? })
    }

    /// Each tensor with its parameter's name, in the order given; a list gives each of its items.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Input)> {
        self.given.iter().flat_map(|(name, given)| {
            let items = match given {
                Given::One(input) => std::slice::from_ref(input),
                Given::List(items) => items,
                Given::Attribute(_) => &[],
            };
            items.iter().map(move |item| (name.as_str(), item))
        })
    }

    fn with(mut self, name: &str, given: Given<Input>) -> Self {
        self.given.push((name.to_owned(), given));
        self
    }

    fn check_names(&self, op: &Op) -> Result<()> {
        let params = op.params();
        for (turn, (name, given)) in self.given.iter().enumerate() {
            if self.given[..turn].iter().any(|(earlier, _)| earlier == name) {
                return Err(refusal(name, format!("`{name}` is given twice")));
            }
            let is_attribute = matches!(given, Given::Attribute(_));
            let alike = params
                .iter()
                .filter(|it| matches!(it.kind, ParamKind::Tensor { .. }) != is_attribute);
            let known: Vec<_> = alike.map(|param| param.name.as_str()).collect();
            check_known(op, if is_attribute { "attribute" } else { "input" }, name, &known)?;
        }
        Ok(())
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.given.iter().find_map(|(own, given)| match given {
            Given::Attribute(text) if own == name => Some(text.trim()),
            _ => None,
        })
    }

    fn take_items(&mut self, name: &str, passing: Passing) -> Result<Vec<Input>> {
        let position = self.given.iter().position(|(own, _)| own == name);
        match (position.map(|position| self.given.swap_remove(position).1), passing) {
            (Some(Given::List(items)), Passing::List(_)) => Ok(items),
            (Some(_), Passing::List(_)) => {
                Err(refusal(name, format!("`{name}` is a list, but one tensor was given")))
            }
            (Some(Given::One(input)), _) => Ok(vec![input]),
            (Some(_), _) => {
                Err(refusal(name, format!("`{name}` is one tensor, but a list was given")))
            }
            (None, Passing::Optional) => Ok(Vec::new()),
            (None, _) => Err(refusal(name, format!("the input `{name}` is missing"))),
        }
    }
}

fn refusal(name: &str, message: String) -> Error {
    Error::Argument(Report::new(message).about(name))
}

/// Arguments in the op's order, with their types settled and their text read.
pub(crate) struct Parsed<Input> {
    /// The items of each tensor parameter.
    pub(crate) inputs: Vec<Vec<Input>>,
    pub(crate) dtypes: Vec<DType>,
    pub(crate) ranks: Vec<(usize, usize)>,
    pub(crate) scalars: Scalars,
}

impl<Input> Parsed<Input> {
    pub(crate) fn new(
        op: &Op,
        mut arguments: Arguments<Input>,
        dtype_of: fn(&Input) -> Option<DType>,
    ) -> Result<Self> {
        let interface = op.interface();
        arguments.check_names(op)?;
        let mut types = Types::new(interface);
        for (position, param) in interface.type_params.iter().enumerate() {
            let name = param.name.to_lowercase();
            let is_taken = interface.params.iter().any(|param| param.name == name);
            if let Some(text) = arguments.text(&name).filter(|_| !is_taken) {
                types.fix_by_attribute(position, name.clone(), text)?;
            }
        }
        let mut inputs = Vec::new();
        for (param, tensor) in interface.tensors() {
            let items = arguments.take_items(interface.params[param].name, tensor.passing)?;
            for (item, dtype) in items.iter().filter_map(dtype_of).enumerate() {
                types.fix(tensor.ty, dtype, interface.item_name(param, item))?;
            }
            inputs.push(items);
        }
        let has_data = inputs.iter().flatten().all(|input| dtype_of(input).is_some());
        let dtypes = types.settle(has_data)?;

        let scalars = Scalars::read(interface, &dtypes, |position, need| {
            let param = &interface.params[position];
            parse_attribute(param, need, arguments.text(param.name))
        })?;
        let mut ranks = Vec::new();
        for (axis, spec) in interface.axes.iter().enumerate() {
            let name = spec.name.to_lowercase();
            if let Some(text) = arguments.text(&name).filter(|_| spec.kind == AxisKind::Rank) {
                ranks.push((axis, text.parse().map_err(|_| misspelt(&name, text, "a rank"))?));
            }
        }
        Ok(Self { inputs, dtypes, ranks, scalars })
    }
}

impl Parsed<DynTensor> {
    pub(crate) fn args(&mut self, interface: &Interface) -> SmallVec<[Arg<'_>; 12]> {
        let tensors = self.inputs.iter_mut().zip(interface.tensors());
        self.scalars.args(tensors.map(|(items, (_, tensor))| match tensor.passing {
            Passing::Mutable => Arg::Mutable(&mut items[0]),
            _ => Arg::Tensors(items),
        }))
    }
}

fn parse_attribute(param: &Param, need: Need, text: Option<&str>) -> Result<Vec<Scalar>> {
    let parse = |text: &str| match need.kind {
        ScalarKind::Usize => text.parse().ok().map(Scalar::Usize),
        ScalarKind::Bool => text.parse::<bool>().ok().map(|flag| Scalar::Int(flag.into())),
        ScalarKind::Float => text.parse().ok().map(Scalar::Float),
        ScalarKind::Int => text.parse().ok().map(Scalar::Int),
    };
    let words = || match need.length {
        Some(length) => {
            format!("{length} values with commas between them, each {}", need.kind.noun())
        }
        None => need.kind.noun().to_owned(),
    };
    let text = text.ok_or_else(|| missing(param.name, &words()))?;
    let values: Option<Vec<_>> = text.split(',').map(|part| parse(part.trim())).collect();
    let values = values.filter(|values| values.len() == need.length.unwrap_or(1));
    values.ok_or_else(|| misspelt(param.name, text, &words()))
}

pub(super) fn missing(name: &str, need: &str) -> Error {
    refusal(name, format!("the attribute `{name}` is missing; it is {need}"))
}

pub(super) fn misspelt(name: &str, text: &str, need: &str) -> Error {
    refusal(name, format!("the attribute `{name}` is `{text}`, but must be {need}"))
}
