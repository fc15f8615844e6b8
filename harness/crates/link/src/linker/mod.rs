//! Links objects and static archives, and ELF executables and shared objects, into an image.
//!
//! No code runs here: start-up code, constructors and `ifunc` resolvers are left alone.

mod defects;
mod globals;
mod landing_pads;
mod lines;
mod names;
mod place;
mod relocate;
mod stubs;
mod unwind;

use std::sync::Arc;

use jitrig_model::error::{Result, bail};
use jitrig_model::image::Image;
use jitrig_targets::relocation::windows_abi;

use crate::container::{Container, Object};
use relocate::Linker;
pub use relocate::Table;
pub use unwind::complete as complete_unwinding;

/// What the rest of the run needs from a link, and gives to it.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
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

/// Objects that have their place in an image, for their compilers' maps to be read.
pub struct Linked<'a> {
    pub files: Vec<LinkedFile<'a>>,
    /// Of the functions that unwind tables describe.
    function_starts: Vec<u64>,
    /// How many of the image's symbols are not from these files.
    known_symbols: usize,
}

pub struct LinkedFile<'a> {
    pub name: &'a str,
    pub tables: Vec<Table<'a>>,
}

/// Adds `objects` at the image's free address, and keeps the named `sections` as tables. A name
/// that they leave undefined is the image's symbol of that name, or else a new import.
/// [`Linked::complete`] must follow. Errors name the file.
pub fn link<'a>(
    image: &mut Image,
    objects: &'a [Object<'a>],
    supplied: &[&str],
    sections: &[&str],
) -> Result<Linked<'a>> {
    if let Some(other) = objects.iter().find(|object| object.isa != image.isa) {
        bail!("{}: it is {} code, but the rest is {}", other.name, other.isa, image.isa);
    }
    if let Some(other) = objects.iter().find(|object| object.container != objects[0].container) {
        bail!("{}: it is for another operating system than {}", other.name, objects[0].name);
    }
    if let Some(linked) =
        objects.iter().find(|object| object.container != Container::Elf && object.is_linked())
    {
        let what = if linked.container == Container::MachO { "Mach-O" } else { "PE" };
        bail!("{}: it is a linked {what} file, which is not supported; pass its objects", linked.name);
    }
    if objects.iter().any(|object| object.container == Container::Coff) {
        image.c_abi = windows_abi(image.isa);
        image.convention.callee_saved = image.c_abi.callee_saved;
    }
    let layout = place::place(image, objects)?;
    let globals = globals::resolve(objects, &layout)?;

    let mut linker = Linker::new(image, objects, &layout, &globals, supplied, sections);
    linker.relocate_all()?;
    let file = |(index, object): (usize, &'a Object)| LinkedFile {
        name: &object.name,
        tables: linker.tables(index),
    };
    let files: Vec<_> = objects.iter().enumerate().map(file).collect();
    let unapplied = linker.finish()?;

    image.constructors.extend(layout.constructors(objects));
    let known_symbols = image.symbols.iter().count();
    names::add(image, objects, &layout, &globals);
    defects::add(image, objects, &layout, unapplied)?;
    let mut function_starts = Vec::new();
    for (object, LinkedFile { tables, .. }) in objects.iter().zip(&files) {
        let described = unwind::read(image, tables);
        landing_pads::add_compact(image, tables, &described);
        function_starts.extend(described);
        (image.line_tables).extend(lines::table(object, tables).map(|table| Arc::new(table) as _));
    }
    Ok(Linked { files, function_starts, known_symbols })
}

impl Linked<'_> {
    /// Names the functions that only tables know of, with `more_starts`, and works out the frames
    /// that no table describes.
    pub fn complete(&self, image: &mut Image, more_starts: Vec<u64>) {
        names::add_anonymous_functions(image, [&self.function_starts[..], &more_starts].concat());
        unwind::complete(image, self.known_symbols);
    }
}
