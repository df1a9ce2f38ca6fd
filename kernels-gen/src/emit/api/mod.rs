//! Prints what a user calls: an op's typed function, and the module of the same name.
//!
//! The functions only erase types and hand their arguments to the runtime, beside a constant
//! description of the op. Whatever names a kernel is generic or `#[inline]`, so an op that a
//! program does not call is never compiled.

mod dynamic;
mod functions;
mod interface;
mod portable;
mod ranks;
#[cfg(test)]
mod tests;
mod typed_call;

use std::collections::BTreeSet;

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};

use crate::compile::Compiled;
use crate::ir::{DType, Fault, Ty};
use crate::maps::Map;
use crate::signature::{Bound, Signature};
use ranks::Ranks;
pub use typed_call::{TypedCall, typed_call};

/// The op's module, which also gets `extra_module_items`.
///
/// `implementation` holds the host code and the kernels, and becomes a private module.
pub fn module(
    compiled: &Compiled,
    implementation: TokenStream,
    extra_module_items: TokenStream,
) -> TokenStream {
    let api = Api {
        signature: &compiled.signature,
        ranks: Ranks::new(&compiled.signature),
        faults: &compiled.faults,
        differentiable_inputs: &compiled.differentiable_inputs,
        differentiable_outputs: &compiled.differentiable_outputs,
        inputs_read_by_backward: &compiled.inputs_read_by_backward,
        has_backward: compiled.has_backward(),
        map: compiled.map,
        ir_text: &compiled.ir_text,
        plan_text: &compiled.plan_text,
        portable: portable::print(compiled),
    };
    api.print(implementation, extra_module_items)
}

/// The typed function. It needs only the signature, and its body is what `wrap` makes of the usual one.
pub fn function(
    signature: &Signature,
    wrap: impl FnOnce(TokenStream) -> TokenStream,
) -> TokenStream {
    Api::of_signature(signature).call(wrap)
}

/// A [`module`] of the same types that does nothing. Beside a compile error, it keeps callers from adding theirs.
pub fn stub(signature: &Signature, extra_module_items: TokenStream) -> TokenStream {
    let inputs = signature.tensors().filter(|(_, it)| signature.may_be_float(it.ty) && !it.no_grad);
    let outputs =
        signature.outputs.iter().enumerate().filter(|(_, it)| signature.may_be_float(it.ty));
    let inputs: BTreeSet<_> = inputs.map(|(position, _)| position).collect();
    let outputs: BTreeSet<_> = outputs.map(|(position, _)| position).collect();
    let api = Api {
        differentiable_inputs: &inputs,
        differentiable_outputs: &outputs,
        has_backward: !inputs.is_empty() && !outputs.is_empty(),
        ..Api::of_signature(signature)
    };
    let (private, types) = (private(), api.type_names());
    let implementation = quote! {
        pub fn sizes(_: &mut #private::Frame<'_>) -> ::opsmith::Result<()> {
            ::core::unreachable!()
        }
        pub use self::{sizes as bounds, sizes as forward_steps, sizes as backward_steps};
        pub struct Kernels<#(#types),*>(::core::marker::PhantomData<(#(#types,)*)>);
        impl<#(#types),*> self::Kernels<#(#types),*> {
            pub const FORWARD: &'static [#private::simd::CpuKernel] = &[];
            pub const BACKWARD: &'static [#private::simd::CpuKernel] = &[];
        }
        pub const CUDA: &[#private::CudaKernel] = &[];
    };
    api.print(implementation, extra_module_items)
}

/// What the printers need of an op, compiled or not.
struct Api<'a> {
    signature: &'a Signature,
    ranks: Ranks,
    faults: &'a [(Fault, Vec<Ty>)],
    differentiable_inputs: &'a BTreeSet<usize>,
    differentiable_outputs: &'a BTreeSet<usize>,
    inputs_read_by_backward: &'a BTreeSet<usize>,
    has_backward: bool,
    map: Option<Map>,
    ir_text: &'a str,
    plan_text: &'a str,
    portable: TokenStream,
}

impl<'a> Api<'a> {
    /// Enough to print the typed function.
    fn of_signature(signature: &'a Signature) -> Self {
        static NONE: BTreeSet<usize> = BTreeSet::new();
        Self {
            signature,
            ranks: Ranks::new(signature),
            faults: &[],
            differentiable_inputs: &NONE,
            differentiable_outputs: &NONE,
            inputs_read_by_backward: &NONE,
            has_backward: false,
            map: None,
            ir_text: "",
            plan_text: "",
            portable: portable::none(),
        }
    }

    fn print(&self, implementation: TokenStream, extra_module_items: TokenStream) -> TokenStream {
        let Signature { name, visibility, .. } = self.signature;
        let module_doc =
            format!("The op `{name}` without a tape, its shape rule and its description.");
        let (forward, backward, infer) = (self.forward(), self.backward(), self.infer());
        let (interface, entry, dynamic) = (self.interface(), self.entry(), self.dynamic());
        let description = self.description(&implementation.to_string());
        quote! {
            #[doc = #module_doc]
            #[allow(dead_code, unreachable_pub, unused_imports, non_snake_case)]
            #[allow(clippy::all, clippy::pedantic, clippy::nursery)]
            #visibility mod #name {
                #forward
                #backward
                #infer
                #description
                #dynamic
                #entry
                #interface
                mod implementation {
                    #implementation
                }
                #extra_module_items
            }
        }
    }

    fn description(&self, rust: &str) -> TokenStream {
        let (private, docs, text) = (private(), self.docs(), &self.signature.text);
        let (ir, plan, portable) = (self.ir_text, self.plan_text, &self.portable);
        quote! {
            /// The op's description, for tools. Reading it compiles no kernel.
            pub const OP: ::opsmith::Op = #private::Description {
                rule: &SHAPE_RULE,
                docs: #docs,
                signature: #text,
                ir: #ir,
                plan: #plan,
                rust: #rust,
                cuda: implementation::CUDA,
                portable: #portable,
            }
            .into_op();

            const SHAPE_RULE: #private::interface::ShapeRule = #private::interface::ShapeRule {
                interface: &INTERFACE,
                sizes: implementation::sizes,
                bounds: implementation::bounds,
            };
        }
    }

    /// The author's doc comment, as plain text.
    fn docs(&self) -> String {
        let line =
            |attribute: &syn::Attribute| match &attribute.meta.require_name_value().ok()?.value {
                syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. })
                    if attribute.path().is_ident("doc") =>
                {
                    let text = text.value();
                    Some(text.strip_prefix(' ').unwrap_or(&text).to_owned())
                }
                _ => None,
            };
        self.signature.attributes.iter().filter_map(line).collect::<Vec<_>>().join("\n")
    }

    fn type_names(&self) -> Vec<&syn::Ident> {
        self.signature.type_params.iter().map(|param| &param.name).collect()
    }

    /// `T: Float`, for each type parameter.
    fn bounded_types(&self) -> Vec<TokenStream> {
        let bounded = self.signature.type_params.iter().map(|param| {
            let (name, bound) = (&param.name, format_ident!("{}", bound_name(param.bound)));
            quote!(#name: ::opsmith::#bound)
        });
        bounded.collect()
    }

    fn element_type(&self, ty: Ty) -> TokenStream {
        match ty {
            Ty::Param(position) => self.signature.type_params[position].name.to_token_stream(),
            Ty::Fixed(dtype) => rust_type(dtype),
        }
    }
}

fn private() -> TokenStream {
    quote!(::opsmith::__private)
}

fn bound_name(bound: Bound) -> &'static str {
    match bound {
        Bound::Float => "Float",
        Bound::Num => "Num",
        Bound::Element => "Element",
    }
}

fn rust_type(dtype: DType) -> TokenStream {
    let name = format_ident!("{}", dtype.name());
    match dtype {
        DType::F16 | DType::BF16 => quote!(::opsmith::#name),
        _ => quote!(#name),
    }
}

fn dtype_value(dtype: DType) -> TokenStream {
    let variant = format_ident!("{}", format!("{dtype:?}"));
    quote!(::opsmith::DType::#variant)
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
