//! Applies static and dynamic relocations.

use std::borrow::Cow;
use std::fmt;

use goblin::elf::Reloc;
use goblin::elf::reloc::r_to_str;
use goblin::elf::section_header::{SHF_ALLOC, SHF_COMPRESSED, SHF_EXECINSTR};
use goblin::elf::sym::STT_GNU_IFUNC;
use jitrig_model::dwarf_lines;
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{Image, SymbolKind};
use jitrig_targets::CodeAddress;
use jitrig_targets::relocation::{Origin, Relocation, Slot, Target, ThreadHelper, Unfit, elf_machine};
use rustc_hash::FxHashMap;

use super::defects::Unapplied;
use super::globals::{Definition, Globals};
use super::landing_pads::COMPACT_UNWIND;
use super::place::{Layout, MODULE_BASE};
use super::stubs::Stubs;
use crate::container::elf::RELR_TYPES;
use crate::container::object::{Home, Kind, Object, Section, Symbol, UNTRANSLATED};

const CANARY: u64 = 0xff0a_0d00;

/// The sections that describe a file's code, whichever compiler made it.
const TABLES: &[&str] =
    &[".eh_frame", ".debug_frame", COMPACT_UNWIND, dwarf_lines::SECTION, dwarf_lines::STRINGS_SECTION];

/// One of those sections, or one that holds maps, relocated.
pub struct Table<'a> {
    pub name: &'a str,
    pub address: u64,
    pub bytes: Cow<'a, [u8]>,
    /// What to add to the absolute addresses in it, which no relocation has moved.
    pub bias: u64,
}

pub(super) struct Linker<'a, 'i> {
    image: &'i mut Image,
    objects: &'a [Object<'a>],
    layout: &'i Layout<'a>,
    globals: &'i Globals<'a>,
    supplied: &'i [&'i str],
    map_sections: &'i [&'i str],
    stubs: Stubs,
    /// The relocated bytes of tables that are not loaded, by file and section.
    unloaded: FxHashMap<(usize, usize), Vec<u8>>,
    /// The names of `ifunc`s, by the address of their resolver.
    indirect_functions: FxHashMap<u64, &'a str>,
    /// Variables for an executable to copy once their shared objects are relocated.
    copies: Vec<(u64, &'a str)>,
    unapplied: Vec<Unapplied>,
}

/// The error is for a relocation that is well formed, but unsupported or unable to hold its value.
type Applied = Result<()>;

/// One relocation, and what it refers to.
struct Site<'a> {
    file: usize,
    relocation: Relocation,
    address: u64,
    addend: i64,
    symbol: Option<&'a Symbol<'a>>,
    /// A table describes its own file's copy of a function, even if another file's is used.
    in_table: bool,
}

impl<'a, 'i> Linker<'a, 'i> {
    pub fn new(
        image: &'i mut Image,
        objects: &'a [Object<'a>],
        layout: &'i Layout<'a>,
        globals: &'i Globals<'a>,
        supplied: &'i [&'i str],
        map_sections: &'i [&'i str],
    ) -> Self {
        let mut indirect_functions = FxHashMap::default();
        for (object, placement) in objects.iter().zip(&layout.files) {
            let symbols = object.symbols.iter().chain(&object.dynamic_symbols);
            for symbol in symbols.filter(|symbol| symbol.kind == STT_GNU_IFUNC) {
                let resolver = placement.address_of(object, symbol).unwrap_or_default();
                let name = indirect_functions.entry(resolver).or_insert(&*symbol.name);
                if symbol.name.len() < name.len() {
                    *name = &*symbol.name;
                }
            }
        }
        Linker {
            stubs: Stubs::new(image.isa, layout),
            image,
            objects,
            layout,
            globals,
            supplied,
            map_sections,
            unloaded: FxHashMap::default(),
            indirect_functions,
            copies: Vec::new(),
            unapplied: Vec::new(),
        }
    }

    pub fn relocate_all(&mut self) -> Result<()> {
        for (file, object) in self.objects.iter().enumerate() {
            match object.kind {
                Kind::Relocatable => self.relocate_sections(file),
                _ => self.relocate_dynamically(file),
            }
            .at(&object.name)?;
        }
        Ok(())
    }

    fn is_table(&self, section: &Section) -> bool {
        (TABLES.contains(&&*section.name) || self.map_sections.contains(&&*section.name))
            && !section.has(SHF_COMPRESSED)
    }

    pub fn tables(&mut self, file: usize) -> Vec<Table<'a>> {
        let placement = &self.layout.files[file];
        let mut tables = Vec::new();
        for (index, section) in self.objects[file].sections.iter().enumerate() {
            let Some(address) = placement.sections[index] else {
                continue;
            };
            if !self.is_table(section) {
                continue;
            }
            let stored = section.block.bytes;
            let loaded = (self.image.bytes_from(address)).and_then(|rest| rest.get(..stored.len()));
            let (bytes, bias) = match (loaded, self.unloaded.remove(&(file, index))) {
                (Some(loaded), _) if section.has(SHF_ALLOC) => (loaded.to_vec().into(), 0),
                (_, Some(relocated)) => (relocated.into(), 0),
                _ => (stored.into(), placement.bias),
            };
            tables.push(Table { name: &section.name, address, bytes, bias });
        }
        tables
    }

    pub fn finish(mut self) -> Result<Vec<Unapplied>> {
        let files = self.objects.iter().zip(&self.layout.files);
        let mut shared = FxHashMap::default();
        for (object, placement) in files.filter(|(object, _)| object.kind == Kind::Shared) {
            for symbol in &object.dynamic_symbols {
                if let Some(definition) = Definition::of(object, placement, symbol) {
                    shared.entry(&*symbol.name).or_insert(definition);
                }
            }
        }
        for (address, name) in std::mem::take(&mut self.copies) {
            if let Some(source) = shared.get(name) {
                let stored = self.image.bytes_from(source.address).unwrap_or_default();
                let bytes = stored[..stored.len().min(source.size as usize)].to_vec();
                let place = self.memory(address, bytes.len());
                (place.at(format_args!("the copy of `{name}`"))?).copy_from_slice(&bytes);
            }
        }
        self.stubs.add_to(self.image);
        Ok(self.unapplied)
    }

    fn relocate_sections(&mut self, file: usize) -> Result<()> {
        let object = &self.objects[file];
        for table in &object.relocations {
            let holder = &object.sections[table.holder].name;
            let Some(section) = object.sections.get(table.target) else {
                bail!("{holder}: section {} does not exist", table.target);
            };
            let in_table = self.is_table(section);
            let is_loaded = section.has(SHF_ALLOC);
            let start = self.layout.files[file].sections[table.target];
            let Some(start) = start.filter(|_| is_loaded || in_table) else {
                continue;
            };
            let mut bytes = section.block.bytes.to_vec();
            for entry in table.iter().at(holder)? {
                let place = bytes.get_mut(entry.r_offset as usize..).unwrap_or_default();
                let address = start.wrapping_add(entry.r_offset);
                let at = format_args!("{}+{:#x}", section.name, entry.r_offset);
                match self.apply(file, &entry, &object.symbols, place, address, in_table).at(at)?.at(at) {
                    // The entry then describes no code, so frames are worked out without it.
                    Err(_) if TABLES.contains(&&*section.name) => {}
                    Err(error) if section.has(SHF_EXECINSTR) => {
                        self.unapplied.push(Unapplied {
                            file,
                            address,
                            error: Error::new(format_args!("{}: {error}", object.name)),
                        });
                    }
                    applied => applied?,
                }
            }
            if !is_loaded {
                self.unloaded.insert((file, table.target), bytes);
            } else if !bytes.is_empty() {
                self.memory(start, bytes.len())?.copy_from_slice(&bytes);
            }
        }
        Ok(())
    }

    fn relocate_dynamically(&mut self, file: usize) -> Result<()> {
        let object = &self.objects[file];
        let bias = self.layout.files[file].bias;
        let word = object.isa.word() as usize;
        for section in object.sections.iter().filter(|section| RELR_TYPES.contains(&section.kind)) {
            self.add_bias(section.block.bytes, bias).at(&section.name)?;
        }
        let tables = object.relocations.iter().map(|table| (&object.sections[table.holder], table));
        let loaded = tables.filter(|(holder, _)| holder.has(SHF_ALLOC));
        let loaded: Vec<_> =
            loaded.map(|(holder, table)| table.iter().at(&holder.name)).collect::<Result<_>>()?;
        let mut place = Vec::new();
        for entry in loaded.into_iter().flatten() {
            let address = bias.wrapping_add(entry.r_offset);
            let mut apply = || {
                let size = match Relocation::of(object.isa, entry.r_type) {
                    Some(known) if known.target == Target::Descriptor => 2 * word,
                    known => known.map_or(0, Relocation::size),
                };
                self.memory(address, size)?[..].clone_into(&mut place);
                self.apply(file, &entry, &object.dynamic_symbols, &mut place, address, false)??;
                self.memory(address, size).map(|old| old.copy_from_slice(&place))
            };
            apply().at(format_args!("address {:#x}", entry.r_offset))?;
        }
        let Some(template) = object.thread_data.filter(|block| !block.bytes.is_empty()) else {
            return Ok(());
        };
        // Thread-local variables may start out as pointers.
        let relocated = self.memory(bias + template.address, template.bytes.len())?.to_vec();
        let block = self.memory(self.layout.files[file].module, relocated.len())?;
        block.copy_from_slice(&relocated);
        Ok(())
    }

    /// In a RELR table an even entry is an address, and an odd one a bitmap of the following words.
    fn add_bias(&mut self, table: &[u8], bias: u64) -> Result<()> {
        let word = self.image.isa.word();
        let read = |bytes: &[u8]| bytes.iter().rfold(0, |all, &b| all << 8 | u64::from(b));
        let mut next = 0;
        for entry in table.chunks_exact(word as usize).map(read) {
            let (bitmap, span) = if entry & 1 == 0 {
                next = bias.wrapping_add(entry);
                (1, 1)
            } else {
                (entry >> 1, 8 * word - 1)
            };
            for bit in (0..span).filter(|bit| bitmap >> bit & 1 == 1) {
                let place = self.memory(next.wrapping_add(bit * word), word as usize)?;
                let moved = read(place).wrapping_add(bias).to_le_bytes();
                place.copy_from_slice(&moved[..word as usize]);
            }
            next = next.wrapping_add(span * word);
        }
        Ok(())
    }

    fn memory(&mut self, address: u64, size: usize) -> Result<&mut [u8]> {
        if size == 0 {
            return Ok(&mut []);
        }
        let end = address.saturating_add(size as u64);
        let mut segments = self.image.segments.iter_mut();
        let Some(segment) = segments.find(|s| s.address <= address && end <= s.range().end) else {
            bail!("a relocation lies outside every segment");
        };
        let start = (address - segment.address) as usize;
        let stored = segment.bytes.len().max(start + size);
        segment.bytes.resize(stored, 0);
        Ok(&mut segment.bytes[start..][..size])
    }

    fn apply(
        &mut self,
        file: usize,
        entry: &Reloc,
        symbols: &'a [Symbol<'a>],
        place: &mut [u8],
        address: u64,
        in_table: bool,
    ) -> Result<Applied> {
        let object = &self.objects[file];
        if let Some(kind) = entry.r_type.checked_sub(UNTRANSLATED) {
            return Ok(Err(Error::new(format_args!("unsupported relocation (type {kind})"))));
        }
        let type_name = fmt::from_fn(|out| {
            write!(out, "R_{}", r_to_str(entry.r_type, elf_machine(object.isa)).trim_start_matches("R_"))
        });
        let Some(relocation) = Relocation::of(object.isa, entry.r_type) else {
            return Ok(Err(Error::new(format_args!(
                "unsupported relocation {type_name} (type {})",
                entry.r_type
            ))));
        };
        let symbol = symbols.get(entry.r_sym).filter(|_| entry.r_sym != 0);
        if symbol.is_none() && entry.r_sym != 0 {
            bail!("relocation {type_name}: symbol {} does not exist", entry.r_sym);
        }
        let mut store = || {
            let implicit = relocation.implicit_addend(place).map_err(Error::new)?;
            let site = Site {
                file,
                relocation,
                address,
                addend: entry.r_addend.unwrap_or(implicit),
                symbol,
                in_table,
            };
            self.store(&site, place)
        };
        let name = symbol.map_or("", |symbol| object.name_of(symbol));
        let what = format_args!("relocation {type_name} against `{name}`");
        Ok(store().at(what)?.at(what))
    }

    fn store(&mut self, site: &Site<'a>, place: &mut [u8]) -> Result<Applied> {
        let relocation = site.relocation;
        if relocation.target == Target::Nothing {
            return Ok(Ok(()));
        }
        let definition = self.definition(site)?;
        if relocation.branch().is_some() {
            return self.store_branch(site, definition, place);
        }
        let offset = |address: u64| address.wrapping_add_signed(site.addend);
        let bias = self.layout.files[site.file].bias;
        let target = match relocation.target {
            Target::Nothing | Target::Symbol => offset(definition.address),
            Target::Address if definition.has_mode => {
                offset(CodeAddress::new(self.image.isa, definition.address).address())
            }
            Target::Address => offset(definition.address),
            Target::Size => offset(definition.size),
            Target::Got => offset(self.layout.got),
            Target::Bias => offset(bias),
            Target::Module => self.module_number(definition),
            Target::Slot(slot) => offset(self.slot(slot, definition, 0)?),
            Target::SlotWithAddend(slot) => self.slot(slot, definition, site.addend)?,
            Target::Resolved => match self.indirect_functions.get(&offset(bias)) {
                Some(name) => self.image.import(name)?,
                None => self.image.import(&format!("ifunc_{:x}", site.addend))?,
            },
            Target::Descriptor => {
                let words = self.slot_words(Slot::Descriptor, definition, site.addend)?;
                for (bytes, word) in place.chunks_mut(relocation.size()).zip(words) {
                    (relocation.store(bytes, site.address, word as i64)).map_err(Error::new)?;
                }
                return Ok(Ok(()));
            }
            Target::Copy => {
                self.copies.extend(site.symbol.map(|s| (site.address, &*s.name)));
                return Ok(Ok(()));
            }
        };
        let page = |address: u64| address & !(PAGE - 1);
        let value = match relocation.origin {
            Origin::Zero => target,
            Origin::Place => target.wrapping_sub(site.address),
            Origin::Page => page(target).wrapping_sub(page(site.address)),
            Origin::Got => target.wrapping_sub(self.layout.got),
            Origin::GotPage => target.wrapping_sub(page(self.layout.got)),
            Origin::Thread => target.wrapping_sub(self.layout.thread_pointer),
            Origin::Module => target.wrapping_sub(definition.module),
        };
        Ok(relocation.store(place, site.address, value as i64).map_err(Error::new))
    }

    /// A branch goes through a veneer if it cannot reach its target or switch to its mode.
    fn store_branch(&mut self, site: &Site, to: Definition, place: &mut [u8]) -> Result<Applied> {
        let Some(branch) = site.relocation.branch() else {
            return Ok(Ok(()));
        };
        let offset = site.addend.wrapping_add(branch.pc_ahead);
        let target = match to.address {
            // The ABI makes a branch to an undefined weak name do nothing.
            0 if !to.has_mode => site.address + site.relocation.size() as u64,
            address => address.wrapping_add_signed(offset),
        };
        let target = target | u64::from(branch.thumb && !to.has_mode);
        let mut aim = |target: u64| {
            let distance = target.wrapping_sub(site.address) as i64;
            (site.relocation).store(place, site.address, distance.wrapping_sub(branch.pc_ahead))
        };
        let aimed = match aim(target) {
            Err(Unfit::OutOfReach | Unfit::WrongMode) => {
                let name = site.symbol.map_or("", |symbol| &*symbol.name);
                aim(self.stubs.veneer(name, branch.thumb, target)?)
            }
            done => done,
        };
        Ok(aimed.map_err(Error::new))
    }

    fn definition(&mut self, site: &Site) -> Result<Definition> {
        let (object, placement) = (&self.objects[site.file], &self.layout.files[site.file]);
        let module = placement.module;
        let at = |address, has_mode| Definition { address, size: 0, module, has_mode };
        let Some(symbol) = site.symbol else {
            let is_thread_local = site.relocation.target == Target::Descriptor
                || matches!(site.relocation.origin, Origin::Thread | Origin::Module);
            return Ok(at(if is_thread_local { module } else { 0 }, false));
        };
        let is_own = symbol.is_local() || site.in_table && symbol.home != Home::Undefined;
        if is_own && symbol.kind != STT_GNU_IFUNC && symbol.home != Home::Undefined {
            return Ok(Definition::of(object, placement, symbol).unwrap_or(at(0, false)));
        }
        if let Some(definition) = self.globals.get(&symbol.name) {
            return Ok(definition);
        }
        let mut helper = |helper| self.stubs.thread_helper(&symbol.name, helper);
        Ok(match &*symbol.name {
            "_GLOBAL_OFFSET_TABLE_" => at(self.layout.got, false),
            MODULE_BASE => at(module, false),
            "__aeabi_read_tp" => at(helper(ThreadHelper::ReadPointer)?, true),
            "__tls_get_addr" => {
                let base = self.layout.first_module as u32 - 1;
                at(helper(ThreadHelper::GetAddress { base })?, true)
            }
            // A stack protector only needs its canary to stay the same.
            "__stack_chk_guard" => at(self.stubs.slot(vec![CANARY])?, false),
            name if let Some(known) = self.image.symbols.named(name) => {
                Definition { size: known.size, ..at(known.entry().bits(), known.kind != SymbolKind::Data) }
            }
            name if symbol.is_weak() && !self.supplied.contains(&name) => at(0, false),
            name => at(self.image.import(name)?, true),
        })
    }

    /// A module's number is its distance from the first, plus one. So `__tls_get_addr` only adds,
    /// and an executable's is 1, as its linker assumed.
    fn module_number(&self, definition: Definition) -> u64 {
        (definition.module.wrapping_sub(self.layout.first_module)).wrapping_add(1)
    }

    fn slot(&mut self, slot: Slot, definition: Definition, addend: i64) -> Result<u64> {
        let words = self.slot_words(slot, definition, addend)?;
        self.stubs.slot(words)
    }

    fn slot_words(&mut self, slot: Slot, definition: Definition, addend: i64) -> Result<Vec<u64>> {
        let address = definition.address.wrapping_add_signed(addend);
        let from_thread = address.wrapping_sub(self.layout.thread_pointer);
        let module = self.module_number(definition);
        Ok(match slot {
            Slot::Address => vec![address],
            Slot::ThreadOffset => vec![from_thread],
            Slot::ModuleAndOffset => vec![module, address.wrapping_sub(definition.module)],
            Slot::Module => vec![module, 0],
            Slot::Descriptor => {
                let helper = ThreadHelper::Descriptor;
                vec![self.stubs.thread_helper("_dl_tlsdesc_return", helper)?, from_thread]
            }
        })
    }
}
