//! What a run tells of the compilers' work, and the text of `--profile`.

use std::collections::BTreeMap;

use jitrig_model::finding::Outcome;
use jitrig_model::text;
use jitrig_producers::hotspot::CallProfile;
use serde::{Deserialize, Serialize};

use super::{Forced, Vm};
use crate::bytecode::{ClassId, FunctionId, Op};
use crate::faults::FaultKind;
use crate::interpreter::{Entry, Feedback, InlineCache};
use crate::objects::class_at;
use crate::settings::MapFormat;

/// The `jit` field of a run in JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistics {
    pub maps: MapFormat,
    /// Functions that have baseline code.
    pub compiled: usize,
    /// A function appears once for each time that it was optimised.
    pub optimised: Vec<String>,
    pub inlined: Vec<String>,
    pub deoptimised: Deoptimisations,
    pub guards: usize,
    /// Safepoints of optimised code that were reached.
    pub optimised_safepoints: usize,
    /// Further runs, each with one forced deoptimisation. Theirs are added to `deoptimised`.
    pub forced_runs: usize,
    /// Where this run was forced to deoptimise, if it is one of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Forced>,
    pub megamorphic: u64,
    pub patches: u64,
    pub stacks_compared: u64,
    pub typed_frames_checked: u64,
    pub faults_seeded: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_address: Option<u64>,
    /// How often each kind of fault could have been seeded.
    pub fault_chances: BTreeMap<FaultKind, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deoptimisations {
    pub eager: u64,
    pub lazy: u64,
}

impl Statistics {
    const FIELD: &str = "jit";

    pub fn of(outcome: &Outcome) -> Statistics {
        let field = outcome.details.get(Self::FIELD);
        field.and_then(|field| Statistics::deserialize(field).ok()).unwrap_or_default()
    }

    /// One line for the text report, if anything was optimised.
    pub fn summary(&self) -> Option<String> {
        let Deoptimisations { eager, lazy } = self.deoptimised;
        let forced = match self.forced_runs {
            0 => String::new(),
            runs => format!(", with {}", text::count(runs as u64, "forced run")),
        };
        let (optimised, inlined) = (self.optimised.len(), self.inlined.len());
        (optimised > 0).then(|| {
            format!("{optimised} optimised, {inlined} inlined; deoptimised {eager} eagerly and {lazy} lazily{forced}")
        })
    }

    pub fn store(&self, outcome: &mut Outcome) {
        outcome.details.insert(Self::FIELD.to_owned(), serde_json::json!(self));
    }
}

impl Vm {
    pub(super) fn report(&self, outcome: &mut Outcome) {
        let name = |function: FunctionId| self.unit.program.functions[function].full_name.clone();
        let optimised = self.codes.iter().filter(|code| code.inline_info.is_some());
        let statistics = Statistics {
            maps: self.unit.settings.maps(),
            compiled: self.baseline.len(),
            optimised: optimised.map(|code| name(code.function)).collect(),
            inlined: self.inlined.iter().copied().map(name).collect(),
            guards: self.history.guards,
            optimised_safepoints: self.reached.len(),
            forced_at: self.forced,
            faults_seeded: self.seeder.seeded,
            fault_address: self.seeder.seeded_at,
            fault_chances: self.seeder.chances().clone(),
            ..self.statistics.clone()
        };
        statistics.store(outcome);
        outcome.notes.extend(self.profile.iter().cloned());
    }

    fn class_name(&self, class: ClassId) -> &str {
        self.unit.program.classes.get(usize::from(class.0)).map_or("?", |class| &class.name)
    }

    pub(super) fn cache_text(&self, cache: &InlineCache) -> String {
        let state = match cache.0[..] {
            [Entry { class: ClassId::ILLEGAL, count, .. }] => return format!("static, count {count}"),
            [_] => "monomorphic",
            _ if cache.is_megamorphic() => "megamorphic",
            _ => "polymorphic",
        };
        let entries = cache.0.iter().map(|entry| format!("{} {}", self.class_name(entry.class), entry.count));
        format!("{state}, {}", entries.collect::<Vec<_>>().join(", "))
    }

    pub(super) fn record_text(&self, record: &CallProfile) -> String {
        record.agent_text(|class| self.class_name(class_at(class)).to_owned())
    }

    /// Each function's edge counts, then each of its calls' cache and type profile.
    pub(super) fn profile_lines(&self, counted: &Feedback) -> Vec<String> {
        let (program, mut lines) = (&self.unit.program, Vec::new());
        for (&id, counts) in counted.edges.iter().filter(|(_, counts)| !counts.is_empty()) {
            let function = &program.functions[id];
            lines.push(format!("{}: edges {counts:?}", function.full_name));
            for (pc, op) in function.code.iter().enumerate() {
                let Op::Call(site) = op else { continue };
                let state = counted
                    .caches
                    .get(site)
                    .map_or("never called".to_owned(), |cache| self.cache_text(cache));
                lines.push(format!("  call of {} at {pc}: {state}", program.sites[*site].selector));
                let record = counted.profiles.get(site).map(|record| self.record_text(record));
                lines.extend(record.iter().flat_map(|text| text.lines()).map(|line| format!("    {line}")));
            }
        }
        lines
    }
}
