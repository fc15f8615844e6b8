//! Walks the guest's frames, and recovers the bytecode frames that each stands for.

use jitrig_producers::art::{DexLocation, InvokeType};
use jitrig_targets::{Reg, dart};
use jitrig_vm::Guest;

use super::{CodeId, Vm};
use crate::bytecode::{FunctionId, Op, Pc};
use crate::code::{Descriptor, Purpose};

/// A frame of compiled code that is suspended at a call.
#[derive(Clone)]
pub(super) struct MachineFrame {
    pub code: CodeId,
    pub site: Descriptor,
    pub return_address: u64,
    pub fp: u64,
    /// Where inner frames have saved its registers; later entries win.
    saved: Vec<(Reg, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Slot {
    Tagged(u64),
    Double(f64),
}

pub(super) struct BytecodeFrame {
    pub function: FunctionId,
    pub pc: Pc,
    /// Known only if it is inlined.
    pub invoke: Option<InvokeType>,
    /// The locals, then the operand stack without the arguments of a call in progress.
    pub slots: Vec<Option<Slot>>,
}

impl Vm {
    /// The address of a spill slot.
    pub(super) fn slot_address(&self, fp: u64, slot: usize) -> u64 {
        let words = dart::conventions(self.unit.isa).first_local - slot as i64;
        fp.wrapping_add_signed(words * self.unit.isa.word() as i64)
    }

    fn frame_at(&self, return_address: u64, fp: u64, saved: Vec<(Reg, u64)>) -> Option<MachineFrame> {
        let (code, site) = self.site(return_address)?;
        Some(MachineFrame { code, site, return_address, fp, saved })
    }

    /// Innermost first.
    pub(super) fn frames<'a>(&'a self, guest: &'a Guest) -> impl Iterator<Item = MachineFrame> {
        let (machine, roles) = (&guest.machine, dart::conventions(self.unit.isa));
        let top = self.frame_at(machine.pc().address(), machine.reg(roles.frame), Vec::new());
        std::iter::successors(top, move |frame| {
            let (own, mut saved) = (&self.codes[frame.code].saved, frame.saved.clone());
            saved.retain(|(register, _)| !own.contains(register));
            saved.extend(
                (own.iter().enumerate())
                    .map(|(slot, &register)| (register, self.slot_address(frame.fp, slot))),
            );
            let caller_fp = machine.memory().word(frame.fp).filter(|&fp| fp > frame.fp)?;
            self.frame_at(machine.memory().word(frame.fp + self.unit.isa.word())?, caller_fp, saved)
        })
    }

    /// Outermost first. `None` if the inline info does not describe frames of this program.
    pub(super) fn bytecode_frames(&self, guest: &Guest, frame: &MachineFrame) -> Option<Vec<BytecodeFrame>> {
        let (code, program, memory) = (&self.codes[frame.code], &self.unit.program, guest.machine.memory());
        let size = |function: FunctionId, pc: Pc, is_calling: bool| {
            let function = program.functions.get(function)?;
            let arguments = match *function.code.get(pc)? {
                Op::Call(site) if is_calling => program.sites[site].arguments,
                _ => 0,
            };
            Some(function.locals + function.depths[pc] - arguments)
        };
        let is_calling = matches!(frame.site.purpose, Purpose::Call(_));
        let Some(inline_info) = &code.inline_info else {
            let (function, pc) = (code.function, frame.site.pc);
            let (locals, live) = (program.functions[function].locals, &self.unit.live_locals(function)[pc]);
            let read = |slot: usize| {
                let word = memory.word(self.slot_address(frame.fp, slot));
                word.filter(|_| slot >= locals || live.contains(slot)).map(Slot::Tagged)
            };
            let slots = (0..size(function, pc, is_calling)?).map(read).collect();
            return Some(vec![BytecodeFrame { function, pc, invoke: None, slots }]);
        };

        let sp = self.slot_address(frame.fp, frame.site.words) + self.unit.isa.word();
        let on_stack = |offset: i32| sp.wrapping_add_signed(offset.into());
        let read = |halves: &[Option<DexLocation>]| match (halves[0]?, halves[1]) {
            (DexLocation::Constant(word), None) => {
                Some(Slot::Tagged(self.unit.isa.abi().truncate(word as u64)))
            }
            (DexLocation::Stack(offset), None) => memory.word(on_stack(offset)).map(Slot::Tagged),
            (DexLocation::Register(number), None) => {
                match frame.saved.iter().find(|saved| saved.0 == Reg(number)) {
                    Some(&(_, address)) => memory.word(address).map(Slot::Tagged),
                    None => Some(Slot::Tagged(guest.machine.reg(Reg(number)))),
                }
            }
            (DexLocation::FpuRegister(number), Some(_)) => {
                Some(Slot::Double(f64::from_bits(guest.machine.double(number))))
            }
            (DexLocation::Stack(low), Some(DexLocation::Stack(high))) => {
                let bytes = [memory.bytes(on_stack(low), 4)?, memory.bytes(on_stack(high), 4)?].concat();
                Some(Slot::Double(f64::from_le_bytes(bytes.try_into().ok()?)))
            }
            _ => None,
        };
        let map = inline_info.get(&frame.return_address)?;
        let inlined = (map.inlined.iter())
            .map(|f| (f.method_index as usize, f.dex_pc, Some(f.invoke_type), &f.registers));
        let all = [(code.function, map.dex_pc, None, &map.registers)].into_iter().chain(inlined);
        let recover = |(depth, (function, pc, invoke, registers)): (usize, (_, u32, _, &Vec<_>))| {
            let size = size(function, pc as Pc, is_calling || depth < map.inlined.len())?;
            let slots = registers.chunks(2).take(size).map(read).collect();
            Some(BytecodeFrame { function, pc: pc as Pc, invoke, slots })
        };
        all.enumerate().map(recover).collect()
    }
}
