//! What compiled Java code shows of its values, and what its calls do.

use jitrig_model::facts::{Callee, Ending, Evidence, Facts, Holds, Level};
use jitrig_model::image::Image;
use jitrig_model::reference::Compression;
use jitrig_model::stack_map::Location;
use jitrig_model::typing::{Declared, Typing};
use jitrig_targets::{Isa, Reg, RegSet};

use super::code::Method;
use super::stubs::Stub;
use super::types::{CLASS_OFFSET, thread};

const EVIDENCE: Evidence = Evidence { dereferenced: Level::Error, ..Evidence::TYPED };

pub(super) fn add(image: &Image, methods: &[Method], has_narrow_fields: bool, facts: &mut Facts) {
    let abi = image.isa.abi();
    facts.evidence = EVIDENCE;
    // C's first argument comes last, so that a native method's wrapper can put its own before the rest.
    facts.arguments = abi.args[1..].iter().chain(&abi.args[..1]).copied().collect();
    // On Windows they start at another.
    let mut parameters = methods.iter().flat_map(|method| &method.types.signature.parameters);
    let position = |&(place, _): &(Location, _)| {
        facts.arguments.iter().position(|&reg| place == Location::Register(reg))
    };
    if let Some(first) = parameters.find_map(position) {
        facts.arguments.rotate_left(first);
    }
    facts.results = vec![abi.result];
    facts.reserved = thread(image.isa).into();
    // The log gives neither number. Code that has no shift, or a larger one, is followed all the same.
    facts.tagging.compression = Some(Compression { base: 0, shift: 3 });
    let heap_base = if image.isa == Isa::Arm64 { Reg(27) } else { Reg(12) };
    if methods.iter().all(|method| !method.written.contains(heap_base)) {
        facts.set_heap_base(heap_base);
    }
    // The log marks each constant that is an object. The rest are classes, counters and tables.
    facts.unmoving.push(1 << 32..1 << 63);
    facts.kept_without_record = RegSet::GENERAL | RegSet::LANES;
    (facts.omits_dead_ends, facts.callee_lists_arguments) = (false, true);
    // The only addresses that it takes are those of locks and of an array's dimensions.
    facts.lends_references = false;
    let mut managed = Vec::from_iter(methods.iter().map(|method| method.code.clone()));
    managed.sort_by_key(|code| code.start);
    facts.managed = Some(managed);
    for method in methods {
        facts.catching.extend(method.catches.then_some(method.code.start));
        method.diversions.iter().for_each(|&(from, to)| facts.diversions.entry(from).or_default().push(to));
        for (address, name) in &method.callees {
            facts.callees.entry(*address).or_insert_with(|| callee(image, Stub::named(image.isa, name)));
        }
    }
    facts.typing = Some(typing(image, methods, has_narrow_fields, facts.arguments[0]));
}

fn typing(image: &Image, methods: &[Method], has_narrow_fields: bool, first: Reg) -> Typing {
    let mut typing = Typing { first_field: CLASS_OFFSET, ..Typing::default() };
    for Method { code, types, callees, .. } in methods {
        let mut signature = types.signature.clone();
        signature
            .parameters
            .extend(types.first_argument.map(|declared| (Location::Register(first), declared)));
        typing.signatures.insert(code.start, signature);
        typing.results.extend(
            types.wide_loads.iter().filter(|_| has_narrow_fields).map(|&load| (load, Declared::Unknown)),
        );
        typing.results.extend(types.results.iter().copied());
        let has_receiver = |name| Stub::named(image.isa, name) == Stub::Method { has_receiver: true };
        typing
            .methods
            .extend(callees.iter().filter(|(_, name)| has_receiver(name)).map(|&(address, _)| address));
    }
    typing
}

fn callee(image: &Image, stub: Stub) -> Callee {
    let result = |holds| vec![(image.isa.abi().result, holds)];
    let all = RegSet::GENERAL | RegSet::LANES;
    let keeps = |saves_registers| if saves_registers { all } else { image.convention.callee_saved };
    let method = Callee {
        arguments: None,
        results: result(Holds::Anything),
        ending: Ending::Returns,
        keeps: keeps(false),
        collects: Level::Error,
    };
    let saving = Callee { arguments: Some(Vec::new()), results: Vec::new(), keeps: all, ..method };
    match stub {
        Stub::Method { .. } | Stub::Runtime { saves_registers: false } => method,
        Stub::Allocator { saves_registers } => {
            Callee { results: result(Holds::NewObject), keeps: keeps(saves_registers), ..saving }
        }
        Stub::Runtime { saves_registers: true } | Stub::Patcher => saving,
        Stub::Exit { has_map } => Callee {
            ending: Ending::Never,
            collects: if has_map { Level::Error } else { Level::None },
            ..saving
        },
        Stub::Barrier => Callee { collects: Level::None, ..saving },
        // Many have conventions of their own, and the code knows what each keeps.
        Stub::Leaf => Callee { results: result(Holds::Anything), collects: Level::None, ..saving },
    }
}
