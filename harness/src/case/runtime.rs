//! A case's runtime.

use jitrig_model::error::{Context, Result};
use jitrig_model::image::Image;
use jitrig_model::{document, input};
use jitrig_producers::RuntimeMaker;
use jitrig_vm::runtime::Description;
use serde_json::Value;

use super::{Case, Source};

impl Case {
    /// The `runtime` table, or the file that it names.
    pub(super) fn description(&self, source: &Source) -> Result<Option<Description>> {
        Ok(Some(match &self.runtime {
            None => return Ok(None),
            Some(Value::String(path)) => {
                let file = source.read(path)?;
                let read = || document::deserialize(document::parse(path, input::text(&file.bytes)?)?);
                read().at(&file.name)?
            }
            Some(table) => document::deserialize(table.clone()).at("runtime")?,
        }))
    }

    pub(super) fn new_runtime(
        &self,
        image: &mut Image,
        description: Option<&Description>,
    ) -> Result<RuntimeMaker> {
        let args: Vec<i64> = self.args.iter().map(|arg| arg.0).collect();
        // An object's entry may take an argument that nobody gave: 0 serves better than junk.
        let fallback: &[i64] = if self.object.is_some() { &[0] } else { &[] };
        jitrig_producers::runtime(image, description, &self.entry, &args, fallback)
    }
}
