//! Prints the constant that the runtime binds each call against.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;

use super::ranks::group_of;
use super::{Api, bound_name, dtype_value, option, private};
use crate::ir::{AxisId, Extent, Fault, Place, Ty};
use crate::maps::Map;
use crate::signature::{AxisKind, Param, ParamKind, Passing, ScalarType, Signature};

impl Api<'_> {
    pub(super) fn interface(&self) -> TokenStream {
        let (signature, private) = (self.signature, private());
        let name = signature.name.unraw().to_string();
        let type_params = signature.type_params.iter().map(|param| {
            let name = param.name.to_string();
            let allowed = format_ident!("{}", bound_name(param.bound).to_uppercase());
            quote!(TypeParam { name: #name, allowed: TypeParam::#allowed })
        });
        let axes = signature.axes.iter().map(|axis| {
            let (name, kind) = (&axis.name, axis_kind(axis.kind));
            quote!(Axis { name: #name, kind: AxisKind::#kind })
        });
        let mut next_argument = 0;
        let params = signature.params.iter().enumerate().map(|(position, param)| {
            let (name, argument) = (param.name.unraw().to_string(), next_argument);
            next_argument += match param.kind {
                ParamKind::Scalar { length: Some(length), .. } => length,
                _ => 1,
            };
            let kind = self.param_kind(position, param);
            quote!(Param { name: #name, argument: #argument, kind: #kind })
        });
        let outputs = signature.outputs.iter().enumerate().map(|(position, output)| {
            let (ty, shape, updates) = (type_ref(output.ty), extents(&output.shape), option(output.updates));
            let differentiable = self.differentiable_outputs.contains(&position);
            quote!(Output { ty: #ty, shape: #shape, updates: #updates, differentiable: #differentiable })
        });
        let faults = self.faults.iter().map(|(kind, types)| fault(kind, types));
        let map = option(self.map.map(map));
        quote! {
            const INTERFACE: #private::interface::Interface = {
                use #private::interface::*;
                Interface {
                    name: #name,
                    type_params: &[#(#type_params),*],
                    axes: &[#(#axes),*],
                    params: &[#(#params),*],
                    outputs: &[#(#outputs),*],
                    faults: &[#(#faults),*],
                    map: #map,
                }
            };
        }
    }

    fn param_kind(&self, position: usize, param: &Param) -> TokenStream {
        match param.kind {
            ParamKind::Tensor(ref tensor) => {
                let (ty, shape, no_grad) =
                    (type_ref(tensor.ty), extents(&tensor.shape), tensor.no_grad);
                let passing = match tensor.passing {
                    Passing::Plain => quote!(Plain),
                    Passing::Optional => quote!(Optional),
                    Passing::List(AxisId(length)) => quote!(List(#length)),
                    Passing::Mutable => quote!(Mutable),
                };
                let differentiable = self.differentiable_inputs.contains(&position);
                let read_by_backward = self.inputs_read_by_backward.contains(&position);
                quote!(ParamKind::Tensor(TensorParam {
                    ty: #ty,
                    shape: #shape,
                    passing: Passing::#passing,
                    differentiable: #differentiable,
                    no_grad: #no_grad,
                    read_by_backward: #read_by_backward,
                }))
            }
            ParamKind::Scalar { ty, length } => {
                let ty = if let ScalarType::Element(ty) = ty { Some(type_ref(ty)) } else { None };
                let (ty, length) = (option(ty), option(length));
                quote!(ParamKind::Scalar { ty: #ty, length: #length })
            }
            ParamKind::Axis(axis) => axis_choice(self.signature, axis).unwrap_or_else(|| {
                let message = format!(
                    "`{}` chooses the axis `{}`, which must stand in an input's shape, or in an \
                     output's that has the same groups as an input",
                    param.name,
                    self.signature.axis(axis).name
                );
                syn::Error::new(param.name.span(), message).to_compile_error()
            }),
        }
    }
}

/// An `Axis<D>` counts along the first shape that has `D`. If that is an output's, as for a stack,
/// its rank follows from an input with the same groups.
fn axis_choice(signature: &Signature, axis: AxisId) -> Option<TokenStream> {
    let groups = |shape: &[Extent]| {
        let mut groups: Vec<_> = shape.iter().filter_map(|&it| group_of(signature, it)).collect();
        groups.sort();
        groups
    };
    let mut inputs: Vec<_> = signature.tensors().collect();
    inputs.sort_by_key(|(_, tensor)| tensor.passing == Passing::Optional);
    let own = inputs.iter().map(|&(param, tensor)| (&tensor.shape, param, 0));
    let borrowed = signature.outputs.iter().filter_map(|output| {
        let (param, input) =
            inputs.iter().find(|(_, it)| groups(&it.shape) == groups(&output.shape))?;
        Some((&output.shape, *param, output.shape.len() as isize - input.shape.len() as isize))
    });
    own.chain(borrowed).find_map(|(shape, reference, more)| {
        let position = shape.iter().position(|&extent| extent == Extent::Axis(axis))?;
        let shape = extents(shape);
        Some(quote!(ParamKind::Axis(AxisChoice {
            shape: #shape,
            position: #position,
            reference: #reference,
            more: #more,
        })))
    })
}

fn map(Map { input, choice, reduces }: Map) -> TokenStream {
    quote!(Map { input: #input, choice: #choice, reduces: #reduces })
}

fn axis_kind(kind: AxisKind) -> TokenStream {
    match kind {
        AxisKind::Single => quote!(Single),
        AxisKind::Group { rank } => {
            let rank = option(rank.map(AxisId::index));
            quote!(Group { rank: #rank })
        }
        AxisKind::Rank => quote!(Rank),
        AxisKind::Each { .. } => quote!(Each),
        AxisKind::DataDependent => quote!(DataDependent),
    }
}

pub(super) fn extents(shape: &[Extent]) -> TokenStream {
    let extents = shape.iter().map(|&extent| match extent {
        Extent::Literal(size) => {
            let size = size as usize;
            quote!(Extent::Literal(#size))
        }
        Extent::Axis(AxisId(axis)) => quote!(Extent::Axis(#axis)),
        Extent::Broadcast(AxisId(axis)) => quote!(Extent::Broadcast(#axis)),
        Extent::Value(_) => unreachable!("only the scheduler computes extents"),
    });
    quote!(&[#(#extents),*])
}

pub(super) fn type_ref(ty: Ty) -> TokenStream {
    match ty {
        Ty::Fixed(dtype) => {
            let dtype = dtype_value(dtype);
            quote!(TypeRef::Fixed(#dtype))
        }
        Ty::Param(position) => quote!(TypeRef::Param(#position)),
    }
}

fn fault(fault: &Fault, types: &[Ty]) -> TokenStream {
    let place_of = |place: &Place| match place {
        Place::Param { param, position } => {
            quote!(Place::Param { param: #param, position: #position })
        }
        Place::Described(words) => quote!(Place::Described(#words)),
    };
    match fault {
        Fault::Index(place) => {
            let place = place_of(place);
            quote!(Fault::Index(#place))
        }
        Fault::Empty { place, lacks } => {
            let (place, lacks) = (option(place.as_ref().map(place_of)), option(lacks.as_ref()));
            quote!(Fault::Empty { place: #place, lacks: #lacks })
        }
        Fault::Require { parts } => {
            let types = types.iter().map(|&ty| type_ref(ty));
            quote!(Fault::Require { parts: &[#(#parts),*], values: &[#(#types),*] })
        }
        Fault::DivisionByZero => quote!(Fault::DivisionByZero),
        Fault::Size { formula } => quote!(Fault::Size { formula: #formula }),
    }
}
