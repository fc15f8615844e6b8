//! What Cranelift's code for a module shows of its references.

use jitrig_model::facts::{Evidence, Facts, Level};
use jitrig_model::image::Image;
use jitrig_model::reference::{Compression, Tag, Tagging};

/// Cranelift spills whole registers, so a slot of four bytes is one that it made for a map. An
/// `i31` may be listed as an `anyref`, and omitted as itself.
const EVIDENCE: Evidence =
    Evidence { narrow_slot: Level::Error, merely_read: Level::Error, ..Evidence::TAGGED };

pub(super) fn add(image: &Image, facts: &mut Facts) {
    facts.evidence = EVIDENCE;
    facts.tagging = Tagging {
        references: vec![Tag { mask: 1, value: 0 }],
        compression: Some(Compression { base: 0, shift: 0 }),
        ..Tagging::default()
    };
    (facts.callees_pop, facts.omits_dead_ends) = (true, false);
    // The others are trampolines.
    let is_of_module = |name: &str| name.starts_with("wasm[") && name.contains("]::function[");
    let functions = image.symbols.iter().filter(|symbol| is_of_module(&symbol.name));
    let mut managed = Vec::from_iter(functions.map(|symbol| symbol.address..symbol.address + symbol.size));
    managed.sort_by_key(|code| code.start);
    facts.managed = Some(managed);
}
