//! Really moves every live object, each by a different distance, and unmaps the old pages.

use std::ops::Range;

use jitrig_model::image::layout::PAGE;
use jitrig_model::reference::Compression;
use jitrig_vm::machine::{HEAP_BYTES, read_word, write_word};
use jitrig_vm::runtime::{Field, Runtime};
use jitrig_vm::{Cell, Halt, Object, Storage, WordKind, stride};

use super::listing::Listed;
use super::stores::field_name;
use super::visit::Visit;

const NARROW: usize = Compression::BYTES as usize;
const UNMARKED: u64 = 0;
const MARKED: u64 = 1;
/// Limits on the holes that are left for derived pointers to fall into.
const MAX_HOLES: usize = 8;
const MAX_HOLE_BYTES: u64 = 1 << 20;
/// Limits on the margins around the bases of derived pointers: how many, and how many widths.
const MAX_MARGINS: usize = 4096;
const MARGIN_WIDTHS: u64 = 251;

/// Its vectors are kept from move to move.
#[derive(Default)]
pub(super) struct Collector {
    pub live_objects: u64,
    pub live_bytes: u64,
    /// By object: `UNMARKED`, `MARKED`, and then its new address.
    forward: Vec<u64>,
    pending: Vec<usize>,
    /// Each word outside the heap that moves with an object, and that object.
    outside: Vec<(Cell, usize)>,
    /// Each such word in the heap: its holder, its offset in the heap, its target, and whether it is compressed.
    inside: Vec<(u32, u32, u32, bool)>,
    /// By live object: how far it moves, and its index afterwards.
    moves: Vec<(u64, u32)>,
    /// By survivor of the last move: the object that its last reference led to.
    last_targets: Vec<u32>,
    copy: Vec<u8>,
    survivors: Vec<Object>,
    /// Whether a word of a conservative object has been taken for a pointer.
    pub followed_ambiguous_word: bool,
}

impl Collector {
    #[inline]
    fn reach(&mut self, object: usize) {
        if self.forward[object] == UNMARKED {
            self.forward[object] = MARKED;
            self.pending.push(object);
        }
    }

    #[inline]
    pub fn is_live(&self, object: usize) -> bool {
        self.forward[object] != UNMARKED
    }
}

impl Visit<'_, '_> {
    /// Finds the live objects and checks their fields. `kept_valid` are further pointers to keep valid.
    pub(super) fn mark(&mut self, runtime: &dyn Runtime, kept_valid: &[Cell]) -> Result<(), Halt> {
        let mut collector = std::mem::take(&mut self.checker.collector);
        let marked = self.mark_with(&mut collector, runtime, kept_valid);
        self.checker.collector = collector;
        marked
    }

    fn mark_with(&self, gc: &mut Collector, runtime: &dyn Runtime, kept_valid: &[Cell]) -> Result<(), Halt> {
        let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
        gc.forward.clear();
        gc.forward.resize(heap.objects.len(), UNMARKED);
        gc.pending.clear();
        gc.outside.clear();
        gc.inside.clear();
        let judge = |word: u64, value: WordKind, holder: &dyn Fn() -> String| match value {
            WordKind::Object(index) => Ok(Some(index)),
            WordKind::Unmoving => Ok(None),
            _ if self.policy.tolerates_bad_roots => Ok(None),
            value => Err(self.bad_field(holder(), word, value)),
        };
        let referent =
            |word: u64, holder: &dyn Fn() -> String| judge(word, heap.classify(memory, word), holder);

        for &place in kept_valid {
            let Some(target) = self.guest.load(place).and_then(|word| heap.target(word)) else {
                continue;
            };
            gc.reach(target);
            match heap.containing(place.at.0) {
                Some(holder) => {
                    gc.reach(holder);
                    gc.inside.push((
                        holder as u32,
                        (place.at.0 - memory.heap_contents().0) as u32,
                        target as u32,
                        place.form.is_narrow(),
                    ));
                }
                None => gc.outside.push((place, target)),
            }
        }
        for entry in
            self.checker.listed.iter().filter(|entry| kept_valid.binary_search(&entry.cell()).is_err())
        {
            let base = self.guest.load(entry.base.map_or(entry.cell(), Cell::from)).unwrap_or(0);
            if let WordKind::Object(target) = heap.classify(memory, base) {
                gc.reach(target);
                gc.outside.push((entry.cell(), target));
            }
        }
        let mut globals = Vec::new();
        runtime.global_roots(memory, &mut globals);
        for address in globals {
            if let Some(target) = referent(memory.word(address).unwrap_or(0), &|| self.global_name(address))?
            {
                gc.reach(target);
                gc.outside.push((Storage::memory(address).into(), target));
            }
        }
        for &handle in &self.guest.handles {
            referent(handle, &|| "a reference passed to the runtime".into())?
                .into_iter()
                .for_each(|target| gc.reach(target));
        }

        let (mut fields, contents) = (Vec::new(), memory.heap_contents());
        while let Some(holder) = gc.pending.pop() {
            let object = &heap.objects[holder];
            let bytes = object.bytes_in(contents);
            // Along a list each look-up would wait for the one before. A guess lets the processor run ahead.
            let guess = gc.last_targets.get(holder).map_or(0, |&target| target as usize);
            fields.clear();
            runtime.fields(memory, object, object.offsets(), &mut fields);
            for &field in &fields {
                let offset = field.offset();
                let end = offset.saturating_add(field.size(memory.word_size()));
                let Some(word) = bytes.get(offset as usize..end as usize).map(read_word) else {
                    continue;
                };
                let target = match field {
                    Field::Reference(_) if heap.refers_to(word, guess) => Some(guess),
                    Field::Reference(_) | Field::Narrow(_) => {
                        match heap.classify_field(memory, field, word) {
                            WordKind::Object(index) => Some(index),
                            WordKind::Unmoving => None,
                            value => judge(word, value, &|| field_name(object, offset))?,
                        }
                    }
                    Field::Ambiguous(_) => {
                        let target = heap.address(word).and_then(|address| heap.containing(address));
                        gc.followed_ambiguous_word |= target.is_some();
                        target.filter(|_| !self.policy.is_integer((object.id, offset, word)))
                    }
                };
                if let Some(target) = target {
                    gc.reach(target);
                    gc.inside.push((
                        holder as u32,
                        (object.address - contents.0 + offset) as u32,
                        target as u32,
                        matches!(field, Field::Narrow(_)),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Moves what the listed locations reach. `kept_valid` is sorted.
    pub(super) fn move_objects(&mut self, runtime: &dyn Runtime, kept_valid: &[Cell]) -> Result<(), Halt> {
        self.mark(runtime, kept_valid)?;
        let mut gc = std::mem::take(&mut self.checker.collector);
        let (used, holes) = self.lay_out(&mut gc);
        let (memory, objects, width) =
            (self.guest.machine.memory(), &self.guest.heap.objects, self.guest.image.isa.word());
        let contents = memory.heap_contents();

        gc.copy.resize((used.end.next_multiple_of(PAGE) - used.start) as usize, 0);
        self.guest.heap.fill_gaps(&mut gc.copy);
        gc.survivors.clear();
        gc.moves.resize(objects.len(), (0, 0));
        for ((object, &address), way) in objects.iter().zip(&gc.forward).zip(&mut gc.moves).rev() {
            if address != UNMARKED {
                copy_object(object.bytes_in(contents), &mut gc.copy[(address - used.start) as usize..]);
                *way = (address.wrapping_sub(object.address), gc.survivors.len() as u32);
                gc.survivors.push(Object { address, ..*object });
            }
        }
        gc.last_targets.resize(gc.survivors.len(), 0);
        let moved = |word: u64, object: usize| word.wrapping_add(gc.moves[object].0);
        // Every new value comes from an old one, so a word that is named twice moves once.
        let (heap, (old_start, old)) = (&self.guest.heap, contents);
        for &(holder, from, target, is_narrow) in &gc.inside {
            let to = (moved(old_start + u64::from(from), holder as usize) - used.start) as usize;
            let (from, to, target) = (&old[from as usize..], &mut gc.copy[to..], target as usize);
            match (is_narrow, width) {
                (true, _) => {
                    rewrite::<NARROW>(from, to, |bits| heap.compress(moved(heap.widen(bits), target)))
                }
                (false, 4) => rewrite::<4>(from, to, |word| moved(word, target)),
                (false, _) => rewrite::<8>(from, to, |word| moved(word, target)),
            }
            gc.last_targets[gc.moves[holder as usize].1 as usize] = gc.moves[target].1;
        }
        let update = |&(place, target): &(Cell, usize)| {
            self.guest.load(place).map(|word| (place, word, moved(word, target)))
        };
        let updates: Vec<(Cell, u64, u64)> = gc.outside.iter().filter_map(update).collect();
        for handle in &mut self.guest.handles {
            if let WordKind::Object(target) = self.guest.heap.classify(memory, *handle) {
                *handle = moved(*handle, target);
            }
        }

        (gc.live_objects, gc.live_bytes) = (gc.survivors.len() as u64, used.end - used.start);
        let memory = self.guest.machine.memory_mut();
        memory.place_heap(used.start..used.end.next_multiple_of(PAGE), holes);
        memory.heap_bytes().copy_from_slice(&gc.copy);
        self.guest.heap.replace(used, &mut gc.survivors);
        for (place, old, new) in updates {
            self.guest.store(place, new);
            if self.guest.machine.call_watch().is_some()
                && !(self.guest.heap.is_heap_like(old) && self.guest.heap.is_heap_like(new))
            {
                self.guest.heap.far_pointers.extend([old, self.guest.image.isa.abi().truncate(new)]);
            }
        }
        self.checker.collector = gc;
        self.checker.budget.note_move(&self.guest.heap);
        Ok(())
    }

    /// Gives each live object its new address. Their order is reversed, so no two move equally far.
    /// Two reversals would undo a wrong base's error, so each move gives bases a different margin.
    ///
    /// A derived pointer that lies in another object is wrong only if it is used there. Its base
    /// goes beside a hole, so that such a use faults whatever the neighbours hold.
    fn lay_out(&self, gc: &mut Collector) -> (Range<u64>, Vec<Range<u64>>) {
        let heap = &self.guest.heap;
        let roomy = heap.used_bytes() < HEAP_BYTES / 2;
        let in_other_object = self.checker.listed.iter().filter(|_| roomy).filter_map(|entry| {
            let (pointer, base) =
                (self.guest.read(entry.place)?, heap.target(self.guest.read(entry.base?)?)?);
            let other = &heap.objects[heap.target(pointer).filter(|&inside| inside != base)?];
            let distance = other.address.abs_diff(heap.objects[base].address) + u64::from(other.size);
            (distance < MAX_HOLE_BYTES).then_some((
                base,
                other.address > heap.objects[base].address,
                distance,
            ))
        });
        let in_other_object: Vec<(usize, bool, u64)> = in_other_object.take(MAX_HOLES).collect();

        let base = |entry: &Listed| heap.target(self.guest.read(entry.base?)?);
        let bases = self.checker.listed.iter().filter(|_| roomy).filter_map(base);
        let mut bases: Vec<usize> = bases.take(MAX_MARGINS).collect();
        bases.sort_unstable();
        let margin = stride(0) * (1 + (heap.moves() + 1) % MARGIN_WIDTHS);

        let start = heap.next_start();
        let (mut next, mut holes) = (start, Vec::new());
        let objects = heap.objects.iter().zip(&mut gc.forward).enumerate().rev();
        for (index, (object, forward)) in objects.filter(|(_, (_, forward))| **forward != UNMARKED) {
            let room = stride(object.size.into());
            let margin = bases.binary_search(&index).map_or(0, |_| margin);
            let mut address = heap.aligned(start..next + margin);
            next = address + room + margin;
            if let Some(&(_, above, distance)) = in_other_object.iter().find(|(base, ..)| *base == index) {
                let edge = if above { next } else { address }.next_multiple_of(PAGE);
                let hole = edge..edge + distance.next_multiple_of(PAGE);
                (address, next) = if above { (edge - room, hole.end) } else { (hole.end, hole.end + room) };
                holes.push(hole);
            }
            *forward = address;
        }
        (start..next, holes)
    }
}

#[inline(always)]
fn rewrite<const BYTES: usize>(from: &[u8], to: &mut [u8], change: impl FnOnce(u64) -> u64) {
    write_word(&mut to[..BYTES], change(from.get(..BYTES).map_or(0, read_word)));
}

/// Most objects are a few words, for which a call of `memcpy` costs more than the copying.
#[inline]
fn copy_object(from: &[u8], to: &mut [u8]) {
    const PIECE: usize = 16;
    let to = &mut to[..from.len()];
    match (from.first_chunk::<PIECE>(), from.last_chunk::<PIECE>()) {
        (Some(&first), Some(&last)) if from.len() <= 2 * PIECE => {
            to.first_chunk_mut().into_iter().for_each(|piece| *piece = first);
            to.last_chunk_mut().into_iter().for_each(|piece| *piece = last);
        }
        _ => to.copy_from_slice(from),
    }
}
