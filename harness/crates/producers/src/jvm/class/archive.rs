//! The class files in a jar or a jmod.

use std::io::{Cursor, Read};

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::text::count;
use zip::ZipArchive;

const MAX_CLASS_BYTES: u64 = 32 << 20;
/// For the classes of one archive together. The JDK's largest module has about 30 MiB.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

/// The zip archive that `bytes` are, or that follows a jmod's header or a script that launches it.
pub(super) fn zip_in(bytes: &[u8]) -> Option<&[u8]> {
    const END_RECORD: &[u8] = b"PK\x05\x06";
    /// The end record, with the longest comment.
    const MAX_END_BYTES: usize = 22 + 0xffff;
    let zip = bytes.strip_prefix(b"JM\x01\x00").unwrap_or(bytes);
    let is_script = || {
        zip.iter().take(4).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
            && !zip.starts_with(b"!<")
    };
    let has_end = || zip.windows(END_RECORD.len()).rev().take(MAX_END_BYTES).any(|part| part == END_RECORD);
    (zip.starts_with(b"PK\x03\x04") || zip.starts_with(END_RECORD) || is_script() && has_end()).then_some(zip)
}

/// Visits `bytes` or, if they are an archive, each class in it.
pub(super) fn each_class(bytes: &[u8], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let Some(zip) = zip_in(bytes) else {
        return visit(bytes);
    };
    let mut archive = ZipArchive::new(Cursor::new(zip)).at("cannot read the archive")?;
    let mut errors = Vec::new();
    for (index, name) in class_entries(&mut archive)? {
        let visited = unpack(&mut archive, index).and_then(|class| visit(&class));
        errors.extend(visited.at(name).err());
    }
    match &errors[..] {
        [] => Ok(()),
        [only] => Err(only.clone()),
        [first, rest @ ..] => {
            bail!("{first} (and {} more)", count(rest.len() as u64, "unreadable file"))
        }
    }
}

/// Checks the stated sizes before anything is unpacked.
fn class_entries(archive: &mut ZipArchive<Cursor<&[u8]>>) -> Result<Vec<(usize, String)>> {
    let mut classes = Vec::new();
    let mut total = 0;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).at("cannot read the archive")?;
        let name = entry.name();
        if !name.to_ascii_lowercase().ends_with(".class") || name.starts_with("__MACOSX/") {
            continue;
        }
        if entry.size() > MAX_CLASS_BYTES {
            bail!("{name}: it unpacks past the limit of {} MiB", MAX_CLASS_BYTES >> 20);
        }
        total += entry.size();
        if total > MAX_UNPACKED_BYTES {
            bail!("its classes unpack past the limit of {} MiB", MAX_UNPACKED_BYTES >> 20);
        }
        classes.push((index, name.to_owned()));
    }
    Ok(classes)
}

fn unpack(archive: &mut ZipArchive<Cursor<&[u8]>>, index: usize) -> Result<Vec<u8>> {
    let entry = archive.by_index(index).at("cannot unpack it")?;
    let stated = entry.size();
    let mut bytes = Vec::with_capacity(stated as usize);
    let unpacked = entry.take(stated + 1).read_to_end(&mut bytes);
    if unpacked.at("cannot unpack it")? as u64 > stated {
        bail!("it unpacks to more than the {stated} bytes that the archive states");
    }
    Ok(bytes)
}
