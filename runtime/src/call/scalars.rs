//! The arguments that are not tensors, in a call by name or from another language.

use smallvec::SmallVec;

use super::arg::Arg;
use super::interface::{Interface, ParamKind};
use crate::element::DType;
use crate::error::Result;

/// For each argument its value, or nothing if it is a tensor parameter's.
pub(crate) struct Scalars(pub(crate) Vec<Option<Scalar>>);

#[derive(Clone, Copy)]
pub(crate) enum Scalar {
    Float(f64),
    /// Also an axis or a `bool`.
    Int(i64),
    Usize(usize),
}

/// What a parameter that is not a tensor takes.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) kind: ScalarKind,
    /// Absent unless it is an array.
    pub(crate) length: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum ScalarKind {
    Usize,
    Bool,
    Float,
    Int,
}

impl ScalarKind {
    /// As a sentence names it.
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Usize => "an integer that is not negative",
            Self::Bool => "true or false",
            Self::Float => "a number",
            Self::Int => "an integer of 64 bits",
        }
    }
}

impl Scalars {
    /// `values` gives those of the parameter at a position, as many as it needs.
    pub(crate) fn read<Values: IntoIterator<Item = Scalar>>(
        interface: &Interface,
        dtypes: &[DType],
        mut values: impl FnMut(usize, Need) -> Result<Values>,
    ) -> Result<Self> {
        let mut scalars = Vec::new();
        for (position, param) in interface.params.iter().enumerate() {
            let (dtype, length) = match param.kind {
                ParamKind::Tensor(_) => {
                    scalars.push(None);
                    continue;
                }
                ParamKind::Axis(_) => (Some(DType::I64), None),
                ParamKind::Scalar { ty, length } => (ty.map(|ty| ty.resolve(dtypes)), length),
            };
            let kind = match dtype {
                None => ScalarKind::Usize,
                Some(DType::Bool) => ScalarKind::Bool,
                Some(dtype) if dtype.is_float() => ScalarKind::Float,
                Some(_) => ScalarKind::Int,
            };
            scalars.extend(values(position, Need { kind, length })?.into_iter().map(Some));
        }
        Ok(Self(scalars))
    }

    /// All the arguments, given one for each tensor parameter.
    pub(crate) fn args<'a>(
        &self,
        mut tensors: impl Iterator<Item = Arg<'a>>,
    ) -> SmallVec<[Arg<'a>; 12]> {
        let arg = |scalar: &Option<Scalar>| match *scalar {
            Some(Scalar::Float(value)) => Some(Arg::Float(value)),
            Some(Scalar::Int(value)) => Some(Arg::Int(value)),
            Some(Scalar::Usize(value)) => Some(Arg::Usize(value)),
            None => tensors.next(),
        };
        self.0.iter().filter_map(arg).collect()
    }
}
