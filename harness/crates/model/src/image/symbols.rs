//! Names for addresses.

use std::collections::BTreeMap;

use jitrig_targets::CodeAddress;
use rustc_hash::FxHashMap;

use crate::error::{Result, bail};
use crate::{number, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    /// Without the Thumb bit.
    pub address: u64,
    pub size: u64,
    pub kind: SymbolKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// Findings count their offsets from one of these.
    Function {
        thumb: bool,
    },
    Label,
    Data,
    Import,
}

impl SymbolKind {
    pub const FUNCTION: SymbolKind = SymbolKind::Function { thumb: false };
}

impl Symbol {
    /// The address to call.
    pub fn entry(&self) -> CodeAddress {
        CodeAddress::with_mode(self.address, self.kind == SymbolKind::Function { thumb: true })
    }
}

/// Where two symbols share a name, or two functions an address, the first one added wins.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    all: Vec<Symbol>,
    by_name: FxHashMap<String, usize>,
    functions: BTreeMap<u64, usize>,
}

impl Symbols {
    pub fn add(&mut self, symbol: Symbol) {
        let index = self.all.len();
        self.by_name.entry(symbol.name.clone()).or_insert(index);
        if matches!(symbol.kind, SymbolKind::Function { .. } | SymbolKind::Import) {
            self.functions.entry(symbol.address).or_insert(index);
        }
        self.all.push(symbol);
    }

    pub fn extend(&mut self, symbols: impl ExactSizeIterator<Item = Symbol>) {
        self.all.reserve(symbols.len());
        self.by_name.reserve(symbols.len());
        symbols.for_each(|symbol| self.add(symbol));
    }

    /// The functions and imports, in address order.
    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.functions.values().map(|&index| &self.all[index])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Symbol> {
        self.all.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Symbol> {
        self.by_name.get(name).map(|&index| &self.all[index])
    }

    /// Like [`Symbols::named`], with an error that names the nearest known symbol.
    pub fn require(&self, name: &str) -> Result<&Symbol> {
        match self.named(name) {
            Some(symbol) => Ok(symbol),
            None => {
                let known = self.iter().map(|symbol| symbol.name.as_str());
                bail!("there is no label or symbol `{name}`{}", text::suggestion(name, known))
            }
        }
    }

    /// The address of `label`, `label+N` or `label-N`.
    pub fn place(&self, place: &str) -> Result<u64> {
        let place = place.trim();
        let split = place.rfind(['+', '-']).filter(|_| self.named(place).is_none());
        let (name, offset) = place.split_at(split.unwrap_or(place.len()));
        let offset = if offset.is_empty() { 0 } else { number::parse(&offset.replace(' ', ""))? };
        Ok(self.require(name.trim())?.address.wrapping_add_signed(offset))
    }

    /// The function or import that holds the byte at `address`.
    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let (_, &index) = self.functions.range(..=address).next_back()?;
        Some(&self.all[index]).filter(|function| address - function.address < function.size)
    }

    /// `address`, in the encoding of the function that holds it.
    pub fn code_at(&self, address: u64) -> CodeAddress {
        self.function_at(address).map_or(CodeAddress::plain(address), |function| function.entry().at(address))
    }

    /// The address of the first function that starts above `address`.
    pub fn function_after(&self, address: u64) -> Option<u64> {
        let mut later = self.functions.range(address.checked_add(1)?..);
        later.next().map(|(&start, _)| start)
    }

    /// The function whose call returns to `address`, which may be just past its end.
    pub fn function_returning_to(&self, address: u64) -> Option<&Symbol> {
        self.function_at(address.wrapping_sub(1)).or_else(|| self.function_at(address))
    }

    /// `function+0xN`, or the bare address outside every function.
    pub fn describe(&self, address: u64) -> String {
        match self.function_at(address) {
            Some(function) if function.address == address => function.name.clone(),
            Some(function) => format!("{}+{:#x}", function.name, address - function.address),
            None => format!("{address:#x}"),
        }
    }
}
