//! `jitrig run` and `jitrig check`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use jitrig_model::document::OneOrMany;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::input;

use super::flags::{CallFlags, Format, hiding};
use super::outputs::warn;
use super::suite::SuiteFlags;
use super::typed::Typed;
use crate::case::{Source, objects};
use crate::suite::bless::Bless;
use crate::suite::cases::{Entry, Replay};
use crate::suite::discover;
use crate::suite::pool::Pool;

const RUN_EXAMPLES: &str = "\
Examples:
  jitrig run                                  The built-in corpus
  jitrig run cases --isa arm64 --gc move      A folder, moving every object at every safepoint
  jitrig run cases --filter spill --list      The runs whose name has `spill`
  jitrig run cases --html report.html --save failures
  jitrig run cases --shard 2/4 --format json > 2.json

Exit code: 0 if every run went as expected, 1 if one failed, 2 if something could not be checked.";

const CHECK_EXAMPLES: &str = "\
Examples:
  jitrig check tree.o --arg 10 --expect 2047      Call entry(10), which must return 2047
  jitrig check main.o libvm.a --entry start       Link the files, then call start()
  jitrig check vm.o --runtime vm.runtime.toml     With your own allocator's names and tags
  jitrig check build/*.o --junit report.xml       One run for each file that defines the entry

Exit code: 0 if nothing was found, 1 on a finding, 2 if something could not be checked.";

#[derive(Args)]
#[command(after_help = RUN_EXAMPLES)]
pub(super) struct Run {
    /// Case files, and folders to search for .toml and .json files
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// First rewrite the [expect] of each failing case to say what happens
    #[arg(long, requires = "paths", conflicts_with_all = ["list", "shard"])]
    bless: bool,
    #[command(flatten)]
    pub suite: SuiteFlags,
}

#[derive(Args)]
#[command(after_help = CHECK_EXAMPLES, mut_args = hiding(&["maps", "tier", "deopt", "profile"]))]
pub(super) struct Check {
    /// Objects, archives, executables or shared objects
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    call: Typed<CallFlags>,
    #[command(flatten)]
    pub suite: SuiteFlags,
}

impl Run {
    pub fn execute(self) -> Result<u8> {
        if self.bless {
            self.suite.check_paths(discover::cases(&self.paths))?;
            self.bless()?;
        }
        if self.suite.save.is_none() {
            return self.suite.execute(|| discover::cases(&self.paths));
        }
        // The folder may lie among the paths, and what is saved now must not be found later.
        let entries = Vec::from_iter(discover::cases(&self.paths));
        self.suite.execute(|| entries.iter().cloned())
    }

    fn bless(&self) -> Result<()> {
        self.paths.iter().try_for_each(|path| input::refuse_pipe(path).at(path.display()))?;
        let job = Bless { settings: self.suite.run.flags.settings(), filter: self.suite.selection.filter() };
        let sources = discover::cases(&self.paths).map(|entry| entry.source);
        let mut pool = Pool::new(&job, sources, self.suite.jobs())?;
        for finished in pool.by_ref() {
            let name = &finished.input.name;
            match (finished.output, finished.input.path()) {
                (Ok(Some(rewrite)), Some(path)) => warn(&match rewrite.apply(path)? {
                    true => format!("blessed {name}"),
                    false => format!("warning: cannot bless {name}: it changed while it ran"),
                }),
                (Err(cause), _) => warn(&format!("warning: cannot bless {name}: {cause}")),
                (Ok(_), _) => {}
            }
        }
        match pool.stopped() {
            Some(reason) => bail!("not every case was blessed: {reason}"),
            None => Ok(()),
        }
    }
}

impl Check {
    pub fn execute(self) -> Result<u8> {
        let sources = objects::cases(&self.files, &self.call.flags.call());
        let entries = sources.into_iter().map(|source| self.entry(source));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let code = self.suite.execute(|| entries.iter().cloned())?;
        let has_code = || entries.iter().any(|entry| discover::redirection(entry).is_none());
        if code == 2 && has_code() && self.suite.output.format == Format::Text {
            warn("help: `jitrig verify` judges the maps of code that cannot be run, and needs no entry");
        }
        Ok(code)
    }

    fn entry(&self, source: Source) -> Result<Entry> {
        let linked: OneOrMany<String> = serde_json::from_value(source.document()?["object"].take())
            .map_err(jitrig_model::error::Error::new)?;
        let replay = Replay::Command {
            words: [vec!["check".into()], self.call.words.clone()].concat(),
            files: linked.iter().map(OsString::from).collect(),
        };
        let path = Path::new(&source.name);
        let identity = discover::identity(path, path).to_owned();
        Ok(Entry::new(source, identity, replay))
    }
}
