//! Refuses, before any run, an output path whose use would lose a file.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jitrig_model::error::{Result, bail};

use crate::report::{file, sarif};

const INPUT_ENDINGS: [&str; 5] = ["toml", "json", "o", "a", "so"];
/// How a JUnit report, a web page, SARIF, an ELF file and an archive start.
const REPORT_STARTS: [&[u8]; 3] = [b"<?xml", b"<!doctype html", sarif::START.as_bytes()];
const OBJECT_STARTS: [&[u8]; 2] = [b"\x7fELF", b"!<arch>"];

/// A flag, and the path that it was given.
pub(super) type Destination<'a> = (&'static str, &'a Path);

/// `inputs` is read only if a report would replace something other than an earlier one.
pub(super) fn check_reports(reports: &[Destination], inputs: impl Iterator<Item = PathBuf>) -> Result<()> {
    let files = Vec::from_iter(reports.iter().copied().filter(|(_, path)| !file::is_device(path)));
    let is_other_file = |(_, path): &Destination| {
        file::resolve(path).is_ok_and(|real| real.is_file() && !starts_like(&real, &REPORT_STARTS))
    };
    let replaced = Vec::from_iter(files.iter().copied().filter(is_other_file));
    // As in `--junit cases/*.toml`, where the report's own name was forgotten.
    if let Some((_, path)) = replaced.iter().find(|(_, path)| looks_like_input(path)) {
        bail!("{}: this looks like an input, so no report replaces it", path.display());
    }
    spare_inputs(&replaced, inputs)?;
    for (index, &(flag, path)) in files.iter().enumerate() {
        if let Some((other, _)) = files[..index].iter().find(|(_, other)| is_same_file(path, other)) {
            bail!("{}: {other} and {flag} name one file; give each its own", path.display());
        }
        if is_standard_output(path) {
            bail!(
                "{}: {flag} names the file that standard output goes to; give each its own",
                path.display()
            );
        }
    }
    reports.iter().try_for_each(|(_, path)| file::probe(path))
}

/// Whether a report can go to `path` at the cost of nothing but an earlier one, whatever the inputs are.
pub(super) fn is_free(path: &Path) -> bool {
    let is_vacant = |real: PathBuf| {
        !real.exists() || real.is_file() && starts_like(&real, &REPORT_STARTS) && !is_standard_output(&real)
    };
    !file::is_device(path) && file::resolve(path).is_ok_and(is_vacant)
}

/// Fails if a destination is one of `inputs`, by any name.
pub(super) fn spare_inputs(
    destinations: &[Destination],
    inputs: impl Iterator<Item = PathBuf>,
) -> Result<()> {
    if destinations.is_empty() {
        return Ok(());
    }
    for input in inputs {
        if let Some((flag, path)) = destinations.iter().find(|(_, path)| is_same_file(path, &input)) {
            bail!("{}: {flag} names the input {}; choose another file", path.display(), input.display());
        }
    }
    Ok(())
}

pub(super) fn is_same_file(a: &Path, b: &Path) -> bool {
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => identity(&a) == identity(&b),
        _ => file::resolve(a).is_ok_and(|own| file::resolve(b).is_ok_and(|other| own == other)),
    }
}

pub(super) fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn is_standard_output(path: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?;
        Ok(identity(&stdout) == identity(&fs::metadata(path)?))
    };
    compare().unwrap_or(false)
}

fn looks_like_input(path: &Path) -> bool {
    let has_ending = |name: &Path| {
        name.extension().is_some_and(|end| INPUT_ENDINGS.iter().any(|own| end.eq_ignore_ascii_case(own)))
    };
    file::resolve(path).is_ok_and(|real| {
        real.is_file() && (has_ending(path) || has_ending(&real) || starts_like(&real, &OBJECT_STARTS))
    })
}

fn starts_like(path: &Path, starts: &[&[u8]]) -> bool {
    let mut own = Vec::new();
    File::open(path).and_then(|file| file.take(32).read_to_end(&mut own)).is_ok()
        && starts
            .iter()
            .any(|start| own.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)))
}
