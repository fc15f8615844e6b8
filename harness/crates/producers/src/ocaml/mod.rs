//! OCaml's native code, and the frame tables that LLVM writes in its format.

mod facts;
mod frame_table;
mod listing;
mod modules;
mod names;
mod registers;
mod runtime;
mod stack_maps;

use jitrig_link::{Linked, ObjectFile};
use jitrig_model::error::{Context, Result};
use jitrig_model::facts::Facts;
use jitrig_model::image::Image;
use jitrig_model::signature::EntryCall;
use jitrig_vm::runtime::Description;

use crate::ocaml::runtime::OcamlRuntime;
use crate::{Maps, Producer, RuntimeMaker, copies};

pub(super) struct Ocaml;

impl Producer for Ocaml {
    fn name(&self) -> &'static str {
        "OCaml"
    }

    fn read(&self, image: &mut Image, linked: &Linked) -> Result<Box<dyn Maps>> {
        let file = linked.files.first().map_or("", |file| file.name);
        Ok(Box::new(listing::FrameTables(stack_maps::add(image, file).at(file)?)))
    }

    fn add_facts(&self, image: &Image, facts: &mut Facts) {
        facts::add(image, facts);
    }

    fn link_with_runtime(
        &self,
        files: &[ObjectFile],
        entry: &str,
        additions: Option<&Description>,
    ) -> Result<Option<Image>> {
        OcamlRuntime::link(files, entry, additions)
    }

    fn defines(&self, image: &Image, entry: &str) -> bool {
        OcamlRuntime::defines(image, entry)
    }

    fn runtime(
        &self,
        image: &mut Image,
        entry: EntryCall,
        additions: Option<&Description>,
    ) -> Result<Option<RuntimeMaker>> {
        if modules::initialised(image).is_empty() {
            return Ok(None);
        }
        Ok(Some(copies(OcamlRuntime::new(image, entry, additions)?)))
    }
}
