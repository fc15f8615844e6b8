//! Two patchers: each order of them as a patch, and then their interleavings.

use std::collections::BTreeSet;

use jitrig_model::error::{Error, Result};
use jitrig_model::finding::{Finding, Kind, Turn};
use jitrig_model::image::Image;
use jitrig_model::image::layout::PAGE;
use jitrig_model::text::count;

use super::behaviour::{Behaviour, Ending};
use super::order::Writes;
use super::patcher::race::{self, DEADLOCK, Lost, NAMES, REFUSED, Raced};
use super::patcher::{self, Patcher};
use super::plan::{Patch, Step, StepSource};
use super::schedule::table;
use super::steps::{self, MAX_RUN, without_records};
use super::thread::Thread;
use super::{Expected, Judged, Subject, places};

/// How the message of a finding starts if it needs that order.
pub const RIVAL_FIRST: &str = "with the rival first, ";
/// The most moves that a report shows.
const SHOWN_MOVES: usize = 40;

/// What it takes to repeat a race.
pub struct Interleaving {
    /// Who makes each move.
    pub order: Vec<usize>,
    /// What they leave, if both return.
    pub image: Option<Image>,
}

impl StepSource {
    /// The same patch with the rival first, if it has one.
    pub fn reversed(&self, patch: &Patch) -> (Patch, StepSource) {
        match self {
            StepSource::Function(patcher) => {
                let calls = patcher.calls.iter().rev().cloned().collect();
                (patch.clone(), StepSource::Function(Patcher { calls, returns: None, ..patcher.clone() }))
            }
            StepSource::Rivals(rivals) => (rivals.reversed.clone(), StepSource::Steps),
            other => (patch.clone(), other.clone()),
        }
    }
}

impl Subject<'_> {
    /// The interleaving that a `patch-race` shows.
    pub fn lost_race(&self, patch: &Patch, source: &StepSource) -> Result<Option<Interleaving>> {
        let Some(Lost { order, writes, .. }) = race(self, patch, source, true)?.and_then(|raced| raced.lost)
        else {
            return Ok(None);
        };
        let left = |writes: Writes| {
            let steps = writes.into_iter().map(|(address, bytes)| Step::write(address, bytes)).collect();
            Patch { steps, ..Patch::default() }.applied_to(&self.spelt_out(patch, source)?.0)
        };
        Ok(Some(Interleaving { order, image: writes.map(left).transpose()? }))
    }
}

pub(super) fn check(
    subject: &Subject,
    patch: &Patch,
    source: &StepSource,
    expected: Expected,
) -> Result<Judged> {
    let in_order = |patch: &Patch, source: &StepSource, expected| match source {
        StepSource::Function(patcher) => subject.check_patcher(patch, patcher, expected),
        _ => steps::check(subject, patch, None, expected),
    };
    let Judged { mut outcome, vacuous } = in_order(patch, source, expected)?;
    let reversed = source.reversed(patch);
    let second = in_order(&reversed.0, &reversed.1, Expected { after: None, ..expected })?;
    for mut finding in second.outcome.findings {
        if outcome.findings.iter().all(|known| known.kind != finding.kind) {
            finding.message.insert_str(0, RIVAL_FIRST);
            outcome.findings.push(finding);
        }
    }
    let is_passing =
        |finding: &&mut Finding| finding.kind == Kind::TornPatch && finding.message.contains(" returns ");
    for help in outcome.findings.iter_mut().filter(is_passing).filter_map(|finding| finding.help.as_mut()) {
        help.push_str("; if that result is right between the two patchers, list it in `during`");
    }
    if let Some(Raced { interleavings, lost }) = race(subject, patch, source, outcome.findings.is_empty())? {
        outcome.details.insert("interleavings".into(), interleavings.into());
        match lost.map(finding) {
            Some(race) if patch.allow.contains(&race.kind) => {
                outcome.notes.push(format!("waived {}: {}", race.kind, race.message))
            }
            Some(race) => outcome.findings.push(race),
            None => outcome.notes.push(format!(
                "every interleaving of the patchers ends in {}",
                count(interleavings, "allowed state")
            )),
        }
    }
    Ok(Judged { outcome, vacuous: vacuous.and(second.vacuous) })
}

/// `None` if an order fails by itself, or if the race cannot be run and is not `needed` for a verdict.
fn race(subject: &Subject, patch: &Patch, source: &StepSource, needed: bool) -> Result<Option<Raced>> {
    let (mut serial, reversed) = (Vec::new(), source.reversed(patch));
    for (patch, source) in [(patch, source), (&reversed.0, &reversed.1)] {
        serial.push(match source {
            StepSource::Function(patcher) => match subject.record(patcher)? {
                recording if recording.failure.is_some() => return Ok(None),
                recording => subject.adopt(patch, patcher, &recording),
            },
            _ => (subject.image.clone(), patch.clone()),
        });
    }
    let (image, new_runtime) = (without_records(&serial[0].0), || (subject.new_runtime)() as Box<_>);
    let mut thread = Thread::new(&image, &new_runtime, subject.limits, patch)?;
    thread.budget = thread.budget.min(MAX_RUN);
    let start = thread.snapshot()?;
    let mut allowed = Vec::new();
    for (_, patch) in &serial {
        thread.restore(&start)?;
        thread.apply(patch)?;
        allowed.push(thread.finish()?);
    }
    let mut judge = |writes: &Writes, unexecutable: &BTreeSet<u64>| {
        thread.restore(&start)?;
        thread.write(writes)?;
        let behaviour = match run_outside(&mut thread, unexecutable)? {
            Ok(behaviour) => behaviour,
            Err(pc) => return Ok(Some(format!("{} is left unexecutable", places::code(&image, pc)))),
        };
        let is_known_ending = allowed.iter().any(|one| one.ending == behaviour.ending);
        match behaviour {
            known if allowed.contains(&known) => Ok(None),
            Behaviour { ending: Ending::Unjudged(cause), .. } => Err(Error::new(cause)),
            Behaviour { ending, calls } => {
                let after = if is_known_ending { format!(" after {calls}") } else { String::new() };
                Ok(Some(format!(
                    "the entry then {}{after}, which neither order of them gives",
                    ending.describe(&image)
                )))
            }
        }
    };
    let raced = match source {
        StepSource::Function(patcher) => subject.with_runtime(|new_runtime| {
            let race = |turn: &mut patcher::Turn| race::race(turn, &mut judge);
            Ok(patcher::with_turn(subject.image, new_runtime, patcher, subject.limits, race)?.0)
        }),
        StepSource::Rivals(rivals) => rivals.race(subject.image, &mut judge),
        _ => return Ok(None),
    };
    match raced {
        Err(_) if !needed => Ok(None),
        raced => raced.map(Some),
    }
}

/// Runs to the end, or else gives the first address that it runs in one of these pages.
fn run_outside(thread: &mut Thread, pages: &BTreeSet<u64>) -> Result<Result<Behaviour, u64>> {
    if pages.is_empty() {
        return thread.finish().map(Ok);
    }
    thread.log_instructions(true);
    loop {
        let ending = thread.run_slice(u64::MAX)?;
        if let Some(ran) =
            thread.take_log().executed.iter().find(|ran| pages.contains(&(ran.pc / PAGE * PAGE)))
        {
            return Ok(Err(ran.pc));
        } else if let Some(ending) = ending {
            return Ok(Ok(thread.behaviour(ending)));
        }
    }
}

fn help(outcome: &str, moves: &[(usize, String)]) -> &'static str {
    let texts = |who| moves.iter().filter(move |one| one.0 == who).map(|one| one.1.as_str());
    let locks = [0, 1]
        .map(|who| BTreeSet::from_iter(texts(who).filter_map(|text| Some(text.split_once("_lock on ")?.1))));
    if outcome == DEADLOCK {
        "take locks in one order, and release each on every path"
    } else if moves.iter().any(|one| one.1.ends_with(REFUSED)) {
        "test the status of the exclusive store, and start again from the load if it fails"
    } else if locks.iter().all(|own| !own.is_empty()) && locks[0].is_disjoint(&locks[1]) {
        "they hold different locks: let both take the same one"
    } else {
        "hold one lock from the first load to the last store, or make the change by one atomic instruction, such as a compare-and-swap (on x86-64, with `lock`)"
    }
}

fn finding(Lost { outcome, moves, .. }: Lost) -> Finding {
    let help = help(&outcome, &moves);
    let mut finding =
        Finding::new(Kind::PatchRace, format!("the two patchers can interleave so that {outcome}"))
            .with_help(help);
    let shown = &moves[..moves.len().min(SHOWN_MOVES)];
    let row = |(who, text): &(usize, String)| {
        [0, 1].map(|column| if column == *who { text.clone() } else { String::new() })
    };
    finding.story =
        table(&Vec::from_iter([NAMES.map(str::to_owned)].into_iter().chain(shown.iter().map(row))));
    finding
        .story
        .extend((shown.len() < moves.len()).then(|| format!("and {} more", moves.len() - shown.len())));
    finding.timeline = shown.iter().map(|(who, text)| Turn::new(NAMES[*who], text.clone())).collect();
    finding
}
