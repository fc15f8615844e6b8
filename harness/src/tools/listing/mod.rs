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
    if jvm::class::is_java(&file.bytes) {
        let read = jvm::listing::read(file, verify, summary, visit);
        return read.at(&file.name).err().into_iter().collect();
    }
    let units = match jitrig_producers::units(file) {
        Ok(units) => units,
        Err(error) => return vec![error],
    };
    let mut errors = Vec::new();
    for unit in units {
        errors.extend(unit.map(|unit| native::read(&unit, verify, summary, visit)).err());
    }
    errors
}
