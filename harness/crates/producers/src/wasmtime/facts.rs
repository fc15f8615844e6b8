//! What Cranelift's code for a module shows of its references.

use jitrig_model::facts::{Callee, Ending, Evidence, Facts, Holds, Level};
use jitrig_model::image::Image;
use jitrig_model::reference::{Compression, Tag, Tagging};
use jitrig_targets::RegSet;

/// Cranelift spills whole registers, so a slot of four bytes is one that it made for a map. An
/// `i31` may be listed as an `anyref`, and omitted as itself.
const EVIDENCE: Evidence =
    Evidence { narrow_slot: Level::Error, merely_read: Level::Error, ..Evidence::TAGGED };

/// The builtins that never reach the collector, though their calls have records.
const LEAVES: &[&str] = &[
    "drop_gc_ref",
    "get_instance_id",
    "is_subtype",
    "memory_copy",
    "memory_fill",
    "ref_func",
    "table_get_lazy_init_func_ref",
];

pub(super) fn add(image: &Image, facts: &mut Facts) {
    facts.evidence = EVIDENCE;
    facts.tagging = Tagging {
        references: vec![Tag { mask: 1, value: 0 }],
        compression: Some(Compression { base: 0, shift: 0 }),
        ..Tagging::default()
    };
    (facts.callees_pop, facts.omits_dead_ends) = (true, false);
    // Its optimiser runs after the maps are made, and keeps copies and field addresses across calls.
    facts.collector_moves = false;
    let abi = image.c_abi;
    let others = abi
        .clobbered_by_call()
        .and(RegSet::GENERAL)
        .iter()
        .filter(|&reg| reg != abi.result && Some(reg) != abi.link);
    facts.results = [abi.result].into_iter().chain(others).collect();
    let leaf = Callee {
        arguments: None,
        results: facts.results.iter().map(|&reg| (reg, Holds::Anything)).collect(),
        ending: Ending::Returns,
        keeps: abi.callee_saved | abi.callee_saved_lanes,
        collects: Level::None,
    };
    let leaves = LEAVES.iter().filter_map(|name| image.symbols.named(&format!("wasmtime_builtin_{name}")));
    facts.callees.extend(leaves.map(|symbol| (symbol.address, leaf.clone())));
    // The others are trampolines.
    let is_of_module = |name: &str| name.starts_with("wasm[") && name.contains("]::function[");
    let functions = image.symbols.iter().filter(|symbol| is_of_module(&symbol.name));
    let mut managed = Vec::from_iter(functions.map(|symbol| symbol.address..symbol.address + symbol.size));
    managed.sort_by_key(|code| code.start);
    facts.managed = Some(managed);
}
