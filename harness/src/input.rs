//! Reads users' files, within the size limits.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Context, Result, bail};

/// The limit for objects and archives.
pub(crate) const MAX_BINARY_BYTES: u64 = 256 << 20;
/// The limit for case files and other text.
pub(crate) const MAX_TEXT_BYTES: u64 = 32 << 20;

/// The file's bytes. The error does not name the file; callers add that once, at the top.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = File::open(path).at("cannot open it")?;
    let mut bytes = Vec::new();
    let stated = file.metadata().at("cannot read it")?.len();
    if stated > limit
        || file
            .take(limit + 1)
            .read_to_end(&mut bytes)
            .at("cannot read it")? as u64
            > limit
    {
        bail!("it is larger than the limit of {} MiB", limit >> 20);
    }
    Ok(bytes)
}

/// The file's text, without a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    Ok(text(&read(path, MAX_TEXT_BYTES)?)?.to_owned())
}

/// `bytes` as text, without a byte-order mark.
pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    Ok(str::from_utf8(bytes)
        .at("it is not UTF-8 text")?
        .trim_start_matches('\u{feff}'))
}
