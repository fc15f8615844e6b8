//! Files that hold code: what is in them, and which of them a link takes.

mod archive;
mod crel;
pub(crate) mod elf;
mod foreign;
pub(crate) mod object;

use std::path::Path;

use jitrig_model::error::{Context, Result};
use jitrig_model::input;

pub use archive::{Inputs, holds_machine_code};
pub use object::Object;

#[derive(Clone, Debug)]
pub struct ObjectFile {
    /// What errors call it.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl ObjectFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(ObjectFile {
            name: path.display().to_string(),
            bytes: input::read(path, input::MAX_BINARY_BYTES).at(path.display())?,
        })
    }
}
