//! Operand lists, and the operand syntax that ARM and ARM64 share.

use super::expr::{Expr, split_name};
use super::piece::{Encoded, Form, Piece, refuse};
use super::reader::Reader;
use super::source::quoted_length;

/// The condition codes of ARM and ARM64, by number.
pub(crate) const CONDITIONS: [&str; 16] =
    ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le", "al", "nv"];

pub(crate) fn condition(name: &str) -> Option<u32> {
    match name {
        "cs" => Some(2),
        "cc" => Some(3),
        _ => (0..).zip(CONDITIONS).find_map(|(code, known)| (known == name).then_some(code)),
    }
}

/// Splits at the commas outside brackets and strings.
pub(crate) fn split(text: &str) -> Encoded<Vec<&str>> {
    let mut operands = Vec::new();
    let (mut start, mut at, mut depth) = (0, 0, 0);
    while let Some(byte) = text.as_bytes().get(at) {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth -= 1,
            b'"' | b'\'' => at += quoted_length(&text[at..]) - 1,
            b',' if depth == 0 => {
                operands.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    if !text.trim().is_empty() {
        operands.push(text[start..].trim());
    }
    if depth != 0 {
        refuse!("the brackets do not match");
    }
    if operands.contains(&"") {
        refuse!("an operand is missing beside a comma");
    }
    Ok(operands)
}

/// The only way to write a number that Keystone always reads rightly.
pub(crate) fn hex(value: i64) -> String {
    format!("{}{:#x}", if value < 0 { "-" } else { "" }, value.unsigned_abs())
}

fn hex_float(value: f64) -> String {
    let sign = if value.is_sign_negative() { "-" } else { "" };
    let bits = value.abs().to_bits();
    match bits >> 52 {
        0 => format!("{sign}0x0.0p0"),
        exponent => format!("{sign}0x1.{:013x}p{}", bits << 12 >> 12, exponent as i64 - 1023),
    }
}

/// Splits `#:lo12:label` into `lo12` and `label`.
pub(crate) fn modifier(operand: &str) -> Option<(String, &str)> {
    let (name, rest) = operand.trim_start_matches(['#', ' ']).strip_prefix(':')?.split_once(':')?;
    Some((name.to_ascii_lowercase(), rest))
}

/// An ARM or ARM64 instruction with its integers taken out.
pub(crate) struct Template {
    /// With a `%` for each value.
    text: String,
    values: Vec<Expr>,
}

impl Template {
    pub fn read(reader: &mut Reader, mnemonic: &str, operands: &[&str]) -> Encoded<Template> {
        let mut template = Template { text: format!("{mnemonic} "), values: Vec::new() };
        let floating = ["fmov", "fcm"].iter().any(|name| mnemonic.starts_with(name))
            || mnemonic.starts_with("vmov") && mnemonic.contains(".f");
        for (index, operand) in operands.iter().enumerate() {
            if index > 0 {
                template.text += ", ";
            }
            match operand.trim_start_matches('#').parse::<f64>() {
                Ok(value) if floating || operand.contains('.') => {
                    template.text += &format!("#{}", hex_float(value))
                }
                // Keystone crashes on a name here.
                _ if index > 0 && (mnemonic.starts_with("movw") || mnemonic.starts_with("movt")) => {
                    template.operand(reader, &format!("#{operand}"))?;
                }
                _ => template.operand(reader, operand)?,
            }
        }
        Ok(template)
    }

    fn operand(&mut self, reader: &mut Reader, operand: &str) -> Encoded<()> {
        let mut rest = operand;
        while !rest.is_empty() {
            let (word, after) = split_name(rest);
            let signed_register = rest.starts_with(['-', '+'])
                && rest[1..].starts_with(|c: char| c.is_ascii_alphabetic())
                && !reader.defines(split_name(&rest[1..]).0);
            let is_value = match rest.as_bytes()[0] {
                b'#' | b'(' | b'~' | b'\'' | b'0'..=b'9' => true,
                b'-' | b'+' => !signed_register,
                b':' => modifier(rest).is_some(),
                _ => reader.is_constant(word),
            };
            if is_value {
                let (value, after) = rest.split_at(rest.find([',', ']', '}']).unwrap_or(rest.len()));
                // A lane's index and an alignment take no `#`.
                let bare = self.text.trim_end().ends_with(['[', ':']);
                self.text += if bare { "%" } else { "#%" };
                self.value(reader, value.trim_start_matches('#'))?;
                rest = after;
            } else if !word.is_empty() {
                self.text += &reader.register_name(word);
                rest = after;
            } else if rest.starts_with([' ', '\t', '[', ']', '{', '}', ',', '!', '^', '-', '+', ':']) {
                self.text += &rest[..1];
                rest = &rest[1..];
            } else {
                refuse!("unexpected `{rest}`");
            }
        }
        Ok(())
    }

    fn value(&mut self, reader: &mut Reader, text: &str) -> Encoded<()> {
        let value = match modifier(text) {
            None if text.trim() == "-0" && self.text.contains('[') => {
                // ARM encodes the sign of a zero offset.
                self.text.pop();
                self.text += "-0x0";
                return Ok(());
            }
            None => reader.expression(text)?,
            Some((name, symbol)) => {
                let address = match name.as_str() {
                    "got_lo12" => reader.address_slot(symbol)?,
                    _ => reader.expression(symbol)?,
                };
                let (shift, mask) = match name.trim_end_matches("_nc") {
                    "lo12" | "got_lo12" => (0, 0xfff),
                    "lower16" | "abs_g0" => (0, 0xffff),
                    "upper16" | "abs_g1" => (16, 0xffff),
                    "abs_g2" => (32, 0xffff),
                    "abs_g3" => (48, 0xffff),
                    _ => refuse!("`:{name}:` is not supported"),
                };
                if name.starts_with("abs_") {
                    self.text += &format!(", lsl #{shift:#x}");
                }
                let shifted = Expr::binary(">>", address, Expr::Number(shift))?;
                let checks_overflow = name.starts_with("abs_") && !name.ends_with("_nc");
                Expr::binary("&", shifted, Expr::Number(if checks_overflow { -1 } else { mask }))?
            }
        };
        self.values.push(value);
        Ok(())
    }

    /// Encodes it now if its values are known; otherwise it takes four bytes.
    pub fn piece(self, encode: impl Fn(&str, &[i64]) -> Encoded + 'static) -> Encoded<Piece> {
        let Template { text, values } = self;
        Ok(match values.iter().map(Expr::constant).collect::<Option<Vec<_>>>() {
            Some(known) => encode(&text, &known)?.into(),
            None => Piece::late(values, vec![Form::new(4, move |_, known| encode(&text, known))]),
        })
    }
}

/// A template's text with its values put back.
pub(crate) fn fill(text: &str, values: &[i64]) -> String {
    let mut values = values.iter();
    (text.split('%').map(|part| part.to_owned() + &values.next().map_or(String::new(), |&value| hex(value))))
        .collect()
}

/// A template's text with its mnemonic's stem swapped for the other of `pair`, if it ends in its
/// only immediate.
pub(crate) fn opposite(text: &str, pair: [&str; 2]) -> Option<String> {
    let swapped = |from, to| Some(format!("{to}{}", text.strip_prefix(from)?));
    let swapped = swapped(pair[0], pair[1]).or_else(|| swapped(pair[1], pair[0]))?;
    (text.matches('#').count() == 1 && text.ends_with(", #%")).then_some(swapped)
}
