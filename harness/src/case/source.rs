//! Where a case's text, and the files that it names, come from.

use std::path::{Component, Path, PathBuf};

use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Error, Result};
use jitrig_model::{document, input};
use serde::{Deserialize, Serialize};
use serde_json::Value;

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

    pub fn document(&self) -> Result<Value> {
        match &self.origin {
            Origin::File(path) => document::parse(&path.to_string_lossy(), &input::read_text(path)?),
            Origin::BuiltIn(path) => document::parse(&path.to_string_lossy(), input::text(built_in(path)?)?),
            Origin::Document { document, .. } => Ok(document.clone()),
        }
    }

    /// A file that the case names. Errors name it too.
    pub fn read(&self, relative: &str) -> Result<ObjectFile> {
        let beside = |case: &Path| case.parent().unwrap_or(Path::new("")).join(relative);
        let read = |path: PathBuf| {
            input::refuse_pipe(&path).at(path.display())?;
            ObjectFile::read(&path)
        };
        match &self.origin {
            Origin::File(case) => read(beside(case)),
            Origin::Document { folder, .. } => read(folder.join(relative)),
            Origin::BuiltIn(case) => Ok(ObjectFile {
                name: relative.to_owned(),
                bytes: built_in(&beside(case)).at(relative)?.to_vec(),
            }),
        }
    }

    pub fn objects(&self, paths: &[String]) -> Result<Vec<ObjectFile>> {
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

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
