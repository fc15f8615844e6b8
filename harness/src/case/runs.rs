//! The runs of a case: one for each variant of its sweep on each of its ISAs.

use std::collections::BTreeMap;
use std::rc::Rc;

use jitrig_check::roots::Gc;
use jitrig_model::error::{Error, Result};
use jitrig_targets::Isa;
use serde::Deserialize;
use serde_json::Value;

use super::sweep::Sweep;
use super::{Case, Prepared, Settings, Source};
use crate::report::{Run, Status};

/// Why the case fails for now: on every ISA, or on some.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a reason, or a table of reasons by ISA")]
pub(crate) enum KnownFailure {
    Everywhere(String),
    On(BTreeMap<Isa, String>),
}

/// A run that is still to do.
pub(crate) struct Planned {
    /// The case's name, then the variant's values.
    pub name: String,
    /// `None` if the case cannot be read, which its run will say.
    pub isa: Option<Isa>,
    pub source: Rc<Source>,
    variant: Result<(Rc<Sweep>, usize)>,
    /// The first variant as the plan read it. Most cases have no other.
    read: Option<Rc<Case>>,
}

/// The runs of the case in `source` that the settings select. This runs no code.
pub(crate) fn plan(source: &Source, settings: &Settings) -> Vec<Planned> {
    let source = Rc::new(source.clone());
    let planned = |label: &str, isa, variant, read| Planned {
        name: format!("{}{label}", source.name),
        isa,
        source: source.clone(),
        variant,
        read,
    };
    let sweep = match source.document().and_then(Sweep::of) {
        Ok(sweep) => Rc::new(sweep),
        Err(error) => return vec![planned("", None, Err(error), None)],
    };
    let mut runs = Vec::new();
    for (index, (label, document)) in sweep.documents().enumerate() {
        match document.and_then(Case::from_document).and_then(|case| Ok((case.isas(&source)?, Rc::new(case))))
        {
            Ok((isas, case)) => {
                runs.extend((isas.into_iter().filter(|&isa| settings.selects(isa))).map(|isa| {
                    planned(&label, Some(isa), Ok((sweep.clone(), index)), (index == 0).then(|| case.clone()))
                }))
            }
            Err(error) => runs.push(planned(&label, None, Err(error), None)),
        }
    }
    runs
}

/// Does every run of [`plan`] in this process. Errors are runs too.
pub(crate) fn run(source: &Source, settings: &Settings) -> Vec<Run> {
    let runs = plan(source, settings);
    runs.iter().map(|planned| planned.run(settings)).collect()
}

impl Planned {
    /// The case with its sweep's values filled in.
    pub fn document(&self) -> Result<Value> {
        let (sweep, index) = self.variant.as_ref().map_err(Error::clone)?;
        sweep.document(*index)
    }

    pub fn prepare(&self, settings: &Settings) -> Result<Prepared> {
        self.prepare_as(self.document()?, settings)
    }

    /// Like [`Planned::prepare`], with a changed [`Planned::document`].
    pub fn prepare_as(&self, document: Value, settings: &Settings) -> Result<Prepared> {
        let case = Case::from_document(document)?;
        let isa = self.isa.expect("a case that can be read has an ISA");
        case.prepare(isa, &self.source, settings)
    }

    pub fn run(&self, settings: &Settings) -> Run {
        let source = Source { name: self.name.clone(), origin: self.source.origin.clone() };
        let attempt = || {
            let case = match &self.read {
                Some(case) => case.clone(),
                None => Rc::new(Case::from_document(self.document()?)?),
            };
            let isa = self.isa.expect("a case that can be read has an ISA");
            let mut outcome = case.outcome(isa, &source, settings)?;
            let isas = if case.object.is_some() { &[isa] } else { case.isa.as_deref().unwrap_or(Isa::ALL) };
            outcome.notes.extend(case.expect.idle_keys(isas, case.patch.is_some(), &outcome));
            let is_off = case.gc(settings) == Gc::Off;
            outcome.notes.extend((is_off && case.sequence.is_none()).then(|| Gc::OFF_NOTE.into()));
            let mut run = case.expect.judge(&self.name, isa, !is_off && !case.compares_results(), outcome);
            if settings.also_verifies {
                case.confirm(&mut run, isa, settings)?;
            }
            if let Some(known) = &case.expect.known_failure {
                known.excuse(&mut run, isa);
            }
            Ok(run)
        };
        attempt().unwrap_or_else(|error| Run::error(&self.name, self.isa, &source.blame(error)))
    }
}

impl KnownFailure {
    /// Turns the verdict round. An error stays one, since nothing is known of such a run.
    fn excuse(&self, run: &mut Run, isa: Isa) {
        let reason = match self {
            KnownFailure::Everywhere(reason) => Some(reason),
            KnownFailure::On(reasons) => reasons.get(&isa),
        };
        match (reason, run.status) {
            (Some(reason), Status::Fail) => {
                run.status = Status::Pass;
                run.known_failure = Some(reason.clone());
            }
            (Some(reason), Status::Pass) => {
                run.status = Status::Fail;
                run.message = Some(format!("it passes now, so remove `expect.known_failure` ({reason})"));
            }
            _ => {}
        }
    }
}
