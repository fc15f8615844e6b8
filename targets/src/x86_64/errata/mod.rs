//! The x86-64 instructions that Unicorn gets wrong.

mod integer;
mod sse;
mod strings;
mod x87;

use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::decode::general_register;
use crate::errata::{Correction, Erratum, Judge, Processor, Verdict, always_wrong};
use crate::{CodeAddress, Reg};

pub(super) fn find(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    // Unicorn ends a block inside an instruction that it lacks, and then reports that itself.
    let parsed = Decoder::with_ip(64, block, start.address(), DecoderOptions::NONE).into_iter();
    let valid = parsed.take_while(|parsed| !parsed.is_invalid());
    let erratum = |parsed: Instruction| {
        let bytes = &block[(parsed.ip() - start.address()) as usize..];
        let judge = if is_refused(&parsed, bytes) { always_wrong() } else { judge(&parsed)? };
        Some(Erratum { extent: parsed.ip()..parsed.next_ip(), judge })
    };
    valid.filter_map(erratum).collect()
}

fn judge(parsed: &Instruction) -> Option<Judge> {
    [integer::judge, sse::judge, strings::judge, x87::judge].iter().find_map(|judge| judge(parsed))
}

/// Whether it is of a whole kind that goes wrong.
fn is_refused(parsed: &Instruction, bytes: &[u8]) -> bool {
    use Mnemonic::*;
    let has = |is_kind: fn(Register) -> bool| (0..parsed.op_count()).any(|n| is_kind(parsed.op_register(n)));
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let prefixes = &bytes[..bytes.iter().take_while(is_prefix).count()];
    let rex = prefixes.last().copied().filter(|last| last >> 4 == 4);
    let has_rex_bit = |bits: u8| rex.is_some_and(|rex| rex & bits != 0);
    match parsed.mnemonic() {
        // Unicorn runs a VEX form as the SSE instruction with the same opcode, which drops one operand.
        Vzeroall => true,
        _ if parsed.encoding() != EncodingKind::Legacy => {
            has(Register::is_vector_register) || has(Register::is_k)
        }
        // It runs everything as the kernel, and with no segments.
        Hlt => false,
        Lar | Lsl | Verr | Verw | Sgdt | Sidt | Sldt | Str | Smsw => true,
        _ if parsed.is_privileged() => true,
        // It heeds prefixes that the hardware ignores.
        Lahf | Sahf => rex.is_some(),
        _ if has(Register::is_mm) => {
            let (extends_first, extends_second) = (4, u8::from(parsed.op1_register().is_mm()));
            bytes[prefixes.len()..].starts_with(&[0x0f, 0x38]) | (parsed.mnemonic() == Palignr)
                && has_rex_bit(extends_first | extends_second)
        }
        // It takes the number of bytes to pop as signed.
        Ret if parsed.op_count() == 1 && parsed.immediate16() >= 0x8000 => true,
        _ => {
            parsed.flow_control() != FlowControl::Next
                && prefixes.contains(&0x66)
                && !(has_rex_bit(8) && parsed.op_count() == 1 && parsed.mnemonic() != Ret)
        }
    }
}

/// An instruction, and the state that it is about to run in.
struct Operands<'a> {
    parsed: &'a Instruction,
    processor: &'a dyn Processor,
}

fn by(parsed: &Instruction, verdict: fn(&Operands) -> Option<Verdict>) -> Option<Judge> {
    let parsed = *parsed;
    Some(Box::new(move |processor| verdict(&Operands { parsed: &parsed, processor })))
}

/// Corrections, unless there are none.
fn corrected(corrections: impl IntoIterator<Item = Correction>) -> Option<Verdict> {
    let corrections = Vec::from_iter(corrections);
    Some(if corrections.is_empty() { Verdict::Right } else { Verdict::Corrected(corrections) })
}

fn right_if(holds: bool) -> Option<Verdict> {
    Some(if holds { Verdict::Right } else { Verdict::Wrong })
}

impl Operands<'_> {
    fn register(&self, register: Register) -> u128 {
        match general_register(register) {
            Some(reg) if (Register::AH..=Register::BH).contains(&register) => {
                (self.processor.register(reg) >> 8 & 0xff).into()
            }
            Some(reg) => u128::from(self.processor.register(reg)) & ones(8 * register.size() as u32),
            None if register.is_xmm() => self.processor.vector(register.number() as u8),
            None if register == Register::FS => self.processor.register(Reg::THREAD_POINTER).into(),
            None => 0,
        }
    }

    fn address(&self, n: u32) -> Option<u64> {
        self.parsed.virtual_address(n, 0, |register, _, _| Some(self.register(register) as u64))
    }

    fn bits(&self, n: u32) -> u32 {
        8 * match self.parsed.op_kind(n) {
            OpKind::Register => self.parsed.op_register(n).size(),
            _ => self.parsed.memory_size().size(),
        } as u32
    }

    fn value(&self, n: u32) -> Option<u128> {
        match self.parsed.op_kind(n) {
            OpKind::Register => Some(self.register(self.parsed.op_register(n))),
            OpKind::Memory => self.processor.load(self.address(n)?, self.parsed.memory_size().size()),
            _ => self.parsed.try_immediate(n).ok().map(u128::from),
        }
    }
}

/// The lowest `count` bits, up to all of them.
fn ones(count: u32) -> u128 {
    !u128::MAX.unbounded_shl(count)
}
