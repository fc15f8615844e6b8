//! Replaces the built-in `gc_alloc` and `gc_poll` by descriptions of what they do.

use fastrand::Rng;
use toml::{Table, toml};

use super::case::Case;

pub fn describe(mut case: Case, _: &mut Rng) -> Option<Case> {
    let mut descriptions = toml! {
        gc_alloc = { does = "allocate", size = "arg0 * word + arg1", layout = { count = "arg0" } }
        gc_poll = { does = "poll" }
    };
    let assembly = case.assembled()?;
    descriptions.retain(|name, _| {
        assembly.label(name).is_none() && case.lines.iter().any(|line| line.text.ends_with(name))
    });
    let runtime = case.keys.entry("runtime").or_insert(Table::new().into()).as_table_mut()?;
    let functions = runtime.entry("functions").or_insert(Table::new().into()).as_table_mut()?;
    descriptions.retain(|name, _| !functions.contains_key(name));
    let describes_some = !descriptions.is_empty();
    functions.extend(descriptions);
    describes_some.then_some(case)
}
