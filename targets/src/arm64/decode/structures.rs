//! `ld1` to `ld4` and `st1` to `st4`, which move lists of vector registers.

use super::{D, FULL, M, N, T, Word, clear_upper, lane, require};
use crate::instruction::Effects;
use crate::{Index, Ordering, RegSet, Sum, Width};

const PLAIN: Ordering = Ordering::PLAIN;

pub(super) fn decode(word: Word, effects: &mut Effects) -> Option<()> {
    let base = word.reg_or_sp(N);
    let bytes = if word.bit(24) { elements(word, effects)? } else { registers(word, effects)? };
    if !word.bit(23) {
        return require(word.number(M) == 0);
    }
    let index = word.reg(M).map(Index::of);
    effects.add(base, Sum { index, ..Sum::at(base, if index.is_some() { 0 } else { bytes }) }, FULL);
    Some(())
}

/// Whole registers. Gives the number of bytes moved.
fn registers(word: Word, effects: &mut Effects) -> Option<i64> {
    let (is_full, loads, first) = (word.bit(30), word.bit(22), word.number(D));
    let (count, interleaves) = match word.bits(15, 12) {
        0 => (4, true),
        2 => (4, false),
        4 => (3, true),
        6 => (3, false),
        7 => (1, false),
        8 => (2, true),
        10 => (2, false),
        _ => return None,
    };
    let has_whole_lanes = word.bits(11, 10) == 3;
    require(!word.bit(21) && (is_full || !interleaves || !has_whole_lanes))?;
    let per_register = 1 + u8::from(is_full);
    let lanes = (0..count * per_register).map(|n| match interleaves {
        true => lane(first + n % count, n >= count),
        false => lane(first + n / per_register, n % per_register == 1),
    });
    // Smaller elements are dealt out among the registers.
    let is_mixed = interleaves && !has_whole_lanes;
    let all: RegSet = lanes.clone().collect();
    let mut size = 0;
    for (lane, temporary) in lanes.zip(T) {
        let (reg, address) = (if is_mixed { temporary } else { lane }, Sum::at(word.reg_or_sp(N), size));
        if loads {
            effects.load(reg, address, FULL, PLAIN);
        } else {
            if is_mixed {
                effects.compute(temporary, all);
            }
            effects.store(reg, address, 8, PLAIN);
        }
        size += 8;
    }
    if loads && is_mixed {
        effects.compute(all, T.into_iter().take(size as usize / 8).collect::<RegSet>());
    }
    if loads && !is_full {
        (0..count).for_each(|n| clear_upper(first + n, effects));
    }
    Some(size)
}

/// One element of each register, or a load that is repeated through each.
fn elements(word: Word, effects: &mut Effects) -> Option<i64> {
    let (upper, loads, size) = (word.bit(30), word.bit(22), word.bits(11, 10));
    let count = (word.bits(13, 13) << 1 | word.bits(21, 21)) as u8 + 1;
    let replicates = word.bits(15, 14) == 3;
    let bytes = match (word.bits(15, 14), word.bit(12), size) {
        (0, ..) => 1,
        (1, _, 0 | 2) => 2,
        (2, _, 0) => 4,
        (2, false, 1) => 8,
        (3, false, _) if loads => 1 << size,
        _ => return None,
    };
    for n in 0..count {
        let (number, address) = (word.number(D) + n, Sum::at(word.reg_or_sp(N), (n * bytes).into()));
        let reg = lane(number, upper && !replicates);
        let carrier = if bytes == 8 { reg } else { T[0] };
        if loads {
            effects.load(carrier, address, Width::unsigned(bytes), PLAIN);
            if carrier != reg {
                effects.compute(reg, RegSet::from(carrier) | if replicates { carrier } else { reg });
            }
        } else {
            if carrier != reg {
                effects.compute(carrier, reg);
            }
            effects.store(carrier, address, bytes, PLAIN);
        }
        match (replicates, upper) {
            (true, true) => effects.copy(lane(number, true), reg, FULL),
            (true, false) => clear_upper(number, effects),
            (false, _) => {}
        }
    }
    Some((count * bytes).into())
}
