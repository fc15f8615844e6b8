//! Errata of SSE 4.2's string comparisons.

use iced_x86::{Instruction, Mnemonic, Register};

use super::integer::{CARRY, OVERFLOW, flag_if, flags};
use super::{Operands, by, corrected, general_register, ones};
use crate::errata::{Correction, Judge, Verdict};

/// The bits of the control byte.
const WORDS: u8 = 1;
const FINDS_SUBSTRING: u8 = 0xc;
const NEGATES: u8 = 0x10;
const ONLY_WITHIN_LENGTH: u8 = 0x20;
const LAST_OR_EXPANDED: u8 = 0x40;

pub(super) fn judge(parsed: &Instruction) -> Option<Judge> {
    use Mnemonic::*;
    match parsed.mnemonic() {
        Pcmpestri | Pcmpestrm | Pcmpestri64 | Pcmpestrm64 => by(parsed, explicit_lengths),
        Pcmpistri | Pcmpistrm if finds_substring(parsed) => by(parsed, |operands| substring(operands, None)),
        _ => None,
    }
}

fn finds_substring(parsed: &Instruction) -> bool {
    parsed.immediate8() & FINDS_SUBSTRING == FINDS_SUBSTRING
}

/// The lengths are taken as 32-bit numbers whose sign can be dropped.
fn explicit_lengths(operands: &Operands) -> Option<Verdict> {
    let is_wide = matches!(operands.parsed.mnemonic(), Mnemonic::Pcmpestri64 | Mnemonic::Pcmpestrm64);
    let lengths = [Register::RAX, Register::RDX].map(|register| operands.register(register) as i64);
    if lengths.iter().any(|&length| length as i32 == i32::MIN || is_wide && i32::try_from(length).is_err()) {
        Some(Verdict::Wrong)
    } else if finds_substring(operands.parsed) {
        substring(operands, Some(lengths.map(|length| (length as i32).unsigned_abs())))
    } else {
        Some(Verdict::Right)
    }
}

/// A match that runs off the end of the register is missed. Without lengths, a zero ends each string.
fn substring(operands: &Operands, lengths: Option<[u32; 2]>) -> Option<Verdict> {
    let (control, [needle, text]) = (operands.parsed.immediate8(), [operands.value(0)?, operands.value(1)?]);
    let (bits, count) = if control & WORDS == 0 { (8, 16) } else { (16, 8) };
    let unit = |string: u128, n: u32| string >> (n * bits) & ones(bits);
    let terminated = |string| (0..count).find(|&n| unit(string, n) == 0).unwrap_or(count);
    let [needle_length, text_length] = lengths.unwrap_or_else(|| [needle, text].map(terminated));
    let matches = |at: u32| {
        (0..needle_length.min(count - at))
            .all(|n| at + n < text_length && unit(needle, n) == unit(text, at + n))
    };
    let is_negated =
        |at: u32| control & NEGATES != 0 && (control & ONLY_WITHIN_LENGTH == 0 || at < text_length);
    let found = Vec::from_iter((0..count).filter(|&at| matches(at) != is_negated(at)));

    let is_other_form = control & LAST_OR_EXPANDED != 0;
    let result = if matches!(
        operands.parsed.mnemonic(),
        Mnemonic::Pcmpestri | Mnemonic::Pcmpestri64 | Mnemonic::Pcmpistri
    ) {
        let index = if is_other_form { found.last() } else { found.first() };
        Correction::Register {
            reg: general_register(Register::RCX)?,
            mask: u64::MAX,
            value: (*index.unwrap_or(&count)).into(),
        }
    } else {
        let width = if is_other_form { bits } else { 1 };
        Correction::Vector {
            number: 0,
            mask: u128::MAX,
            value: found.iter().map(|at| ones(width) << (at * width)).sum(),
        }
    };
    let set = flag_if(CARRY, !found.is_empty()) | flag_if(OVERFLOW, found.first() == Some(&0));
    corrected([result, flags(CARRY | OVERFLOW, set)])
}
