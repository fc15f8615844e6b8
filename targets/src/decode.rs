//! Machine code to instructions, through Capstone.

use std::cell::OnceCell;

use capstone::prelude::*;
use capstone::{Insn, InsnDetail};

use crate::{Isa, arm, arm64, x86_64};

/// One decoded instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Without the Thumb bit.
    pub address: u64,
    /// Its size in bytes.
    pub len: usize,
    /// As an assembler reads it; Intel syntax on x86-64.
    pub text: String,
    /// Where control goes next.
    pub flow: Flow,
    /// The address of the pc-relative data that it accesses.
    pub literal: Option<u64>,
}

/// How an instruction passes control on. A target is given if it is direct; Thumb ones are odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the following instruction.
    Next,
    /// A call, conditional or not.
    Call(Option<u64>),
    /// An unconditional jump.
    Jump(Option<u64>),
    /// A jump or a return that may fall through.
    ConditionalJump(Option<u64>),
    /// An unconditional return.
    Return,
    /// `bkpt`, `brk` or `int3`.
    Breakpoint,
    /// An instruction that always traps, or bytes that are no instruction.
    Undefined,
}

impl Flow {
    /// The target of a direct call or jump.
    pub fn target(self) -> Option<u64> {
        match self {
            Flow::Call(target) | Flow::Jump(target) | Flow::ConditionalJump(target) => target,
            _ => None,
        }
    }

    /// Whether the following instruction can run next, or after a call has returned.
    pub fn falls_through(self) -> bool {
        matches!(self, Flow::Next | Flow::Call(_) | Flow::ConditionalJump(_))
    }
}

impl Instruction {
    /// The address just past it.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.len as u64)
    }

    /// The first word of the text.
    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }
}

fn is_thumb(isa: Isa, address: u64) -> bool {
    isa == Isa::Arm && address & 1 == 1
}

/// Lends this thread's Capstone handle, which has details switched on. Calls may nest.
pub(crate) fn with_capstone<T>(isa: Isa, thumb: bool, run: impl FnOnce(&Capstone) -> T) -> T {
    thread_local! {
        static HANDLES: [OnceCell<Capstone>; 4] = const { [const { OnceCell::new() }; 4] };
    }
    let open = || {
        let new = Capstone::new();
        let arm_mode = if thumb { arch::arm::ArchMode::Thumb } else { arch::arm::ArchMode::Arm };
        match isa {
            Isa::Arm => new.arm().mode(arm_mode).detail(true).build(),
            Isa::Arm64 => (new.arm64().mode(arch::arm64::ArchMode::Arm)).detail(true).build(),
            Isa::X86_64 => (new.x86().mode(arch::x86::ArchMode::Mode64)).detail(true).build(),
        }
        .expect("Capstone is built with these ISAs")
    };
    let slot = if thumb { 3 } else { isa as usize };
    HANDLES.with(|handles| run(handles[slot].get_or_init(open)))
}

/// Lends Capstone's view of the instruction at the start of `bytes`. An odd ARM address means Thumb.
pub(crate) fn with_detail<T>(
    isa: Isa,
    bytes: &[u8],
    address: u64,
    run: impl FnOnce(&Insn, &InsnDetail) -> T,
) -> Option<T> {
    let thumb = is_thumb(isa, address);
    with_capstone(isa, thumb, |capstone| {
        let decoded = (capstone.disasm_count(bytes, address - u64::from(thumb), 1)).ok()?;
        let insn = decoded.first()?;
        Some(run(insn, &capstone.insn_detail(insn).ok()?))
    })
}

/// The instruction at the start of `bytes`. An odd ARM address means Thumb.
///
/// It is decoded alone, so a Thumb instruction does not show the condition of its `it` block.
pub fn decode(isa: Isa, bytes: &[u8], address: u64) -> Option<Instruction> {
    with_detail(isa, bytes, address, |insn, detail| {
        let (flow, literal) = match isa {
            Isa::Arm => arm::flow::classify(insn, detail, is_thumb(isa, address)),
            Isa::Arm64 => arm64::flow::classify(insn),
            Isa::X86_64 => x86_64::flow::classify(insn, detail),
        };
        let mnemonic = insn.mnemonic().unwrap_or_default();
        let text = match insn.op_str().unwrap_or_default() {
            "" => mnemonic.to_owned(),
            operands => format!("{mnemonic} {operands}"),
        };
        Instruction { address: insn.address(), len: insn.len(), text, flow, literal }
    })
}

/// Every instruction in `bytes`, in order. Undecodable bytes come as data with [`Flow::Undefined`].
pub fn disassemble(isa: Isa, bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let thumb = is_thumb(isa, address);
    let step = match isa {
        Isa::X86_64 => 1,
        _ if thumb => 2,
        _ => 4,
    };
    let mut offset = 0;
    std::iter::from_fn(move || {
        let rest = bytes.get(offset..).filter(|rest| !rest.is_empty())?;
        let here = address.wrapping_add(offset as u64);
        let instruction = decode(isa, rest, here)
            .unwrap_or_else(|| data(&rest[..step.min(rest.len())], here - u64::from(thumb)));
        offset += instruction.len;
        Some(instruction)
    })
}

fn data(bytes: &[u8], address: u64) -> Instruction {
    let text = match <[u8; 4]>::try_from(bytes) {
        Ok(word) => format!(".word {:#010x}", u32::from_le_bytes(word)),
        Err(_) => {
            let each: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
            format!(".byte {}", each.join(", "))
        }
    };
    Instruction { address, len: bytes.len(), text, flow: Flow::Undefined, literal: None }
}

impl Isa {
    /// Whether [`unreliable_instruction`] can find anything.
    #[doc(hidden)]
    pub fn has_unreliable_instructions(self) -> bool {
        self == Isa::X86_64
    }
}

/// The first instruction in a basic block that the emulator runs wrongly without saying so.
pub fn unreliable_instruction(isa: Isa, bytes: &[u8], address: u64) -> Option<Instruction> {
    isa.has_unreliable_instructions().then(|| x86_64::flow::first_unreliable(bytes, address))?
}
