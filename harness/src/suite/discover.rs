//! Finds the cases in files, folders and the built-in corpus.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jitrig_model::input;
use walkdir::WalkDir;

use super::cases::{Entry, Replay};
use crate::case::{Origin, Source};
use crate::report::{json, sarif};

/// Runtime files and waivers may stand among cases under these endings.
const OTHER_ENDINGS: [&str; 4] = [".runtime.toml", ".runtime.json", ".waivers.toml", ".waivers.json"];
/// A file that is called so is meant to hold code, however damaged it is.
const CODE_EXTENSIONS: [&str; 4] = ["o", "a", "obj", "cwasm"];
/// Enough to tell what a file is.
const START_BYTES: u64 = 64 << 10;
/// In a file that is called so, a program's own output may come before its compiler's.
const LOG_EXTENSIONS: [&str; 3] = ["log", "txt", "out"];

fn is_case(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    (name.ends_with(".toml") || name.ends_with(".json"))
        && !OTHER_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    // What cannot be read is in no format, and a pipe must be left whole.
    if path.is_file() {
        let limit = if has_extension(path, &LOG_EXTENSIONS) { input::MAX_TEXT_BYTES } else { START_BYTES };
        let _ = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut start));
    }
    start
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|&extension| own == extension))
}

fn is_code(path: &Path) -> bool {
    has_extension(path, &CODE_EXTENSIONS) || jitrig_producers::recognises(&start_of(path))
}

/// Whether a file is for the loader, if only so that it names the format. No case has a zero early on.
pub(crate) fn is_compiled(path: &Path) -> bool {
    let is_binary = |start: Vec<u8>| start.starts_with(b"!<") || start.iter().take(64).any(|&byte| byte == 0);
    !is_case(path) && path.is_file() && (is_binary(start_of(path)) || is_code(path))
}

/// What to do instead, if `run` or `check` has been given what is for another command.
pub(crate) fn redirection(entry: &Entry) -> Option<&'static str> {
    match (&entry.replay, entry.source.path()) {
        (Replay::Run, path) => is_compiled(path?)
            .then_some("it is compiled code, not a case: use `jitrig verify` or `jitrig check`"),
        (Replay::Command { files, .. }, _) => match Path::new(files.first()?) {
            path if path.is_dir() => {
                Some("it is a folder: name the objects in it, or use `jitrig verify` or `jitrig run`")
            }
            path => (path.is_file() && reads_as_case(path))
                .then_some("it is a case, not compiled code: use `jitrig run`"),
        },
    }
}

/// `root` itself, or the cases and compilers' outputs under it in name order.
pub(crate) fn cases_and_code(root: &Path) -> impl Iterator<Item = PathBuf> {
    files_under(root, |path| is_case(path) || is_code(path))
}

/// Whether a file is to be read as a case, and not as code. A named one may be called anything.
pub(crate) fn reads_as_case(path: &Path) -> bool {
    let has_keys = |text: String| text.parse::<toml::Table>().is_ok_and(|table| !table.is_empty());
    is_case(path) || path.is_file() && !is_code(path) && input::read_text(path).is_ok_and(has_keys)
}

/// The cases under `paths` in name order, or the built-in ones if there is no path.
pub(crate) fn cases(paths: &[PathBuf]) -> Box<dyn Iterator<Item = Entry> + '_> {
    if !paths.is_empty() {
        return Box::new(paths.iter().flat_map(|root| under(root)));
    }
    let built_in = |path: &Path| {
        let source = Source { name: path.display().to_string(), origin: Origin::BuiltIn(path.to_owned()) };
        Entry::new(source, path.as_os_str().as_encoded_bytes(), Replay::Run)
    };
    let paths = jitrig_corpus::paths().into_iter();
    Box::new(paths.filter(|path| is_case(path)).map(built_in))
}

/// The part of a path that is the same wherever the files are checked out.
pub(crate) fn identity<'a>(path: &'a Path, root: &Path) -> &'a [u8] {
    let within = path.strip_prefix(root).ok().map(Path::as_os_str);
    let within = within.filter(|within| !within.is_empty());
    within.or(path.file_name()).unwrap_or_default().as_encoded_bytes()
}

fn under(root: &Path) -> impl Iterator<Item = Entry> {
    files_under(root, is_case).map(|path| Entry::new(Source::file(&path), identity(&path, root), Replay::Run))
}

fn files_under(root: &Path, is_wanted: fn(&Path) -> bool) -> impl Iterator<Item = PathBuf> {
    WalkDir::new(root)
        .follow_links(true)
        // Siblings differ only in their names, and whole paths compare much faster.
        .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()))
        .filter_map(move |entry| match entry {
            Ok(entry) if entry.file_type().is_dir() => None,
            Ok(entry) if entry.depth() == 0 => Some(entry.into_path()),
            Ok(entry) => Some(entry.path())
                .filter(|path| entry.file_type().is_file() && is_wanted(path) && !is_report(path))
                .map(Path::to_owned),
            Err(error) if error.loop_ancestor().is_some() => None,
            // Reading it fails in the same way, which makes that an error of the run.
            Err(error) => (error.path())
                .filter(|path| error.depth() == 0 || is_wanted(path) || path.is_dir() || !path.is_symlink())
                .filter(|path| error.depth() == 0 || !is_hidden(path))
                .map(Path::to_owned),
        })
}

/// `jitrig run . --format json > report.json` leaves a report among the cases, and an empty one
/// while it runs.
fn is_report(path: &Path) -> bool {
    let inspect = || -> io::Result<bool> {
        let mut file = File::open(path)?;
        let mut start = [0; json::START.len()];
        if file.read_exact(&mut start).is_ok() {
            return Ok([json::START, sarif::START].iter().any(|own| start.starts_with(own.as_bytes())));
        }
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?;
        let own = file.metadata()?;
        Ok((own.dev(), own.ino()) == (stdout.dev(), stdout.ino()))
    };
    path.extension().is_some_and(|ending| ending == "json") && inspect().unwrap_or(false)
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}
