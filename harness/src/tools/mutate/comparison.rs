//! What `verify` and a run made of the same faults, by the kind of fault.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::report::{Fault, Found, Mutant, Verdict};

#[derive(Default, Serialize)]
pub(super) struct Comparison {
    total: Row,
    by_fault: BTreeMap<Fault, Row>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Row {
    all: Finds,
    /// The faults with which a run fails.
    run_fails: Finds,
    #[serde(skip)]
    has_run: bool,
}

/// Some faults, and how many of them `verify` finds at each level.
#[derive(Clone, Copy, Default, Serialize)]
struct Finds {
    faults: u64,
    errors: u64,
    suspects: u64,
}

impl Row {
    pub fn of<'a>(mutants: impl IntoIterator<Item = &'a Mutant>) -> Row {
        let mut row = Row::default();
        mutants.into_iter().for_each(|mutant| row.count(mutant));
        row
    }

    fn count(&mut self, mutant: &Mutant) {
        let fails = matches!(mutant.verdict, Verdict::Caught { .. });
        for finds in [&mut self.all].into_iter().chain(fails.then_some(&mut self.run_fails)) {
            finds.faults += 1;
            finds.errors += u64::from(mutant.verify == Some(Found::Error));
            finds.suspects += u64::from(mutant.verify == Some(Found::Suspect));
        }
        self.has_run |= !matches!(mutant.verdict, Verdict::NotRun);
    }

    pub fn text(self) -> String {
        let Row { all: Finds { faults, errors, suspects }, run_fails, .. } = self;
        let run =
            format!("; a run fails with {}, and {} of those are errors", run_fails.faults, run_fails.errors);
        let run = if self.has_run { run.as_str() } else { "" };
        format!("of {faults} seeded, verify finds {errors} as errors and {suspects} as suspects{run}")
    }
}

impl Comparison {
    pub fn count(&mut self, mutant: &Mutant) {
        self.total.count(mutant);
        self.by_fault.entry(mutant.fault).or_default().count(mutant);
    }

    pub fn is_empty(&self) -> bool {
        self.by_fault.is_empty()
    }

    pub fn total(&self) -> Row {
        self.total
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let has_run = self.total.has_run;
        let run = if has_run { "   run fails  errors  suspects" } else { "" };
        writeln!(out, "\nfault           seeded  errors  suspects{run}")?;
        for (fault, Row { all, run_fails: run, .. }) in &self.by_fault {
            write!(out, "{:<14}{:>8}{:>8}{:>10}", fault.name(), all.faults, all.errors, all.suspects)?;
            if has_run {
                write!(out, "{:>12}{:>8}{:>10}", run.faults, run.errors, run.suspects)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
