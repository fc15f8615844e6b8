//! The A32 and Thumb instructions that Unicorn gets wrong.

use crate::errata::{Erratum, clock, reads, stops_needlessly};
use crate::{CodeAddress, Instruction, Isa, Reg, disassemble};

pub(super) fn find(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    clock_readings(block, start).into_iter().chain(waiting_hint(block, start)).collect()
}

/// `mrrc` of the physical or the virtual count. The engine cannot stop after one that has a condition.
fn clock_readings(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    let reading = |bytes: &[u8]| {
        let word =
            u32::from_le_bytes(*bytes.first_chunk()?).rotate_left(if start.is_thumb() { 16 } else { 0 });
        (word & 0xfff0_0fef == 0xec50_0f0e).then_some(word)
    };
    if !block.windows(4).step_by(2).any(|bytes| reading(bytes).is_some()) {
        return Vec::new();
    }
    let erratum = |instruction: Instruction| {
        let word = reading(instruction.bytes()).filter(|_| instruction.condition.is_none())?;
        let halves = [(12, 0), (16, 32)]
            .map(|(field, shift)| (Reg((word >> field & 15) as u8), u32::MAX.into(), shift));
        Some(Erratum { extent: instruction.address..instruction.end(), judge: reads(clock, halves.into()) })
    };
    disassemble(Isa::Arm, block, start).filter_map(erratum).collect()
}

fn waiting_hint(block: &[u8], start: CodeAddress) -> Option<Erratum> {
    // `yield`, `wfe` and `wfi` end their blocks.
    let is_waiting_hint = |bytes: &[u8]| match start.is_thumb() {
        true => matches!(bytes, [0x10 | 0x20 | 0x30, 0xbf] | [0xaf, 0xf3, 1..=3, 0x80]),
        false => matches!(bytes, [1..=3, 0xf0, 0x20, top] if top & 15 == 3 && *top < 0xf0),
    };
    let ends_like_one =
        [2, 4].into_iter().any(|len| is_waiting_hint(&block[block.len().saturating_sub(len)..]));
    let last = ends_like_one.then(|| disassemble(Isa::Arm, block, start).last()).flatten();
    let hint = last.filter(|last| is_waiting_hint(last.bytes()));
    hint.map(|hint| Erratum { extent: hint.address..hint.end(), judge: stops_needlessly() })
}
