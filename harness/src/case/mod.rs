//! Case files: what to run, and what to expect of it.

mod expect;
mod lines;
pub(crate) mod objects;
mod patch;
mod program;
#[cfg(test)]
mod program_tests;
mod runs;
mod runtime;
mod sequence;
mod setup;
mod source;
mod sweep;
pub(crate) mod verification;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jitrig_check::roots::{self, Gc, RunPolicy};
use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_model::number::Number;
use jitrig_targets::Isa;
use jitrig_vm::machine::{DEFAULT_BUDGET, Limits};
use jitrig_vm::runtime::UnknownImports;
use jitrig_vm::runtime::{Description, Runtime};
use serde::{Deserialize, Serialize};

pub(crate) use expect::Literal;
use jitrig_model::document::{self, OneOrMany};
use jitrig_model::safepoints;
pub(crate) use runs::{Planned, plan, run};
pub(crate) use source::{Origin, PATH_KEYS, Source};

/// What the command line says about every run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Empty means all.
    pub isas: Vec<Isa>,
    pub gc: Option<Gc>,
    pub budget: Option<u64>,
    /// Wall-clock time for one run, replays included.
    pub timeout: Option<Duration>,
    pub seed: Option<u64>,
    pub jit: jitrig_jit::settings::Flags,
    /// Whether a program that runs right must pass `verify` too.
    pub also_verifies: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// Checked before the rest is read.
    #[serde(rename = "format", default)]
    _format: serde::de::IgnoredAny,
    isa: Option<OneOrMany<Isa>>,
    program: Option<String>,
    jit: Option<jitrig_jit::settings::Settings>,
    asm: Option<String>,
    hex: Option<String>,
    object: Option<OneOrMany<String>>,
    #[serde(default = "default_entry")]
    pub entry: String,
    #[serde(default)]
    pub args: Vec<Number>,
    gc: Option<Gc>,
    budget: Option<u64>,
    /// A path, or the table that such a file holds.
    runtime: Option<serde_json::Value>,
    /// Overrides the runtime's key of that name.
    unknown_imports: Option<UnknownImports>,
    callee_saved: Option<Vec<String>>,
    #[serde(default)]
    safepoint: Vec<safepoints::Record>,
    #[serde(default)]
    interruptible: Vec<safepoints::Record>,
    sequence: Option<sequence::Table>,
    #[serde(default)]
    data: BTreeMap<String, setup::Block>,
    pool: Option<setup::Pool>,
    #[serde(default)]
    registers: BTreeMap<String, setup::Word>,
    patch: Option<patch::PatchTable>,
    #[serde(default)]
    pub expect: expect::Expect,
}

fn default_entry() -> String {
    "entry".into()
}

/// Code that cannot be run has an ISA too, on which it is verified.
fn isa_of(files: &[ObjectFile]) -> Result<Isa> {
    let of_maps = || match files {
        [file] => Some(jitrig_producers::units(file).ok()?.next()?.ok()?.image.isa),
        _ => None,
    };
    jitrig_producers::empty_image(files).map(|image| image.isa).or_else(|error| of_maps().ok_or(error))
}

/// A case on one ISA, ready to run any number of times.
pub(crate) struct Prepared {
    pub image: Image,
    pub new_runtime: Box<dyn Fn() -> Box<dyn Runtime>>,
    pub expected: Option<String>,
    pub patch: Option<patch::PreparedPatch>,
    pub program: Option<jitrig_jit::Executable>,
    pub gc: Gc,
    pub limits: Limits,
}

impl Prepared {
    pub fn check(&self) -> Result<Outcome> {
        self.check_with(RunPolicy::new(self.gc, self.limits))
    }

    pub fn check_with(&self, mut policy: RunPolicy) -> Result<Outcome> {
        if let Some(patch) = &self.patch {
            return patch.check(self);
        }
        if let Some(program) = &self.program {
            return program::check(program, self.expected.as_deref(), &policy);
        }
        roots::check_with_policy(&self.image, &|| (self.new_runtime)(), self.expected.as_deref(), &mut policy)
    }
}

impl Settings {
    pub fn selects(&self, isa: Isa) -> bool {
        self.isas.is_empty() || self.isas.contains(&isa)
    }
}

impl Case {
    pub fn from_document(document: serde_json::Value) -> Result<Self> {
        sequence::refuse_other_keys(&document)?;
        let case: Case = document::deserialize(document)?;
        case.validate_program()?;
        if let Some(sequence) = &case.sequence {
            sequence.validate(&case)?;
            if !case.has_code() {
                return Ok(case);
            }
        }
        let code = [
            ("program", case.program.is_some()),
            ("asm", case.asm.is_some()),
            ("hex", case.hex.is_some()),
            ("object", case.object.is_some()),
        ];
        match code.iter().filter(|(_, present)| *present).map(|(key, _)| *key).collect::<Vec<_>>()[..] {
            [_] => Ok(case),
            [] => bail!("there is no code: a case needs one of `{}`", code.map(|(key, _)| key).join("`, `")),
            [first, second, ..] => {
                bail!("a case holds one kind of code, but this has both `{first}` and `{second}`")
            }
        }
    }

    /// The ISAs that the case runs on.
    pub fn isas(&self, source: &Source) -> Result<Vec<Isa>> {
        let stated = self.isa.as_deref();
        if let Some(paths) = &self.object {
            let isa = isa_of(&source.objects(paths)?)?;
            if let Some(other) = stated.into_iter().flatten().find(|&&other| other != isa) {
                bail!("isa: the case says {other}, but its object is for {isa}");
            }
            return Ok(vec![isa]);
        }
        match stated {
            None if (self.sequence.as_ref()).is_some_and(sequence::Table::suits_every_isa) => {
                Ok(Isa::ALL.to_vec())
            }
            None if self.program.is_some() => Ok(Isa::ALL.to_vec()),
            Some([]) | None => bail!("`isa` is missing: say arm, arm64 or x86-64"),
            Some(isas) => {
                let mut seen = BTreeSet::new();
                Ok(isas.iter().copied().filter(|&isa| seen.insert(isa)).collect())
            }
        }
    }

    fn outcome(&self, isa: Isa, source: &Source, settings: &Settings) -> Result<Outcome> {
        if let Some(sequence) = &self.sequence {
            if self.patch.is_some() {
                bail!("a [sequence] case takes no [patch]");
            }
            return sequence.outcome(self, isa, source, settings);
        }
        let mut prepared = self.prepare(isa, source, settings)?;
        self.add_lines(&mut prepared.image, source);
        prepared.check()
    }

    /// Whether a run holds the code's results against something, whatever becomes of its maps.
    fn compares_results(&self) -> bool {
        self.expect.result.is_some()
            || self.program.is_some()
            || self.patch.is_some()
            || self.sequence.is_some()
    }

    /// The functions that the harness calls.
    fn entries(&self) -> Vec<&str> {
        let patcher = self.patch.iter().flat_map(patch::PatchTable::functions);
        [self.entry.as_str()].into_iter().chain(patcher).collect()
    }

    /// The code under test, with the case's own records.
    pub fn image(&self, isa: Isa, source: &Source) -> Result<Image> {
        self.image_for(isa, source, self.description(source)?.as_ref())
    }

    fn image_for(&self, isa: Isa, source: &Source, description: Option<&Description>) -> Result<Image> {
        let mut image = match (&self.asm, &self.hex, &self.object) {
            (Some(text), ..) => {
                let callees = description.into_iter().flat_map(Description::callees);
                jitrig_link::asm::load(isa, text, &Vec::from_iter(callees.chain(self.entries()))).at("asm")?
            }
            (_, Some(text), _) => jitrig_link::hex::load(isa, text).at("hex")?,
            (.., paths) => {
                let files = source.objects(paths.as_deref().unwrap_or_default())?;
                jitrig_producers::load(&files, &self.entries(), description)?
            }
        };
        if let Some(description) = description.filter(|_| self.object.is_none()) {
            description.define_data(&mut image)?;
        }
        self.complete(&mut image, description)?;
        Ok(image)
    }

    /// Adds what the case says of its code.
    fn complete(&self, image: &mut Image, description: Option<&Description>) -> Result<()> {
        image.convention.binds_every_function = self.object.is_none();
        if let Some(names) = &self.callee_saved {
            image.convention.callee_saved = safepoints::registers(image.isa, names).at("callee_saved")?;
        }
        safepoints::add(image, &self.safepoint)?;
        safepoints::add_interruptible(image, &self.interruptible)?;
        let words = (self.data.values().flat_map(setup::Block::words))
            .chain(self.pool.iter().flat_map(setup::Pool::words))
            .chain(self.registers.values())
            .chain(self.patch.iter().flat_map(patch::PatchTable::targets));
        setup::import_named(image, words, &self.data, description)?;
        setup::prepare(image, &self.data, self.pool.as_ref(), &self.registers)
    }

    pub fn limits(&self, settings: &Settings) -> Limits {
        Limits {
            budget: settings.budget.or(self.budget).unwrap_or(DEFAULT_BUDGET),
            deadline: settings.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
        }
    }

    pub fn gc(&self, settings: &Settings) -> Gc {
        settings.gc.or(self.gc).unwrap_or_default()
    }

    pub fn prepare(&self, isa: Isa, source: &Source, settings: &Settings) -> Result<Prepared> {
        if self.sequence.is_some() {
            bail!("a [sequence] case is many small runs, and only `jitrig run` takes it");
        }
        if let Some(program) = &self.program {
            return self.prepare_program(program, isa, settings);
        }
        let limits = self.limits(settings);
        let description = self.description(source)?;
        let mut image = self.image_for(isa, source, description.as_ref())?;
        let patch = patch::prepare(self, &mut image, source)?;
        let new_runtime = self.new_runtime(&mut image, description.as_ref())?;
        Ok(Prepared {
            expected: self
                .expect
                .result
                .as_ref()
                .map(|result| result.as_word(&image))
                .transpose()
                .at("expect.result")?,
            image,
            new_runtime,
            patch,
            program: None,
            gc: self.gc(settings),
            limits,
        })
    }
}
