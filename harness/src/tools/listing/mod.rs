//! Lists the stack maps in a file, whatever their format, and checks them without running.

mod native;
pub(crate) mod print;
#[cfg(test)]
mod tests;

use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Error};
use jitrig_model::listing::{Function, Summary};
use jitrig_producers::jvm;

/// Visits each function that has maps; with `verify`, only those that have problems. Returns what
/// could not be read, which in an archive does not stop the rest.
pub(crate) fn read(
    file: &ObjectFile,
    verify: bool,
    summary: &mut Summary,
    visit: &mut dyn FnMut(Function),
) -> Vec<Error> {
    let mut errors = Vec::new();
    let has_maps = if jvm::class::is_java(&file.bytes) {
        jvm::listing::read(file, verify, summary, visit).at(&file.name).map_err(|error| errors.push(error))
            != Ok(0)
    } else {
        let before = summary.records;
        let units = jitrig_producers::units(file).map_err(|error| errors.push(error));
        for unit in units.into_iter().flatten() {
            match unit {
                Ok(unit) => errors.extend(native::read(&unit, verify, summary, visit)),
                Err(error) => errors.push(error),
            }
        }
        summary.records > before
    };
    if verify && !has_maps && errors.is_empty() {
        errors.push(Error::new(format_args!("{}: there are no stack maps to verify", file.name)));
    }
    errors
}
