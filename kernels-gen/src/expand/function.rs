//! `#[op]` and `#[op::helper]`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::quote;
use syn::{ItemFn, Result};

use super::exchange::{self, Answers, Callings, Task};
use super::without_panics;
use crate::check::{check, declared_signature};
use crate::emit::{self, api};
use crate::ir::Func;
use crate::parse::{Callee, Definition, Kind, called_paths};

pub fn expand(tokens: &TokenStream, answers: Option<&Answers>) -> Result<TokenStream> {
    let item = match syn::parse2(tokens.clone()).map_err(|error| explained(error, tokens))? {
        syn::Item::Fn(item) => item,
        _ => {
            let message =
                "this attribute goes on a function; on a struct, write `#[derive(Op)]` above it";
            return Err(syn::Error::new(proc_macro2::Span::call_site(), message));
        }
    };
    let definition = match Definition::parse(&item) {
        Ok(definition) => definition,
        Err(error) => return Ok(untyped_stub(&item, Some(error))),
    };
    let paths = called_paths(&definition);
    let function = answers.is_none().then(|| typed_function(&definition, &paths));
    let rest = match exchange::callees(Task::Function, tokens, &paths, answers) {
        Ok(Callings::Ask(request)) => request,
        Ok(Callings::Known(callees)) => {
            let callee = Callee { definition, callees };
            without_panics(|| items(&callee))
                .unwrap_or_else(|error| stub(&callee.definition, Some(error)))
        }
        Ok(Callings::Broken) => stub(&definition, None),
        Err(error) => stub(&definition, Some(error)),
    };
    Ok(quote!(#function #rest))
}

/// An op's function, which does not wait for the callees: if rustc cannot find one, the function's
/// callers still compile. Its body needs the op's module, so that fails with the same error.
fn typed_function(definition: &Definition, paths: &[syn::Path]) -> Option<TokenStream> {
    let wrap = |body| match paths {
        [] => body,
        _ => exchange::request(Task::Body, &body, paths),
    };
    let typed = || Ok(api::function(&declared_signature(definition)?, wrap));
    (definition.kind == Kind::Op).then(|| without_panics(typed).ok()).flatten()
}

/// A better message for a syntax error, if the function lists a tensor's axes in brackets.
fn explained(error: syn::Error, tokens: &TokenStream) -> syn::Error {
    let message = "list the axes without brackets, as in `Tensor<T, N, C>`";
    bracketed_axes(tokens.clone()).map_or(error, |axes| syn::Error::new_spanned(axes, message))
}

/// The `[N, C]` of a `Tensor<T, [N, C]>`.
fn bracketed_axes(tokens: TokenStream) -> Option<Group> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is_comma = |token| matches!(token, TokenTree::Punct(it) if it.as_char() == ',');
    (0..tokens.len()).find_map(|position| match &tokens[position..] {
        [TokenTree::Ident(name), _, _, _, TokenTree::Group(axes), ..]
            if name == "Tensor" && axes.delimiter() == Delimiter::Bracket =>
        {
            axes.stream().into_iter().any(is_comma).then(|| axes.clone())
        }
        [TokenTree::Group(group), ..] => bracketed_axes(group.stream()),
        _ => None,
    })
}

fn items(callee: &Callee) -> Result<TokenStream> {
    let definition = &callee.definition;
    let func = check(definition, &callee.callees)?;
    let export = exchange::export(definition.name(), &definition.item.vis, Some(callee));
    if definition.kind == Kind::Op {
        // The typed function was printed from this, so an op that lacks it is an error.
        declared_signature(definition)?;
        return op_module(func, export);
    }
    let ItemFn { attrs, vis, .. } = &definition.item;
    let name = definition.name();
    let docs = format!("\nA helper for the bodies of ops:\n\n```text\n{}\n```", definition.text());
    // Doc comments start with a space, and rustdoc strips only what all lines share.
    let docs = docs.split('\n').map(|line| format!(" {line}"));
    let attrs =
        attrs.iter().filter(|it| it.path().is_ident("doc") || it.path().is_ident("deprecated"));
    Ok(quote! {
        #(#attrs)*
        #(#[doc = #docs])*
        #vis mod #name { #export }
    })
}

/// The module of a checked op.
pub fn op_module(func: Func, extra_module_items: TokenStream) -> Result<TokenStream> {
    let compiled = crate::compile(func)?;
    Ok(api::module(&compiled, emit::implementation(&compiled), extra_module_items))
}

/// The error, beside items that keep the function's callers from adding errors of their own.
fn stub(definition: &Definition, error: Option<syn::Error>) -> TokenStream {
    let typed = || {
        let export = exchange::export(definition.name(), &definition.item.vis, None);
        Ok(api::stub(&declared_signature(definition)?, export))
    };
    match (definition.kind == Kind::Op).then(|| without_panics(typed)) {
        Some(Ok(items)) => {
            error.map(syn::Error::into_compile_error).into_iter().chain([items]).collect()
        }
        _ => untyped_stub(&definition.item, error),
    }
}

/// Makes the error part of the type of a constant, since rustc accepts any use of a value of such a type.
fn untyped_stub(item: &ItemFn, error: Option<syn::Error>) -> TokenStream {
    let (name, visibility) = (&item.sig.ident, &item.vis);
    let export = exchange::export(name, visibility, None);
    let error =
        error.and_then(|error| error.into_iter().next()).map(syn::Error::into_compile_error);
    let constant = error.map(|error| {
        quote! {
            #[allow(non_upper_case_globals, missing_docs, dead_code)]
            #visibility const #name: [(); #error] = [];
        }
    });
    quote! {
        #constant
        #[allow(missing_docs)]
        #visibility mod #name { #export }
    }
}
