//! Splits source text into tokens, and fingerprints runs of them.

use jitrig_model::error::Result;
use jitrig_model::text;

use super::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Name,
    Number,
    /// The text excludes the quotes.
    String,
    /// A keyword or punctuation, by its place in [`FIXED`].
    Fixed(u8),
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub at: Position,
}

/// Longer punctuation comes first. Fingerprints depend on the order, so add only at the end.
#[rustfmt::skip]
const FIXED: &[&str] = &[
    "==", "!=", "<=", ">=", "<<", ">>", "&&", "||", "+=", "-=", "*=", "..",
    "+", "-", "*", "/", "%", "&", "|", "^", "<", ">", "=", "!", "?", ":",
    "(", ")", "[", "]", "{", "}", ",", ";", ".",
    "break", "class", "continue", "else", "extends", "false", "fn", "for", "if", "in",
    "interface", "native", "new", "null", "return", "super", "this", "true", "var", "while",
];

/// The tokens of `source`, ending with [`Kind::End`].
pub fn tokens(source: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut at = Position { line: 1, column: 1 };
    for (line, number) in source.trim_start_matches('\u{feff}').lines().zip(1..) {
        at = Position { line: number, column: 1 };
        let mut rest = line;
        while let Some(first) = rest.chars().next().filter(|_| !rest.starts_with("//")) {
            let mut length = first.len_utf8();
            if !first.is_whitespace() {
                let token = first_token(rest, at)?;
                length = token.text.len() + if token.kind == Kind::String { 2 } else { 0 };
                tokens.push(token);
            }
            at.column += rest[..length].chars().count() as u32;
            rest = &rest[length..];
        }
    }
    tokens.push(Token { kind: Kind::End, text: "", at });
    Ok(tokens)
}

fn first_token(rest: &str, at: Position) -> Result<Token<'_>> {
    let token = |kind, text| Ok(Token { kind, text, at });
    let word = &rest[..word_length(rest)];
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        return token(Kind::Number, &rest[..number_length(rest)]);
    }
    if !word.is_empty() {
        let keyword = FIXED.iter().position(|fixed| *fixed == word);
        return token(keyword.map_or(Kind::Name, |n| Kind::Fixed(n as u8)), word);
    }
    if let Some(body) = rest.strip_prefix('"') {
        return match body.split_once('"') {
            Some((string, _)) => token(Kind::String, string),
            None => Err(at.error("this string does not end on its line")),
        };
    }
    match FIXED.iter().position(|fixed| rest.starts_with(fixed)) {
        Some(n) => token(Kind::Fixed(n as u8), FIXED[n]),
        None => {
            let stray = text::printable(&rest.chars().take(1).collect::<String>());
            Err(at.error(format_args!("unexpected character `{stray}`")))
        }
    }
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
}

fn number_length(text: &str) -> usize {
    let mut length = word_length(text);
    let extend = |length: usize, marks: &[char]| match text[length..].strip_prefix(marks) {
        Some(digits) if digits.starts_with(|c: char| c.is_ascii_digit()) => length + 1 + word_length(digits),
        _ => length,
    };
    length = extend(length, &['.']);
    if text[..length].ends_with(['e', 'E']) && !text[..length].contains(['x', 'X']) {
        length = extend(length, &['+', '-']);
    }
    length
}

/// The Dart VM's fingerprint of a declaration, which ignores comments and spacing.
pub fn fingerprint(signature: &str, tokens: &[Token]) -> u32 {
    let mix = |hash: u32, token: &Token| {
        hash.wrapping_mul(31).wrapping_add(match token.kind {
            Kind::Fixed(number) => number.into(),
            _ => string_hash(token.text),
        })
    };
    tokens.iter().fold(string_hash(signature), mix) & 0x7fff_ffff
}

/// Jenkins's one-at-a-time hash, cut to 30 bits and never 0.
fn string_hash(text: &str) -> u32 {
    let mut hash = text.chars().fold(0u32, |hash, c| {
        let hash = hash.wrapping_add(c.into());
        let hash = hash.wrapping_add(hash << 10);
        hash ^ hash >> 6
    });
    hash = hash.wrapping_add(hash << 3);
    hash ^= hash >> 11;
    hash = hash.wrapping_add(hash << 15);
    (hash & 0x3fff_ffff).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_string_hash_is_jenkins_one_at_a_time() {
        assert_eq!(string_hash("a"), 0xca2e_9442 & 0x3fff_ffff);
        assert_eq!(string_hash(""), 1);
    }

    #[test]
    fn a_fingerprint_sees_tokens_but_not_layout() {
        let of = |source| fingerprint("()", &tokens(source).unwrap());
        assert_eq!(of("return a+1;"), of("return a // one more\r\n  + 1 ;"));
        assert_ne!(of("return a+1;"), of("return a-1;"));
        assert_ne!(of("return a+1;"), of("return b+1;"));
    }

    #[test]
    fn numbers_end_where_ranges_and_operators_begin() {
        let tokens = tokens("0..9 1.5e-3 0x1e-3").unwrap();
        let texts: Vec<_> = tokens.iter().map(|token| token.text).collect();
        assert_eq!(texts, ["0", "..", "9", "1.5e-3", "0x1e", "-", "3", ""]);
    }
}
