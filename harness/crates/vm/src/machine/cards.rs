//! A card table for the whole address space, of which only the heap's part has memory of its own.

use std::ops::Range;

use jitrig_model::barrier::Cards;
use jitrig_model::image::layout::PAGE;
use jitrig_targets::Isa;

use super::memory::CARD_OFFSET;
use super::{HEAP_BYTES, Memory};

/// One page for all cards outside the heap's, and then those, which may start and end within a page.
pub(super) const CARD_BYTES: u64 = (HEAP_BYTES >> Cards::MIN_SHIFT) + 4 * PAGE;
/// More pages than this are cheaper to write-protect again than to clean at every visit.
const MAX_WRITABLE: usize = 8;

pub(super) struct CardTable {
    cards: Cards,
    addresses: Range<u64>,
    /// The bytes that the heap's cards take, in whole pages.
    window: u64,
    /// The arena offsets of the pages that may hold a mark, in order.
    writable: Vec<u64>,
}

impl CardTable {
    pub fn contains(&self, address: u64) -> bool {
        self.addresses.contains(&address)
    }

    fn first_page(&self, heap: u64) -> u64 {
        (self.addresses.start + (heap >> self.cards.shift)) / PAGE * PAGE
    }

    /// Where `address` is in the arena, and how many bytes follow it there.
    pub fn locate(&self, heap: u64, address: u64) -> (u64, u64) {
        match address.checked_sub(self.first_page(heap)).filter(|&offset| offset < self.window) {
            Some(offset) => (CARD_OFFSET + PAGE + offset, self.window - offset),
            None => (CARD_OFFSET + address % PAGE, PAGE - address % PAGE),
        }
    }

    /// An address that leads to this arena offset.
    pub fn address_of(&self, heap: u64, offset: u64) -> u64 {
        (self.first_page(heap) + offset - CARD_OFFSET).wrapping_sub(PAGE)
    }

    pub fn note_write(&mut self, offsets: Range<u64>) {
        for page in (offsets.start / PAGE * PAGE..offsets.end).step_by(PAGE as usize) {
            if let Err(index) = self.writable.binary_search(&page) {
                self.writable.insert(index, page);
            }
        }
    }

    pub fn is_writable(&self, offset: u64) -> bool {
        self.writable.binary_search(&(offset / PAGE * PAGE)).is_ok()
    }
}

impl Memory {
    /// Maps a table of clean cards at [`Cards::table`].
    pub fn map_cards(&mut self, isa: Isa, cards: Cards) {
        // With 32 bits, the table ends below the heap.
        let len =
            if isa.word() == 4 { (1 << 32 >> cards.shift).min(0x1900_0000) } else { 1 << 47 >> cards.shift };
        let start = Cards::table(isa);
        let window = (HEAP_BYTES >> cards.shift).next_multiple_of(PAGE) + 2 * PAGE;
        self.arena.bytes_mut(CARD_OFFSET..CARD_OFFSET + PAGE + window).fill(!cards.dirty);
        self.peak = self.peak.max(window);
        let addresses = start..(start + len).next_multiple_of(PAGE);
        self.cards = Some(Box::new(CardTable { cards, addresses, window, writable: Vec::new() }));
    }

    pub fn is_card(&self, address: u64) -> bool {
        self.cards.as_ref().is_some_and(|table| table.contains(address))
    }

    /// Whether the card of an address in the heap is marked.
    pub fn is_card_dirty(&self, address: u64) -> bool {
        self.cards.as_ref().is_some_and(|table| {
            self.bytes(table.addresses.start + (address >> table.cards.shift), 1)
                == Some(&[table.cards.dirty])
        })
    }

    pub fn has_dirty_cards(&self) -> bool {
        self.cards.as_ref().is_some_and(|table| {
            table
                .writable
                .iter()
                .any(|&page| self.arena.bytes(page..page + PAGE).contains(&table.cards.dirty))
        })
    }

    #[inline]
    pub fn clean_cards(&mut self) {
        let Some(table) = &mut self.cards else { return };
        for &page in &table.writable {
            self.arena.bytes_mut(page..page + PAGE).fill(!table.cards.dirty);
        }
        if table.writable.len() > MAX_WRITABLE {
            table.writable.clear();
            self.tlb_stale = true;
        }
    }
}
