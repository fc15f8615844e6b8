//! The heap: one run of pages that objects fill in order, and that every move takes elsewhere.

use std::ops::Range;

use jitrig_model::barrier::Cards;
use jitrig_model::error::{Result, bail};
use jitrig_model::image::layout::PAGE;
use jitrig_model::reference::{Compression, Tagging};
use jitrig_targets::Isa;
use rustc_hash::FxHashSet;

use crate::machine::{HEAP_BYTES, Memory, fill_words, read_word};
use crate::runtime::Field;

const ALIGNMENT: u64 = 16;
/// Where the code marks cards, objects get cards of their own while the heap is this small, so that a
/// mark for one does not cover its neighbour.
const SPARSE_BYTES: u64 = 4 << 20;
const MAX_OBJECTS: usize = 8 << 20;
/// Bytes of heap for each entry of the index.
const CARD: u64 = 64;
/// Unmapped addresses between the heap's old pages and its new ones.
const GUARD: u64 = 4 * PAGE;
/// How far outside the heap a word still counts as pointing to it. Old pages are farther off.
const BIAS: u64 = GUARD - PAGE;
/// What lies between objects, so that a stray load gets neither zero nor a neighbour's value.
const GAP_FILL: u64 = 0x0bad_6a95_7bad_6a94;

#[derive(Clone, Copy, Debug)]
pub struct Object {
    /// Its first byte, header included.
    pub address: u64,
    /// What the runtime gave when it allocated the object.
    pub layout: u64,
    pub size: u32,
    /// Its place in the order of allocation, from 1. It stays through moves.
    pub id: u32,
}

impl Object {
    /// What a field holds, if all of it is inside the object.
    #[inline]
    pub fn bits(&self, memory: &Memory, field: Field) -> Option<u64> {
        let (offset, size) = (field.offset(), field.size(memory.word_size()));
        let fits = offset.saturating_add(size) <= self.size.into();
        fits.then(|| memory.bytes(self.address + offset, size).map(read_word))?
    }

    /// Its bytes, among those that [`Memory::heap_contents`] gives.
    #[inline]
    pub fn bytes_in<'m>(&self, (start, heap): (u64, &'m [u8])) -> &'m [u8] {
        &heap[(self.address - start) as usize..][..self.size as usize]
    }

    #[inline]
    pub fn offsets(&self) -> Range<u64> {
        0..self.size.into()
    }

    /// The offsets of the words that have a byte in `range`.
    pub fn offsets_touching(&self, range: &Range<u64>, memory: &Memory) -> Range<u64> {
        let start = range.start.saturating_sub(self.address + memory.word_size() - 1);
        start..range.end.saturating_sub(self.address).min(self.size.into())
    }
}

/// What a word in a root or a field is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordKind {
    /// Null, an immediate, or a pointer to data that never moves.
    Unmoving,
    /// A reference to the object at this index.
    Object(usize),
    /// A pointer into the object at this index, where a reference must point at its start.
    Interior(usize),
    /// An address that objects have left, or a poisoned one.
    Stale,
    Garbage,
}

#[derive(Clone)]
pub struct Heap {
    pub tagging: Tagging,
    word: u64,
    ignored_address_bits: u64,
    /// The bits that are part of the address whatever the tag. They rule most words out at once.
    address_bits: u64,
    /// The addresses that the heap travels through. The oldest are reused only at the end.
    ring: Range<u64>,
    /// Poison adds this, which leads from the ring to a mirror of it that is never mapped.
    mirror: u64,
    /// The alignment of objects in a small heap.
    sparse_alignment: u64,
    /// The part that is filled.
    used: Range<u64>,
    /// In address order.
    pub objects: Vec<Object>,
    /// For each card, how many objects start below it.
    cards: Vec<u32>,
    allocations: u32,
    pub allocated_bytes: u64,
    pub overflowed: bool,
    moves: u64,
    /// Derived pointers that moves have changed and that look nothing like heap addresses.
    pub far_pointers: FxHashSet<u64>,
}

impl Heap {
    pub fn new(isa: Isa, tagging: Tagging, cards: Option<Cards>, memory: &mut Memory) -> Self {
        // Far from the round numbers that programs compute with, and within a NaN's payload.
        let (start, size, mirror): (u64, u64, u64) = (0x8a35_0000, 3 * HEAP_BYTES, 1 << 30);
        let (start, size, mirror) = match (isa.word(), tagging.compression) {
            (4, _) => (start, size, mirror),
            // Compressed, the ring and its mirror lie where they would with 32-bit words.
            (_, Some(Compression { base, shift })) => {
                (base + (start << shift), size << shift, mirror << shift)
            }
            // Code may use just the low half of an address, so poison changes both.
            _ => (0x2a00_8a35_0000, 1 << 40, 1 << 42 | mirror),
        };
        memory.place_heap(start..start, Vec::new());
        let ignored_address_bits = isa.abi().ignored_address_bits;
        Heap {
            address_bits: tagging.references.iter().fold(!ignored_address_bits, |bits, tag| bits & !tag.mask),
            tagging,
            word: isa.word(),
            ignored_address_bits,
            ring: start..start + size,
            mirror,
            sparse_alignment: cards.map_or(ALIGNMENT, |cards| (1 << cards.shift).clamp(ALIGNMENT, PAGE)),
            used: start..start,
            objects: Vec::new(),
            cards: Vec::new(),
            allocations: 0,
            allocated_bytes: 0,
            overflowed: false,
            moves: 0,
            far_pointers: FxHashSet::default(),
        }
    }

    /// Starts a heap that is still empty at an address that differs in each of its low bytes.
    pub fn shift(&mut self, memory: &mut Memory) {
        let start = self.ring.start + 0x123 * PAGE;
        self.used = start..start + 0x130;
        memory.place_heap(start..start + PAGE, Vec::new());
        self.fill_gaps(memory.heap_bytes());
    }

    /// The end of the part that is filled.
    #[inline]
    pub fn end(&self) -> u64 {
        self.used.end
    }

    /// Whether a move is needed to make room, given the bytes `allocated` since the last.
    #[inline]
    pub fn is_nearly_full(&self, allocated: u64) -> bool {
        self.used_bytes() > HEAP_BYTES / 4 * 3 && allocated > HEAP_BYTES / 64
            || self.objects.len() > MAX_OBJECTS / 8 * 7 && allocated > HEAP_BYTES / 256
    }

    /// The objects that have a byte in `range`.
    pub fn objects_in(&self, range: &Range<u64>) -> impl Iterator<Item = &Object> {
        let card = (range.start.saturating_sub(self.used.start) / CARD) as usize;
        let below = self.cards.get(card).map_or(self.objects.len(), |&below| below as usize);
        let nearby = self.objects[below.saturating_sub(1)..].iter();
        (nearby.skip_while(|object| object.address + u64::from(object.size) <= range.start))
            .take_while(|object| object.address < range.end)
    }

    /// The address in `word`, or `None` for an immediate.
    #[inline]
    pub fn address(&self, word: u64) -> Option<u64> {
        Some(self.tagging.address(word)? & !self.ignored_address_bits)
    }

    /// The address in a word, tagged or not.
    #[inline]
    fn untagged(&self, word: u64) -> u64 {
        self.tagging.address(word).unwrap_or(word) & !self.ignored_address_bits
    }

    /// How many times every object has moved.
    #[inline]
    pub fn moves(&self) -> u64 {
        self.moves
    }

    /// The id of the newest object.
    pub fn allocations(&self) -> u32 {
        self.allocations
    }

    #[inline]
    pub fn used_bytes(&self) -> u64 {
        self.used.end - self.used.start
    }

    /// Zeroed objects that touch each other, each a size and a layout. Gives the first one's address.
    pub fn allocate(&mut self, memory: &mut Memory, objects: &[(u64, u64)]) -> Result<u64> {
        let size = objects.iter().fold(0, |sum: u64, (size, _)| sum.saturating_add(*size));
        if size.saturating_add(self.used_bytes()) > HEAP_BYTES - 3 * PAGE || self.objects.len() >= MAX_OBJECTS
        {
            self.overflowed = true;
            bail!(
                "allocating {size} bytes takes the heap past its limit of {} MiB and {MAX_OBJECTS} objects",
                HEAP_BYTES >> 20
            );
        }
        let mapped = self.used.end.next_multiple_of(PAGE);
        let start = self.aligned(self.used.start..self.used.end);
        self.used.end = start + stride(size);
        if self.used.end > mapped {
            memory.extend_heap(self.used.end.next_multiple_of(PAGE));
            self.fill_gaps(&mut memory.heap_bytes()[(mapped - self.used.start) as usize..]);
        }
        let offset = (start - self.used.start) as usize;
        memory.heap_bytes()[offset..offset + size as usize].fill(0);
        let mut address = start;
        for &(size, layout) in objects {
            self.allocations = self.allocations.wrapping_add(1);
            self.index(address, self.objects.len());
            self.objects.push(Object { address, layout, size: size as u32, id: self.allocations });
            address += size;
        }
        self.allocated_bytes += size;
        Ok(start)
    }

    /// Where the next object goes in a heap that fills `used`.
    #[inline]
    pub fn aligned(&self, used: Range<u64>) -> u64 {
        let alignment = if used.end - used.start < SPARSE_BYTES { self.sparse_alignment } else { ALIGNMENT };
        (used.end + alignment - 1) & !(alignment - 1)
    }

    /// Notes where the object with this index starts, which is above all that have been noted.
    #[inline]
    fn index(&mut self, address: u64, index: usize) {
        let cards = ((address - self.used.start) / CARD + 1) as usize;
        if cards > self.cards.len() {
            self.cards.resize(cards, index as u32);
        }
    }

    pub fn fill_gaps(&self, bytes: &mut [u8]) {
        fill_words(bytes, GAP_FILL >> (64 - 8 * self.word), self.word);
    }

    /// Where the next move puts the heap.
    pub fn next_start(&self) -> u64 {
        let start = self.used.end.next_multiple_of(PAGE) + GUARD;
        if start + HEAP_BYTES > self.ring.end { self.ring.start } else { start }
    }

    /// Exchanges its objects for `objects`, which are in address order inside `used`.
    pub fn replace(&mut self, used: Range<u64>, objects: &mut Vec<Object>) {
        self.used = used;
        self.moves += 1;
        self.cards.clear();
        objects.iter().enumerate().for_each(|(index, object)| self.index(object.address, index));
        std::mem::swap(&mut self.objects, objects);
    }

    /// The index of the object that `address` points into or just past.
    #[inline(always)]
    pub fn containing(&self, address: u64) -> Option<usize> {
        if !self.used.contains(&address) {
            return None;
        }
        let card = ((address - self.used.start) / CARD) as usize;
        let mut above = self.cards.get(card).map_or(self.objects.len(), |&below| below as usize);
        while self.objects.get(above).is_some_and(|object| object.address <= address) {
            above += 1;
        }
        let index = above.checked_sub(1)?;
        let object = &self.objects[index];
        (address - object.address <= object.size.into()).then_some(index)
    }

    /// Whether `word` is a plain reference to the object at `index`, if there is one.
    #[inline(always)]
    pub fn refers_to(&self, word: u64, index: usize) -> bool {
        let header = self.tagging.header;
        let object = self.objects.get(index).filter(|object| header < object.size.into());
        object.is_some_and(|object| self.address(word) == Some(object.address + header))
    }

    /// The index of the object that a word points into, tagged or not.
    #[inline]
    pub fn target(&self, word: u64) -> Option<usize> {
        self.containing(self.untagged(word))
    }

    /// The object that a word points into, tagged or not.
    pub fn object(&self, word: u64) -> Option<&Object> {
        self.target(word).map(|index| &self.objects[index])
    }

    /// That object, and how far the word is from a plain reference to it.
    pub fn object_and_offset(&self, word: u64) -> Option<(&Object, i64)> {
        let object = self.object(word)?;
        let address = self.untagged(word);
        Some((object, address.wrapping_sub(object.address + self.tagging.header) as i64))
    }

    /// Whether a word, tagged or not, points into the heap as it is now, or a little outside it as
    /// a biased pointer may.
    #[inline]
    pub fn is_current(&self, word: u64) -> bool {
        self.lies_in(word, self.used.start - BIAS..self.used.end + BIAS)
    }

    /// Whether a word, tagged or not, points to these addresses, which start on a page.
    #[inline]
    fn lies_in(&self, word: u64, addresses: Range<u64>) -> bool {
        addresses.contains(&(word & self.address_bits)) && addresses.contains(&self.untagged(word))
    }

    /// Whether a word, tagged or not, points to where the heap is, was or is mirrored.
    #[inline]
    pub fn is_heap_like(&self, word: u64) -> bool {
        let (start, end) = (self.ring.start - BIAS, self.ring.end + BIAS);
        (start..end + self.mirror).contains(&(word & self.address_bits))
            && (self.lies_in(word, start..end) || self.lies_in(word, start + self.mirror..end + self.mirror))
    }

    #[inline]
    pub fn poisoned(&self, word: u64) -> u64 {
        word.wrapping_add(self.mirror)
    }

    #[inline(always)]
    pub fn classify(&self, memory: &Memory, word: u64) -> WordKind {
        let Some(address) = self.address(word).filter(|&address| address != 0) else {
            return WordKind::Unmoving;
        };
        if let Some(index) = self.containing(address) {
            let at_start = address == self.objects[index].address + self.tagging.header;
            return if at_start || self.tagging.interior {
                WordKind::Object(index)
            } else {
                WordKind::Interior(index)
            };
        }
        self.classify_stray(memory, word, address)
    }

    /// A word whose address is in no object.
    #[inline(never)]
    fn classify_stray(&self, memory: &Memory, word: u64, address: u64) -> WordKind {
        if self.used.contains(&address) || word == memory.stack_fill() {
            WordKind::Garbage
        } else if self.is_heap_like(word) {
            WordKind::Stale
        } else if self.tagging.outside_heap
            || !self.tagging.heap_only && memory.image_access(address).is_some()
        {
            WordKind::Unmoving
        } else {
            WordKind::Garbage
        }
    }
}

/// Compressed references.
impl Heap {
    /// The reference in the low half of `bits`, if that points into the heap as it is now.
    #[inline]
    pub fn current_narrow(&self, bits: u64) -> Option<u64> {
        Some(self.tagging.compression?.widen(bits)).filter(|&word| self.is_current(word))
    }

    /// Whether a word is heap-like in either form.
    #[inline]
    pub fn may_move(&self, word: u64) -> bool {
        self.is_heap_like(word)
            || self.tagging.compression.is_some_and(|compression| self.is_heap_like(compression.widen(word)))
    }

    /// What the low half of `bits` is, as a compressed reference.
    pub fn classify_narrow(&self, memory: &Memory, bits: u64) -> WordKind {
        let word = self.widen(bits);
        match self.classify(memory, word) {
            // Only objects can be compressed.
            WordKind::Unmoving if self.address(word).is_some_and(|address| address != 0) => WordKind::Garbage,
            WordKind::Stale if self.with_low_half(bits).is_some() => WordKind::Garbage,
            value => value,
        }
    }

    #[inline(always)]
    pub fn classify_field(&self, memory: &Memory, field: Field, bits: u64) -> WordKind {
        match field {
            Field::Narrow(_) => self.classify_narrow(memory, bits),
            _ => self.classify(memory, bits),
        }
    }

    /// The object that is pointed into by a full reference with this low half.
    pub fn with_low_half(&self, bits: u64) -> Option<&Object> {
        let low = u64::from(bits as u32);
        [self.used.start, self.used.end].into_iter().find_map(|near| self.object(near >> 32 << 32 | low))
    }

    #[inline]
    pub fn widen(&self, bits: u64) -> u64 {
        self.tagging.compression.map_or(bits, |compression| compression.widen(bits))
    }

    #[inline]
    pub fn compress(&self, word: u64) -> u64 {
        self.tagging.compression.map_or(word, |compression| compression.compress(word))
    }
}

/// The room for an object. There is always a gap, so a pointer just past it is not its neighbour's.
#[inline]
pub fn stride(size: u64) -> u64 {
    (size + ALIGNMENT) & !(ALIGNMENT - 1)
}
