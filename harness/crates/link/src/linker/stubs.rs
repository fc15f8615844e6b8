//! What the linker makes itself: veneers, helper functions and the global offset table.

use jitrig_model::error::{Result, bail};
use jitrig_model::image::layout::IMAGE_END;
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind};
use jitrig_targets::Isa;
use jitrig_targets::relocation::{self, ThreadHelper};
use rustc_hash::FxHashMap;

use super::place::Layout;

pub(super) struct Stubs {
    isa: Isa,
    code: Segment,
    code_limit: u64,
    code_addresses: FxHashMap<Vec<u8>, u64>,
    symbols: Vec<Symbol>,
    got: Segment,
    got_addresses: FxHashMap<Vec<u64>, u64>,
}

impl Stubs {
    pub fn new(isa: Isa, layout: &Layout) -> Self {
        Stubs {
            isa,
            code: Segment::new(layout.stubs.start, Vec::new(), Access::CODE),
            code_limit: layout.stubs.end,
            code_addresses: FxHashMap::default(),
            symbols: Vec::new(),
            got: Segment::new(layout.got, Vec::new(), Access::READ_ONLY),
            got_addresses: FxHashMap::default(),
        }
    }

    /// The address, with the Thumb bit, of code that jumps to `target`.
    pub fn veneer(&mut self, name: &str, thumb: bool, target: u64) -> Result<u64> {
        let code = relocation::veneer(self.isa, thumb, target);
        self.function(format!("{name}@veneer"), thumb, code)
    }

    pub fn thread_helper(&mut self, name: &str, helper: ThreadHelper) -> Result<u64> {
        match helper.code(self.isa) {
            Some(code) => self.function(name.to_owned(), false, code),
            None => bail!("{} has no `{name}`", self.isa),
        }
    }

    fn function(&mut self, name: String, thumb: bool, code: Vec<u8>) -> Result<u64> {
        if let Some(&known) = self.code_addresses.get(&code) {
            return Ok(known);
        }
        let symbol = Symbol {
            name,
            address: self.code.range().end,
            size: code.len() as u64,
            kind: SymbolKind::Function { thumb },
        };
        let entry = symbol.entry().bits();
        self.code.size += symbol.size.next_multiple_of(8);
        if self.code.range().end > self.code_limit {
            bail!("there is no room for another veneer");
        }
        self.code.bytes.extend(&code);
        self.code.bytes.resize(self.code.size as usize, 0);
        self.code_addresses.insert(code, entry);
        self.symbols.push(symbol);
        Ok(entry)
    }

    /// The address of an entry in the global offset table that holds these words.
    pub fn slot(&mut self, words: Vec<u64>) -> Result<u64> {
        if let Some(&known) = self.got_addresses.get(&words) {
            return Ok(known);
        }
        let address = self.got.range().end;
        for word in &words {
            (self.got.bytes).extend(&word.to_le_bytes()[..self.isa.word() as usize]);
        }
        self.got.size = self.got.bytes.len() as u64;
        if self.got.range().end > IMAGE_END {
            bail!("there is no room for the global offset table");
        }
        self.got_addresses.insert(words, address);
        Ok(address)
    }

    pub fn add_to(self, image: &mut Image) {
        let segments = [self.code, self.got].into_iter();
        image.segments.extend(segments.filter(|s| s.size > 0));
        for symbol in self.symbols {
            image.symbols.add(symbol);
        }
    }
}
