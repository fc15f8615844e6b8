//! The conformance cases, embedded so that an installed `jitrig` has them.

#![warn(missing_docs)]

use std::path::Path;

use include_dir::{Dir, DirEntry, include_dir};

static CASES: Dir = include_dir!("$CARGO_MANIFEST_DIR/cases");

/// The path of every file, in order, relative to the corpus's root.
pub fn paths() -> Vec<&'static Path> {
    let (mut paths, mut pending) = (Vec::new(), Vec::from_iter(CASES.entries()));
    while let Some(entry) = pending.pop() {
        match entry {
            DirEntry::Dir(folder) => pending.extend(folder.entries()),
            DirEntry::File(file) => paths.push(file.path()),
        }
    }
    paths.sort();
    paths
}

/// The contents of the file at one of [`paths`].
pub fn file(path: &Path) -> Option<&'static [u8]> {
    CASES.get_file(path).map(|file| file.contents())
}
