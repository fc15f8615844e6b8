//! Loads, stores and atomic operations.

use super::{A, D, FULL, M, N, T, Word, clear_upper, lane, require, structures};
use crate::instruction::Effects;
use crate::{Condition, Effect, Index, Instruction, Ordering, Reg, RegSet, Source, Sum, Width};

pub(super) fn decode(word: Word, instruction: &mut Instruction) -> Option<()> {
    let effects = &mut instruction.effects;
    match word.bits(29, 24) {
        0x08 => exclusive_or_ordered(word, effects),
        0x0c | 0x0d if !word.bit(31) => structures::decode(word, effects),
        0x18 | 0x1c => {
            let address = instruction.address.wrapping_add_signed(4 * word.signed(23, 5));
            instruction.literal = Some(address);
            if word.bits(31, 24) != 0xd8 {
                Transfer::wide(word, true)?.apply(
                    word.number(D),
                    Sum::constant(address),
                    Ordering::PLAIN,
                    effects,
                );
            }
            Some(())
        }
        // `ldapur` and `stlur`.
        0x19 if !word.bit(21) && word.bits(11, 10) == 0 => {
            let transfer = Transfer::single(word)?;
            let ordering = Ordering { acquire: transfer.loads, release: !transfer.loads, ..Ordering::PLAIN };
            transfer.apply(
                word.number(D),
                Sum::at(word.reg_or_sp(N), word.signed(20, 12)),
                ordering,
                effects,
            );
            Some(())
        }
        0x28 | 0x29 | 0x2c | 0x2d => pair(word, effects),
        0x38 if word.bit(21) && word.bits(11, 10) == 0 => atomic(word, effects),
        0x38 | 0x39 | 0x3c | 0x3d => single(word, effects),
        _ => None,
    }
}

/// How one register is loaded or stored.
#[derive(Clone, Copy)]
struct Transfer {
    loads: bool,
    is_vector: bool,
    /// Up to 16 bytes.
    width: Width,
    /// A signed load of a `w` register leaves the upper half clear.
    is_cut: bool,
}

impl Transfer {
    fn general(loads: bool, bytes: u8) -> Transfer {
        Transfer { loads, is_vector: false, width: Width::unsigned(bytes), is_cut: false }
    }

    /// From the `size`, `V` and `opc` fields. `None` also for a prefetch.
    fn single(word: Word) -> Option<Transfer> {
        let (size, operation) = (word.bits(31, 30), word.bits(23, 22));
        let plain = Transfer { is_vector: word.bit(26), ..Transfer::general(word.bit(22), 1 << size) };
        match (plain.is_vector, operation, size) {
            (_, 0 | 1, _) => Some(plain),
            (true, _, 0) => Some(Transfer { width: Width::unsigned(16), ..plain }),
            (false, 2, 0..3) | (false, 3, 0..2) => Some(Transfer {
                loads: true,
                width: Width::signed(1 << size),
                is_cut: operation == 3,
                ..plain
            }),
            _ => None,
        }
    }

    /// Of a pair or a literal, which have at least four bytes.
    fn wide(word: Word, loads: bool) -> Option<Transfer> {
        let width = match (word.bit(26), word.bits(31, 30), word.bit(29)) {
            (true, size @ 0..3, _) => Width::unsigned(4 << size),
            (false, 0, _) => Width::unsigned(4),
            (false, 2, true) | (false, 1, false) => FULL,
            (false, 1 | 2, _) if loads => Width::signed(4),
            _ => return None,
        };
        Some(Transfer { loads, is_vector: word.bit(26), width, is_cut: false })
    }

    fn apply(self, number: u8, address: Sum, ordering: Ordering, effects: &mut Effects) {
        let width = Width { bytes: self.width.bytes.min(8), ..self.width };
        let reg =
            if self.is_vector { Some(lane(number, false)) } else { (number != 31).then_some(Reg(number)) };
        if self.loads {
            effects.load(reg.unwrap_or(T[0]), address, width, ordering);
        } else {
            effects.store(reg.map_or(Source::Constant(0), Source::Register), address, width.bytes, ordering);
        }
        match (self.loads, self.width.bytes, reg) {
            (true, 16, _) => effects.load(lane(number, true), address.plus(8), FULL, ordering),
            (false, 16, _) => effects.store(lane(number, true), address.plus(8), 8, ordering),
            (true, ..) if self.is_vector => clear_upper(number, effects),
            (true, _, Some(reg)) if self.is_cut => effects.copy(reg, reg, Width::unsigned(4)),
            _ => {}
        }
    }

    /// The registers in the `D` and `A` fields. The base is not overwritten while it is needed.
    fn apply_to_pair(
        self,
        word: Word,
        address: Sum,
        ordering: Ordering,
        effects: &mut Effects,
    ) -> Option<()> {
        require(!self.loads || word.number(D) != word.number(A))?;
        let mut halves = [(D, address), (A, address.plus(self.width.bytes.into()))];
        if self.loads && self.uses_base(word, D) {
            halves.reverse();
        }
        halves
            .into_iter()
            .for_each(|(field, address)| self.apply(word.number(field), address, ordering, effects));
        Some(())
    }

    fn uses_base(self, word: Word, field: u32) -> bool {
        !self.is_vector && word.reg(field) == Some(word.reg_or_sp(N))
    }
}

fn single(word: Word, effects: &mut Effects) -> Option<()> {
    let (base, scale) = (word.reg_or_sp(N), word.bits(31, 30));
    let is_general_64 = scale == 3 && !word.bit(26);
    let (is_scaled, form) = (word.bit(24), (word.bit(21), word.bits(11, 10)));
    let is_authenticated = !is_scaled && matches!(form, (true, 1 | 3)) && is_general_64;
    if is_general_64 && word.bits(23, 22) == 2 && !is_authenticated {
        // A prefetch.
        return require(is_scaled || form == (false, 0) || form == (true, 2) && word.bit(14));
    }
    let transfer = if is_authenticated { Transfer::general(true, 8) } else { Transfer::single(word)? };
    let (bytes, unscaled) = (transfer.width.bytes, word.signed(20, 12));
    let (address, step) = match form {
        _ if is_scaled => (Sum::at(base, i64::from(word.bits(21, 10)) * i64::from(bytes)), None),
        _ if is_authenticated => {
            let offset = 8 * (word.signed(22, 22) << 9 | i64::from(word.bits(20, 12)));
            (Sum::at(base, offset), word.bit(11).then_some(offset))
        }
        (false, 0) => (Sum::at(base, unscaled), None),
        (false, 1) => (Sum::at(base, 0), Some(unscaled)),
        (false, 2) if !transfer.is_vector => (Sum::at(base, unscaled), None),
        (false, 3) => (Sum::at(base, unscaled), Some(unscaled)),
        (true, 2) if word.bit(14) => {
            let width = if word.bit(13) { FULL } else { Width { bytes: 4, signed: word.bit(15) } };
            let shift = if word.bit(12) { bytes.ilog2() as u8 } else { 0 };
            (
                Sum {
                    index: word.reg(M).map(|reg| Index { width, shift, ..Index::of(reg) }),
                    ..Sum::at(base, 0)
                },
                None,
            )
        }
        _ => return None,
    };
    transfer.apply(word.number(D), address, Ordering::PLAIN, effects);
    if let Some(step) = step {
        require(!transfer.uses_base(word, D))?;
        effects.add(base, Sum::at(base, step), FULL);
    }
    Some(())
}

fn pair(word: Word, effects: &mut Effects) -> Option<()> {
    let (transfer, base, form) = (Transfer::wide(word, word.bit(22))?, word.reg_or_sp(N), word.bits(24, 23));
    let offset = word.signed(21, 15) * i64::from(transfer.width.bytes);
    let ordering = Ordering { non_temporal: form == 0, ..Ordering::PLAIN };
    require(!ordering.non_temporal || !transfer.width.signed)?;
    transfer.apply_to_pair(word, Sum::at(base, if form == 1 { 0 } else { offset }), ordering, effects)?;
    if word.bit(23) {
        require(!transfer.uses_base(word, D) && !transfer.uses_base(word, A))?;
        effects.add(base, Sum::at(base, offset), FULL);
    }
    Some(())
}

fn exclusive_or_ordered(word: Word, effects: &mut Effects) -> Option<()> {
    let (is_exclusive, loads, is_pair) = (!word.bit(23), word.bit(22), word.bit(21));
    let address = Sum::at(word.reg_or_sp(N), 0);
    if is_pair && !(is_exclusive && word.bit(31)) {
        return compare_and_swap(word, effects);
    }
    // Fields that a form doesn't use are all ones.
    require((is_pair || word.reg(A).is_none()) && (is_exclusive && !loads || word.reg(M).is_none()))?;
    let ordering = Ordering {
        acquire: word.bit(15) && loads,
        release: word.bit(15) && !loads,
        atomic: is_exclusive,
        ..Ordering::PLAIN
    };
    let transfer = Transfer::general(loads, 1 << word.bits(31, 30));
    if is_pair {
        transfer.apply_to_pair(word, address, ordering, effects)?;
    } else {
        transfer.apply(word.number(D), address, ordering, effects);
    }
    if let Some(status) = word.reg(M) {
        effects.compute(status, RegSet::EMPTY);
    }
    Some(())
}

/// The orderings of the two halves of a read-modify-write.
fn halves(acquire: bool, release: bool) -> (Ordering, Ordering) {
    let atomic = Ordering { atomic: true, ..Ordering::PLAIN };
    (Ordering { acquire, ..atomic }, Ordering { release, ..atomic })
}

/// A failure is listed as a store of the old value.
fn compare_and_swap(word: Word, effects: &mut Effects) -> Option<()> {
    let (count, bytes) = if word.bit(23) { (1, 1 << word.bits(31, 30)) } else { (2, 4 << word.bits(30, 30)) };
    let (width, (loading, storing)) = (Width::unsigned(bytes), halves(word.bit(22), word.bit(15)));
    require(
        word.reg(A).is_none() && word.number(M).is_multiple_of(count) && word.number(D).is_multiple_of(count),
    )?;
    let (difference, new) = (T[2], T[3]);
    let parts = (0..count).map(|n| {
        let reg = |field| Some(Reg(word.number(field) + n)).filter(|reg| reg.0 != 31);
        (T[usize::from(n)], Sum::at(word.reg_or_sp(N), (n * bytes).into()), reg(M), reg(D))
    });
    let mut compared = RegSet::EMPTY;
    for (old, address, expected, _) in parts.clone() {
        effects.load(old, address, width, loading);
        compared = compared | old | RegSet::from_iter(expected);
    }
    if count == 1 {
        let index = word.reg(M).map(|reg| Index { subtracted: true, ..Index::of(reg) });
        effects.add(difference, Sum { index, ..Sum::at(T[0], 0) }, width);
    } else {
        effects.compute(difference, compared);
    }
    let condition = Condition::Bits { reg: difference, mask: u64::MAX, zero: true };
    for (old, address, _, given) in parts.clone() {
        let then = given.map_or(Source::Constant(0), Source::Register);
        effects.push(Effect::Select { to: new, condition, then, otherwise: old.into(), width });
        effects.store(new, address, bytes, storing);
    }
    parts.for_each(|(old, _, expected, _)| expected.into_iter().for_each(|to| effects.copy(to, old, width)));
    Some(())
}

/// `ldadd` and its kin, `swp` and `ldapr`.
fn atomic(word: Word, effects: &mut Effects) -> Option<()> {
    let (address, width) = (Sum::at(word.reg_or_sp(N), 0), Width::unsigned(1 << word.bits(31, 30)));
    if word.bits(23, 12) == 0xbfc {
        effects.load(
            word.reg(D).unwrap_or(T[0]),
            address,
            width,
            Ordering { acquire: true, ..Ordering::PLAIN },
        );
        return Some(());
    }
    let (loading, storing) = halves(word.bit(23) && word.reg(D).is_some(), word.bit(22));
    let (old, new) = (T[0], T[1]);
    effects.load(old, address, width, loading);
    match word.bits(15, 12) {
        0 => effects.add(new, Sum { index: word.reg(M).map(Index::of), ..Sum::at(old, 0) }, width),
        1..8 => effects.compute(new, word.regs([M]) | old),
        8 => effects.copy(new, word.source(M), width),
        _ => return None,
    }
    effects.store(new, address, width.bytes, storing);
    if let Some(to) = word.reg(D) {
        effects.copy(to, old, width);
    }
    Some(())
}
