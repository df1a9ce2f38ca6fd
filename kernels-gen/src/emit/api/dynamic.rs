//! Prints the op's entry for each choice of element types, and the table that finds one at run time.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{Api, dtype_value, option, private, rust_type};
use crate::ir::{DType, Ty};
use crate::signature::Bound;

impl Api<'_> {
    pub(super) fn entry(&self) -> TokenStream {
        let (private, types, bounded) = (private(), self.type_names(), self.bounded_types());
        let direction = |steps: TokenStream, kernels: TokenStream| {
            quote!(#private::interface::Direction {
                steps: implementation::#steps,
                cpu_kernels: implementation::Kernels::<#(#types),*>::#kernels,
            })
        };
        let forward = direction(quote!(forward_steps), quote!(FORWARD));
        let mut backward = option(None::<TokenStream>);
        if self.has_backward {
            let signature = self.signature;
            let inputs =
                signature.tensors().filter(|(at, _)| self.differentiable_inputs.contains(at));
            let inputs = self.any_float(inputs.map(|(_, tensor)| tensor.ty));
            let outputs = self
                .any_float(self.differentiable_outputs.iter().map(|&at| signature.outputs[at].ty));
            let present = option(Some(direction(quote!(backward_steps), quote!(BACKWARD))));
            // Only the kernels that the constant's value points to are compiled.
            backward = quote!(if (#inputs) && (#outputs) { #present } else { #backward });
        }
        quote! {
            #[doc(hidden)]
            pub struct Instance<#(#types),*>(::core::marker::PhantomData<(#(#types,)*)>);

            impl<#(#bounded),*> self::Instance<#(#types),*> {
                pub const ENTRY: &'static #private::interface::Entry = &#private::interface::Entry {
                    interface: &INTERFACE,
                    dtypes: &[#(<#types as ::opsmith::Element>::DTYPE),*],
                    sizes: implementation::sizes,
                    forward: #forward,
                    backward: #backward,
                };
            }
        }
    }

    fn any_float(&self, types: impl Iterator<Item = Ty>) -> TokenStream {
        let types = types.map(|ty| self.element_type(ty));
        quote!(false #(|| <#types as ::opsmith::Element>::DTYPE.is_float())*)
    }

    /// One function for each type parameter, so that the text does not grow with their combinations.
    pub(super) fn dynamic(&self) -> TokenStream {
        let (private, types, bounded) = (private(), self.type_names(), self.bounded_types());
        let name = |settled: usize| format_ident!("entry_after_{settled}");
        let finders = (0..=types.len()).map(|settled| {
            let (own, next, earlier) = (name(settled), name(settled + 1), &types[..settled]);
            let body = match self.signature.type_params.get(settled) {
                None => option(Some(quote!(self::Instance::<#(#types),*>::ENTRY))),
                Some(param) => {
                    let arms = allowed(param.bound).map(|dtype| {
                        let (value, ty) = (dtype_value(dtype), rust_type(dtype));
                        let bit = 8 * settled + dtype as usize;
                        // What a constant condition leaves out is not compiled.
                        quote! {
                            #value => if const { __MASK >> #bit & 1 == 1 } {
                                #next::<__MASK, #(#earlier,)* #ty>(_dtypes)
                            } else {
                                ::core::option::Option::None
                            },
                        }
                    });
                    quote!(match _dtypes[#settled] { #(#arms)* _ => ::core::option::Option::None })
                }
            };
            let bounded = &bounded[..settled];
            quote! {
                #[inline]
                fn #own<const __MASK: u128, #(#bounded),*>(
                    _dtypes: &[::opsmith::DType],
                ) -> ::core::option::Option<&'static #private::interface::Entry> {
                    #body
                }
            }
        });
        quote! {
            /// The op with its arguments by name. Using this compiles it for every element type that it allows.
            #[inline]
            #[must_use]
            pub fn dynamic() -> ::opsmith::DynOp {
                narrowed::<{ u128::MAX }>()
            }

            /// Likewise, for some types: the mask has a byte for each type parameter, and a bit in it for each type.
            #[doc(hidden)]
            #[inline]
            pub fn narrowed<const __MASK: u128>() -> ::opsmith::DynOp {
                #(#finders)*
                #private::dynamic(&OP, entry_after_0::<__MASK>)
            }
        }
    }
}

fn allowed(bound: Bound) -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(move |&dtype| match bound {
        Bound::Float => dtype.is_float(),
        Bound::Num => dtype != DType::Bool,
        Bound::Element => true,
    })
}
