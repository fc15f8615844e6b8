//! The host's copy of the general registers.
//!
//! Unicorn hands them over one at a time. So only those are read that a block has written since the
//! last reading, and only those written back that the host has changed.

use jitrig_targets::{Reg, RegSet};

use super::Machine;
use super::engine::Uc;

/// General registers by DWARF number.
pub type Registers = [u64; Reg::LIMIT];

/// General registers, a bit for each. Every block's entry joins two, so it is smaller than a [`RegSet`].
pub(super) type Mask = u32;

pub(super) fn mask_of(registers: RegSet) -> Mask {
    registers.and(RegSet::GENERAL).iter().fold(0, |mask, reg| mask | 1 << reg.0)
}

#[inline]
fn members(mask: Mask) -> impl Iterator<Item = Reg> {
    RegSet::of_general_bits(mask).iter()
}

pub(super) struct RegisterFile {
    pub values: Registers,
    /// Those that the ISA has.
    all: Mask,
    /// Where the engine may have a newer value, and where the copy has.
    unread: Mask,
    unwritten: Mask,
    /// What the engine had in [`super::cpu::Cpu::carrier`] at the last import.
    pub carried: u64,
    filler: Registers,
    unfilled: Mask,
}

impl RegisterFile {
    pub fn new(registers: RegSet) -> Self {
        let (all, zeros) = (mask_of(registers), [0; Reg::LIMIT]);
        RegisterFile { values: zeros, all, unread: 0, unwritten: all, carried: 0, filler: zeros, unfilled: 0 }
    }

    /// The engine may change these.
    #[inline]
    pub fn outdate(&mut self, registers: Mask) {
        self.unread |= registers;
    }

    /// Whether the engine lacks something that the host has changed.
    #[inline]
    pub fn is_ahead(&self) -> bool {
        self.unwritten != 0
    }

    /// Those that do not hold their filler.
    #[inline]
    pub fn unfilled(&self) -> Mask {
        self.unfilled
    }

    #[inline]
    fn set(&mut self, reg: Reg, value: u64) {
        self.values[reg.index()] = value;
        let is_unfilled = value != self.filler[reg.index()];
        self.unfilled = self.unfilled & !(1 << reg.0) | Mask::from(is_unfilled) << reg.0;
    }

    /// Takes values that the engine has too.
    pub fn replace(&mut self, values: Registers) {
        members(self.all).for_each(|reg| self.set(reg, values[reg.index()]));
    }
}

/// Brings the copy of these registers up to date. The engine must be between two blocks, or stopped.
#[inline(always)]
pub(super) fn read<'u>(uc: &'u mut Uc, wanted: Mask) -> &'u RegisterFile {
    let state = uc.get_data_mut();
    let (ids, file) = (state.cpu.registers, &mut state.registers);
    // What a block writes is known only from its bytes as they were when it first ran.
    let outdated = if state.memory.may_change_code { Mask::MAX } else { file.unread };
    let outdated = outdated & wanted & file.all;
    file.unread &= !wanted;
    for reg in members(outdated) {
        let value = uc.reg_read(ids[reg.index()]).unwrap_or(0);
        uc.get_data_mut().registers.set(reg, value);
    }
    let file = &uc.get_data().registers;
    debug_assert!(
        members(wanted & file.all).all(|reg| uc.reg_read(ids[reg.index()]) == Ok(file.values[reg.index()])),
        "a block writes a register that its effects leave out"
    );
    file
}

/// Likewise for one register.
#[inline]
pub(super) fn read_one(uc: &mut Uc, reg: Reg) -> u64 {
    read(uc, 1 << reg.0).values[reg.index()]
}

/// Changes a register from a hook.
pub(super) fn write_one(uc: &mut Uc, reg: Reg, value: u64) {
    let _ = uc.reg_write(uc.get_data().cpu.register(reg), value);
    uc.get_data_mut().registers.outdate(mask_of(reg.into()));
}

/// Gives the engine what the host has changed.
#[inline(always)]
pub(super) fn write_back(uc: &mut Uc) {
    let ids = uc.get_data().cpu.registers;
    for reg in members(std::mem::take(&mut uc.get_data_mut().registers.unwritten)) {
        let _ = uc.reg_write(ids[reg.index()], uc.get_data().registers.values[reg.index()]);
    }
}

/// Likewise, but the carrier gets `target` until the next [`write_back`].
#[inline(always)]
pub(super) fn write_back_lending(uc: &mut Uc, target: u64) {
    let state = uc.get_data_mut();
    let (cpu, carried) = (state.cpu, state.registers.carried);
    state.registers.unwritten &= !(1 << cpu.carrier.0);
    write_back(uc);
    if carried != target {
        let _ = uc.reg_write(cpu.registers[cpu.carrier.index()], target);
    }
    uc.get_data_mut().registers.unwritten = 1 << cpu.carrier.0;
}

impl Machine {
    #[inline]
    pub fn registers(&self) -> &Registers {
        &self.state().registers.values
    }

    #[inline]
    pub fn reg(&self, reg: Reg) -> u64 {
        self.registers()[reg.index()]
    }

    #[inline]
    pub fn set_reg(&mut self, reg: Reg, value: u64) {
        let value = self.abi.truncate(value);
        let file = &mut self.state_mut().registers;
        if file.values[reg.index()] != value {
            file.set(reg, value);
            file.unwritten |= 1 << reg.0;
        }
    }

    pub fn set_registers(&mut self, values: &[(Reg, u64)]) {
        (values.iter()).for_each(|&(reg, value)| self.set_reg(reg, value));
    }

    /// The made-up value that [`Machine::fill`] gives each register.
    #[inline]
    pub fn filler(&self) -> &Registers {
        &self.state().registers.filler
    }

    pub fn set_filler(&mut self, filler: Registers) {
        let file = &mut self.state_mut().registers;
        file.filler = filler;
        file.replace(file.values);
    }

    /// The registers that do not hold their filler.
    #[inline]
    pub fn unfilled(&self) -> RegSet {
        RegSet::of_general_bits(self.state().registers.unfilled)
    }

    #[inline]
    pub fn fill(&mut self, registers: RegSet) {
        for reg in registers.and(self.unfilled()).iter() {
            self.set_reg(reg, self.filler()[reg.index()]);
        }
    }
}
