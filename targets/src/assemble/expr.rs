//! Integer expressions, with the precedence of GNU as.

use super::piece::{Encoded, refuse};

/// The most operators and operands in one expression, which also bounds its nesting.
const MAX_TERMS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Number(i64),
    /// An index into the program's symbols.
    Symbol(usize),
    Binary(&'static str, Box<Expr>, Box<Expr>),
}

/// Longer spellings come before their prefixes.
const OPERATORS: &[(&str, u8)] = &[
    ("||", 1),
    ("&&", 2),
    ("<<", 6),
    (">>", 6),
    ("==", 3),
    ("!=", 3),
    ("<>", 3),
    ("<=", 3),
    (">=", 3),
    ("<", 3),
    (">", 3),
    ("+", 4),
    ("-", 4),
    ("|", 5),
    ("^", 5),
    ("&", 5),
    ("*", 6),
    ("/", 6),
    ("%", 6),
];

fn apply(operator: &str, a: i64, b: i64) -> Encoded<i64> {
    let shift = u32::try_from(b).unwrap_or(u32::MAX);
    Ok(match operator {
        "/" | "%" if b == 0 => refuse!("division by zero"),
        "/" => a.wrapping_div(b),
        "%" => a.wrapping_rem(b),
        "*" => a.wrapping_mul(b),
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "<<" => a.unbounded_shl(shift),
        ">>" => (a as u64).unbounded_shr(shift) as i64,
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "||" => i64::from(a != 0 || b != 0),
        "&&" => i64::from(a != 0 && b != 0),
        "!" => i64::from(b == 0),
        // A true comparison is -1.
        "==" => -i64::from(a == b),
        "<=" => -i64::from(a <= b),
        ">=" => -i64::from(a >= b),
        "<" => -i64::from(a < b),
        ">" => -i64::from(a > b),
        _ => -i64::from(a != b),
    })
}

impl Expr {
    /// Reads all of `text`. `name` says what a symbol, `.` or a numeric label's `1f` stands for.
    pub fn parse(text: &str, name: &mut dyn FnMut(&str) -> Encoded<Expr>) -> Encoded<Expr> {
        let mut parser = Parser { rest: text, name, terms: 0 };
        let expr = parser.binary(0)?;
        match parser.rest.trim() {
            "" => Ok(expr),
            rest => refuse!("unexpected `{rest}`"),
        }
    }

    /// Folds constants.
    pub fn binary(operator: &'static str, a: Expr, b: Expr) -> Encoded<Expr> {
        Ok(match (a.constant(), b.constant()) {
            (Some(a), Some(b)) => Expr::Number(apply(operator, a, b)?),
            _ => Expr::Binary(operator, a.into(), b.into()),
        })
    }

    pub fn constant(&self) -> Option<i64> {
        match *self {
            Expr::Number(value) => Some(value),
            _ => None,
        }
    }

    /// How many addresses are added, less those subtracted: none for a distance.
    pub fn addresses(&self) -> i32 {
        match self {
            Expr::Symbol(_) => 1,
            Expr::Binary("+", a, b) => a.addresses() + b.addresses(),
            Expr::Binary("-", a, b) => a.addresses() - b.addresses(),
            _ => 0,
        }
    }

    pub fn evaluate(&self, symbol: &mut dyn FnMut(usize) -> Encoded<i64>) -> Encoded<i64> {
        match self {
            Expr::Number(value) => Ok(*value),
            Expr::Symbol(index) => symbol(*index),
            Expr::Binary(operator, a, b) => apply(operator, a.evaluate(symbol)?, b.evaluate(symbol)?),
        }
    }
}

/// The name or number that `text` starts with, and the rest.
pub(crate) fn split_name(text: &str) -> (&str, &str) {
    let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '$');
    text.split_at(text.find(|c| !in_name(c)).unwrap_or(text.len()))
}

struct Parser<'a> {
    rest: &'a str,
    name: &'a mut dyn FnMut(&str) -> Encoded<Expr>,
    terms: usize,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn binary(&mut self, above: u8) -> Encoded<Expr> {
        let mut left = self.operand()?;
        loop {
            let rest = self.rest.trim_start();
            match OPERATORS.iter().find(|(token, _)| rest.starts_with(token)) {
                Some(&(operator, precedence)) if precedence > above => {
                    self.eat(operator);
                    left = Expr::binary(operator, left, self.binary(precedence)?)?;
                }
                _ => return Ok(left),
            }
        }
    }

    fn operand(&mut self) -> Encoded<Expr> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            refuse!("an expression may have at most {MAX_TERMS} terms");
        }
        for (sign, operator, left) in [("-", "-", 0), ("+", "+", 0), ("~", "^", -1), ("!", "!", 0)] {
            if self.eat(sign) {
                return Expr::binary(operator, Expr::Number(left), self.operand()?);
            }
        }
        if self.eat("(") {
            let inner = self.binary(0)?;
            if !self.eat(")") {
                refuse!("a `)` is missing");
            }
            return Ok(inner);
        }
        for quote in ['\'', '"'] {
            if let Some(quoted) = self.rest.trim_start().strip_prefix(quote) {
                let (bytes, rest) = unquote(quoted, quote)?;
                self.rest = rest;
                return match (quote, &bytes[..]) {
                    ('"', name) => (self.name)(&String::from_utf8_lossy(name)),
                    (_, &[byte]) => Ok(Expr::Number(byte.into())),
                    _ => refuse!("a character constant holds one byte"),
                };
            }
        }
        let (token, rest) = split_name(self.rest.trim_start());
        self.rest = rest;
        // Everything is in reach, so nothing needs a linker's stub.
        let _ = ["@PLT", "@plt", "(PLT)"].iter().any(|suffix| self.eat(suffix));
        match token.chars().next() {
            None if rest.is_empty() => refuse!("an operand is missing"),
            None => refuse!("expected a number or a name at `{rest}`"),
            Some('0'..='9') if numeric_label(token).is_none() => number(token).map(Expr::Number),
            Some(_) => (self.name)(token),
        }
    }
}

/// The label of `1f` or `1b`, and whether it lies ahead.
pub(crate) fn numeric_label(token: &str) -> Option<(u64, bool)> {
    Some((token.strip_suffix(['f', 'b'])?.parse().ok()?, token.ends_with('f')))
}

fn number(token: &str) -> Encoded<i64> {
    let (digits, radix) = match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&token[2..], 16),
        [.., b'h' | b'H'] => (&token[..token.len() - 1], 16),
        [b'0', b'b' | b'B', ..] => (&token[2..], 2),
        [b'0', ..] => (token, 8),
        _ => (token, 10),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(value) => Ok(value as i64),
        Err(_) => refuse!("`{token}` is not an integer of at most 64 bits"),
    }
}

/// The bytes of a string up to its closing `quote`, and the text after that.
pub(crate) fn unquote(text: &str, quote: char) -> Encoded<(Vec<u8>, &str)> {
    let mut bytes = Vec::new();
    let mut rest = text;
    while let Some(stop) = rest.find([quote, '\\']) {
        bytes.extend(rest[..stop].bytes());
        let after = &rest[stop + 1..];
        if rest[stop..].starts_with(quote) {
            return Ok((bytes, after));
        }
        let code = |skip: usize, most: usize, radix: u32| {
            let digits = after[skip..].chars().take(most).map_while(|c| c.to_digit(radix));
            digits.fold((0u8, skip), |(value, length), digit| {
                (value.wrapping_mul(radix as u8).wrapping_add(digit as u8), length + 1)
            })
        };
        let (byte, length) = match after.bytes().next() {
            Some(b'0'..=b'7') => code(0, 3, 8),
            Some(b'x' | b'X') => code(1, usize::MAX, 16),
            Some(b'b') => (8, 1),
            Some(b't') => (b'\t', 1),
            Some(b'n') => (b'\n', 1),
            Some(b'f') => (12, 1),
            Some(b'r') => (b'\r', 1),
            Some(plain @ (b'\\' | b'"' | b'\'')) => (plain, 1),
            _ => refuse!("unknown escape in a string"),
        };
        bytes.push(byte);
        rest = &after[length..];
    }
    refuse!("the closing {quote} is missing")
}
