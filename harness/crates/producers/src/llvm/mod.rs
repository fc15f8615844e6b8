//! LLVM's statepoints, patchpoints and stackmaps.

mod listing;
mod records;
pub mod section;

use jitrig_link::Linked;
use jitrig_model::error::{Context, Result};
use jitrig_model::facts::Facts;
use jitrig_model::image::Image;

use crate::{Maps, Producer};

pub(super) struct Llvm;

impl Producer for Llvm {
    fn name(&self) -> &'static str {
        "LLVM"
    }

    fn sections(&self) -> &'static [&'static str] {
        &[section::SECTION]
    }

    fn function_starts(&self, image: &Image, linked: &Linked) -> Result<Vec<u64>> {
        Ok(functions(image, linked)?.iter().map(|(_, function)| function.address).collect())
    }

    fn read(&self, image: &mut Image, linked: &Linked) -> Result<Box<dyn Maps>> {
        let functions = functions(image, linked)?;
        Ok(Box::new(listing::Functions(records::add(image, functions)?)))
    }

    /// What the machine outliner has taken out of functions works on their frames and registers.
    fn add_facts(&self, image: &Image, facts: &mut Facts) {
        let outlined =
            image.symbols.functions().filter(|function| function.name.starts_with("OUTLINED_FUNCTION_"));
        facts.inlined.extend(outlined.map(|function| (function.address, function.address + function.size)));
    }
}

/// Each with the name of its file.
fn functions<'a>(image: &Image, linked: &Linked<'a>) -> Result<Vec<(&'a str, section::Function)>> {
    let mut all = Vec::new();
    for file in &linked.files {
        let functions = records::read(image, &file.tables).at(file.name)?;
        all.extend(functions.into_iter().map(|function| (file.name, function)));
    }
    Ok(all)
}
