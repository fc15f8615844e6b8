//! The error for a call of an import that nothing serves. It names all such imports, in the form of a
//! runtime file, so that they need not be met one at a time.

use jitrig_model::error::Error;
use jitrig_model::image::layout::HOST_RETURN;
use jitrig_model::text::count;

use super::Runtime;
use crate::guest::Guest;

const MAX_LISTED: usize = 200;

/// `nothing` is the result of a function that has none to give.
pub fn error(guest: &Guest, runtime: &dyn Runtime, import: usize, nothing: &str) -> Error {
    let (image, name) = (&guest.image, &guest.image.imports[import]);
    let call = match guest.innermost() {
        HOST_RETURN => "the entry's tail call".to_owned(),
        pc => format!("the call before {}", image.symbols.describe(pc)),
    };
    let is_unknown = |&other: &usize| other != import && runtime.could_describe(image, other);
    let others =
        Vec::from_iter((0..image.imports.len()).filter(is_unknown).map(|other| &image.imports[other]));
    let tables = [name].into_iter().chain(others.iter().copied()).take(MAX_LISTED);
    let mut file = Vec::from_iter(tables.map(|name| table_for(name, nothing)));
    file.extend(
        (others.len() >= MAX_LISTED).then(|| format!("# and {} more", others.len() + 1 - MAX_LISTED)),
    );
    let also = match others.len() {
        0 => String::new(),
        more => format!(
            " The code has {} like it, which this run may never call.",
            count(more as u64, "other import")
        ),
    };
    Error::new(format_args!(
        "{call} is to the unknown import `{name}`.{also} Add the files that define them, try `--unknown-imports poll`, \
         or describe them in a runtime file (`--runtime FILE`, or `runtime = \"FILE\"` in a case), starting from this:\n\n{}",
        file.join("\n\n")
    ))
}

/// The lines that would describe `import`, going by its name.
fn table_for(import: &str, nothing: &str) -> String {
    let is_like = |words: &[&str]| words.iter().any(|word| import.to_lowercase().contains(word));
    let body = if is_like(&["alloc", "new"]) {
        "does = \"allocate\"        # or \"poll\", \"return\", \"fail\"\nsize = \"arg0\"            # in bytes\nlayout = \"conservative\"  # or which words are references".into()
    } else if is_like(&["poll", "safepoint", "collect", "yield"]) {
        "does = \"poll\"    # or \"allocate\", \"return\", \"fail\"".into()
    } else if is_like(&["deopt", "throw", "abort", "panic", "exit"]) {
        "does = \"return\"    # or \"poll\", \"fail\"\nreturns = \"never\"".into()
    } else {
        format!("does = \"return\"  # or \"allocate\", \"poll\", \"fail\"\nresult = {nothing}")
    };
    format!("[functions.{}]\n{body}", toml_edit::Key::new(import))
}
