//! Turns OCaml-style frame tables into safepoints.

use jitrig_model::error::{Error, Result, bail};
use jitrig_model::image::{Defect, Image};
use jitrig_model::stack_map::{FrameRule, MapRules, StackMap};
use jitrig_targets::{Instruction, RegSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ocaml::frame_table::{self, Descriptor};

pub(super) fn add(image: &mut Image, file: &str) -> Result<Vec<Descriptor>> {
    // LLVM's `gc "ocaml"` writes the same tables for code that keeps the C convention.
    let is_from_ocamlopt = |module| (image.symbols.named(&format!("{module}gc_roots"))).is_some();
    if frame_table::tables(image).any(|(module, _)| is_from_ocamlopt(module)) {
        image.rules = MapRules::STRICT;
        image.convention.callee_saved = RegSet::EMPTY;
    }
    let known: FxHashSet<_> = image.safepoints.iter().map(|s| s.address).collect();
    let descriptors = frame_table::descriptors(image)?;
    let new = descriptors
        .iter()
        .filter(|descriptor| !descriptor.is_callback() && !known.contains(&descriptor.return_address));
    image.safepoints.reserve(descriptors.len());
    for descriptor in new {
        image.safepoints.push(descriptor_safepoint(image, descriptor));
    }
    let mut code = FxHashMap::default();
    for Descriptor { return_address, flaw, .. } in &descriptors {
        let Some(flaw) = flaw else { continue };
        let place = image.symbols.describe(*return_address);
        let call = image.symbols.function_returning_to(*return_address).and_then(|function| {
            let code = code.entry(function.address).or_insert_with(|| image.instructions(function));
            let call = &code[code.binary_search_by_key(return_address, Instruction::end).ok()?];
            Some(call.address..call.end())
        });
        let Some(code) = call else {
            bail!("the descriptor for {place}: {flaw}");
        };
        let error = Error::new(format_args!("{file}: the descriptor for {place}: {flaw}"));
        image.defects.push(Defect { code, error });
    }
    Ok(descriptors)
}

/// Under the C convention a frame also saves registers, which only unwinding shows. And LLVM's
/// frame size omits a return address that the call pushed.
pub(super) fn descriptor_safepoint(image: &Image, descriptor: &Descriptor) -> StackMap {
    let mut safepoint = descriptor.safepoint(image.isa);
    let abi = image.isa.abi();
    if image.convention.callee_saved != RegSet::EMPTY
        && let Some(unwound) = image.unwind_rule(safepoint.address)
    {
        let size = u64::from(descriptor.frame_size) + abi.pushed_by_call();
        safepoint.frame = Some(FrameRule { caller_sp: (abi.sp, size as i64), ..unwound.clone() });
    }
    safepoint
}
