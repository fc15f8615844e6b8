//! Where a case's text, and the files that it names, come from.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::path::{Component, Path, PathBuf};
use std::slice;

use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::{document, input};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sweep::Sweep;

/// The keys whose strings are paths.
pub(crate) const PATH_KEYS: [&str; 3] = ["/object", "/patch/objects", "/runtime"];
/// The limit for all the files that are linked together.
const MAX_LINKED_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Source {
    /// What reports call it.
    pub name: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Origin {
    File(#[serde(with = "any_path")] PathBuf),
    /// A path within the built-in corpus.
    BuiltIn(PathBuf),
    /// A case made in memory. Its paths are relative to `folder`.
    Document {
        document: Value,
        folder: PathBuf,
    },
}

impl Source {
    pub fn file(path: &Path) -> Self {
        Source { name: path.display().to_string(), origin: Origin::File(path.to_owned()) }
    }

    /// A case whose paths are relative to the working directory.
    pub fn from_document(name: impl Into<String>, document: Value) -> Self {
        Source { name: name.into(), origin: Origin::Document { document, folder: PathBuf::new() } }
    }

    /// The case's own file, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::File(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it is anything but a plain file, and so may not give its text twice.
    pub fn is_pipe(&self) -> bool {
        self.path().is_some_and(|path| path.metadata().is_ok_and(|file| !file.is_file()))
    }

    pub fn document(&self) -> Result<Value> {
        match &self.origin {
            Origin::File(path) => document::parse(&path.to_string_lossy(), &input::read_text(path)?),
            Origin::BuiltIn(path) => document::parse(&path.to_string_lossy(), input::text(built_in(path)?)?),
            Origin::Document { document, .. } => Ok(document.clone()),
        }
    }

    /// Where a file that the case names is, unless it is built in.
    fn locate(&self, relative: &str) -> Option<PathBuf> {
        match &self.origin {
            Origin::File(case) => Some(beside(case, relative)),
            Origin::Document { folder, .. } => Some(folder.join(relative)),
            Origin::BuiltIn(_) => None,
        }
    }

    /// The case's own file and those that any of its variants names, as far as it can be read.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        self.named().into_iter().map(|(_, path)| path).chain(self.path().map(Path::to_owned)).collect()
    }

    /// Each with the one of [`PATH_KEYS`] that names it.
    fn named(&self) -> BTreeSet<(&'static str, PathBuf)> {
        let mut files = BTreeSet::new();
        // Reading a pipe would leave nothing for the run.
        if self.is_pipe() {
            return files;
        }
        let sweep = self.document().and_then(Sweep::of);
        for document in sweep.iter().flat_map(Sweep::documents).filter_map(|(_, document)| document.ok()) {
            for (key, value) in PATH_KEYS.into_iter().filter_map(|key| Some((key, document.pointer(key)?))) {
                let paths = value.as_array().map_or(slice::from_ref(value), Vec::as_slice);
                files.extend(paths.iter().filter_map(|path| Some((key, self.locate(path.as_str()?)?))));
            }
        }
        files
    }

    /// Hashes of what it and its runtime file hold, wherever they are, and of its objects.
    pub fn digests(&self) -> [u64; 2] {
        let mut document = self.path().is_none().then(|| self.document().ok()).flatten().unwrap_or_default();
        for key in PATH_KEYS {
            if let Some(paths) = document.pointer_mut(key).filter(|value| !value.is_object()) {
                paths.take();
            }
        }
        let of_file = |path: &Path| {
            // Reading a pipe would leave nothing for the run.
            let bytes = path.is_file().then(|| input::read(path, input::MAX_BINARY_BYTES).ok()).flatten()?;
            Some(match input::text(&bytes) {
                // A checkout may change the line endings.
                Ok(text) => FxBuildHasher.hash_one(text.replace("\r\n", "\n")),
                Err(_) => FxBuildHasher.hash_one(&bytes),
            })
        };
        let own =
            self.path().and_then(of_file).unwrap_or_else(|| FxBuildHasher.hash_one(document.to_string()));
        let mut digests = [own, 0];
        for (key, path) in self.named() {
            let digest = &mut digests[usize::from(key != "/runtime")];
            *digest = digest.wrapping_add(of_file(&path).unwrap_or(0));
        }
        digests
    }

    /// A file that the case names. Errors name it too.
    pub fn read(&self, relative: &str) -> Result<ObjectFile> {
        if let Origin::BuiltIn(case) = &self.origin {
            let bytes = built_in(&beside(case, relative)).at(relative)?.to_vec();
            return Ok(ObjectFile { name: relative.to_owned(), bytes });
        }
        let path = self.locate(relative).expect("only a built-in case has no folder");
        input::refuse_pipe(&path).at(path.display())?;
        ObjectFile::read(&path)
    }

    pub fn objects(&self, paths: &[String]) -> Result<Vec<ObjectFile>> {
        let size = |path: &String| Some(self.locate(path)?.metadata().ok()?.len());
        // One file that is too large has a message of its own.
        let sizes = paths.iter().filter_map(size).filter(|&size| size <= input::MAX_BINARY_BYTES);
        if sizes.sum::<u64>() > MAX_LINKED_BYTES {
            bail!("together the objects are larger than the limit of {} MiB", MAX_LINKED_BYTES >> 20);
        }
        paths.iter().map(|path| self.read(path)).collect()
    }

    /// `error` with this case's name in front, unless it starts with that already.
    pub fn blame(&self, error: Error) -> Error {
        if error.to_string().starts_with(&self.name) {
            error
        } else {
            Error::new(format_args!("{}: {error}", self.name))
        }
    }
}

fn beside(case: &Path, relative: &str) -> PathBuf {
    case.parent().unwrap_or(Path::new("")).join(relative)
}

fn built_in(path: &Path) -> Result<&'static [u8]> {
    let mut direct = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(direct.pop()),
            Component::CurDir => {}
            name => direct.push(name),
        }
    }
    jitrig_corpus::file(&direct).ok_or_else(|| Error::new("the built-in corpus has no such file"))
}

/// Serde refuses a path that is not UTF-8, but takes the same bytes as an `OsString`.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Nearly every path is text, which is much the shorter.
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.to_str().ok_or(path.as_os_str()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(Result::<PathBuf, OsString>::deserialize(deserializer)?.unwrap_or_else(PathBuf::from))
    }
}
