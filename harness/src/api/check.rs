//! Runs an image or a case file.

use std::fmt;
use std::path::Path;

use jitrig_check::roots::{self, Gc};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::Outcome;
use jitrig_model::number::Number;
use jitrig_model::signature::EntryCall;
use jitrig_vm::machine::Limits;

use super::runtime::Model;
use super::{Image, Report, Runtime};
use crate::case::{self, Literal, Settings, Source};
use crate::report::{Run, Status};

/// One call of an image's function, with every safepoint checked. [`Image::check`] makes it.
#[must_use]
pub struct Check<'a> {
    image: &'a Image,
    entry: String,
    args: Vec<Number>,
    expected: Option<Number>,
    gc: Gc,
    limits: Limits,
    new_runtime: Option<Box<dyn Fn() -> Box<dyn Runtime + 'a> + 'a>>,
}

impl<'a> Check<'a> {
    pub(super) fn new(image: &'a Image, entry: &str) -> Self {
        Check {
            image,
            entry: entry.to_owned(),
            args: Vec::new(),
            expected: None,
            gc: Gc::default(),
            limits: Limits::default(),
            new_runtime: None,
        }
    }

    /// Adds integer arguments, which are passed as in C.
    pub fn args(mut self, args: impl IntoIterator<Item = i64>) -> Self {
        self.args.extend(args.into_iter().map(Number::Int));
        self
    }

    /// Demands this result. Otherwise the run must agree with one in which nothing moves.
    pub fn returns(mut self, result: i64) -> Self {
        self.expected = Some(Number::Int(result));
        self
    }

    /// Adds an argument that is a double.
    pub fn double_arg(mut self, value: f64) -> Self {
        self.args.push(Number::Double(value));
        self
    }

    /// Demands this double as the result.
    pub fn returns_double(mut self, result: f64) -> Self {
        self.expected = Some(Number::Double(result));
        self
    }

    /// Says what the collector does at a safepoint.
    pub fn gc(mut self, gc: Gc) -> Self {
        self.gc = gc;
        self
    }

    /// Makes it a `timeout` finding to run for more than about this many instructions.
    pub fn budget(mut self, instructions: u64) -> Self {
        self.limits.budget = instructions;
        self
    }

    /// Serves imports with `runtime`. The run, and each replay of it, gets a clone.
    pub fn runtime(mut self, runtime: impl Runtime + Clone + 'a) -> Self {
        self.new_runtime = Some(Box::new(move || Box::new(runtime.clone())));
        self
    }

    /// Runs it. A fault in the code under test is a finding in the report.
    ///
    /// # Errors
    ///
    /// If it cannot be checked: there is no such entry, an unknown import is called, or the run
    /// stops at no safepoint although the collector is on.
    pub fn run(&self) -> Result<Report> {
        let mut outcome = self.outcome()?;
        outcome.notes.extend((self.gc == Gc::Off).then(|| Gc::OFF_NOTE.into()));
        let status = match outcome.findings[..] {
            [] if outcome.safepoints.visits == 0 && self.gc != Gc::Off => {
                bail!("`{}` reached no safepoint, so nothing was checked", self.entry)
            }
            [] => Status::Pass,
            _ => Status::Fail,
        };
        let isa = Some(self.image.0.isa);
        Ok(Report(Run::new(&self.entry, isa, status, outcome)))
    }

    fn outcome(&self) -> Result<Outcome> {
        let (image, returns_double) = (&self.image.0, matches!(self.expected, Some(Number::Double(_))));
        let entry = EntryCall { name: &self.entry, args: &self.args, returns_double };
        let expected = self.expected.map(|result| Literal(result.to_string()).as_word(image));
        let expected = expected.transpose().at("the expected result")?;
        let (expected, gc, limits) = (expected.as_deref(), self.gc, self.limits);
        let mut image = image.clone();
        if let Some(new_runtime) = &self.new_runtime {
            let model = Model::new(&mut image, &*new_runtime(), entry)?;
            let outcome = roots::check(&image, &|| model.adapt(new_runtime()), expected, gc, limits);
            model.vouch().and(outcome)
        } else {
            let new_runtime = jitrig_producers::runtime(&mut image, None, entry, &[])?;
            roots::check(&image, &|| new_runtime(), expected, gc, limits)
        }
    }
}

impl fmt::Debug for Check<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Check");
        fields.field("entry", &self.entry).finish_non_exhaustive()
    }
}

/// Runs a case file in this process: a report for each of its ISAs and each point of its sweep.
///
/// # Errors
///
/// If any of those runs cannot be checked.
pub fn run_case(path: impl AsRef<Path>) -> Result<Vec<Report>> {
    let runs = case::run(&Source::file(path.as_ref()), &Settings::default());
    runs.into_iter().map(|run| run.checked().map(Report)).collect()
}
