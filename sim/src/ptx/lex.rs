//! Splits PTX into words, dropping comments and line information.

use crate::error::{Result, invalid_ptx};

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    /// A word, a directive with its dot, a quoted string or one punctuation mark.
    pub text: &'a str,
    pub line: u32,
}

pub(super) fn lex(source: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut line = 1u32;
    let mut rest = source;
    while let Some(first) = rest.chars().next() {
        let rest_of_line = || rest.find('\n').unwrap_or(rest.len());
        let closed_by = |open: usize, close: &str, what: &str| match rest[open..].find(close) {
            Some(end) => Ok(open + end + close.len()),
            None => Err(invalid_ptx(line, format!("this {what} never ends"))),
        };
        let (length, keep) = match first {
            ' ' | '\t' | '\r' | '\n' => (1, false),
            '/' if rest.starts_with("//") => (rest_of_line(), false),
            '/' if rest.starts_with("/*") => (closed_by(2, "*/", "comment")?, false),
            '"' => (closed_by(1, "\"", "string")?, true),
            '.' => {
                let length = 1 + rest[1..].bytes().take_while(|&byte| is_word_byte(byte)).count();
                match &rest[..length] {
                    ".loc" | ".file" => (rest_of_line(), false),
                    _ => (length, true),
                }
            }
            _ if first.is_ascii() && is_word_byte(first as u8) => {
                (word_length(rest.as_bytes()), true)
            }
            _ if "{}()[]<>,;:@!|+-=".contains(first) => (1, true),
            _ => return Err(invalid_ptx(line, format!("unexpected character {first:?}"))),
        };
        let (text, after) = rest.split_at(length);
        if keep {
            tokens.push(Token { text, line });
        }
        line = line.saturating_add(text.bytes().filter(|&byte| byte == b'\n').count() as u32);
        rest = after;
    }
    Ok(tokens)
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

/// Words take in their dots and double colons (`ld.global.L2::128B`), and decimals their exponent's sign.
fn word_length(bytes: &[u8]) -> usize {
    let is_decimal = |word: &[u8]| word.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
    let mut length = 1;
    loop {
        length += match bytes[length..] {
            [b':', b':', ..] => 2,
            [byte, ..] if is_word_byte(byte) || byte == b'.' => 1,
            [b'+' | b'-', ..]
                if length > 1
                    && bytes[length - 1] | 0x20 == b'e'
                    && is_decimal(&bytes[..length - 1]) =>
            {
                1
            }
            _ => return length,
        };
    }
}
