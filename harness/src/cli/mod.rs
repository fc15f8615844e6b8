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
mod unfinished;
mod verify;
mod worker;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use jitrig_model::error::{Error, Result};
use jitrig_model::text::printable;

pub use crate::suite::heap::Allocator;
use destinations::Destination;
use unfinished::Awaited;

const WHERE_TO_START: &str = "\
Examples:
  jitrig verify program            The maps in a compiler's output, on every path
  jitrig check tree.o --arg 10     The same code, run under a moving collector
  jitrig run cases                 Hand-written code and patches, in case files

Exit code: 0 if no fault was found, 1 for a fault, 2 if a file or a case could not be checked.";

/// Checks the stack maps and code patches of JITs and compilers on ARM, ARM64 and x86-64.
#[derive(Parser)]
#[command(name = "jitrig", version, after_help = WHERE_TO_START)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, since building every command's flags would take a small case a tenth of its time. So a
// doc comment on a struct of flags would replace its command's summary.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Check the stack maps of whole files on every path, without running them
    Verify(verify::Verify),
    /// Run case files, and folders of them; with no path, the built-in corpus
    Run(run::Run),
    /// Run a compiler's output with no case file
    Check(run::Check),
    /// Print the stack maps in objects, archives, linked files, class files, jars and jmods
    Maps(maps::Maps),
    /// List the pool loads, edge counters and calls in raw code
    Sites(sites::Sites),
    /// Show a case's code, with its sites, pools and maps
    ///
    /// A program is run first, and every function that it compiles is shown as it was before any patch.
    Emit(emit::Emit),
    /// Show the instructions up to a run's fault, and the life of the faulty value
    ///
    /// Of several runs, the first that fails is traced. The exit code is that of `run`.
    Trace(trace::Trace),
    /// Serve a run to gdb, which stops at the finding
    ///
    /// Of several runs, the first that fails is served. The exit code is that of `run`.
    Debug(debug::Debug),
    /// Reduce a failing `program` or `asm` case, keeping its finding
    Shrink(shrink::Shrink),
    /// Run random programs on every ISA and both tiers, compare them with the interpreter, and verify them
    Fuzz(fuzz::Fuzz),
    /// Seed one fault at a time into passing cases or objects, and count those that are caught
    ///
    /// Each fault is caught, harmless on evidence from outside the check, or missed. The exit code is
    /// 1 if one is missed, and 2 if an input does not pass or no fault could be seeded. With
    /// --static it only measures: an input need not run, and no fault counts as missed.
    Mutate(mutate::Mutate),
    /// Join JSON reports of verify, check, run, fuzz or mutate, such as a suite's shards
    Merge(merge::Merge),
    /// Print a script that makes a shell complete jitrig's commands and flags
    Completions(completions::Completions),
    /// Write the manual pages of jitrig and of each command
    Manual(manual::Manual),
    #[command(hide = true)]
    Worker(worker::Worker),
}

impl Command {
    fn reports(&self) -> Vec<Destination<'_>> {
        match self {
            Command::Verify(verify::Verify { output, .. }) | Command::Merge(merge::Merge { output, .. }) => {
                output.reports()
            }
            Command::Run(run::Run { suite, .. })
            | Command::Check(run::Check { suite, .. })
            | Command::Fuzz(fuzz::Fuzz { suite, .. }) => suite.output.reports(),
            Command::Mutate(command) => Vec::from_iter(command.report()),
            _ => Vec::new(),
        }
    }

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
    let command = Cli::parse().command;
    let reports = Vec::from_iter(command.reports().into_iter().map(Awaited::new));
    ExitCode::from(command.execute().unwrap_or_else(|error| {
        unfinished::report_error(&reports, &error);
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn a_command_has_the_summary_that_the_list_of_commands_gives() {
        let (listed, mut built) = (super::Cli::command(), super::Cli::command());
        built.build();
        for (listed, built) in listed.get_subcommands().zip(built.get_subcommands()) {
            assert!(listed.get_about().is_some() || listed.is_hide_set());
            assert_eq!(listed.get_about(), built.get_about());
        }
    }
}
