//! The guest's address space: imports, the image's regions, the stack and a heap that can move.

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_model::error::{Result, bail};
use jitrig_model::image::Access;
use jitrig_model::image::layout::{IMAGE_END, IMAGE_START, IMPORT_START, MAX_IMAGE_BYTES, PAGE};
use jitrig_targets::Isa;

use super::arena::Lease;
use super::cards::{CARD_BYTES, CardTable};
use super::heap_writes::HeapWrites;

pub const STACK_BYTES: u64 = 64 << 20;
pub const HEAP_BYTES: u64 = 256 << 20;

/// The arena holds the imports, the image, the stack, the heap and the cards, in that order.
pub(super) const IMPORT_BYTES: u64 = IMAGE_START - IMPORT_START;
pub(super) const STACK_OFFSET: u64 = IMPORT_BYTES + MAX_IMAGE_BYTES;
const HEAP_OFFSET: u64 = STACK_OFFSET + STACK_BYTES;
pub(super) const CARD_OFFSET: u64 = HEAP_OFFSET + HEAP_BYTES;
pub(super) const ARENA_BYTES: u64 = CARD_OFFSET + CARD_BYTES;

/// Whole pages with one kind of access.
#[derive(Clone, Debug)]
pub(super) struct Region {
    pub pages: Range<u64>,
    pub offset: u64,
    pub access: Access,
}

/// The host's view of guest memory. It ignores permissions; `None` means unmapped.
pub struct Memory {
    pub(super) arena: Lease,
    word: u64,
    ignored_address_bits: u64,
    /// Sorted and disjoint.
    pub(super) regions: Vec<Region>,
    /// The end of the arena bytes that regions have taken.
    pub(super) regions_end: u64,
    stack_top: u64,
    /// What a stack word holds before its first store. Not zero, which would pass as null.
    stack_fill: u64,
    /// A page of that. To copy it is faster than to store each word.
    filled_page: Box<[u8; PAGE as usize]>,
    /// Stack pages below this have not been touched, and get the fill when they are.
    pub(super) stack_floor: u64,
    /// Every stack word below this still has the fill.
    stack_filled_below: u64,
    /// No stack byte at or above this has been written since `forget_stack_writes`.
    stack_written_below: u64,
    pub(super) heap: Range<u64>,
    heap_holes: Vec<Range<u64>>,
    pub(super) heap_writes: Option<Box<HeapWrites>>,
    pub(super) cards: Option<Box<CardTable>>,
    /// Whether Unicorn's TLB may hold translations that are no longer true.
    pub(super) tlb_stale: bool,
    /// Whether the guest has stored to a page that it can execute.
    pub(super) may_change_code: bool,
    /// The most arena that the stack and heap have dirtied.
    pub(super) peak: u64,
    /// While snapshots are allowed, what each page of the image held before it could be written.
    pub(super) originals: Option<BTreeMap<u64, Vec<u8>>>,
}

impl Memory {
    pub(super) fn new(arena: Lease, isa: Isa) -> Self {
        let stack_top = if isa.word() == 4 { 0x7000_0000 } else { 0x7ffd_7000_0000 };
        let mut memory = Memory {
            arena,
            word: isa.word(),
            ignored_address_bits: isa.abi().ignored_address_bits,
            regions: Vec::new(),
            regions_end: IMPORT_BYTES,
            stack_top,
            stack_fill: 0,
            filled_page: Box::new([0; PAGE as usize]),
            stack_floor: stack_top,
            stack_filled_below: 0,
            stack_written_below: 0,
            heap: 0..0,
            heap_holes: Vec::new(),
            heap_writes: None,
            cards: None,
            tlb_stale: true,
            may_change_code: false,
            peak: 0,
            originals: None,
        };
        memory.set_stack_fill(isa.abi().truncate(0x0bad_57ac_7bad_57a8));
        memory
    }

    /// Maps the zeroed pages that cover `range`. Pages that are mapped already gain `access`.
    pub fn map(&mut self, range: Range<u64>, access: Access) -> Result<()> {
        if range.end > IMAGE_END || (range.start < IMAGE_START && range.end > IMPORT_START) {
            bail!(
                "addresses {range:#x?} are reserved: images lie below {IMAGE_END:#x} and outside {IMPORT_START:#x}..{IMAGE_START:#x}"
            );
        }
        let (mut start, end) = (range.start / PAGE * PAGE, range.end.next_multiple_of(PAGE));
        while start < end {
            let index = self.regions.partition_point(|region| region.pages.end <= start);
            let next = self.regions.get(index).map_or(end, |region| region.pages.start.min(end));
            if next <= start {
                let shared = &self.regions[index];
                let both = Access {
                    write: access.write | shared.access.write,
                    execute: access.execute | shared.access.execute,
                };
                let pages = start..shared.pages.end.min(end);
                start = pages.end;
                self.protect(pages, both);
                continue;
            }
            let offset = self.regions_end;
            if next - start > STACK_OFFSET - offset {
                bail!("the image needs more than the limit of {} MiB", MAX_IMAGE_BYTES >> 20);
            }
            self.regions_end += next - start;
            self.regions.insert(index, Region { pages: start..next, offset, access });
            start = next;
        }
        Ok(())
    }

    /// Changes the guest's access to the mapped pages of the image that cover `range`.
    pub fn protect(&mut self, range: Range<u64>, access: Access) {
        let pages = range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE);
        self.split_region(pages.start);
        self.split_region(pages.end);
        for region in self.regions.iter_mut().filter(|region| pages.contains(&region.pages.start)) {
            region.access = access;
        }
        self.tlb_stale = true;
    }

    fn split_region(&mut self, at: u64) {
        let index = self.regions.partition_point(|region| region.pages.end <= at);
        if let Some(region) = self.regions.get_mut(index).filter(|region| region.pages.start < at) {
            let offset = region.offset + (at - region.pages.start);
            let upper = Region { pages: at..region.pages.end, offset, access: region.access };
            region.pages.end = at;
            self.regions.insert(index + 1, upper);
        }
    }

    fn region(&self, address: u64) -> Option<&Region> {
        let region = self.regions.get(self.regions.partition_point(|r| r.pages.end <= address))?;
        (region.pages.start <= address).then_some(region)
    }

    /// The guest's access to an address of the image.
    pub fn image_access(&self, address: u64) -> Option<Access> {
        self.region(address).map(|region| region.access)
    }

    /// `address` without the bits that loads and stores ignore.
    #[inline]
    pub fn plain(&self, address: u64) -> u64 {
        address & !self.ignored_address_bits
    }

    #[inline]
    pub fn word_size(&self) -> u64 {
        self.word
    }

    /// All addresses that the stack may grow to.
    #[inline]
    pub fn stack(&self) -> Range<u64> {
        self.stack_top - STACK_BYTES..self.stack_top
    }

    /// The lowest address of the stack that has been touched.
    pub fn stack_floor(&self) -> u64 {
        self.stack_floor
    }

    #[inline]
    fn stack_offset(&self, address: u64) -> u64 {
        HEAP_OFFSET - (self.stack_top - address)
    }

    /// Sets what unwritten stack words hold. Call it before the stack is used.
    pub fn set_stack_fill(&mut self, word: u64) {
        self.stack_fill = word;
        fill_words(&mut *self.filled_page, word, self.word);
    }

    /// What unwritten stack words hold.
    #[inline]
    pub fn stack_fill(&self) -> u64 {
        self.stack_fill
    }

    /// Makes the stack readable from `address` up.
    #[inline]
    pub fn grow_stack(&mut self, address: u64) {
        if address < self.stack_floor && self.stack().contains(&address) {
            self.lower_stack_floor(address);
        }
    }

    #[cold]
    fn lower_stack_floor(&mut self, address: u64) {
        let floor = std::mem::replace(&mut self.stack_floor, address / PAGE * PAGE);
        self.fill_stack(self.stack_floor..floor);
        self.peak = self.peak.max(self.stack_top - address);
    }

    #[inline]
    fn fill_stack(&mut self, range: Range<u64>) {
        let bytes = self.arena.bytes_mut(self.stack_offset(range.start)..self.stack_offset(range.end));
        bytes
            .chunks_mut(PAGE as usize)
            .for_each(|page| page.copy_from_slice(&self.filled_page[..page.len()]));
    }

    /// Gives every word below `sp` the fill again, at a cost that does not grow with past use.
    #[inline]
    pub fn spoil_stack_below(&mut self, sp: u64) {
        if sp <= self.stack_floor || sp > self.stack_top {
            return;
        }
        if sp - self.stack_floor > 2 * PAGE {
            self.stack_floor = sp / PAGE * PAGE;
            self.tlb_stale = true;
        }
        let start = std::mem::replace(&mut self.stack_filled_below, sp).clamp(self.stack_floor, sp);
        debug_assert!(!self.has_values_below(start), "a block stores, and its effects leave that out");
        // sp may have been unaligned, and the fill is of whole words.
        self.fill_stack(start & !(self.word - 1)..sp);
    }

    /// The stack may have been written at `address`, or above it.
    #[inline]
    pub(super) fn expect_values_from(&mut self, address: u64) {
        self.stack_filled_below = self.stack_filled_below.min(address);
    }

    /// Whether the code has left anything below `sp` since that was spoilt.
    pub fn has_values_below(&self, sp: u64) -> bool {
        let below = self.bytes(self.stack_floor, sp.saturating_sub(self.stack_floor)).unwrap_or_default();
        below.chunks(PAGE as usize).any(|page| *page != self.filled_page[..page.len()])
    }

    /// Like [`Memory::spoil_stack_below`], but the nearest words that the code has left become zero.
    pub fn zero_values_below(&mut self, sp: u64) {
        self.spoil_stack_below(sp.saturating_sub(PAGE) / PAGE * PAGE);
        let (floor, fill, word) = (self.stack_floor, self.stack_fill, self.word as usize);
        if (floor..=self.stack_top).contains(&sp) {
            let below = self.arena.bytes_mut(self.stack_offset(floor)..self.stack_offset(sp));
            below
                .chunks_exact_mut(word)
                .filter(|bytes| read_word(bytes) != fill)
                .for_each(|bytes| bytes.fill(0));
        }
    }

    /// Whether `bits` are those of an unwritten stack word, or of half of one.
    pub fn is_stack_fill(&self, bits: u64) -> bool {
        let fill = self.stack_fill;
        bits != 0 && [fill, fill >> 32, fill & u64::from(u32::MAX)].contains(&bits)
    }

    /// No stack byte at or above this has been written since [`Memory::forget_stack_writes`].
    #[inline]
    pub fn stack_written_below(&self) -> u64 {
        self.stack_written_below
    }

    /// Starts a new record of written stack pages. It costs a refill of the TLB.
    pub fn forget_stack_writes(&mut self) {
        self.stack_written_below = 0;
        self.tlb_stale = true;
    }

    /// Shows the start of the heap's memory at `pages`, except for `holes`, and nowhere else.
    pub fn place_heap(&mut self, pages: Range<u64>, holes: Vec<Range<u64>>) {
        self.tlb_stale = true;
        self.heap_holes = holes;
        self.heap_writes.iter_mut().for_each(|writes| writes.clear());
        self.heap.start = pages.start;
        self.extend_heap(pages.end);
    }

    /// Moves the heap's end up.
    pub fn extend_heap(&mut self, end: u64) {
        assert!(end - self.heap.start <= HEAP_BYTES);
        self.heap.end = end;
        self.peak = self.peak.max(end - self.heap.start);
    }

    /// The heap's bytes, holes included.
    #[inline]
    pub fn heap_bytes(&mut self) -> &mut [u8] {
        self.arena.bytes_mut(HEAP_OFFSET..HEAP_OFFSET + (self.heap.end - self.heap.start))
    }

    /// Likewise to read, with the address of the first.
    #[inline]
    pub fn heap_contents(&self) -> (u64, &[u8]) {
        (self.heap.start, self.arena.bytes(HEAP_OFFSET..HEAP_OFFSET + (self.heap.end - self.heap.start)))
    }

    /// Where `address` is in the arena, and how many bytes follow it there in one piece.
    #[inline]
    fn locate(&self, address: u64) -> Option<(u64, u64)> {
        let address = self.plain(address);
        if (self.stack_floor..self.stack_top).contains(&address) {
            Some((self.stack_offset(address), self.stack_top - address))
        } else if self.heap.contains(&address) {
            let in_hole = self.heap_holes.iter().any(|hole| hole.contains(&address));
            (!in_hole).then(|| (HEAP_OFFSET + (address - self.heap.start), self.heap.end - address))
        } else if let Some(cards) = self.cards.as_ref().filter(|cards| cards.contains(address)) {
            Some(cards.locate(self.heap.start, address))
        } else {
            let region = self.region(address)?;
            Some((region.offset + (address - region.pages.start), region.pages.end - address))
        }
    }

    /// Most of what a visit reads is on the stack.
    #[inline(always)]
    fn span(&self, address: u64, len: u64) -> Option<Range<u64>> {
        if (self.stack_floor..self.stack_top).contains(&address) && len <= self.stack_top - address {
            return Some(self.stack_offset(address)..self.stack_offset(address) + len);
        }
        self.any_span(address, len)
    }

    #[inline(never)]
    fn any_span(&self, address: u64, len: u64) -> Option<Range<u64>> {
        let (offset, mut available) = self.locate(address)?;
        while available < len {
            let (next, more) = self.locate(address + available)?;
            available = (next == offset + available).then_some(available + more)?;
        }
        Some(offset..offset + len)
    }

    /// Serves a miss in Unicorn's TLB: the arena offset of `address` and the access to grant.
    pub(super) fn translate(&mut self, address: u64, writing: bool) -> Option<(u64, Access)> {
        if self.stack().contains(&address) {
            self.grow_stack(address);
            if writing {
                self.note_stack_write(address + 1);
            }
            // A page becomes writable by its first store, which is how we learn of that store.
            let write = address < self.stack_written_below;
            return Some((self.stack_offset(address), Access { write, execute: false }));
        }
        if (IMPORT_START..IMAGE_START).contains(&address) {
            return Some((address - IMPORT_START, Access::CODE));
        }
        if self.heap.contains(&address) {
            if writing {
                self.note_heap_write(address..address + 1);
            }
            let write = self.heap_writes.as_ref().is_none_or(|writes| writes.is_writable(address));
            return Some((self.locate(address)?.0, Access { write, execute: false }));
        }
        if let Some(cards) = self.cards.as_mut().filter(|cards| cards.contains(address)) {
            let (offset, _) = cards.locate(self.heap.start, address);
            if writing {
                cards.note_write(offset..offset + 1);
            }
            return Some((offset, Access { write: cards.is_writable(offset), execute: false }));
        }
        let mut access = self.image_access(address).unwrap_or(Access::DATA);
        if access.write && self.originals.is_some() {
            self.keep_originals(address..address + 1);
        }
        if access.write && access.execute {
            self.may_change_code |= writing;
            access.write = self.may_change_code;
        }
        Some((self.locate(address)?.0, access))
    }

    /// The guest address of an arena offset.
    pub(super) fn address_of(&self, offset: u64) -> u64 {
        if let Some(cards) = self.cards.as_ref().filter(|_| offset >= CARD_OFFSET) {
            return cards.address_of(self.heap.start, offset);
        }
        if offset >= HEAP_OFFSET {
            return self.heap.start + (offset - HEAP_OFFSET);
        }
        if offset >= STACK_OFFSET {
            return self.stack_top - (HEAP_OFFSET - offset);
        }
        let within = |region: &Region| {
            let address = region.pages.start + offset.checked_sub(region.offset)?;
            region.pages.contains(&address).then_some(address)
        };
        self.regions.iter().find_map(within).unwrap_or(IMPORT_START + offset)
    }

    #[inline]
    fn note_stack_write(&mut self, end: u64) {
        self.stack_written_below = self.stack_written_below.max(end.next_multiple_of(PAGE));
    }

    #[inline(always)]
    pub fn bytes(&self, address: u64, len: u64) -> Option<&[u8]> {
        Some(self.arena.bytes(self.span(address, len)?))
    }

    /// Up to `len` bytes: as many as are mapped in one piece.
    pub fn bytes_up_to(&self, address: u64, len: u64) -> &[u8] {
        let mapped = || self.bytes(address, self.locate(address)?.1);
        self.bytes(address, len).or_else(mapped).unwrap_or_default()
    }

    /// For data. Code goes through `Machine::write_code`, which also drops old translations.
    #[inline]
    pub fn bytes_mut(&mut self, address: u64, len: u64) -> Option<&mut [u8]> {
        let address = self.plain(address);
        self.grow_stack(address);
        let span = self.span(address, len)?;
        if self.stack().contains(&address) {
            self.note_stack_write(address + len);
            self.expect_values_from(address);
        } else if self.heap.contains(&address) {
            self.note_heap_write(address..address + len);
        } else if let Some(cards) = self.cards.as_mut().filter(|cards| cards.contains(address)) {
            cards.note_write(span.clone());
        } else if self.originals.is_some() {
            self.keep_originals(address..address + len);
        }
        Some(self.arena.bytes_mut(span))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        self.bytes_mut(address, bytes.len() as u64)?.copy_from_slice(bytes);
        Some(())
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        if (self.stack_floor..self.stack_top - 8).contains(&address) {
            let eight =
                read_word(self.arena.bytes(self.stack_offset(address)..self.stack_offset(address) + 8));
            return Some(if self.word == 8 { eight } else { u64::from(eight as u32) });
        }
        self.any_word(address)
    }

    #[inline(never)]
    fn any_word(&self, address: u64) -> Option<u64> {
        self.bytes(address, self.word).map(read_word)
    }

    #[inline]
    pub fn set_word(&mut self, address: u64, value: u64) -> Option<()> {
        write_word(self.bytes_mut(address, self.word)?, value);
        Some(())
    }
}

/// The value of 4 or 8 little-endian bytes.
#[inline]
pub fn read_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
    }
}

/// Stores `value` in 4 or 8 little-endian bytes.
#[inline]
pub fn write_word(bytes: &mut [u8], value: u64) {
    match bytes.first_chunk_mut() {
        Some(eight) => *eight = value.to_le_bytes(),
        None => bytes[..4].copy_from_slice(&(value as u32).to_le_bytes()),
    }
}

/// Repeats a word of `width` bytes.
pub fn fill_words(bytes: &mut [u8], word: u64, width: u64) {
    let pattern = if width == 4 { word << 32 | word } else { word }.to_le_bytes();
    let (whole, rest) = bytes.as_chunks_mut();
    whole.fill(pattern);
    rest.copy_from_slice(&pattern[..rest.len()]);
}
