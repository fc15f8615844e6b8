//! Flags that several commands share.

use std::time::Duration;

use clap::{Arg, Args, ValueEnum};
use jitrig_check::roots::Gc;
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::number::Number;
use jitrig_targets::Isa;
use jitrig_vm::runtime::UnknownImports;

use crate::case::Settings;
use crate::case::objects::Call;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Args, Clone, Debug)]
pub(super) struct RunFlags {
    /// Run only on this ISA: arm, arm64 or x86-64 (repeatable)
    #[arg(long = "isa", value_name = "ISA", value_delimiter = ',')]
    pub isas: Vec<Isa>,
    /// What the collector does at a safepoint [default: auto]
    #[arg(long, ignore_case = true)]
    pub gc: Option<Gc>,
    /// Instructions after which a run is a `timeout` finding [default: 4000000000]
    #[arg(long, value_name = "N")]
    pub budget: Option<u64>,
    /// Wall-clock time after which a run is an error
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    pub timeout: Duration,
    /// The seed of every random choice
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub jit: jitrig_jit::settings::Flags,
    #[arg(skip)]
    pub also_verifies: bool,
}

pub(super) fn seconds(text: &str) -> Result<Duration> {
    match text.parse().map(Duration::try_from_secs_f64) {
        Ok(Ok(duration)) if !duration.is_zero() => Ok(duration),
        _ => bail!("it must be a positive number of seconds"),
    }
}

impl RunFlags {
    pub fn settings(&self) -> Settings {
        Settings {
            isas: self.isas.clone(),
            gc: self.gc,
            budget: self.budget,
            timeout: Some(self.timeout),
            seed: self.seed,
            jit: self.jit.clone(),
            also_verifies: self.also_verifies,
        }
    }
}

// How to call a compiler's output that has no case file.
#[derive(Args, Clone, Debug)]
pub(super) struct CallFlags {
    /// The function to call
    #[arg(long, value_name = "NAME", default_value = "entry")]
    pub entry: String,
    /// An argument: an integer, or with a point a double (repeatable) [default: 0]
    #[arg(long = "arg", value_name = "N", allow_hyphen_values = true)]
    pub args: Vec<Number>,
    /// The result that it must return, likewise [default: what it returns when nothing moves]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    pub expect: Option<Number>,
    /// A file that describes the runtime's functions, tags and roots
    #[arg(long, value_name = "FILE")]
    pub runtime: Option<std::path::PathBuf>,
    /// What a call does of an import that nothing describes [default: error]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    pub unknown_imports: Option<UnknownImports>,
}

impl CallFlags {
    pub fn call(&self) -> Call {
        Call {
            entry: self.entry.clone(),
            args: self.args.clone(),
            expect: self.expect,
            unknown_imports: self.unknown_imports,
            runtime: self.runtime.clone(),
        }
    }
}

/// For `map_err` on writes to standard output.
pub(super) fn output_error(error: std::io::Error) -> Error {
    Error::new(format_args!("cannot write the report: {error}"))
}

/// The outcome of writing to standard output, whose reader is free to stop early.
pub(super) fn printed(written: std::io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(output_error(error)),
        _ => Ok(()),
    }
}

/// Leaves shared flags out of the help of a command in which they do nothing.
pub(super) fn hiding(names: &[&str]) -> impl Fn(Arg) -> Arg {
    |arg| if names.contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg }
}
