//! `program` cases.

use jitrig_check::roots::{self, RunPolicy};
use jitrig_jit::language::ast::{Function, Module};
use jitrig_jit::{Executable, Statistics, language};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::Outcome;
use jitrig_model::number;
use jitrig_model::number::Number;
use jitrig_targets::Isa;

use super::verification::Subject;
use super::{Case, Prepared, Settings};

/// Stands in for an entry that cannot be called. No program can use this name.
const IDLE_ENTRY: &str = "(idle)";

impl Case {
    /// Refuses the keys that describe what a program's own compiler decides.
    pub(super) fn validate_program(&self) -> Result<()> {
        if self.program.is_none() && self.jit.is_some() {
            bail!("only a `program` case takes [jit]");
        }
        let foreign = [
            ("runtime", self.runtime.is_some()),
            ("unknown_imports", self.unknown_imports.is_some()),
            ("callee_saved", self.callee_saved.is_some()),
            ("safepoint", !self.safepoint.is_empty()),
            ("interruptible", !self.interruptible.is_empty()),
            ("sequence", self.sequence.is_some()),
            ("data", !self.data.is_empty()),
            ("pool", self.pool.is_some()),
            ("registers", !self.registers.is_empty()),
            ("patch", self.patch.is_some()),
        ];
        match foreign.iter().find(|(_, is_present)| *is_present && self.program.is_some()) {
            Some((key, _)) => bail!("a `program` case takes no `{key}`"),
            None => Ok(()),
        }
    }

    fn executable(&self, module: &Module, entry: &str, isa: Isa, settings: &Settings) -> Result<Executable> {
        let integer = |argument: &Number| match *argument {
            Number::Int(value) => Ok(value),
            Number::Double(_) => bail!("args: a program's entry takes only integers"),
        };
        let arguments = self.args.iter().map(integer).collect::<Result<Vec<_>>>()?;
        let jit = self.jit.clone().unwrap_or_default().with(&settings.jit);
        Executable::new(isa, module, entry, &arguments, jit).at("program")
    }

    /// The optimiser needs a profile, so the program is run first if the case says how.
    pub(super) fn program_subject(&self, source: &str, isa: Isa, settings: &Settings) -> Result<Subject> {
        let (mut module, mut entry) = (language::parse(source).at("program")?, self.entry.as_str());
        let takes_nothing = |function: &Function| function.name == entry && function.parameters.is_empty();
        if self.args.is_empty() && !module.functions.iter().any(takes_nothing) {
            entry = IDLE_ENTRY;
            let idle = language::parse("fn idle() { return 0; }")?.functions.into_iter();
            module.functions.extend(idle.map(|function| Function { name: entry.to_owned(), ..function }));
        }
        let (image, facts) =
            self.executable(&module, entry, isa, settings)?.verifiable(self.limits(settings))?;
        Ok(Subject::new(image, facts))
    }

    pub(super) fn prepare_program(&self, source: &str, isa: Isa, settings: &Settings) -> Result<Prepared> {
        let program = self.executable(&language::parse(source).at("program")?, &self.entry, isa, settings)?;
        let expected = match &self.expect.result {
            Some(stated) if stated.0 == program.result => stated.0.clone(),
            Some(stated) => number::parse(&stated.0).map_or(stated.0.clone(), |n| n.to_string()),
            None => program.result.clone(),
        };
        Ok(Prepared {
            image: program.image.clone(),
            new_runtime: Box::new(program.runtimes(None)),
            expected: Some(expected),
            patch: None,
            program: Some(program),
            gc: self.gc(settings),
            limits: self.limits(settings),
        })
    }
}

/// Judges every run that the program's settings ask for, up to the first with a finding.
pub(crate) fn check(program: &Executable, expected: Option<&str>, policy: &RunPolicy) -> Result<Outcome> {
    let run = |forced| {
        let new_runtime = program.runtimes(forced);
        roots::check_with_policy(
            &program.image,
            &|| new_runtime(),
            expected.or(Some(&program.result)),
            &mut policy.clone(),
        )
    };
    let mut outcome = run(None)?;
    let mut statistics = Statistics::of(&outcome);
    for forced in program.forced_runs(&statistics).filter(|_| outcome.findings.is_empty()) {
        let mut forced_outcome = run(Some(forced))?;
        if !forced_outcome.findings.is_empty() {
            let place = format!("{forced:?}").to_lowercase();
            forced_outcome.notes.push(format!("this run was forced to deoptimise at {place}"));
            return Ok(forced_outcome);
        }
        let deoptimised = Statistics::of(&forced_outcome).deoptimised;
        statistics.deoptimised.eager += deoptimised.eager;
        statistics.deoptimised.lazy += deoptimised.lazy;
        statistics.forced_runs += 1;
    }
    statistics.store(&mut outcome);
    outcome.notes.extend(statistics.summary());
    Ok(outcome)
}
