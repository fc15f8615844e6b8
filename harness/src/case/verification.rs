//! Loads a file or a case for the check that runs nothing, and makes a run of its verdict.

use jitrig_jit::Executable;
use jitrig_link::ObjectFile;
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::facts::Facts;
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_model::listing::StatedMap;
use jitrig_producers::Unit;
use jitrig_targets::Isa;
use jitrig_verify::Verdict;
use jitrig_vm::machine::Limits;
use jitrig_vm::runtime::Description;

use super::{Case, Planned, Settings, Source};
use crate::report::verification::{Unverified, Verification};
use crate::report::{Run, Status};

/// Told how many functions have been read, and of how many.
pub(crate) type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Functions that are analysed together.
pub(crate) struct Subject {
    pub image: Image,
    pub facts: Facts,
    /// The records that claim more than the image's maps hold, by function.
    claims: Vec<(u64, Vec<StatedMap>)>,
}

impl Subject {
    pub fn new(image: Image, facts: Facts) -> Self {
        Subject { image, facts, claims: Vec::new() }
    }

    /// The parts of a compiler's output: one, unless an archive's members clash or cannot be read.
    pub fn of_file(file: &ObjectFile, description: Option<&Description>) -> Vec<Result<Subject>> {
        let units = jitrig_producers::whole(std::slice::from_ref(file), description);
        units.into_iter().map(|unit| Subject::of_unit(unit?, description)).collect()
    }

    fn of_unit(mut unit: Unit, description: Option<&Description>) -> Result<Subject> {
        let (claims, facts) = (unit.claims(), unit.facts(description)?);
        Ok(Subject { image: unit.image, facts, claims })
    }

    pub fn verify(&self, threads: usize, progress: Progress) -> Verdict {
        let mut verdict = jitrig_verify::verify(&self.image, &self.facts, threads, progress);
        verdict.add_claims(&self.image, &self.claims, threads);
        verdict
    }
}

impl Planned {
    /// `fallback` describes the runtime of a case that does not.
    pub fn subjects(&self, settings: &Settings, fallback: Option<&Description>) -> Vec<Result<Subject>> {
        let attempt = || {
            let case = Case::from_document(self.document()?)?;
            let isa = self.isa.expect("a case that can be read has an ISA");
            case.subjects(isa, &self.source, settings, fallback)
        };
        attempt().unwrap_or_else(|error| vec![Err(error)])
    }

    /// The image that a run of this case has had, or of its program if it is one.
    pub fn subject_of(
        &self,
        mut image: Image,
        program: Option<&Executable>,
        limits: Limits,
    ) -> Result<Subject> {
        let facts = match program {
            Some(program) => program.verifiable(limits)?.1,
            None => {
                let description = Case::from_document(self.document()?)?.description(&self.source)?;
                jitrig_producers::facts(&mut image, description.as_ref())?
            }
        };
        Ok(Subject::new(image, facts))
    }
}

impl Case {
    /// Holds the two checks against each other: a program that runs right must verify too.
    pub(super) fn confirm(&self, run: &mut Run, isa: Isa, settings: &Settings) -> Result<()> {
        let is_right = run.status == Status::Pass && self.jit.as_ref().is_none_or(|jit| jit.fault.is_none());
        let Some(program) = self.program.as_ref().filter(|_| is_right) else {
            return Ok(());
        };
        let verdict = self.program_subject(program, isa, settings)?.verify(1, &|_, _| ());
        run.outcome.safepoints.verified = Some(verdict.verified);
        if !verdict.findings.is_empty() {
            run.message = Some("the program runs right, but `jitrig verify` finds a fault in it".to_owned());
            (run.status, run.outcome.findings) = (Status::Fail, verdict.findings);
        }
        Ok(())
    }

    fn subjects(
        &self,
        isa: Isa,
        source: &Source,
        settings: &Settings,
        fallback: Option<&Description>,
    ) -> Result<Vec<Result<Subject>>> {
        if self.sequence.is_some() {
            bail!("a [sequence] case has no stack maps, so nothing was verified");
        }
        if let Some(program) = &self.program {
            return Ok(vec![self.program_subject(program, isa, settings)]);
        }
        let own = self.description(source)?;
        let description = own.as_ref().or(fallback);
        let Some(paths) = &self.object else {
            let mut image = self.image_for(isa, source, description)?;
            self.add_lines(&mut image, source);
            let facts = jitrig_producers::facts(&mut image, description)?;
            return Ok(vec![Ok(Subject::new(image, facts))]);
        };
        let mut units = jitrig_producers::whole(&source.objects(paths)?, description);
        if let Some(Ok(first)) = units.first_mut() {
            self.complete(&mut first.image, description)?;
        }
        Ok(units.into_iter().map(|unit| Subject::of_unit(unit?, description)).collect())
    }
}

/// One run for all the parts of a file or a case.
pub(crate) fn judge(name: &str, parts: Vec<Result<Subject>>, threads: usize, progress: Progress) -> Run {
    let mut run = Run::new(name, None, Status::Pass, Outcome::default());
    let (mut whole, mut errors) = (Verdict::default(), Vec::new());
    for part in parts {
        match part {
            Ok(subject) => {
                run.isa.get_or_insert(subject.image.isa);
                whole.absorb(subject.verify(threads, progress));
            }
            Err(error) => errors.push(error),
        }
    }
    match whole {
        _ if !errors.is_empty() => {}
        Verdict { total: 0, .. } => errors.push(Error::new("there are no stack maps in it to verify")),
        Verdict { verified: 0, .. } => errors.push(Error::new("none of its safepoints could be verified")),
        _ => {}
    }
    let named = |error: &Error| match error.to_string() {
        text if text.starts_with(name) => text,
        text => format!("{name}: {text}"),
    };
    run.message = (!errors.is_empty()).then(|| Vec::from_iter(errors.iter().map(named)).join("\n"));
    run.outcome.findings = whole.findings;
    (run.outcome.safepoints.total, run.outcome.safepoints.verified) = (whole.total, Some(whole.verified));
    let unverified = (whole.unverified.into_iter()).map(|one| Unverified {
        function: one.function,
        reason: one.reason,
        safepoints: one.safepoints,
    });
    run.verification = Some(Verification {
        suspects: whole.suspects,
        unverified: unverified.collect(),
        ..Default::default()
    });
    run.settle();
    run
}

/// The run of what could not be loaded at all.
pub(crate) fn refusal(name: &str, isa: Option<Isa>, error: Error) -> Run {
    Run { isa, ..judge(name, vec![Err(error)], 1, &|_, _| ()) }
}
