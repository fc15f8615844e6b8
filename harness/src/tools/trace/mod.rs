//! The instructions that lead up to a run's fault, and the life of the faulty value.

mod life;
mod patcher;
mod record;
mod text;

use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_vm::show;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::tools::replay::{Followed, step_text};
use life::Stage;
use record::{Action, Moment, Recording};

/// The work that is stepped through at least, before the fault and on each side of its visit.
const WINDOW: u64 = 30_000;

#[derive(Serialize)]
pub(crate) struct Trace {
    /// Whether the steps start at the entry.
    complete: bool,
    steps: Vec<Line>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<FaultyValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<PatchSteps>,
}

/// An instruction, or a call to the host.
#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    site: Site,
    #[serde(skip_serializing_if = "Map::is_empty")]
    changes: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    events: Vec<String>,
}

#[derive(Serialize)]
struct Site {
    /// In a race, which patcher runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    who: Option<&'static str>,
    /// `function+0xN`; for a call to the host, its return address.
    place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(flatten)]
    code: Code,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum Code {
    Instruction(String),
    Import(String),
}

#[derive(Serialize)]
struct FaultyValue {
    location: String,
    holds: String,
    life: Vec<Episode>,
}

#[derive(Serialize)]
struct Episode {
    stage: Stage,
    #[serde(flatten)]
    site: Site,
    note: String,
}

#[derive(Serialize)]
struct PatchSteps {
    steps: Vec<String>,
    traced: PatchRun,
    /// The last instructions of the patcher function.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    patcher: Vec<Line>,
}

/// Which of a patch's runs the steps are from.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum PatchRun {
    Before,
    Schedule,
    After,
    AfterRace,
}

impl Trace {
    /// The `last` steps up to the fault, or to the end of a run that has none.
    pub fn of(followed: &Followed, last: usize) -> Result<Self> {
        let course = followed.course()?;
        let mut window = WINDOW.max(4 * last as u64);
        let (recording, first) = loop {
            let recording = record::record(followed, &course, window)?;
            let gap = recording.moments.iter().rposition(|moment| moment.follows_gap);
            let first = recording.moments.len().saturating_sub(last);
            // Calls to the host count as much work, so a window may hold few instructions.
            match gap {
                Some(gap) if gap > first && window < course.end => window *= 4,
                _ => break (recording, first),
            }
        };
        let Recording { moments, image, .. } = &recording;
        let line = |moment: &Moment| Line {
            site: Site::of(image, moment),
            changes: (moment.changes.iter().cloned()).map(|(name, value)| (name, value.into())).collect(),
            events: moment.events.clone(),
        };
        let patcher = patcher::lines(followed, last)?;
        Ok(Trace {
            complete: first == 0 && moments.iter().all(|moment| !moment.follows_gap),
            steps: moments[first..].iter().map(line).collect(),
            value: faulty_value(followed, &recording)?,
            patch: followed.case.patch.as_ref().map(|_| PatchSteps {
                patcher,
                steps: (followed.patch_steps.iter())
                    .map(|step| step_text(&followed.case.image, step))
                    .collect(),
                traced: match followed.schedule() {
                    [] if followed.is_patched && followed.race.is_some() => PatchRun::AfterRace,
                    [] if followed.is_patched => PatchRun::After,
                    [] => PatchRun::Before,
                    _ => PatchRun::Schedule,
                },
            }),
        })
    }
}

fn faulty_value(followed: &Followed, recording: &Recording) -> Result<Option<FaultyValue>> {
    let found =
        (followed.finding.as_ref()).and_then(|finding| Some((finding, life::of(recording, finding)?)));
    let Some((finding, life)) = found else {
        return Ok(None);
    };
    let (image, mut episodes) = (&recording.image, Vec::new());
    let starts_at_import = |&(stage, index, _): &life::Entry| {
        stage == Stage::Made && matches!(recording.moments[index].action, Action::Import { .. })
    };
    if let Some(id) = life.value.object.filter(|_| !life.entries.iter().any(starts_at_import))
        && let Some((pc, name)) = record::allocation(followed, id)?
    {
        episodes.push(Episode {
            stage: Stage::Made,
            note: format!("object {id} is made by `{name}`"),
            site: Site::new(image, pc, Code::Import(name)),
        });
    }
    episodes.extend(life.entries.into_iter().map(|(stage, index, note)| Episode {
        stage,
        site: Site::of(image, &recording.moments[index]),
        note,
    }));
    Ok(Some(FaultyValue {
        location: finding.location.clone().unwrap_or_default(),
        holds: life.value.holds,
        life: episodes,
    }))
}

impl Site {
    fn of(image: &Image, moment: &Moment) -> Self {
        let code = match &moment.action {
            Action::Import { name, .. } => Code::Import(name.clone()),
            Action::Instruction(Some(known)) => Code::Instruction(show::instruction(image, known)),
            Action::Instruction(None) => Code::Instruction("(no instruction)".into()),
        };
        Site::new(image, moment.pc, code)
    }

    fn new(image: &Image, pc: u64, code: Code) -> Self {
        let place = match code {
            Code::Instruction(_) => show::code_place(image, pc),
            Code::Import(_) => show::return_place(image, pc),
        };
        Site {
            who: None,
            place: place.as_ref().map_or(format!("{pc:#x}"), ToString::to_string),
            source: place.and_then(|place| place.source),
            code,
        }
    }
}
