//! The checks. They see an image and a runtime, and nothing of what made them.

pub(crate) mod maps;
pub(crate) mod patch;
pub(crate) mod show;
