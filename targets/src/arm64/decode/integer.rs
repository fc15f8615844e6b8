//! Data processing on general registers.

use super::{A, D, M, N, T, Word, require};
use crate::instruction::Effects;
use crate::{Bitwise, Comparison, Effect, Index, Reg, RegSet, Source, Sum, Width};

pub(super) fn with_immediate(word: Word, address: u64, effects: &mut Effects) -> Option<()> {
    match word.bits(25, 23) {
        0 | 1 => {
            let distance = word.signed(23, 5) << 2 | i64::from(word.bits(30, 29));
            let (from, distance) =
                if word.bit(31) { (address & !0xfff, distance << 12) } else { (address, distance) };
            copy(word.reg(D), from.wrapping_add_signed(distance).into(), Width::FULL, effects);
        }
        2 => add_immediate(word, effects),
        4 => logical_immediate(word, effects)?,
        5 => move_wide(word, effects)?,
        6 => bitfield(word, effects)?,
        7 => {
            require(word.bits(30, 29) == 0 && !word.bit(21) && has_valid_size(word))?;
            compute(word, word.regs([N, M]), effects);
        }
        _ => return None,
    }
    Some(())
}

pub(super) fn with_registers(word: Word, effects: &mut Effects) -> Option<()> {
    let sets_flags = word.bit(29);
    match word.bits(28, 21) {
        0x50..0x58 => logical(word, effects)?,
        0x58 | 0x5a | 0x5c => {
            let index = shifted(word, effects)?;
            add(word, word.reg(D), word.reg(N), index, effects);
        }
        0x59 => {
            let shift = word.bits(12, 10) as u8;
            let width = Width { bytes: 1 << word.bits(14, 13), signed: word.bit(15) };
            require(shift <= 4)?;
            let index = word.reg(M).map(|reg| Index { width, shift, ..Index::of(reg) });
            add(word, result_or_sp(word, sets_flags), Some(word.reg_or_sp(N)), index, effects);
        }
        // With carry.
        0xd0 if word.bits(15, 10) == 0 => {
            let flags = if sets_flags { Reg::FLAGS.into() } else { RegSet::EMPTY };
            effects.compute(word.regs([D]) | flags, word.regs([N, M]) | Reg::FLAGS);
        }
        // Conditional compare.
        0xd2 if sets_flags && !word.bit(10) && !word.bit(4) => {
            let compared = if word.bit(11) { word.regs([N]) } else { word.regs([N, M]) };
            effects.compute(Reg::FLAGS, compared | Reg::FLAGS);
        }
        0xd4 if !sets_flags && !word.bit(11) => select(word, effects),
        0xd6 if !sets_flags => compute(word, one_or_two_sources(word)?, effects),
        0xd8..=0xdf if word.bits(30, 29) == 0 => multiply(word, effects)?,
        _ => return None,
    }
    Some(())
}

fn copy(to: Option<Reg>, from: Source, width: Width, effects: &mut Effects) {
    match (to, from) {
        (Some(to), Source::Constant(value)) => effects.copy(to, width.extend(value), width),
        (Some(to), _) => effects.copy(to, from, width),
        (None, _) => {}
    }
}

fn compute(word: Word, from: RegSet, effects: &mut Effects) {
    if let Some(to) = word.reg(D) {
        effects.compute(to, from);
    }
}

/// A sum of one term is a copy.
fn sum(to: Option<Reg>, sum: Sum, width: Width, effects: &mut Effects) {
    match (to, sum) {
        (_, Sum { base: Some(base), index: None, offset: 0 }) => copy(to, base.into(), width, effects),
        (_, Sum { base: None, index: None, offset }) => copy(to, (offset as u64).into(), width, effects),
        (Some(to), _) => effects.add(to, sum, width),
        (None, _) => {}
    }
}

fn compare(word: Word, left: Source, right: Source, comparison: Comparison, effects: &mut Effects) {
    effects.push(Effect::Compare { left, right, comparison, bytes: word.width().bytes });
}

/// Register 31 is sp as a result, unless the instruction sets the flags.
fn result_or_sp(word: Word, sets_flags: bool) -> Option<Reg> {
    if sets_flags { word.reg(D) } else { Some(word.reg_or_sp(D)) }
}

fn add_immediate(word: Word, effects: &mut Effects) {
    let amount = i64::from(word.bits(21, 10)) << if word.bit(22) { 12 } else { 0 };
    let (base, subtracts, sets_flags) = (word.reg_or_sp(N), word.bit(30), word.bit(29));
    let offset = if subtracts { -amount } else { amount };
    // Adding a number sets the flags as subtracting its negation does, but for the carry from zero.
    if sets_flags && (subtracts || amount != 0) {
        compare(word, base.into(), (-offset as u64).into(), Comparison::Subtract, effects);
    } else if sets_flags {
        effects.compute(Reg::FLAGS, base);
    }
    sum(result_or_sp(word, sets_flags), Sum::at(base, offset), word.width(), effects);
}

fn add(word: Word, to: Option<Reg>, base: Option<Reg>, index: Option<Index>, effects: &mut Effects) {
    let subtracted = word.bit(30);
    let total = Sum { base, index: index.map(|index| Index { subtracted, ..index }), offset: 0 };
    if word.bit(29) && subtracted {
        let right = match index {
            None => 0.into(),
            Some(index) if index.shift == 0 && index.width.bytes >= word.width().bytes => index.reg.into(),
            Some(_) => {
                effects.add(T[1], Sum { index, ..Sum::constant(0) }, word.width());
                T[1].into()
            }
        };
        compare(word, base.map_or(0.into(), Source::from), right, Comparison::Subtract, effects);
    } else if word.bit(29) {
        effects.compute(Reg::FLAGS, total.reads());
    }
    sum(to, total, word.width(), effects);
}

/// The second source of a "shifted register" form; inside, `None` for the zero register.
fn shifted(word: Word, effects: &mut Effects) -> Option<Option<Index>> {
    let shift = word.bits(15, 10) as u8;
    require(shift < 8 * word.width().bytes)?;
    Some(word.reg(M).map(|reg| {
        if shift == 0 || word.bits(23, 22) == 0 {
            return Index { shift, ..Index::of(reg) };
        }
        effects.compute(T[0], reg);
        Index::of(T[0])
    }))
}

/// Whether the `N` bit agrees with `sf`, and the field in bits 15 to 10 names a bit of the register.
fn has_valid_size(word: Word) -> bool {
    word.bit(22) == word.bit(31) && (word.bit(31) || !word.bit(15))
}

/// The manual's `DecodeBitMasks`: a rotated run of ones, repeated.
fn bit_mask(word: Word) -> Option<u64> {
    let size = 1 << (word.bits(22, 22) << 6 | !word.bits(15, 10) & 63).checked_ilog2()?;
    let ones = word.bits(15, 10) % size + 1;
    require(ones < size && size <= 8 * u32::from(word.width().bytes))?;
    let repeated = ((1 << ones) - 1) * (u64::MAX / (u64::MAX >> (64 - size)));
    Some(word.width().extend(repeated.rotate_right(word.bits(21, 16))))
}

fn logical_immediate(word: Word, effects: &mut Effects) -> Option<()> {
    let (mask, width, sets_flags) = (bit_mask(word)?, word.width(), word.bits(30, 29) == 3);
    let operation = [Bitwise::And, Bitwise::Or, Bitwise::Xor, Bitwise::And][word.bits(30, 29) as usize];
    if sets_flags {
        compare(word, word.source(N), mask.into(), Comparison::And, effects);
    }
    match (result_or_sp(word, sets_flags), word.reg(N)) {
        (Some(to), Some(from)) => effects.push(Effect::Mask { to, from, operation, mask, width }),
        (to, _) => copy(to, if operation == Bitwise::And { 0 } else { mask }.into(), width, effects),
    }
    Some(())
}

fn logical(word: Word, effects: &mut Effects) -> Option<()> {
    const OR: u32 = 1;
    const AND_SETTING_FLAGS: u32 = 3;
    let (operation, is_inverted, amount) = (word.bits(30, 29), word.bit(21), word.bits(15, 10));
    require(amount < 8 * u32::from(word.width().bytes))?;
    let is_plain = amount == 0 && !is_inverted;
    if operation == AND_SETTING_FLAGS && is_plain {
        compare(word, word.source(N), word.source(M), Comparison::And, effects);
    } else if operation == AND_SETTING_FLAGS {
        effects.compute(Reg::FLAGS, word.regs([N, M]));
    }
    match (operation, word.reg(N), word.reg(M)) {
        (OR, None, _) if is_plain => copy(word.reg(D), word.source(M), word.width(), effects),
        (OR, _, None) if is_plain => copy(word.reg(D), word.source(N), word.width(), effects),
        (OR, None, None) => {
            copy(word.reg(D), if is_inverted { u64::MAX } else { 0 }.into(), word.width(), effects)
        }
        (OR, None, Some(from)) if amount == 0 => {
            let (operation, width) = (Bitwise::Xor, word.width());
            let inverted = word.reg(D).map(|to| Effect::Mask {
                to,
                from,
                operation,
                mask: width.extend(u64::MAX),
                width,
            });
            inverted.into_iter().for_each(|effect| effects.push(effect));
        }
        _ => compute(word, word.regs([N, M]), effects),
    }
    Some(())
}

fn move_wide(word: Word, effects: &mut Effects) -> Option<()> {
    let (shift, width) = (16 * word.bits(22, 21), word.width());
    let value = u64::from(word.bits(20, 5)) << shift;
    require(word.bit(31) || shift < 32)?;
    match (word.bits(30, 29), word.reg(D)) {
        (0, to) => copy(to, (!value).into(), width, effects),
        (2, to) => copy(to, value.into(), width, effects),
        (3, Some(to)) => {
            effects.push(Effect::Mask {
                to,
                from: to,
                operation: Bitwise::And,
                mask: !(0xffff << shift),
                width,
            });
            effects.push(Effect::Mask { to, from: to, operation: Bitwise::Or, mask: value, width });
        }
        (3, None) => {}
        _ => return None,
    }
    Some(())
}

fn bitfield(word: Word, effects: &mut Effects) -> Option<()> {
    let (rotation, length, width) = (word.bits(21, 16) as u8, word.bits(15, 10) as u8 + 1, word.width());
    let size = 8 * width.bytes;
    require(has_valid_size(word) && rotation < size && word.bits(30, 29) != 3)?;
    let (inserts, signed) = (word.bit(29), !word.bit(30));
    let (Some(to), Some(from), false) = (word.reg(D), word.reg(N), inserts) else {
        compute(word, if inserts { word.regs([N, D]) } else { word.regs([N]) }, effects);
        return Some(());
    };
    // The field starts at bit 0 of the source, and is moved left by this much.
    let shift = (rotation == 0 || rotation >= length).then_some((size - rotation) % size);
    let field = matches!(length, 8 | 16 | 32).then_some(Width { bytes: length / 8, signed });
    match (shift, field.or((rotation == length).then_some(Width::FULL))) {
        (Some(0), Some(field)) if !signed || size == 64 => effects.copy(to, from, field),
        (Some(shift), Some(field)) => {
            let index = Some(Index { width: field, shift, ..Index::of(from) });
            effects.add(to, Sum { index, ..Sum::constant(0) }, width);
        }
        (Some(0), None) if !signed => {
            effects.push(Effect::Mask {
                to,
                from,
                operation: Bitwise::And,
                mask: u64::MAX >> (64 - length),
                width,
            });
        }
        _ => effects.compute(to, from),
    }
    Some(())
}

fn select(word: Word, effects: &mut Effects) {
    let (inverts, increments, width) = (word.bit(30), word.bit(10), word.width());
    let (Some(to), Some(condition)) = (word.reg(D), word.condition(12)) else {
        return copy(word.reg(D), word.source(N), width, effects);
    };
    // The inverse of x is -x - 1.
    let offset = i64::from(increments) - i64::from(inverts);
    let otherwise = match word.reg(M) {
        None => width.extend(offset as u64).into(),
        Some(reg) if !inverts && !increments => reg.into(),
        Some(reg) => {
            let negated =
                Sum { base: None, index: Some(Index { subtracted: true, ..Index::of(reg) }), offset };
            effects.add(T[0], if inverts { negated } else { Sum::at(reg, offset) }, width);
            T[0].into()
        }
    };
    effects.push(Effect::Select { to, condition, then: word.source(N), otherwise, width });
}

/// What a division, shift, checksum, bit count, reversal or pointer authentication reads.
fn one_or_two_sources(word: Word) -> Option<RegSet> {
    let (opcode, is_64_bit) = (word.bits(15, 10), word.bit(31));
    if !word.bit(30) {
        let is_checksum = (16..24).contains(&opcode) && is_64_bit == (opcode % 4 == 3);
        return (is_checksum || matches!(opcode, 2 | 3 | 8..12)).then(|| word.regs([N, M]));
    }
    match (word.number(M), opcode) {
        (0, 0..6) if is_64_bit || opcode != 3 => Some(word.regs([N])),
        (1, 0..8) if is_64_bit => Some(word.regs([D]) | word.reg_or_sp(N)),
        (1, 8..18) if is_64_bit && word.reg(N).is_none() => Some(word.regs([D])),
        _ => None,
    }
}

fn multiply(word: Word, effects: &mut Effects) -> Option<()> {
    let addend = match (word.bits(23, 21), word.bit(31), word.bit(15)) {
        (0, ..) | (1 | 5, true, _) => word.reg(A),
        (2 | 6, true, false) if word.reg(A).is_none() => None,
        _ => return None,
    };
    if addend.is_none() {
        compute(word, word.regs([N, M]), effects);
    } else {
        effects.compute(T[0], word.regs([N, M]));
        let index = Some(Index { subtracted: word.bit(15), ..Index::of(T[0]) });
        sum(word.reg(D), Sum { base: addend, index, offset: 0 }, word.width(), effects);
    }
    Some(())
}
