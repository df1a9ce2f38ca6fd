//! Prints the typed call, `forward`, `backward` and `infer`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

use super::{Api, option, private};
use crate::ir::{AxisId, DType, Extent, Ty};
use crate::signature::{Output, Param, ParamKind, Passing, ScalarType, Signature};

/// Whether a function takes tensors or only their shapes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Tensors,
    Shapes,
}

impl Api<'_> {
    pub(super) fn call(&self, wrap: impl FnOnce(TokenStream) -> TokenStream) -> TokenStream {
        let Signature { name, visibility, attributes, text, .. } = self.signature;
        let mut docs = format!("\n\n# Shapes\n\n```text\n{text}\n```");
        if !self.docs().contains("# Errors") {
            docs += "\n\n# Errors\n\nIf the arguments do not fit these shapes or the op's own checks, \
                     memory runs out or the device fails.";
        }
        // Doc comments start with a space, and rustdoc strips only what all lines share.
        let docs = docs.split('\n').map(|line| format!(" {line}"));
        let (generics, bounds, params) =
            (self.generics(), self.bounds(), self.params(Takes::Tensors));
        let (returned, run) = (self.returned_type(), self.run(quote!(#name), quote!(run)));
        let value = self.returned_value();
        let body = wrap(quote!(#run ::core::result::Result::Ok(#value)));
        quote! {
            #(#attributes)*
            #(#[doc = #docs])*
            #[inline]
            #[track_caller]
            #[allow(dead_code, clippy::too_many_arguments, clippy::type_complexity)]
            #[allow(clippy::fn_params_excessive_bools, clippy::many_single_char_names, clippy::similar_names)]
            #[allow(clippy::used_underscore_binding)]
            #visibility fn #name<#generics>(#params) -> ::opsmith::Result<#returned> #bounds {
                #body
            }
        }
    }

    pub(super) fn forward(&self) -> TokenStream {
        let (generics, bounds, params) =
            (self.generics(), self.bounds(), self.params(Takes::Tensors));
        let (returned, run) = (self.returned_type(), self.run(quote!(self), quote!(forward)));
        let (value, saved, result) = (self.returned_value(), self.saved_type(), local("_result"));
        quote! {
            /// Runs the op without the tape, and also gives what its backward needs.
            ///
            /// # Errors
            ///
            /// As for the op itself.
            #[inline]
            #[track_caller]
            pub fn forward<#generics>(#params) -> ::opsmith::Result<(#returned, #saved)> #bounds {
                #run
                ::core::result::Result::Ok((#value, #result))
            }
        }
    }

    pub(super) fn backward(&self) -> TokenStream {
        if !self.has_backward {
            return TokenStream::new();
        }
        let (signature, private) = (self.signature, private());
        let (mut seed_params, mut seeds) = (Vec::new(), Vec::new());
        for (position, output) in signature.outputs.iter().enumerate() {
            let ty = self.tensor_type(output.ty, &output.shape);
            let erase = quote!(::core::convert::AsRef::as_ref);
            if !self.differentiable_outputs.contains(&position) {
                seeds.push(option(None::<TokenStream>));
            } else if self.differentiable_outputs.len() == 1 {
                seed_params.push(quote!(seed: &#ty));
                seeds.push(option(Some(quote!(#erase(seed)))));
            } else {
                let name = Ident::new(&format!("seed_{position}"), Span::call_site());
                seed_params.push(quote!(#name: ::core::option::Option<&#ty>));
                seeds.push(quote!(#name.map(#erase)));
            }
        }
        let (mut names, mut wanted, mut types, mut values) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let inputs =
            signature.tensors().filter(|(param, _)| self.differentiable_inputs.contains(param));
        for (turn, (param, tensor)) in inputs.enumerate() {
            let ty = self.tensor_type(tensor.ty, &tensor.shape);
            names.push(format!("`{}`", signature.params[param].name));
            wanted.push(quote!((#param, wanted[#turn])));
            if let Passing::List(_) = tensor.passing {
                types.push(quote!(::std::vec::Vec<#ty>));
                values.push(quote!(gradients.list(#param).map(|mut item| #private::take(&mut item)).collect()));
            } else {
                types.push(quote!(::core::option::Option<#ty>));
                values.push(quote!(#private::take_optional(&mut gradients.one(#param))));
            }
        }
        let doc = format!(
            " The gradients of {}, in this order, each if it is `wanted`. A seed is an output's \
             gradient, and a missing one counts as zeros.",
            names.join(", ")
        );
        let (generics, bounds, saved, count) =
            (self.generics(), self.bounds(), self.saved_type(), names.len());
        quote! {
            #[doc = #doc]
            ///
            /// # Errors
            ///
            /// If a seed does not fit its output, memory runs out or the device fails.
            #[inline]
            #[track_caller]
            #[allow(unused_parens)]
            pub fn backward<#generics>(
                saved: &#saved,
                #(#seed_params,)*
                wanted: [bool; #count],
            ) -> ::opsmith::Result<(#(#types),*)> #bounds {
                let mut gradients = #private::backward(saved, &[#(#seeds),*], &[#(#wanted),*])?;
                ::core::result::Result::Ok((#(#values),*))
            }
        }
    }

    pub(super) fn infer(&self) -> TokenStream {
        let consts = self.ranks.stated.iter().map(|(_, name)| quote!(const #name: usize));
        let (params, args, ranks) =
            (self.params(Takes::Shapes), self.args(Takes::Shapes), self.stated_ranks());
        let names: Vec<_> =
            self.returned().map(|(position, _)| local(&format!("shape_{position}"))).collect();
        let returned = self.together(names.iter().map(|_| quote!(::opsmith::InferredShape)));
        let value = self.together(names.iter().map(|name| quote!(#name)));
        quote! {
            /// The shape of each result, from the shapes of the inputs, with no data and no device.
            ///
            /// # Errors
            ///
            /// If a call with these shapes and scalars would be refused before any work.
            #[inline]
            #[track_caller]
            pub fn infer<#(#consts),*>(#params) -> ::opsmith::Result<#returned> {
                let [#(#names),*] = self::SHAPE_RULE.infer(#ranks, &#args)?;
                ::core::result::Result::Ok(#value)
            }
        }
    }

    /// Element types, then stated ranks, then the inputs' ranks.
    pub(super) fn generics(&self) -> TokenStream {
        let (types, ranks) = (self.bounded_types(), &self.ranks.generic);
        let consts = self.ranks.stated.iter().map(|(_, name)| name);
        quote!(#(#types,)* #(const #consts: usize,)* #(#ranks: ::opsmith::Rank,)*)
    }

    pub(super) fn bounds(&self) -> TokenStream {
        let consts = self.ranks.stated.iter().map(|(_, name)| name);
        quote!(where #([usize; #consts]: ::opsmith::Shape,)*)
    }

    fn saved_type(&self) -> TokenStream {
        let (types, ranks) = (self.type_names(), &self.ranks.generic);
        let consts = self.ranks.stated.iter().map(|(_, name)| name);
        quote!(::opsmith::Saved<(self::Instance<#(#types),*>, #([usize; #consts],)* #(#ranks,)*)>)
    }

    fn tensor_type(&self, ty: Ty, shape: &[Extent]) -> TokenStream {
        let (element, rank) = (self.element_type(ty), self.ranks.of(self.signature, shape));
        quote!(::opsmith::Tensor<#element, #rank>)
    }

    /// An op with no tensor that is sure to be given is told where to run.
    pub(super) fn device_param(&self) -> Option<Ident> {
        let mut tensors = self.signature.tensors();
        tensors.all(|(_, tensor)| tensor.passing == Passing::Optional).then(|| local("device"))
    }

    fn params(&self, takes: Takes) -> TokenStream {
        let params = self.signature.params.iter().map(|param| {
            let (name, ty) = (&param.name, self.param_type(&param.kind, takes));
            quote!(#name: #ty)
        });
        let device = self.device_param().filter(|_| takes == Takes::Tensors).into_iter();
        quote!(#(#params,)* #(#device: &::opsmith::Device,)*)
    }

    pub(super) fn param_type(&self, kind: &ParamKind, takes: Takes) -> TokenStream {
        match *kind {
            ParamKind::Tensor(ref tensor) => {
                let ty = self.tensor_type(tensor.ty, &tensor.shape);
                match (takes, tensor.passing) {
                    (Takes::Tensors, Passing::Plain) => quote!(&#ty),
                    (Takes::Tensors, Passing::Optional) => quote!(::core::option::Option<&#ty>),
                    (Takes::Tensors, Passing::List(_)) => quote!(&[#ty]),
                    (Takes::Tensors, Passing::Mutable) => quote!(&mut #ty),
                    (Takes::Shapes, Passing::Plain | Passing::Mutable) => quote!(&[usize]),
                    (Takes::Shapes, Passing::Optional) => quote!(::core::option::Option<&[usize]>),
                    (Takes::Shapes, Passing::List(_)) => quote!(&[&[usize]]),
                }
            }
            ParamKind::Scalar { ty, length } => {
                let ty = self.scalar_type(ty, takes);
                length.map_or_else(|| quote!(#ty), |length| quote!([#ty; #length]))
            }
            ParamKind::Axis(_) => quote!(isize),
        }
    }

    fn scalar_type(&self, ty: ScalarType, takes: Takes) -> TokenStream {
        let ScalarType::Element(ty) = ty else { return quote!(usize) };
        let element = self.element_type(ty);
        match ty {
            Ty::Fixed(DType::F16 | DType::BF16) => quote!(f64),
            Ty::Fixed(_) => element,
            Ty::Param(_) if self.signature.is_float(ty) || takes == Takes::Shapes => quote!(f64),
            Ty::Param(_) => quote!(<#element as ::opsmith::Element>::Scalar),
        }
    }

    /// The array of the arguments, with their types erased.
    fn args(&self, takes: Takes) -> TokenStream {
        let private = private();
        let args = self.signature.params.iter().flat_map(|Param { name, kind }| {
            let erase = match *kind {
                ParamKind::Tensor(ref tensor) => match (takes, tensor.passing) {
                    (Takes::Tensors, Passing::Plain) => quote!(tensor),
                    (Takes::Tensors, Passing::Optional) => quote!(optional),
                    (Takes::Tensors, Passing::List(_)) => quote!(list),
                    (Takes::Tensors, Passing::Mutable) => quote!(mutable),
                    (Takes::Shapes, Passing::Plain | Passing::Mutable) => quote!(Shape),
                    (Takes::Shapes, Passing::Optional) => quote!(optional_shape),
                    (Takes::Shapes, Passing::List(_)) => quote!(Shapes),
                },
                ParamKind::Scalar { ty: ScalarType::Usize, .. } => quote!(Usize),
                ParamKind::Scalar { .. } => quote!(scalar),
                ParamKind::Axis(_) => quote!(axis),
            };
            match *kind {
                ParamKind::Scalar { length: Some(length), .. } => (0..length)
                    .map(|element| quote!(#private::Arg::#erase(#name[#element])))
                    .collect(),
                _ => vec![quote!(#private::Arg::#erase(#name))],
            }
        });
        quote!([#(#args),*])
    }

    fn stated_ranks(&self) -> TokenStream {
        let ranks = self.ranks.stated.iter().map(|(AxisId(axis), name)| quote!((#axis, #name)));
        quote!(&[#(#ranks),*])
    }

    /// Statements that leave the outputs in `outputs`, and what `method` gives in `_result`.
    fn run(&self, module: TokenStream, method: TokenStream) -> TokenStream {
        let (private, types, outputs, result) =
            (private(), self.type_names(), local("outputs"), local("_result"));
        let (ranks, args, device) =
            (self.stated_ranks(), self.args(Takes::Tensors), option(self.device_param()));
        let places = self.signature.outputs.iter().map(|_| option(None::<TokenStream>));
        quote! {
            let mut #outputs = [#(#places),*];
            let #result = #private::Call {
                entry: #module::Instance::<#(#types),*>::ENTRY,
                ranks: #ranks,
                device: #device,
            }
            .#method(&mut #args, &mut #outputs)?;
        }
    }

    fn returned(&self) -> impl Iterator<Item = (usize, &Output)> {
        self.signature.outputs.iter().enumerate().filter(|(_, output)| output.updates.is_none())
    }

    pub(super) fn returned_type(&self) -> TokenStream {
        self.together(self.returned().map(|(_, output)| self.tensor_type(output.ty, &output.shape)))
    }

    fn returned_value(&self) -> TokenStream {
        let (private, outputs) = (private(), local("outputs"));
        self.together(
            self.returned().map(|(position, _)| quote!(#private::take(&mut #outputs[#position]))),
        )
    }

    /// One part for each returned tensor, as the op returns them: alone or in a tuple.
    fn together(&self, parts: impl Iterator<Item = TokenStream>) -> TokenStream {
        match &parts.collect::<Vec<_>>()[..] {
            [only] if !self.signature.returns_tuple => only.clone(),
            parts => quote!((#(#parts,)*)),
        }
    }
}

/// A variable that cannot collide with a parameter.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}
