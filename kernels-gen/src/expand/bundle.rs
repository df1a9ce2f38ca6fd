//! `bundle!`: the symbols that a shared library exports.
//!
//! `library::*` asks the macro `library::__ops`, which calls this one again with
//! `(the list); name name ..`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Ident, Result, Token};

use crate::ir::DType;
use crate::parse::bail;

/// Each function of an op: the end of its symbol, and its name in the runtime.
const FUNCTIONS: [(&str, &str); 4] =
    [("", "Plain"), ("__forward", "Forward"), ("__backward", "Backward"), ("__infer", "Infer")];
/// The functions of the library as a whole, which the runtime knows by these names.
const CONTROLS: [&str; 9] = [
    "set_num_threads",
    "set_deterministic",
    "defer_checks",
    "end_deferral",
    "settle",
    "empty_cache",
    "describe",
    "contents",
    "programs",
];
/// The type parameters that a mask has a byte for.
const MASK_BYTES: usize = size_of::<u128>();

/// A set of element types: a bit for each, in the order of `DType::ALL`.
type Types = u8;

struct Bundle {
    types: Types,
    ops: Vec<Export>,
    /// The path of each `path::*` that is not expanded yet.
    libraries: Vec<syn::Path>,
}

struct Export {
    path: syn::Path,
    name: Ident,
    /// For each type parameter, if the op has its own list. `_` is `None`.
    types: Option<Vec<Option<Types>>>,
    is_from_library: bool,
}

fn element_type(input: ParseStream) -> Result<Types> {
    let name: Ident = input.parse()?;
    let Some(position) = DType::ALL.iter().position(|dtype| name == dtype.name()) else {
        let known = DType::ALL.map(DType::name).join(", ");
        bail!(name, "`{name}` is not an element type; those are {known}");
    };
    Ok(1 << position)
}

fn union(types: impl IntoIterator<Item = Types>) -> Types {
    types.into_iter().fold(0, |all, one| all | one)
}

/// `f32 | f16`, or `_`.
fn choice(input: ParseStream) -> Result<Option<Types>> {
    if input.parse::<Option<Token![_]>>()?.is_some() {
        return Ok(None);
    }
    let types = Punctuated::<_, Token![|]>::parse_separated_nonempty_with(input, element_type)?;
    Ok(Some(union(types)))
}

impl Parse for Bundle {
    fn parse(input: ParseStream) -> Result<Self> {
        if input.peek(syn::token::Paren) {
            let list;
            syn::parenthesized!(list in input);
            input.parse::<Token![;]>()?;
            return list.parse::<Self>()?.with_library(input);
        }
        let mut bundle = Self { types: Types::MAX, ops: Vec::new(), libraries: Vec::new() };
        while !input.is_empty() {
            bundle.item(input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        if bundle.ops.is_empty() && bundle.libraries.is_empty() {
            return Err(input.error("name the ops to export, as in `bundle!(my_op, ops::nms)`"));
        }
        Ok(bundle)
    }
}

impl Bundle {
    /// Replaces the first `path::*` by the ops that `names` lists.
    fn with_library(mut self, names: ParseStream) -> Result<Self> {
        let Some(library) = self.libraries.drain(..self.libraries.len().min(1)).next() else {
            return Err(names.error("list the ops with commas between them, and no brackets"));
        };
        while !names.is_empty() {
            let name = Ident::parse_any(names)?;
            // An op that is also named stands for the library's.
            if self.ops.iter().all(|op| op.name.unraw() != name.unraw()) {
                let path = syn::parse_quote!(#library::#name);
                self.ops.push(Export { path, name, types: None, is_from_library: true });
            }
        }
        Ok(self)
    }

    fn item(&mut self, input: ParseStream) -> Result<()> {
        if input.peek2(Token![=]) {
            let (key, _) = (input.parse::<Ident>()?, input.parse::<Token![=]>()?);
            if key != "types" {
                bail!(key, "the only setting is `types = [f32, ..]`");
            }
            let list;
            syn::bracketed!(list in input);
            self.types = union(list.parse_terminated(element_type, Token![,])?);
            return Ok(());
        }
        let leading_colon = input.parse()?;
        let mut path = syn::Path { leading_colon, segments: Punctuated::new() };
        let name = loop {
            let name = Ident::parse_any(input)?;
            path.segments.push(name.clone().into());
            if input.parse::<Option<Token![::]>>()?.is_none() || input.peek(Token![<]) {
                break name;
            }
            if input.parse::<Option<Token![*]>>()?.is_some() {
                self.libraries.push(path);
                return Ok(());
            }
        };
        let mut types = None;
        if input.parse::<Option<Token![<]>>()?.is_some() {
            let choices = Punctuated::<_, Token![,]>::parse_separated_nonempty_with(input, choice)?;
            types = Some(choices.into_iter().collect());
            input.parse::<Token![>]>()?;
        }
        if self.ops.iter().any(|op| op.name.unraw() == name.unraw()) {
            bail!(name, "a bundle can hold only one op named `{name}`");
        }
        if name == "opsmith" || FUNCTIONS[1..].iter().any(|it| name.to_string().ends_with(it.0)) {
            bail!(name, "the bundle needs the name `{name}` for a function of its own");
        }
        self.ops.push(Export { path, name, types, is_from_library: false });
        Ok(())
    }
}

impl Export {
    /// A byte for each type parameter.
    fn mask(&self, default: Types) -> u128 {
        let own = |position: usize| *self.types.as_ref()?.get(position)?;
        u128::from_le_bytes(std::array::from_fn::<_, MASK_BYTES, _>(|at| {
            own(at).unwrap_or(default)
        }))
    }

    /// Only the op knows its type parameters, so these are checked when constants are evaluated.
    fn checks(&self, mask: u128) -> TokenStream {
        let Self { path, name, .. } = self;
        let abi = quote!(::opsmith::__private::abi);
        let check = |holds: TokenStream, message: String| {
            quote_spanned! {name.span()=>
                const _: () = ::core::assert!(#holds, #message);
            }
        };
        let mut checks = TokenStream::new();
        if let Some(types) = &self.types {
            let count = types.len();
            checks.extend(check(
                quote!(#abi::type_params(&#path::OP) == #count),
                format!("list the types of each type parameter of `{name}`, or `_` for it"),
            ));
            for (position, types) in types.iter().enumerate().filter(|(_, it)| it.is_some()) {
                checks.extend(check(
                    quote!(#abi::allows(&#path::OP, #position, #types)),
                    format!("`{name}` does not allow all of these element types"),
                ));
            }
        }
        if !self.is_from_library {
            checks.extend(check(
                quote!(#abi::is_held(&#path::OP, #mask)),
                format!("`{name}` allows none of the bundle's element types"),
            ));
        }
        checks
    }
}

fn exported(symbol: &str, call: &TokenStream) -> TokenStream {
    let symbol = format!("__tvm_ffi_{symbol}");
    quote! {
        const _: () = {
            #[unsafe(export_name = #symbol)]
            unsafe extern "C" fn __exported(
                handle: *const __abi::Environment,
                arguments: *const __abi::Any,
                count: i32,
                result: *mut __abi::Any,
            ) -> i32 {
                // SAFETY: the caller keeps the contract of a TVM-FFI function.
                unsafe { #call(__abi::RawCall { handle, arguments, count, result }) }
            }
        };
    }
}

pub fn expand(tokens: &TokenStream) -> Result<TokenStream> {
    let bundle: Bundle = syn::parse2(tokens.clone())?;
    if let Some(library) = bundle.libraries.first() {
        return Ok(quote!(#library::__ops! { ::opsmith::bundle, (#tokens) }));
    }
    let (mut exports, mut items) = (Vec::new(), TokenStream::new());
    for (position, op) in bundle.ops.iter().enumerate() {
        let (path, mask) = (&op.path, op.mask(bundle.types));
        exports.push(quote!(__abi::Export { op: #path::narrowed::<#mask>, mask: #mask }));
        items.extend(op.checks(mask));
        for (suffix, function) in FUNCTIONS {
            let function = quote::format_ident!("{function}");
            let call = quote!(__LIBRARY.function(#position, __abi::Function::#function).call);
            items.extend(exported(&format!("{}{suffix}", op.name.unraw()), &call));
        }
    }
    for name in CONTROLS {
        items.extend(exported(&format!("opsmith__{name}"), &quote!(__LIBRARY.control(#name).call)));
    }
    let name = quote!(::core::env!("CARGO_CRATE_NAME"));
    Ok(quote! {
        #[cfg(panic = "abort")]
        ::core::compile_error!(
            "a bundle turns a panic into an error, so that its host lives on; remove `panic = \"abort\"`"
        );

        const _: () = {
            use ::opsmith::__private::abi as __abi;

            static __LIBRARY: __abi::Library = __abi::Library { name: #name, ops: &[#(#exports),*] };

            #items

            #[unsafe(export_name = "opsmith_last_error")]
            extern "C" fn __last_error() -> *const __abi::LastError {
                __abi::last_error()
            }

            #[unsafe(export_name = ::core::concat!("opsmith_last_error_of_", #name))]
            extern "C" fn __own_last_error() -> *const __abi::LastError {
                __abi::last_error()
            }

            #[unsafe(export_name = "opsmith_release")]
            unsafe extern "C" fn __release(value: *mut __abi::Any) {
                // SAFETY: the caller hands back a result of this library, as the header asks.
                unsafe { __abi::release(value) }
            }

            #[unsafe(export_name = "opsmith_xla_cpu")]
            unsafe extern "C" fn __xla_cpu(frame: *mut __abi::XlaFrame) -> *mut __abi::XlaError {
                // SAFETY: XLA passes a valid call frame.
                unsafe { __LIBRARY.xla(frame, false) }
            }

            #[unsafe(export_name = "opsmith_xla_cuda")]
            unsafe extern "C" fn __xla_cuda(frame: *mut __abi::XlaFrame) -> *mut __abi::XlaError {
                // SAFETY: XLA passes a valid call frame.
                unsafe { __LIBRARY.xla(frame, true) }
            }
        };
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(tokens: TokenStream) -> String {
        expand(&tokens).unwrap_err().to_string()
    }

    #[test]
    fn an_ops_own_types_beat_the_bundles() {
        let list = quote!((types = [f32, i64], a, b::c<f16 | f64, _>, lib::*); a d);
        let bundle: Bundle = syn::parse2(list).unwrap();
        let masks = bundle.ops.iter().map(|op| (op.name.to_string(), op.mask(bundle.types) as u16));
        let expected = [("a", 0x4444), ("c", 0x4409), ("d", 0x4444)];
        assert!(masks.eq(expected.map(|(name, mask)| (name.to_owned(), mask))));
    }

    #[test]
    fn mistakes_are_named() {
        assert!(error(quote!()).contains("name the ops"));
        assert!(error(quote!(a::add, b::add)).contains("only one op named `add`"));
        assert!(error(quote!(add<f8>)).contains("`f8` is not an element type"));
        assert!(error(quote!(dtypes = [f32], add)).contains("the only setting"));
        assert!(error(quote!(add__forward)).contains("needs the name"));
    }
}
