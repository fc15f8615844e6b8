//! The A32 and Thumb instructions that Unicorn gets wrong.

use crate::errata::{Erratum, stops_needlessly};
use crate::{CodeAddress, Isa, disassemble};

pub(super) fn find(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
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
        .into_iter()
        .collect()
}
