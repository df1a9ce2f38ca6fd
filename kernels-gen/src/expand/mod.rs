//! What the macros do: tokens in, tokens out, and never a panic.
//!
//! A macro sees one item, but a body may call others. So an expansion that has callees first asks
//! for their definitions, by the protocol of `exchange`, and carries on in [`resume`].

mod bundle;
mod derive;
mod exchange;
mod function;
mod size;

use std::panic::{AssertUnwindSafe, catch_unwind};

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::Result;

use exchange::{Answers, Task};

/// `#[op(options)] item`
pub fn op(options: TokenStream, item: TokenStream) -> TokenStream {
    start(Task::Function, quote!(#[op(#options)] #item))
}

/// `#[op::helper(options)] item`
pub fn helper(options: TokenStream, item: TokenStream) -> TokenStream {
    start(Task::Function, quote!(#[op::helper(#options)] #item))
}

/// `#[derive(Op)] item`
pub fn derive(item: TokenStream) -> TokenStream {
    start(Task::Derive, item)
}

/// `bundle!(ops)`
pub fn bundle(ops: TokenStream) -> TokenStream {
    guarded(|| bundle::expand(&ops))
}

/// Carries on with an expansion, now that its callees have answered.
pub fn resume(tokens: TokenStream) -> TokenStream {
    guarded(|| {
        let (task, item, answers) = exchange::read_answers(tokens)?;
        expand(task, &item, Some(&answers))
    })
}

fn start(task: Task, item: TokenStream) -> TokenStream {
    guarded(|| {
        size::refuse_if_huge(item.clone())?;
        expand(task, &item, None)
    })
}

fn expand(task: Task, item: &TokenStream, answers: Option<&Answers>) -> Result<TokenStream> {
    match task {
        Task::Function => function::expand(item, answers),
        Task::Derive => derive::expand(item, answers),
        Task::Body => Ok(quote!({ #item })),
    }
}

fn guarded(expansion: impl FnOnce() -> Result<TokenStream>) -> TokenStream {
    without_panics(expansion).unwrap_or_else(syn::Error::into_compile_error)
}

/// Turns a bug in the compiler into an error that says so.
fn without_panics<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no cause is known");
        let message =
            format!("this is a bug in opsmith, not in your op; please report it: {cause}");
        Err(syn::Error::new(Span::call_site(), message))
    })
}
