//! Addresses as the user knows them.

use cpp_demangle::DemangleOptions;
use jitrig_model::image::{Image, SymbolKind};
use jitrig_vm::show;

/// The name that a C++ function has in the source, if `symbol` is one.
pub fn source_name(symbol: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?.demangle(&options).ok()
}

fn demangled(place: String) -> String {
    let (symbol, offset) = place.split_at(place.find('+').unwrap_or(place.len()));
    source_name(symbol).map_or_else(|| place.clone(), |name| name + offset)
}

/// `function+0xN`, with the label or the source line that it has.
pub(super) fn code(image: &Image, address: u64) -> String {
    let place = demangled(image.symbols.describe(address));
    let is_inside = image.symbols.function_at(address).is_none_or(|function| function.address != address);
    let mut labels =
        image.symbols.iter().filter(|symbol| symbol.address == address && symbol.kind == SymbolKind::Label);
    let label = labels.next().filter(|_| is_inside).map(|label| label.name.clone());
    // The path of a case's own file would crowd every row of a schedule.
    let is_compiled = !image.code_sections.iter().any(|code| code.contains(&address));
    match label.or_else(|| show::code_place(image, address).filter(|_| is_compiled)?.source) {
        Some(own) => format!("{place} ({own})"),
        None => place,
    }
}

pub(super) fn data(image: &Image, address: u64) -> String {
    demangled(show::data_place(image, address))
}
