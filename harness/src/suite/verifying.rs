//! The job of verifying files and cases.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jitrig_link::{Inputs, ObjectFile};
use jitrig_model::error::{Context, Error, Result};
use jitrig_model::{document, input};
use jitrig_targets::Isa;
use jitrig_vm::runtime::Description;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::discover;
use super::pool::Job;
use crate::case::verification::{Progress, Subject, judge, refusal};
use crate::case::{self, Planned, Settings, Source};
use crate::report::Run;
use crate::report::shard::stable_hash;

#[derive(Serialize, Deserialize)]
pub(crate) struct Verifying {
    pub settings: Settings,
    /// What `--runtime`'s file holds.
    pub runtime: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Input {
    pub source: Source,
    /// If not, it is a compiler's output.
    pub is_case: bool,
    /// Decides the shard. It is the same wherever the files are checked out.
    pub key: u64,
    /// Its share of the jobs.
    threads: usize,
}

/// The cases and the code under `paths`, in name order.
pub(crate) fn inputs(paths: &[PathBuf]) -> Vec<Input> {
    let input = |root: &Path, path: PathBuf| Input {
        source: Source::file(&path),
        is_case: discover::reads_as_case(&path),
        key: stable_hash(discover::identity(&path, root)),
        threads: 1,
    };
    paths.iter().flat_map(|root| discover::cases_and_code(root).map(move |path| input(root, path))).collect()
}

/// Gives each input a part of the jobs that goes by its size.
pub(crate) fn share(inputs: &mut [Input], jobs: usize) {
    let size = |input: &Input| Some(input.source.path()?.metadata().ok()?.len());
    let sizes = Vec::from_iter(inputs.iter().map(|input| u128::from(size(input).unwrap_or(0).max(1))));
    let total = sizes.iter().sum();
    for (input, size) in inputs.iter_mut().zip(sizes) {
        input.threads = (jobs as u128 * size).div_ceil(total) as usize;
    }
}

impl Input {
    pub fn is_at(&self, path: Option<&Path>) -> bool {
        let real = |path: Option<&Path>| path?.canonicalize().ok();
        real(path).is_some_and(|path| real(self.source.path()) == Some(path))
    }
}

impl Verifying {
    pub fn new(settings: Settings, runtime: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| {
            let table = document::parse(&path.to_string_lossy(), &input::read_text(path)?)?;
            document::deserialize::<Description>(table.clone()).map(|_| table)
        };
        Ok(Verifying { settings, runtime: runtime.map(|path| read(path).at(path.display())).transpose()? })
    }

    /// Whether `--isa` leaves it a run. Headers mostly tell, so other shards' files are not linked.
    pub fn selects(&self, input: &Input) -> bool {
        // Reading a pipe would leave nothing for the run.
        let Some(path) =
            input.source.path().filter(|_| !self.settings.isas.is_empty() && !input.source.is_pipe())
        else {
            return true;
        };
        if input.is_case {
            return !self.plan(input).is_empty();
        }
        let files = Vec::from_iter(ObjectFile::read(path));
        match Inputs::parse(&files).ok().filter(|objects| objects.isa().is_ok()) {
            Some(objects) => objects.all().any(|object| self.settings.selects(object.isa)),
            None => !self.subjects(input, None).is_empty(),
        }
    }

    /// `None` stands for a compiler's output.
    pub fn subjects(&self, input: &Input, step: Option<&Planned>) -> Vec<Result<Subject>> {
        let attempt = || {
            let description: Option<Description> =
                self.runtime.clone().map(document::deserialize).transpose()?;
            let mut subjects = match (step, input.source.path()) {
                (Some(planned), _) => planned.subjects(&self.settings, description.as_ref()),
                (None, path) => {
                    Subject::of_file(&ObjectFile::read(path.unwrap_or(Path::new("")))?, description.as_ref())
                }
            };
            if subjects.is_empty() {
                subjects.push(Err(Error::new("there is no code in it")));
            }
            subjects.retain(|part| part.as_ref().map_or(true, |part| self.settings.selects(part.image.isa)));
            Ok(subjects)
        };
        attempt().unwrap_or_else(|error| vec![Err(error)])
    }

    /// `None` if it is for an ISA that is not selected.
    pub fn verify(&self, input: &Input, step: Option<&Planned>, progress: Progress) -> Option<Run> {
        let subjects = self.subjects(input, step);
        let name = step.map_or(&input.source.name, |planned| &planned.name);
        let mut run = (!subjects.is_empty()).then(|| judge(name, subjects, input.threads, progress))?;
        run.isa = run.isa.or(step.and_then(|planned| planned.isa));
        Some(run)
    }
}

impl Job for Verifying {
    const NAME: &str = "verifying";
    type Input = Input;
    type Step = Option<Planned>;
    type Label = Option<(String, Option<Isa>)>;
    type Output = Option<Run>;

    fn source(input: &Input) -> &Source {
        &input.source
    }

    fn plan(&self, input: &Input) -> Vec<Option<Planned>> {
        match input.is_case {
            true => case::plan(&input.source, &self.settings).into_iter().map(Some).collect(),
            false => vec![None],
        }
    }

    fn label(&self, step: &Option<Planned>) -> Self::Label {
        step.as_ref().map(|planned| (planned.name.clone(), planned.isa))
    }

    fn perform(&self, input: &Input, step: &Option<Planned>) -> Option<Run> {
        self.verify(input, step.as_ref(), &|_, _| ())
    }

    fn lost(&self, input: &Input, step: Option<Self::Label>, cause: Error) -> Option<Run> {
        let (name, isa) = step.flatten().unwrap_or_else(|| (input.source.name.clone(), None));
        Some(refusal(&name, isa, cause))
    }

    fn timeout(&self) -> Option<Duration> {
        self.settings.timeout
    }
}
