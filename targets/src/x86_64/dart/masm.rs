//! The macro-assembler for x86-64. Its scratch register is r11.

use crate::Reg;
use crate::dart::masm::{
    Address, Arithmetic, Condition, Fpu, Macro, MacroAssembler, Operand, Registers, lines,
};
use crate::x86_64::registers::ABI;

static REGISTERS: Registers = Registers {
    temporaries: [Reg(0), Reg(2), Reg(1)],
    volatile: &[Reg(4), Reg(5), Reg(3), Reg(10)],
    preserved: &[Reg(8), Reg(9), Reg(12)],
};

fn name(register: Reg) -> &'static str {
    ABI.name(register)
}

fn low_half(register: Reg) -> String {
    match register.0 {
        ..8 => name(register).replacen('r', "e", 1),
        _ => format!("{}d", name(register)),
    }
}

fn memory(size: &str, Address(base, offset): Address) -> String {
    format!("{size} ptr [{}{offset:+}]", name(base))
}

fn xmm(Fpu(number): Fpu) -> String {
    format!("xmm{number}")
}

fn one(text: &mut String, operation: &str, operand: &str) {
    lines!(text, "{operation} {operand}");
}

fn two(text: &mut String, operation: &str, left: &str, right: &str) {
    lines!(text, "{operation} {left}, {right}");
}

fn set(text: &mut String, to: &str, value: i64) {
    match i32::try_from(value) {
        Ok(_) => lines!(text, "mov {to}, {value}"),
        Err(_) => lines!(text, "movabs {to}, {value:#x}"),
    }
}

pub(crate) struct X86_64;

impl MacroAssembler for X86_64 {
    fn registers(&self) -> &'static Registers {
        &REGISTERS
    }

    fn emit(&self, text: &mut String, operation: Macro) {
        match operation {
            Macro::Move(to, from) => two(text, "mov", name(to), name(from)),
            Macro::Set(to, value) => set(text, name(to), value),
            Macro::Load(to, from) => two(text, "mov", name(to), &memory("qword", from)),
            Macro::Store(from, to) => two(text, "mov", &memory("qword", to), name(from)),
            Macro::LoadSized { to, from, size, signed } => {
                let from = memory(["byte", "word", "dword"][size.ilog2() as usize], from);
                match (size, signed) {
                    (4, true) => two(text, "movsxd", name(to), &from),
                    (4, false) => two(text, "mov", &low_half(to), &from),
                    (_, true) => two(text, "movsx", name(to), &from),
                    (_, false) => two(text, "movzx", name(to), &from),
                }
            }
            Macro::Push(from) => one(text, "push", name(from)),
            Macro::Pop(to) => one(text, "pop", name(to)),
            Macro::Offset(to, from, amount) => {
                let (to, from) = (name(to), name(from));
                lines!(text, "lea {to}, [{from}{amount:+}]");
            }
            Macro::Logic(logic, to, right) => {
                two(text, ["add", "and", "or", "xor"][logic as usize], name(to), name(right));
            }
            Macro::Checked(arithmetic, to, right, overflow) => {
                let signed = if arithmetic == Arithmetic::Multiply { "imul" } else { arithmetic.stem() };
                two(text, signed, name(to), name(right));
                lines!(text, "jo {overflow}");
            }
            Macro::ShiftLeft(to, bits) => two(text, "shl", name(to), &bits.to_string()),
            Macro::ShiftRight(to, bits) => two(text, "sar", name(to), &bits.to_string()),
            Macro::Branch(condition, left, right, to) => {
                let right = match right {
                    Operand::Register(right) => name(right).to_owned(),
                    Operand::Constant(value) if i32::try_from(value).is_ok() => value.to_string(),
                    Operand::Constant(value) => {
                        set(text, "r11", value);
                        "r11".to_owned()
                    }
                };
                two(text, "cmp", name(left), &right);
                let condition = ["e", "ne", "l", "le", "g", "ge", "ae"][condition as usize];
                lines!(text, "j{condition} {to}");
            }
            Macro::BranchOnBit { of, bit, set, to } => {
                let (of, mask, condition) = (low_half(of), 1 << bit, if set { "ne" } else { "e" });
                lines!(text, "test {of}, {mask}", "j{condition} {to}");
            }
            Macro::Jump(to) => lines!(text, "jmp {to}"),
            Macro::JumpTo(address) => lines!(text, "jmp at_{address:x}"),
            Macro::JumpThrough(register) => one(text, "jmp", name(register)),
            Macro::Call(address) => lines!(text, "call at_{address:x}"),
            Macro::CallThrough(register) => one(text, "call", name(register)),
            Macro::EnterFrame(marker) => {
                lines!(text, "push rbp", "mov rbp, rsp", "mov r11d, {marker:#x}", "push r11", "push r15");
            }
            Macro::LeaveFrame => lines!(text, "mov r15, qword ptr [rbp-16]", "leave", "ret"),
            Macro::Return => lines!(text, "ret"),
            Macro::MoveDouble(to, from) => two(text, "movaps", &xmm(to), &xmm(from)),
            Macro::LoadDouble(to, from) => two(text, "movsd", &xmm(to), &memory("qword", from)),
            Macro::StoreDouble(from, to) => two(text, "movsd", &memory("qword", to), &xmm(from)),
            Macro::LoadSingle(to, from) => two(text, "cvtss2sd", &xmm(to), &memory("dword", from)),
            Macro::WordToDouble(to, from) => two(text, "cvtsi2sd", &xmm(to), name(from)),
            Macro::Double(arithmetic, to, right) => {
                two(text, &format!("{}sd", arithmetic.stem()), &xmm(to), &xmm(right));
            }
            // A NaN sets the zero, carry and parity flags, so only "above" is false for it unaided.
            Macro::BranchDouble(condition, left, right, to) => {
                match condition {
                    Condition::Less | Condition::LessOrEqual => two(text, "ucomisd", &xmm(right), &xmm(left)),
                    _ => two(text, "ucomisd", &xmm(left), &xmm(right)),
                }
                match condition {
                    Condition::Equal => lines!(text, "jp 1f", "je {to}", "1:"),
                    Condition::NotEqual => lines!(text, "jp {to}", "jne {to}"),
                    Condition::Less | Condition::Greater => lines!(text, "ja {to}"),
                    _ => lines!(text, "jae {to}"),
                }
            }
            Macro::CopyQuad { to, from } => {
                two(text, "movups", "xmm0", &memory("xmmword", from));
                two(text, "movups", &memory("xmmword", to), "xmm0");
            }
        }
    }
}
