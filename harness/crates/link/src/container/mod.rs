//! Files that hold code: what is in them, and which of them a link takes.

mod archive;
mod coff;
mod crel;
pub(crate) mod elf;
mod foreign;
mod mach_o;
pub(crate) mod object;

use std::path::Path;

use jitrig_model::error::{Context, Result};
use jitrig_model::input;

pub use archive::{Inputs, holds_machine_code};
pub use object::{Container, Object};

#[derive(Clone, Debug)]
pub struct ObjectFile {
    /// What errors call it.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl ObjectFile {
    /// Its code, if it is in a known container and no archive. Errors name the file.
    pub fn object(&self) -> Result<Option<Object<'_>>> {
        archive::parse_object(self.name.clone(), &self.bytes)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(ObjectFile {
            name: path.display().to_string(),
            bytes: input::read(path, input::MAX_BINARY_BYTES).at(path.display())?,
        })
    }
}
