//! Reads statements into sections of items, and keeps the symbols.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::expr::{Expr, numeric_label, split_name};
use super::piece::{Encoded, Piece, Refusal, refuse};
use super::{AsmError, MAX_REMEMBERED, directives, source};
use crate::Isa;

pub(super) enum Meaning {
    Undefined,
    Label { thumb: bool },
    Equal(Expr),
}

pub(super) struct Symbol {
    /// Empty for `.`, numeric labels and literals.
    pub name: String,
    pub meaning: Meaning,
    /// Where it is first mentioned.
    pub line: usize,
    pub global: bool,
    pub function: bool,
    used: bool,
}

pub(super) enum Filler {
    Bytes(Vec<u8>),
    /// Each at most `longest` bytes, where the ISA has a choice.
    Nops {
        thumb: bool,
        longest: usize,
    },
}

pub(super) enum Extent {
    /// So many repetitions of the filler.
    Count(Expr),
    /// Up to a boundary, unless that takes more than `most` bytes.
    Align { boundary: u64, most: u64 },
    /// Up to an address, or an offset in the section.
    Until(Expr),
}

pub(super) enum Content {
    Label(usize),
    Code(Piece),
    Data(Piece),
    Gap(Extent, Filler),
}

pub(super) struct Item {
    pub line: usize,
    pub content: Content,
}

#[derive(Default)]
pub(super) struct Section {
    pub items: Vec<Item>,
    pub holds_code: bool,
    /// The literals that wait for `.ltorg`: value and size, to symbol.
    pool: HashMap<(Expr, usize), usize>,
}

/// Every symbol that is used has a meaning.
pub(super) struct Program {
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
}

pub(crate) struct Reader {
    pub isa: Isa,
    pub thumb: bool,
    /// The conditions that remain of a Thumb `it` block, last first.
    pub it_block: Vec<u32>,
    pub(super) next_label_is_function: bool,
    pub(super) register_aliases: HashMap<String, String>,
    line: usize,
    program: Program,
    section: usize,
    section_names: HashMap<String, usize>,
    names: HashMap<String, usize>,
    /// By number, and whether it is still to come.
    numeric_labels: HashMap<(u64, bool), usize>,
    /// Whether the statement's bytes follow from its text alone.
    context_free: bool,
    has_equates: bool,
}

pub(super) fn read(
    isa: Isa,
    thumb: bool,
    text: &str,
    resolve: &mut dyn FnMut(&str) -> Option<u64>,
) -> Result<Program, AsmError> {
    let mut reader = Reader {
        isa,
        thumb,
        it_block: Vec::new(),
        next_label_is_function: false,
        register_aliases: HashMap::new(),
        line: 1,
        program: Program { sections: Vec::new(), symbols: Vec::new() },
        section: 0,
        section_names: HashMap::new(),
        names: HashMap::new(),
        numeric_labels: HashMap::new(),
        context_free: true,
        has_equates: false,
    };
    reader.enter_section(".text", true);
    source::feed(text, &mut reader)?;
    for section in 0..reader.program.sections.len() {
        reader.section = section;
        reader.place_literals().map_err(|refusal| refusal.at(reader.line))?;
    }
    for symbol in &mut reader.program.symbols {
        if symbol.used && matches!(symbol.meaning, Meaning::Undefined) {
            let undefined = |cause: String| Refusal::from(cause).at(symbol.line);
            if symbol.name.is_empty() {
                return Err(undefined("no such numeric label follows".into()));
            }
            let address = resolve(&symbol.name)
                .ok_or_else(|| undefined(format!("there is no label `{}`", symbol.name)))?;
            symbol.meaning = Meaning::Equal(Expr::Number(address as i64));
        }
    }
    Ok(reader.program)
}

impl Reader {
    pub(super) fn statement(&mut self, line: usize, text: &str) -> Encoded<()> {
        self.line = line;
        if let Some(label) = text.strip_suffix(':') {
            return self.label(label.trim());
        }
        let (name, rest) = split_name(text);
        let rest = rest.trim_start();
        if let Some(value) = rest.strip_prefix('=') {
            self.equate(name, value)
        } else if let Some(register) = rest.strip_prefix(".req") {
            let register = self.register_name(register.trim());
            self.register_aliases.insert(name.to_ascii_lowercase(), register);
            Ok(())
        } else if name.starts_with('.') {
            directives::read(self, &name.to_ascii_lowercase(), rest)
        } else {
            let piece = self.instruction(text, name, rest)?;
            self.push(Content::Code(piece));
            Ok(())
        }
    }

    /// Compilers repeat themselves, so each thread remembers the statements that it has encoded.
    fn instruction(&mut self, text: &str, mnemonic: &str, operands: &str) -> Encoded<Piece> {
        thread_local! {
            static REMEMBERED: RefCell<[HashMap<String, Rc<[u8]>>; Isa::ALL.len()]> = RefCell::default();
        }
        let isa = self.isa;
        self.context_free = !self.thumb && !self.has_equates && self.register_aliases.is_empty();
        if self.context_free
            && let Some(bytes) = REMEMBERED.with_borrow(|all| all[isa as usize].get(text).cloned())
        {
            return Ok(Piece::Fixed(bytes));
        }
        let mnemonic = mnemonic.to_ascii_lowercase();
        let piece = (isa.target().syntax.instruction)(self, text, &mnemonic, operands)?;
        if let (Piece::Fixed(bytes), true) = (&piece, self.context_free) {
            REMEMBERED.with_borrow_mut(|all| {
                let known = &mut all[isa as usize];
                if known.len() == MAX_REMEMBERED {
                    known.clear();
                }
                known.insert(text.to_owned(), Rc::clone(bytes));
            });
        }
        Ok(piece)
    }

    pub(super) fn push(&mut self, content: Content) {
        let line = self.line;
        self.program.sections[self.section].items.push(Item { line, content });
    }

    pub(super) fn enter_section(&mut self, name: &str, holds_code: bool) {
        let sections = &mut self.program.sections;
        self.section = *self.section_names.entry(name.to_owned()).or_insert_with(|| {
            sections.push(Section { holds_code, ..Section::default() });
            sections.len() - 1
        });
    }

    pub(super) fn in_code_section(&self) -> bool {
        self.program.sections[self.section].holds_code
    }

    fn new_symbol(&mut self, name: &str) -> usize {
        let index = self.program.symbols.len();
        self.program.symbols.push(Symbol {
            name: name.to_owned(),
            meaning: Meaning::Undefined,
            line: self.line,
            global: false,
            function: false,
            used: false,
        });
        if !name.is_empty() {
            self.names.insert(name.to_owned(), index);
        }
        index
    }

    fn index_of(&mut self, name: &str) -> usize {
        let known = self.names.get(name).copied();
        known.unwrap_or_else(|| self.new_symbol(name))
    }

    pub(super) fn symbol(&mut self, name: &str) -> &mut Symbol {
        let index = self.index_of(name.trim_matches('"'));
        &mut self.program.symbols[index]
    }

    fn meaning(&self, name: &str) -> &Meaning {
        (self.names.get(name)).map_or(&Meaning::Undefined, |&index| &self.program.symbols[index].meaning)
    }

    pub fn defines(&self, name: &str) -> bool {
        !matches!(self.meaning(name), Meaning::Undefined)
    }

    /// Whether `.equ` or its like has defined `name`.
    pub fn is_constant(&self, name: &str) -> bool {
        matches!(self.meaning(name), Meaning::Equal(_))
    }

    /// `word` in lower case, or the register that `.req` made it stand for.
    pub fn register_name(&self, word: &str) -> String {
        let word = word.to_ascii_lowercase();
        self.register_aliases.get(&word).cloned().unwrap_or(word)
    }

    fn place(&mut self, symbol: usize) {
        self.program.symbols[symbol].meaning = Meaning::Label { thumb: self.thumb };
        self.push(Content::Label(symbol));
    }

    fn label(&mut self, name: &str) -> Encoded<()> {
        let symbol = if let Ok(number) = name.parse() {
            let awaited = self.numeric_labels.remove(&(number, true));
            let symbol = awaited.unwrap_or_else(|| self.new_symbol(""));
            self.numeric_labels.insert((number, false), symbol);
            symbol
        } else {
            if !name.starts_with('"') && !split_name(name).1.is_empty() {
                refuse!("this is not a label's name");
            }
            let name = name.trim_matches('"');
            if self.defines(name) {
                refuse!("`{name}` is defined twice");
            }
            self.index_of(name)
        };
        self.program.symbols[symbol].function |= std::mem::take(&mut self.next_label_is_function);
        self.place(symbol);
        Ok(())
    }

    pub(super) fn equate(&mut self, name: &str, value: &str) -> Encoded<()> {
        let value = self.expression(value)?;
        if name == "." {
            self.push(Content::Gap(Extent::Until(value), Filler::Bytes(vec![0])));
            return Ok(());
        }
        let symbol = match self.meaning(name) {
            Meaning::Undefined => self.index_of(name),
            // Earlier uses keep the earlier value.
            Meaning::Equal(_) => self.new_symbol(name),
            Meaning::Label { .. } => refuse!("`{name}` is defined twice"),
        };
        self.program.symbols[symbol].meaning = Meaning::Equal(value);
        self.has_equates = true;
        Ok(())
    }

    pub fn expression(&mut self, text: &str) -> Encoded<Expr> {
        Expr::parse(text, &mut |name| self.refer_to(name))
    }

    fn refer_to(&mut self, name: &str) -> Encoded<Expr> {
        self.context_free = false;
        let symbol = if name == "." || name == "$" {
            let here = self.new_symbol("");
            self.place(here);
            here
        } else if let Some(key @ (number, ahead)) = numeric_label(name) {
            match self.numeric_labels.get(&key) {
                Some(&symbol) => symbol,
                None if !ahead => refuse!("no label `{number}` comes before"),
                None => {
                    let symbol = self.new_symbol("");
                    self.numeric_labels.insert(key, symbol);
                    symbol
                }
            }
        } else if let Meaning::Equal(Expr::Number(value)) = self.meaning(name) {
            return Ok(Expr::Number(*value));
        } else {
            self.index_of(name)
        };
        self.program.symbols[symbol].used = true;
        Ok(Expr::Symbol(symbol))
    }

    /// An expression whose value is known here, with or without a `#`.
    pub fn constant(&mut self, text: &str) -> Encoded<i64> {
        match self.expression(text.trim_start_matches('#'))? {
            Expr::Number(value) => Ok(value),
            _ => refuse!("`{text}` must be a constant that is known at this point"),
        }
    }

    /// The address that a pc-relative operand names. A plain number counts from `bias` past `.`.
    pub fn target(&mut self, text: &str, bias: i64) -> Encoded<Expr> {
        match self.expression(text.trim_start_matches('#'))? {
            Expr::Number(offset) => {
                Expr::binary("+", self.refer_to(".")?, Expr::Number(offset.wrapping_add(bias)))
            }
            address => Ok(address),
        }
    }

    /// The address of `value` in the next literal pool.
    pub fn literal(&mut self, value: Expr, size: usize) -> Expr {
        let key = (value, size);
        let known = self.program.sections[self.section].pool.get(&key).copied();
        let symbol = known.unwrap_or_else(|| self.new_symbol(""));
        self.program.sections[self.section].pool.insert(key, symbol);
        Expr::Symbol(symbol)
    }

    /// The address of a word that holds the address `text`, in place of a linker's GOT entry.
    pub fn address_slot(&mut self, text: &str) -> Encoded<Expr> {
        let address = self.expression(text)?;
        Ok(self.literal(address, self.isa.word() as usize))
    }

    pub(super) fn place_literals(&mut self) -> Encoded<()> {
        let mut pool: Vec<_> = self.program.sections[self.section].pool.drain().collect();
        pool.sort_by_key(|&(_, symbol)| symbol);
        for ((value, size), symbol) in pool {
            self.line = self.program.symbols[symbol].line;
            let align = Extent::Align { boundary: size as u64, most: u64::MAX };
            self.push(Content::Gap(align, Filler::Bytes(vec![0])));
            self.place(symbol);
            self.push(Content::Data(Piece::integer(value, size)?));
        }
        Ok(())
    }
}
