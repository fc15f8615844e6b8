//! What Dart's code shows of its values, and what its shared stubs do.

use jitrig_model::facts::{Callee, Ending, Evidence, Facts, Holds, Level};
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_model::reference::{Tag, Tagging};
use jitrig_targets::{Abi, Effect, Instruction, RegSet};

use super::registers::{ARGUMENTS, CACHED_ANSWER, POOL, RESULTS, SCRATCH, SHARED, THREAD};

/// The one shared stub that is called through the thread.
pub const STACK_CHECK: &str = "stub StackOverflowShared";
/// The one stub that has no record and a result.
pub const CACHE_SEARCH: &str = "stub SubtypeTestCache";

const KEPT: RegSet = RegSet::GENERAL.without(SCRATCH).union(RegSet::LANES);

/// Every tagged word that is live is listed, small integers too. Unboxed numbers are passed and returned.
const EVIDENCE: Evidence =
    Evidence { dereferenced: Level::Error, received: Level::None, ..Evidence::EXHAUSTIVE };

pub fn add(image: &Image, facts: &mut Facts) {
    facts.evidence = EVIDENCE;
    facts.tagging = Tagging { references: vec![Tag { mask: 1, value: 1 }], ..Tagging::default() };
    (facts.arguments, facts.results) = (ARGUMENTS.to_vec(), RESULTS.to_vec());
    facts.reserved = RegSet::from_iter([THREAD, POOL]);
    // Write barriers do keep them all. So does C, as far as the code goes on to use them.
    facts.kept_without_record = KEPT;
    facts.omits_dead_ends = false;
    facts.managed = Some(image.segments.iter().map(|segment| segment.range()).collect());
    // A function's name is no sign that it is the C library's.
    facts.callees.clear();
    let has_maps = |function: &Symbol| {
        let next = image.safepoints.partition_point(|map| map.address <= function.address);
        image.safepoints.get(next).is_some_and(|map| map.address <= function.address + function.size)
    };
    for symbol in image.symbols.iter() {
        let stub = match symbol.kind {
            SymbolKind::Import if symbol.name == CACHE_SEARCH => {
                let results = vec![(CACHED_ANSWER, Holds::Integer)];
                Some(Callee { results, collects: Level::None, ..saves_everything() })
            }
            SymbolKind::Import => Some(saves_everything()),
            _ if has_maps(symbol) => None,
            _ => shared_stub(image.c_abi, &image.instructions(symbol)),
        };
        facts.callees.extend(stub.map(|stub| (symbol.address, stub)));
    }
}

fn saves_everything() -> Callee {
    Callee {
        arguments: Some(Vec::new()),
        results: Vec::new(),
        ending: Ending::Returns,
        keeps: KEPT,
        collects: Level::Error,
    }
}

/// A stripped snapshot has no names, so such a stub is known by its pushing every register. It throws if it
/// has no return, and boxes an integer if it overwrites a word that it pushed.
fn shared_stub(abi: &Abi, code: &[Instruction]) -> Option<Callee> {
    let stored = |instruction: &Instruction| {
        instruction.effects().iter().find_map(|effect| match effect {
            Effect::Store { from, .. } => from.register(),
            _ => None,
        })
    };
    let saves = |run: &[Instruction]| run.iter().rev().map(stored).eq(SHARED.map(Some));
    let rest = &code[code.windows(SHARED.len()).position(saves)?..];
    let overwrites =
        |effect: &Effect| matches!(effect, Effect::Store { address, .. } if address.base == Some(abi.fp));
    Some(if !rest.iter().any(Instruction::returns) {
        Callee { ending: Ending::Never, ..saves_everything() }
    } else if rest.iter().flat_map(Instruction::effects).any(overwrites) {
        Callee { results: vec![(RESULTS[0], Holds::NewObject)], ..saves_everything() }
    } else {
        saves_everything()
    })
}
