//! Reads the parts of an op that are not expressions: its header, its types and its macros.

mod callees;
mod definition;
mod macros;
mod spelling;
mod types;

pub use callees::{Callee, Callees, called_paths, path_key};
pub use definition::{Definition, Kind, Parameter};
pub use macros::{BodyMacro, Requirement};
pub use spelling::{counted, spell_expr, spell_type, suggestion};
pub use types::{AxisForm, Form, TensorForm, TypeForm, builtin_type};

/// Returns an error under the tokens of the first argument.
macro_rules! bail {
    ($at:expr, $($message:tt)+) => {
        return Err(syn::Error::new_spanned(&$at, format!($($message)+)))
    };
}
pub(crate) use bail;

/// An expression without its parentheses, visible or not.
pub fn ungrouped(mut expr: &syn::Expr) -> &syn::Expr {
    loop {
        expr = match expr {
            syn::Expr::Paren(inner) => &inner.expr,
            syn::Expr::Group(inner) => &inner.expr,
            _ => return expr,
        };
    }
}

/// The name that an expression consists of, if it is one.
pub fn bare_name(expr: &syn::Expr) -> Option<&syn::Ident> {
    match ungrouped(expr) {
        syn::Expr::Path(path) if path.qself.is_none() => path.path.get_ident(),
        _ => None,
    }
}
