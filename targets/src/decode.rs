//! Machine code to instructions.

use std::cell::OnceCell;

use capstone::prelude::*;
use capstone::{Insn, InsnDetail};

use crate::{CodeAddress, Instruction, Isa, ItState};

/// Lends this thread's Capstone handle, which has details switched on. Calls may nest.
pub(crate) fn with_capstone<T>(isa: Isa, thumb: bool, run: impl FnOnce(&Capstone) -> T) -> T {
    thread_local! {
        static HANDLES: [[OnceCell<Capstone>; 2]; Isa::ALL.len()] = Default::default();
    }
    let open = || (isa.target().capstone)(thumb).expect("Capstone is built with these ISAs");
    HANDLES.with(|handles| run(handles[isa as usize][usize::from(thumb)].get_or_init(open)))
}

/// Lends Capstone's view of the instruction at the start of `bytes`.
pub(crate) fn with_detail<T>(
    isa: Isa,
    bytes: &[u8],
    at: CodeAddress,
    run: impl FnOnce(&Insn, &InsnDetail) -> T,
) -> Option<T> {
    with_capstone(isa, at.is_thumb(), |capstone| {
        let decoded = (capstone.disasm_count(bytes, at.address(), 1)).ok()?;
        let insn = decoded.first()?;
        Some(run(insn, &capstone.insn_detail(insn).ok()?))
    })
}

/// Capstone's text for the instruction that is exactly `bytes`.
pub(crate) fn text_of(isa: Isa, bytes: &[u8], at: CodeAddress, it: ItState) -> Option<String> {
    // Capstone shows a block's condition only if it has just decoded the `it`.
    let opening: &[u8] = if it.is_inside() { &[it.0 & 0xf0 | 8, 0xbf] } else { &[] };
    with_capstone(isa, at.is_thumb(), |capstone| {
        let (code, start) = ([opening, bytes].concat(), at.address().wrapping_sub(opening.len() as u64));
        let decoded = capstone.disasm_all(&code, start).ok()?;
        let insn = decoded.get(opening.len() / 2)?;
        let parts = [insn.mnemonic(), insn.op_str()].map(Option::unwrap_or_default);
        Some(if parts[1].is_empty() { parts[0].to_owned() } else { parts.join(" ") })
    })
}

/// The instruction at the start of `bytes`. `it` is the state before it, and becomes the one after.
pub fn decode(isa: Isa, bytes: &[u8], at: CodeAddress, it: &mut ItState) -> Option<Instruction> {
    (isa.target().decode)(bytes, at, it)
}

/// The instruction at the start of `bytes`, as if outside any `it` block.
pub fn decode_alone(isa: Isa, bytes: &[u8], at: CodeAddress) -> Option<Instruction> {
    decode(isa, bytes, at, &mut ItState::default())
}

/// Like [`decode`], but undecodable bytes come as [`Instruction::data`].
pub fn decode_or_data(isa: Isa, bytes: &[u8], at: CodeAddress, it: &mut ItState) -> Instruction {
    let step = bytes.len().min(isa.instruction_alignment(at) as usize);
    decode(isa, bytes, at, it).unwrap_or_else(|| Instruction::data(at.address(), &bytes[..step]))
}

/// Every instruction in `bytes`, in order, with data as [`decode_or_data`] gives it.
pub fn disassemble(isa: Isa, bytes: &[u8], start: CodeAddress) -> impl Iterator<Item = Instruction> {
    let (mut offset, mut it) = (0, ItState::default());
    std::iter::from_fn(move || {
        let rest = bytes.get(offset..).filter(|rest| !rest.is_empty())?;
        let instruction = decode_or_data(isa, rest, start.offset(offset as i64), &mut it);
        offset += instruction.len;
        Some(instruction)
    })
}

impl Isa {
    /// What the size of every instruction in the code at `at` is a multiple of.
    #[doc(hidden)]
    pub fn instruction_alignment(self, at: CodeAddress) -> u64 {
        if at.is_thumb() { 2 } else { self.target().alignment }
    }
}
