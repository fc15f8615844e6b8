//! Verifies an image, without running it.

use std::fmt;

use jitrig_model::error::Result;

use super::{Image, Report, Runtime, runtime};
use crate::case::verification::{Subject, judge};

/// A check of an image's maps on every path of every function. [`Image::verify`] makes it.
#[must_use]
pub struct Verify<'a> {
    image: &'a Image,
    runtime: Option<Box<dyn Runtime + 'a>>,
}

impl<'a> Verify<'a> {
    pub(super) fn new(image: &'a Image) -> Self {
        Verify { image, runtime: None }
    }

    /// Takes the tags, imports and null trap from `runtime`. It is asked to serve nothing.
    pub fn runtime(mut self, runtime: impl Runtime + 'a) -> Self {
        self.runtime = Some(Box::new(runtime));
        self
    }

    /// Verifies it, on this thread. A fault in the code under test is a finding in the report.
    ///
    /// # Errors
    ///
    /// If the image has no safepoint that can be verified, or the runtime's tags are impossible.
    pub fn run(&self) -> Result<Report> {
        let mut image = self.image.0.clone();
        let mut facts = jitrig_producers::facts(&mut image, None)?;
        if let Some(own) = &self.runtime {
            runtime::add_facts(&mut image, &**own, &mut facts)?;
        }
        judge("the image", vec![Ok(Subject::new(image, facts))], 1, &|_, _| ()).checked().map(Report)
    }
}

impl fmt::Debug for Verify<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verify").finish_non_exhaustive()
    }
}
