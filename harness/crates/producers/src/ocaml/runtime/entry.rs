//! Finds the function to call among `ocamlopt`'s symbols, which are a module's prefix and `NAME_STAMP`.

use std::fmt::Write;

use jitrig_link::{Inputs, Object, ObjectFile};
use jitrig_model::error::{Result, bail};
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_model::number::Number;
use jitrig_model::text;
use jitrig_vm::Guest;

use super::apply;
use super::values::{Header, int, tag};
use crate::ocaml::names::SEPARATORS;

pub(super) struct Entry {
    name: String,
    /// The functions of that name, best last. Empty if only the initialisers are to run.
    candidates: Vec<u64>,
    args: Vec<u64>,
    /// The arguments that must be boxed first, by their index.
    pub doubles: Vec<(usize, f64)>,
}

impl Entry {
    /// `name` is a symbol, `f` or `Module.f`. `modules` are prefixes, in the order of initialisation.
    pub fn find(image: &Image, modules: &[String], name: &str, numbers: &[Number]) -> Result<Entry> {
        let (mut args, mut doubles) = (vec![0; numbers.len()], Vec::new());
        for (index, &number) in numbers.iter().enumerate() {
            match number {
                Number::Int(value) => args[index] = value,
                Number::Double(value) => doubles.push((index, value)),
            }
        }
        let bits = 8 * image.isa.word() - 1;
        if let Some(arg) = args.iter().find(|&&arg| !matches!(arg >> (bits - 1), 0 | -1)) {
            bail!("the argument {arg} does not fit OCaml's {bits}-bit integers");
        }
        let functions = || image.symbols.iter().filter(|s| matches!(s.kind, SymbolKind::Function { .. }));
        let entry = |candidates| Entry {
            name: name.to_owned(),
            candidates,
            args: args.iter().map(|&arg| int(arg)).collect(),
            doubles: doubles.clone(),
        };
        if modules.iter().any(|module| name == format!("{module}entry")) {
            return Ok(entry(Vec::new()));
        }
        if let Some(symbol) = functions().find(|symbol| symbol.name == name) {
            return Ok(entry(vec![symbol.entry().bits()]));
        }
        let stems: Vec<String> = match name.split_once('.') {
            // A symbol names the file's module, and none of those inside it.
            Some((module, path)) if !is_from_module(name) => {
                let function = path.rsplit('.').next().unwrap_or(path);
                SEPARATORS
                    .iter()
                    .map(|separator| stem(&format!("caml{module}{separator}"), function))
                    .collect()
            }
            _ => modules.iter().map(|module| stem(module, name)).chain([name.to_owned()]).collect(),
        };
        let ranked = |symbol: &Symbol| {
            let (own, stamp) = split_stamp(&symbol.name)?;
            Some((stems.iter().position(|stem| stem == own)?, stamp, symbol.entry().bits()))
        };
        let mut found: Vec<_> = functions().filter_map(ranked).collect();
        found.sort_unstable();
        // A whole program needs no entry: its initialisers are all that it does.
        if found.is_empty() && name == "entry" && numbers.is_empty() && super::is_linked(image) {
            return Ok(entry(Vec::new()));
        }
        if found.is_empty() {
            let prefix = stem(modules.last().map_or("", String::as_str), "");
            let known = functions().filter_map(|symbol| split_stamp(&symbol.name)?.0.strip_prefix(&prefix));
            bail!(
                "there is no OCaml function `{name}`{} (`--entry {prefix}entry` runs the modules' initialisers alone)",
                text::suggestion(name, known)
            );
        }
        Ok(entry(found.into_iter().map(|(.., code)| code).collect()))
    }

    /// The code and its arguments. It takes initialised modules to tell which function is exported.
    pub fn resolve(&self, guest: &Guest, globals: &[u64]) -> Result<Option<(u64, Vec<u64>)>> {
        let (memory, isa) = (guest.machine.memory(), guest.image.isa);
        let word = isa.word();
        let exported = |&global: &u64| {
            let closure = memory.word(global).filter(|value| value & 1 == 0)?;
            let kind = Header(memory.word(closure.checked_sub(word)?)?).tag();
            let arity = apply::arity(memory.word(closure + word)?, word);
            let code = memory.word(closure + if arity == 1 { 0 } else { 2 * word })?;
            let rank = self.candidates.iter().position(|&candidate| candidate == code)?;
            matches!(kind, tag::CLOSURE | tag::INFIX).then_some((rank, code, closure, arity.unsigned_abs()))
        };
        let mut args = self.args.clone();
        let Some((_, code, closure, arity)) = globals.iter().filter_map(exported).max() else {
            args.push(int(0));
            return Ok(self.candidates.last().map(|&code| (code, args)));
        };
        if args.is_empty() && arity == 1 {
            args.push(int(0));
        }
        if args.len() as u64 != arity {
            bail!("`{}` takes {}, and is given {}", self.name, text::count(arity, "argument"), args.len());
        }
        args.push(closure);
        Ok(Some((code, args)))
    }
}

fn stem(module: &str, function: &str) -> String {
    let mut stem = module.to_owned();
    for byte in function.bytes() {
        match byte {
            b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => stem.push(byte.into()),
            _ => _ = write!(stem, "${byte:02x}"),
        }
    }
    stem
}

fn split_stamp(symbol: &str) -> Option<(&str, u64)> {
    let (stem, stamp) = symbol.rsplit_once('_')?;
    Some((stem, stamp.parse().ok()?))
}

/// The symbol that takes the entry's module from an archive.
pub(super) fn symbol_to_link(files: &[ObjectFile], entry: &str) -> Result<String> {
    let Some((module, _)) = entry.split_once('.').filter(|_| !is_from_module(entry)) else {
        return Ok(entry.to_owned());
    };
    let spellings = SEPARATORS.map(|separator| format!("caml{module}{separator}entry"));
    let inputs = Inputs::parse(files)?;
    let mut defined = inputs.all().flat_map(Object::definitions).map(|(name, _)| name);
    Ok(defined
        .find(|name| spellings.iter().any(|spelling| spelling == name))
        .unwrap_or(&spellings[0])
        .to_owned())
}

pub(super) fn is_from_module(symbol: &str) -> bool {
    symbol.strip_prefix("caml").is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

/// A module's block is `camlMODULE`, and its constants are `camlMODULE__NUMBER`.
pub(super) fn is_module_data(symbol: &str) -> bool {
    is_from_module(symbol) && split_stamp(symbol).is_none_or(|(stem, _)| stem.ends_with('_'))
}

pub(super) fn missing_module(symbol: &str) -> String {
    let remedy = match symbol.starts_with("camlStdlib") || symbol.starts_with("camlCamlinternal") {
        true => {
            "add the standard library to the files: `stdlib.a`, in the folder that `ocamlopt -where` prints"
        }
        false => "add that module's object to the files",
    };
    format!("the code uses `{symbol}`, from a module that is not loaded; {remedy}")
}
