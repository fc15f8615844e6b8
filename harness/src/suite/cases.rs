//! The job of running cases: which runs are selected, and how to repeat each.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::time::Duration;

use jitrig_model::error::Error;
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::packed::Packed;
use super::pool::Job;
use super::{discover, shell};
use crate::case::{self, Planned, Settings, Source};
use crate::report::shard::{Fingerprint, Shard, stable_hash};
use crate::report::{Run, Status};

/// A case in a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub source: Source,
    /// Decides the shard. It is the same wherever the suite is checked out.
    pub key: u64,
    pub replay: Replay,
}

/// The command that selects an entry, less the flags of the whole suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Replay {
    /// `jitrig run`, with the file's path or the built-in case's name.
    Run,
    /// A subcommand with its own flags, and the files that it takes.
    Command { words: Vec<OsString>, files: Vec<OsString> },
}

impl Entry {
    /// `identity` must not depend on the host or on the other cases.
    pub fn new(source: Source, identity: impl AsRef<[u8]>, replay: Replay) -> Self {
        Entry { source, key: stable_hash(identity.as_ref()), replay }
    }
}

/// Which runs are wanted, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Filter {
    /// Empty means all.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub exact: bool,
}

impl Filter {
    /// The runs of a case that are wanted, in every shard.
    pub fn runs(&self, source: &Source, settings: &Settings) -> Vec<Planned> {
        let mut runs = case::plan(source, settings);
        runs.retain(|planned| self.selects(planned));
        runs
    }

    fn selects(&self, planned: &Planned) -> bool {
        let matches = |text: &String| match self.exact {
            true => planned.name == *text || planned.source.name == *text,
            false => planned.name.contains(text),
        };
        // A case that cannot be read may be the one that holds the wanted variant.
        let may_hold = |text: &String| {
            let variant = text.strip_prefix(&planned.name);
            planned.isa.is_none() && variant.is_some_and(|variant| variant.starts_with('['))
        };
        let wanted = |text| matches(text) || may_hold(text);
        (self.include.is_empty() || self.include.iter().any(wanted)) && !self.exclude.iter().any(matches)
    }
}

/// The flags that select one run.
pub(crate) fn selecting(name: Option<&str>, isa: Option<Isa>) -> Vec<OsString> {
    let mut words = Vec::new();
    if let Some(name) = name {
        words.extend(shell::option("filter", name.as_ref()));
        words.push("--exact".into());
    }
    if let Some(isa) = isa {
        words.extend(shell::option("isa", isa.name().as_ref()));
    }
    words
}

/// Whether a run belongs to `shard`, if there is one. `key` stands for its case.
pub(crate) fn is_in_shard(shard: Option<Shard>, key: u64, planned: &Planned) -> bool {
    shard.is_none_or(|shard| {
        let variant = planned.name.strip_prefix(&planned.source.name).unwrap_or_default();
        let isa = planned.isa.map_or("", Isa::name);
        shard.holds(stable_hash(format!("{key} {variant} {isa}").as_bytes()))
    })
}

/// Each case comes with its key, and is read, since two builds have the same names. `flags` has what
/// matters besides the settings.
pub(crate) fn fingerprint(
    cases: impl Iterator<Item = (u64, impl Borrow<Source>)>,
    settings: &Settings,
    flags: impl Serialize,
) -> Fingerprint {
    let mut settings = settings.clone();
    settings.timeout = None;
    settings.isas.sort();
    let [texts, objects] = cases.fold([0u64; 2], |sums, (key, source)| {
        let hashes =
            source.borrow().digests().map(|digest| stable_hash(format!("{key} {digest}").as_bytes()));
        [0, 1].map(|part| sums[part].wrapping_add(hashes[part]))
    });
    let suite = stable_hash(json!([texts, settings, flags]).to_string().as_bytes());
    Fingerprint { suite: format!("{suite:016x}"), build: Some(format!("{objects:016x}")) }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cases {
    pub settings: Settings,
    /// The settings as they were typed.
    pub flags: Vec<OsString>,
    pub filter: Filter,
    pub shard: Option<Shard>,
    /// Name the runs and do none of them.
    pub list: bool,
}

/// A run of this shard, and its index among the selected runs of its case.
pub(crate) enum Step {
    Here(usize, Planned),
    Elsewhere,
}

/// The run, its index, and the case of a failing one with its sweep's values filled in.
/// `None` if the case has runs, but all are in other shards.
pub(crate) type Ran = Option<(Packed, usize, Option<Box<Value>>)>;

pub(crate) fn run_of(ran: Ran) -> Option<Run> {
    ran.map(|(run, ..)| run.unpack())
}

impl Cases {
    fn replay(&self, entry: &Entry, run: &Run) -> String {
        let (mut words, files) = match (&entry.replay, entry.source.path()) {
            (Replay::Command { words, files }, _) => (words.clone(), files.clone()),
            (Replay::Run, path) => (vec!["run".into()], Vec::from_iter(path.map(Into::into))),
        };
        let is_built_in = matches!(entry.replay, Replay::Run) && files.is_empty();
        let needs_name = is_built_in || run.case != entry.source.name;
        words.extend(selecting(needs_name.then_some(&run.case), run.isa));
        words.extend(self.flags.iter().cloned());
        shell::command_on(&files, words)
    }

    fn ran(&self, entry: &Entry, index: usize, mut run: Run, document: Option<Value>) -> Ran {
        // A case that cannot be read needs mending, not repeating.
        if run.status.is_trouble() && run.isa.is_some() {
            run.replay = Some(self.replay(entry, &run));
        }
        if run.isa.is_none()
            && let Some(advice) = discover::redirection(entry)
        {
            run.message = Some(format!("{}: {advice}", entry.source.name));
        }
        Some((Packed::new(run), index, document.map(Box::new)))
    }
}

impl Job for Cases {
    const NAME: &str = "cases";
    type Input = Entry;
    type Step = Step;
    type Label = Option<(usize, String, Option<Isa>)>;
    type Output = Ran;

    fn source(entry: &Entry) -> &Source {
        &entry.source
    }

    fn plan(&self, entry: &Entry) -> Vec<Step> {
        let runs = self.filter.runs(&entry.source, &self.settings);
        let any = !runs.is_empty();
        let is_here = |(_, planned): &(usize, Planned)| is_in_shard(self.shard, entry.key, planned);
        let here = runs.into_iter().enumerate().filter(is_here);
        let mut steps = Vec::from_iter(here.map(|(index, planned)| Step::Here(index, planned)));
        if any && steps.is_empty() {
            steps.push(Step::Elsewhere);
        }
        steps
    }

    fn label(&self, step: &Step) -> Self::Label {
        match step {
            Step::Here(index, planned) => Some((*index, planned.name.clone(), planned.isa)),
            Step::Elsewhere => None,
        }
    }

    fn perform(&self, entry: &Entry, step: &Step) -> Ran {
        let Step::Here(index, planned) = step else {
            return None;
        };
        let run = match self.list && planned.isa.is_some() {
            true => Run::new(&planned.name, planned.isa, Status::Skip, Default::default()),
            false => planned.run(&self.settings),
        };
        let document = (run.status == Status::Fail).then(|| planned.document().ok()).flatten();
        self.ran(entry, *index, run, document)
    }

    fn lost(&self, entry: &Entry, step: Option<Self::Label>, cause: Error) -> Ran {
        let whole_case = || (0, entry.source.name.clone(), None);
        let (index, name, isa) = step.flatten().unwrap_or_else(whole_case);
        let run = Run::error(&name, isa, &entry.source.blame(cause));
        self.ran(entry, index, run, None)
    }

    fn timeout(&self) -> Option<Duration> {
        self.settings.timeout
    }
}
