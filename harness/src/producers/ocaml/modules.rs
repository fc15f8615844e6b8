//! The OCaml modules among the files, in an order in which they can be initialised.

use rustc_hash::FxHashMap;

use super::ObjectFile;
use super::archive::{Inputs, definitions, needs};
use super::elf::Object;
use crate::error::Result;
use crate::image::Image;

/// The modules that a link takes, each after those that it refers to. Otherwise libraries come
/// first, and files keep their order, as they do for `ocamlopt`.
pub(crate) fn ocaml_modules(files: &[ObjectFile], wanted: &str) -> Result<Vec<String>> {
    let inputs = Inputs::parse(files)?;
    let plain_files = inputs.objects.len();
    if inputs.objects.iter().chain(&inputs.members).all(|object| modules(object).is_empty()) {
        return Ok(Vec::new());
    }
    let image = Image::new(inputs.isa()?);
    let mut objects = inputs.select(&image, &[wanted])?;
    objects.rotate_left(plain_files);
    let numbered = objects.iter().enumerate();
    let definers: FxHashMap<_, _> =
        numbered.flat_map(|(index, object)| definitions(object).map(move |name| (name, index))).collect();

    let mut order = Vec::new();
    let mut seen = vec![false; objects.len()];
    let mut pending: Vec<_> = (0..objects.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, is_ready)) = pending.pop() {
        if is_ready {
            order.extend(modules(&objects[index]));
        } else if !std::mem::replace(&mut seen[index], true) {
            pending.push((index, true));
            pending.extend(needs(&objects[index]).filter_map(|name| Some((*definers.get(name)?, false))));
        }
    }
    Ok(order)
}

/// Those of one object, in the order in which they were linked into it.
fn modules(object: &Object) -> Vec<String> {
    let defined = object.globals().filter(|symbol| symbol.home != super::elf::Home::Undefined);
    let mut roots: Vec<_> = defined
        .filter_map(|symbol| {
            Some((symbol.value, symbol.name.strip_prefix("caml")?.strip_suffix("__gc_roots")?))
        })
        .collect();
    roots.sort_unstable();
    roots.dedup();
    roots.into_iter().map(|(_, module)| module.to_owned()).collect()
}
