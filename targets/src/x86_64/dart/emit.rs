//! Dart's sequences for x86-64, as assembly text.

use crate::dart::{Conventions, Counter, EmitError, Emitter, PoolForm, PoolLayout, Sequence};
use crate::x86_64::registers::ABI;
use crate::{Isa, Reg};

/// Holds the callee's pool at its patch point.
pub(crate) const ENTRY_POOL: Reg = Reg(13);

pub(crate) static CONVENTIONS: Conventions = Conventions {
    isa: Isa::X86_64,
    pool: PoolLayout { register: Reg(15), tag: 1, first_offset: 23, word: 8 },
    reserved_slots: 5,
    scratch: Reg(11),
    ic_data: Reg(3),
    descriptor: Reg(10),
    context: Reg(14),
    frame: Reg(6),
    stack: Reg(7),
    result: Reg(0),
    call_target: Reg(11),
    function: Reg(5),
    entry_pool: Some(ENTRY_POOL),
    first_local: -3,
    caller_pool: -2,
    pc_marker: -1,
};

/// The number that instructions give a register, which below r8 is not DWARF's.
fn encoding(register: Reg) -> u8 {
    const LOW: [u8; 8] = [0, 2, 1, 3, 6, 7, 5, 4];
    LOW.get(register.index()).copied().unwrap_or(register.0)
}

/// For the encodings that Keystone would shorten.
fn spelled_out(opcode: &[u8], field: i32) -> Sequence {
    let bytes = [opcode, &field.to_le_bytes()].concat();
    let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:#x}")).collect();
    Sequence::statement(bytes.len() as u64, format!(".byte {}", bytes.join(", ")))
}

/// `pool` is r13 or r15, neither of which needs a SIB byte.
fn load(form: PoolForm, register: Reg, pool: Reg, index: u32) -> Result<Sequence, EmitError> {
    let (isa, offset) = (Isa::X86_64, CONVENTIONS.pool.offset(index));
    let (name, base) = (ABI.name(register), ABI.name(pool));
    let text = format!("mov {name}, qword ptr [{base} + {offset:#x}]");
    match (form, offset) {
        (PoolForm::Disp8, ..0x80) => Ok(Sequence::statement(4, text)),
        (PoolForm::Disp32, ..0x80) => {
            let number = encoding(register);
            let rex = 0x49 | (number >> 3) << 2;
            let modrm = 0x80 | (number & 7) << 3 | encoding(pool) & 7;
            Ok(spelled_out(&[rex, 0x8b, modrm], offset as i32))
        }
        (PoolForm::Disp32, 0x80..0x8000_0000) => Ok(Sequence::statement(7, text)),
        (PoolForm::Disp8 | PoolForm::Disp32, _) => Err(EmitError::SlotOutOfReach { isa, form, index }),
        _ => Err(EmitError::NoSuchForm { isa, form }),
    }
}

pub(crate) struct X86_64;

impl Emitter for X86_64 {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn pool_forms(&self) -> &'static [PoolForm] {
        &[PoolForm::Disp8, PoolForm::Disp32]
    }

    fn usual_form(&self, _index: u32) -> PoolForm {
        PoolForm::Disp32
    }

    fn form_boundaries(&self) -> &'static [u32] {
        // 128, the end of disp8; 256 and 64 KiB, where a displacement needs another byte.
        &[14, 30, 8190]
    }

    fn pool_load_in(&self, form: PoolForm, register: Reg, index: u32) -> Result<Sequence, EmitError> {
        load(form, register, CONVENTIONS.pool.register, index)
    }

    fn counter_tail(&self, counter: Counter) -> Result<Sequence, EmitError> {
        const JNO_REL32: [u8; 2] = [0x0f, 0x81];
        let add = Sequence::statement(7, "mov r11, 0x2")
            .then(Sequence::statement(4, "add qword ptr [rax + 0x17], r11"));
        let Counter::Saturating { max_smi_slot } = counter else {
            return Ok(add);
        };
        let clamp = self
            .pool_load(CONVENTIONS.scratch, max_smi_slot)?
            .then(Sequence::statement(4, "mov qword ptr [rax + 0x17], r11"));
        let skip_clamp = spelled_out(&JNO_REL32, clamp.size() as i32);
        Ok(add.then(skip_clamp).then(clamp))
    }

    fn call_through(&self, target_slot: u32) -> Result<Sequence, EmitError> {
        let load = self.pool_load(CONVENTIONS.call_target, target_slot)?;
        Ok(load.then(Sequence::statement(3, "call r11")))
    }

    fn entry_jump(&self, _target: u64, target_slot: u32) -> Result<Sequence, EmitError> {
        let scratch = CONVENTIONS.scratch;
        let load = load(PoolForm::Disp32, scratch, ENTRY_POOL, target_slot)?;
        Ok(load.then(Sequence::statement(3, "jmp r11")))
    }

    fn lazy_deopt_call(&self, address: u64, target: u64) -> Sequence {
        Sequence::statement(5, format!("call .{:+}", target.wrapping_sub(address) as i64))
    }
}
