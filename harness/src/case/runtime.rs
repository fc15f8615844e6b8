//! Links a case's objects against its runtime: a described one, OCaml's, or the default.

use serde_json::Value;

use super::{Case, Source, document};
use crate::error::{Context, Result, bail};
use crate::image::Image;
use crate::input;
use crate::load::objects::{self, ObjectFile, Options};
use crate::runtime::{DescribedRuntime, Description, OcamlRuntime, Runtime, StandardRuntime};

type NewRuntime = Box<dyn Fn() -> Box<dyn Runtime>>;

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

    pub(super) fn link(&self, files: &[ObjectFile], description: Option<&Description>) -> Result<Image> {
        if let Some(image) = OcamlRuntime::link(files, &self.entry)? {
            if description.is_some() {
                bail!("runtime: OCaml's is built in, and takes no description");
            }
            return Ok(image);
        }
        let mut image = objects::empty_image(files)?;
        let mut supplied: Vec<&str> = StandardRuntime::names().collect();
        let mut wanted = self.entries();
        if let Some(description) = description {
            description.define_data(&mut image)?;
            supplied.extend(description.names());
            wanted.extend(description.initialisers());
        }
        objects::link_with(&mut image, files, Options { wanted: &wanted, supplied: &supplied })?;
        // A linked program brings its own collector, which ours stands in for.
        supplied.iter().for_each(|name| image.override_function(name));
        Ok(image)
    }

    pub(super) fn new_runtime(
        &self,
        image: &mut Image,
        description: Option<&Description>,
    ) -> Result<NewRuntime> {
        fn copies(runtime: impl Runtime + Clone + 'static) -> NewRuntime {
            Box::new(move || Box::new(runtime.clone()))
        }
        let args: Vec<i64> = self.args.iter().map(|arg| arg.0).collect();
        // An object's entry may take an argument that nobody gave: 0 serves better than junk.
        let is_left_out = args.is_empty() && self.object.is_some();
        let args = match is_left_out && image.ocaml_modules.is_empty() {
            true => vec![0],
            false => args,
        };
        Ok(match description {
            Some(description) => copies(DescribedRuntime::new(image, description, &self.entry, &args)?),
            None if image.ocaml_modules.is_empty() => {
                copies(StandardRuntime::new(image, &self.entry, &args)?)
            }
            None => copies(OcamlRuntime::new(image, &self.entry, &args)?),
        })
    }
}
