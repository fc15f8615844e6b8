//! Operands in Intel syntax, for the assembler.

use crate::assemble::expr::{Expr, split_name};
use crate::assemble::piece::{Encoded, refuse};
use crate::assemble::reader::Reader;

pub(super) enum Operand {
    Register(String),
    Immediate(Expr),
    Memory(Memory),
}

pub(super) struct Memory {
    /// Such as `qword ptr `, or empty.
    pub size: String,
    /// Such as `fs:`, or empty.
    pub segment: String,
    /// The base, and the index with its scale, as Keystone reads them.
    pub registers: Vec<String>,
    pub displacement: Expr,
    /// Whether it is a name alone, which a branch takes as its target.
    pub bare: bool,
}

/// The bytes in a general register.
pub(super) fn general_size(name: &str) -> Option<usize> {
    const WORDS: [&str; 8] = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"];
    const BYTES: [&str; 12] = ["al", "cl", "dl", "bl", "ah", "ch", "dh", "bh", "spl", "bpl", "sil", "dil"];
    let extended = |suffix| {
        let digits = name.strip_prefix('r').and_then(|rest| rest.strip_suffix(suffix));
        matches!(digits.map(str::parse), Some(Ok(8..16u8)))
    };
    let classic = |prefix| name.strip_prefix(prefix).is_some_and(|rest| WORDS.contains(&rest));
    let sizes = [
        (8, classic("r") || extended("")),
        (4, classic("e") || extended("d")),
        (2, classic("") || extended("w")),
        (1, BYTES.contains(&name) || extended("b")),
    ];
    sizes.into_iter().find_map(|(size, matches)| matches.then_some(size))
}

fn register(text: &str) -> Option<String> {
    let name = text.trim().to_ascii_lowercase();
    let numbered =
        |family| name.strip_prefix(family).is_some_and(|digits| digits.parse::<u8>().is_ok_and(|n| n < 32));
    let known = general_size(&name).is_some()
        || ["rip", "riz", "eiz", "cs", "ds", "es", "fs", "gs", "ss", "st"].contains(&name.as_str())
        || matches!(name.as_bytes(), [b's', b't', b'(', b'0'..=b'7', b')'])
        || ["xmm", "ymm", "zmm", "mm", "cr", "dr"].into_iter().any(numbered);
    // Keystone refuses the registers that APX adds, which is better than taking them for imports.
    let from_apx = matches!(name.strip_prefix('r').map(str::parse), Some(Ok(16..32u8)));
    (known || from_apx).then_some(name)
}

/// What follows `keyword`, if `text` starts with it in any case.
pub(super) fn after<'a>(keyword: &str, text: &'a str) -> Option<&'a str> {
    let (word, rest) = split_name(text);
    (word.eq_ignore_ascii_case(keyword) && !rest.is_empty()).then(|| rest.trim_start())
}

impl Operand {
    pub fn read(reader: &mut Reader, text: &str) -> Encoded<Operand> {
        if let Some(name) = register(text) {
            return Ok(Operand::Register(name));
        }
        if text.starts_with(['%', '$']) && text[1..].starts_with(|c: char| c.is_ascii_alphanumeric()) {
            refuse!("this looks like AT&T syntax, and only Intel syntax is read");
        }
        if let Some(value) = after("offset", text) {
            let value = after("flat", value).map_or(value, |rest| rest.trim_start_matches(':'));
            return Ok(Operand::Immediate(reader.expression(value)?));
        }
        let (word, rest) = split_name(text);
        let (size, text) = match after("ptr", rest.trim_start()) {
            Some(rest) => (format!("{} ptr ", word.to_ascii_lowercase()), rest),
            None => (String::new(), text),
        };
        let (segment, text) =
            match text.split_once(':').map(|(name, rest)| (register(name.trim_start_matches('[')), rest)) {
                Some((Some(name), rest)) => (name + ":", rest),
                _ => (String::new(), text),
            };
        let bare = size.is_empty() && segment.is_empty() && !text.contains('[');
        let mut memory = Memory { size, segment, registers: Vec::new(), displacement: Expr::Number(0), bare };
        if bare {
            memory.displacement = reader.expression(text)?;
            if memory.displacement.addresses() == 0 {
                return Ok(Operand::Immediate(memory.displacement));
            }
        } else {
            memory.read_address(reader, text)?;
        }
        Ok(Operand::Memory(memory))
    }
}

impl Memory {
    fn read_address(&mut self, reader: &mut Reader, text: &str) -> Encoded<()> {
        // `table[rax][8]` is a sum.
        let sum = text.replace('[', "+").replace(']', " ");
        let mut displacement = String::from("0");
        for term in terms(&sum) {
            let body = term.trim_start_matches(['+', ' ', '\t']);
            let scaled = body
                .split_once('*')
                .and_then(|(a, b)| (register(a).map(|name| (name, b))).or_else(|| Some((register(b)?, a))));
            if let Some(name) = register(body) {
                let place = self.registers.iter().take_while(|known| !known.contains('*')).count();
                self.registers.insert(place, name);
            } else if let Some((name, scale)) = scaled {
                match reader.constant(scale)? {
                    scale @ (1 | 2 | 4 | 8) => self.registers.push(format!("{name}*{scale}")),
                    _ => refuse!("the scale must be 1, 2, 4 or 8"),
                }
            } else if register(body.trim_start_matches('-')).is_some() {
                refuse!("a register cannot be subtracted");
            } else if let Some(symbol) = body.trim_end().strip_suffix("@GOTPCREL") {
                self.displacement = reader.address_slot(symbol)?;
            } else if !body.is_empty() {
                displacement.extend(["+", body]);
            }
        }
        self.displacement = Expr::binary("+", self.displacement.clone(), reader.expression(&displacement)?)?;
        match &mut self.registers[..] {
            [] | [_] => {}
            [base, index] if base.contains('*') || base == "rip" || index.starts_with("rip") => {
                refuse!("this address cannot be encoded")
            }
            // The stack pointer cannot be an index.
            [base, index] if index == "rsp" => std::mem::swap(base, index),
            [_, _] => {}
            _ => refuse!("an address has at most two registers"),
        }
        if self.registers.iter().skip(1).any(|name| name == "rsp")
            || self.registers.iter().any(|name| name.starts_with("rsp*"))
        {
            refuse!("rsp cannot be an index");
        }
        Ok(())
    }
}

/// Splits before each `+` or `-` that joins two terms.
fn terms(sum: &str) -> Vec<&str> {
    let mut terms = Vec::new();
    let (mut start, mut depth, mut after_operand) = (0, 0, false);
    for (at, c) in sum.char_indices().filter(|(_, c)| !c.is_whitespace()) {
        if matches!(c, '+' | '-') && depth == 0 && after_operand {
            terms.push(&sum[start..at]);
            start = at;
        }
        depth += i32::from(c == '(') - i32::from(c == ')');
        after_operand = !"+-*/%<>&|^~(".contains(c);
    }
    terms.push(&sum[start..]);
    terms
}
