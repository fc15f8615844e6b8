//! The C calling convention.

use crate::{CodeAddress, Reg, RegSet, arm};

/// An ISA's general registers and its C convention on Linux.
#[derive(Debug)]
pub struct Abi {
    /// Bytes in a pointer.
    pub word: u64,
    /// Register names by DWARF number. The pc is not among them.
    pub names: &'static [&'static str],
    /// Other names that users write.
    pub aliases: &'static [(&'static str, Reg)],
    /// The stack pointer.
    pub sp: Reg,
    /// The frame pointer.
    pub fp: Reg,
    /// Where a call leaves its return address; `None` if it pushes it.
    pub link: Option<Reg>,
    /// Integer arguments, in order. Further ones go on the stack, a word each.
    pub args: &'static [Reg],
    /// The integer result.
    pub result: Reg,
    /// The high half of a result of two words.
    pub second_result: Reg,
    /// Passes the address for a result that is too large for registers, where no argument does.
    pub result_area: Option<Reg>,
    /// What a function must preserve, sp aside.
    pub callee_saved: RegSet,
    /// The numbers of the `d` registers that a function must preserve.
    pub callee_saved_doubles: std::ops::Range<u8>,
    /// The vector lanes, without those of extensions that widen the registers.
    pub lanes: RegSet,
    /// How many lanes each vector register has.
    pub lanes_per_register: u8,
    /// What comes before a vector register's number, in the name of its first lane and of all of it.
    pub vector_names: [&'static str; 2],
    /// The vector lanes that a function must preserve.
    pub callee_saved_lanes: RegSet,
    /// The vector lanes that can pass arguments.
    pub argument_lanes: RegSet,
    /// The vector lanes that can pass a result.
    pub result_lanes: RegSet,
    /// The alignment of sp at a call.
    pub stack_alignment: u64,
    /// Whether the hardware faults on an access through a misaligned sp.
    pub enforces_stack_alignment: bool,
    /// The bits of an address that loads and stores ignore.
    pub ignored_address_bits: u64,
    /// The bytes below sp that a signal leaves alone.
    pub red_zone: u64,
    /// The bit of a code address that selects another encoding (Thumb), or 0.
    pub mode_bit: u64,
}

impl Abi {
    /// Every general register, sp included.
    #[inline]
    pub fn registers(&self) -> RegSet {
        RegSet::span(0, self.names.len() as u8 - 1)
    }

    /// What a C function may change.
    #[inline]
    pub fn caller_saved(&self) -> RegSet {
        self.registers().minus(self.callee_saved).without(self.sp)
    }

    /// [`Abi::caller_saved`], with the vector lanes and flags that a C function may change.
    #[inline]
    pub fn clobbered_by_call(&self) -> RegSet {
        self.caller_saved() | self.lanes.minus(self.callee_saved_lanes) | Reg::FLAGS
    }

    /// The name of a general register, of the vector register that has a lane, or of the flags.
    pub fn full_name(&self, reg: Reg) -> String {
        let per = self.lanes_per_register;
        match reg.lane_number() {
            Some(lane) => format!("{}{}", self.vector_names[usize::from(lane % per)], lane / per),
            None if reg == Reg::FLAGS => "flags".into(),
            None => self.name(reg).into(),
        }
    }

    /// The lanes or flags that [`Abi::full_name`] calls `name`.
    pub fn lanes_or_flags(&self, name: &str) -> Option<RegSet> {
        let last = (self.lanes | Reg::FLAGS).iter().filter(|&reg| self.full_name(reg) == name).last()?;
        let earlier_lanes = last.lane_number().map_or(0, |lane| lane % self.lanes_per_register);
        Some(RegSet::span(last.0 - earlier_lanes, last.0))
    }

    /// The bytes that a call pushes: its return address, unless that goes in a register.
    pub fn pushed_by_call(&self) -> u64 {
        self.link.map_or(self.word, |_| 0)
    }

    /// The frame pointer that compilers use in the code at `at`.
    pub fn frame_pointer(&self, at: CodeAddress) -> Reg {
        if at.is_thumb() { arm::registers::THUMB_FP } else { self.fp }
    }

    /// The register's usual name.
    pub fn name(&self, reg: Reg) -> &'static str {
        self.names[reg.index()]
    }

    /// The register of that name or alias, in any letter case.
    pub fn register(&self, name: &str) -> Option<Reg> {
        let numbered = (0..).map(Reg).zip(self.names).map(|(reg, name)| (*name, reg));
        numbered
            .chain(self.aliases.iter().copied())
            .find_map(|(known, reg)| known.eq_ignore_ascii_case(name).then_some(reg))
    }

    /// The general register with that DWARF number, if it is one.
    pub fn dwarf(&self, number: u16) -> Option<Reg> {
        (usize::from(number) < self.names.len()).then_some(Reg(number as u8))
    }

    /// `value` cut to a word.
    #[inline]
    pub fn truncate(&self, value: u64) -> u64 {
        value & (u64::MAX >> (64 - 8 * self.word))
    }

    /// A word read as a signed number.
    #[inline]
    pub fn signed(&self, value: u64) -> i64 {
        let spare = 64 - 8 * self.word;
        (value << spare) as i64 >> spare
    }
}
