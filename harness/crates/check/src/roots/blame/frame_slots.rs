//! Shows what a frame holds at a visit.

use jitrig_model::finding::{Slot, SlotState};
use jitrig_model::stack_map::Location;
use jitrig_vm::{Frame, Halt, WordKind, show};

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
        let slots = (0..end.saturating_sub(frame.sp).min(i32::MAX as u64) as i32)
            .step_by(abi.word as usize)
            .map(|offset| Location::Memory { base: sp, offset });
        let describe = |location: Location| {
            let place = frame.place(self.guest, location);
            let word = self.guest.read(place)?;
            let listed = self.checker.listed.iter().any(|entry| entry.place == place);
            let value = self.guest.heap.classify(self.guest.machine.memory(), word);
            let state = match value {
                WordKind::Stale => SlotState::Stale,
                _ if listed => SlotState::Listed,
                _ if self.guest.heap.is_current(word) => SlotState::Unlisted,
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
