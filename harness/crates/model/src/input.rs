//! Reads users' files, within the size limits.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::error::{Context, Result, bail};

/// The limit for objects and archives.
pub const MAX_BINARY_BYTES: u64 = 256 << 20;
/// The limit for case files and other text.
pub const MAX_TEXT_BYTES: u64 = 32 << 20;

/// The file's bytes. The error does not name the file; callers add that once, at the top.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = open(path).at("cannot open it")?;
    let stated = file.metadata().at("cannot read it")?.len();
    let mut bytes = Vec::with_capacity(if stated > limit { 0 } else { stated as usize });
    if stated > limit || file.take(limit + 1).read_to_end(&mut bytes).at("cannot read it")? as u64 > limit {
        bail!("it is larger than the limit of {} MiB", limit >> 20);
    }
    Ok(bytes)
}

/// A plain `open` would wait for ever on a named pipe that nobody writes to. This finds it empty.
fn open(path: &Path) -> io::Result<File> {
    let file = (File::options().read(true)).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}

/// For a file that is read more than once.
pub fn refuse_pipe(path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        bail!("it is a pipe, which can be read only once; save it to a file");
    }
    Ok(())
}

/// The file's text, without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(text(&read(path, MAX_TEXT_BYTES)?)?.to_owned())
}

/// `bytes` as text, without a byte-order mark.
pub fn text(bytes: &[u8]) -> Result<&str> {
    Ok(str::from_utf8(bytes).at("it is not UTF-8 text")?.trim_start_matches('\u{feff}'))
}
