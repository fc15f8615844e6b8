//! An image's functions as instructions and source lines.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_targets::{Instruction, ItState, decode_or_data};

use super::layout::PAGE;
use super::{Image, Symbol, SymbolKind};
use crate::source::SourceLine;

impl Image {
    /// The initial bytes of a function, up to the start of any other inside it.
    pub fn code_of(&self, function: &Symbol) -> &[u8] {
        let rest = self.bytes_from(function.address).unwrap_or_default();
        let next = self.symbols.function_after(function.address);
        let size = next.map_or(function.size, |next| function.size.min(next - function.address));
        &rest[..rest.len().min(size as usize)]
    }

    /// A function's instructions in order. The literals that it loads come as data.
    pub fn instructions(&self, function: &Symbol) -> Vec<Instruction> {
        let code = self.code_of(function);
        let mut literals = BTreeSet::new();
        let mut instructions = Vec::new();
        let (mut offset, mut it) = (0, ItState::default());
        while offset < code.len() {
            let (rest, address) = (&code[offset..], function.address + offset as u64);
            let at = function.entry().at(address);
            let next = match rest.first_chunk::<4>() {
                Some(&word) if literals.contains(&address) => Instruction::data(address, &word),
                _ => decode_or_data(self.isa, rest, at, &mut it),
            };
            literals.extend(next.literal);
            offset += next.len;
            instructions.push(next);
        }
        instructions
    }

    /// The imports that no function calls directly, which may thus be variables: those in the page
    /// of `address`, or else in the nearest page below that has any, since an array can be long.
    pub fn uncalled_imports_near(&self, address: u64) -> Vec<&str> {
        let mut imports: BTreeMap<_, _> = (self.symbols.iter())
            .filter(|s| s.kind == SymbolKind::Import && s.address / PAGE <= address / PAGE)
            .map(|import| (import.address, import.name.as_str()))
            .collect();
        let is_function = |s: &&Symbol| matches!(s.kind, SymbolKind::Function { .. });
        if !imports.is_empty() {
            let functions = self.symbols.iter().filter(is_function);
            let instructions = functions.flat_map(|function| self.instructions(function));
            for target in instructions.filter_map(|instruction| instruction.flow.target()) {
                imports.remove(&target.address());
            }
        }
        let last_page = imports.last_key_value().map_or(0, |(last, _)| last / PAGE * PAGE);
        imports.split_off(&last_page).into_values().collect()
    }

    /// Where the instruction at `address` came from, if its file has line tables.
    pub fn source_line(&self, address: u64) -> Option<SourceLine<'_>> {
        self.line_tables.iter().find_map(|table| table.at(self, address))
    }
}
