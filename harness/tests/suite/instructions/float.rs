//! The floating-point unit's state outside the lanes, as `runner/start.S` lays it out.
//!
//! On x86-64 that is the start of what `fxsave` writes. On the ARMs it is the control and status
//! registers as one word, and then, for ARM, the APSR.

use fastrand::Rng;
use iced_x86::{Decoder, Mnemonic, RflagsBits};
use jitrig_targets::{Isa, Reg, RegSet};

use super::forms::Form;
use super::state::{FLOAT_BYTES, FlagBits, State, random_word};

const X87_STACK: usize = 32;
/// `C0` to `C3`, as iced names them and in the x87 status word.
const X87_CONDITIONS: [(u32, u16); 4] = [
    (RflagsBits::C0, 1 << 8),
    (RflagsBits::C1, 1 << 9),
    (RflagsBits::C2, 1 << 10),
    (RflagsBits::C3, 1 << 14),
];
const X87_TOP: u16 = 7 << 11;
/// The APSR's saturation and `GE` flags.
const ARM_OTHER_FLAGS: u32 = 0x080f_0000;

pub fn parse_x86(form: &Form) -> iced_x86::Instruction {
    Decoder::with_ip(64, form.instruction.bytes(), form.at.address(), 0).decode()
}

/// As a process starts, but sometimes in another rounding mode, and with values on the x87 stack.
pub fn random(form: &Form, rng: &mut Rng) -> [u8; FLOAT_BYTES] {
    let mut float = [0; FLOAT_BYTES];
    let rounding = if rng.u8(..4) == 0 { rng.u32(..4) } else { 0 };
    let mut put = |at: usize, bytes: &[u8]| float[at..][..bytes.len()].copy_from_slice(bytes);
    match form.isa {
        Isa::X86_64 => {
            put(0, &(0x37f | rounding << 10).to_le_bytes());
            put(24, &(0x1f80 | rounding << 13).to_le_bytes());
            // All are full, but for one if the instruction pushes.
            let pushes = parse_x86(form).fpu_stack_increment_info().increment() < 0;
            put(4, &[if pushes { 0x7f } else { 0xff }]);
            if form.instruction.reads().contains(Reg::FLOAT_STATE) {
                (0..8).for_each(|n| put(X87_STACK + 16 * n, &extended(rng).to_le_bytes()[..10]));
            }
        }
        Isa::Arm => {
            put(0, &(rounding << 22 | rng.u32(..16) << 28).to_le_bytes());
            put(8, &(rng.u32(..) & ARM_OTHER_FLAGS).to_le_bytes());
        }
        _ => put(0, &(rounding << 22).to_le_bytes()),
    }
    float
}

/// An 80-bit number that a double could have become, or a finer one.
fn extended(rng: &mut Rng) -> u128 {
    let double = random_word(rng);
    let (exponent, significand) = match (double >> 52 & 0x7ff, double << 11 | 1 << 63) {
        (0, _) => (0, 0),
        (0x7ff, significand) => (0x7fff, significand),
        (exponent, significand) => {
            (exponent + 0x3c00, significand | if rng.u8(..4) == 0 { rng.u64(..2048) } else { 0 })
        }
    };
    u128::from(double >> 63 << 15 | exponent) << 64 | u128::from(significand)
}

/// Clears what the manual leaves undefined after the instruction, and the record of floating-point exceptions.
pub fn keep_defined(form: &Form, state: &mut State) {
    let float = state.float;
    let word = |at: usize| u32::from_le_bytes(*float[at..].first_chunk().unwrap());
    if form.isa != Isa::X86_64 {
        let kept = [word(0) & 0xffc0_0000, 0, word(8) & ARM_OTHER_FLAGS];
        state.float[..12].copy_from_slice(kept.map(u32::to_le_bytes).as_flattened());
        return;
    }
    let (parsed, bits) = (parse_x86(form), FlagBits::of(form.isa));
    let mut undefined = parsed.rflags_undefined();
    // iced can't know the count in cl. One beyond 1 leaves the overflow undefined.
    let text = form.instruction.text();
    if ["sh", "sa", "ro", "rc"].iter().any(|start| text.starts_with(start)) && text.ends_with(", cl") {
        undefined |= RflagsBits::OF;
    }
    let flags = [
        (RflagsBits::OF, bits.overflow),
        (RflagsBits::SF, bits.negative),
        (RflagsBits::ZF, bits.zero),
        (RflagsBits::CF, bits.carry),
        (RflagsBits::PF, bits.parity),
    ];
    for (flag, bit) in flags {
        state.registers[Reg::FLAGS.index()] &= !(bit * u64::from(undefined & flag != 0));
    }

    // A search for a bit that finds none has no defined result.
    if matches!(parsed.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr) && state.get(Reg::FLAGS) & bits.zero != 0 {
        form.instruction.writes().and(RegSet::GENERAL).iter().for_each(|reg| state.set(form.isa, reg, 0));
    }

    // C1 mostly tells how a result was rounded, which is a part of that record.
    let defined = parsed.rflags_written() & !RflagsBits::C1;
    let conditions: u16 =
        X87_CONDITIONS.iter().filter(|(flag, _)| defined & flag != 0).map(|(_, bit)| bit).sum();
    let (status, control, mxcsr) =
        ((word(0) >> 16) as u16 & (X87_TOP | conditions), word(0) as u16 & 0xf3f, word(24) & 0xffc0);
    let mut kept = [0; FLOAT_BYTES];
    kept[..4].copy_from_slice([control, status].map(u16::to_le_bytes).as_flattened());
    kept[24..28].copy_from_slice(&mxcsr.to_le_bytes());
    let depth = 8 - parsed.fpu_stack_increment_info().increment().max(0) as usize;
    // MMX also fills the exponent of a register that it writes, which only x87 code that misuses it sees.
    let bytes = if parsed.op0_register().is_mm() { 8 } else { 10 };
    for at in (0..depth).map(|n| X87_STACK + 16 * n) {
        kept[at..at + bytes].copy_from_slice(&state.float[at..at + bytes]);
    }
    state.float = kept;
}
