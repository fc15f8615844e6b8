//! From an address to a file and a line, whatever format says so.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::image::Image;

/// Lines only adorn a finding, so a table is decoded when it is asked, and its faults are no errors.
pub trait Lines: fmt::Debug + Send + Sync {
    fn at<'a>(&'a self, image: &'a Image, address: u64) -> Option<SourceLine<'a>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLine<'a> {
    /// From the working directory, or else as the compiler was given it.
    pub file: &'a str,
    pub line: u64,
}

impl fmt::Display for SourceLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The file that a compiler in `directory` knew as `name`, relative if it is under the working directory.
pub fn locate(directory: &str, name: &str) -> String {
    let root = std::env::current_dir().unwrap_or_default();
    // The build may have been in another checkout, so its leading folders are dropped one by one.
    let tails = directory.match_indices('/').map(|(at, _)| &directory[at + 1..]);
    let mut paths =
        [directory].into_iter().chain(tails).map(|folder| from_root(&root, &Path::new(folder).join(name)));
    let found = paths.find(|path| root.join(path).is_file());
    found.map_or_else(|| name.to_owned(), |path| path.display().to_string())
}

/// `path` without `.` and `..`: relative if it is under `root`, if only through a link, and else absolute.
pub fn from_root(root: &Path, path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in root.join(path).components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            name => whole.push(name),
        }
    }
    let is_root = |folder: &&Path| folder.canonicalize().is_ok_and(|real| real == root);
    let within =
        whole.strip_prefix(root).ok().or_else(|| whole.strip_prefix(whole.ancestors().find(is_root)?).ok());
    within.unwrap_or(&whole).to_owned()
}
