//! The command line: one file for each command.

mod completions;
mod debug;
mod destinations;
mod emit;
mod flags;
mod fuzz;
mod inputs;
mod manual;
mod maps;
mod measures;
mod merge;
mod mutate;
mod outputs;
mod run;
mod shrink;
mod sites;
mod suite;
mod trace;
mod typed;
mod verify;
mod worker;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use jitrig_model::error::{Error, Result};
use jitrig_model::text::printable;

pub use crate::suite::heap::Allocator;

const WHERE_TO_START: &str = "\
Examples:
  jitrig verify program            The maps in a compiler's output, on every path
  jitrig check tree.o --arg 10     The same code, run under a moving collector
  jitrig run cases                 Hand-written code and patches, in case files

Exit code: 0 if no fault was found, 1 for a fault, 2 if something could not be checked.";

/// Checks the stack maps and code patches of JITs and compilers on ARM, ARM64 and x86-64.
#[derive(Parser)]
#[command(name = "jitrig", version, after_help = WHERE_TO_START)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Verify(verify::Verify),
    Run(run::Run),
    Check(run::Check),
    Maps(maps::Maps),
    Sites(sites::Sites),
    Emit(emit::Emit),
    Trace(trace::Trace),
    Debug(debug::Debug),
    Shrink(shrink::Shrink),
    Fuzz(fuzz::Fuzz),
    Mutate(mutate::Mutate),
    Merge(merge::Merge),
    Completions(completions::Completions),
    Manual(manual::Manual),
    #[command(hide = true)]
    Worker(worker::Worker),
}

impl Command {
    /// Gives the exit code.
    fn execute(self) -> Result<u8> {
        match self {
            Command::Verify(command) => command.execute(),
            Command::Run(command) => command.execute(),
            Command::Check(command) => command.execute(),
            Command::Shrink(command) => command.execute(),
            Command::Fuzz(command) => command.execute(),
            Command::Merge(command) => command.execute(),
            Command::Completions(command) => command.execute(),
            Command::Manual(command) => command.execute(),
            Command::Worker(command) => command.execute(),
            Command::Maps(command) => command.execute(),
            Command::Sites(command) => command.execute(),
            Command::Trace(command) => command.execute(),
            Command::Debug(command) => command.execute(),
            Command::Mutate(command) => command.execute(),
            Command::Emit(command) => command.execute(),
        }
    }
}

/// The `jitrig` command.
pub fn main() -> ExitCode {
    use_huge_pages(false);
    ExitCode::from(Cli::parse().command.execute().unwrap_or_else(|error| {
        print_error(&error);
        2
    }))
}

/// Standard error may be full or closed too.
fn print_error(error: &Error) {
    let _ = writeln!(anstream::stderr(), "error: {}", printable(&error.to_string()));
}

/// Clearing one takes much of a small case's time, but they save a large file's analysis many faults.
fn use_huge_pages(_wanted: bool) {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(!_wanted);
}
