//! Each ISA as gdb knows it. The names and groups are those of its manual's "Standard Target Features".

use crate::{Isa, Reg};

/// What a [`Description`] is made from, besides the ABI.
#[derive(Clone, Copy)]
pub(crate) struct Names {
    pub architecture: &'static str,
    pub feature: &'static str,
    pub pc: &'static str,
    pub flags: &'static str,
    /// Registers that gdb demands and the machine does not show: their names, size and type.
    pub absent: &'static [(&'static str, usize, &'static str)],
    /// What the names of the doubles start with, and how many there are.
    pub doubles: (&'static str, u8),
}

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
    let (Names { architecture, feature, pc, flags, absent, doubles: (double, doubles) }, elf) =
        (isa.target().gdb, &isa.target().elf);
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
    for &(names, bytes, kind) in absent {
        names.split(' ').for_each(|name| add(name, bytes, kind, Holds::Nothing));
    }
    (0..doubles).for_each(|n| add(&format!("{double}{n}"), 8, "ieee_double", Holds::Double(n)));
    Description { architecture, feature, elf: (elf.machine, elf.flags), registers }
}
