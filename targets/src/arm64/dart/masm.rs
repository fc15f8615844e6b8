//! The macro-assembler for ARM64. Its scratch register is x16, and the stack pointer is x18.

use crate::Reg;
use crate::dart::masm::{Address, Arithmetic, Fpu, Macro, MacroAssembler, Operand, Registers, lines};

static REGISTERS: Registers = Registers {
    temporaries: [Reg(0), Reg(1), Reg(2)],
    volatile: &[Reg(3), Reg(4), Reg(5), Reg(7)],
    preserved: &[Reg(19), Reg(20), Reg(21), Reg(22), Reg(23)],
};

fn set(text: &mut String, to: u8, value: i64) {
    let field = |shift: u32| (value >> shift) as u16;
    let (low, inverse) = (field(0), !field(0));
    match value < 0 {
        true => lines!(text, "movn x{to}, #{inverse:#x}"),
        false => lines!(text, "movz x{to}, #{low:#x}"),
    }
    for shift in [16, 32, 48] {
        let field = field(shift);
        if field != (value >> 63) as u16 {
            lines!(text, "movk x{to}, #{field:#x}, lsl #{shift}");
        }
    }
}

/// `operation` is spelt as for a scaled offset: `ldr`, `ldrsb` or `str`.
fn access(text: &mut String, operation: &str, register: &str, Address(Reg(base), offset): Address) {
    if (-0x100..0x100).contains(&offset) {
        let (direction, size) = operation.split_at(2);
        return lines!(text, "{direction}u{size} {register}, [x{base}, #{offset}]");
    }
    set(text, 16, offset);
    lines!(text, "{operation} {register}, [x{base}, x16]");
}

pub(crate) struct Arm64;

impl MacroAssembler for Arm64 {
    fn registers(&self) -> &'static Registers {
        &REGISTERS
    }

    fn emit(&self, text: &mut String, operation: Macro) {
        match operation {
            Macro::Move(Reg(to), Reg(from)) => lines!(text, "mov x{to}, x{from}"),
            Macro::Set(Reg(to), value) => set(text, to, value),
            Macro::Load(Reg(to), from) => access(text, "ldr", &format!("x{to}"), from),
            Macro::Store(Reg(from), to) => access(text, "str", &format!("x{from}"), to),
            Macro::LoadSized { to: Reg(to), from, size, signed } => {
                let (operation, width) = match (size, signed) {
                    (1, true) => ("ldrsb", 'x'),
                    (1, false) => ("ldrb", 'w'),
                    (2, true) => ("ldrsh", 'x'),
                    (2, false) => ("ldrh", 'w'),
                    (_, true) => ("ldrsw", 'x'),
                    (_, false) => ("ldr", 'w'),
                };
                access(text, operation, &format!("{width}{to}"), from);
            }
            Macro::Push(Reg(from)) => lines!(text, "str x{from}, [x18, #-8]!"),
            Macro::Pop(Reg(to)) => lines!(text, "ldr x{to}, [x18], #8"),
            Macro::Offset(Reg(to), Reg(from), amount) => {
                let size = amount.unsigned_abs();
                match amount {
                    0..0x1000 => lines!(text, "add x{to}, x{from}, #{size}"),
                    -0xfff..0 => lines!(text, "sub x{to}, x{from}, #{size}"),
                    _ => {
                        set(text, 16, amount);
                        lines!(text, "add x{to}, x{from}, x16");
                    }
                }
            }
            Macro::Logic(logic, Reg(to), Reg(right)) => {
                let operation = ["add", "and", "orr", "eor"][logic as usize];
                lines!(text, "{operation} x{to}, x{to}, x{right}");
            }
            Macro::Checked(Arithmetic::Multiply, Reg(to), Reg(right), overflow) => lines!(
                text,
                "smulh x16, x{to}, x{right}",
                "mul x{to}, x{to}, x{right}",
                "cmp x16, x{to}, asr #63",
                "b.ne {overflow}",
            ),
            Macro::Checked(arithmetic, Reg(to), Reg(right), overflow) => {
                let stem = arithmetic.stem();
                lines!(text, "{stem}s x{to}, x{to}, x{right}", "b.vs {overflow}");
            }
            Macro::ShiftLeft(Reg(to), bits) => lines!(text, "lsl x{to}, x{to}, #{bits}"),
            Macro::ShiftRight(Reg(to), bits) => lines!(text, "asr x{to}, x{to}, #{bits}"),
            Macro::Branch(condition, Reg(left), right, to) => {
                match right {
                    Operand::Register(Reg(right)) => lines!(text, "cmp x{left}, x{right}"),
                    Operand::Constant(value @ 0..0x1000) => lines!(text, "cmp x{left}, #{value}"),
                    Operand::Constant(value) => {
                        set(text, 16, value);
                        lines!(text, "cmp x{left}, x16");
                    }
                }
                let condition = condition.arm_suffix();
                lines!(text, "b.{condition} {to}");
            }
            // Not `tbz`, which cannot reach the slow paths of a large function.
            Macro::BranchOnBit { of: Reg(of), bit, set, to } => {
                let (mask, condition) = (1 << bit, if set { "ne" } else { "eq" });
                lines!(text, "tst x{of}, #{mask}", "b.{condition} {to}");
            }
            Macro::Jump(to) => lines!(text, "b {to}"),
            Macro::JumpTo(address) => lines!(text, "b at_{address:x}"),
            Macro::JumpThrough(Reg(register)) => lines!(text, "br x{register}"),
            Macro::Call(address) => lines!(text, "bl at_{address:x}"),
            Macro::CallThrough(Reg(register)) => lines!(text, "blr x{register}"),
            // The pool pointer is tagged while it is on the stack.
            Macro::EnterFrame(marker) => {
                lines!(text, "stp x29, x30, [x18, #-16]!", "mov x29, x18", "add x17, x27, #1");
                set(text, 16, marker as i64);
                lines!(text, "stp x17, x16, [x18, #-16]!");
            }
            Macro::LeaveFrame => lines!(
                text,
                "ldur x27, [x29, #-16]",
                "sub x27, x27, #1",
                "mov x18, x29",
                "ldp x29, x30, [x18], #16",
                "ret",
            ),
            Macro::Return => lines!(text, "ret"),
            Macro::MoveDouble(Fpu(to), Fpu(from)) => lines!(text, "fmov d{to}, d{from}"),
            Macro::LoadDouble(Fpu(to), from) => access(text, "ldr", &format!("d{to}"), from),
            Macro::StoreDouble(Fpu(from), to) => access(text, "str", &format!("d{from}"), to),
            Macro::LoadSingle(Fpu(to), from) => {
                access(text, "ldr", &format!("s{to}"), from);
                lines!(text, "fcvt d{to}, s{to}");
            }
            Macro::WordToDouble(Fpu(to), Reg(from)) => lines!(text, "scvtf d{to}, x{from}"),
            Macro::Double(arithmetic, Fpu(to), Fpu(right)) => {
                let stem = arithmetic.stem();
                lines!(text, "f{stem} d{to}, d{to}, d{right}");
            }
            Macro::BranchDouble(condition, Fpu(left), Fpu(right), to) => {
                let condition = condition.arm_double_suffix();
                lines!(text, "fcmp d{left}, d{right}", "b.{condition} {to}");
            }
            Macro::CopyQuad { to, from } => {
                access(text, "ldr", "q0", from);
                access(text, "str", "q0", to);
            }
        }
    }
}
