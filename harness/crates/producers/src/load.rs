//! Links files, and has every producer read its maps.

use std::slice;

use jitrig_link::{Container, Inputs, Object, ObjectFile, Options};
use jitrig_model::error::Result;
use jitrig_model::image::{Image, SymbolKind};
use jitrig_model::listing::{MappedFunction, StatedMap};
use jitrig_model::number::Number;
use jitrig_model::signature::EntryCall;
use jitrig_targets::Isa;
use jitrig_vm::runtime::{DescribedRuntime, Description, StandardRuntime};

use crate::llvm::section;
use crate::{ALL, Maps, Producer, RuntimeMaker, copies, opened};

/// Links a program against its runtime: its compiler's own, the described one, or the default.
/// `entries` are the functions that will be called, the main one first.
pub fn load(files: &[ObjectFile], entries: &[&str], description: Option<&Description>) -> Result<Image> {
    opened::refuse_to_run(files)?;
    for producer in ALL {
        if let Some(image) = producer.link_with_runtime(files, entries[0], description)? {
            return Ok(image);
        }
    }
    let mut image = empty_image(files)?;
    let mut supplied: Vec<&str> = StandardRuntime::names().collect();
    let mut wanted = entries.to_vec();
    if let Some(description) = description {
        description.define_data(&mut image)?;
        supplied.extend(description.names());
        wanted.extend(description.callees());
    }
    link_into(&mut image, files, Options { wanted: &wanted, supplied: &supplied })?;
    // A linked program brings its own collector, which ours stands in for.
    supplied.iter().for_each(|name| image.override_function(name));
    Ok(image)
}

/// The runtime that calls `entry`: its compiler's own, the described one, or the default. The last
/// two pass `fallback` if it has no arguments.
pub fn runtime(
    image: &mut Image,
    description: Option<&Description>,
    entry: EntryCall,
    fallback: &[Number],
) -> Result<RuntimeMaker> {
    for producer in ALL {
        if let Some(runtime) = producer.runtime(image, entry, description)? {
            return Ok(runtime);
        }
    }
    let entry = EntryCall { args: if entry.args.is_empty() { fallback } else { entry.args }, ..entry };
    Ok(match description {
        Some(description) => copies(DescribedRuntime::new(image, description, entry)?),
        None => copies(StandardRuntime::new(image, entry)?),
    })
}

/// An image for the ISA of `files`, in which data can be defined before they are linked.
pub fn empty_image(files: &[ObjectFile]) -> Result<Image> {
    opened::refuse_to_run(files)?;
    Ok(image_for(Inputs::parse(files)?.isa()?))
}

/// Code from C has no maps, which LLVM's rules allow for. A producer may set stricter ones.
pub(crate) fn image_for(isa: Isa) -> Image {
    Image { rules: section::RULES, ..Image::new(isa) }
}

/// Adds `files` and their maps at the image's free address. A name that they leave undefined is
/// the image's symbol of that name, or else a new import.
pub fn link_into(image: &mut Image, files: &[ObjectFile], options: Options) -> Result<()> {
    let objects = Inputs::parse(files)?.select(image, options.wanted)?;
    if let Some(object) =
        objects.iter().find(|object| object.container == Container::Coff && !object.is_linked())
    {
        let has_maps =
            |producer: &&&dyn Producer| producer.sections().iter().any(|name| object.section(name).is_some());
        let compiler =
            ALL.iter().find(has_maps).map_or(String::new(), |producer| format!(" from {}", producer.name()));
        return Err(opened::cannot_run(&object.name, &format!("a COFF object{compiler} for Windows")));
    }
    link(image, &objects, options.supplied)?;
    image.trap_defects()
}

pub(crate) fn link(image: &mut Image, objects: &[Object], supplied: &[&str]) -> Result<Vec<Box<dyn Maps>>> {
    let sections = Vec::from_iter(ALL.iter().flat_map(|producer| producer.sections()).copied());
    let linked = jitrig_link::link(image, objects, supplied, &sections)?;
    let mut starts = Vec::new();
    for producer in ALL {
        starts.extend(producer.function_starts(image, &linked)?);
    }
    linked.complete(image, starts);
    ALL.iter().map(|producer| producer.read(image, &linked)).collect()
}

/// The file's ISA, and whether it links and defines the entry.
pub fn survey(file: &ObjectFile, entry: &str) -> Result<(Isa, bool)> {
    let files = slice::from_ref(file);
    let mut image = empty_image(files)?;
    let defines = link_into(&mut image, files, Options::default()).is_ok()
        && (image.symbols.named(entry).is_some_and(|symbol| symbol.kind != SymbolKind::Import)
            || ALL.iter().any(|producer| producer.defines(&image, entry)));
    Ok((image.isa, defines))
}

/// Objects that are linked with no others, named after the first.
pub struct Unit {
    pub name: String,
    pub image: Image,
    pub(crate) maps: Vec<Box<dyn Maps>>,
}

impl Unit {
    /// See [`Maps::claims`].
    pub fn claims(&self) -> Vec<(u64, Vec<StatedMap>)> {
        self.maps.iter().flat_map(|maps| maps.claims(&self.image)).collect()
    }

    /// Visits each function that has maps.
    pub fn list(&self, visit: &mut dyn FnMut(MappedFunction)) {
        self.maps.iter().for_each(|maps| maps.list(&self.image, visit));
    }
}

/// The file, or each member of it if it is an archive.
pub fn units(file: &ObjectFile) -> Result<impl Iterator<Item = Result<Unit>>> {
    let opened = opened::open(file);
    let objects = opened.is_none().then(|| Inputs::parse(slice::from_ref(file))).transpose()?;
    let linked = objects.into_iter().flat_map(Inputs::into_all).map(|object| {
        let mut image = image_for(object.isa);
        let maps = link(&mut image, slice::from_ref(&object), &[])?;
        Ok(Unit { name: object.name, image, maps })
    });
    Ok(opened.into_iter().chain(linked))
}
