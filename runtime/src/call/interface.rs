//! An op's interface as constant data, which the macro prints and each call is bound against.

#![allow(missing_docs)]

use super::frame::Frame;
use crate::element::DType;
use crate::error::Result;
use crate::simd::CpuKernel;

/// Parameters, axes, type parameters and outputs are named by their positions here.
#[derive(Debug)]
pub struct Interface {
    pub name: &'static str,
    pub type_params: &'static [TypeParam],
    pub axes: &'static [Axis],
    pub params: &'static [Param],
    /// The returned tensors, then the new value of each `&mut` parameter.
    pub outputs: &'static [Output],
    pub faults: &'static [Fault],
    pub map: Option<Map>,
}

/// The op folds its `input` along the axis that `choice` picks, at each position of the others by itself.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    pub input: usize,
    pub choice: usize,
    /// Whether the outputs lack that axis. Otherwise they have the input's shape.
    pub reduces: bool,
}

#[derive(Debug)]
pub struct TypeParam {
    pub name: &'static str,
    pub allowed: &'static [DType],
}

impl TypeParam {
    pub const FLOAT: &[DType] = Self::ELEMENT.split_at(4).0;
    pub const NUM: &[DType] = Self::ELEMENT.split_at(7).0;
    pub const ELEMENT: &[DType] = DType::ALL;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeRef {
    Fixed(DType),
    Param(usize),
}

#[derive(Debug)]
pub struct Axis {
    pub name: &'static str,
    pub kind: AxisKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisKind {
    Single,
    /// Any number of axes, or as many as the size of the axis `rank`.
    Group {
        rank: Option<usize>,
    },
    /// The rank of a group.
    Rank,
    /// It has a size for each item of a list.
    Each,
    DataDependent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Literal(usize),
    Axis(usize),
    Broadcast(usize),
}

#[derive(Debug)]
pub struct Param {
    pub name: &'static str,
    /// Its position among a call's arguments, where an array of scalars takes one for each element.
    pub argument: usize,
    pub kind: ParamKind,
}

#[derive(Debug)]
pub enum ParamKind {
    Tensor(TensorParam),
    /// `ty` is absent for `usize`, and `length` unless it is an array.
    Scalar {
        ty: Option<TypeRef>,
        length: Option<usize>,
    },
    Axis(AxisChoice),
}

#[derive(Debug)]
pub struct TensorParam {
    pub ty: TypeRef,
    /// Without a list's own axis.
    pub shape: &'static [Extent],
    pub passing: Passing,
    /// Whether it has a gradient, in a call where it is a float.
    pub differentiable: bool,
    pub no_grad: bool,
    pub read_by_backward: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Plain,
    Optional,
    /// A list, whose length is this axis.
    List(usize),
    Mutable,
}

/// `Axis<D>`: the caller says which of the axes that `shape` stands for is the extent at `position`.
#[derive(Debug)]
pub struct AxisChoice {
    pub shape: &'static [Extent],
    pub position: usize,
    /// The input whose rank, plus `more`, is that of `shape`.
    pub reference: usize,
    pub more: isize,
}

#[derive(Debug)]
pub struct Output {
    pub ty: TypeRef,
    pub shape: &'static [Extent],
    /// The `&mut` parameter that takes this value.
    pub updates: Option<usize>,
    pub differentiable: bool,
}

/// A way in which a body refuses a call, and the values that come with it.
#[derive(Debug)]
pub enum Fault {
    /// The index, the axis's size and, inside a group, which member it is.
    Index(Place),
    /// None. `lacks` is "maximum", "minimum" or "mean". A run-time range has no place.
    Empty { place: Option<Place>, lacks: Option<&'static str> },
    /// One between each two parts: the bits of an `f64` if its type is a float, else an `i64`.
    Require { parts: &'static [&'static str], values: &'static [TypeRef] },
    /// None.
    DivisionByZero,
    /// The size, which is negative, or `i64::MIN` if it overflowed.
    Size { formula: &'static str },
}

#[derive(Debug)]
pub enum Place {
    /// The extent at `position` in the shape of a parameter.
    Param {
        param: usize,
        position: usize,
    },
    Described(&'static str),
}

/// Generated host code.
pub type Steps = fn(&mut Frame<'_>) -> Result<()>;

/// What shape inference needs. It names no kernel.
#[derive(Debug)]
pub struct ShapeRule {
    pub interface: &'static Interface,
    pub sizes: Steps,
    pub bounds: Steps,
}

/// What another framework must know to carry a call from its forward to its backward.
#[derive(Debug)]
pub struct Portable {
    /// The formula of each computed axis, in the JSON of a bundle's manifest.
    pub sizes: &'static [(usize, &'static str)],
    /// That of the upper bound of each axis that counts data.
    pub bounds: &'static [(usize, &'static str)],
    pub saved: &'static [SavedBuffer],
    /// The axes that only the forward's steps bind.
    pub late_axes: &'static [usize],
    /// Whether those steps make checks.
    pub checks_data: bool,
}

impl Portable {
    pub const NONE: Self =
        Self { sizes: &[], bounds: &[], saved: &[], late_axes: &[], checks_data: false };
}

/// A buffer that the forward hands to the backward.
#[derive(Debug)]
pub struct SavedBuffer {
    pub name: &'static str,
    /// That of its slot.
    pub number: usize,
    pub ty: TypeRef,
    /// Absent if only the steps know it.
    pub shape: Option<&'static [Extent]>,
}

/// An op at one choice of its type parameters.
pub struct Entry {
    pub interface: &'static Interface,
    pub dtypes: &'static [DType],
    pub sizes: Steps,
    pub forward: Direction,
    /// Absent if no gradient flows at these types.
    pub backward: Option<Direction>,
}

#[derive(Clone, Copy)]
pub struct Direction {
    pub steps: Steps,
    pub cpu_kernels: &'static [CpuKernel],
}

impl Interface {
    /// The tensor parameters, with their positions.
    #[inline]
    pub fn tensors(&self) -> impl Iterator<Item = (usize, &'static TensorParam)> + use<> {
        let params = self.params.iter().enumerate();
        params.filter_map(|(position, param)| Some((position, param.tensor()?)))
    }

    /// Whether a gradient flows from some output to some input at these types.
    pub(crate) fn has_gradients_at(&self, dtypes: &[DType]) -> bool {
        self.tensors().any(|(_, it)| it.differentiable && it.ty.resolve(dtypes).is_float())
            && self.outputs.iter().any(|it| it.differentiable && it.ty.resolve(dtypes).is_float())
    }

    #[inline]
    pub(super) fn is_group(&self, axis: usize) -> bool {
        matches!(self.axes[axis].kind, AxisKind::Group { .. })
    }

    /// The group that an extent stands for, whole or broadcast.
    #[inline]
    pub(super) fn group_of(&self, extent: Extent) -> Option<usize> {
        match extent {
            Extent::Axis(axis) | Extent::Broadcast(axis) if self.is_group(axis) => Some(axis),
            _ => None,
        }
    }

    /// The extents of a parameter, which has none unless it is a tensor.
    #[inline]
    pub(super) fn extents(&self, param: usize) -> &'static [Extent] {
        self.params[param].tensor().map_or(&[], |tensor| tensor.shape)
    }

    pub(super) fn is_list(&self, param: usize) -> bool {
        self.params[param].tensor().is_some_and(|tensor| matches!(tensor.passing, Passing::List(_)))
    }

    pub(super) fn is_mutable(&self, param: usize) -> bool {
        self.params[param].tensor().is_some_and(|tensor| tensor.passing == Passing::Mutable)
    }

    /// `x`, or `xs[3]`.
    pub(crate) fn item_name(&self, param: usize, item: usize) -> String {
        let name = self.params[param].name;
        if self.is_list(param) { format!("{name}[{item}]") } else { name.to_owned() }
    }

    /// The same, as a sentence quotes it.
    pub(super) fn quoted(&self, param: usize, item: usize) -> String {
        let name = self.item_name(param, item);
        if self.is_list(param) { name } else { format!("`{name}`") }
    }

    /// Extents as a signature spells them: `[[B], D, 4]`.
    pub(super) fn spell(&self, extents: &[Extent]) -> String {
        let spell = |&extent| match extent {
            Extent::Literal(size) => size.to_string(),
            Extent::Axis(axis) | Extent::Broadcast(axis) => match self.axes[axis] {
                Axis { name, kind: AxisKind::Group { rank: None } } => format!("[{name}]"),
                Axis { name, kind: AxisKind::Group { rank: Some(rank) } } => {
                    format!("[{name}; {}]", self.axes[rank].name)
                }
                Axis { name, .. } => name.to_owned(),
            },
        };
        format!("[{}]", extents.iter().map(spell).collect::<Vec<_>>().join(", "))
    }
}

impl Param {
    #[inline]
    pub fn tensor(&self) -> Option<&TensorParam> {
        match &self.kind {
            ParamKind::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }
}

impl TypeRef {
    #[inline]
    pub fn resolve(self, dtypes: &[DType]) -> DType {
        match self {
            Self::Fixed(dtype) => dtype,
            Self::Param(position) => dtypes[position],
        }
    }
}
