//! Turns LLVM's records into safepoints.

use super::relocate::Table;
use super::unwind::is_code;
use crate::error::{Context, Result};
use crate::formats::llvm::{self, Function};
use crate::image::Image;

/// One file's functions, without those that the link discarded.
pub(super) fn read(image: &Image, tables: &[Table]) -> Result<Vec<Function>> {
    let mut functions = Vec::new();
    for table in tables.iter().filter(|table| table.name == llvm::SECTION) {
        functions.extend(llvm::read(&table.bytes).at(table.name)?);
    }
    functions.retain(|function| is_code(image, function.address));
    Ok(functions)
}

pub(super) fn add(image: &mut Image, functions: Vec<(&str, Function)>) -> Result<()> {
    for (file, function) in functions {
        for record in &function.records {
            let address = function.address + u64::from(record.offset);
            if let Some(statepoint) = record.statepoint() {
                let safepoint = statepoint.safepoint(image.isa.abi(), address).at(file)?;
                image.safepoints.push(safepoint);
            }
        }
    }
    Ok(())
}
