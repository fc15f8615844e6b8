//! Errata of the instructions on general registers.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::{Operands, by, corrected, general_register, ones};
use crate::Reg;
use crate::errata::{Correction, Judge, Verdict, always_wrong, clock, random, reads};

pub(super) const CARRY: u64 = 1;
const PARITY: u64 = 4;
const ZERO: u64 = 0x40;
pub(super) const SIGN: u64 = 0x80;
pub(super) const OVERFLOW: u64 = 0x800;
const PAGE: u64 = 4096;

pub(super) fn judge(parsed: &Instruction) -> Option<Judge> {
    use Mnemonic::*;
    let is_32_bit = |n| parsed.op_register(n).is_gpr32();
    let is_relative = parsed.is_ip_rel_memory_operand();
    match parsed.mnemonic() {
        // Their constant is left out of a rip-relative address, which is thus one byte short.
        Shld | Shrd if is_relative && parsed.op2_kind() == OpKind::Immediate8 => Some(always_wrong()),
        Rorx if is_relative && parsed.ip_rel_memory_address().is_multiple_of(PAGE) => Some(always_wrong()),
        Rorx if is_relative => by(parsed, rotate),
        Bextr => by(parsed, extract_field),
        Bzhi => by(parsed, clear_high_bits),
        Blsi => by(parsed, |operands| corrected([flags(CARRY, flag_if(CARRY, operands.value(1)? != 0))])),
        Pdep | Pext if is_32_bit(0) && parsed.op2_kind() == OpKind::Register => by(parsed, scatter_or_gather),
        Cmpxchg if is_32_bit(1) => by(parsed, compare_and_exchange),
        Rdtsc | Rdtscp => {
            let half = |register, shift| Some((general_register(register)?, u32::MAX.into(), shift));
            Some(reads(clock, vec![half(Register::EAX, 0)?, half(Register::EDX, 32)?]))
        }
        Rdrand | Rdseed => {
            let register = parsed.op0_register();
            Some(reads(
                random,
                vec![(general_register(register)?, ones(8 * register.size() as u32) as u64, 0)],
            ))
        }
        Neg if parsed.has_lock_prefix() => by(parsed, negate),
        _ => None,
    }
}

pub(super) fn flags(mask: u64, value: u64) -> Correction {
    Correction::Register { reg: Reg::FLAGS, mask, value }
}

pub(super) fn flag_if(flag: u64, is_set: bool) -> u64 {
    if is_set { flag } else { 0 }
}

impl Operands<'_> {
    /// Gives the first operand, a register of 4 or 8 bytes, this value.
    fn result(&self, value: u128) -> Option<Correction> {
        let reg = general_register(self.parsed.op0_register())?;
        Some(Correction::Register { reg, mask: u64::MAX, value: (value & ones(self.bits(0))) as u64 })
    }

    /// The zero, sign and parity flags that a result gives.
    fn flags_of(&self, result: u128) -> u64 {
        let (is_negative, is_even) =
            (result >> (self.bits(0) - 1) == 1, (result as u8).count_ones().is_multiple_of(2));
        flag_if(ZERO, result == 0) | flag_if(SIGN, is_negative) | flag_if(PARITY, is_even)
    }
}

fn rotate(operands: &Operands) -> Option<Verdict> {
    let (value, bits) = (operands.value(1)?, operands.bits(0));
    corrected(operands.result((value << bits | value) >> (operands.value(2)? as u32 % bits)))
}

/// A length beyond the register's loses the top bit.
fn extract_field(operands: &Operands) -> Option<Verdict> {
    let [start, length, ..] = operands.value(2)?.to_le_bytes().map(u32::from);
    if start + length < operands.bits(0) {
        return Some(Verdict::Right);
    }
    let result = operands.value(1)?.unbounded_shr(start) & ones(length);
    corrected([operands.result(result)?, flags(ZERO, operands.flags_of(result))])
}

/// So does an index beyond it, and the carry is wrong for the last one inside.
fn clear_high_bits(operands: &Operands) -> Option<Verdict> {
    let (index, bits) = (u32::from(operands.value(2)? as u8), operands.bits(0));
    if index < bits - 1 {
        return Some(Verdict::Right);
    }
    let result = operands.value(1)? & ones(index);
    let set = operands.flags_of(result) | flag_if(CARRY, index >= bits);
    corrected([operands.result(result)?, flags(ZERO | SIGN | CARRY, set)])
}

/// The upper half of the mask's register is not ignored.
fn scatter_or_gather(operands: &Operands) -> Option<Verdict> {
    if operands.register(operands.parsed.op2_register().full_register()) >> 32 == 0 {
        return Some(Verdict::Right);
    }
    let (value, mask) = (operands.value(1)?, operands.value(2)?);
    let places = (0..32).filter(|place| mask >> place & 1 == 1).enumerate();
    let moved = places.map(|(packed, spread)| match operands.parsed.mnemonic() {
        Mnemonic::Pdep => (value >> packed & 1) << spread,
        _ => (value >> spread & 1) << packed,
    });
    corrected(operands.result(moved.sum()))
}

/// The upper half is cleared of a register that is not written: rax on success, the first operand on failure.
fn compare_and_exchange(operands: &Operands) -> Option<Verdict> {
    let first = operands.parsed.op0_register();
    let succeeds = operands.value(0)? == operands.register(Register::EAX);
    let kept = if succeeds { Register::RAX } else { first.full_register() };
    let value = operands.register(kept) as u64;
    let is_harmed = value >> 32 != 0 && first != Register::EAX;
    corrected(general_register(kept).filter(|_| is_harmed).map(|reg| Correction::Register {
        reg,
        mask: u64::MAX,
        value,
    }))
}

/// The flags come from the old value.
fn negate(operands: &Operands) -> Option<Verdict> {
    let old = operands.value(0)?;
    let new = old.wrapping_neg() & ones(operands.bits(0));
    let set = operands.flags_of(new) | flag_if(CARRY, old != 0) | flag_if(OVERFLOW, old != 0 && old == new);
    corrected([flags(CARRY | PARITY | ZERO | SIGN | OVERFLOW, set)])
}
