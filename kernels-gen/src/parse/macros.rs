//! `require!` and `dim!`.

use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, LitStr, Result, Token};

use super::{bail, spell_expr, spell_type, ungrouped};

pub enum BodyMacro {
    Require(Box<Requirement>),
    /// Each name with its formula.
    Dim(Vec<(Ident, Expr)>),
}

pub struct Requirement {
    pub test: Expr,
    /// The message, cut at each value.
    pub parts: Vec<String>,
    pub values: Vec<Expr>,
}

impl BodyMacro {
    pub fn parse(call: &syn::Macro) -> Result<Self> {
        let name = spell_type(&call.path);
        match name.as_str() {
            "require" => Ok(Self::Require(Box::new(Requirement::parse(call)?))),
            "dim" => match dims.parse2(call.tokens.clone()) {
                Ok(dims) if !dims.is_empty() => Ok(Self::Dim(dims)),
                _ => bail!(call, "`dim!` takes a name and a formula: `dim!(P = H * W);`"),
            },
            "assert" | "assert_eq" | "assert_ne" | "debug_assert" | "panic" | "unreachable" => {
                bail!(
                    call.path,
                    "an op never panics; refuse the call with `require!(test, \"why\")`"
                )
            }
            _ => bail!(
                call.path,
                "`{name}!` is host code, which cannot run in an op; the language's macros are \
                 `require!` and `dim!`"
            ),
        }
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Require(it) => std::iter::once(&it.test).chain(&it.values).collect(),
            Self::Dim(dims) => dims.iter().map(|(_, formula)| formula).collect(),
        }
    }
}

fn dims(input: ParseStream) -> Result<Vec<(Ident, Expr)>> {
    let one = |input: ParseStream| {
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        Ok((name, input.parse()?))
    };
    Ok(input.parse_terminated(one, Token![,])?.into_iter().collect())
}

impl Requirement {
    fn parse(call: &syn::Macro) -> Result<Self> {
        let usage = "`require!` takes a test and a message: `require!(n > 0, \"n is {n}\");`";
        let Ok(arguments) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        else {
            bail!(call, "{usage}");
        };
        let mut arguments = arguments.into_iter();
        let Some(test) = arguments.next() else { bail!(call, "{usage}") };
        let Some(message) = arguments.next() else {
            let parts = vec![format!("`{}` does not hold", spell_expr(&test))];
            return Ok(Self { test, parts, values: Vec::new() });
        };
        let Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(message), .. }) = ungrouped(&message)
        else {
            bail!(message, "{usage}");
        };
        let (parts, holes) = split_message(message)?;
        let mut values = Vec::new();
        for hole in holes {
            values.push(match hole {
                Some(name) => syn::parse_quote!(#name),
                None => match arguments.next() {
                    Some(value) => value,
                    None => bail!(message, "this message has more `{{}}` than there are values"),
                },
            });
        }
        if let Some(extra) = arguments.next() {
            bail!(extra, "the message has no `{{}}` for this value");
        }
        Ok(Self { test, parts, values })
    }
}

/// The text around each `{name}` or `{}`, and the names.
fn split_message(message: &LitStr) -> Result<(Vec<String>, Vec<Option<Ident>>)> {
    let text = message.value();
    let (mut parts, mut holes) = (Vec::new(), Vec::new());
    let mut part = String::new();
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        if !matches!(char, '{' | '}') || chars.next_if_eq(&char).is_some() {
            part.push(char);
            continue;
        }
        let hole: String = std::iter::from_fn(|| chars.next_if(|&next| next != '}')).collect();
        if char == '}' || chars.next().is_none() {
            bail!(message, "this message has a lone `{char}`; write `{char}{char}` to show one");
        }
        let name = hole.strip_suffix(":?").unwrap_or(&hole);
        let is_word = name.chars().all(|char| char.is_alphanumeric() || char == '_');
        holes.push(match is_word.then(|| syn::parse_str::<Ident>(name)) {
            _ if name.is_empty() => None,
            Some(Ok(name)) => Some(Ident::new(&name.to_string(), message.span())),
            _ => {
                bail!(message, "`{{{hole}}}` is not a name; write `{{}}`, and pass the value after")
            }
        });
        parts.push(std::mem::take(&mut part));
    }
    parts.push(part);
    Ok((parts, holes))
}
