//! Dart's sequences for ARM64, as assembly text.

use crate::arm64::registers::ABI;
use crate::dart::{Conventions, Counter, EmitError, Emitter, PoolForm, PoolLayout, Sequence};
use crate::{Isa, Reg};

pub(crate) static CONVENTIONS: Conventions = Conventions {
    isa: Isa::Arm64,
    pool: PoolLayout { register: Reg(27), tag: 0, first_offset: 24, word: 8 },
    reserved_slots: 8,
    scratch: Reg(16),
    ic_data: Reg(5),
    descriptor: Reg(4),
    context: Reg(28),
    frame: Reg(29),
    stack: Reg(18),
    result: Reg(0),
    call_target: Reg(16),
    function: Reg(6),
    entry_pool: None,
    first_local: -3,
    caller_pool: -2,
    pc_marker: -1,
};

/// The first offset that one `ldr` cannot hold.
const LOAD_LIMIT: u64 = 8 << 12;
/// The first offset that `add` and `ldr` cannot hold.
const ADD_LIMIT: u64 = 1 << 24;

fn through_x16(branch: &str, target: u64) -> Sequence {
    let field = |shift: u32| target >> shift & 0xffff;
    let movk = |shift| format!("movk x16, #{:#x}, lsl #{shift:#x}", field(shift));
    Sequence::words([
        format!("movz x16, #{:#x}", field(0)),
        movk(16),
        movk(32),
        movk(48),
        format!("{branch} x16"),
    ])
}

pub(crate) struct Arm64;

impl Emitter for Arm64 {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn pool_forms(&self) -> &'static [PoolForm] {
        use PoolForm::{Add, Direct, Move16, Move32};
        &[Direct, Add, Move16, Move32]
    }

    fn usual_form(&self, index: u32) -> PoolForm {
        match CONVENTIONS.pool.offset(index) {
            ..LOAD_LIMIT => PoolForm::Direct,
            LOAD_LIMIT..ADD_LIMIT => PoolForm::Add,
            ADD_LIMIT.. => PoolForm::Move32,
        }
    }

    fn form_boundaries(&self) -> &'static [u32] {
        // 4 KiB, where the fixed form's `add` first counts; 32 KiB; 64 KiB; 16 MiB.
        &[509, 4093, 8189, 2_097_149]
    }

    fn pool_load_in(&self, form: PoolForm, register: Reg, index: u32) -> Result<Sequence, EmitError> {
        let (isa, xd) = (Isa::Arm64, ABI.name(register));
        let offset = CONVENTIONS.pool.offset(index);
        let add = match offset >> 12 {
            0 => format!("add {xd}, x27, #0x0"),
            pages => format!("add {xd}, x27, #{pages:#x}, lsl #0xc"),
        };
        let movz = format!("movz {xd}, #{:#x}", offset & 0xffff);
        let movk = format!("movk {xd}, #{:#x}, lsl #0x10", offset >> 16);
        let indexed = format!("ldr {xd}, [x27, {xd}]");
        Ok(Sequence::words(match form {
            PoolForm::Direct if offset < LOAD_LIMIT => {
                vec![format!("ldr {xd}, [x27, #{offset:#x}]")]
            }
            PoolForm::Add if offset < ADD_LIMIT => {
                vec![add, format!("ldr {xd}, [{xd}, #{:#x}]", offset & 0xfff)]
            }
            PoolForm::Move16 if offset >> 16 == 0 => vec![movz, indexed],
            PoolForm::Move32 if offset >> 32 == 0 => vec![movz, movk, indexed],
            PoolForm::Disp8 | PoolForm::Disp32 => return Err(EmitError::NoSuchForm { isa, form }),
            _ => return Err(EmitError::SlotOutOfReach { isa, form, index }),
        }))
    }

    fn counter_tail(&self, counter: Counter) -> Result<Sequence, EmitError> {
        let mut lines = vec!["ldur x16, [x0, #0x17]"];
        match counter {
            // Dart never saturated on ARM64. Only the largest Smi overflows, so keep the old count.
            Counter::Saturating { .. } => {
                lines.extend(["adds x17, x16, #0x2", "csel x16, x16, x17, vs"]);
            }
            Counter::Wrapping => lines.push("add x16, x16, #0x2"),
        }
        lines.push("stur x16, [x0, #0x17]");
        Ok(Sequence::words(lines))
    }

    fn call_through(&self, target_slot: u32) -> Result<Sequence, EmitError> {
        let load = self.pool_load_in(PoolForm::Add, CONVENTIONS.call_target, target_slot)?;
        Ok(load.then(Sequence::words(["blr x16"])))
    }

    fn entry_jump(&self, target: u64, _target_slot: u32) -> Result<Sequence, EmitError> {
        Ok(through_x16("br", target))
    }

    fn lazy_deopt_call(&self, _address: u64, target: u64) -> Sequence {
        through_x16("blr", target)
    }
}
