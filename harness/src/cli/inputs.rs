//! The inputs of `trace`, `debug` and `mutate`: cases as `run` takes them, or objects as `check` does.

use std::path::{Path, PathBuf};

use clap::Args;
use jitrig_model::error::{Result, bail};
use walkdir::WalkDir;

use super::flags::{CallFlags, RunFlags};
use crate::case::{self, Planned, Source, objects};
use crate::report::Run;
use crate::suite::discover::{self, is_compiled};
use crate::tools::replay::{self, Followed};

// Which run to follow.
#[derive(Args)]
pub(super) struct OneRun {
    /// A case file, the name of a built-in case, or objects
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Choose among the runs whose name has this text, such as a sweep's `[i=3]`
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    #[command(flatten)]
    call: CallFlags,
    #[command(flatten)]
    run: RunFlags,
}

impl OneRun {
    /// The run, and the means to repeat it if it can be.
    pub fn choose(&self) -> Result<(Run, Result<Followed>)> {
        let (sources, settings) = (sources(&self.files, &self.call)?, self.run.settings());
        let is_wanted = |planned: &Planned| {
            planned.isa.is_none() || self.filter.as_ref().is_none_or(|text| planned.name.contains(text))
        };
        let plans = sources.iter().flat_map(|source| case::plan(source, &settings));
        let Some((run, planned)) = replay::choose(plans.filter(is_wanted), &settings) else {
            bail!("no case selected");
        };
        let followed = (planned.prepare(&settings)).and_then(|case| Followed::of(run.clone(), case));
        Ok((run, followed.map_err(|error| planned.source.blame(error))))
    }
}

/// With no path, the built-in corpus.
pub(super) fn sources(paths: &[PathBuf], flags: &CallFlags) -> Result<Vec<Source>> {
    let (call, mut sources, mut loose) = (flags.call(), Vec::new(), Vec::new());
    let cases = |paths: &[PathBuf]| Vec::from_iter(discover::cases(paths).map(|entry| entry.source));
    if paths.is_empty() {
        sources = cases(&[]);
    }
    let mut has_objects = false;
    for path in paths {
        if is_compiled(path) {
            loose.push(path.clone());
            continue;
        }
        let mut found = match path.exists() {
            true => Vec::new(),
            false => Vec::from_iter(cases(&[]).into_iter().filter(|case| is_named(case, path))),
        };
        if found.is_empty() {
            found = cases(std::slice::from_ref(path));
        }
        // A folder with no case in it holds whole programs.
        if found.is_empty() {
            let files = WalkDir::new(path).sort_by_file_name().into_iter().flatten();
            let files = files.map(walkdir::DirEntry::into_path).filter(|file| is_compiled(file));
            found.extend(files.flat_map(|file| objects::cases(&[file], &call)));
            has_objects = true;
        }
        sources.extend(found);
    }
    let describes_call = call.entry != "entry"
        || !call.args.is_empty()
        || call.expect.is_some()
        || call.runtime.is_some()
        || call.unknown_imports.is_some();
    if describes_call && loose.is_empty() && !has_objects {
        bail!(
            "--entry, --arg, --expect, --runtime and --unknown-imports go with objects; a case has its own"
        );
    }
    sources.extend(objects::cases(&loose, &call));
    Ok(sources)
}

/// A built-in case goes by its name, with or without the extension, or by a folder that holds it.
fn is_named(case: &Source, path: &Path) -> bool {
    let name = Path::new(&case.name);
    name.starts_with(path) || name.with_extension("") == path
}
