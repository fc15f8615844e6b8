//! Dart's sequences for ARM, as assembly text.

use crate::arm::assembler::rotated_byte;
use crate::arm::registers::ABI;
use crate::dart::{Conventions, Counter, EmitError, Emitter, PoolForm, PoolLayout, Sequence};
use crate::{Isa, Reg};

pub(crate) static CONVENTIONS: Conventions = Conventions {
    isa: Isa::Arm,
    pool: PoolLayout { register: Reg(10), tag: 1, first_offset: 11, word: 4 },
    reserved_slots: 0,
    scratch: Reg(12),
    ic_data: Reg(5),
    descriptor: Reg(4),
    context: Reg(9),
    frame: Reg(11),
    stack: Reg(13),
    result: Reg(0),
    call_target: Reg(14),
    function: Reg(6),
    entry_pool: None,
    first_local: -2,
    caller_pool: -1,
    pc_marker: 2,
};

/// An offset's part that `ldr` cannot hold, and the part that it can.
fn split(index: u32) -> (u64, u64) {
    let offset = CONVENTIONS.pool.offset(index);
    (offset & !0xfff, offset & 0xfff)
}

fn is_immediate(value: u64) -> bool {
    u32::try_from(value).ok().and_then(rotated_byte).is_some()
}

fn through_ip(branch: &str, target: u64) -> Sequence {
    Sequence::words([
        format!("movw ip, #{:#x}", target & 0xffff),
        format!("movt ip, #{:#x}", target >> 16),
        format!("{branch} ip"),
    ])
}

pub(crate) struct Arm;

impl Emitter for Arm {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn pool_forms(&self) -> &'static [PoolForm] {
        use PoolForm::{Add, Direct, Move16, Move32};
        &[Direct, Add, Move16, Move32]
    }

    fn usual_form(&self, index: u32) -> PoolForm {
        match split(index).0 {
            0 => PoolForm::Direct,
            high if is_immediate(high) => PoolForm::Add,
            _ => PoolForm::Move32,
        }
    }

    fn form_boundaries(&self) -> &'static [u32] {
        // 4 KiB; 64 KiB; 1 MiB; the first high part that `add` cannot hold; the next that it can.
        &[1022, 16_382, 262_142, 263_166, 266_238]
    }

    fn pool_load_in(&self, form: PoolForm, register: Reg, index: u32) -> Result<Sequence, EmitError> {
        let (isa, rd) = (Isa::Arm, ABI.name(register));
        let (high, low) = split(index);
        let movw = format!("movw {rd}, #{:#x}", high & 0xffff);
        let movt = format!("movt {rd}, #{:#x}", high >> 16);
        let add = format!("add {rd}, r10, {rd}");
        let load = format!("ldr {rd}, [{rd}, #{low:#x}]");
        Ok(Sequence::words(match form {
            PoolForm::Direct if high == 0 => vec![format!("ldr {rd}, [r10, #{low:#x}]")],
            PoolForm::Add if is_immediate(high) => vec![format!("add {rd}, r10, #{high:#x}"), load],
            PoolForm::Move16 if high >> 16 == 0 => vec![movw, add, load],
            PoolForm::Move32 if high >> 32 == 0 => vec![movw, movt, add, load],
            PoolForm::Disp8 | PoolForm::Disp32 => return Err(EmitError::NoSuchForm { isa, form }),
            _ => return Err(EmitError::SlotOutOfReach { isa, form, index }),
        }))
    }

    fn counter_tail(&self, counter: Counter) -> Result<Sequence, EmitError> {
        let mut lines = vec!["ldr ip, [r0, #0xb]", "adds ip, ip, #0x2"];
        if counter != Counter::Wrapping {
            lines.push("mvnvs ip, #0x80000001");
        }
        lines.push("str ip, [r0, #0xb]");
        Ok(Sequence::words(lines))
    }

    fn call_through(&self, target_slot: u32) -> Result<Sequence, EmitError> {
        let load = self.pool_load(CONVENTIONS.call_target, target_slot)?;
        Ok(load.then(Sequence::words(["blx lr"])))
    }

    fn entry_jump(&self, target: u64, _target_slot: u32) -> Result<Sequence, EmitError> {
        Ok(through_ip("bx", target))
    }

    fn lazy_deopt_call(&self, _address: u64, target: u64) -> Sequence {
        through_ip("blx", target)
    }
}
