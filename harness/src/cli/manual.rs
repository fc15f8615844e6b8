//! `jitrig manual`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use jitrig_model::error::Result;

use super::Cli;
use crate::report::file;

const EXAMPLES: &str = "\
Examples:
  jitrig manual ~/.local/share/man/man1";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Manual {
    /// Where to put them
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Manual {
    pub fn execute(self) -> Result<u8> {
        let mut all = Cli::command().disable_help_subcommand(true);
        all.build();
        for command in all.get_subcommands().filter(|command| !command.is_hide_set()).chain([&all]) {
            let plain = command.clone().after_help(None::<&str>);
            let page = Man::new(plain).source(concat!("jitrig ", env!("CARGO_PKG_VERSION")));
            let write = |out: &mut dyn Write| page.render(out).and_then(|()| write_usage(out, command));
            file::replace(&self.folder.join(page.get_filename()), write)?;
        }
        Ok(0)
    }
}

/// What `--help` ends with. The generator would run its examples together as a paragraph.
fn write_usage(out: &mut dyn Write, command: &Command) -> io::Result<()> {
    let Some(text) = command.get_after_help() else { return Ok(()) };
    let mut roff = Roff::new();
    roff.control("SH", ["USAGE"]);
    for line in text.to_string().lines() {
        roff.control(if line.starts_with(' ') { "nf" } else { "fi" }, []).text([roman(line)]);
    }
    roff.to_writer(out)
}
