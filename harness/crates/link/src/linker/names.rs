//! Gives the image its symbols, and so its functions and their extents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR};
use goblin::elf::sym::{STT_FILE, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_SECTION};
use jitrig_model::image::{Image, Module, Symbol, SymbolKind};
use jitrig_targets::CodeAddress;

use super::globals::Globals;
use super::place::{Layout, Placement};
use crate::container::object::{self, Home, Object};

/// Where names clash, the definition that the link chose wins, then other globals, then locals.
pub(super) fn add(image: &mut Image, objects: &[Object], layout: &Layout, globals: &Globals) {
    let (mut ranked, mut ends) = (Vec::new(), Vec::new());
    for (object, placement) in objects.iter().zip(&layout.files) {
        let (name, is_library) = (Arc::<str>::from(&*object.name), object.name.ends_with(')'));
        for (section, &start) in object.sections.iter().zip(&placement.sections) {
            if let Some(start) = start.filter(|_| section.has(SHF_EXECINSTR) && section.block.size > 0) {
                let code = start..start.saturating_add(section.block.size);
                image.modules.push(Module { name: name.clone(), code, is_library });
            }
        }
        let symbols = symbols_of(object, placement);
        ranked.reserve(symbols.len());
        for (source, symbol) in symbols {
            if is_function(&symbol) && source.size > 0 {
                ends.push(symbol.address + symbol.size);
            }
            let chosen = globals.get(&source.name).map(|chosen| chosen.address);
            let is_chosen = chosen == placement.address_of(object, source);
            ranked.push(((source.is_local(), !is_chosen), symbol));
        }
    }
    for (name, range) in &layout.allocated {
        let is_chosen = globals.get(name).is_some_and(|d| d.address == range.start);
        let symbol = Symbol {
            name: (*name).to_owned(),
            address: range.start,
            size: range.end - range.start,
            kind: SymbolKind::Data,
        };
        ranked.push(((false, !is_chosen), symbol));
    }
    Arc::make_mut(&mut image.function_ends).extend(ends);
    image.modules.sort_by_key(|module| module.code.start);
    ranked.sort_by_key(|(rank, _)| *rank);
    image.symbols.extend(ranked.into_iter().map(|(_, symbol)| symbol));
}

/// Assembly often leaves out `.type` and `.size`. Outside every sized function, a global label or
/// an unsized function is a function that runs up to the next one.
fn symbols_of<'a>(object: &'a Object, placement: &Placement) -> Vec<(&'a object::Symbol<'a>, Symbol)> {
    let table = match object.symbols.is_empty() {
        true => &object.dynamic_symbols,
        false => &object.symbols,
    };
    let mut all = Vec::with_capacity(table.len());
    let mut sized = Vec::new();
    let mut unsized_functions = Vec::new();
    for source in table.iter().filter(|symbol| is_named(symbol)) {
        let (Home::Section(index), Some(value)) = (source.home, placement.address_of(object, source)) else {
            continue;
        };
        let section = &object.sections[index];
        if !section.has(SHF_ALLOC) {
            continue;
        }
        let start = placement.sections[index].unwrap_or_default();
        let is_code = section.has(SHF_EXECINSTR) && matches!(source.kind, STT_FUNC | STT_NOTYPE);
        let entry = if is_code { CodeAddress::new(object.isa, value) } else { CodeAddress::plain(value) };
        let address = entry.address();
        let room = match address.checked_sub(start) {
            Some(offset) => section.block.size.saturating_sub(offset),
            None => 0,
        };
        let function = SymbolKind::Function { thumb: entry.is_thumb() };
        let kind = match source.kind {
            _ if !is_code => SymbolKind::Data,
            STT_FUNC if source.size > 0 && room > 0 => {
                sized.push((address, address + source.size.min(room)));
                function
            }
            _ => {
                if room > 0 && (source.kind == STT_FUNC || !source.is_local()) {
                    unsized_functions.push((all.len(), function, address + room));
                }
                SymbolKind::Label
            }
        };
        let symbol = Symbol { name: source.name.to_string(), address, size: source.size.min(room), kind };
        all.push((source, symbol));
    }

    let sized = BTreeMap::from_iter(sized);
    unsized_functions.retain(|&(index, ..)| {
        let address = all[index].1.address;
        let before = sized.range(..=address).next_back();
        before.is_none_or(|(_, &end)| end <= address)
    });
    let starts = unsized_functions.iter().map(|&(n, ..)| all[n].1.address);
    let starts: BTreeSet<_> = starts.chain(sized.into_keys()).collect();
    for (index, kind, section_end) in unsized_functions {
        let symbol = &mut all[index].1;
        let next = starts.range(symbol.address + 1..).next();
        symbol.size = next.map_or(section_end, |&next| next.min(section_end)) - symbol.address;
        symbol.kind = kind;
    }
    all
}

/// Leaves out assemblers' private labels and ARM's mapping symbols.
fn is_named(symbol: &object::Symbol) -> bool {
    !(symbol.name.is_empty()
        || matches!(symbol.kind, STT_SECTION | STT_FILE | STT_GNU_IFUNC)
        || symbol.is_mapping()
        || symbol.is_local() && symbol.name.starts_with(".L"))
}

/// Names the functions that only tables know of, as in a stripped file.
pub(super) fn add_anonymous_functions(image: &mut Image, mut starts: Vec<u64>) {
    starts.sort_unstable();
    starts.retain(|&start| image.symbols.function_at(start).is_none());
    if starts.is_empty() {
        return;
    }
    let functions = image.symbols.iter().filter(|s| is_function(s));
    let named = functions.map(|function| function.address);
    let boundaries: BTreeSet<_> = named.chain(starts.iter().copied()).collect();
    for start in BTreeSet::from_iter(starts) {
        let Some(segment) = image.segment_at(start) else {
            continue;
        };
        let next = boundaries.range(start + 1..).next().copied();
        let end = segment.range().end.min(next.unwrap_or(u64::MAX));
        image.symbols.add(Symbol {
            name: format!("sub_{start:x}"),
            address: start,
            size: end - start,
            kind: SymbolKind::FUNCTION,
        });
    }
}

pub(super) fn is_function(symbol: &Symbol) -> bool {
    matches!(symbol.kind, SymbolKind::Function { .. })
}
