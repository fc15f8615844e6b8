//! Moves functions between the tiers: compiling, optimising, invalidating and deoptimising.

use jitrig_model::finding::Kind;
use jitrig_targets::dart;
use jitrig_vm::{Guest, Halt};
use rustc_hash::FxHashSet;

use super::frames::{BytecodeFrame, Slot};
use super::{CodeId, Vm};
use crate::baseline;
use crate::bytecode::{FunctionId, Op};
use crate::code::{Code, Purpose, last_argument};
use crate::metadata::function;
use crate::objects::{NULL, Space};
use crate::optimiser::{self, MAX_DEOPTIMISATIONS};
use crate::value::Value;

impl Vm {
    fn set_function_word(
        &mut self,
        guest: &mut Guest,
        id: FunctionId,
        word: u64,
        value: u64,
    ) -> Result<(), Halt> {
        let mut space = Space { guest, statics: &mut self.statics };
        let object = self.metadata.function(&mut space, id)?;
        space.set(object, word, value)
    }

    /// Makes new code the one that calls of its function enter.
    fn adopt(&mut self, guest: &mut Guest, code: Code) -> Result<CodeId, Halt> {
        self.set_function_word(guest, code.function, function::ENTRY, code.entry)?;
        self.codes.push(code);
        Ok(self.codes.len() - 1)
    }

    /// Compiles the function if it has no code yet.
    pub(super) fn baseline_code(&mut self, guest: &mut Guest, id: FunctionId) -> Result<CodeId, Halt> {
        if let Some(&known) = self.baseline.get(&id) {
            return Ok(known);
        }
        let code = baseline::compile(&mut self.compiler(guest).0, id)?;
        let code = self.adopt(guest, code)?;
        self.baseline.insert(id, code);
        self.history.deoptimisations.insert(id, 0);
        Ok(code)
    }

    pub(super) fn current_entry(&mut self, guest: &mut Guest, id: FunctionId) -> Result<u64, Halt> {
        let baseline = self.baseline_code(guest, id)?;
        Ok(self.codes[self.optimised.get(&id).map_or(baseline, |code| code.0)].entry)
    }

    pub(super) fn optimise_if_hot(&mut self, guest: &mut Guest, id: FunctionId) -> Result<(), Halt> {
        let mut space = Space { guest, statics: &mut self.statics };
        let object = self.metadata.function(&mut space, id)?;
        let usage = self.unit.isa.abi().signed(space.get(object, function::USAGE)?);
        let is_hot = self.unit.threshold.is_some_and(|threshold| usage > threshold.into());
        if !is_hot || self.optimised.contains_key(&id) {
            return Ok(());
        }
        if self.history.deoptimisations[&id] >= MAX_DEOPTIMISATIONS {
            return space.set(object, function::USAGE, i64::from(i32::MIN) as u64);
        }
        let (mut compiler, history) = self.compiler(guest);
        let (code, assumptions) = optimiser::compile(&mut compiler, history, id)?;
        let code = self.adopt(guest, code)?;
        self.swap_entry(guest, self.baseline[&id])?;
        self.reference.optimised.insert(id, assumptions.inlining.clone());
        self.inlined.extend(&assumptions.inlined);
        self.optimised.insert(id, (code, assumptions));
        Ok(())
    }

    /// Compiles what a finished run has not. Nothing calls the optimised code.
    pub(crate) fn compile_the_rest(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        let program = self.unit.program.clone();
        let own = || (0..program.functions.len()).filter(|&id| !program.functions[id].in_core);
        own().try_for_each(|id| self.baseline_code(guest, id).map(drop))?;
        let optimised = self.codes.iter().filter(|code| code.inline_info.is_some());
        let optimised = FxHashSet::from_iter(optimised.map(|code| code.function));
        let optimises = self.unit.threshold.is_some();
        for id in own().filter(|id| optimises && !optimised.contains(id)) {
            let (mut compiler, history) = self.compiler(guest);
            let (code, _) = optimiser::compile(&mut compiler, history, id)?;
            self.codes.push(code);
        }
        Ok(())
    }

    pub(super) fn is_invalid(&self, id: CodeId) -> bool {
        let code = &self.codes[id];
        code.inline_info.is_some() && self.optimised.get(&code.function).is_none_or(|current| current.0 != id)
    }

    pub(super) fn assign_global(&mut self, guest: &mut Guest, global: usize) -> Result<(), Halt> {
        if self.history.assigned_globals.insert(global) {
            let dependent =
                self.optimised.values().filter(|(_, assumed)| assumed.constants.contains(&global));
            for code in dependent.map(|&(code, _)| code).collect::<Vec<_>>() {
                self.invalidate(guest, code)?;
            }
        }
        Ok(())
    }

    /// Sends new calls back to baseline code, and has frames that wait in a call deoptimise when it
    /// returns. A frame that is calling the runtime is left to [`Vm::serve`].
    pub(super) fn invalidate(&mut self, guest: &mut Guest, code: CodeId) -> Result<(), Halt> {
        if self.is_invalid(code) {
            return Ok(());
        }
        let id = self.codes[code].function;
        self.optimised.remove(&id);
        self.reference.optimised.remove(&id);
        *self.history.deoptimisations.entry(id).or_default() += 1;
        let baseline = self.baseline[&id];
        self.set_function_word(guest, id, function::ENTRY, self.codes[baseline].entry)?;
        self.set_function_word(guest, id, function::USAGE, 0)?;
        self.swap_entry(guest, baseline)?;
        self.swap_entry(guest, code)?;
        let waiting = self
            .frames(guest)
            .filter(|frame| frame.code == code && matches!(frame.site.purpose, Purpose::Call(_)));
        let addresses: std::collections::BTreeSet<u64> = waiting.map(|frame| frame.return_address).collect();
        for address in addresses {
            let plan = dart::lazy_deopt(self.unit.isa, address, self.codes[code].lazy_deopt_jump);
            self.apply(guest, plan)?;
        }
        Ok(())
    }

    /// Replaces the top frame by the baseline frames that its inline info describes, and resumes
    /// in the innermost: before its operation, or at the return from its call.
    pub(super) fn deoptimise(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        let (isa, program) = (self.unit.isa, self.unit.program.clone());
        let (roles, word) = (dart::conventions(isa), isa.word());
        let top = self.frames(guest).next().expect("the caller found its site");
        let Some(frames) = self.bytecode_frames(guest, &top) else {
            return Err(guest.fault_in_import(
                Kind::WrongCallStack,
                "the inline info describes no frames to rebuild".to_owned(),
            ));
        };
        for (slot, &register) in self.codes[top.code].saved.clone().iter().enumerate() {
            let address = self.slot_address(top.fp, slot);
            let callers = self.space(guest).read(address)?;
            guest.machine.set_reg(register, callers);
        }
        guest.machine.abandon_calls(top.fp);
        let from_fp = |fp: u64, words: i64| fp.wrapping_add_signed(words * word as i64);
        let (mut fp, mut sp, mut pc, mut pool) = (top.fp, 0, 0, 0);
        for (depth, BytecodeFrame { function, pc: at, slots, .. }) in frames.iter().enumerate() {
            let code = self.baseline_code(guest, *function)?;
            let mut words = Vec::new();
            if depth > 0 {
                let caller_fp = std::mem::replace(&mut fp, from_fp(sp, -last_argument(isa)));
                guest.machine.set_reg(roles.frame, caller_fp);
                guest.machine.assume_call(pc, sp);
                // A pool pointer is tagged while it is on the stack.
                words =
                    vec![(fp, caller_fp), (from_fp(fp, 1), pc), (from_fp(fp, roles.caller_pool), pool | 1)];
            }
            words.push((from_fp(fp, roles.pc_marker), self.codes[code].entry));
            let (function, is_innermost) = (&program.functions[*function], depth + 1 == frames.len());
            let is_calling = !is_innermost || matches!(top.site.purpose, Purpose::Call(_));
            // Callees have copied their arguments, so nulls stand in for those.
            let size = function.locals + function.depths[*at];
            for slot in 0..size {
                let value = match slots.get(slot).copied().flatten() {
                    Some(Slot::Tagged(word)) => word,
                    Some(Slot::Double(value)) => self.space(guest).encode(Value::Double(value))?,
                    None => NULL,
                };
                words.push((self.slot_address(fp, slot), value));
            }
            (words.into_iter()).try_for_each(|(address, word)| self.space(guest).write(address, word))?;
            let code = &self.codes[code];
            (sp, pool) = (self.slot_address(fp, size) + word, code.pool);
            pc = match function.code[*at] {
                Op::Call(_) if is_calling => code.return_address(*at),
                _ => code.operations[*at],
            };
        }
        guest.machine.set_registers(&[(roles.frame, fp), (roles.stack, sp), (roles.pool.register, pool)]);
        guest.machine.jump(pc);
        guest.frames_rewritten();
        let rebuilt = self.reference.frames.iter_mut().rev().take(frames.len());
        rebuilt.for_each(|frame| frame.optimised = None);
        Ok(())
    }
}
