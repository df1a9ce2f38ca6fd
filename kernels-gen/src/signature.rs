//! What an op takes and returns. The checker makes it; the IR and the emitters refer to it by position.

use crate::ir::{AxisId, Extent, Ty};

/// An op's interface.
#[derive(Clone)]
pub struct Signature {
    pub name: syn::Ident,
    pub visibility: syn::Visibility,
    /// Doc comments and other attributes to repeat on the typed function.
    pub attributes: Vec<syn::Attribute>,
    /// The signature on one line, as the author spelled it.
    pub text: String,
    pub type_params: Vec<TypeParam>,
    /// Every axis of the op, also those that its body or a callee defines. Indexed by [`AxisId`].
    pub axes: Vec<Axis>,
    pub params: Vec<Param>,
    /// The returned tensors, then the new value of each `&mut` parameter.
    pub outputs: Vec<Output>,
    /// Whether the results come back as a tuple, even of one.
    pub returns_tuple: bool,
}

#[derive(Clone, Debug)]
pub struct TypeParam {
    pub name: syn::Ident,
    pub bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Float,
    Num,
    Element,
}

#[derive(Clone, Debug)]
pub struct Axis {
    /// `N`, or the formula `2 * H + pad` of an axis that has no name.
    pub name: String,
    pub kind: AxisKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisKind {
    /// One axis, whose size an input or a `Bind` gives.
    Single,
    /// `[G]`, or `[G; R]` with the axis `R`. Its size is the product of its members'.
    Group { rank: Option<AxisId> },
    /// The `R` of `[G; R]`: a const parameter of the typed call, and an axis of that size.
    Rank,
    /// `Each<H>` in the list parameter at this position. It has a size for each item.
    Each { list: usize },
    /// One axis that only the data settles: `filter` defines it, or it is computed from such an axis.
    DataDependent,
}

#[derive(Clone, Debug)]
pub struct Param {
    pub name: syn::Ident,
    pub kind: ParamKind,
}

#[derive(Clone, Debug)]
pub enum ParamKind {
    Tensor(TensorParam),
    /// A run-time scalar, or an array of `length` of them.
    Scalar {
        ty: ScalarType,
        length: Option<usize>,
    },
    /// `Axis<D>`: the caller picks which axis of the tensors is `D`.
    Axis(AxisId),
}

#[derive(Clone, Debug)]
pub struct TensorParam {
    pub ty: Ty,
    /// Without the list's own axis.
    pub shape: Vec<Extent>,
    pub passing: Passing,
    pub no_grad: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Plain,
    Optional,
    /// A list, whose length is this axis.
    List(AxisId),
    Mutable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarType {
    /// An `i64` in the body.
    Usize,
    Element(Ty),
}

#[derive(Clone, Debug)]
pub struct Output {
    pub ty: Ty,
    pub shape: Vec<Extent>,
    /// The `&mut` parameter that takes this value, in place of its being returned.
    pub updates: Option<usize>,
}

impl Signature {
    pub fn axis(&self, axis: AxisId) -> &Axis {
        &self.axes[axis.index()]
    }

    /// The parameter at this position, if it is a tensor.
    pub fn tensor(&self, param: usize) -> Option<&TensorParam> {
        match &self.params.get(param)?.kind {
            ParamKind::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The tensor parameters, with their positions among all parameters.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, &TensorParam)> {
        (0..self.params.len()).filter_map(|param| Some((param, self.tensor(param)?)))
    }

    /// Whether `ty` is a float in some call.
    pub fn may_be_float(&self, ty: Ty) -> bool {
        match ty {
            Ty::Fixed(dtype) => dtype.is_float(),
            Ty::Param(_) => true,
        }
    }

    /// Whether `ty` is a float in every call.
    pub fn is_float(&self, ty: Ty) -> bool {
        match ty {
            Ty::Fixed(dtype) => dtype.is_float(),
            Ty::Param(position) => self.type_params[position].bound == Bound::Float,
        }
    }
}
