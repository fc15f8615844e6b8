//! Writes files so that a reader sees the old contents or the new, and never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use jitrig_model::error::{Context, Result};
use tempfile::NamedTempFile;

/// The most links that a path may go through, as in Linux.
const MAX_LINKS: u32 = 40;

/// Writes or replaces a file, keeping its permissions and any link that leads to it.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace_if(path, write, || true).map(drop)
}

/// Like [`replace`], if `is_wanted`, which is asked at the last moment. Gives its answer.
pub(crate) fn replace_if(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    is_wanted: impl FnOnce() -> bool,
) -> Result<bool> {
    let attempt = || -> io::Result<bool> {
        if is_device(path) {
            return fill(&File::options().append(true).open(path)?, write).map(|()| true);
        }
        let (target, draft) = draft_for(path)?;
        fill(draft.as_file(), write)?;
        if let Ok(old) = fs::metadata(&target) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        if !is_wanted() {
            return Ok(false);
        }
        draft.persist(target)?;
        Ok(true)
    };
    attempt().at(format_args!("{}: cannot write it", path.display()))
}

/// Fails now, and not after a long run, if `path` cannot be written.
pub(crate) fn probe(path: &Path) -> Result<()> {
    let probed = match () {
        () if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(io::ErrorKind::IsADirectory.into())
        }
        () if is_device(path) => Ok(()),
        () => draft_for(path).map(drop),
    };
    probed.at(format_args!("{}: cannot write it", path.display()))
}

/// Writes a new file. Gives `false`, and leaves it alone, if another file has that name; one that
/// holds these very bytes counts as written.
pub(crate) fn create(path: &Path, bytes: &[u8]) -> Result<bool> {
    let attempt = || {
        if path.symlink_metadata().is_ok() {
            return Ok(path.is_file() && fs::read(path).is_ok_and(|old| old == bytes));
        }
        let (target, mut draft) = draft_for(path)?;
        draft.write_all(bytes)?;
        match draft.persist_noclobber(target).map_err(io::Error::from) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|_| true),
        }
    };
    attempt().at(format_args!("{}: cannot write it", path.display()))
}

/// Copies what `path` holds to `path.~N~`, unless that is nothing or `new`. Gives the copy's path.
pub(crate) fn keep_copy(path: &Path, new: &[u8]) -> Result<Option<PathBuf>> {
    if is_device(path) || !path.exists() {
        return Ok(None);
    }
    let old = fs::read(path).at(path.display())?;
    for number in (1..).take_while(|_| !old.is_empty() && old != new) {
        let copy = path.with_added_extension(format!("~{number}~"));
        if create(&copy, &old)? {
            return Ok(Some(copy));
        }
    }
    Ok(None)
}

/// Renaming a file over `/dev/stdout` or a pipe would not write to it.
pub(crate) fn is_device(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|stream| path.starts_with(stream))
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

/// The one name of the file that a write to `path` makes or replaces, whether or not it exists.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    resolve_within(path, &mut (0..MAX_LINKS))
}

fn resolve_within(path: &Path, links: &mut std::ops::Range<u32>) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            Component::ParentDir => drop(resolved.pop()),
            name => resolved.push(name),
        }
        resolved = match (fs::canonicalize(&resolved), fs::read_link(&resolved)) {
            (Ok(real), _) => real,
            (Err(error), Ok(target)) => {
                links.next().ok_or(error)?;
                resolve_within(&resolved.with_file_name(target), links)?
            }
            (Err(_), _) => resolved,
        };
    }
    Ok(resolved)
}

fn draft_for(path: &Path) -> io::Result<(PathBuf, NamedTempFile)> {
    let target = resolve(path)?;
    let folder = target.parent().unwrap_or(&target);
    fs::create_dir_all(folder)?;
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    Ok((target, draft))
}

fn fill(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write(&mut out)?;
    out.flush()
}
