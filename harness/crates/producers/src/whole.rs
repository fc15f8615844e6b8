//! Loads all the code of some files, with no entry to choose among an archive's members.

use std::slice;

use jitrig_link::{Inputs, Object, ObjectFile};
use jitrig_model::error::{Error, Result};
use jitrig_vm::runtime::{Description, StandardRuntime};
use rustc_hash::FxHashSet;

use crate::load::{Unit, image_for, link};
use crate::opened;

/// As few images as will hold every object, in the order of their first ones, and an error for each
/// object that is in none.
pub fn whole(files: &[ObjectFile], description: Option<&Description>) -> Vec<Result<Unit>> {
    if let [file] = files {
        let object = file.object().ok().flatten();
        if let Some(producer) = opened::maker(file, object.as_ref()) {
            return vec![opened::open_as(producer, file)];
        } else if let Some(object) = object {
            return vec![unit(&[object], description)];
        }
    }
    if let Err(error) = opened::refuse_to_link(files) {
        return vec![Err(error)];
    }
    let (inputs, unreadable) = match Inputs::parse_what_is_readable(files) {
        Ok(parsed) => parsed,
        Err(error) => return vec![Err(error)],
    };
    let objects = Vec::from_iter(inputs.into_all());
    let mut units = match objects.is_empty() {
        true => Vec::new(),
        false => together_or_apart(objects, description),
    };
    units.extend(unreadable.into_iter().map(Err));
    units
}

fn together_or_apart(objects: Vec<Object>, description: Option<&Description>) -> Vec<Result<Unit>> {
    let together = unit(&objects, description);
    if together.is_ok() || objects.len() == 1 {
        return vec![together];
    }
    let alone = |object: &Object| unit(slice::from_ref(object), description);
    let (mut names, mut errors) = (FxHashSet::default(), Vec::<Error>::new());
    let (mut agreeing, mut others) = (Vec::<Object>::new(), Vec::new());
    for object in objects {
        let clashes = agreeing.first().is_some_and(|first| first.isa != object.isa)
            || object.definitions().any(|(name, _)| names.contains(name));
        match alone(&object) {
            Err(error) => errors.push(error),
            Ok(unit) if clashes => others.push(Ok(unit)),
            Ok(_) => {
                names.extend(object.definitions().map(|(name, _)| name.to_owned()));
                agreeing.push(object);
            }
        }
    }
    let mut units = match agreeing.first().map(|_| unit(&agreeing, description)) {
        Some(Ok(unit)) => vec![Ok(unit)],
        _ => agreeing.iter().map(alone).collect(),
    };
    units.extend(others.into_iter().chain(errors.into_iter().map(Err)));
    units
}

fn unit(objects: &[Object], description: Option<&Description>) -> Result<Unit> {
    let mut image = image_for(objects[0].isa);
    let mut supplied: Vec<&str> = StandardRuntime::names().collect();
    if let Some(description) = description {
        description.define_data(&mut image)?;
        supplied.extend(description.names());
    }
    let maps = link(&mut image, objects, &supplied)?;
    supplied.iter().for_each(|name| image.override_function(name));
    Ok(Unit { name: objects[0].name.clone(), image, maps })
}
