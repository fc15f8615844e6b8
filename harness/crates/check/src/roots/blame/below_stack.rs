//! Finds the value that the code keeps below sp, where an interrupt overwrites it.

use jitrig_model::error::Result;
use jitrig_model::finding::Finding;
use jitrig_model::stack_map::interrupted;
use jitrig_vm::{Halt, Storage};

use super::describe;
use super::replayer::Replayer;
use super::search::fewest;
use super::suspects::Holder;
use crate::roots::RunPolicy;
use crate::roots::visit::Visit;

impl Visit<'_, '_> {
    /// Does nothing but overwrite words that the code has left below sp: those that `only` picks, or all.
    pub(in crate::roots) fn overwrite_below_stack(&mut self, only: Option<&[usize]>) -> Result<(), Halt> {
        let (guest, frames) = (&*self.guest, self.guest.frames()?);
        let (memory, Some(frame)) =
            (guest.machine.memory(), frames.first().filter(|frame| interrupted(frame.pc).is_some()))
        else {
            return Ok(());
        };
        let below =
            memory.stack_floor()..if guest.is_on_main_stack(frame.sp) { frame.bottom(guest) } else { 0 };
        let fill = memory.stack_fill();
        let words = below.step_by(guest.image.isa.word() as usize).map(Storage::memory);
        let suspect = |place| self.suspect(place, frame.pc, Holder::BelowStack(frame.slot(guest, place)?));
        let mut suspects =
            Vec::from_iter(words.filter(|&place| guest.read(place) != Some(fill)).filter_map(suspect));
        if let Some(first) = only.and_then(|only| suspects.get_mut(*only.first()?)) {
            first.frame_slots = self.frame_slots(&frames, 0);
        }
        let chosen = only.map_or_else(|| Vec::from_iter(0..suspects.len()), <[usize]>::to_vec);
        let spoilt = if self.policy.zeroes_below_stack { 0 } else { fill };
        self.checker.overwrote_below_stack |= !chosen.is_empty();
        for suspect in chosen.iter().filter_map(|&index| suspects.get(index)) {
            self.guest.store(suspect.place, spoilt);
        }
        self.checker.suspects = suspects;
        Ok(())
    }
}

impl Replayer<'_> {
    /// The finding, if the run goes wrong when an interrupt only overwrites what is below sp.
    pub(super) fn below_stack(
        &self,
        overwriting: &dyn Fn(Option<&[usize]>) -> RunPolicy,
        right: Option<&str>,
    ) -> Result<Option<Finding>> {
        let all = self.run(&overwriting(None))?;
        if all.gives(right) {
            return Ok(None);
        }
        let breaks = |some: &[usize]| Ok(!self.run(&overwriting(Some(some)))?.gives(right));
        let culprits = fewest(&Vec::from_iter(0..all.suspects.len()), breaks)?;
        let failing = overwriting(Some(&culprits));
        let Some(suspect) =
            self.run(&failing)?.suspects.into_iter().nth(*culprits.first().unwrap_or(&usize::MAX))
        else {
            return Ok(None);
        };
        let load = self.first_load(&failing, suspect.place.at.0)?;
        self.inspect(&failing, |guest, _, _| describe::below_stack(guest, &suspect, load))
    }
}
