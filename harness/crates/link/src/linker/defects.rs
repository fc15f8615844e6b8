//! Confines a relocation that cannot be applied to the code that depends on it.

use std::collections::BTreeMap;

use jitrig_model::error::{Error, Result};
use jitrig_model::image::{Defect, Image};
use jitrig_targets::Instruction;
use rustc_hash::FxHashMap;

use super::place::Layout;
use crate::container::object::Object;

/// A relocation in a section of code.
pub(super) struct Unapplied {
    pub file: usize,
    pub address: u64,
    pub error: Error,
}

/// An instruction is a defect alone. Data amid code makes one of its whole function, any part of
/// which may read it. Outside every function, the error refuses the link.
pub(super) fn add(image: &mut Image, objects: &[Object], layout: &Layout, all: Vec<Unapplied>) -> Result<()> {
    let mut marks = FxHashMap::default();
    let mut code: FxHashMap<u64, Vec<Instruction>> = FxHashMap::default();
    for Unapplied { file, address, error } in all {
        let Some(function) = image.symbols.function_at(address) else {
            return Err(error);
        };
        let marks = marks.entry(file).or_insert_with(|| data_marks(&objects[file], layout, file));
        let is_data =
            marks.range(function.address..=address).next_back().is_some_and(|(_, &is_data)| is_data);
        let instructions = code.entry(function.address).or_insert_with(|| image.instructions(function));
        let holder =
            instructions.get(instructions.partition_point(|instruction| instruction.end() <= address));
        let code = match holder {
            Some(instruction) if !is_data => instruction.address..instruction.end(),
            _ => function.address..function.address + function.size,
        };
        image.defects.push(Defect { code, error });
    }
    Ok(())
}

/// ARM's mapping symbols: whether data or code starts at each.
fn data_marks(object: &Object, layout: &Layout, file: usize) -> BTreeMap<u64, bool> {
    let marks = object.symbols.iter().filter(|symbol| symbol.is_mapping());
    let placement = &layout.files[file];
    marks
        .filter_map(|mark| Some((placement.address_of(object, mark)?, mark.name.starts_with("$d"))))
        .collect()
}
