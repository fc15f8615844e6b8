//! Tells what has been stored in the heap, at a cost that follows the stores and not the heap's size.
//!
//! A heap page becomes writable by its first store, at which it is copied. The copy then narrows
//! the changes down. Stores themselves cost nothing.

use std::ops::Range;

use jitrig_model::image::layout::PAGE;
use rustc_hash::FxHashMap;

use super::Memory;

/// Comparisons of unchanged pages that cost about as much as a refill of the TLB.
const MAX_IDLE: usize = 64;
/// Pages are compared in pieces of these sizes.
const PIECE: usize = 256;
const GRAIN: usize = 16;

#[derive(Default)]
pub(super) struct HeapWrites {
    /// The writable pages, and where each one's copy is.
    pages: Vec<u64>,
    index: FxHashMap<u64, usize>,
    copies: Vec<[u8; PAGE as usize]>,
    idle: usize,
}

impl HeapWrites {
    pub fn clear(&mut self) {
        self.pages.clear();
        self.index.clear();
        self.copies.clear();
        self.idle = 0;
    }

    pub fn is_writable(&self, address: u64) -> bool {
        self.index.contains_key(&(address / PAGE * PAGE))
    }
}

impl Memory {
    /// Starts to keep track of stores to the heap. A move forgets them.
    pub fn watch_heap(&mut self) {
        self.heap_writes.get_or_insert_default();
        self.tlb_stale = true;
    }

    /// Copies the heap's pages that cover `range`, which is about to be written.
    pub(super) fn note_heap_write(&mut self, range: Range<u64>) {
        let Some(mut writes) = self.heap_writes.take() else { return };
        for page in (range.start / PAGE * PAGE..range.end).step_by(PAGE as usize) {
            if !writes.is_writable(page)
                && let Some(bytes) = self.bytes(page, PAGE).and_then(<[u8]>::first_chunk)
            {
                writes.index.insert(page, writes.pages.len());
                writes.pages.push(page);
                writes.copies.push(*bytes);
            }
        }
        self.heap_writes = Some(writes);
    }

    /// Whether [`Memory::heap_changes`] has any page to look at.
    #[inline]
    pub fn may_have_heap_changes(&self) -> bool {
        self.heap_writes.as_ref().is_some_and(|writes| !writes.pages.is_empty())
    }

    /// Gives, in order, ranges that cover each byte below `end` that differs from what it was at
    /// [`Memory::accept_heap_changes`].
    #[inline]
    pub fn heap_changes(&mut self, end: u64, changes: &mut Vec<Range<u64>>) {
        changes.clear();
        let Some(mut writes) = self.heap_writes.take_if(|writes| !writes.pages.is_empty()) else { return };
        for (&page, copy) in writes.pages.iter().zip(&writes.copies) {
            let len = end.saturating_sub(page).min(PAGE).next_multiple_of(GRAIN as u64);
            let now = self.bytes(page, len).unwrap_or_default();
            if *now == copy[..now.len()] {
                writes.idle += 1;
            } else {
                add_differences(page, now, &copy[..now.len()], changes);
            }
        }
        self.heap_writes = Some(writes);
        changes.sort_unstable_by_key(|range| range.start);
        changes.dedup_by(|next, range| {
            let joins = range.end == next.start;
            range.end = if joins { next.end } else { range.end };
            joins
        });
    }

    /// What up to 8 bytes of the heap held at [`Memory::accept_heap_changes`].
    pub fn earlier_heap_bits(&self, address: u64, len: u64) -> u64 {
        let byte = |address: u64| {
            let writes = self.heap_writes.as_ref()?;
            match writes.index.get(&(address / PAGE * PAGE)) {
                Some(&index) => Some(writes.copies[index][(address % PAGE) as usize]),
                None => Some(self.bytes(address, 1)?[0]),
            }
        };
        (address..address + len)
            .rev()
            .fold(0, |bits, address| bits << 8 | u64::from(byte(address).unwrap_or(0)))
    }

    /// Lends the memory with `changes`, which are from [`Memory::heap_changes`], undone.
    pub fn with_earlier_heap<T>(&mut self, changes: &[Range<u64>], look: impl FnOnce(&Memory) -> T) -> T {
        self.exchange_with_copies(changes);
        let seen = look(self);
        self.exchange_with_copies(changes);
        seen
    }

    fn exchange_with_copies(&mut self, changes: &[Range<u64>]) {
        let Some(mut writes) = self.heap_writes.take() else { return };
        let heap = self.heap.start;
        for (page, piece) in changes.iter().flat_map(by_page) {
            let len = (piece.end - piece.start) as usize;
            let copy = &mut writes.copies[writes.index[&page]][(piece.start - page) as usize..][..len];
            self.heap_bytes()[(piece.start - heap) as usize..][..len].swap_with_slice(copy);
        }
        self.heap_writes = Some(writes);
    }

    /// Takes the heap as it is now to compare with. `changes` are from [`Memory::heap_changes`].
    #[inline]
    pub fn accept_heap_changes(&mut self, changes: &[Range<u64>]) {
        let Some(mut writes) = self.heap_writes.take_if(|writes| !writes.pages.is_empty()) else { return };
        if writes.idle > MAX_IDLE {
            writes.clear();
            self.tlb_stale = true;
        }
        for (page, Range { start, end }) in changes.iter().flat_map(by_page) {
            if let Some((&index, now)) = writes.index.get(&page).zip(self.bytes(start, end - start)) {
                writes.copies[index][(start - page) as usize..][..now.len()].copy_from_slice(now);
            }
        }
        self.heap_writes = Some(writes);
    }
}

/// Each page that `range` touches, and the part that lies on it.
fn by_page(range: &Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
    let pages = (range.start / PAGE * PAGE..range.end).step_by(PAGE as usize);
    pages.map(|page| (page, range.start.max(page)..range.end.min(page + PAGE)))
}

fn add_differences(address: u64, now: &[u8], then: &[u8], changes: &mut Vec<Range<u64>>) {
    let pieces = (address..).step_by(PIECE).zip(now.chunks(PIECE).zip(then.chunks(PIECE)));
    for (piece, (now, then)) in pieces.filter(|(_, (now, then))| now != then) {
        let grains = now.as_chunks::<GRAIN>().0.iter().zip(then.as_chunks::<GRAIN>().0);
        for (at, _) in (piece..).step_by(GRAIN).zip(grains).filter(|(_, (now, then))| now != then) {
            match changes.last_mut().filter(|last| last.end == at) {
                Some(last) => last.end += GRAIN as u64,
                None => changes.push(at..at + GRAIN as u64),
            }
        }
    }
}
