//! Finds the registers and stack words that point into the heap and that no map lists, and poisons them.

use std::ops::Range;

use jitrig_model::reference::Compression;
use jitrig_targets::{Reg, RegSet};
use jitrig_vm::machine::read_word;
use jitrig_vm::{Cell, Form, Storage};

use super::visit::Visit;

impl Visit<'_, '_> {
    #[inline]
    pub(super) fn note_omitted_registers(&mut self) {
        let listed: RegSet = self.checker.listed.iter().map_while(|entry| entry.place.register()).collect();
        self.checker.omitted_registers = self.guest.heap_like_registers(listed.union(self.guest.results));
    }

    /// Adds each such register, and stack word below `end`, with its value.
    #[inline]
    pub(super) fn omitted(&self, end: u64, found: &mut Vec<(Cell, u64)>) {
        self.unlisted(end, found);
        if self.has_out_parameters() {
            found.retain(|&(cell, _)| !self.is_out_parameter(cell));
        }
    }

    /// Whether this visit may have to spare slots as results.
    #[inline]
    pub(super) fn has_out_parameters(&self) -> bool {
        self.guest.is_past_call()
            && self.policy.out_parameters.iter().any(|&(record, _)| record == self.guest.innermost())
    }

    fn is_out_parameter(&self, cell: Cell) -> bool {
        self.exemption(cell.at)
            .is_some_and(|slot| self.policy.out_parameters.contains(&(self.guest.innermost(), slot)))
    }

    #[inline]
    fn unlisted(&self, end: u64, found: &mut Vec<(Cell, u64)>) {
        let lanes = self.guest.machine.written_lanes().minus(self.guest.results);
        self.pointing_registers(self.checker.omitted_registers | lanes, found);
        self.checker.for_each_stack(end, |frames| self.omitted_on_stack(frames, found));
    }

    #[inline(always)]
    fn omitted_on_stack(&self, frames: Range<u64>, found: &mut Vec<(Cell, u64)>) {
        let (memory, width) = (self.guest.machine.memory(), self.guest.machine.abi().word);
        let start = frames.start.wrapping_add(width - 1) & !(width - 1);
        let stack = memory.bytes(start, frames.end.saturating_sub(start)).unwrap_or_default();
        match width {
            4 => self.omitted_words::<4>(start, stack, found),
            _ => self.omitted_words::<8>(start, stack, found),
        }
        if self.guest.heap.tagging.compression.is_some() {
            self.omitted_halves(start, stack, found);
        }
    }

    #[inline]
    fn omitted_words<const WIDTH: usize>(&self, start: u64, stack: &[u8], found: &mut Vec<(Cell, u64)>) {
        for (index, word) in stack.as_chunks::<WIDTH>().0.iter().enumerate() {
            let (word, place) = (read_word(word), Storage(start + (index * WIDTH) as u64));
            if self.guest.heap.is_current(word) && !self.is_listed(place) {
                found.push((place.into(), word));
            }
        }
    }

    fn omitted_halves(&self, start: u64, stack: &[u8], found: &mut Vec<(Cell, u64)>) {
        let (heap, width) = (&self.guest.heap, self.guest.machine.abi().word as usize);
        let step = Compression::BYTES as usize;
        for (offset, half) in (0..).step_by(step).zip(stack.chunks_exact(step)) {
            let at = Storage(start + offset as u64);
            let whole = || stack.get(offset / width * width..)?.get(..width).map(read_word);
            if let Some(word) = heap.current_narrow(read_word(half))
                && !self.is_listed(at)
                && !whole().is_some_and(|whole| heap.is_current(whole))
            {
                found.push((Cell { at, form: Form::Narrow }, word));
            }
        }
    }

    /// Whether the first byte of `place` is in a listed location.
    #[inline]
    pub(super) fn is_listed(&self, place: Storage) -> bool {
        let listed = &self.checker.listed;
        let below = listed[..listed.partition_point(|entry| entry.place <= place)].last();
        below.is_some_and(|entry| entry.reaches(place, self.guest.machine.abi().word))
    }

    /// The results, in registers or slots, that point into the heap, in order. No map need list them.
    pub(super) fn results(&self) -> Vec<Cell> {
        let (machine, mut found) = (&self.guest.machine, Vec::new());
        if self.has_out_parameters() {
            self.unlisted(self.guest.stack_base(), &mut found);
            found.retain(|&(cell, _)| self.is_out_parameter(cell));
        }
        let in_use = self.guest.machine.abi().registers() | machine.written_lanes();
        self.pointing_registers(self.guest.results.and(in_use), &mut found);
        found.sort_unstable();
        found.into_iter().map(|(cell, _)| cell).collect()
    }

    #[inline(always)]
    fn pointing_registers(&self, registers: RegSet, found: &mut Vec<(Cell, u64)>) {
        for reg in registers.and(RegSet::GENERAL).iter() {
            found.extend(self.pointing(reg, self.guest.machine.reg(reg), Some(Form::Word), Form::Narrow));
        }
        if !registers.and(RegSet::LANES).is_empty() {
            self.pointing_lanes(registers.and(RegSet::LANES), found);
        }
    }

    #[inline(never)]
    fn pointing_lanes(&self, lanes: RegSet, found: &mut Vec<(Cell, u64)>) {
        let (values, word) = (self.guest.machine.lanes(lanes), self.guest.machine.abi().word);
        for number in lanes.iter().filter_map(Reg::lane_number) {
            for byte in [0, 4] {
                let wide = u64::from(byte).is_multiple_of(word).then_some(Form::InLane(byte));
                let bits = self.guest.machine.abi().truncate(values[usize::from(number)] >> (8 * byte));
                found.extend(self.pointing(Reg::lane(number), bits, wide, Form::NarrowInLane(byte)));
            }
        }
    }

    /// The reference that these bits of a register are, in the first of two forms that fits.
    #[inline(always)]
    fn pointing(&self, reg: Reg, bits: u64, wide: Option<Form>, narrow: Form) -> Option<(Cell, u64)> {
        let heap = &self.guest.heap;
        let wide = wide.filter(|_| heap.is_current(bits)).map(|form| (form, bits));
        let (form, word) = wide.or_else(|| Some((narrow, heap.current_narrow(bits)?)))?;
        Some((Cell { at: Storage::of_register(reg), form }, word))
    }

    #[inline]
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
