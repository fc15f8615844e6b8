//! Finds the registers and stack words that point into the heap and that no map lists, and poisons them.

use jitrig_targets::{Reg, RegSet};
use jitrig_vm::machine::read_word;
use jitrig_vm::{Cell, Form, Storage};

use super::visit::Visit;

impl Visit<'_, '_> {
    pub(super) fn note_omitted_registers(&mut self) {
        let listed: RegSet = self.checker.listed.iter().map_while(|entry| entry.place.register()).collect();
        self.checker.omitted_registers = self.guest.heap_like_registers(listed.union(self.guest.results));
    }

    /// Adds each such register, and stack word below `end`, with its value.
    pub(super) fn omitted(&self, end: u64, found: &mut Vec<(Cell, u64)>) {
        let lanes = self.guest.machine.written_lanes().minus(self.guest.results);
        self.pointing_registers(self.checker.omitted_registers | lanes, found);
        let (heap, width) = (&self.guest.heap, self.guest.image.isa.word());
        for frames in self.checker.stacks(end) {
            let start = frames.start.next_multiple_of(width);
            let stack = self.guest.machine.memory().bytes(start, frames.end.saturating_sub(start));
            let words = stack.unwrap_or_default().chunks_exact(width as usize).map(read_word);
            for (index, word) in words.enumerate().filter(|&(_, word)| heap.is_current(word)) {
                let place = Storage(start + index as u64 * width);
                if !self.is_listed(place) {
                    found.push((place.into(), word));
                }
            }
        }
    }

    #[inline]
    pub(super) fn is_listed(&self, place: Storage) -> bool {
        self.checker.listed.binary_search_by_key(&place, |entry| entry.place).is_ok()
    }

    /// The words of the result registers that point into the heap, in order. No map need list them.
    pub(super) fn results(&self) -> Vec<Cell> {
        let (machine, mut found) = (&self.guest.machine, Vec::new());
        let in_use = self.guest.image.isa.abi().registers() | machine.written_lanes();
        self.pointing_registers(self.guest.results.and(in_use), &mut found);
        found.into_iter().map(|(cell, _)| cell).collect()
    }

    #[inline]
    fn pointing_registers(&self, registers: RegSet, found: &mut Vec<(Cell, u64)>) {
        let (machine, abi) = (&self.guest.machine, self.guest.image.isa.abi());
        let mut add = |reg: Reg, form: Form, word: u64| {
            if self.guest.heap.is_current(word) {
                found.push((Cell { at: Storage::of_register(reg), form }, word));
            }
        };
        registers.and(RegSet::GENERAL).iter().for_each(|reg| add(reg, Form::Word, machine.reg(reg)));
        let lanes = registers.and(RegSet::LANES);
        if lanes.is_empty() {
            return;
        }
        let values = machine.lanes(lanes);
        for number in lanes.iter().filter_map(Reg::lane_number) {
            for byte in (0..8).step_by(abi.word as usize) {
                let word = abi.truncate(values[usize::from(number)] >> (8 * byte));
                add(Reg::lane(number), Form::InLane(byte), word);
            }
        }
    }

    pub(super) fn poison(&mut self, end: u64) {
        let mut omitted = std::mem::take(&mut self.checker.scratch);
        omitted.clear();
        self.omitted(end, &mut omitted);
        if !self.policy.exempt.is_empty() {
            omitted.retain(|&(cell, _)| !self.is_exempt(cell.at));
        }
        for &(cell, word) in &omitted {
            self.guest.store(cell, self.guest.heap.poisoned(word));
        }
        self.checker.scratch = omitted;
    }
}
