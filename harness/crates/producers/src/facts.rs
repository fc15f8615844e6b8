//! What is known of an image's code without running it.

use jitrig_model::error::{Result, bail};
use jitrig_model::facts::{Argument, Callee, Facts};
use jitrig_model::image::{Image, SymbolKind};
use jitrig_model::signature::{Role, Signature};
use jitrig_targets::RegSet;
use jitrig_vm::runtime::{Description, StandardRuntime};
use rustc_hash::FxHashSet;

use crate::{ALL, Maps, Unit};

/// The C library's and the unwinder's functions that never return to their call.
const DEAD_ENDS: &[&str] = &[
    "abort",
    "exit",
    "_exit",
    "longjmp",
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
    "__llvm_deoptimize",
];

/// What a prologue calls to touch a large frame. Compilers keep nothing in the registers that these spoil.
const STACK_PROBES: &[&str] = &["__chkstk", "___chkstk_ms", "__chkstk_darwin", "__rust_probestack"];

/// The functions that compilers call for blocks of memory, and how many addresses each takes first.
const BLOCK_FUNCTIONS: &[(&str, usize)] =
    &[("memcpy", 2), ("memmove", 2), ("memcmp", 2), ("bcmp", 2), ("memset", 1)];

/// The facts of the default runtime, then of the image's compiler, then of the description.
pub fn facts(image: &mut Image, description: Option<&Description>) -> Result<Facts> {
    gather(image, &[], description)
}

impl Unit {
    /// Like [`facts`], with what the readers of its maps have learnt.
    pub fn facts(&mut self, description: Option<&Description>) -> Result<Facts> {
        gather(&mut self.image, &self.maps, description)
    }
}

fn gather(image: &mut Image, maps: &[Box<dyn Maps>], description: Option<&Description>) -> Result<Facts> {
    let mut facts = Facts::new(image);
    let is_code = |kind| matches!(kind, SymbolKind::Import | SymbolKind::Function { .. });
    for symbol in image.symbols.iter().filter(|symbol| is_code(symbol.kind)) {
        facts.callees.extend(library_function(image, &symbol.name).map(|callee| (symbol.address, callee)));
    }
    ALL.iter().for_each(|producer| producer.add_facts(image, &mut facts));
    maps.iter().for_each(|maps| maps.add_facts(image, &mut facts));
    if let (Some(producer), None) = (image.producer, &facts.managed) {
        bail!(
            "the paths of code from {producer} are not analysed; `jitrig maps --verify` checks the form of its maps"
        );
    }
    if let Some(description) = description {
        description.names().for_each(|name| image.override_function(name));
        // The trap may be in another of the program's files. The records for it are then not verified.
        description.null_trap.iter().for_each(|name| _ = image.set_null_trap(name));
        let (tagging, signatures) = description.signatures(image)?;
        facts.set_tagging(tagging);
        description.heap_base_register(image).into_iter().for_each(|reg| facts.set_heap_base(reg));
        let described = FxHashSet::from_iter(description.names());
        for (name, signature) in image.imports.iter().zip(signatures) {
            if let (Some(symbol), Some(signature)) = (image.symbols.named(name), signature)
                && described.contains(name.as_str())
            {
                facts.callees.insert(symbol.address, Callee::of(&signature));
            }
        }
    }
    Ok(facts)
}

fn library_function(image: &Image, name: &str) -> Option<Callee> {
    let abi = image.c_abi;
    if STACK_PROBES.contains(&name) {
        let probe = Callee::of(&Signature::c(abi, Role::Plain, &[], None));
        return Some(Callee { keeps: RegSet::GENERAL | RegSet::LANES, ..probe });
    }
    if DEAD_ENDS.contains(&name) {
        return Some(Callee::of(&Signature::c(abi, Role::NeverReturns, &[], None)));
    }
    let mut callee = Callee::of(&StandardRuntime::signature_of(image, name)?);
    let addresses = BLOCK_FUNCTIONS.iter().find(|(known, _)| *known == name).map_or(0, |&(_, count)| count);
    callee.arguments.iter_mut().flatten().take(addresses).for_each(|(_, holds)| *holds = Argument::Address);
    Some(callee)
}
