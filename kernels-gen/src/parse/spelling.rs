//! Tokens and numbers as text for people.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use quote::ToTokens;

/// A type or a signature, spaced as `rustfmt` would.
pub fn spell_type(tokens: &dyn ToTokens) -> String {
    spell(tokens.to_token_stream(), true)
}

/// An expression, spaced as `rustfmt` would.
pub fn spell_expr(tokens: &dyn ToTokens) -> String {
    spell(tokens.to_token_stream(), false)
}

fn spell(tokens: TokenStream, is_type: bool) -> String {
    let words = words(tokens, is_type);
    let mut text = String::new();
    let mut glued = true;
    let mut after_operand = false;
    for (position, word) in words.iter().enumerate() {
        let word = word.as_str();
        let next = words.get(position + 1).map(String::as_str);
        if word == "," && matches!(next, None | Some(">")) {
            continue;
        }
        let is_angle = is_type && matches!(word, "<" | ">");
        let is_suffix = after_operand && word.starts_with(['(', '[']);
        let is_tight = matches!(word, "." | "::" | ".." | "..=");
        if !(glued || is_angle || is_suffix || is_tight || matches!(word, "," | ";" | ":")) {
            text.push(' ');
        }
        text += word;
        let is_prefix = !after_operand && matches!(word, "-" | "!" | "&" | "*" | "#");
        glued = is_tight || is_prefix || (is_angle && word == "<");
        after_operand = (is_angle && word == ">")
            || word.ends_with(|last: char| last.is_alphanumeric() || "_)]\"".contains(last))
                && !matches!(word, "mut" | "if" | "as");
    }
    text
}

/// Splits tokens into names, literals, operators and whole bracketed groups.
fn words(tokens: TokenStream, is_type: bool) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut joint = false;
    for token in tokens {
        let word = match &token {
            TokenTree::Group(group) => match group.delimiter() {
                Delimiter::Parenthesis => format!("({})", spell(group.stream(), is_type)),
                Delimiter::Bracket => format!("[{}]", spell(group.stream(), is_type)),
                Delimiter::Brace => format!("{{ {} }}", spell(group.stream(), false)),
                Delimiter::None => spell(group.stream(), is_type),
            },
            other => other.to_string(),
        };
        match words.last_mut() {
            Some(last) if joint && matches!(token, TokenTree::Punct(_)) => *last += &word,
            _ => words.push(word),
        }
        joint = matches!(&token, TokenTree::Punct(punct)
            if punct.spacing() == Spacing::Joint && !(is_type && "<>".contains(punct.as_char())));
    }
    words
}

/// "1 axis" or "2 axes".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// "; did you mean `x`?" for the known name that is nearest to `name`, if one is near.
pub fn suggestion<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    known
        .into_iter()
        .map(|other| (distance(other.as_ref()), other.as_ref().to_owned()))
        .filter(|(distance, _)| distance * 3 <= name.len())
        .min()
        .map(|(_, nearest)| format!("; did you mean `{nearest}`?"))
}
