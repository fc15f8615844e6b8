//! The relocations of "ELF for the Arm 64-bit Architecture".

use goblin::elf::reloc::*;

use crate::relocation::{self, Branch, Fit, Origin, Relocation, Slot, Target, ThreadHelper, Unfit, words};

const R_AARCH64_PLT32: u32 = 314;
pub(super) const R_AARCH64_GOTPCREL32: u32 = 315;

/// An immediate in an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    /// `b` and `bl`.
    Branch26,
    /// A count of words in this many bits from bit 5: conditional branches and literals.
    Words(u32),
    Adr,
    Adrp,
    /// The low 12 bits, scaled by this power of two: `add`, loads and stores.
    Low12(u32, Fit),
    /// Bits 12 to 23, in an `add`.
    High12,
    /// A 15-bit offset in an 8-byte load.
    Low15,
    /// This 16-bit group, in a `movz` or `movk`. A signed one chooses `movn` for a negative value.
    Group(u32, Fit),
}

pub(crate) fn describe(number: u32) -> Option<Relocation> {
    let (target, origin, field) = match number {
        R_AARCH64_NONE | R_AARCH64_TLSDESC_CALL => return Some(Relocation::MARKER),
        _ => in_data(number).or_else(|| {
            let (target, origin, field) = in_code(number).or_else(|| thread_local(number))?;
            Some((target, origin, relocation::Field::Arm64(field)))
        })?,
    };
    Some(Relocation { target, origin, field })
}

fn in_data(number: u32) -> Option<(Target, Origin, relocation::Field)> {
    use relocation::Field::{Data, Overwrite};
    use {Origin::*, Target::Symbol};
    const QUAD: relocation::Field = Data(8, Fit::Wrap);
    Some(match number {
        R_AARCH64_ABS64 | R_AARCH64_GLOB_DAT | R_AARCH64_JUMP_SLOT => (Symbol, Zero, QUAD),
        R_AARCH64_ABS32 => (Symbol, Zero, Data(4, Fit::Either)),
        R_AARCH64_ABS16 => (Symbol, Zero, Data(2, Fit::Either)),
        R_AARCH64_PREL64 => (Symbol, Place, QUAD),
        R_AARCH64_PREL32 | R_AARCH64_PLT32 => (Symbol, Place, Data(4, Fit::Signed)),
        R_AARCH64_PREL16 => (Symbol, Place, Data(2, Fit::Signed)),
        R_AARCH64_GOTREL64 => (Symbol, Got, QUAD),
        R_AARCH64_GOTREL32 => (Symbol, Got, Data(4, Fit::Signed)),
        R_AARCH64_GOTPCREL32 => (Target::Slot(Slot::Address), Place, Data(4, Fit::Signed)),
        R_AARCH64_RELATIVE => (Target::Bias, Zero, QUAD),
        R_AARCH64_IRELATIVE => (Target::Resolved, Zero, QUAD),
        R_AARCH64_TLS_DTPMOD => (Target::Module, Zero, QUAD),
        R_AARCH64_TLS_DTPREL => (Symbol, Module, QUAD),
        R_AARCH64_TLS_TPREL => (Symbol, Thread, QUAD),
        R_AARCH64_TLSDESC => (Target::Descriptor, Zero, QUAD),
        R_AARCH64_COPY => (Target::Copy, Zero, Overwrite(0)),
        _ => return None,
    })
}

fn in_code(number: u32) -> Option<(Target, Origin, Field)> {
    use {Field::*, Fit::*, Origin::*, Target::Symbol};
    const SLOT: Target = Target::SlotWithAddend(Slot::Address);
    Some(match number {
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => (Symbol, Place, Branch26),
        R_AARCH64_CONDBR19 | R_AARCH64_LD_PREL_LO19 => (Symbol, Place, Words(19)),
        R_AARCH64_TSTBR14 => (Symbol, Place, Words(14)),
        R_AARCH64_ADR_PREL_LO21 => (Symbol, Place, Adr),
        R_AARCH64_ADR_PREL_PG_HI21 | R_AARCH64_ADR_PREL_PG_HI21_NC => (Symbol, Page, Adrp),
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => (Symbol, Zero, Low12(0, Wrap)),
        R_AARCH64_LDST16_ABS_LO12_NC => (Symbol, Zero, Low12(1, Wrap)),
        R_AARCH64_LDST32_ABS_LO12_NC => (Symbol, Zero, Low12(2, Wrap)),
        R_AARCH64_LDST64_ABS_LO12_NC => (Symbol, Zero, Low12(3, Wrap)),
        R_AARCH64_LDST128_ABS_LO12_NC => (Symbol, Zero, Low12(4, Wrap)),
        R_AARCH64_MOVW_UABS_G0..=R_AARCH64_MOVW_UABS_G3 => {
            let (group, fit) = checked_then_not(number - R_AARCH64_MOVW_UABS_G0, Unsigned);
            (Symbol, Zero, Group(group, fit))
        }
        R_AARCH64_MOVW_SABS_G0..=R_AARCH64_MOVW_SABS_G2 => {
            (Symbol, Zero, Group(number - R_AARCH64_MOVW_SABS_G0, Signed))
        }
        R_AARCH64_MOVW_PREL_G0..=R_AARCH64_MOVW_PREL_G3 => {
            let (group, fit) = checked_then_not(number - R_AARCH64_MOVW_PREL_G0, Signed);
            (Symbol, Place, Group(group, fit))
        }
        R_AARCH64_ADR_GOT_PAGE => (SLOT, Page, Adrp),
        R_AARCH64_LD64_GOT_LO12_NC => (SLOT, Zero, Low12(3, Wrap)),
        R_AARCH64_GOT_LD_PREL19 => (SLOT, Place, Words(19)),
        R_AARCH64_LD64_GOTOFF_LO15 => (SLOT, Got, Low15),
        R_AARCH64_LD64_GOTPAGE_LO15 => (SLOT, GotPage, Low15),
        _ => return None,
    })
}

fn thread_local(number: u32) -> Option<(Target, Origin, Field)> {
    use {Field::*, Fit::*, Origin::*, Target::Symbol};
    const GENERAL: Target = Target::SlotWithAddend(Slot::ModuleAndOffset);
    const LOCAL: Target = Target::SlotWithAddend(Slot::Module);
    const INITIAL: Target = Target::SlotWithAddend(Slot::ThreadOffset);
    const DESCRIPTOR: Target = Target::SlotWithAddend(Slot::Descriptor);
    Some(match number {
        R_AARCH64_TLSGD_ADR_PREL21 => (GENERAL, Place, Adr),
        R_AARCH64_TLSGD_ADR_PAGE21 => (GENERAL, Page, Adrp),
        R_AARCH64_TLSGD_ADD_LO12_NC => (GENERAL, Zero, Low12(0, Wrap)),
        R_AARCH64_TLSLD_ADR_PREL21 => (LOCAL, Place, Adr),
        R_AARCH64_TLSLD_ADR_PAGE21 => (LOCAL, Page, Adrp),
        R_AARCH64_TLSLD_ADD_LO12_NC => (LOCAL, Zero, Low12(0, Wrap)),
        R_AARCH64_TLSLD_MOVW_DTPREL_G2..=R_AARCH64_TLSLD_LDST64_DTPREL_LO12_NC => {
            let index = number - R_AARCH64_TLSLD_MOVW_DTPREL_G2;
            (Symbol, Module, offset_field(index))
        }
        R_AARCH64_TLSLD_LDST128_DTPREL_LO12 => (Symbol, Module, Low12(4, Unsigned)),
        R_AARCH64_TLSLD_LDST128_DTPREL_LO12_NC => (Symbol, Module, Low12(4, Wrap)),
        R_AARCH64_TLSIE_ADR_GOTTPREL_PAGE21 => (INITIAL, Page, Adrp),
        R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC => (INITIAL, Zero, Low12(3, Wrap)),
        R_AARCH64_TLSIE_LD_GOTTPREL_PREL19 => (INITIAL, Place, Words(19)),
        R_AARCH64_TLSLE_MOVW_TPREL_G2..=R_AARCH64_TLSLE_LDST64_TPREL_LO12_NC => {
            let index = number - R_AARCH64_TLSLE_MOVW_TPREL_G2;
            (Symbol, Thread, offset_field(index))
        }
        R_AARCH64_TLSLE_LDST128_TPREL_LO12 => (Symbol, Thread, Low12(4, Unsigned)),
        R_AARCH64_TLSLE_LDST128_TPREL_LO12_NC => (Symbol, Thread, Low12(4, Wrap)),
        R_AARCH64_TLSDESC_LD_PREL19 => (DESCRIPTOR, Place, Words(19)),
        R_AARCH64_TLSDESC_ADR_PREL21 => (DESCRIPTOR, Place, Adr),
        R_AARCH64_TLSDESC_ADR_PAGE21 => (DESCRIPTOR, Page, Adrp),
        R_AARCH64_TLSDESC_LD64_LO12 => (DESCRIPTOR, Zero, Low12(3, Wrap)),
        R_AARCH64_TLSDESC_ADD_LO12 => (DESCRIPTOR, Zero, Low12(0, Wrap)),
        _ => return None,
    })
}

/// The DTPREL and TPREL relocations are numbered in the same order.
fn offset_field(index: u32) -> Field {
    match index {
        0 => Field::Group(2, Fit::Signed),
        1..=4 => {
            let (step, fit) = checked_then_not(index - 1, Fit::Signed);
            Field::Group(1 - step, fit)
        }
        5 => Field::High12,
        _ => {
            // `add`, then loads and stores of 1, 2, 4 and 8 bytes.
            let (step, fit) = checked_then_not(index - 6, Fit::Unsigned);
            Field::Low12(step.saturating_sub(1), fit)
        }
    }
}

/// In a run of numbers, each checked relocation is followed by its `_NC` twin.
fn checked_then_not(index: u32, checked: Fit) -> (u32, Fit) {
    (index / 2, if index & 1 == 0 { checked } else { Fit::Wrap })
}

impl Field {
    pub(crate) fn encode(self, old: u32, value: i64) -> Result<u32, Unfit> {
        let insert = |old: u32, low: u32, width: u32, bits: i64| {
            let mask = ((1 << width) - 1) << low;
            old & !mask | (bits as u32) << low & mask
        };
        let scaled = |value: i64, shift: u32| match value.trailing_zeros() >= shift {
            true => Ok(value >> shift),
            false => Err(Unfit::Misaligned),
        };
        let adr = |bits: i64| {
            Fit::Signed.check(bits, 21)?;
            Ok(insert(insert(old, 29, 2, bits), 5, 19, bits >> 2))
        };
        match self {
            Field::Branch26 => {
                Fit::Signed.check(value, 28)?;
                Ok(insert(old, 0, 26, scaled(value, 2)?))
            }
            Field::Words(width) => {
                Fit::Signed.check(value, width + 2)?;
                Ok(insert(old, 5, width, scaled(value, 2)?))
            }
            Field::Adr => adr(value),
            Field::Adrp => adr(value >> 12),
            Field::Low12(shift, fit) => {
                fit.check(value, 12)?;
                Ok(insert(old, 10, 12, scaled(value & 0xfff, shift)?))
            }
            Field::High12 => {
                Fit::Unsigned.check(value, 24)?;
                Ok(insert(old, 10, 12, value >> 12))
            }
            Field::Low15 => {
                Fit::Unsigned.check(value, 15)?;
                Ok(insert(old, 10, 12, scaled(value, 3)?))
            }
            Field::Group(group, Fit::Signed) => {
                const MOVN: i64 = 0b00;
                const MOVZ: i64 = 0b10;
                Fit::Signed.check(value, 16 * group + 17)?;
                let (opcode, bits) = if value < 0 { (MOVN, !value) } else { (MOVZ, value) };
                let old = insert(old, 29, 2, opcode);
                Ok(insert(old, 5, 16, bits >> (16 * group)))
            }
            Field::Group(group, fit) => {
                fit.check(value, 16 * group + 16)?;
                Ok(insert(old, 5, 16, value >> (16 * group)))
            }
        }
    }

    pub(crate) fn branch(self) -> Option<Branch> {
        matches!(self, Field::Branch26).then_some(Branch { thumb: false, pc_ahead: 0 })
    }
}

pub(crate) fn veneer(target: u64) -> Vec<u8> {
    words(&[
        0x5800_0050, // ldr x16, target
        0xd61f_0200, // br x16
        target as u32,
        (target >> 32) as u32,
    ])
}

pub(crate) fn thread_helper(helper: ThreadHelper) -> Option<Vec<u8>> {
    const RET: u32 = 0xd65f_03c0;
    const ADD_X1_TO_X0: u32 = 0x8b01_0000;
    match helper {
        ThreadHelper::GetAddress { base } => Some(words(&[
            0xa940_0400, // ldp x0, x1, [x0]
            ADD_X1_TO_X0,
            0x1800_0061, // ldr w1, base
            ADD_X1_TO_X0,
            RET,
            base,
        ])),
        // ldr x0, [x0, #8]
        ThreadHelper::Descriptor => Some(words(&[0xf940_0400, RET])),
        ThreadHelper::ReadPointer => None,
    }
}
