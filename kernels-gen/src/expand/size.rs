//! Refuses an item that is too large to parse. `syn` builds, visits and drops its trees recursively.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::Result;

use crate::parse::bail;

const MAX_TOKENS: usize = 20_000;
const MAX_BRACKETS: usize = 64;
const MAX_EXPRESSION_TOKENS: usize = 1000;
/// What may open a nested type or a jump takes several times the stack, and counts as this many.
const HEAVY: usize = 4;
const HEAVY_WORDS: [&str; 5] = ["return", "break", "const", "mut", "fn"];

pub fn refuse_if_huge(item: TokenStream) -> Result<()> {
    deepest(item, 0, &mut 0).map(drop)
}

/// Bounds the depth of a syntax tree: the tokens of one statement or item of a list, and then
/// those of its deepest brackets.
fn deepest(tokens: TokenStream, brackets: usize, total: &mut usize) -> Result<usize> {
    let (mut most, mut run) = (0, Run::default());
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        *total += 1;
        if *total > MAX_TOKENS {
            bail!(token, "this function has over {MAX_TOKENS} tokens; use loops, or split it");
        }
        match &token {
            TokenTree::Group(_) if brackets == MAX_BRACKETS => {
                bail!(token, "brackets nest over {MAX_BRACKETS} deep here; name parts with `let`")
            }
            TokenTree::Group(group) => {
                run.inner = run.inner.max(deepest(group.stream(), brackets + 1, total)?);
            }
            _ => {}
        }
        let ends = run.ends_with(&token, tokens.peek());
        most = most.max(run.tokens + run.inner);
        if most > MAX_EXPRESSION_TOKENS {
            bail!(
                token,
                "this expression is too long, at about {MAX_EXPRESSION_TOKENS} tokens; name parts with `let`"
            );
        }
        if ends {
            run = Run::default();
        }
    }
    Ok(most)
}

/// Tokens that may all nest in each other.
#[derive(Default)]
struct Run {
    tokens: usize,
    /// The depth of the deepest brackets among them.
    inner: usize,
    /// A comma separates nothing between `<` and `>`, or among a closure's parameters.
    angles: usize,
    has_open_bar: bool,
    in_attribute: bool,
}

impl Run {
    /// Adds a token, and says whether it is the last.
    fn ends_with(&mut self, token: &TokenTree, next: Option<&TokenTree>) -> bool {
        let mark = if let TokenTree::Punct(punct) = token { punct.as_char() } else { ' ' };
        let follows_hash = std::mem::replace(&mut self.in_attribute, mark == '#');
        self.tokens += match token {
            _ if follows_hash || mark == '#' => 0,
            TokenTree::Ident(word) if HEAVY_WORDS.iter().any(|it| word == it) => HEAVY,
            _ if matches!(mark, '&' | '<') => HEAVY,
            _ => 1,
        };
        match mark {
            '<' => self.angles += 1,
            '>' => self.angles = self.angles.saturating_sub(1),
            '|' => self.has_open_bar ^= true,
            _ => {}
        }
        match (token, next) {
            (TokenTree::Group(block), Some(TokenTree::Ident(word))) => {
                block.delimiter() == Delimiter::Brace
                    && !["else", "as", "in"].iter().any(|it| word == it)
            }
            _ => mark == ';' || mark == ',' && self.angles == 0 && !self.has_open_bar,
        }
    }
}
