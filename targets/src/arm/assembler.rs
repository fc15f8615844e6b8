//! Encodes the ARM instructions that Keystone gets wrong, and hands it the rest.

use super::thumb;
use crate::assemble::expr::Expr;
use crate::assemble::keystone::{self, Engine};
use crate::assemble::layout::repeat;
use crate::assemble::operands::{CONDITIONS, Template, condition, fill, hex, opposite, split};
use crate::assemble::piece::{Encoded, Form, Piece, refuse, signed_field, within_reach, word};
use crate::assemble::reader::Reader;

pub(super) const ALWAYS: u32 = 14;

/// Pairs that do the same once the immediate is negated (0) or inverted (1).
const OPPOSITES: &[(&str, &str, i64)] =
    &[("add", "sub", 0), ("cmp", "cmn", 0), ("mov", "mvn", 1), ("and", "bic", 1), ("adc", "sbc", 1)];

/// Each instruction that can name a literal, and how far it reaches in ARM code.
const LITERAL_ACCESSES: &[(&str, i64)] = &[
    ("ldr", 4095),
    ("ldrb", 4095),
    ("str", 4095),
    ("strb", 4095),
    ("ldrh", 255),
    ("ldrsb", 255),
    ("ldrsh", 255),
    ("ldrd", 255),
    ("strh", 255),
    ("vldr", 1020),
    ("vstr", 1020),
];

/// The instruction set, and the condition of the enclosing `it` block.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub thumb: bool,
    pub it: Option<u32>,
}

impl State {
    pub fn encode(self, text: &str) -> Encoded {
        let (old, new) =
            if self.thumb { (Engine::Thumb, Engine::ThumbV8) } else { (Engine::Arm, Engine::ArmV8) };
        let (text, skip) = match self.it {
            Some(code) => (format!("it {}\n{text}", CONDITIONS[code as usize]), 2),
            None => (text.to_owned(), 0),
        };
        let bytes = keystone::encode(old, &text).or_else(|_| keystone::encode(new, &text))?;
        match bytes.len().saturating_sub(skip) {
            4 => Ok(bytes[skip..].to_vec()),
            2 if self.thumb => Ok(bytes[skip..].to_vec()),
            _ => refuse!("the instruction does not take these operands"),
        }
    }

    /// Like llvm-mc, turns `sub r0, #-4` into `add r0, #4`.
    fn encode_or_opposite(self, text: &str, values: &[i64]) -> Encoded {
        if values.iter().any(|value| !(-1 << 31..1 << 32).contains(value)) && !text.starts_with('v') {
            refuse!("the immediate does not fit in 32 bits");
        }
        self.encode(&fill(text, values)).or_else(|refusal| {
            let other = OPPOSITES.iter().find_map(|&(a, b, less)| Some((opposite(text, [a, b])?, less)));
            match (other, values) {
                (Some((other, less)), [value]) => self
                    .encode(&fill(&other, &[value.wrapping_neg().wrapping_sub(less) & 0xffff_ffff]))
                    .map_err(|_| refusal),
                _ => Err(refusal),
            }
        })
    }
}

/// The condition of `mnemonic`, if it is `stem` with or without one.
fn conditional(mnemonic: &str, stem: &str) -> Option<u32> {
    match mnemonic.split('.').next()?.strip_prefix(stem)? {
        "" => Some(ALWAYS),
        suffix => condition(suffix).filter(|&code| code <= ALWAYS),
    }
}

pub(super) fn register(reader: &Reader, text: &str) -> Option<u32> {
    let name = reader.register_name(text);
    let named = (9..).zip(["sb", "sl", "fp", "ip", "sp", "lr", "pc"]).find(|&(_, known)| known == name);
    let numbered = || name.strip_prefix('r')?.parse().ok().filter(|&number| number < 16);
    named.map(|(number, _)| number).or_else(numbered)
}

/// The twelve bits for `value`, if it is a byte rotated by an even amount.
pub(super) fn rotated_byte(value: u32) -> Option<u32> {
    (0..16).find_map(|turn| Some(turn << 8 | u32::from(u8::try_from(value.rotate_left(2 * turn)).ok()?)))
}

pub(crate) fn instruction(reader: &mut Reader, mnemonic: &str, operands: &str) -> Encoded<Piece> {
    let operands = split(operands)?;
    let state = State { thumb: reader.thumb, it: reader.it_block.pop() };
    if let Some(piece) = thumb::if_then(reader, mnemonic, &operands)? {
        return Ok(piece);
    }
    if let Some(piece) = pc_relative(reader, state, mnemonic, &operands)? {
        return Ok(piece);
    }
    Template::read(reader, mnemonic, &operands)?
        .piece(move |text, values| state.encode_or_opposite(text, values))
}

fn pc_relative(
    reader: &mut Reader,
    state: State,
    mnemonic: &str,
    operands: &[&str],
) -> Encoded<Option<Piece>> {
    let Some((last, registers)) = operands.split_last() else {
        return Ok(None);
    };
    if operands.iter().any(|operand| operand.starts_with('[')) || register(reader, last).is_some() {
        return Ok(None);
    }
    let bias = if state.thumb { 4 } else { 8 };
    let form_of = |stem| Some((stem, conditional(mnemonic, stem)?));
    let first = registers.first().and_then(|text| register(reader, text));
    let form = ["b", "bl", "blx", "adr", "cbz", "cbnz"].into_iter().find_map(form_of);
    if let Some((stem, code)) = form {
        if stem == "blx" && reader.expression(last.trim_start_matches('#'))?.constant().is_some() {
            refuse!("blx needs a label or a register");
        }
        let target = reader.target(last, bias)?;
        return Ok(Some(match (stem, registers.len(), first) {
            ("b" | "bl" | "blx", 0, _) if state.thumb => {
                Piece::branch(target, thumb::branch(state, stem, code, mnemonic)?)
            }
            ("b" | "bl" | "blx", 0, _) => Piece::branch(target, vec![branch(stem != "b", code)]),
            ("adr", 1, Some(into)) if state.thumb => {
                Piece::late(vec![target], thumb::address(into, mnemonic))
            }
            ("adr", 1, Some(into)) => Piece::late(vec![target], vec![address(into, code)]),
            ("cbz" | "cbnz", 1, Some(tested @ 0..8)) if state.thumb => {
                Piece::branch(target, vec![thumb::compare_and_branch(tested, stem == "cbnz")])
            }
            _ => refuse!("the instruction does not take these operands"),
        }));
    }
    let access = LITERAL_ACCESSES.iter().find_map(|&(stem, reach)| Some((form_of(stem)?, reach)));
    let Some(((stem, code), reach)) = access else {
        return Ok(None);
    };
    let names: Vec<_> = registers.iter().map(|text| reader.register_name(text)).collect();
    let names = names.join(", ");
    let target = match last.strip_prefix('=') {
        None => reader.target(last, bias)?,
        Some(_) if stem != "ldr" => refuse!("only ldr takes `=value`"),
        Some(value) => {
            let value = reader.expression(value)?;
            if let (Expr::Number(known), Some(0..=12 | 14)) = (&value, first) {
                let suffix = if code == ALWAYS { "" } else { CONDITIONS[code as usize] };
                let width = if state.thumb { ".w" } else { "" };
                let moved = state.encode_or_opposite(&format!("mov{suffix}{width} {names}, #%"), &[*known]);
                if let Ok(bytes) =
                    moved.or_else(|_| state.encode(&format!("movw{suffix} {names}, #{}", hex(*known))))
                {
                    return Ok(Some(bytes.into()));
                }
            }
            reader.literal(value, 4)
        }
    };
    let (reach, step) = match (stem, state.thumb) {
        ("vldr" | "vstr", _) | ("ldrd", true) => (1020, 4),
        (_, true) => (4095, 1),
        _ => (reach, 1),
    };
    let widen = state.thumb && step == 1 && !mnemonic.contains('.');
    let text = format!("{mnemonic}{} {names}", if widen { ".w" } else { "" });
    let mut forms = vec![Form::new(4, move |at, to| {
        let offset = within_reach(to[0].wrapping_sub((at + bias) & !3), -reach, reach, step)? * step;
        state.encode(&format!("{text}, [pc, #{}]", hex(offset)))
    })];
    if let (true, "ldr", Some(into @ 0..8)) = (state.thumb, stem, first) {
        forms.insert(0, thumb::words_ahead(0x4800 | into << 8));
        forms = thumb::of_width(forms, mnemonic);
    }
    Ok(Some(Piece::late(vec![target], forms)))
}

/// As a linker would, a call becomes `bl` or `blx` to suit its target.
fn branch(links: bool, code: u32) -> Form {
    Form::new(4, move |at, to| {
        let distance = (to[0] & !1).wrapping_sub(at + 8);
        if to[0] & 1 == 0 {
            return Ok(word(
                code << 28 | 0x0a00_0000 | u32::from(links) << 24 | signed_field(distance, 24, 4)?,
            ));
        }
        if !links || code != ALWAYS {
            refuse!("only an unconditional call can enter Thumb code directly");
        }
        let halves = signed_field(distance, 25, 2)?;
        Ok(word(0xfa00_0000 | (halves & 1) << 24 | halves >> 1))
    })
}

fn address(into: u32, code: u32) -> Form {
    Form::new(4, move |at, to| {
        let distance = within_reach(to[0].wrapping_sub(at + 8), i32::MIN.into(), i32::MAX.into(), 1)?;
        let operation = if distance < 0 { 0x024f_0000 } else { 0x028f_0000 };
        match rotated_byte(distance.unsigned_abs() as u32) {
            Some(immediate) => Ok(word(code << 28 | operation | into << 12 | immediate)),
            None => {
                refuse!("adr cannot add {distance} to pc; use ldr with `=label`, or movw and movt")
            }
        }
    })
}

/// A Thumb instruction is narrow unless it needs four bytes, or is asked to be wide.
pub(super) fn raw_instruction(bits: u32, is_thumb: bool, is_wide: bool) -> Vec<u8> {
    match is_thumb {
        true if bits > 0xffff || is_wide => thumb::wide(bits),
        true => thumb::narrow(bits),
        false => word(bits),
    }
}

pub(super) fn fill_with_nops(out: &mut [u8], is_thumb: bool, _longest: usize) {
    repeat(out, &raw_instruction(if is_thumb { 0xbf00 } else { 0xe320_f000 }, is_thumb, false));
    if !is_thumb && out.len() % 4 == 3 {
        out[out.len() - 1] = 0xa0;
    }
}
