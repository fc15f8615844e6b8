//! Go's internal convention, and what its runtime's entry points do.

use jitrig_model::facts::{Argument, Callee, Ending, Evidence, Facts, Holds, Level};
use jitrig_model::image::{Image, Symbol};
use jitrig_targets::{Isa, Reg, RegSet};

/// An interface's type word is listed in some places only, and a `uintptr` in none. So a value shows
/// little by itself, and most of the evidence is in the frame's layout.
const EVIDENCE: Evidence = Evidence {
    listed_before: Level::Error,
    listed_elsewhere: Level::Suspect,
    listed_by_callee: Level::Suspect,
    handed_over: Level::Suspect,
    ..Evidence::TYPED
};

/// Lists of registers' names.
struct Convention {
    /// They pass the results too.
    arguments: &'static str,
    closure: &'static str,
    goroutine: &'static str,
    frame_pointer: &'static str,
    /// The vector register that always holds zero.
    zero: RegSet,
    /// What a write barrier spoils, besides the vector registers.
    barrier_scratch: &'static str,
    /// Where the numbered barriers return their buffer.
    barrier_buffer: &'static str,
}

const CONVENTIONS: [(Isa, Convention); 3] = [
    (
        Isa::Arm,
        Convention {
            arguments: "",
            closure: "r7",
            goroutine: "r10",
            frame_pointer: "",
            zero: RegSet::EMPTY,
            barrier_scratch: "r11 r12",
            barrier_buffer: "r8",
        },
    ),
    (
        Isa::Arm64,
        Convention {
            arguments: "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15",
            closure: "x26",
            goroutine: "x28",
            frame_pointer: "x29",
            zero: RegSet::EMPTY,
            barrier_scratch: "x16 x17 x27",
            barrier_buffer: "x25",
        },
    ),
    (
        Isa::X86_64,
        Convention {
            arguments: "rax rbx rcx rdi rsi r8 r9 r10 r11",
            closure: "rdx",
            goroutine: "r14",
            frame_pointer: "rbp",
            zero: RegSet::lanes(30, 31),
            barrier_scratch: "",
            barrier_buffer: "r11",
        },
    ),
];

const BARRIER: &str = "gcWriteBarrier";
const UNROLLED: [&str; 2] = ["duffzero", "duffcopy"];
const DIVISIONS: [&str; 5] = ["udiv", "_div", "_divu", "_mod", "_modu"];
const BULK_BARRIERS: [&str; 2] = ["wbZero", "wbMove"];
/// What stood for those before 1.21.
const OLD_BULK_BARRIERS: [&str; 2] = ["typedmemclr", "typedmemmove"];
const ALLOCATORS: [&str; 5] = ["newobject", "mallocgc", "makeslice", "makechan", "makemap_small"];
/// What `-race` and `-d=checkptr` call. Maps there list integers, and slots that are not yet written.
const INSTRUMENTS: [&str; 8] = [
    "racefuncenter",
    "racefuncexit",
    "raceread",
    "racewrite",
    "racereadrange",
    "racewriterange",
    "checkptrAlignment",
    "checkptrArithmetic",
];
const DEAD_ENDS: [&str; 4] = ["gopanic", "throw", "throwinit", "block"];

fn convention(isa: Isa) -> &'static Convention {
    &CONVENTIONS.iter().find(|(own, _)| *own == isa).expect("every ISA has a convention").1
}

fn registers(isa: Isa, names: &str) -> impl Iterator<Item = Reg> {
    names.split_whitespace().map(move |name| isa.abi().register(name).expect("it is a register"))
}

pub(super) fn callee_saved(isa: Isa) -> RegSet {
    registers(isa, convention(isa).frame_pointer).collect()
}

/// A function's name within the runtime. The linker names a trampoline `TARGET+OFFSET-trampN`.
fn in_runtime(name: &str) -> Option<&str> {
    name.strip_prefix("runtime.")?.split(['+', '-']).next()
}

/// Whether a function never collects, so that the index of bitmaps means nothing at its calls.
pub(super) fn is_leaf(name: &str) -> bool {
    let leaves = || UNROLLED.iter().chain(&DIVISIONS).chain(&BULK_BARRIERS);
    in_runtime(name).is_some_and(|name| name.starts_with(BARRIER) || leaves().any(|&leaf| leaf == name))
}

pub(super) fn add(image: &Image, facts: &mut Facts) {
    let (isa, convention, word) = (image.isa, convention(image.isa), image.isa.word() as i64);
    let arguments = || registers(isa, convention.arguments);
    facts.evidence = EVIDENCE;
    (facts.tagging.interior, facts.callee_lists_arguments) = (true, true);
    facts.arguments = arguments().chain(registers(isa, convention.closure)).collect();
    facts.results = arguments().collect();
    facts.results.extend(facts.results.is_empty().then_some(isa.abi().result));
    facts.reserved = convention.zero | RegSet::from_iter(registers(isa, convention.goroutine));
    (facts.omits_dead_ends, facts.has_private_conventions) = (false, false);
    // An itab's type, either one's hash, and a type's kind.
    facts.descriptor_fields = vec![(word, word as u8), (2 * word, 4), (2 * word + 7, 1)];

    let compiled = image.frame_layouts.iter().filter_map(|layout| image.symbols.function_at(layout.function));
    let code = |function: &Symbol| function.address..function.address + function.size;
    facts.managed = Some(compiled.clone().map(code).collect());
    // The runtime also defines functions under other packages' names.
    let folder = |function: &Symbol| Some(image.source_line(function.address)?.file.rsplit_once('/')?.0);
    let runtime = image.symbols.named("runtime.main").and_then(folder);
    // Old generic code takes its dictionary as an integer, of which the pointer checks list a copy.
    let has = |name| image.symbols.named(name).is_some();
    let lists_dictionaries = has("runtime.checkptrAlignment") && !has("runtime.gcWriteBarrier2");
    let hides = |function: &&Symbol| {
        ["runtime.", "runtime/internal/", "internal/"].iter().any(|start| function.name.starts_with(start))
            || runtime.is_some() && folder(function) == runtime
            || lists_dictionaries && function.name.contains("[...]")
    };
    facts.hides_references = compiled.filter(hides).map(|function| function.address).collect();

    for function in image.symbols.iter().filter(|function| !function.name.contains("-tramp")) {
        let name = in_runtime(&function.name).unwrap_or_default();
        if UNROLLED.contains(&name) {
            facts.inlined.insert(function.address, code(function).end);
        } else if let Some(callee) = callee(image, facts, &function.name) {
            let is_void = callee.collects == Level::None;
            facts.voids_records.extend(is_void.then_some(function.address));
            facts.callees.insert(function.address, callee);
        }
    }
}

fn callee(image: &Image, facts: &Facts, full_name: &str) -> Option<Callee> {
    let (isa, convention) = (image.isa, convention(image.isa));
    let is_old = || image.symbols.named("runtime.gcWriteBarrier2").is_none();
    let anything = |names| registers(isa, names).map(|reg| (reg, Holds::Anything));
    let function = Callee {
        arguments: None,
        results: facts.results.iter().map(|&reg| (reg, Holds::Anything)).collect(),
        ending: Ending::Returns,
        keeps: callee_saved(isa),
        collects: Level::Error,
    };
    let leaf = Callee { collects: Level::None, ..function.clone() };
    // Packages of the runtime's own have aliases of `throw`.
    let is_throw = full_name.starts_with("internal/runtime/") && full_name.ends_with(".throw");
    let name = if is_throw { "throw" } else { in_runtime(full_name)? };
    let is_panic = name.starts_with("panic") && !name.starts_with("panicCheck") && !name.contains('.');
    Some(match name {
        _ if is_panic || DEAD_ENDS.contains(&name) => Callee { ending: Ending::Never, ..function },
        "morestack" | "morestack_noctxt" | "morestackc" => {
            let link = isa.abi().link.map(|link| (link, Holds::ReturnAddress));
            Callee {
                arguments: Some(Vec::new()),
                results: anything(convention.closure).chain(link).collect(),
                ..function
            }
        }
        _ if name.starts_with(BARRIER) => Callee {
            arguments: Some(Vec::new()),
            results: anything(if is_old() { "" } else { convention.barrier_buffer }).collect(),
            keeps: RegSet::GENERAL.minus(registers(isa, convention.barrier_scratch).collect()),
            ..leaf
        },
        _ if DIVISIONS.contains(&name) => Callee {
            arguments: Some(isa.abi().args.iter().map(|&reg| (reg, Argument::Integer)).collect()),
            results: isa.abi().args.iter().map(|&reg| (reg, Holds::Anything)).collect(),
            keeps: RegSet::GENERAL | RegSet::LANES,
            ..leaf
        },
        _ if BULK_BARRIERS.contains(&name) || OLD_BULK_BARRIERS.contains(&name) && is_old() => leaf,
        _ if INSTRUMENTS.contains(&name) => Callee { arguments: Some(Vec::new()), ..leaf },
        // From 1.26, which has one function for all failed bounds, ARM64 treats this call as an instruction.
        "memequal" if isa == Isa::Arm64 && image.symbols.named("runtime.panicBounds").is_some() => leaf,
        _ if ALLOCATORS.contains(&name) => {
            let result = registers(isa, convention.arguments).next()?;
            Callee { results: vec![(result, Holds::NewObject)], ..function }
        }
        _ => return None,
    })
}
