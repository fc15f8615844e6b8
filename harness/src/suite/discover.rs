//! Finds the cases in files, folders and the built-in corpus.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::case::{Origin, Source};

/// Runtime files may stand among cases under this ending.
const RUNTIME_ENDING: &str = ".runtime.toml";

fn is_case(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase();
    (name.ends_with(".toml") || name.ends_with(".json")) && !name.ends_with(RUNTIME_ENDING)
}

/// The cases under `paths` in name order, or the built-in ones if there is no path.
pub(crate) fn cases(paths: &[PathBuf]) -> Box<dyn Iterator<Item = Source> + '_> {
    if paths.is_empty() {
        let built_in = |path: &Path| Source {
            name: path.display().to_string(),
            origin: Origin::BuiltIn(path.to_owned()),
        };
        return Box::new(
            jitrig_corpus::paths()
                .into_iter()
                .filter(|path| is_case(path))
                .map(built_in),
        );
    }
    let hidden = |entry: &walkdir::DirEntry| {
        entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = move |root: &PathBuf| {
        WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(move |e| !hidden(e))
    };
    Box::new(paths.iter().flat_map(walk).filter_map(|entry| match entry {
        Ok(entry) if entry.file_type().is_dir() || entry.depth() > 0 && !is_case(entry.path()) => {
            None
        }
        Ok(entry) => Some(Source::file(entry.path())),
        Err(error) if error.loop_ancestor().is_some() => None,
        // Reading it fails in the same way, which makes that an error of the run.
        Err(error) => error.path().map(Source::file),
    }))
}
