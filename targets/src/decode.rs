//! Machine code to instructions.

use std::cell::OnceCell;

use capstone::prelude::*;
use capstone::{Insn, InsnDetail};

use crate::{CodeAddress, Instruction, Isa, ItState, x86_64};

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

/// The instruction at the start of `bytes`. `it` is the state before it, and becomes the one after.
pub fn decode(isa: Isa, bytes: &[u8], at: CodeAddress, it: &mut ItState) -> Option<Instruction> {
    (isa.target().decode)(bytes, at, it)
}

/// The instruction at the start of `bytes`, as if outside any `it` block.
pub fn decode_alone(isa: Isa, bytes: &[u8], at: CodeAddress) -> Option<Instruction> {
    decode(isa, bytes, at, &mut ItState::default())
}

/// Every instruction in `bytes`, in order. Undecodable bytes come as [`Instruction::data`].
pub fn disassemble(isa: Isa, bytes: &[u8], start: CodeAddress) -> impl Iterator<Item = Instruction> {
    let step = isa.instruction_alignment(start) as usize;
    let (mut offset, mut it) = (0, ItState::default());
    std::iter::from_fn(move || {
        let rest = bytes.get(offset..).filter(|rest| !rest.is_empty())?;
        let here = start.offset(offset as i64);
        let instruction = decode(isa, rest, here, &mut it)
            .unwrap_or_else(|| Instruction::data(here.address(), &rest[..step.min(rest.len())]));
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

    /// Whether [`unreliable_instruction`] can find anything.
    #[doc(hidden)]
    pub fn has_unreliable_instructions(self) -> bool {
        self == Isa::X86_64
    }
}

/// The first instruction in a basic block that the emulator runs wrongly without saying so.
pub fn unreliable_instruction(isa: Isa, bytes: &[u8], address: u64) -> Option<Instruction> {
    isa.has_unreliable_instructions().then(|| x86_64::errata::first_unreliable(bytes, address))?
}
