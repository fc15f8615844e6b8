//! Branches, exceptions and system instructions.

use super::{D, FULL, N, T, Word, is_allocated, require};
use crate::instruction::Effects;
use crate::{CacheOperation, CodeAddress, Condition, Effect, Fence, Flow, Instruction, Reg, RegSet};

const LR: Reg = Reg(30);

pub(super) fn decode(word: Word, instruction: &mut Instruction) -> Option<()> {
    let address = instruction.address;
    let target = |high, low| Some(CodeAddress::plain(address).offset(4 * word.signed(high, low)));
    // The zero register is tested through a mask that selects nothing.
    let test = |mask| {
        let (reg, mask) = word.reg(D).map_or((Reg(31), 0), |reg| (reg, mask));
        Some(Condition::Bits { reg, mask, zero: !word.bit(24) })
    };
    (instruction.flow, instruction.condition) = match word.bits(31, 24) {
        0x00 if word.bits(23, 16) == 0 => (Flow::Undefined, None),
        0x14..=0x17 => (Flow::Jump(target(25, 0)), None),
        0x94..=0x97 => (Flow::Call(target(25, 0)), None),
        0x34 | 0x35 | 0xb4 | 0xb5 => {
            (Flow::ConditionalJump(target(23, 5)), test(word.width().extend(u64::MAX)))
        }
        0x36 | 0x37 | 0xb6 | 0xb7 => {
            (Flow::ConditionalJump(target(18, 5)), test(1 << (word.bits(31, 31) << 5 | word.bits(23, 19))))
        }
        0x54 => match word.condition(0) {
            None => (Flow::Jump(target(23, 5)), None),
            condition => (Flow::ConditionalJump(target(23, 5)), condition),
        },
        0xd4 => (exception(word, &mut instruction.effects)?, None),
        0xd5 => return system(word, &mut instruction.effects),
        0xd6 | 0xd7 => (indirect(word, &mut instruction.effects)?, None),
        _ => return None,
    };
    Some(())
}

fn exception(word: Word, effects: &mut Effects) -> Option<Flow> {
    match (word.bits(23, 21), word.bits(4, 0)) {
        (0, 1) => {
            effects.compute(Reg(0), RegSet::span(0, 5) | Reg(8));
            Some(Flow::Next)
        }
        (1, 0) => Some(Flow::Breakpoint),
        // `hlt` and `dcps`, which only a debugger may run.
        (2, 0) | (5, 1..=3) => Some(Flow::Undefined),
        _ => None,
    }
}

/// A signature is no part of the address that it signs, so these have the effects of the plain forms.
fn indirect(word: Word, effects: &mut Effects) -> Option<Flow> {
    let is_plain = !word.bit(24) && word.bits(20, 10) == 0x7c0 && word.number(D) == 0;
    require(is_plain || is_allocated(word))?;
    let (flow, target) = match word.bits(23, 21) {
        0 => (Flow::Jump(None), word.source(N)),
        1 => (Flow::Call(None), word.source(N)),
        2 => (Flow::Return, if is_plain { word.source(N) } else { LR.into() }),
        _ => return None,
    };
    effects.copy(Reg::TARGET, target, FULL);
    Some(flow)
}

fn system(word: Word, effects: &mut Effects) -> Option<()> {
    let (reads, option) = (word.bit(21), word.bits(11, 8));
    let has_no_register = word.reg(D).is_none();
    require(word.bits(23, 22) == 0)?;
    // The manual's op0, op1, CRn, CRm and op2.
    let name = (word.bits(20, 19), word.bits(18, 16), word.bits(15, 12), option, word.bits(7, 5));
    let state = match name {
        (3, 3, 13, 0, 2) => Some(Reg::THREAD_POINTER),
        (3, 3, 4, 2, 0) => Some(Reg::FLAGS),
        (3, 3, 4, 4, 0 | 1) => Some(Reg::FLOAT_STATE),
        _ => None,
    };
    match (reads, name, state) {
        (true, _, Some(Reg::THREAD_POINTER)) => {
            word.reg(D).into_iter().for_each(|to| effects.copy(to, Reg::THREAD_POINTER, FULL))
        }
        (true, (3, ..), _) => effects.compute(word.regs([D]), RegSet::from_iter(state)),
        (true, ..) => return None,
        (_, _, Some(Reg::THREAD_POINTER)) => effects.copy(Reg::THREAD_POINTER, word.source(D), FULL),
        (_, _, Some(Reg::FLAGS)) => effects.compute(Reg::FLAGS, word.regs([D])),
        (_, _, Some(state)) => effects.compute(state, word.regs([D]) | state),
        // Hints, among them those that sign the link register and check it; `clrex`; `ssbb`; `sb`.
        (_, (0, 3, 2, ..) | (0, 3, 3, _, 2) | (0, 3, 3, 0 | 4, 4) | (0, 3, 3, 0, 7), _)
            if has_no_register => {}
        (_, (0, 3, 3, _, kind @ (4 | 5)), _) if has_no_register => {
            effects.push(Effect::Fence(Fence::Memory {
                loads: option % 4 != 2,
                stores: option % 4 != 1,
                shared: !(5..8).contains(&option),
                completes: kind == 4,
            }))
        }
        // Go asks for data-independent timing.
        (_, (0, 3, 4, _, 2), _) if has_no_register => {}
        (_, (0, 3, 3, _, 6), _) if has_no_register => effects.push(Effect::Fence(Fence::Instruction)),
        (_, (1, 3, 7, 10..=14, 1), _) => effects.push(Effect::Cache(CacheOperation::CleanData, word.reg(D)?)),
        (_, (1, 3, 7, 5, 1), _) => {
            effects.push(Effect::Cache(CacheOperation::InvalidateInstructions, word.reg(D)?))
        }
        // `dc zva` clears the block around an address. The processor chooses its size.
        (_, (1, 3, 7, 4, 1), _) => {
            effects.compute(RegSet::from(T[0]) | T[1], word.regs([D]));
            effects.copy(T[2], 0, FULL);
            effects.push(Effect::Block { to: T[0], from: None, fill: Some(T[2]), count: T[1], unit: 8 });
        }
        _ => return None,
    }
    Some(())
}
