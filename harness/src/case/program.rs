//! `program` cases.

use super::{Case, Prepared, Settings};
use crate::Isa;
use crate::error::{Context, Result, bail};
use crate::jit::{Executable, language};
use crate::number;

impl Case {
    /// Refuses the keys that describe what a program's own compiler decides.
    pub(super) fn validate_program(&self) -> Result<()> {
        if self.program.is_none() && self.jit.is_some() {
            bail!("only a `program` case takes [jit]");
        }
        let foreign = [
            ("runtime", self.runtime.is_some()),
            ("callee_saved", self.callee_saved.is_some()),
            ("safepoint", !self.safepoint.is_empty()),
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

    pub(super) fn prepare_program(&self, source: &str, isa: Isa, settings: &Settings) -> Result<Prepared> {
        let module = language::parse(source).at("program")?;
        let arguments: Vec<i64> = self.args.iter().map(|argument| argument.0).collect();
        let jit = self.jit.clone().unwrap_or_default().with(&settings.jit);
        let program = Executable::new(isa, &module, &self.entry, &arguments, jit).at("program")?;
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
