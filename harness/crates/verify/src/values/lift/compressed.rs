//! Follows a reference into its compressed form and back.

use jitrig_model::reference::Compression;
use jitrig_targets::{Index, Reg, RegSet, Sum};

use super::{Lifter, Op, Operand, Variable};
use crate::flow::state::State;
use crate::program::Program;
use crate::values::graph::{Conversion, Node};

fn shift(program: &Program) -> u8 {
    program.facts.tagging.compression.map_or(0, |compression| compression.shift)
}

/// Whether an index may be a compressed reference, which is added to a base that the code has loaded.
pub(super) fn may_be_reference(program: &Program, index: Index) -> bool {
    let is_unsigned = !index.width.signed && u64::from(index.width.bytes) >= Compression::BYTES;
    let is_scaled = index.shift == shift(program) && program.facts.heap_base.is_none();
    program.has_narrow && is_unsigned && (index.shift == 0 || is_scaled)
}

impl Lifter<'_, '_> {
    /// Returns whether the sum adds the heap's base to a value, takes it away, or only shifts one.
    pub(super) fn lift_conversion(&mut self, to: Variable, sum: Sum, state: &State) -> bool {
        let program = self.program;
        let Some(index) = sum.index.filter(|_| program.has_narrow) else { return false };
        let is_heap_base = |reg: Reg| program.facts.heap_base == Some(reg);
        // With no base stated, the shift is only the least that there may be.
        let is_open =
            program.facts.tagging.compression.is_some_and(|known| known.base == 0 && known.shift > 0);
        let is_scaled =
            (index.shift == shift(program) || is_open && index.shift > shift(program)) && !index.subtracted;
        let (from, conversion) = match sum.base {
            Some(base) if is_heap_base(index.reg) && index.subtracted => (base, Conversion::Compressed),
            Some(base) if is_heap_base(index.reg) => (base, Conversion::Widened),
            Some(base) if is_heap_base(base) && (is_scaled || index.shift == 0) => {
                (index.reg, Conversion::Widened)
            }
            None if is_scaled && index.shift > 0 && !program.is_static(sum.offset as u64) => {
                (index.reg, Conversion::Shifted)
            }
            _ => return false,
        };
        let Operand::Variable(from) = self.operand(from.into(), state) else { return false };
        self.access(to, true);
        self.emit(Op::Convert { to, from, conversion });
        self.emit(Op::Offset { to, from: to, by: sum.offset.try_into().ok() });
        true
    }

    /// Effects do not tell a shift from other functions of one register, so any may be one.
    pub(super) fn lift_shift(&mut self, to: RegSet, from: RegSet, state: &State) -> bool {
        let only =
            |set: RegSet| set.iter().next().filter(|&reg| set == reg.into() && reg.lane_number().is_none());
        if shift(self.program) == 0 || from.contains(Reg::FLAGS) && !to.contains(Reg::FLAGS) {
            return false;
        }
        let [Some(result), Some(input)] = [to, from].map(|set| only(set.without(Reg::FLAGS))) else {
            return false;
        };
        match self.operand(input.into(), state) {
            Operand::Variable(from) => {
                let result = self.write(result);
                self.emit(Op::Convert { to: result, from, conversion: Conversion::Shifted });
            }
            // Null is null in either form.
            Operand::Constant(0) => self.define(result, Node::Unmoving),
            _ => return false,
        }
        if to.contains(Reg::FLAGS) {
            self.define(Reg::FLAGS, Node::Unmoving);
        }
        true
    }
}
