//! Links ELF objects, static archives, executables and shared objects into an image.
//!
//! No code runs here: start-up code, constructors and `ifunc` resolvers are left alone.

mod archive;
mod elf;
mod foreign;
mod frame_tables;
mod globals;
mod names;
mod ocaml_modules;
mod place;
mod relocate;
mod stack_maps;
mod stubs;
#[cfg(test)]
mod tests;
mod unwind;

use std::path::Path;
use std::sync::Arc;

use jitrig_targets::Isa;

use crate::error::{Context, Result, bail};
use crate::formats::dwarf_lines::{self, LineTable};
use crate::formats::llvm;
use crate::image::Image;
use crate::input;
use archive::Inputs;
use elf::Object;
pub(crate) use frame_tables::descriptor_safepoint;
pub(crate) use ocaml_modules::ocaml_modules;
use relocate::{Linker, Table};
pub(crate) use stack_maps::{MappedFunction, Meaning};
pub(crate) use unwind::complete as complete_unwinding;

#[derive(Clone, Debug)]
pub(crate) struct ObjectFile {
    /// What errors call it.
    pub name: String,
    pub bytes: Vec<u8>,
}

/// What the rest of the run needs from a link, and gives to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options<'a> {
    /// Names to take from archives even if no object refers to them, such as the entry.
    pub wanted: &'a [&'a str],
    /// Names that the runtime has. A weak reference to any other undefined name is null.
    pub supplied: &'a [&'a str],
}

impl Default for Options<'_> {
    fn default() -> Self {
        Options { wanted: &["entry"], supplied: &[] }
    }
}

impl ObjectFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(ObjectFile {
            name: path.display().to_string(),
            bytes: input::read(path, input::MAX_BINARY_BYTES).at(path.display())?,
        })
    }
}

/// Links `files` into a new image, with no runtime in mind. Errors name the file.
pub(crate) fn load(files: &[ObjectFile]) -> Result<Image> {
    let mut image = empty_image(files)?;
    link_with(&mut image, files, Options::default())?;
    Ok(image)
}

/// An image for the ISA of `files`, in which data can be defined before they are linked.
pub(crate) fn empty_image(files: &[ObjectFile]) -> Result<Image> {
    let mut image = Image::new(Inputs::parse(files)?.isa()?);
    image.rules = llvm::RULES;
    Ok(image)
}

/// Adds `files` at the image's free address. A name that they leave undefined is the image's
/// symbol of that name, or else a new import.
pub(crate) fn link_with(image: &mut Image, files: &[ObjectFile], options: Options) -> Result<()> {
    let objects = Inputs::parse(files)?.select(image, options.wanted)?;
    link(image, &objects, options).map(drop)
}

/// One object linked alone, with LLVM's records as they were written.
pub(crate) struct Unit {
    pub name: String,
    pub image: Image,
    pub llvm: Vec<MappedFunction>,
}

/// The file, or each member of it if it is an archive.
pub(crate) fn units(file: &ObjectFile) -> Result<impl Iterator<Item = Result<Unit>>> {
    let inputs = Inputs::parse(std::slice::from_ref(file))?;
    let objects = inputs.objects.into_iter().chain(inputs.members);
    Ok(objects.map(|object| {
        let mut image = Image::new(object.isa);
        image.rules = llvm::RULES;
        let llvm = link(&mut image, std::slice::from_ref(&object), Options::default())?;
        let name = object.name;
        Ok(Unit { name, image, llvm })
    }))
}

fn link(image: &mut Image, objects: &[Object], options: Options) -> Result<Vec<MappedFunction>> {
    if let Some(other) = objects.iter().find(|object| object.isa != image.isa) {
        bail!("{}: it is {} code, but the rest is {}", other.name, other.isa, image.isa);
    }
    let layout = place::place(image, objects)?;
    let globals = globals::resolve(objects, &layout)?;

    let mut linker = Linker::new(image, objects, &layout, &globals, options.supplied);
    linker.relocate_all()?;
    let tables: Vec<_> = (0..objects.len()).map(|n| linker.tables(n)).collect();
    linker.finish()?;

    image.constructors.extend(layout.constructors(objects));
    let known_symbols = image.symbols.iter().count();
    names::add(image, objects, &layout, &globals);
    let mut maps = Vec::new();
    let mut starts = Vec::new();
    for (object, tables) in objects.iter().zip(&tables) {
        let file = object.name.as_str();
        starts.extend(unwind::read(image, tables).at(file)?);
        let functions = stack_maps::read(image, tables).at(file)?;
        maps.extend(functions.into_iter().map(|function| (file, function)));
        (image.line_tables).extend(line_table(image.isa, tables).map(Arc::new));
    }
    starts.extend(maps.iter().map(|(_, function)| function.address));
    names::add_anonymous_functions(image, starts);
    unwind::complete(image, known_symbols);
    frame_tables::add(image).at(objects.first().map_or("", |object| &object.name))?;
    stack_maps::add(image, maps)
}

fn line_table(isa: Isa, tables: &[Table]) -> Option<LineTable> {
    let named = |name| tables.iter().find(|table| table.name == name);
    let program = named(dwarf_lines::SECTION)?;
    let strings = named(dwarf_lines::STRINGS_SECTION).map_or(&[][..], |table| &table.bytes);
    let (bytes, word) = (program.bytes.to_vec(), isa.word() as u8);
    Some(LineTable::new(bytes, strings.to_vec(), word, program.bias))
}
