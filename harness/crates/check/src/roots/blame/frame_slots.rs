//! Shows what a frame holds at a visit.

use jitrig_model::finding::{Slot, SlotState};
use jitrig_model::reference::Compression;
use jitrig_model::stack_map::Location;
use jitrig_vm::{Cell, Form, Frame, Halt, WordKind, show};

use crate::roots::visit::Visit;

/// Slots in a frame's picture.
const MAX_FRAME_SLOTS: usize = 64;

impl Visit<'_, '_> {
    /// Adds a picture of the frame at fault, if the walk gets that far.
    #[cold]
    pub(crate) fn with_frame_slots(&self, mut halt: Halt) -> Halt {
        if let Halt::MapFault(map_fault) = &mut halt
            && let Ok(frames) = self.guest.frames()
            && let Some(position) = frames.iter().position(|frame| frame.pc == map_fault.pc)
        {
            map_fault.frame = self.frame_slots(&frames, position);
        }
        halt
    }

    /// The frame's words, and those of its registers that have to do with the heap.
    pub(super) fn frame_slots(&self, frames: &[Frame], position: usize) -> Vec<Slot> {
        let Some(frame) = frames.get(position) else {
            return Vec::new();
        };
        let (abi, sp) = (self.guest.image.isa.abi(), self.guest.image.convention.sp);
        let end = frames.get(position + 1).map_or(self.guest.stack_base(), |caller| caller.sp);
        let registers = if position == 0 {
            abi.registers().without(sp)
        } else {
            self.guest.image.convention.callee_saved
        };
        let compresses = self.guest.heap.tagging.compression.is_some();
        let slots = (0..end.saturating_sub(frame.sp).min(i32::MAX as u64) as i32)
            .step_by(if compresses { Compression::BYTES } else { abi.word } as usize)
            .map(|offset| Location::Memory { base: sp, offset });
        let describe = |location: Location| {
            let place = frame.place(self.guest, location);
            let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
            let entry = self.checker.listed.iter().find(|entry| entry.place == place);
            let half = Cell { at: place, form: Form::Narrow };
            let is_compressed = self.guest.bits(half).is_some_and(|bits| heap.current_narrow(bits).is_some());
            let (word, value) = match entry.map_or(is_compressed, |entry| entry.form.is_narrow()) {
                true => self.guest.bits(half).map(|bits| (bits, heap.classify_narrow(memory, bits)))?,
                false
                    if entry.is_none()
                        && place.address().is_some_and(|at| at % abi.word != 0)
                        && compresses =>
                {
                    return None;
                }
                false => self.guest.read(place).map(|word| (word, heap.classify(memory, word)))?,
            };
            let state = match value {
                WordKind::Stale => SlotState::Stale,
                _ if entry.is_some() => SlotState::Listed,
                _ if heap.is_current(word) || is_compressed => SlotState::Unlisted,
                _ if matches!(location, Location::Register(_)) => return None,
                _ => SlotState::Other,
            };
            Some(Slot {
                location: show::location(&self.guest.image, location),
                holds: show::word(self.guest, word),
                state,
            })
        };
        let mut frame_slots: Vec<Slot> = registers
            .iter()
            .map(Location::Register)
            .chain(slots.take(1 << 16))
            .filter_map(describe)
            .collect();
        if frame_slots.len() > MAX_FRAME_SLOTS {
            frame_slots.retain(|slot| slot.state != SlotState::Other);
            frame_slots.truncate(MAX_FRAME_SLOTS);
        }
        frame_slots
    }
}
