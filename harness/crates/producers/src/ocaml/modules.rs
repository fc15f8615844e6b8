//! The OCaml modules among the files, in an order in which they can be initialised.

use jitrig_link::{Inputs, Object, ObjectFile};
use jitrig_model::error::Result;
use jitrig_model::image::Image;
use rustc_hash::FxHashMap;

use super::names::prefix_of;

/// The prefixes of the modules that a link takes, each after those that it refers to. Otherwise libraries come
/// first, and files keep their order, as they do for `ocamlopt`.
pub(crate) fn in_order(files: &[ObjectFile], wanted: &[&str]) -> Result<Vec<String>> {
    let inputs = Inputs::parse(files)?;
    let plain_files = inputs.plain_files();
    if inputs.all().all(|object| modules(object).is_empty()) {
        return Ok(Vec::new());
    }
    let image = Image::new(inputs.isa()?);
    let mut objects = inputs.select(&image, wanted)?;
    objects.rotate_left(plain_files);
    let numbered = objects.iter().enumerate();
    let definers: FxHashMap<_, _> = numbered
        .flat_map(|(index, object)| object.definitions().map(move |(name, _)| (name, index)))
        .collect();

    let mut order = Vec::new();
    let mut seen = vec![false; objects.len()];
    let mut pending: Vec<_> = (0..objects.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, is_ready)) = pending.pop() {
        if is_ready {
            order.extend(modules(&objects[index]));
        } else if !std::mem::replace(&mut seen[index], true) {
            pending.push((index, true));
            pending.extend(objects[index].needs().filter_map(|name| Some((*definers.get(name)?, false))));
        }
    }
    Ok(order)
}

/// Those of one object, in the order in which they were linked into it.
fn modules<'a>(object: &'a Object) -> Vec<String> {
    let module = |(name, value): (&'a str, u64)| Some((value, prefix_of(name, "gc_roots")?));
    let mut roots: Vec<_> = object.definitions().filter_map(module).collect();
    // The start-up code has a list of roots, and no initialiser.
    roots.retain(|(_, prefix)| !prefix.starts_with("caml_startup"));
    roots.sort_unstable();
    roots.dedup();
    roots.into_iter().map(|(_, module)| module.to_owned()).collect()
}

/// The modules that a linked program initialises, in order.
pub(crate) fn initialised(image: &Image) -> Vec<String> {
    let module = |name: &String| Some(prefix_of(name, "entry")?.to_owned());
    image.initialisers.iter().filter_map(module).collect()
}
