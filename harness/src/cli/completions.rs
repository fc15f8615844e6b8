//! `jitrig completions`.

use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use jitrig_model::error::Result;
use jitrig_targets::Isa;

use super::Cli;
use super::flags::Format;
use super::outputs::Stdout;

const EXAMPLES: &str = "\
Examples:
  mkdir -p ~/.local/share/bash-completion/completions ~/.zfunc ~/.config/fish/completions
  jitrig completions bash > ~/.local/share/bash-completion/completions/jitrig
  jitrig completions zsh > ~/.zfunc/_jitrig
  jitrig completions fish > ~/.config/fish/completions/jitrig.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Completions {
    /// The shell to write it for
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<u8> {
        // The generator would offer hidden commands too.
        let all = Cli::command();
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
        let version = env!("CARGO_PKG_VERSION");
        let mut command = Command::new("jitrig").version(version).subcommands(shown.cloned().map(offer_isas));
        let mut out = Stdout::default();
        clap_complete::generate(self.shell, &mut command, "jitrig", &mut out.pending);
        out.flush(Format::Text)?;
        Ok(0)
    }
}

/// The flag's own parser takes aliases too, and so lists no values.
fn offer_isas(mut command: Command) -> Command {
    // Its flags are deferred.
    command.build();
    command.mut_args(|arg| {
        if arg.get_long() == Some("isa") {
            arg.value_parser(Vec::from_iter(Isa::ALL.iter().map(|isa| isa.name())))
        } else {
            arg
        }
    })
}
