//! An ELF file that holds only an image's names and frames, which gdb fetches as the program's executable.

use goblin::elf::header::ET_EXEC;
use goblin::elf::section_header::{
    SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_NOBITS, SHT_PROGBITS, SHT_STRTAB, SHT_SYMTAB,
};
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC, STT_NOTYPE, STT_OBJECT};
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_targets::gdb;

use super::call_frames::{self, HARNESS};

/// Sections by index, after the null one. Names are offsets into `SECTION_NAMES`.
const TEXT: u16 = 1;
const DATA: u16 = 2;
const STRINGS: u16 = 5;
const SECTION_NAMES: &[u8] = b"\0.text\0.data\0.symtab\0.strtab\0.debug_frame\0";

struct Writer {
    bytes: Vec<u8>,
    word: usize,
}

impl Writer {
    /// Each value with its size in bytes.
    fn put(&mut self, fields: &[(u64, usize)]) {
        for &(value, size) in fields {
            self.bytes.extend(&value.to_le_bytes()[..size]);
        }
    }

    fn symbol(&mut self, name: usize, symbol: &Symbol) {
        let (kind, section) = match symbol.kind {
            SymbolKind::Function { .. } | SymbolKind::Import => (STT_FUNC, TEXT),
            SymbolKind::Label => (STT_NOTYPE, TEXT),
            SymbolKind::Data => (STT_OBJECT, DATA),
        };
        let place = [(symbol.entry().bits(), self.word), (symbol.size, self.word)];
        let class = [((STB_GLOBAL << 4 | kind).into(), 2), (section.into(), 2)];
        self.put(&[(name as u64, 4)]);
        self.put(&if self.word == 4 { [place, class] } else { [class, place] }.concat());
    }
}

pub(super) fn write(image: &Image) -> Vec<u8> {
    let isa = image.isa;
    let harness = Symbol {
        name: "jitrig".into(),
        address: HARNESS.start,
        size: HARNESS.end - HARNESS.start,
        kind: SymbolKind::FUNCTION,
    };
    let symbols: Vec<&Symbol> = image.symbols.iter().chain([&harness]).collect();
    let frames = call_frames::write(image);
    let word = isa.word() as usize;
    let (header_size, section_size, symbol_size) = (40 + 3 * word, 16 + 6 * word, 8 + 2 * word);
    let mut table = Writer { bytes: vec![0; symbol_size], word };
    let mut strings = SECTION_NAMES.to_vec();
    for symbol in &symbols {
        table.symbol(strings.len(), symbol);
        strings.extend(symbol.name.bytes().chain([0]));
    }
    let span = |is_data: bool| {
        let some = || symbols.iter().filter(|symbol| (symbol.kind == SymbolKind::Data) == is_data);
        let start = some().map(|symbol| symbol.address).min().unwrap_or(0);
        let end = some().map(|symbol| symbol.address.saturating_add(symbol.size.max(1))).max();
        (start, end.unwrap_or(0) - start)
    };

    let (machine, flags) = gdb::describe(isa).elf;
    let sections = usize::from(STRINGS) + 1;
    let mut file = Writer { bytes: b"\x7fELF".to_vec(), word };
    // The class, little-endian, version 1 and padding.
    file.put(&[(word as u64 / 4, 1), (1, 1), (1, 2), (0, 8)]);
    file.put(&[(ET_EXEC.into(), 2), (machine.into(), 2), (1, 4)]);
    // No entry and no program headers.
    file.put(&[(0, word), (0, word), (header_size as u64, word), (flags.into(), 4)]);
    file.put(&[header_size, 0, 0, section_size, sections, STRINGS.into()].map(|n| (n as u64, 2)));

    let table_at = header_size + sections * section_size;
    let strings_at = table_at + table.bytes.len();
    for (name, kind, flags, (address, size), offset) in [
        (0, 0, 0, (0, 0), 0),
        (1, SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, span(false), 0),
        (7, SHT_NOBITS, SHF_ALLOC | SHF_WRITE, span(true), 0),
        (13, SHT_SYMTAB, 0, (0, table.bytes.len() as u64), table_at),
        (29, SHT_PROGBITS, 0, (0, frames.len() as u64), strings_at + strings.len()),
        (21, SHT_STRTAB, 0, (0, strings.len() as u64), strings_at),
    ] {
        file.put(&[(name, 4), (kind.into(), 4), (flags.into(), word)]);
        file.put(&[(address, word), (offset as u64, word), (size, word)]);
        // A symbol table names its strings, its first global symbol and the size of an entry.
        let is_table = u64::from(kind == SHT_SYMTAB);
        file.put(&[
            (is_table * u64::from(STRINGS), 4),
            (is_table, 4),
            (0, word),
            (is_table * symbol_size as u64, word),
        ]);
    }
    [file.bytes, table.bytes, strings, frames].concat()
}
