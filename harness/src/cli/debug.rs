//! `jitrig debug`.

use std::io::IsTerminal;

use clap::Args;
use jitrig_model::error::{Result, bail};

use super::inputs::OneRun;
use crate::tools::debug;

const EXAMPLES: &str = "\
Examples:
  gdb-multiarch -ex 'target remote | jitrig debug append.toml --isa arm64' -ex continue
  jitrig debug list.o --arg 10 --port 1234     Then, in gdb: target remote 127.0.0.1:1234

In gdb, `monitor finding` shows the findings, and `monitor patch` carries out a patch's next step.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Debug {
    #[command(flatten)]
    which: OneRun,
    /// Listen on this port of 127.0.0.1, or with 0 on any free one [default: use standard input and output]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

impl Debug {
    pub fn execute(self) -> Result<u8> {
        if self.port.is_none() && std::io::stdin().is_terminal() {
            bail!("this talks to gdb: start it there with `target remote | jitrig debug …`, or give --port");
        }
        Ok(debug::serve(self.port, || self.which.choose()?.1)?.exit_code())
    }
}
