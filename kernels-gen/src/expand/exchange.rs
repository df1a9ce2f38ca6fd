//! How an expansion gets the definitions of its callees.
//!
//! The module of each op and helper has a macro `__def`, which appends that definition to its input
//! and hands it to the next macro. A caller of `a` and `b` expands to
//!
//! ```text
//! a::__def! { [b::__def] [::opsmith::__private::resume] function { fn caller .. } }
//! ```
//!
//! so rustc resolves both paths where the caller is, and `resume` gets the item with two payloads.
//! A payload holds the callee's own callees too, as they resolved where it was written. So those
//! may be private, and no name in a callee can mean something of the caller's.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Expr, Ident, LitInt, LitStr, Result};

use crate::parse::{Callee, Callees, Definition, Kind, bail, path_key};

/// The language may change with any release, so a payload is read only by the one that wrote it.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Stands in a payload for the `$crate` of a `macro_rules!`, which is no token once it is text.
const DOLLAR_CRATE: &str = "__dollar_crate";

#[derive(Clone, Copy)]
pub enum Task {
    Function,
    Derive,
    /// The body of a typed function, which only waits for the callees to be found.
    Body,
}

/// The version and the payload of each callee, in the order in which they were asked.
pub struct Answers(Vec<(String, String)>);

pub enum Callings {
    /// The expansion must be these tokens for now.
    Ask(TokenStream),
    Known(Callees),
    /// A callee has an error, which was reported where it is.
    Broken,
}

/// The definitions of `paths`, or the request for them.
pub fn callees(
    task: Task,
    item: &TokenStream,
    paths: &[syn::Path],
    answers: Option<&Answers>,
) -> Result<Callings> {
    let answers = match (answers, paths) {
        (Some(answers), _) => &answers.0[..],
        (None, []) => &[],
        (None, _) => return Ok(Callings::Ask(request(task, item, paths))),
    };
    let mut callees = Callees::default();
    for (path, (version, payload)) in paths.iter().zip(answers) {
        if version != VERSION {
            bail!(
                path,
                "`{}` is built with opsmith {version}, but this crate uses {VERSION}",
                path_key(path)
            );
        }
        let Some(callee) = decode.parse_str(payload)? else { return Ok(Callings::Broken) };
        callees.0.insert(path_key(path), callee);
    }
    Ok(Callings::Known(callees))
}

/// The tokens that hand `item` to `resume`, with the definitions of `paths`.
pub fn request(task: Task, item: &TokenStream, paths: &[syn::Path]) -> TokenStream {
    let task = match task {
        Task::Function => quote!(function),
        Task::Derive => quote!(derive),
        Task::Body => quote!(body),
    };
    let mut macros = paths.iter().map(def_macro).chain([quote!(::opsmith::__private::resume)]);
    let first = macros.next();
    quote!(#first! { #([#macros])* #task { #item } })
}

/// `path::__def`, all under the path's own tokens in case rustc cannot find it.
fn def_macro(path: &syn::Path) -> TokenStream {
    let span = path.segments.last().map_or_else(|| path.span(), |last| last.ident.span());
    quote_spanned!(span=> #path::__def)
}

/// What `resume` gets: the task, the item and the answers.
pub fn read_answers(tokens: TokenStream) -> Result<(Task, TokenStream, Answers)> {
    let read = |input: ParseStream| {
        let task = match input.parse::<Ident>()?.to_string().as_str() {
            "derive" => Task::Derive,
            "body" => Task::Body,
            _ => Task::Function,
        };
        let item = input.parse::<Group>()?.stream();
        let mut answers = Vec::new();
        while !input.is_empty() {
            answers.push((input.parse::<LitStr>()?.value(), input.parse::<LitStr>()?.value()));
        }
        Ok((task, item, Answers(answers)))
    };
    read.parse2(tokens)
}

/// The items that give a module its `__def`. A function with an error has no `callee` to export.
pub fn export(name: &Ident, visibility: &syn::Visibility, callee: Option<&Callee>) -> TokenStream {
    let payload = callee.map(encode).unwrap_or_default();
    // Exported macros share the crate's root, and only its place tells one function from its twin.
    let mut hasher = DefaultHasher::new();
    (&payload, format!("{:?} {:?}", name.span(), Span::call_site())).hash(&mut hasher);
    let unique = format_ident!("__op_{}_{:016x}", name, hasher.finish(), span = Span::call_site());
    let (exported, visibility) = match visibility {
        syn::Visibility::Public(_) => (quote!(#[macro_export]), quote!(pub)),
        _ => (quote!(), quote!(pub(crate))),
    };
    quote! {
        #exported
        #[doc(hidden)]
        #[allow(unused_macros, non_local_definitions)]
        macro_rules! #unique {
            ([$($next:tt)*] $($rest:tt)*) => { $($next)*! { $($rest)* #VERSION #payload } };
        }
        #[doc(hidden)]
        #[allow(unused_imports, clippy::single_component_path_imports)]
        #visibility use #unique as __def;
    }
}

/// Each definition once, after those that it calls: `["source" "path" number ..] ..`.
fn encode(root: &Callee) -> String {
    fn add(
        callee: &Callee,
        entries: &mut Vec<String>,
        seen: &mut HashMap<*const Callee, usize>,
    ) -> usize {
        if let Some(number) = seen.get(&std::ptr::from_ref(callee)) {
            return *number;
        }
        let mut entry = source(&callee.definition).to_token_stream().to_string();
        for (path, inner) in &callee.callees.0 {
            let path = path.replace("$crate", DOLLAR_CRATE);
            entry += &format!(" {} {}", path.to_token_stream(), add(inner, entries, seen));
        }
        let number = entries.iter().position(|known| *known == entry).unwrap_or_else(|| {
            entries.push(entry);
            entries.len() - 1
        });
        seen.insert(callee, number);
        number
    }
    let mut entries = Vec::new();
    add(root, &mut entries, &mut HashMap::new());
    entries.iter().map(|entry| format!("[{entry}]")).collect::<Vec<_>>().join(" ")
}

fn decode(input: ParseStream) -> Result<Option<Rc<Callee>>> {
    let mut decoded: Vec<Rc<Callee>> = Vec::new();
    while !input.is_empty() {
        let entry;
        syn::bracketed!(entry in input);
        let definition = Definition::parse(&entry.parse::<LitStr>()?.parse()?)?;
        let mut callees = Callees::default();
        while !entry.is_empty() {
            let (path, number) = (entry.parse::<LitStr>()?.value(), entry.parse::<LitInt>()?);
            let Some(callee) = decoded.get(number.base10_parse::<usize>()?) else {
                bail!(number, "a callee's definition is damaged");
            };
            callees.0.insert(path, callee.clone());
        }
        decoded.push(Rc::new(Callee { definition, callees }));
    }
    Ok(decoded.pop())
}

/// A definition as text, without its docs.
fn source(definition: &Definition) -> String {
    let (signature, body) = (&definition.item.sig, &definition.item.block);
    let gradient = definition.gradient.iter();
    let attribute = match definition.kind {
        Kind::Op => quote!(op(#(backward = #gradient)*)),
        Kind::Helper => quote!(op::helper(#(derivative = #gradient)*)),
    };
    fit_for_text(quote!(#[#attribute] #signature #body)).to_string()
}

/// Spells out what a `macro_rules!` put in and text would lose: `$crate`, and the grouping of an expression.
fn fit_for_text(tokens: TokenStream) -> TokenStream {
    let spelled = |token| match token {
        TokenTree::Ident(name) if name == "$crate" => Ident::new(DOLLAR_CRATE, name.span()).into(),
        TokenTree::Group(group) => {
            let delimiter =
                if needs_brackets(&group) { Delimiter::Parenthesis } else { group.delimiter() };
            Group::new(delimiter, fit_for_text(group.stream())).into()
        }
        other => other,
    };
    tokens.into_iter().map(spelled).collect()
}

fn needs_brackets(group: &Group) -> bool {
    use Expr::*;
    group.delimiter() == Delimiter::None
        && matches!(
            syn::parse2(group.stream()),
            Ok(Binary(_) | Unary(_) | Cast(_) | Closure(_) | Range(_) | If(_))
        )
}
