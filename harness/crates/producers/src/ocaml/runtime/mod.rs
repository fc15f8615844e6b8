//! The runtime of OCaml 4.13's and 5.3's native code, served from the host.
//!
//! The allocation limit is kept at its highest, so every allocation calls the collector and is a
//! safepoint. So is every C call that may allocate, and every partial application.

mod apply;
mod arrays;
mod call;
mod compare;
mod coverage;
mod domain;
mod entry;
mod fibers;
mod lexing;
mod number_text;
mod numbers;
mod objects;
mod parsing;
mod signatures;
mod statics;
mod strings;
mod system;
mod values;

use std::ops::Range;
use std::rc::Rc;

use jitrig_link::{ObjectFile, Options};
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::finding::Outcome;
use jitrig_model::image::{Image, SymbolKind};
use jitrig_model::number::Number;
use jitrig_model::reference::{Tag, Tagging};
use jitrig_model::signature::{EntryCall, Signature};
use jitrig_vm::machine::{Memory, read_word};
use jitrig_vm::runtime::{Additions, Description, Field, Runtime};
use jitrig_vm::{Guest, Halt, Object};
use rustc_hash::FxHashMap;

use crate::ocaml::registers::OcamlAbi;
use crate::ocaml::{frame_table, modules};
use apply::Continuations;
use call::{Call, Service};
use domain::Domain;
use entry::Entry;
use fibers::{Ends, Fibers};
use statics::Statics;
use values::{Header, tag};

/// `()`, as a runtime file writes it.
const NOTHING: &str = "1";

/// What every run of a program shares.
struct Program {
    /// By import.
    services: Vec<Option<Service>>,
    statics: Statics,
    /// `None` for OCaml 4.
    domain: Option<Domain>,
    fiber_ends: Ends,
    continuations: Continuations,
    uncaught_handler: u64,
    /// The words of each block that a descriptor asks for, by its return address.
    allocations: FxHashMap<u64, Vec<u16>>,
    initialisers: Vec<u64>,
    /// The fields of the modules' blocks.
    globals: Vec<u64>,
    entry: Entry,
}

/// What the services remember.
#[derive(Clone, Default)]
struct State {
    /// The allocation pointer, as the host last set it.
    young: u64,
    /// sp outside every call.
    base: u64,
    last_object_id: i64,
    /// Calls made so far: the initialisers, then the entry.
    calls: usize,
    has_own_frames: bool,
    fibers: Fibers,
}

#[derive(Clone)]
pub(crate) struct OcamlRuntime {
    program: Rc<Program>,
    additions: Additions,
    state: State,
}

impl OcamlRuntime {
    /// Links `files` against the runtime, or gives `None` if `ocamlopt` made none of them.
    pub fn link(files: &[ObjectFile], entry: &str, additions: Option<&Description>) -> Result<Option<Image>> {
        let wanted = entry::symbol_to_link(files, entry)?;
        let mut modules = modules::in_order(files, &[&wanted])?;
        if modules.is_empty() {
            return Ok(None);
        }
        let mut image = crate::empty_image(files)?;
        statics::define(&mut image);
        if modules.iter().any(|prefix| !prefix.ends_with("__")) {
            domain::define(&mut image);
        }
        additions.iter().try_for_each(|additions| additions.define_data(&mut image))?;
        let supplied = Vec::from_iter(additions.into_iter().flat_map(Description::names));
        let options = Options { wanted: &[&wanted], supplied: &supplied };
        crate::link_into(&mut image, files, options)?;
        supplied.iter().for_each(|name| image.override_function(name));
        if let Some(order) = linked_order(&image) {
            let roots = |module: &String| {
                image.symbols.named(&format!("{module}gc_roots")).map(|roots| roots.address)
            };
            modules.sort_by_cached_key(|module| {
                order.iter().position(|&listed| Some(listed) == roots(module)).unwrap_or(usize::MAX)
            });
        }
        image.initialisers = modules.iter().map(|module| format!("{module}entry")).collect();
        Ok(Some(image))
    }

    /// `image` is from [`OcamlRuntime::link`]. `entry` is a symbol, `f` or `Module.f`.
    pub fn new(image: &mut Image, entry: EntryCall, additions: Option<&Description>) -> Result<Self> {
        let modules = modules::initialised(image);
        let program = Rc::new(Program::new(image, &modules, entry)?);
        coverage::prepare(image, &modules);
        let is_unknown = |name: &str| Service::named(name).is_none() && !entry::is_from_module(name);
        let additions = additions.map(|description| Additions::new(image, description, NOTHING, is_unknown));
        Ok(OcamlRuntime {
            program,
            additions: additions.transpose()?.unwrap_or_default(),
            state: State::default(),
        })
    }

    /// Whether one of the OCaml modules in an image, linked in any way, has this entry.
    pub fn defines(image: &Image, entry: &str) -> bool {
        let modules: Vec<String> = frame_table::tables(image).map(|(module, _)| module.into()).collect();
        !modules.is_empty() && Entry::find(image, &modules, entry, &[]).is_ok()
    }

    fn call<'c, 'i>(&'c mut self, guest: &'c mut Guest<'i>) -> Call<'c, 'i> {
        Call::new(guest, self)
    }

    /// Begins the next initialiser or else the entry. False if there is nothing left to call.
    fn begin_next(&mut self, guest: &mut Guest) -> Result<bool, Halt> {
        let program = Rc::clone(&self.program);
        let next = match self.state.calls.checked_sub(program.initialisers.len()) {
            None => Some((program.initialisers[self.state.calls], Vec::new())),
            Some(0) => program.entry.resolve(guest, &program.globals)?,
            Some(_) => None,
        };
        let Some((code, mut args)) = next else {
            return Ok(false);
        };
        self.state.calls += 1;
        let mut call = self.call(guest);
        for &(index, value) in program.entry.doubles.iter().filter(|_| !args.is_empty()).collect::<Vec<_>>() {
            args[index] = call.new_double(value)?;
        }
        call.enter(code, &args)?;
        Ok(true)
    }
}

impl Program {
    fn new(image: &mut Image, modules: &[String], entry: EntryCall) -> Result<Self> {
        replace_linked_runtime(image);
        let continuations = Continuations::import(image)?;
        let uncaught_handler = image.import(call::UNCAUGHT)?;
        let domain = Domain::prepare(image)?;
        let fiber_ends = if domain.is_some() { Ends::import(image)? } else { Ends::default() };
        let symbol = |module: &str, part| image.symbols.require(&format!("{module}{part}"));
        let (mut initialisers, mut globals) = (Vec::new(), Vec::new());
        for module in modules {
            initialisers.push(symbol(module, "entry")?.entry().bits());
            let roots = symbol(module, "gc_roots")?;
            if add_globals(image, roots.address, &mut globals).is_none() {
                bail!("{} lists something that is no block of the file's data", roots.name);
            }
        }
        let sites = frame_table::descriptors(image)?.into_iter();
        Ok(Program {
            services: image.imports.iter().map(|name| Service::named(name)).collect(),
            statics: Statics::find(image),
            domain,
            fiber_ends,
            continuations,
            uncaught_handler,
            allocations: sites
                .map(|site| (site.return_address, site.allocations.unwrap_or_default()))
                .collect(),
            initialisers,
            globals,
            entry: Entry::find(image, modules, entry.name, entry.args)?,
        })
    }
}

/// An executable brings OCaml's own runtime. Only what the compiler generated for it is kept.
fn replace_linked_runtime(image: &mut Image) {
    let functions = image.symbols.iter().filter(|s| matches!(s.kind, SymbolKind::Function { .. }));
    let names: Vec<String> = functions
        .map(|function| function.name.clone())
        .filter(|name| name.starts_with("caml_") && !apply::is_generated(name) || name.starts_with("unix_"))
        .collect();
    if names.iter().any(|name| name == "caml_call_gc") {
        for name in names.iter().filter(|name| !name.contains("code_")) {
            image.override_function(name);
        }
    }
}

fn is_linked(image: &Image) -> bool {
    linked_order(image).is_some()
}

/// If `ocamlopt` has linked the program, the modules' lists of roots in the order that it chose.
fn linked_order(image: &Image) -> Option<Vec<u64>> {
    list_at(image, image.symbols.named("caml_globals")?.address)
}

/// The words from `address` up to the first zero.
fn list_at(image: &Image, address: u64) -> Option<Vec<u64>> {
    let words = image.bytes_from(address)?.chunks_exact(image.isa.word() as usize).map(read_word);
    Some(words.take_while(|&word| word != 0).collect())
}

fn add_globals(image: &Image, list: u64, globals: &mut Vec<u64>) -> Option<()> {
    let word = image.isa.word();
    for block in list_at(image, list)? {
        let (header, rest) = image.bytes_from(block.checked_sub(word)?)?.split_at_checked(word as usize)?;
        let fields = Header(read_word(header)).words();
        if fields > rest.len() as u64 / word {
            return None;
        }
        globals.extend((0..fields).map(|field| block + field * word));
    }
    Some(())
}

impl Runtime for OcamlRuntime {
    fn fork(&self) -> Option<Box<dyn Runtime>> {
        Some(Box::new(self.clone()))
    }

    fn tagging(&self) -> Tagging {
        Tagging {
            references: vec![Tag { mask: 1, value: 0 }],
            header: self.program.statics.word,
            // Functions that are defined together share one block.
            interior: true,
            ..Tagging::default()
        }
    }

    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        self.state.base = guest.machine.reg(guest.image.isa.abi().sp);
        self.begin_next(guest).map(drop)
    }

    fn signature(&self, image: &Image, import: usize) -> Option<Signature> {
        (self.additions.signature(import).cloned())
            .or_else(|| Some(self.program.services[import]?.signature(image.isa)))
    }

    /// A linked program has the whole of the real runtime, and only what OCaml code names matters.
    fn could_describe(&self, image: &Image, import: usize) -> bool {
        self.signature(image, import).is_none()
            && !entry::is_from_module(&image.imports[import])
            && !is_linked(image)
    }

    fn annotate(&self, guest: &Guest, outcome: &mut Outcome) {
        outcome.notes.extend(self.additions.note(&guest.image));
    }

    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt> {
        self.call(guest).serve(import)
    }

    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt> {
        let isa = guest.image.isa;
        let result = guest.machine.reg(OcamlAbi::of(isa).result());
        if self.begin_next(guest)? {
            return Ok(None);
        }
        let (memory, word) = (guest.machine.memory(), isa.word());
        let header = memory.word(result.wrapping_sub(word)).map(Header).filter(|_| result & 1 == 0);
        if let Some(bits) =
            memory.bytes(result, 8).filter(|_| header.is_some_and(|header| header.tag() == tag::DOUBLE))
        {
            return Ok(Some(Number::Double(f64::from_bits(read_word(bits))).to_string()));
        }
        Ok(Some(match result & 1 {
            1 => (isa.abi().signed(result) >> 1).to_string(),
            _ => guest.result_text(result),
        }))
    }

    fn fields(&self, memory: &Memory, object: &Object, offsets: Range<u64>, fields: &mut Vec<Field>) {
        let word = self.program.statics.word;
        let read = |index: u64| memory.word(object.address + index * word).unwrap_or(0);
        let first = match Header(read(0)).tag() {
            tag::NO_SCAN.. => return,
            tag::CLOSURE => apply::environment_start(read(2), word),
            _ => 0,
        };
        let words = u64::from(object.size) / word;
        fields.extend(
            Field::run((1 + first).saturating_mul(word), word, words, &offsets).map(Field::Reference),
        );
    }

    fn before_collection(&mut self, guest: &mut Guest) {
        self.call(guest).set_young(call::IDLE_YOUNG);
    }

    fn missing_data(&self, image: &Image) -> Option<Error> {
        let data = (image.imports.iter()).find(|name| entry::is_module_data(name))?;
        Some(Error::new(entry::missing_module(data)))
    }

    fn global_roots(&self, _memory: &Memory, roots: &mut Vec<u64>) {
        roots.extend(&self.program.globals);
        if let Some(domain) = &self.program.domain {
            roots.push(domain.local_storage);
            roots.extend((0..self.state.fibers.count()).map(|index| domain.fibers + 8 * index));
        }
    }
}
