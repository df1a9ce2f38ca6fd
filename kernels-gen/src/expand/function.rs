//! `#[op]` and `#[op::helper]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{ItemFn, Result};

use super::exchange::{self, Answers, Callings, Task};
use super::without_panics;
use crate::check::{check, declared_signature};
use crate::emit::{self, api};
use crate::ir::Func;
use crate::parse::{Callee, Definition, Kind, called_paths};

pub fn expand(tokens: &TokenStream, answers: Option<&Answers>) -> Result<TokenStream> {
    let item = match syn::parse2(tokens.clone())? {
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
    let callees = match exchange::callees(Task::Function, tokens, &paths, answers) {
        Ok(Callings::Ask(request)) => return Ok(request),
        Ok(Callings::Known(callees)) => callees,
        Ok(Callings::Broken) => return Ok(stub(&definition, None)),
        Err(error) => return Ok(stub(&definition, Some(error))),
    };
    let callee = Callee { definition, callees };
    Ok(without_panics(|| items(&callee))
        .unwrap_or_else(|error| stub(&callee.definition, Some(error))))
}

fn items(callee: &Callee) -> Result<TokenStream> {
    let definition = &callee.definition;
    let func = check(definition, &callee.callees)?;
    let export = exchange::export(definition.name(), &definition.item.vis, Some(callee));
    if definition.kind == Kind::Op {
        return op_items(func, export);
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

/// The typed function and the module of a checked op.
pub fn op_items(func: Func, extra_module_items: TokenStream) -> Result<TokenStream> {
    let compiled = crate::compile(func)?;
    Ok(api::items(&compiled, emit::implementation(&compiled), extra_module_items))
}

/// The error, beside items that keep the function's callers from adding errors of their own.
fn stub(definition: &Definition, error: Option<syn::Error>) -> TokenStream {
    let typed = || {
        let export = exchange::export(definition.name(), &definition.item.vis, None);
        Ok(api::stub_with(&declared_signature(definition)?, export))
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
