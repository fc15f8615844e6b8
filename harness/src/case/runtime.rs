//! A case's runtime.

use jitrig_model::error::{Context, Result};
use jitrig_model::image::Image;
use jitrig_model::number::Number;
use jitrig_model::signature::EntryCall;
use jitrig_model::{document, input};
use jitrig_producers::RuntimeMaker;
use jitrig_vm::runtime::Description;
use serde_json::Value;

use super::{Case, Source};

impl Case {
    /// The `runtime` table, or the file that it names.
    pub(super) fn description(&self, source: &Source) -> Result<Option<Description>> {
        let mut description: Description = match &self.runtime {
            None if self.unknown_imports.is_none() => return Ok(None),
            None => Description::default(),
            Some(Value::String(path)) => {
                let file = source.read(path)?;
                let read = || document::deserialize(document::parse(path, input::text(&file.bytes)?)?);
                read().at(&file.name)?
            }
            Some(table) => document::deserialize(table.clone()).at("runtime")?,
        };
        description.unknown_imports = self.unknown_imports.unwrap_or(description.unknown_imports);
        Ok(Some(description))
    }

    pub(super) fn new_runtime(
        &self,
        image: &mut Image,
        description: Option<&Description>,
    ) -> Result<RuntimeMaker> {
        let entry =
            EntryCall { name: &self.entry, args: &self.args, returns_double: self.expect.is_of_a_double() };
        // An object's entry may take an argument that nobody gave: 0 serves better than junk.
        let fallback: &[Number] = if self.object.is_some() { &[Number::Int(0)] } else { &[] };
        jitrig_producers::runtime(image, description, entry, fallback)
    }
}
