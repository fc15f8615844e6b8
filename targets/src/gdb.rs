//! Each ISA as gdb knows it. The names and groups are those of its manual's "Standard Target Features".

use crate::{Isa, Reg};

/// What gdb must be told of an ISA.
#[derive(Debug)]
pub struct Description {
    /// BFD's name for it.
    pub architecture: &'static str,
    /// The name of the feature that holds all registers but the doubles.
    pub feature: &'static str,
    /// An ELF header's `e_machine` and `e_flags`.
    pub elf: (u16, u32),
    /// In the order of the protocol's packets. The doubles come last.
    pub registers: Vec<Register>,
}

/// One register.
#[derive(Debug)]
pub struct Register {
    /// gdb's name for it.
    pub name: String,
    /// Its size.
    pub bytes: usize,
    /// gdb's name for its type.
    pub kind: &'static str,
    /// Where its value is.
    pub holds: Holds,
}

/// Where a register's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// In a general register.
    General(Reg),
    /// In the pc.
    Pc,
    /// In CPSR, NZCV or RFLAGS.
    Flags,
    /// In `d<n>`, or the low half of `xmm<n>`.
    Double(u8),
    /// Nowhere: gdb refuses a description that lacks it.
    Nothing,
}

/// The description of `isa`.
pub fn describe(isa: Isa) -> Description {
    let abi = isa.abi();
    let (architecture, feature, elf) = match isa {
        Isa::Arm => ("arm", "org.gnu.gdb.arm.core", (40, 0x0500_0000)),
        Isa::Arm64 => ("aarch64", "org.gnu.gdb.aarch64.core", (183, 0)),
        Isa::X86_64 => ("i386:x86-64", "org.gnu.gdb.i386.core", (62, 0)),
    };
    let (pc, flags, double, doubles) = match isa {
        Isa::Arm | Isa::Arm64 => ("pc", "cpsr", "d", 32),
        Isa::X86_64 => ("rip", "eflags", "xmm", 16),
    };
    let mut registers = Vec::new();
    let mut add = |name: &str, bytes, kind, holds| {
        registers.push(Register { name: name.to_owned(), bytes, kind, holds })
    };
    let word = abi.word as usize;
    for reg in abi.registers().iter() {
        let kind = if reg == abi.sp { "data_ptr" } else { "int" };
        add(abi.name(reg), word, kind, Holds::General(reg));
    }
    add(pc, word, "code_ptr", Holds::Pc);
    add(flags, 4, "int", Holds::Flags);
    if isa == Isa::X86_64 {
        for name in "cs ss ds es fs gs fctrl fstat ftag fiseg fioff foseg fooff fop".split(' ') {
            add(name, 4, "int", Holds::Nothing);
        }
        (0..8).for_each(|n| add(&format!("st{n}"), 10, "i387_ext", Holds::Nothing));
    }
    (0..doubles).for_each(|n| add(&format!("{double}{n}"), 8, "ieee_double", Holds::Double(n)));
    Description { architecture, feature, elf, registers }
}
