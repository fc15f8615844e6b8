//! Flags that remember how they were typed, so that a replay command can repeat them.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::suite::shell;

pub(super) struct Typed<T> {
    pub flags: T,
    /// All but `--isa`, since a replay is of one run.
    pub words: Vec<OsString>,
}

impl<T: Args> FromArgMatches for Typed<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        for arg in T::augment_args(Command::new("")).get_arguments() {
            let id = arg.get_id().as_str();
            let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
            let Some(name) = arg.get_long().filter(|&name| is_given && name != "isa") else {
                continue;
            };
            if arg.get_action().takes_values() {
                let values = matches.get_raw(id).into_iter().flatten();
                words.extend(values.flat_map(|value| shell::option(name, value)));
            } else {
                words.push(format!("--{name}").into());
            }
        }
        let flags = T::from_arg_matches(matches)?;
        Ok(Typed { flags, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl<T: Args> Args for Typed<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
