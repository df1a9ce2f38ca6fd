//! The messages for checks that fail in an op's body. They need only the binding, so they can wait.

use super::binding::Binding;
use super::interface::{Fault, Place, TypeRef};
use super::mismatch::{Item, describe_size};
use crate::element::DType;
use crate::error::{Error, Report};

impl Binding {
    /// The error for the op's fault of this number, with the op and the caller's line.
    #[cold]
    pub(crate) fn fault(&self, number: usize, values: &[u64]) -> Error {
        let value = |position: usize| values.get(position).map(|&word| word as i64);
        let error = match self.interface.faults.get(number) {
            Some(Fault::Index(place)) => {
                let (index, size) = (value(0).unwrap_or(0), value(1).unwrap_or(0));
                let report = self.report_at(place, value(2), false, |place| {
                    format!("index {index} is outside {place}, whose size is {size}")
                });
                Error::Index { index, size: size.max(0) as usize, report }
            }
            Some(Fault::Empty { place, lacks }) => {
                let outcome = match lacks {
                    Some(lacks) => format!("so it has no {lacks}"),
                    None => "but must have an element".to_owned(),
                };
                let place = place.as_ref().unwrap_or(&Place::Described("a range"));
                Error::Empty(
                    self.report_at(place, None, true, |place| {
                        format!("{place} is empty, {outcome}")
                    }),
                )
            }
            Some(Fault::Require { parts, values: types }) => {
                let mut quoted = types.iter().zip(values).map(|(&ty, &word)| self.quote(ty, word));
                let parts =
                    parts.iter().map(|part| format!("{part}{}", quoted.next().unwrap_or_default()));
                Error::Argument(Report::new(parts.collect::<String>()))
            }
            Some(Fault::DivisionByZero) => {
                Error::Arithmetic(Report::new("integer division by zero"))
            }
            Some(Fault::Size { formula }) => self.bad_size(formula, value(0).unwrap_or(i64::MIN)),
            None => Error::internal(format_args!("there is no fault {number}")),
        };
        error.at(self.site)
    }

    /// A size that is negative, or `i64::MIN` for one that overflowed.
    #[cold]
    pub(super) fn bad_size(&self, formula: &str, size: i64) -> Error {
        let problem = match size {
            i64::MIN => "overflows or divides by zero".to_owned(),
            _ => format!("is {size}, but a size cannot be negative"),
        };
        Error::Shape(self.with_inputs(format!("the size `{formula}` {problem}")))
    }

    /// An axis that is bound, and that the body finds to have another size.
    #[cold]
    pub(super) fn wrong_size(&self, axis: usize, size: usize, reason: &str) -> Error {
        let name = self.interface.axes[axis].name;
        let need = format!("`{name}` must be {size}{reason}");
        let Some(source) = self.axes[axis].source else {
            return Error::Shape(self.with_inputs(format!("{need}, but is {}", self.size(axis))));
        };
        let at = Item { param: source.param.into(), item: 0 };
        let shape = if self.items(at.param) > 0 {
            self.input_shape(at.param, 0)
        } else {
            Default::default()
        };
        let found = match source.axis.map(usize::from) {
            Some(_) if self.interface.is_group(axis) => {
                let name = self.interface.quoted(at.param, 0);
                format!("it has {} elements in {name}, shape {shape:?}", self.size(axis))
            }
            axis => describe_size(self, at, axis, &shape),
        };
        let report = Report::new(format!("{need}, but {found}"));
        Error::Shape(report.about(self.interface.item_name(at.param, 0)).with_shape(&shape))
    }

    /// For a fault that no one argument causes, the message lists them all.
    pub(super) fn with_inputs(&self, problem: String) -> Report {
        let given = self.interface.tensors().filter(|&(param, _)| self.items(param) > 0);
        let shapes: Vec<_> = given.map(|(param, _)| (param, self.input_shape(param, 0))).collect();
        let mut message = problem;
        for (turn, (param, shape)) in shapes.iter().enumerate() {
            let lead = if turn == 0 { "; " } else { ", " };
            message += &format!("{lead}{} has shape {shape:?}", self.interface.quoted(*param, 0));
        }
        shapes.iter().fold(Report::new(message), |report, (_, shape)| report.with_shape(shape))
    }

    /// Words a place in the caller's terms. In a group it is `member`, or else the first empty one.
    fn report_at(
        &self,
        place: &Place,
        member: Option<i64>,
        quote_shape: bool,
        message: impl FnOnce(&str) -> String,
    ) -> Report {
        let (param, position) = match *place {
            Place::Described(words) => return Report::new(message(words)),
            Place::Param { param, position } => (param, position),
        };
        let (name, shape) = (self.interface.params[param].name, self.input_shape(param, 0));
        let [start, end] =
            [position, position + 1].map(|extents| self.leading_shape(param, 0, extents).len());
        let member = match member {
            Some(member) if end - start > 1 => Some(start + member as usize),
            _ if end - start == 1 => Some(start),
            _ => (start..end).find(|&axis| shape[axis] == 0),
        };
        let axes =
            member.map_or_else(|| format!("axes {start}..{end}"), |axis| format!("axis {axis}"));
        if self.interface.is_list(param) {
            return Report::new(message(&format!("{axes} of an item of `{name}`"))).about(name);
        }
        let quoted = if quote_shape { format!(", shape {shape:?},") } else { String::new() };
        Report::new(message(&format!("{axes} of `{name}`{quoted}"))).about(name).with_shape(&shape)
    }

    fn quote(&self, ty: TypeRef, word: u64) -> String {
        let (wide, narrow) = (f64::from_bits(word), f64::from_bits(word) as f32);
        match self.dtype(ty).compute() {
            DType::Bool => (word != 0).to_string(),
            // Widened, the f32 nearest to 0.1 would print with 17 digits.
            DType::F32 if f64::from(narrow) == wide => format!("{narrow:?}"),
            DType::F32 | DType::F64 => format!("{wide:?}"),
            _ => (word as i64).to_string(),
        }
    }
}
