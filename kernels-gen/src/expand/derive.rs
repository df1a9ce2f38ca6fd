//! `#[derive(Op)]`: a struct whose fields are an op's scalars.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Expr, Field, Ident, ItemFn, Result, parse_quote};

use super::exchange::{self, Answers, Callings, Task};
use super::function::op_module;
use super::without_panics;
use crate::check::{check, declared_signature};
use crate::emit::api::{self, TypedCall};
use crate::parse::{
    Definition, Form, Kind, TypeForm, bail, builtin_type, called_paths, path_key, suggestion,
};
use crate::signature::{ParamKind, ScalarType, Signature};

const USAGE: &str =
    "`#[derive(Op)]` needs `#[op(forward = ..)]` below it, with an op's path or a closure";

pub fn expand(tokens: &TokenStream, answers: Option<&Answers>) -> Result<TokenStream> {
    let item = match syn::parse2(tokens.clone())? {
        syn::Item::Struct(item) if !matches!(item.fields, syn::Fields::Unnamed(_)) => item,
        _ => {
            let message = "`Op` is derived for a struct with named fields";
            return Err(syn::Error::new(proc_macro2::Span::call_site(), message));
        }
    };
    if !item.generics.params.is_empty() {
        bail!(
            item.generics,
            "this struct cannot be generic; its `call` is, and a float field is an `f64`"
        );
    }
    let default = default_impl(&item)?;
    let Some(forward) = option(&item.attrs, "forward", USAGE)? else {
        bail!(item.ident, "{USAGE}")
    };
    let derived = Derived { item: &item, tokens, answers };
    let call = match &forward {
        Expr::Path(path) => derived.of_path(&path.path),
        Expr::Closure(closure) => derived.of_closure(closure),
        other => bail!(other, "{USAGE}"),
    };
    let call = call.unwrap_or_else(|error| Step::Done(error.into_compile_error()));
    Ok(match call {
        Step::Ask(request) => request,
        Step::Done(call) => quote!(#call #default),
    })
}

/// The value of the one option that the `#[op(..)]` among `attributes` may have.
fn option(attributes: &[Attribute], key: &str, usage: &str) -> Result<Option<Expr>> {
    let mut value = None;
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("op")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident(key) || value.is_some() {
                return Err(option.error(usage));
            }
            value = Some(option.value()?.parse()?);
            Ok(())
        })?;
    }
    Ok(value)
}

/// `Default`, if any field states one.
fn default_impl(item: &syn::ItemStruct) -> Result<TokenStream> {
    let usage = "a field has one option: `#[op(default = value)]`";
    let stated: Vec<_> =
        item.fields.iter().map(|it| option(&it.attrs, "default", usage)).collect::<Result<_>>()?;
    if stated.iter().all(Option::is_none) {
        return Ok(TokenStream::new());
    }
    let (name, fields) = (&item.ident, item.fields.iter().map(|field| &field.ident));
    let values = stated
        .into_iter()
        .map(|it| it.unwrap_or_else(|| parse_quote!(::core::default::Default::default())));
    Ok(quote! {
        #[automatically_derived]
        impl ::core::default::Default for #name {
            fn default() -> Self {
                Self { #(#fields: #values),* }
            }
        }
    })
}

enum Step {
    Ask(TokenStream),
    Done(TokenStream),
}

struct Derived<'a> {
    item: &'a syn::ItemStruct,
    tokens: &'a TokenStream,
    answers: Option<&'a Answers>,
}

impl Derived<'_> {
    fn field(&self, name: &Ident) -> Option<&Field> {
        self.item.fields.iter().find(|field| field.ident.as_ref() == Some(name))
    }

    fn missing_field(&self, name: &Ident) -> String {
        let fields = self.item.fields.iter().flat_map(|field| &field.ident).map(Ident::to_string);
        let hint = suggestion(&name.to_string(), fields).unwrap_or_default();
        format!("`{}` has no field `{name}`{hint}", self.item.ident)
    }

    fn of_path(&self, path: &syn::Path) -> Result<Step> {
        if let Some(arguments) =
            path.segments.iter().map(|it| &it.arguments).find(|it| !it.is_none())
        {
            bail!(arguments, "leave these out: `call` is as generic as the op");
        }
        let paths = std::slice::from_ref(path);
        let callee = match exchange::callees(Task::Derive, self.tokens, paths, self.answers)? {
            Callings::Ask(request) => return Ok(Step::Ask(request)),
            Callings::Known(callees) => callees.get(path).cloned(),
            Callings::Broken => None,
        };
        let Some(callee) = callee else { return Ok(Step::Done(TokenStream::new())) };
        if callee.definition.kind == Kind::Helper {
            bail!(path, "`{}` is a helper, but `forward` takes an op", path_key(path));
        }
        let signature = declared_signature(&callee.definition)?;
        let mut scalars =
            signature.params.iter().filter(|it| !matches!(it.kind, ParamKind::Tensor(_)));
        if let Some(param) = scalars.find(|param| self.field(&param.name).is_none()) {
            bail!(
                path,
                "`{}` takes `{}`, but {}",
                path_key(path),
                param.name,
                self.missing_field(&param.name)
            );
        }
        Ok(Step::Done(self.call(&signature, path.to_token_stream())))
    }

    fn of_closure(&self, closure: &syn::ExprClosure) -> Result<Step> {
        let mut definition = Definition::parse(&self.function(closure)?)?;
        definition.has_self = true;
        let paths = called_paths(&definition);
        let compiled = match exchange::callees(Task::Derive, self.tokens, &paths, self.answers)? {
            Callings::Ask(request) => return Ok(Step::Ask(request)),
            Callings::Known(callees) => {
                without_panics(|| op_module(check(&definition, &callees)?, TokenStream::new()))
                    .map_err(Some)
            }
            Callings::Broken => Err(None),
        };
        let signature = declared_signature(&definition)?;
        let items = compiled.unwrap_or_else(|error| {
            error
                .map(syn::Error::into_compile_error)
                .into_iter()
                .chain([api::stub(&signature, TokenStream::new())])
                .collect()
        });
        let (name, function) = (&self.item.ident, api::function(&signature, |body| body));
        let call = self.call(&signature, quote!(__opsmith::#name));
        Ok(Step::Done(quote! {
            const _: () = {
                #[allow(non_snake_case, unreachable_pub)]
                mod __opsmith { #function #items }
                #call
            };
        }))
    }

    /// The closure as an op named after the struct, with a parameter for each field that it reads.
    fn function(&self, closure: &syn::ExprClosure) -> Result<ItemFn> {
        let mut generics: Vec<syn::GenericParam> =
            closure.lifetimes.iter().flat_map(|binder| binder.lifetimes.iter().cloned()).collect();
        let mut params = Vec::new();
        for input in &closure.inputs {
            let syn::Pat::Type(typed) = input else {
                bail!(input, "this parameter needs a type, as in `x: Tensor<T, N>`");
            };
            if let Some(Form::Named(element)) =
                TypeForm::parse(&typed.ty)?.tensor().map(|it| &it.element.form)
                && builtin_type(element).is_none()
                && !generics
                    .iter()
                    .any(|it| matches!(it, syn::GenericParam::Type(it) if it.ident == *element))
            {
                generics.push(parse_quote!(#element: Float));
            }
            params.push(typed.to_token_stream());
        }
        let float = generics.iter().find_map(|param| match param {
            syn::GenericParam::Type(it)
                if it.bounds.to_token_stream().to_string().ends_with("Float") =>
            {
                Some(&it.ident)
            }
            _ => None,
        });
        let mut read = Vec::new();
        fields_read(closure.body.to_token_stream(), &mut read);
        for name in &read {
            let Some(Field { ident, ty, .. }) = self.field(name) else {
                bail!(name, "{}", self.missing_field(name))
            };
            let ty = match (float, ty) {
                (Some(float), syn::Type::Array(syn::TypeArray { elem, len, .. }))
                    if is_float(elem) =>
                {
                    quote!([#float; #len])
                }
                (Some(float), _) if is_float(ty) => quote!(#float),
                _ => quote!(#ty),
            };
            params.push(quote!(#ident: #ty));
        }
        let (name, result) = (&self.item.ident, &closure.output);
        let Expr::Block(body) = &*closure.body else {
            bail!(
                closure.or2_token,
                "this closure needs its result's type, as in `|x: Tensor<T, N>| -> Tensor<T, N> {{ .. }}`"
            );
        };
        syn::parse2(quote!(pub fn #name<#(#generics),*>(#(#params),*) #result #body))
    }

    /// The method `call`, which passes its tensors and the struct's fields to the function `op`.
    fn call(&self, signature: &Signature, op: TokenStream) -> TokenStream {
        let TypedCall { generics, generic_names, mut bounds, params, result } =
            api::typed_call(signature);
        let this = quote!(self);
        let (mut own, mut arguments) = (Vec::new(), Vec::new());
        for (position, (name, ty)) in params.iter().enumerate() {
            let kind = signature.params.get(position).map(|param| &param.kind);
            let field =
                self.field(name).filter(|_| !matches!(kind, None | Some(ParamKind::Tensor(_))));
            let Some(Field { ident, ty: field_type, .. }) = field else {
                own.push(quote!(#name: #ty));
                arguments.push(quote!(#name));
                continue;
            };
            let value = quote_spanned!(field_type.span()=> #this.#ident);
            arguments.push(match kind {
                Some(&ParamKind::Scalar {
                    ty: ScalarType::Element(crate::ir::Ty::Param(at)),
                    length,
                }) => {
                    let param = &signature.type_params[at].name;
                    match (signature.is_float(crate::ir::Ty::Param(at)), length) {
                        (true, None) => quote!(::core::primitive::f64::from(#value)),
                        (true, Some(_)) => quote!(#value.map(::core::primitive::f64::from)),
                        (false, _) => {
                            let scalar = match field_type {
                                syn::Type::Array(array) => &array.elem,
                                scalar => scalar,
                            };
                            bounds.extend(quote!(#param: ::opsmith::Element<Scalar = #scalar>,));
                            value
                        }
                    }
                }
                _ => value,
            });
        }
        let (name, visibility) = (&self.item.ident, &self.item.vis);
        let docs = format!(" Runs the op with these fields as its scalars: `{}`.", signature.text);
        quote! {
            impl #name {
                #[doc = #docs]
                ///
                /// # Errors
                ///
                /// If the op refuses the arguments, memory runs out or the device fails.
                #[inline]
                #[track_caller]
                #[allow(clippy::too_many_arguments, clippy::type_complexity, clippy::useless_conversion)]
                #[allow(clippy::unused_self, clippy::trivially_copy_pass_by_ref, clippy::multiple_bound_locations)]
                #visibility fn call<#generics>(&#this, #(#own),*) -> ::opsmith::Result<#result> #bounds {
                    #op::<#(#generic_names),*>(#(#arguments),*)
                }
            }
        }
    }
}

fn is_float(ty: &syn::Type) -> bool {
    matches!(ty, syn::Type::Path(it) if it.path.is_ident("f64") || it.path.is_ident("f32"))
}

/// Adds each `name` of a `self.name`, also inside macros, once.
fn fields_read(tokens: TokenStream, names: &mut Vec<Ident>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    for position in 0..tokens.len() {
        match &tokens[position..] {
            [TokenTree::Group(group), ..] => fields_read(group.stream(), names),
            [TokenTree::Ident(this), TokenTree::Punct(dot), TokenTree::Ident(name), ..]
                if this == "self" && dot.as_char() == '.' && !names.contains(name) =>
            {
                names.push(name.clone());
            }
            _ => {}
        }
    }
}
