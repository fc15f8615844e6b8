//! Scalar floating point. The word is known to be allocated.

use super::{A, D, FULL, M, N, Word, clear_upper};
use crate::instruction::Effects;
use crate::{Effect, Reg, RegSet, Width};

pub(super) fn decode(word: Word, effects: &mut Effects) -> Option<()> {
    let low = |field| word.lane(field, false);
    let (to, first, both) = (low(D), RegSet::from(low(N)), RegSet::from(low(N)) | low(M));
    let width = Width::unsigned([4, 8, 8, 2][word.bits(23, 22) as usize]);
    match word.bits(15, 10) {
        _ if word.bit(24) => effects.compute(to, both | low(A)),
        kind if kind == 0 || !word.bit(21) => return convert(word, width, effects),
        kind if kind % 4 == 1 => {
            effects.compute(Reg::FLAGS, both | Reg::FLAGS);
            return Some(());
        }
        kind if kind % 4 == 2 => effects.compute(to, both),
        kind if kind % 4 == 3 => match word.condition(12) {
            Some(condition) => effects.push(Effect::Select {
                to,
                condition,
                then: low(N).into(),
                otherwise: low(M).into(),
                width,
            }),
            None => effects.copy(to, low(N), width),
        },
        // `fmov` of a constant.
        kind if kind % 8 == 4 => effects.compute(to, RegSet::EMPTY),
        8 => {
            let is_with_zero = word.bit(3);
            effects.compute(Reg::FLAGS, if is_with_zero { first } else { both });
            return Some(());
        }
        16 if word.bits(20, 16) == 0 => effects.copy(to, low(N), width),
        16 | 48 => effects.compute(to, first),
        _ => return None,
    }
    clear_upper(word.number(D), effects);
    Some(())
}

/// Between a general register and a floating-point one.
fn convert(word: Word, width: Width, effects: &mut Effects) -> Option<()> {
    let (rounding, opcode) = (word.bits(20, 19), word.bits(18, 16));
    match (opcode, rounding) {
        (7, 1) => effects.copy(word.lane(D, true), word.source(N), FULL),
        (7, _) => effects.copy(word.lane(D, false), word.source(N), width),
        (2 | 3, _) => effects.compute(word.lane(D, false), word.regs([N])),
        // `fjcvtzs`
        (6, 3) => effects.compute(word.regs([D]) | Reg::FLAGS, word.lane(N, false)),
        (6, _) => word.reg(D).into_iter().for_each(|to| effects.copy(to, word.lane(N, rounding == 1), width)),
        _ => effects.compute(word.regs([D]), word.lane(N, false)),
    }
    if matches!((opcode, rounding), (7, 0) | (2 | 3, _)) {
        clear_upper(word.number(D), effects);
    }
    Some(())
}
