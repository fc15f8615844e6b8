//! Turns OCaml-style frame tables into safepoints.

use jitrig_targets::RegSet;
use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::formats::ocaml;
use crate::image::{Image, MapRules};

pub(super) fn add(image: &mut Image) -> Result<()> {
    let known: FxHashSet<_> = image.safepoints.iter().map(|s| s.address).collect();
    let descriptors = ocaml::descriptors(image)?;
    let new = (descriptors.iter()).filter(|descriptor| !known.contains(&descriptor.return_address));
    let isa = image.isa;
    (image.safepoints).extend(new.map(|descriptor| descriptor.safepoint(isa)));

    // LLVM's `gc "ocaml"` writes the same tables for code that keeps the C convention.
    let is_from_ocamlopt =
        |module| (image.symbols.named(&format!("caml{module}__gc_roots"))).is_some();
    if ocaml::tables(image).any(|(module, _)| is_from_ocamlopt(module)) {
        image.rules = MapRules::STRICT;
        image.convention.callee_saved = RegSet::EMPTY;
    }
    Ok(())
}
