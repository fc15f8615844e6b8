//! Advanced SIMD, scalar and vector, and the cryptographic instructions. The word is known to be allocated.

use super::{A, D, FULL, M, N, T, Word, clear_upper, lane};
use crate::instruction::Effects;
use crate::{Reg, RegSet, Source, Width};

/// How the sizes of the sources' elements compare with those of the result's.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Same,
    /// One lane of each source gives a whole register.
    Long,
    /// Whole registers give one lane. If that is the upper one, the lower is kept.
    Narrow,
    /// Whole registers give a whole register, whatever `Q` says.
    Whole,
    /// A register gives one element.
    Reduced,
}

use Shape::*;

pub(super) fn decode(word: Word, effects: &mut Effects) -> Option<()> {
    let (is_scalar, unsigned, size) = (word.bit(28), word.bit(29), word.bits(23, 22));
    if word.bits(31, 24) == 0xce {
        return hash(word, effects);
    }
    // Each class gives its shape, whether it has a second source, and whether it also reads its result.
    let (shape, has_second, accumulates) = match (word.bit(24), word.bit(21), word.bits(11, 10)) {
        (true, _, 0 | 2) => return by_element(word, effects),
        (true, ..) if word.bits(22, 19) == 0 => return immediate(word, effects),
        // Shifts by a constant.
        (true, ..) => match word.bits(15, 11) {
            16..20 => (Narrow, false, false),
            20 => (Long, false, false),
            opcode => (Same, false, matches!((opcode, unsigned), (2 | 6 | 8, _) | (10, true))),
        },
        // Three registers of the same type.
        (false, true, 1 | 3) => match (word.bits(15, 11), unsigned, size) {
            (3, false, 2) if word.number(N) == word.number(M) => {
                return set(word, [word.lane(N, false).into(), word.lane(N, true).into()], effects);
            }
            (3, true, 0) if word.number(N) == word.number(M) => return set(word, [0.into(); 2], effects),
            form => (Same, true, matches!(form, (3, true, 1..) | (15 | 18 | 25, ..) | (29, false, _))),
        },
        // Three of different types.
        (false, true, 0) => match word.bits(15, 12) {
            1 | 3 => (Whole, true, false),
            4 | 6 => (Narrow, true, false),
            opcode => (Long, true, matches!(opcode, 5 | 8..12)),
        },
        (false, true, _) => match (word.bits(20, 17), word.bits(16, 12)) {
            (0, 18 | 20 | 22) => (Narrow, false, false),
            (0, 19 | 23) => (Long, false, false),
            (0, opcode) => (Same, false, matches!(opcode, 3 | 6)),
            (12, _) => (Same, false, false),
            (8, _) => (Reduced, false, false),
            // AES and SHA.
            (4, opcode) => (Whole, false, matches!(opcode, 1 | 2 | 4 | 5)),
            _ => return None,
        },
        // Dot products, complex numbers and the like.
        (false, false, 1 | 3) if word.bit(15) => match (word.bits(14, 11), size) {
            (15, 3) => (Whole, true, true),
            (opcode, _) => (Same, true, !matches!(opcode, 12 | 14)),
        },
        (false, false, 1 | 3) if size == 0 => return element(word, effects),
        // Half precision.
        (false, false, 1 | 3) => (Same, true, word.bits(13, 11) == 1),
        // SHA.
        (false, false, _) if is_scalar => (Whole, true, true),
        (false, false, kind) => match (unsigned, kind, is_full(word)) {
            // `ext` by whole lanes.
            (true, _, true) if word.bits(14, 11) == 8 => {
                return set(word, [word.lane(N, true).into(), word.lane(M, false).into()], effects);
            }
            (false, 0, _) => return table(word, effects),
            // `zip`, `uzp` and `trn` agree on whole lanes.
            (false, ..) if size == 3 => {
                return set(word, [N, M].map(|field| word.lane(field, word.bit(14)).into()), effects);
            }
            _ => (Same, true, false),
        },
    };
    let second = if has_second { source(word, M, shape) } else { RegSet::EMPTY };
    compute(word, shape, source(word, N, shape) | second, accumulates, effects)
}

/// Whether `Q` selects both lanes, or the upper one.
fn is_full(word: Word) -> bool {
    word.bit(30) && !word.bit(28)
}

fn source(word: Word, field: u32, shape: Shape) -> RegSet {
    match shape {
        Same => word.lanes(field, is_full(word)),
        Long => word.lane(field, is_full(word)).into(),
        Narrow => word.lanes(field, !word.bit(28)),
        Whole => word.lanes(field, true),
        Reduced => word.lanes(field, word.bit(30)),
    }
}

fn compute(word: Word, shape: Shape, from: RegSet, accumulates: bool, effects: &mut Effects) -> Option<()> {
    let (lower, upper) = (word.lane(D, false), word.lane(D, true));
    let to = match shape {
        Same => word.lanes(D, is_full(word)),
        Long => word.lanes(D, !word.bit(28)),
        Narrow if is_full(word) => upper.into(),
        Narrow | Reduced => lower.into(),
        Whole => word.lanes(D, true),
    };
    effects.compute(to, if accumulates { from | to } else { from });
    if !to.contains(upper) {
        clear_upper(word.number(D), effects);
    }
    Some(())
}

/// Gives the result's lanes these values; the upper gets zero instead unless `Q` is set.
fn set(word: Word, [lower, mut upper]: [Source; 2], effects: &mut Effects) -> Option<()> {
    let to = word.lane(D, false);
    if !is_full(word) {
        upper = 0.into();
    } else if upper == to.into() && lower != upper {
        effects.copy(T[0], to, FULL);
        upper = T[0].into();
    }
    effects.copy(to, lower, FULL);
    effects.copy(word.lane(D, true), upper, FULL);
    Some(())
}

/// Multiplications by one element of the second source.
fn by_element(word: Word, effects: &mut Effects) -> Option<()> {
    let (opcode, unsigned, size) = (word.bits(15, 12), word.bit(29), word.bits(23, 22));
    let (shape, has_halfwords) = match (opcode, unsigned, size) {
        // `fmlal` and `fmlsl`; the dot products and `bfmlal`; `fcmla`.
        (0 | 4, false, 2) | (8 | 12, true, 2) => (Same, true),
        (15, false, 3) => (Whole, true),
        (15, false, _) | (1 | 3 | 5 | 7, true, _) => (Same, false),
        (2 | 3 | 6 | 7 | 10 | 11, ..) => (Long, size < 2),
        _ => (Same, size < 2),
    };
    // The index of a halfword takes a bit from the register's number.
    let element = lane(word.number(M) % if has_halfwords { 16 } else { 32 }, word.bit(11));
    let only_multiplies = matches!((opcode, unsigned), (9 | 10, _) | (8 | 11..14, false));
    compute(word, shape, source(word, N, shape) | element, !only_multiplies, effects)
}

/// `movi`, `mvni`, `fmov`, `orr` and `bic` with a constant.
fn immediate(word: Word, effects: &mut Effects) -> Option<()> {
    let (byte, mode, inverts) =
        (u64::from(word.bits(18, 16) << 5 | word.bits(9, 5)), word.bits(15, 12), word.bit(29));
    let (element, bits) = match mode {
        15 => return compute(word, Same, RegSet::EMPTY, false, effects),
        14 if inverts => {
            let value = (0..8).map(|n| (byte >> n & 1) * (0xff << (8 * n))).sum::<u64>();
            return set(word, [value.into(); 2], effects);
        }
        14 => (byte, 8),
        12 | 13 => (((byte + 1) << (8 * (mode - 11))) - 1, 32),
        _ if mode % 2 == 1 => return compute(word, Same, RegSet::EMPTY, true, effects),
        0..8 => (byte << (4 * mode), 32),
        _ => (byte << (4 * (mode - 8)), 16),
    };
    let value = element * (u64::MAX / (u64::MAX >> (64 - bits)));
    set(word, [if inverts { !value } else { value }.into(); 2], effects)
}

/// `dup`, `ins`, `umov` and `smov`.
fn element(word: Word, effects: &mut Effects) -> Option<()> {
    let bytes = 1 << word.bits(20, 16).trailing_zeros().min(3);
    let (is_upper, is_lowest) = (word.bit(20), word.bits(19, 16) == u32::from(bytes));
    let (from, into) = (word.lane(N, is_upper), word.lane(D, is_upper));
    let repeat = |value: Source, effects: &mut Effects| match bytes {
        8 => set(word, [value; 2], effects),
        _ => compute(word, Same, value.reads(), false, effects),
    };
    let insert = |value: Source, effects: &mut Effects| match bytes {
        8 => effects.copy(into, value, FULL),
        _ => effects.compute(into, value.reads() | into),
    };
    match (word.bit(29), word.bits(14, 11), word.reg(D)) {
        (true, ..) => insert(word.lane(N, word.bit(14)).into(), effects),
        (_, 0, _) => repeat(from.into(), effects)?,
        (_, 1, _) => repeat(word.source(N), effects)?,
        (_, 3, _) => insert(word.source(N), effects),
        (_, 7, Some(to)) if is_lowest => effects.copy(to, from, Width::unsigned(bytes)),
        (_, 5 | 7, _) => effects.compute(word.regs([D]), from),
        _ => return None,
    }
    Some(())
}

/// `tbl` and `tbx`.
fn table(word: Word, effects: &mut Effects) -> Option<()> {
    let numbers = (0..=word.bits(14, 13) as u8).map(|n| word.number(N) + n);
    let lanes = numbers.flat_map(|number| -> [Reg; 2] { [false, true].map(|upper| lane(number, upper)) });
    compute(word, Same, source(word, M, Same) | lanes.collect::<RegSet>(), word.bit(12), effects)
}

/// SHA-512, SHA-3, SM3 and SM4.
fn hash(word: Word, effects: &mut Effects) -> Option<()> {
    let (third, accumulates) = match (word.bits(23, 21), word.bit(15)) {
        (0..3, false) => (A, false),
        // `xar`; `rax1` and `sm4ekey`.
        (4, _) => (N, false),
        (3, _) => (N, !matches!(word.bits(14, 10), 3 | 18)),
        _ => (N, true),
    };
    let second = if word.bits(23, 21) == 6 { N } else { M };
    let from =
        [N, second, third].into_iter().fold(RegSet::EMPTY, |from, field| from | word.lanes(field, true));
    compute(word, Whole, from, accumulates, effects)
}
