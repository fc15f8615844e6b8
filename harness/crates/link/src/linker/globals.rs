//! Decides which file's definition each global name means.

use std::collections::hash_map::Entry;

use goblin::elf::section_header::SHF_ALLOC;
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC};
use jitrig_model::error::{Result, bail};
use rustc_hash::FxHashMap;

use super::place::{Layout, Placement};
use crate::container::object::{Kind, Object, Symbol};

#[derive(Clone, Copy, Default)]
pub(super) struct Definition {
    /// With the Thumb bit.
    pub address: u64,
    pub size: u64,
    /// The start of its block, if it is thread-local.
    pub module: u64,
    /// Whether the address's low bit tells A32 from Thumb.
    pub has_mode: bool,
}

pub(super) struct Globals<'a> {
    by_name: FxHashMap<&'a str, (Strength, &'a str, Definition)>,
    /// From `__start_NAME` to `__stop_NAME`.
    section_bounds: FxHashMap<&'a str, (u64, u64)>,
}

/// A stronger definition replaces a weaker one; among equals the first stays.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Shared,
    Executable,
    Weak,
    Common,
    Strong,
}

impl Definition {
    /// `None` also for an `ifunc`, which becomes an import because no resolver is run.
    pub fn of(object: &Object, placement: &Placement, symbol: &Symbol) -> Option<Self> {
        let address = placement.address_of(object, symbol)?;
        (symbol.kind != STT_GNU_IFUNC).then_some(Definition {
            address,
            size: symbol.size,
            module: placement.module,
            has_mode: symbol.kind == STT_FUNC,
        })
    }
}

impl Globals<'_> {
    pub fn get(&self, name: &str) -> Option<Definition> {
        if let Some(&(_, _, definition)) = self.by_name.get(name) {
            return Some(definition);
        }
        let address = match name.strip_prefix("__start_") {
            Some(section) => self.section_bounds.get(section)?.0,
            None => self.section_bounds.get(name.strip_prefix("__stop_")?)?.1,
        };
        Some(Definition { address, ..Definition::default() })
    }
}

pub(super) fn resolve<'a>(objects: &'a [Object<'a>], layout: &Layout<'a>) -> Result<Globals<'a>> {
    let mut by_name = FxHashMap::default();
    by_name.reserve(objects.iter().map(|object| object.globals().count()).sum());
    let mut section_bounds = FxHashMap::default();
    for (name, range) in &layout.allocated {
        let definition = Definition {
            address: range.start,
            size: range.end - range.start,
            module: layout.first_module,
            has_mode: false,
        };
        by_name.insert(*name, (Strength::Common, "", definition));
    }
    for (object, placement) in objects.iter().zip(&layout.files) {
        for symbol in object.globals() {
            let Some(definition) = Definition::of(object, placement, symbol) else {
                continue;
            };
            let strength = match object.kind {
                Kind::Shared => Strength::Shared,
                Kind::Executable { .. } => Strength::Executable,
                Kind::Relocatable if symbol.binding == STB_GLOBAL => Strength::Strong,
                Kind::Relocatable => Strength::Weak,
            };
            let new = (strength, object.name.as_str(), definition);
            match by_name.entry(&*symbol.name) {
                Entry::Vacant(entry) => drop(entry.insert(new)),
                Entry::Occupied(mut entry) if entry.get().0 < strength => drop(entry.insert(new)),
                Entry::Occupied(entry) if strength == Strength::Strong => bail!(
                    "{}: `{}` is also defined in {}; files given together are linked as one program",
                    object.name,
                    &*symbol.name,
                    entry.get().1
                ),
                Entry::Occupied(_) => {}
            }
        }
        for (section, &address) in object.sections.iter().zip(&placement.sections) {
            if let Some(start) = address.filter(|_| section.has(SHF_ALLOC)) {
                let bounds = section_bounds.entry(&*section.name).or_insert((start, start));
                *bounds = (bounds.0.min(start), bounds.1.max(start + section.block.size));
            }
        }
    }
    Ok(Globals { by_name, section_bounds })
}
