//! `jitrig worker`, which only a pool starts.

use clap::Args;
use jitrig_model::error::{Result, bail};

use crate::suite::bless::Bless;
use crate::suite::cases::Cases;
use crate::suite::pool::{Job, serve};
use crate::suite::verifying::Verifying;
use crate::tools::mutate::Mutation;

#[derive(Args)]
pub(super) struct Worker {
    job: String,
    parent: u32,
    /// A file descriptor.
    requests: u32,
}

impl Worker {
    pub fn execute(self) -> Result<u8> {
        match self.job.as_str() {
            Cases::NAME => serve::<Cases>(self.parent, self.requests)?,
            Bless::NAME => serve::<Bless>(self.parent, self.requests)?,
            Mutation::NAME => serve::<Mutation>(self.parent, self.requests)?,
            Verifying::NAME => serve::<Verifying>(self.parent, self.requests)?,
            other => bail!("there is no job `{other}`"),
        }
        Ok(0)
    }
}
