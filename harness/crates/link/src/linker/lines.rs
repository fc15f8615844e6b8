//! An object's DWARF line table, and the directories that its file names start from.

use std::collections::BTreeMap;

use gimli::{Abbreviations, Reader, Relocate, RelocateReader, UnitHeader};
use gimli::{AttributeValue, DebugAbbrev, DebugInfo, DebugStr, EndianSlice, LittleEndian};
use jitrig_model::dwarf_lines::{self, LineTable, MAX_PATH_BYTES};

use super::Table;
use crate::container::Object;
use crate::container::object::Kind;

pub(super) fn table(object: &Object, tables: &[Table]) -> Option<LineTable> {
    let named = |name| tables.iter().find(|table| table.name == name);
    let program = named(dwarf_lines::SECTION)?;
    let strings = named(dwarf_lines::STRINGS_SECTION).map_or(&[][..], |table| &table.bytes);
    let (directories, word) = (directories(object).unwrap_or_default(), object.isa.word() as u8);
    Some(LineTable::new(program.bytes.to_vec(), strings.to_vec(), directories, word, program.bias))
}

/// What relocations add to `.debug_info`, sorted by place. It is large and hardly read, so it is not linked.
#[derive(Clone, Copy, Debug)]
struct Addends<'a>(&'a [(u64, u64)]);

impl Relocate for Addends<'_> {
    fn relocate_address(&self, _: usize, value: u64) -> gimli::Result<u64> {
        Ok(value)
    }

    fn relocate_offset(&self, place: usize, value: usize) -> gimli::Result<usize> {
        let index = self.0.binary_search_by_key(&(place as u64), |&(place, _)| place);
        Ok(value.wrapping_add(index.map_or(0, |index| self.0[index].1 as usize)))
    }
}

/// Where each unit before DWARF 5 was compiled, by the offset of its line program.
fn directories(object: &Object) -> Option<BTreeMap<usize, String>> {
    let index_of = |name| object.sections.iter().position(|section| section.name == name);
    let bytes_of = |name| index_of(name).map_or(&[][..], |index| object.sections[index].block.bytes);
    let info = index_of(".debug_info")?;
    let mut addends = Vec::new();
    for table in
        object.relocations.iter().filter(|table| object.kind == Kind::Relocatable && table.target == info)
    {
        addends.extend(table.iter().ok()?.map(|entry| {
            let symbol = object.symbols.get(entry.r_sym).map_or(0, |symbol| symbol.value);
            (entry.r_offset, symbol.wrapping_add_signed(entry.r_addend.unwrap_or(0)))
        }));
    }
    addends.sort_unstable();

    let info = EndianSlice::new(object.sections[info].block.bytes, LittleEndian);
    let mut headers = DebugInfo::from(RelocateReader::new(info, Addends(&addends))).units();
    let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
    while let Ok(Some(unit)) = headers.next() {
        if unit.version() < 5 {
            units.entry(unit.debug_abbrev_offset().0).or_default().push(unit);
        }
    }
    let (mut tables, strings) = (bytes_of(".debug_abbrev"), bytes_of(".debug_str"));
    let mut directories = BTreeMap::new();
    // From the end, so that no table of abbreviations can run on into one that has been read.
    for (&offset, units) in units.iter().rev() {
        if let Ok(table) =
            DebugAbbrev::new(tables, LittleEndian).abbreviations(gimli::DebugAbbrevOffset(offset))
        {
            directories.extend(units.iter().filter_map(|unit| directory(unit, &table, strings)));
        }
        tables = &tables[..offset.min(tables.len())];
    }
    Some(directories)
}

fn directory(
    unit: &UnitHeader<impl Reader<Offset = usize>>,
    abbreviations: &Abbreviations,
    strings: &[u8],
) -> Option<(usize, String)> {
    let mut entries = unit.entries(abbreviations);
    let (_, root) = entries.next_dfs().ok()??;
    let AttributeValue::DebugLineRef(program) = root.attr_value(gimli::DW_AT_stmt_list).ok()?? else {
        return None;
    };
    let name = match root.attr_value(gimli::DW_AT_comp_dir).ok()?? {
        AttributeValue::String(name) => name.to_string_lossy().ok()?.into_owned(),
        AttributeValue::DebugStrRef(offset) => {
            let near = &strings[..offset.0.saturating_add(MAX_PATH_BYTES).min(strings.len())];
            DebugStr::new(near, LittleEndian).get_str(offset).ok()?.to_string_lossy().into_owned()
        }
        _ => return None,
    };
    (name.len() <= MAX_PATH_BYTES).then_some((program.0, name))
}
