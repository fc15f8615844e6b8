//! Two patchers: each order of them as a patch, and then their interleavings.

use jitrig_model::error::Result;
use jitrig_model::finding::{Finding, Kind, Turn};
use jitrig_model::text::count;

use super::behaviour::{Behaviour, Ending};
use super::order::Writes;
use super::patcher::race::{self, Lost, Raced};
use super::patcher::{self, Patcher};
use super::plan::Patch;
use super::schedule::table;
use super::steps::{MAX_RUN, without_records};
use super::thread::Thread;
use super::{Expected, Judged, Subject};

const NAMES: [&str; 2] = ["patcher", "rival"];
/// The most moves that a report shows.
const SHOWN_MOVES: usize = 40;

pub(super) fn check(
    subject: &Subject,
    patch: &Patch,
    patcher: &Patcher,
    expected: Expected,
) -> Result<Judged> {
    let reversed =
        Patcher { calls: patcher.calls.iter().rev().cloned().collect(), returns: None, ..patcher.clone() };
    let Judged { mut outcome, vacuous } = subject.check_patcher(patch, patcher, expected)?;
    let second = subject.check_patcher(patch, &reversed, Expected { after: None, ..expected })?;
    for mut finding in second.outcome.findings {
        if outcome.findings.iter().all(|known| known.kind != finding.kind) {
            finding.message.insert_str(0, "with the rival first, ");
            // A replay has the patcher first.
            finding.schedule.clear();
            outcome.findings.push(finding);
        }
    }
    if let Some(Raced { interleavings, lost }) =
        race(subject, patch, [patcher, &reversed], outcome.findings.is_empty())?
    {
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
fn race(subject: &Subject, patch: &Patch, orders: [&Patcher; 2], needed: bool) -> Result<Option<Raced>> {
    let mut serial = Vec::new();
    for order in orders {
        let recording = subject.record(order)?;
        if recording.failure.is_some() {
            return Ok(None);
        }
        serial.push(subject.adopt(patch, order, &recording));
    }
    let (image, new_runtime) = (without_records(&serial[0].0), || (subject.new_runtime)() as Box<_>);
    let mut thread = Thread::new(&image, &new_runtime, subject.limits, patch)?;
    thread.budget = thread.budget.min(MAX_RUN);
    let start = thread.snapshot()?;
    let mut behaviour_after = |writes: &Writes| {
        thread.restore(&start)?;
        thread.write(writes)?;
        thread.finish()
    };
    let writes =
        |patch: &Patch| patch.writes().map(|(_, write)| (write.address, write.bytes.clone())).collect();
    let allowed = [behaviour_after(&writes(&serial[0].1))?, behaviour_after(&writes(&serial[1].1))?];
    let mut judge = |writes: &Writes| match behaviour_after(writes)? {
        known if allowed.contains(&known) => Ok(None),
        Behaviour { ending: Ending::Unjudged(cause), .. } => Err(jitrig_model::error::Error::new(cause)),
        Behaviour { ending, calls } => {
            let after = if allowed.iter().any(|one| one.ending == ending) {
                format!(" after {calls}")
            } else {
                String::new()
            };
            Ok(Some(format!(
                "the entry then {}{after}, which neither order of them gives",
                ending.describe(&image)
            )))
        }
    };
    let raced = subject.with_runtime(|new_runtime| {
        patcher::with_turn(subject.image, new_runtime, orders[0], subject.limits, |turn| {
            race::race(turn, &mut judge)
        })
    });
    match raced {
        Err(_) if !needed => Ok(None),
        raced => Ok(Some(raced?.0)),
    }
}

fn finding(Lost { outcome, moves }: Lost) -> Finding {
    let help =
        "hold one lock from the first load to the last store, or make the change by one compare-and-swap";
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
