//! The A32 and Thumb instructions that Unicorn gets wrong.

use crate::errata::{Erratum, Judge, Verdict, always_wrong, clock, reads, stops_needlessly};
use crate::{CodeAddress, Instruction, Isa, Reg, disassemble};

pub(super) fn find(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    clock_readings(block, start).into_iter().chain(waiting_hint(block, start)).collect()
}

/// `mrrc` of the physical or the virtual count. The engine cannot stop inside an IT block, so one
/// there is refused at its `it`.
fn clock_readings(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    let reading = |bytes: &[u8]| {
        let word =
            u32::from_le_bytes(*bytes.first_chunk()?).rotate_left(if start.is_thumb() { 16 } else { 0 });
        (word & 0x0ff0_0fef == 0x0c50_0f0e).then_some(word)
    };
    if !block.windows(4).step_by(2).any(|bytes| reading(bytes).is_some()) {
        return Vec::new();
    }
    let mut hookable = start.address();
    let erratum = |instruction: Instruction| {
        let is_in_it_block = instruction.it.is_inside();
        if !is_in_it_block {
            hookable = instruction.address;
        }
        let word = reading(instruction.bytes())?;
        let half = |field: u32, shift| (Reg((word >> field & 15) as u8), u32::MAX.into(), shift);
        let judge = match is_in_it_block {
            true => always_wrong(),
            false => only_if(word >> 28, reads(clock, vec![half(12, 0), half(16, 32)])),
        };
        Some(Erratum { extent: hookable..instruction.end(), judge })
    };
    disassemble(Isa::Arm, block, start).filter_map(erratum).collect()
}

/// `judge`, while the flags meet the condition that has this code.
fn only_if(code: u32, judge: Judge) -> Judge {
    Box::new(move |processor| {
        let [n, z, c, v] = [31, 30, 29, 28].map(|bit| processor.register(Reg::FLAGS) >> bit & 1 != 0);
        let of_even_code = [z, c, n, v, c && !z, n == v, !z && n == v, true][code as usize / 2];
        if of_even_code == code.is_multiple_of(2) { judge(processor) } else { Some(Verdict::Right) }
    })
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
