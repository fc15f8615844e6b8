//! Lists the stack maps in a file, whatever their format, and checks them without running.

mod class;
mod native;
pub(crate) mod print;
#[cfg(test)]
mod tests;
mod verify;

use crate::error::{Context, Error};
use crate::formats;
use crate::listing::{Function, Summary};
use crate::load::objects::ObjectFile;
use crate::producers;

/// Visits each function that has maps; with `verify`, only those that have problems. Returns what
/// could not be read, which in an archive does not stop the rest.
pub(crate) fn read(
    file: &ObjectFile,
    verify: bool,
    summary: &mut Summary,
    visit: &mut dyn FnMut(Function),
) -> Vec<Error> {
    if formats::class::is_java(&file.bytes) {
        let read = class::read(file, verify, summary, visit);
        return read.at(&file.name).err().into_iter().collect();
    }
    let units = match producers::units(file) {
        Ok(units) => units,
        Err(error) => return vec![error],
    };
    let mut errors = Vec::new();
    for unit in units {
        errors.extend(unit.map(|unit| native::read(&unit, verify, summary, visit)).err());
    }
    errors
}
