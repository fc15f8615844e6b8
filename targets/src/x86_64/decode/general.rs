//! The effects of any ordinary instruction, from iced's lists of what it reads and writes.

use std::cell::RefCell;

use iced_x86::{
    CpuidFeature, FlowControl, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, Register,
    RflagsBits,
};

use super::operands::{ADDRESS, Lifter, Operand, RESULT, SPARE};
use crate::{Index, Reg, RegSet, Sum, Width};

/// Those that a condition can test.
const TESTED_FLAGS: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::CF | RflagsBits::PF;

thread_local! {
    static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// What may not be written keeps its value, which counts as reading it.
fn reads(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::None | OpAccess::NoMemAccess)
}

impl Lifter<'_> {
    pub(super) fn general(&mut self) -> Option<()> {
        let parsed = self.parsed;
        let is_ordinary = matches!(parsed.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
            && !matches!(
                parsed.mnemonic(),
                Mnemonic::Vmaskmovps | Mnemonic::Vmaskmovpd | Mnemonic::Vpmaskmovd | Mnemonic::Vpmaskmovq
            )
            && !parsed.is_privileged()
            && !parsed.is_stack_instruction()
            && !parsed.is_string_instruction()
            && !parsed.is_save_restore_instruction()
            && parsed.rflags_modified() & RflagsBits::DF == 0;
        is_ordinary.then(|| FACTORY.with_borrow_mut(|factory| self.list(factory.info(parsed))))?
    }

    fn list(&mut self, info: &InstructionInfo) -> Option<()> {
        let parsed = self.parsed;
        let (mut from, mut to) = self.registers(info)?;
        let access = match (info.used_memory(), self.operands.contains(&Operand::Memory)) {
            ([], _) => OpAccess::None,
            ([used], true) => used.access(),
            _ => return None,
        };
        let size = parsed.memory_size().size();
        if access != OpAccess::None && !(1..=64).contains(&size) {
            return None;
        }
        if matches!(parsed.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
            && let [Operand::Memory, Operand::General(bit, _), ..] = self.operands
        {
            // The bit's number can reach far from the operand.
            self.hold_address(Width::FULL);
            self.effects.compute(SPARE, bit);
            self.address = Sum { index: Some(Index::of(SPARE)), ..Sum::at(ADDRESS, 0) };
        }
        let address = self.address;
        let parts = (0..size).step_by(8).map(|at| (address.plus(at as i64), (size - at).min(8) as u8));
        if reads(access) {
            for ((address, bytes), temporary) in parts.clone().zip(Reg::TEMPORARIES) {
                self.effects.load(temporary, address, Width::unsigned(bytes), self.ordering);
                from = from | temporary;
            }
        }
        if parsed.rflags_read() & TESTED_FLAGS != 0 {
            from = from | Reg::FLAGS;
        }
        if writes(access) {
            for (address, bytes) in parts {
                self.effects.compute(RESULT, from);
                self.effects.store(RESULT, address, bytes, self.ordering);
            }
        }
        if parsed.rflags_modified() & TESTED_FLAGS != 0 {
            let defined = parsed.rflags_modified() & !parsed.rflags_undefined();
            if from.contains(Reg::FLAGS) || defined & TESTED_FLAGS == TESTED_FLAGS {
                to = to | Reg::FLAGS;
            } else {
                self.effects.compute(Reg::FLAGS, from | Reg::FLAGS);
            }
        }
        if !to.is_empty() {
            self.effects.compute(to, from);
        }
        Some(())
    }

    /// Those read, other than for the address, and those written.
    fn registers(&self, info: &InstructionInfo) -> Option<(RegSet, RegSet)> {
        let parsed = self.parsed;
        let (mut from, mut to) = (RegSet::EMPTY, RegSet::EMPTY);
        let mut in_address = [parsed.memory_base(), parsed.memory_index(), parsed.segment_prefix()];
        for used in info.used_registers() {
            let (register, access) = (used.register(), used.access());
            if let Some(part) = in_address.iter_mut().find(|part| **part == register && !writes(access)) {
                *part = Register::None;
                continue;
            }
            // To iced, clearing the upper half is a write of the `zmm` register.
            let operand = match Operand::of(register)? {
                wide @ Operand::Wide(number) if !self.operands.contains(&wide) => Operand::Vector(number, 4),
                operand => operand,
            };
            let keeps_a_part = matches!(operand, Operand::General(_, 1 | 2) | Operand::HighByte(_));
            // Without a shadow stack these are nops.
            if reads(access)
                || keeps_a_part
                || matches!(parsed.mnemonic(), Mnemonic::Rdsspd | Mnemonic::Rdsspq)
            {
                from = from | operand.registers();
            }
            if writes(access) {
                to = to | operand.registers();
            }
        }
        let is_x87 = |feature: &CpuidFeature| {
            matches!(
                feature,
                CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387 | CpuidFeature::MMX
            )
        };
        if (from | to).contains(Reg::FLOAT_STATE)
            || parsed.cpuid_features().iter().any(is_x87)
            || matches!(
                parsed.mnemonic(),
                Mnemonic::Ldmxcsr | Mnemonic::Stmxcsr | Mnemonic::Vldmxcsr | Mnemonic::Vstmxcsr
            )
        {
            (from, to) = (from | Reg::FLOAT_STATE, to | Reg::FLOAT_STATE);
        }
        Some((from, to))
    }
}
