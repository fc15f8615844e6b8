//! Which descriptors a run's coverage counts, and under which module.

use jitrig_model::image::{Image, Module};
use jitrig_targets::{Flow, decode_alone};

/// A descriptor at a call of one of these is there for the backtrace. No collection ever reads it here.
const RAISERS: [&str; 3] = ["caml_raise_exn", "caml_reraise_exn", "caml_ml_array_bound_error"];
/// The sizes that a direct call can have.
const CALL_BYTES: [u64; 2] = [4, 5];

pub(super) fn prepare(image: &mut Image, modules: &[String]) {
    let mut records = std::mem::take(&mut image.safepoints);
    records.retain(|record| !serves_backtraces(image, record.address));
    image.safepoints = records;
    if super::is_linked(image) {
        image.modules = modules.iter().filter_map(|name| module(image, name)).collect();
        image.modules.sort_by_key(|module| module.code.start);
    }
}

fn serves_backtraces(image: &Image, return_address: u64) -> bool {
    let callee = |size: u64| {
        let start = return_address.checked_sub(size)?;
        let at = image.symbols.function_at(start)?.entry().at(start);
        let call = decode_alone(image.isa, image.bytes_from(start)?, at)
            .filter(|call| call.end() == return_address)?;
        let Flow::Call(Some(target)) = call.flow else { return None };
        image.symbols.function_at(target.address())
    };
    CALL_BYTES.into_iter().filter_map(callee).any(|callee| RAISERS.contains(&callee.name.as_str()))
}

fn module(image: &Image, prefix: &str) -> Option<Module> {
    let name = prefix.strip_prefix("caml")?.trim_end_matches(['_', '.', '$']);
    let edge = |which| Some(image.symbols.named(&format!("{prefix}code_{which}"))?.address);
    let is_library = ["Stdlib", "Camlinternal", "Std_exit"].iter().any(|prefix| name.starts_with(prefix))
        || name == "Unix";
    Some(Module { name: name.into(), code: edge("begin")?..edge("end")?, is_library })
}
