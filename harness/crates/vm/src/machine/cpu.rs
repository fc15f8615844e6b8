//! Unicorn's names for each ISA's processor, registers and exceptions.

use jitrig_targets::{Isa, Reg};
use unicorn_engine::{
    Arch, Arm64CpuModel, ArmCpuModel, Mode, RegisterARM as Arm, RegisterARM64 as Arm64, RegisterX86 as X86,
    X86CpuModel, X86Insn,
};

pub(super) struct Cpu {
    pub arch: Arch,
    pub mode: Mode,
    pub model: i32,
    /// By DWARF number.
    pub registers: &'static [i32],
    pub pc: i32,
    pub flags: i32,
    /// The bit of `flags` that says that Thumb code is running, or 0.
    pub thumb_flag: u64,
    /// The register that holds the conditions, and three values for it. The first makes "not equal",
    /// "above" and "greater" hold, the second their opposites, and the third "overflow".
    pub condition_flags: (i32, [u64; 3]),
    /// `q0` or `xmm0`. The others follow in order.
    pub first_vector: i32,
    /// The other registers that code can depend on, as the first and the count of each run.
    pub other_state: &'static [(i32, i32)],
    pub thread_pointer: i32,
    /// Registers to set before the first run.
    pub setup: &'static [(i32, u64)],
    /// What each import holds: a jump through `carrier`, and then undefined instructions,
    /// so that a block is short wherever it starts.
    pub stub: [u32; 4],
    /// The link register if there is one, since that mostly holds the right address already.
    pub carrier: Reg,
    /// The exception for an instruction that Unicorn lacks, unless that ends the run with an error.
    pub undefined_exception: Option<u32>,
    pub breakpoint_exception: u32,
    /// How far past a breakpoint the pc is when its exception is reported.
    pub breakpoint_advance: u64,
    pub system_call: SystemCall,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SystemCall {
    Exception(u32),
    Instruction(X86Insn),
}

macro_rules! ids {
    ($family:ident: $($name:ident)*) => { &[$($family::$name as i32),*] };
}

/// QEMU's `EXCP_UDEF`, `EXCP_SWI` and `EXCP_BKPT`.
const ARM_UNDEFINED: u32 = 1;
const ARM_SYSTEM_CALL: u32 = 2;
const ARM_BREAKPOINT: u32 = 7;

const NZCV_PATTERNS: [u64; 3] = [0b0010 << 28, 0b1100 << 28, 0b0001 << 28];

static ARM: Cpu = Cpu {
    arch: Arch::ARM,
    mode: Mode::ARM,
    model: ArmCpuModel::MAX as i32,
    registers: ids!(Arm: R0 R1 R2 R3 R4 R5 R6 R7 R8 R9 R10 R11 R12 SP LR),
    pc: Arm::PC as i32,
    flags: Arm::CPSR as i32,
    thumb_flag: 1 << 5,
    condition_flags: (Arm::APSR_NZCV as i32, NZCV_PATTERNS),
    first_vector: Arm::Q0 as i32,
    other_state: &[(Arm::D0 as i32, 32), (Arm::FPSCR as i32, 1)],
    thread_pointer: Arm::C13_C0_3 as i32,
    // VFP and NEON are off until this bit is set.
    setup: &[(Arm::FPEXC as i32, 1 << 30)],
    // `bx lr`
    stub: [0xe12f_ff1e, 0xe7f0_00f0, 0xe7f0_00f0, 0xe7f0_00f0],
    carrier: Reg(14),
    undefined_exception: Some(ARM_UNDEFINED),
    breakpoint_exception: ARM_BREAKPOINT,
    breakpoint_advance: 0,
    system_call: SystemCall::Exception(ARM_SYSTEM_CALL),
};

static ARM64: Cpu = Cpu {
    arch: Arch::ARM64,
    mode: Mode::ARM,
    // The default model has no atomics.
    model: Arm64CpuModel::MAX as i32,
    registers: ids!(Arm64: X0 X1 X2 X3 X4 X5 X6 X7 X8 X9 X10 X11 X12 X13 X14 X15 X16 X17 X18 X19
        X20 X21 X22 X23 X24 X25 X26 X27 X28 X29 X30 SP),
    pc: Arm64::PC as i32,
    flags: Arm64::NZCV as i32,
    thumb_flag: 0,
    condition_flags: (Arm64::NZCV as i32, NZCV_PATTERNS),
    first_vector: Arm64::Q0 as i32,
    other_state: &[
        (Arm64::Q0 as i32, 32),
        (Arm64::FPCR as i32, 1),
        (Arm64::FPSR as i32, 1),
        (Arm64::TPIDR_EL0 as i32, 1),
    ],
    thread_pointer: Arm64::TPIDR_EL0 as i32,
    setup: &[],
    // `ret`
    stub: [0xd65f_03c0, 0, 0, 0],
    carrier: Reg(30),
    undefined_exception: Some(ARM_UNDEFINED),
    breakpoint_exception: ARM_BREAKPOINT,
    breakpoint_advance: 0,
    system_call: SystemCall::Exception(ARM_SYSTEM_CALL),
};

static X86_64: Cpu = Cpu {
    arch: Arch::X86,
    mode: Mode::MODE_64,
    model: X86CpuModel::BROADWELL as i32,
    registers: ids!(X86: RAX RDX RCX RBX RSI RDI RBP RSP R8 R9 R10 R11 R12 R13 R14 R15),
    pc: X86::RIP as i32,
    flags: X86::EFLAGS as i32,
    thumb_flag: 0,
    condition_flags: (X86::EFLAGS as i32, [0x002, 0x0d7, 0x802]),
    first_vector: X86::XMM0 as i32,
    other_state: &[
        (X86::YMM0 as i32, 16),
        (X86::ST0 as i32, 8),
        (X86::MXCSR as i32, 1),
        (X86::FPSW as i32, 1),
        (X86::FPCW as i32, 1),
        (X86::FPTAG as i32, 1),
    ],
    thread_pointer: X86::FS_BASE as i32,
    // As Linux starts a process: all exceptions masked, x87 at full precision with an empty stack.
    setup: &[(X86::MXCSR as i32, 0x1f80), (X86::FPCW as i32, 0x37f), (X86::FPTAG as i32, 0xffff)],
    // `jmp rcx`
    stub: [0x0b0f_e1ff, 0x0b0f_0b0f, 0x0b0f_0b0f, 0x0b0f_0b0f],
    carrier: Reg(2),
    undefined_exception: None,
    breakpoint_exception: 3,
    breakpoint_advance: 1,
    system_call: SystemCall::Instruction(X86Insn::SYSCALL),
};

impl Cpu {
    /// A general register, the flags or the thread pointer.
    pub fn register(&self, reg: Reg) -> i32 {
        match reg {
            Reg::FLAGS => self.flags,
            Reg::THREAD_POINTER => self.thread_pointer,
            _ => self.registers[reg.index()],
        }
    }

    pub fn of(isa: Isa) -> &'static Cpu {
        match isa {
            Isa::Arm => &ARM,
            Isa::Arm64 => &ARM64,
            _ => &X86_64,
        }
    }
}
