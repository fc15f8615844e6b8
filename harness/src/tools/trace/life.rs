//! The life of the faulty value: back from the faulty visit to where it was made, and on to its use.
//!
//! A copy is told by its value: a written word came from a word that the instruction loaded, or else
//! from a register that it reads, with the same value.

use jitrig_model::finding::{Finding, Kind};
use jitrig_model::stack_map::interrupted;
use jitrig_targets::{Isa, Reg};
use jitrig_vm::Storage;

use super::record::{Action, Candidate, Moment, Recording, Word};

/// Stages kept on each side of the visit.
const MAX_STAGES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stage {
    Made,
    Copied,
    /// A visit rewrote it.
    Moved,
    /// The visit whose map is at fault.
    Fault,
    Used,
}

/// A stage, the index of its moment, and what to say of it.
pub(super) type Entry = (Stage, usize, String);

pub(super) struct Life {
    pub value: Candidate,
    pub entries: Vec<Entry>,
}

pub(super) fn of(recording: &Recording, finding: &Finding) -> Option<Life> {
    let (moments, isa) = (&recording.moments[..], recording.image.isa);
    let is_faulty = |moment: &Moment| matches!(moment.action, Action::Import { visit: Some((n, _)), .. } if Some(n) == finding.visit);
    let visit = moments.iter().position(is_faulty)?;
    let is_used = finding.used_at.is_some() && visit + 1 < moments.len();
    let lives = recording.candidates.iter().map(|value| (value, copies_after(moments, visit, &value.word)));
    // In a recursion several frames are at the record. The faulty one's value gets to the use.
    let rank = |(value, (_, arrives)): &(&Candidate, (_, bool))| {
        (!arrives, value.object.is_some() == (finding.kind == Kind::BadRoot))
    };
    let (value, (after, _)) = lives.min_by_key(rank)?;

    let mut entries = origin(isa, &moments[..visit], value.word.clone());
    entries.push((Stage::Fault, visit, fault_text(finding)));
    entries.extend(after);
    if is_used {
        let last = moments.len() - 1;
        entries.retain(|(_, index, _)| *index != last);
        entries.push((Stage::Used, last, "used".into()));
    }
    Some(Life { value: value.clone(), entries })
}

fn fault_text(finding: &Finding) -> String {
    let location = finding.location.as_deref().unwrap_or_default();
    let function = finding.function.as_deref().unwrap_or_default();
    let map = format!("the map for {function}+{:#x}", finding.offset.unwrap_or(0));
    match finding.kind {
        Kind::MissingRoot => format!("{map} leaves {location} out"),
        Kind::BelowStack => format!("the interrupt overwrites {location}"),
        Kind::WrongBase => format!("{map} gives {location} the wrong base"),
        _ => format!("{map} lists {location}"),
    }
}

/// The words that the instruction may have copied to `written`.
fn sources(moment: &Moment, written: &Word) -> Vec<Word> {
    let is_other = |word: &Word| word.value == written.value && word.place != written.place;
    let loaded: Vec<Word> = moment.loads.iter().filter(|w| is_other(w)).cloned().collect();
    if !loaded.is_empty() {
        return loaded;
    }
    let held = |reg: Reg| Word { place: Storage::of_register(reg), value: moment.before[reg.index()] };
    moment.reads().iter().map(held).filter(is_other).collect()
}

/// How the moment's own list of changes names a place that it wrote.
fn name_of(moment: &Moment, place: Storage) -> &str {
    let index = moment.writes.iter().position(|word| word.place == place);
    index.and_then(|index| moment.changes.get(index)).map_or("", |(name, _)| name)
}

/// The stages before the visit, oldest first.
fn origin(isa: Isa, moments: &[Moment], mut word: Word) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (index, moment) in moments.iter().enumerate().rev() {
        if let Some(written) = moment.writes.iter().rfind(|written| written.place == word.place) {
            match &moment.action {
                Action::Import { name, visit } => {
                    let is_result = word.place.register() == Some(isa.abi().result)
                        && name != super::record::PASSED_RECORD
                        && interrupted(moment.pc).is_none();
                    let Some((number, moved)) = visit.filter(|_| !is_result) else {
                        entries.push((Stage::Made, index, format!("made by `{name}`")));
                        break;
                    };
                    let how = if moved {
                        "moves its object and updates it"
                    } else {
                        "poisons it, since no map lists it"
                    };
                    entries.push((Stage::Moved, index, format!("visit {number} {how}")));
                }
                Action::Instruction(_) => {
                    let name = name_of(moment, word.place);
                    let Some(source) = sources(moment, written).into_iter().next() else {
                        entries.push((Stage::Made, index, format!("computed, in {name}")));
                        break;
                    };
                    entries.push((Stage::Copied, index, format!("copied to {name}")));
                    word = source;
                }
            }
        }
        if moment.follows_gap {
            break;
        }
    }
    // Keep where it began, and the stages nearest the fault.
    if entries.len() > MAX_STAGES {
        entries.drain(MAX_STAGES - 1..entries.len() - 1);
    }
    entries.reverse();
    entries
}

/// The last copies after the visit, and whether the last instruction names one.
fn copies_after(moments: &[Moment], visit: usize, word: &Word) -> (Vec<Entry>, bool) {
    let mut holders = vec![word.place];
    let (mut entries, mut arrives) = (Vec::new(), false);
    for (index, moment) in moments.iter().enumerate().skip(visit + 1) {
        if moment.follows_gap {
            // A register will hardly have kept it, and a slot may well have.
            holders.retain(|place| place.register().is_none());
        }
        let Action::Instruction(_) = moment.action else {
            continue;
        };
        let read = moment.reads().iter().map(Storage::of_register);
        arrives =
            read.chain(moment.loads.iter().map(|load| load.place)).any(|place| holders.contains(&place));
        let is_copy =
            |written: &&Word| sources(moment, written).iter().any(|source| holders.contains(&source.place));
        let copies: Vec<Storage> = moment.writes.iter().filter(is_copy).map(|word| word.place).collect();
        holders.retain(|&place| moment.writes.iter().all(|word| word.place != place));
        for place in copies {
            entries.push((Stage::Copied, index, format!("copied to {}", name_of(moment, place))));
            holders.push(place);
        }
        holders.drain(..holders.len().saturating_sub(Reg::LIMIT));
    }
    entries.drain(..entries.len().saturating_sub(MAX_STAGES));
    (entries, arrives)
}
