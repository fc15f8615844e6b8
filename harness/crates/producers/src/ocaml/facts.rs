//! What `ocamlopt`'s code shows of its values, and what its runtime's entry points do.

use jitrig_model::facts::{Argument, Callee, Ending, Evidence, Facts, Holds, Level};
use jitrig_model::image::{Image, SymbolKind};
use jitrig_model::reference::{Tag, Tagging};
use jitrig_targets::RegSet;

use super::frame_table;
use super::registers::OcamlAbi;

/// Integers are listed too, and their copies in `int` variables are not. But only a block is dereferenced.
const EVIDENCE: Evidence = Evidence {
    listed_before: Level::Suspect,
    dereferenced: Level::Error,
    received: Level::Suspect,
    ..Evidence::TAGGED
};

pub(super) fn add(image: &Image, facts: &mut Facts) {
    let place = |module: &str, part: &str| Some(image.symbols.named(&format!("{module}{part}"))?.address);
    let modules = Vec::from_iter(frame_table::tables(image).map(|(module, _)| module));
    if !modules.iter().any(|module| place(module, "gc_roots").is_some()) {
        return;
    }
    // The runtime's assembly has a table too.
    let compiled = modules.into_iter().filter(|module| !module.starts_with("caml_system"));
    let mut managed = Vec::from_iter(
        compiled.filter_map(|module| Some(place(module, "code_begin")?..place(module, "code_end")?)),
    );
    managed.sort_by_key(|code| code.start);
    let ocaml = OcamlAbi::of(image.isa);
    facts.evidence = EVIDENCE;
    facts.tagging =
        Tagging { references: vec![Tag { mask: 1, value: 0 }], outside_heap: true, ..Tagging::default() };
    facts.arguments = ocaml.numbered[..ocaml.arguments].to_vec();
    // An argument and the closure.
    facts.indirect_arguments = 2;
    facts.results = vec![ocaml.result()];
    facts.reserved =
        [ocaml.domain_state, ocaml.allocation_pointer].into_iter().chain(ocaml.trap_pointer).collect();
    facts.allocation_pointer = Some(ocaml.allocation_pointer);
    (facts.pushes_handlers, facts.omits_dead_ends) = (true, false);
    facts.managed = Some(managed);
    for symbol in image.symbols.iter().filter(|symbol| symbol.kind != SymbolKind::Data) {
        let is_foreign = !facts.is_managed(symbol.address);
        facts.callees.extend(
            callee(ocaml, &symbol.name).filter(|_| is_foreign).map(|callee| (symbol.address, callee)),
        );
    }
}

fn callee(ocaml: &OcamlAbi, name: &str) -> Option<Callee> {
    let values = |count: usize| {
        Some(ocaml.numbered[..count.min(ocaml.arguments)].iter().map(|&reg| (reg, Argument::Value)).collect())
    };
    let function = Callee {
        arguments: None,
        results: vec![(ocaml.result(), Holds::Anything)],
        ending: Ending::Returns,
        keeps: RegSet::EMPTY,
        collects: Level::Error,
    };
    let name = name.strip_prefix("caml")?;
    let arity = |prefix: &str| name.strip_prefix(prefix)?.parse::<u8>().ok().map(usize::from);
    Some(match name {
        "_call_gc" | "_alloc1" | "_alloc2" | "_alloc3" | "_allocN" => {
            let keeps = RegSet::from_iter(ocaml.numbered.iter().copied()) | RegSet::LANES;
            Callee { arguments: values(0), results: Vec::new(), keeps, ..function }
        }
        // It moves the stack, and no object.
        "_call_realloc_stack" => {
            let keeps = RegSet::GENERAL | RegSet::LANES;
            Callee { arguments: values(0), results: Vec::new(), keeps, collects: Level::None, ..function }
        }
        "_perform" | "_reperform" | "_resume" | "_runstack" | "_c_call_stack_args" => function,
        "_raise_exn" | "_reraise_exn" => {
            Callee { arguments: values(1), ending: Ending::Throws, collects: Level::None, ..function }
        }
        // Raising from C first runs what is pending, which may be a collection.
        "_ml_array_bound_error" => {
            Callee { arguments: values(0), ending: Ending::Throws, collects: Level::Suspect, ..function }
        }
        "_c_call" => function,
        _ if let Some(count) = arity("_apply") => Callee { arguments: values(count + 1), ..function },
        _ if let Some(count) = arity("_send") => Callee { arguments: values(count + 3), ..function },
        // A function of another module.
        _ if name.starts_with(|first: char| first.is_ascii_uppercase()) => function,
        _ => return None,
    })
}
