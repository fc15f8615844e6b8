//! The macro-assembler for ARM. Its scratch register is ip.

use crate::Reg;
use crate::arm::registers::ABI;
use crate::dart::masm::{Address, Arithmetic, Fpu, Macro, MacroAssembler, Operand, Registers, lines};

const IP: Reg = Reg(12);

static REGISTERS: Registers = Registers {
    temporaries: [Reg(0), Reg(1), Reg(2)],
    volatile: &[Reg(3), Reg(4), Reg(5)],
    preserved: &[Reg(6), Reg(7), Reg(8)],
};

fn name(register: Reg) -> &'static str {
    ABI.name(register)
}

fn set(text: &mut String, to: Reg, value: i64) {
    let (to, low, high) = (name(to), value as u16, (value >> 16) as u16);
    lines!(text, "movw {to}, #{low:#x}");
    if high != 0 {
        lines!(text, "movt {to}, #{high:#x}");
    }
}

fn offset(text: &mut String, to: Reg, Address(from, amount): Address) {
    let (to, from, size) = (name(to), name(from), amount.unsigned_abs());
    let operation = if amount < 0 { "sub" } else { "add" };
    if size < 0x100 {
        return lines!(text, "{operation} {to}, {from}, #{size:#x}");
    }
    set(text, IP, size as i64);
    lines!(text, "{operation} {to}, {from}, ip");
}

/// `limit` is the first offset that the instruction cannot hold.
fn access(text: &mut String, operation: &str, register: Reg, address: Address, limit: u64) {
    let (register, base, displacement) = (name(register), name(address.0), address.1);
    if displacement.unsigned_abs() < limit {
        return lines!(text, "{operation} {register}, [{base}, #{displacement}]");
    }
    set(text, IP, displacement);
    lines!(text, "{operation} {register}, [{base}, ip]");
}

/// Through NEON, because `vldr` and `vstr` need an aligned address.
fn vector(text: &mut String, operation: &str, registers: &str, address: Address) {
    offset(text, IP, address);
    lines!(text, "{operation}.8 {{{registers}}}, [ip]");
}

pub(crate) struct Arm;

impl MacroAssembler for Arm {
    fn registers(&self) -> &'static Registers {
        &REGISTERS
    }

    fn emit(&self, text: &mut String, operation: Macro) {
        let mut three = |operation: &str, to: Reg, right: &str| {
            let to = name(to);
            lines!(text, "{operation} {to}, {to}, {right}");
        };
        match operation {
            Macro::Move(to, from) => {
                let (to, from) = (name(to), name(from));
                lines!(text, "mov {to}, {from}");
            }
            Macro::Set(to, value) => set(text, to, value),
            Macro::Load(to, from) => access(text, "ldr", to, from, 0x1000),
            Macro::Store(from, to) => access(text, "str", from, to, 0x1000),
            Macro::LoadSized { to, from, size, signed } => {
                let operation = match (size, signed) {
                    (1, true) => "ldrsb",
                    (1, false) => "ldrb",
                    (2, true) => "ldrsh",
                    (2, false) => "ldrh",
                    _ => "ldr",
                };
                access(text, operation, to, from, 0x100);
            }
            Macro::Push(from) => {
                let from = name(from);
                lines!(text, "str {from}, [sp, #-4]!");
            }
            Macro::Pop(to) => {
                let to = name(to);
                lines!(text, "ldr {to}, [sp], #4");
            }
            Macro::Offset(to, from, amount) => offset(text, to, Address(from, amount)),
            Macro::Logic(logic, to, right) => {
                three(["add", "and", "orr", "eor"][logic as usize], to, name(right));
            }
            Macro::Checked(Arithmetic::Multiply, to, right, overflow) => {
                let (to, right) = (name(to), name(right));
                lines!(text, "smull {to}, ip, {to}, {right}", "cmp ip, {to}, asr #31", "bne {overflow}");
            }
            Macro::Checked(arithmetic, to, right, overflow) => {
                three(&format!("{}s", arithmetic.stem()), to, name(right));
                lines!(text, "bvs {overflow}");
            }
            Macro::ShiftLeft(to, bits) => three("lsl", to, &format!("#{bits}")),
            Macro::ShiftRight(to, bits) => three("asr", to, &format!("#{bits}")),
            Macro::Branch(condition, left, right, to) => {
                let right = match right {
                    Operand::Register(right) => name(right).to_owned(),
                    Operand::Constant(value @ 0..0x100) => format!("#{value}"),
                    Operand::Constant(value) => {
                        set(text, IP, value);
                        "ip".to_owned()
                    }
                };
                let (left, condition) = (name(left), condition.arm_suffix());
                lines!(text, "cmp {left}, {right}", "b{condition} {to}");
            }
            Macro::BranchOnBit { of, bit, set, to } => {
                let (of, mask, condition) = (name(of), 1 << bit, if set { "ne" } else { "eq" });
                lines!(text, "tst {of}, #{mask}", "b{condition} {to}");
            }
            Macro::Jump(to) => lines!(text, "b {to}"),
            Macro::JumpTo(address) => lines!(text, "b at_{address:x}"),
            Macro::JumpThrough(register) => {
                let register = name(register);
                lines!(text, "bx {register}");
            }
            Macro::Call(address) => lines!(text, "bl at_{address:x}"),
            // Only patchable calls go through lr.
            Macro::CallThrough(register) => {
                let register = name(register);
                lines!(text, "mov ip, {register}", "blx ip");
            }
            Macro::EnterFrame(marker) => {
                set(text, IP, marker as i64);
                lines!(text, "str ip, [sp, #-4]!", "push {{r10, r11, lr}}", "add r11, sp, #4");
            }
            Macro::LeaveFrame => {
                lines!(text, "sub sp, r11, #4", "pop {{r10, r11, lr}}", "add sp, sp, #4", "bx lr");
            }
            Macro::Return => lines!(text, "bx lr"),
            Macro::MoveDouble(Fpu(to), Fpu(from)) => lines!(text, "vmov.f64 d{to}, d{from}"),
            Macro::LoadDouble(Fpu(to), from) => vector(text, "vld1", &format!("d{to}"), from),
            Macro::StoreDouble(Fpu(from), to) => vector(text, "vst1", &format!("d{from}"), to),
            Macro::LoadSingle(Fpu(to), from) => {
                access(text, "ldr", IP, from, 0x1000);
                let half = 2 * to;
                lines!(text, "vmov s{half}, ip", "vcvt.f64.f32 d{to}, s{half}");
            }
            Macro::WordToDouble(Fpu(to), from) => {
                let (half, from) = (2 * to, name(from));
                lines!(text, "vmov s{half}, {from}", "vcvt.f64.s32 d{to}, s{half}");
            }
            Macro::Double(arithmetic, Fpu(to), Fpu(right)) => {
                let stem = arithmetic.stem();
                lines!(text, "v{stem}.f64 d{to}, d{to}, d{right}");
            }
            Macro::BranchDouble(condition, Fpu(left), Fpu(right), to) => {
                let condition = condition.arm_double_suffix();
                lines!(text, "vcmp.f64 d{left}, d{right}", "vmrs APSR_nzcv, fpscr", "b{condition} {to}");
            }
            Macro::CopyQuad { to, from } => {
                vector(text, "vld1", "d0, d1", from);
                vector(text, "vst1", "d0, d1", to);
            }
        }
    }
}
