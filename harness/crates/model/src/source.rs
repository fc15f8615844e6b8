//! From an address to a file and a line, whatever format says so.

use std::fmt;

use crate::image::Image;

/// Lines only adorn a finding, so a table is decoded when it is asked, and its faults are no errors.
pub trait Lines: fmt::Debug + Send + Sync {
    fn at<'a>(&'a self, image: &'a Image, address: u64) -> Option<SourceLine<'a>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLine<'a> {
    /// As the compiler was given it.
    pub file: &'a str,
    pub line: u64,
}

impl fmt::Display for SourceLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
