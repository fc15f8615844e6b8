//! Gives every section and segment an address, and copies its bytes into the image.
//!
//! Relocatable objects come first, near the imports: code, room for stubs, constants, data. Linked
//! files follow, then thread-local data. The global offset table is last, so that it can grow.

use std::ops::Range;

use goblin::elf::section_header::{SHF_ALLOC, SHF_TLS, SHT_GROUP, SHT_INIT_ARRAY};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::layout::{IMAGE_END, IMPORT_START, MAX_IMAGE_BYTES, PAGE};
use jitrig_model::image::{Access, Image, Segment};
use jitrig_targets::relocation::{MAX_VENEER_BYTES, thread_data_is_below};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::container::object::{Block, Home, Kind, Object, Section, Symbol};

/// The linker's own name for the start of a file's thread-local block.
pub(super) const MODULE_BASE: &str = "_TLS_MODULE_BASE_";

const MAX_VENEERS: u64 = 1 << 15;
/// Room for the helpers of thread-local data.
const HELPER_BYTES: u64 = 128;
/// Zeroed room for the C library's record of the thread, where a stack protector finds its canary.
const THREAD_RECORD_BYTES: u64 = 2048;
/// The size given to a thread-local variable that no file defines.
const UNDEFINED_THREAD_LOCAL_BYTES: u64 = 1024;

#[derive(Default)]
pub(super) struct Layout<'a> {
    /// In the order of the objects.
    pub files: Vec<Placement>,
    /// Common symbols, and thread-local ones that no file defines.
    pub allocated: Vec<(&'a str, Range<u64>)>,
    pub stubs: Range<u64>,
    pub got: u64,
    pub thread_pointer: u64,
    /// The thread-local block of module 1: the executable's, if there is one.
    pub first_module: u64,
}

pub(super) struct Placement {
    /// `None` for a discarded copy of a COMDAT group; 0 for a section that is not loaded.
    pub sections: Vec<Option<u64>>,
    /// How far a linked file was moved.
    pub bias: u64,
    /// The start of the block that the file's thread-local offsets count from.
    pub module: u64,
}

impl Layout<'_> {
    /// The relocatable objects' `.init_array` sections, those with a priority first.
    pub fn constructors(&self, objects: &[Object]) -> Vec<Range<u64>> {
        let files = objects.iter().zip(&self.files);
        let mut tables: Vec<_> = files
            .filter(|(object, _)| object.kind == Kind::Relocatable)
            .flat_map(|(object, placement)| object.sections.iter().zip(&placement.sections))
            .filter(|(section, _)| section.kind == SHT_INIT_ARRAY && section.has(SHF_ALLOC))
            .filter_map(|(section, &address)| Some((section, address?)))
            .collect();
        let priority = |name: &str| name.strip_prefix(".init_array.")?.parse().ok();
        tables.sort_by_key(|(section, _)| priority(&section.name).unwrap_or(u32::MAX));
        let ranges = tables.into_iter().map(|(section, at)| at..at + section.block.size);
        ranges.collect()
    }
}

impl Placement {
    /// Where this file's own definition is, with the Thumb bit.
    pub fn address_of(&self, object: &Object, symbol: &Symbol) -> Option<u64> {
        let base = match symbol.home {
            Home::Undefined | Home::Common => return None,
            Home::Absolute => 0,
            Home::Section(index) if object.kind == Kind::Relocatable => self.sections[index]?,
            Home::Section(_) if symbol.is_thread_local() => self.module,
            Home::Section(_) => self.bias,
        };
        Some(base.wrapping_add(symbol.value))
    }
}

/// Something that needs an address.
#[derive(Clone, Copy)]
enum Item<'a> {
    Section { file: usize, index: usize },
    Variable(&'a str),
    Module { file: usize },
}

struct Piece<'a> {
    item: Item<'a>,
    block: Block<'a>,
    /// `None` for thread-local data.
    access: Option<Access>,
    file_name: &'a str,
}

pub(super) fn place<'a>(image: &mut Image, objects: &'a [Object<'a>]) -> Result<Layout<'a>> {
    let mut placer = Placer { next: image.free_address(), image, layout: Layout::default() };
    let mut groups = FxHashSet::default();
    for object in objects {
        placer.layout.files.push(Placement {
            sections: kept_sections(object, &mut groups).at(&object.name)?,
            bias: 0,
            module: 0,
        });
    }
    let mut pieces = sections(objects, &placer.layout);
    pieces.extend(variables(objects, placer.image)?);
    let with = |access| pieces.iter().filter(move |piece| piece.access == access);

    placer.segment(with(Some(Access::CODE)), Access::CODE)?;
    placer.pinned(objects)?;
    placer.segment(with(Some(Access::WRITABLE_CODE)), Access::WRITABLE_CODE)?;
    let relocations = objects.iter().flat_map(|object| &object.relocations);
    let veneers: u64 = relocations.map(|table| table.len() as u64).sum();
    let room = veneers.min(MAX_VENEERS) * MAX_VENEER_BYTES + HELPER_BYTES;
    placer.layout.stubs = placer.next..placer.next + room;
    placer.next += room.next_multiple_of(PAGE);
    placer.segment(with(Some(Access::READ_ONLY)), Access::READ_ONLY)?;
    placer.segment(with(Some(Access::DATA)), Access::DATA)?;
    for (file, object) in objects.iter().enumerate() {
        if object.kind != Kind::Relocatable {
            placer.linked_file(file, object).at(&object.name)?;
        }
    }
    placer.thread_data(objects, with(None))?;
    placer.layout.got = placer.next;
    Ok(placer.layout)
}

/// Of COMDAT groups with one signature, only the first is kept.
fn kept_sections<'a>(
    object: &'a Object<'a>,
    signatures: &mut FxHashSet<&'a str>,
) -> Result<Vec<Option<u64>>> {
    const GRP_COMDAT: u32 = 1;
    let mut kept = vec![Some(0); object.sections.len()];
    for group in object.sections.iter().filter(|s| s.kind == SHT_GROUP) {
        let Some(signature) = object.symbols.get(group.info) else {
            bail!("section {}: symbol {} does not exist", &*group.name, group.info);
        };
        let words = group.block.bytes.as_chunks().0;
        let mut words = words.iter().map(|&word| u32::from_le_bytes(word));
        if words.next() != Some(GRP_COMDAT) || signatures.insert(object.name_of(signature)) {
            continue;
        }
        for member in words {
            match kept.get_mut(member as usize) {
                Some(section) => *section = None,
                None => bail!("section {}: member {member} does not exist", &*group.name),
            }
        }
    }
    Ok(kept)
}

fn sections<'a>(objects: &'a [Object<'a>], layout: &Layout) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    for (file, object) in objects.iter().enumerate() {
        for (index, section) in object.sections.iter().enumerate() {
            let is_kept = layout.files[file].sections[index].is_some();
            if object.kind == Kind::Relocatable
                && section.has(SHF_ALLOC)
                && is_kept
                && !object.is_pinned(section)
            {
                let piece = Piece {
                    item: Item::Section { file, index },
                    block: section.block,
                    access: (!section.has(SHF_TLS)).then_some(section.access()),
                    file_name: &object.name,
                };
                // Sections that `__start_NAME` can name stay together; zeroes go last.
                let custom = Some(&*section.name).filter(|name| !name.starts_with('.'));
                let is_zero = section.block.size > section.block.bytes.len() as u64;
                pieces.push(((is_zero, custom), piece));
            }
        }
    }
    pieces.sort_by_key(|(order, _)| *order);
    pieces.into_iter().map(|(_, piece)| piece).collect()
}

/// Common symbols, each at its largest size, and thread-local symbols that nothing defines.
fn variables<'a>(objects: &'a [Object<'a>], image: &Image) -> Result<Vec<Piece<'a>>> {
    let globals = objects.iter().flat_map(Object::globals);
    let defined_thread_locals: FxHashSet<_> = globals
        .filter(|symbol| symbol.is_thread_local() && symbol.home != Home::Undefined)
        .map(|symbol| &*symbol.name)
        .collect();
    let is_missing = |name| {
        name != MODULE_BASE && !defined_thread_locals.contains(name) && image.symbols.named(name).is_none()
    };
    let mut pieces: Vec<Piece> = Vec::new();
    let mut indices = FxHashMap::default();
    for object in objects {
        for symbol in object.globals() {
            let (size, alignment) = match symbol.home {
                Home::Common => (symbol.size, symbol.value),
                Home::Undefined if symbol.is_thread_local() && is_missing(&*symbol.name) => {
                    (UNDEFINED_THREAD_LOCAL_BYTES, 16)
                }
                _ => continue,
            };
            let place = format_args!("{}: symbol `{}`", object.name, &*symbol.name);
            let block = Block::new(0, size, alignment, &[]).at(place)?;
            let index = *indices.entry(&*symbol.name).or_insert(pieces.len());
            match pieces.get_mut(index) {
                Some(Piece { block: known, .. }) => {
                    known.size = known.size.max(block.size);
                    known.alignment = known.alignment.max(block.alignment);
                }
                None => pieces.push(Piece {
                    item: Item::Variable(&symbol.name),
                    block,
                    access: (!symbol.is_thread_local()).then_some(Access::DATA),
                    file_name: &object.name,
                }),
            }
        }
    }
    Ok(pieces)
}

struct Placer<'a, 'i> {
    image: &'i mut Image,
    layout: Layout<'a>,
    /// The first free page.
    next: u64,
}

impl<'a> Placer<'a, '_> {
    fn segment<'p>(&mut self, pieces: impl Iterator<Item = &'p Piece<'a>>, access: Access) -> Result<()>
    where
        'a: 'p,
    {
        let mut segment = Segment::new(self.next, Vec::new(), access);
        for piece in pieces {
            let address = segment.range().end.next_multiple_of(piece.block.alignment);
            self.put(&mut segment, address, piece)?;
        }
        self.add(segment);
        Ok(())
    }

    /// Each file's pinned sections, at the distances that they have there. They run as code does.
    fn pinned(&mut self, objects: &'a [Object<'a>]) -> Result<()> {
        let mut segment = Segment::new(self.next, Vec::new(), Access::CODE);
        for (file, object) in objects.iter().enumerate().filter(|(_, object)| !object.is_linked()) {
            let sections =
                || object.sections.iter().enumerate().filter(|(_, section)| object.is_pinned(section));
            let alignment = sections().map(|(_, section)| section.block.alignment).fold(1, u64::max);
            let base = segment.range().end.next_multiple_of(alignment);
            for (index, &Section { block, .. }) in sections() {
                let piece = Piece {
                    item: Item::Section { file, index },
                    block,
                    access: None,
                    file_name: &object.name,
                };
                self.put(&mut segment, base + block.address, &piece)?;
            }
        }
        self.add(segment);
        Ok(())
    }

    fn put(&mut self, segment: &mut Segment, address: u64, piece: &Piece<'a>) -> Result<()> {
        let Block { size, bytes, .. } = piece.block;
        self.check_room(segment.address..address + size).at(piece.file_name)?;
        segment.size = segment.size.max(address + size - segment.address);
        if !bytes.is_empty() {
            let start = (address - segment.address) as usize;
            let stored = segment.bytes.len().max(start + bytes.len());
            segment.bytes.resize(stored, 0);
            segment.bytes[start..][..bytes.len()].copy_from_slice(bytes);
        }
        match piece.item {
            Item::Section { file, index } => self.layout.files[file].sections[index] = Some(address),
            Item::Variable(name) => self.layout.allocated.push((name, address..address + size)),
            Item::Module { file } => self.layout.files[file].module = address,
        }
        Ok(())
    }

    fn check_room(&self, range: Range<u64>) -> Result<()> {
        let taken: u64 = self.image.segments.iter().map(|segment| segment.size).sum();
        if taken + (range.end - range.start) > MAX_IMAGE_BYTES {
            let limit = MAX_IMAGE_BYTES >> 20;
            bail!("code and data take more than the limit of {limit} MiB");
        }
        if range.end > IMAGE_END {
            bail!("it needs addresses up to {:#x}, but the limit is {IMAGE_END:#x}", range.end);
        }
        Ok(())
    }

    fn add(&mut self, segment: Segment) {
        if segment.size > 0 {
            self.next = self.next.max(segment.range().end.next_multiple_of(PAGE));
            self.image.segments.push(segment);
        }
    }

    fn linked_file(&mut self, file: usize, object: &Object) -> Result<()> {
        let alignment = object.loads.iter().map(|(block, _)| block.alignment);
        let bias = match object.kind {
            Kind::Executable { movable: false } => 0,
            _ => self.next.next_multiple_of(alignment.fold(PAGE, u64::max)),
        };
        for &(block, access) in &object.loads {
            let range = bias + block.address..bias + block.address + block.size;
            self.check_room(range.clone())?;
            let reserved = [0..PAGE, IMPORT_START..self.layout.stubs.end];
            let taken = self.image.segments.iter().map(Segment::range);
            if (taken.chain(reserved)).any(|other| other.start < range.end && range.start < other.end) {
                bail!(
                    "its segment at {:#x} overlaps memory that is in use; link it with -pie",
                    block.address
                );
            }
            self.add(Segment { address: range.start, size: block.size, bytes: block.bytes.to_vec(), access });
        }
        let loaded = |section: &crate::container::object::Section| match section.has(SHF_ALLOC) {
            true => Some(bias + section.block.address),
            false => Some(0),
        };
        self.layout.files[file].bias = bias;
        self.layout.files[file].sections = object.sections.iter().map(loaded).collect();
        Ok(())
    }

    /// An executable's block has a fixed distance from the thread pointer; the rest can be anywhere.
    fn thread_data<'p>(
        &mut self,
        objects: &'a [Object<'a>],
        pieces: impl Iterator<Item = &'p Piece<'a>>,
    ) -> Result<()>
    where
        'a: 'p,
    {
        let module = |(file, object): (usize, &'a Object)| {
            let piece = Piece {
                item: Item::Module { file },
                block: object.thread_data?,
                access: None,
                file_name: &object.name,
            };
            Some((object.kind, piece))
        };
        let mut modules: Vec<_> = objects.iter().enumerate().filter_map(module).collect();
        let main = modules.iter().position(|(kind, _)| *kind != Kind::Shared);
        let main = main.map(|index| modules.remove(index).1);

        let mut segment = Segment::new(self.next, Vec::new(), Access::DATA);
        self.layout.thread_pointer = match (self.image.thread_pointer, &main) {
            (Some(_), Some(main)) => bail!(
                "{}: an executable with thread-local data cannot be added to other code",
                main.file_name
            ),
            (Some(pointer), None) => pointer,
            (None, _) => self.thread_record(&mut segment, main.as_ref())?,
        };
        let rest = segment.range().end;
        if main.is_none() {
            self.layout.first_module = rest;
        }
        for (placement, object) in self.layout.files.iter_mut().zip(objects) {
            if object.thread_data.is_none() {
                placement.module = rest;
            }
        }
        let mut append = |piece: &Piece<'a>| {
            let address = segment.range().end.next_multiple_of(piece.block.alignment);
            self.put(&mut segment, address, piece)
        };
        pieces.into_iter().try_for_each(&mut append)?;
        modules.iter().try_for_each(|(_, piece)| append(piece))?;
        self.image.thread_pointer = Some(self.layout.thread_pointer);
        self.add(segment);
        Ok(())
    }

    /// Lays out the thread's record and the executable's block, and returns the thread pointer.
    fn thread_record(&mut self, segment: &mut Segment, main: Option<&Piece<'a>>) -> Result<u64> {
        let word = self.image.isa.word();
        let (size, alignment) = main.map_or((0, 1), |main| (main.block.size, main.block.alignment));
        let padded = size.next_multiple_of(alignment);
        let is_below = thread_data_is_below(self.image.isa);
        let room_below = if is_below { padded } else { THREAD_RECORD_BYTES };
        let pointer = (segment.address + room_below).next_multiple_of(alignment.max(64));
        self.layout.first_module = match is_below {
            true => pointer - padded,
            false => pointer + (2 * word).next_multiple_of(alignment),
        };
        if let Some(main) = main {
            self.put(segment, self.layout.first_module, main)?;
        }
        let offset = pointer - segment.address;
        segment.size = segment.size.max(offset + 2 * word);
        if is_below {
            // Such code finds the thread pointer by loading the word that it points to.
            segment.bytes.resize(offset as usize, 0);
            segment.bytes.extend(pointer.to_le_bytes());
            segment.size = offset + THREAD_RECORD_BYTES;
        }
        Ok(pointer)
    }
}
