//! Encodes the ARM64 instructions that Keystone lacks or gets wrong, and hands it the rest.

use crate::assemble::expr::Expr;
use crate::assemble::keystone::{self, Engine};
use crate::assemble::layout::repeat;
use crate::assemble::operands::{Template, condition, fill, modifier, opposite, split};
use crate::assemble::piece::{Encoded, Form, Piece, refuse, signed_field, word};
use crate::assemble::reader::Reader;

const HINT: u32 = 0xd503_201f;
const HINTS: &[(&str, u32)] = &[
    ("dgh", 6),
    ("xpaclri", 7),
    ("pacia1716", 8),
    ("pacib1716", 10),
    ("autia1716", 12),
    ("autib1716", 14),
    ("esb", 16),
    ("csdb", 20),
    ("paciaz", 24),
    ("paciasp", 25),
    ("pacibz", 26),
    ("pacibsp", 27),
    ("autiaz", 28),
    ("autiasp", 29),
    ("autibz", 30),
    ("autibsp", 31),
    ("bti", 32),
    ("btic", 34),
    ("btij", 36),
    ("btijc", 38),
];

pub(crate) fn instruction(reader: &mut Reader, mnemonic: &str, operands: &str) -> Encoded<Piece> {
    let operands = split(operands)?;
    if let Some(piece) = pc_relative(reader, mnemonic, &operands)? {
        return Ok(piece);
    }
    if let Some(bits) = recent(reader, mnemonic, &operands)? {
        return Ok(word(bits).into());
    }
    Template::read(reader, mnemonic, &operands)?.piece(|text, values| {
        // Like llvm-mc, turns `sub sp, sp, #-4096` into `add sp, sp, #4096`.
        let other = opposite(text, ["add", "sub"]).or_else(|| opposite(text, ["cmp", "cmn"]));
        match (values, other) {
            (&[value @ -0xff_f000..0], Some(other)) => encode(&fill(&other, &[-value])),
            _ => encode(&fill(text, values)),
        }
    })
}

fn encode(text: &str) -> Encoded {
    match keystone::encode(Engine::Arm64, text)? {
        bytes if bytes.len() == 4 => Ok(bytes),
        _ => refuse!("the instruction does not take these operands"),
    }
}

/// A general register's number, and whether it has 64 bits.
fn general(reader: &Reader, text: &str) -> Encoded<(u32, bool)> {
    let name = reader.register_name(text);
    let number = match name.as_str() {
        "fp" => Some(29),
        "lr" => Some(30),
        "xzr" | "wzr" => Some(31),
        _ => (name.strip_prefix(['x', 'w']).and_then(|digits| digits.parse().ok()))
            .filter(|&number| number < 31),
    };
    let number = number.ok_or_else(|| format!("`{text}` is not a general register"))?;
    Ok((number, !name.starts_with('w')))
}

fn general_or_sp(reader: &Reader, text: &str) -> Encoded<u32> {
    if text.eq_ignore_ascii_case("sp") {
        return Ok(31);
    }
    match general(reader, text)? {
        (number @ 0..31, true) => Ok(number),
        _ => refuse!("`{text}` is neither an x register nor sp"),
    }
}

/// An instruction with a signed count of words, `width` bits from bit `low` up.
fn word_offset(bits: u32, target: Expr, low: u32, width: u32) -> Piece {
    let encode =
        move |at: i64, to: &[i64]| Ok(word(bits | signed_field(to[0].wrapping_sub(at), width, 4)? << low));
    Piece::branch(target, vec![Form::new(4, encode)])
}

fn pc_relative(reader: &mut Reader, mnemonic: &str, operands: &[&str]) -> Encoded<Option<Piece>> {
    let branch_condition =
        (mnemonic.strip_prefix('b')).and_then(|rest| condition(rest.trim_start_matches('.')));
    let nonzero = u32::from(mnemonic.ends_with("nz")) << 24;
    Ok(Some(match (mnemonic, operands, branch_condition) {
        ("b", [to], _) => word_offset(0x1400_0000, reader.target(to, 0)?, 0, 26),
        ("bl", [to], _) => word_offset(0x9400_0000, reader.target(to, 0)?, 0, 26),
        (_, [to], Some(code)) => word_offset(0x5400_0000 | code, reader.target(to, 0)?, 5, 19),
        ("cbz" | "cbnz", [tested, to], _) => {
            let (number, wide) = general(reader, tested)?;
            word_offset(0x3400_0000 | u32::from(wide) << 31 | nonzero | number, reader.target(to, 0)?, 5, 19)
        }
        ("tbz" | "tbnz", [tested, bit, to], _) => {
            let (number, wide) = general(reader, tested)?;
            let bit = match reader.constant(bit)? {
                bit @ 0..64 if wide || bit < 32 => bit as u32,
                bit => refuse!("`{tested}` has no bit {bit}"),
            };
            let bits = 0x3600_0000 | (bit >> 5) << 31 | nonzero | (bit & 31) << 19 | number;
            word_offset(bits, reader.target(to, 0)?, 5, 14)
        }
        ("adr" | "adrp", [into, of], _) => {
            let (number, true) = general(reader, into)? else {
                refuse!("an address needs an x register");
            };
            let target = match modifier(of) {
                Some((name, symbol)) if name == "got" => reader.address_slot(symbol)?,
                Some((name, symbol)) if name == "pg_hi21" => reader.target(symbol, 0)?,
                _ => reader.target(of, 0)?,
            };
            let (bits, unit) = if mnemonic == "adrp" { (0x9000_0000, 4096) } else { (0x1000_0000, 1) };
            let encode = move |at: i64, to: &[i64]| {
                let field = signed_field((to[0] & -unit).wrapping_sub(at & -unit), 21, unit)?;
                Ok(word(bits | (field & 3) << 29 | (field >> 2) << 5 | number))
            };
            Piece::late(vec![target], vec![Form::new(4, encode)])
        }
        ("ldr" | "ldrsw" | "prfm", [into, from], _) if !from.starts_with('[') => {
            literal(reader, mnemonic, into, from)?
        }
        _ => return Ok(None),
    }))
}

fn literal(reader: &mut Reader, mnemonic: &str, into: &str, from: &str) -> Encoded<Piece> {
    let into = match into.strip_prefix('#') {
        Some(operation) => format!("#{:#x}", reader.constant(operation)?),
        None => reader.register_name(into),
    };
    let target = match from.strip_prefix('=') {
        None => reader.target(from, 0)?,
        Some(value) => {
            let value = reader.expression(value)?;
            let size = if into.starts_with(['w', 's']) { 4 } else { 8 };
            if let (Some(known), Ok((number, wide))) = (value.constant(), general(reader, &into))
                && let Some(half) = (0..size as u32 / 2).find(|half| known & !(0xffff << (16 * half)) == 0)
            {
                let immediate = (known >> (16 * half)) as u32 & 0xffff;
                return Ok(
                    word(0x5280_0000 | u32::from(wide) << 31 | half << 21 | immediate << 5 | number).into()
                );
            }
            reader.literal(value, size)
        }
    };
    let bytes = encode(&format!("{mnemonic} {into}, #0x0"))?;
    let bits = bytes.try_into().map_or(0, u32::from_le_bytes);
    Ok(word_offset(bits & !(0x7_ffff << 5), target, 5, 19))
}

/// What Keystone predates: `udf`, pointer authentication, BTI and the LSE atomics.
fn recent(reader: &mut Reader, mnemonic: &str, operands: &[&str]) -> Encoded<Option<u32>> {
    let spelling = mnemonic.to_owned() + &operands.concat().to_ascii_lowercase();
    if let Some((_, number)) = HINTS.iter().find(|(name, _)| *name == spelling) {
        return Ok(Some(HINT | number << 5));
    }
    let signing = ["pacia", "pacib", "pacda", "pacdb", "autia", "autib", "autda", "autdb"];
    let signing = (0u32..).zip(signing).find(|&(_, name)| name == mnemonic);
    Ok(Some(match (mnemonic, operands, signing) {
        ("retaa", [], _) => 0xd65f_0bff,
        ("retab", [], _) => 0xd65f_0fff,
        ("udf", [code], _) => {
            u16::try_from(reader.constant(code)?).map_err(|_| "the code must be from 0 to 65535")?.into()
        }
        ("xpaci", [pointer], _) => 0xdac1_43e0 | general(reader, pointer)?.0,
        (_, [pointer, salt], Some((code, _))) => {
            0xdac1_0000 | code << 10 | general_or_sp(reader, salt)? << 5 | general(reader, pointer)?.0
        }
        _ => return atomic(reader, mnemonic, operands),
    }))
}

fn atomic(reader: &Reader, mnemonic: &str, operands: &[&str]) -> Encoded<Option<u32>> {
    const OPERATIONS: [&str; 8] = ["add", "clr", "eor", "set", "smax", "smin", "umax", "umin"];
    let arithmetic = || {
        let rest = mnemonic.strip_prefix("ld").or(mnemonic.strip_prefix("st"))?;
        (0u32..)
            .zip(OPERATIONS)
            .find_map(|(code, name)| Some((0x3820_0000 | code << 12, rest.strip_prefix(name)?)))
    };
    let (bits, suffix, acquire, release) = if let Some(suffix) = mnemonic.strip_prefix("cas") {
        (0x08a0_7c00, suffix, 1 << 22, 1 << 15)
    } else if let Some((bits, suffix)) =
        (mnemonic.strip_prefix("swp").map(|rest| (0x3820_8000, rest))).or_else(arithmetic)
    {
        (bits, suffix, 1 << 23, 1 << 22)
    } else {
        return Ok(None);
    };
    let stores_only = mnemonic.starts_with("st");
    let ordering = match suffix.strip_suffix(['b', 'h']).unwrap_or(suffix) {
        "" => 0,
        "l" => release,
        "a" if !stores_only => acquire,
        "al" if !stores_only => acquire | release,
        _ => return Ok(None),
    };
    let (source, result, memory) = match (operands, stores_only) {
        ([source, memory], true) => (source, None, memory),
        ([source, result, memory], false) => (source, Some(general(reader, result)?), memory),
        _ => refuse!("the instruction does not take these operands"),
    };
    let (source, wide) = general(reader, source)?;
    let (result, result_wide) = result.unwrap_or((31, wide));
    let size = match (suffix.chars().last(), wide) {
        (Some('b'), false) => 0,
        (Some('h'), false) => 1,
        (Some('b' | 'h'), true) => refuse!("a byte or halfword needs w registers"),
        _ => 2 + u32::from(wide),
    };
    if wide != result_wide {
        refuse!("the registers differ in size");
    }
    let base = (memory.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')))
        .ok_or("expected an address such as [x0]")?;
    let base = general_or_sp(reader, base.trim())?;
    Ok(Some(bits | size << 30 | ordering | source << 16 | base << 5 | result))
}

pub(super) fn fill_with_nops(out: &mut [u8], _is_thumb: bool, _longest: usize) {
    let odd = out.len() % 4;
    repeat(&mut out[odd..], &word(0xd503_201f));
}
