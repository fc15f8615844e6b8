//! Reports for a command that ends in an error, so that no earlier verdict stands in their place.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jitrig_model::error::Error;

use super::destinations::{Destination, identity, is_free, is_same_file};
use crate::report::html::Html;
use crate::report::junit::Junit;
use crate::report::sarif::Sarif;
use crate::report::{Totals, file};

/// A report that a command is to write.
pub(super) struct Awaited {
    flag: &'static str,
    path: PathBuf,
    /// A report is renamed into its place, which changes this.
    before: Option<(u64, u64)>,
}

fn file_at(path: &Path) -> Option<(u64, u64)> {
    file::resolve(path).ok()?.metadata().ok().as_ref().map(identity)
}

impl Awaited {
    pub fn new((flag, path): Destination) -> Self {
        Awaited { flag, path: path.to_owned(), before: file_at(path) }
    }

    fn write(&self, out: &mut dyn Write, cause: &str) -> io::Result<()> {
        let mut ending = Totals::default();
        ending.partial = Some(cause.to_owned());
        match self.flag {
            "--html" => Html::new().write(out, &ending),
            "--sarif" => Sarif::new()?.write(out, &ending, Some(cause)),
            _ => Junit::new()?.write(out, &ending.summary, Some(cause)),
        }
    }
}

/// Puts `error` in each of the reports that the command has not written.
pub(super) fn report_error(reports: &[Awaited], error: &Error) {
    for report @ Awaited { path, before, .. } in reports {
        let is_shared = reports.iter().filter(|other| is_same_file(path, &other.path)).count() > 1;
        if file_at(path) == *before && is_free(path) && !is_shared {
            // The first error is the one to tell.
            let _ = file::probe(path)
                .and_then(|()| file::replace(path, |out| report.write(out, &error.to_string())));
        }
    }
}
