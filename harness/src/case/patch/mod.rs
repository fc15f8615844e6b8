//! A case's `[patch]` table.

mod linking;
mod steps;

use std::ops::Range;

use jitrig_check::patch::{
    self, ALIAS_DISTANCE, Expected, Model, Patch, Patcher, PatcherCall, RIVAL_FIRST, Refusal, RivalSteps,
    Step, StepSource, Subject, Threads, Trap,
};
use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::{Kind, Outcome};
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind};
use jitrig_model::text::suggestion;
use jitrig_targets::patch::rules::SwapProfile;
use serde::Deserialize;

use super::expect::Literal;
use super::setup::{Block, Word};
use super::{Case, Prepared};
use steps::StepEntry;

const ARENA_BYTES: u64 = 1 << 20;
const MAPPABLE_BYTES: u64 = 1 << 20;
/// Enough for `errno`.
const SMALL_ARENA_BYTES: u64 = 16;
const DEFAULT_LINE: u64 = 64;
/// What ARM64's cache type register can say.
const LINES: std::ops::RangeInclusive<u64> = 16..=2048;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PatchTable {
    site: Option<String>,
    size: Option<u64>,
    #[serde(default)]
    extents: Vec<Extent>,
    threads: Option<Threads>,
    #[serde(default)]
    model: Model,
    #[serde(default)]
    trap: Trap,
    #[serde(default)]
    profile: SwapProfile,
    #[serde(default)]
    allow: Vec<Kind>,
    #[serde(default)]
    benign: Vec<String>,
    steps: Option<Vec<StepEntry>>,
    function: Option<String>,
    #[serde(default)]
    by_thread: bool,
    rival: Option<Rival>,
    returns: Option<Literal>,
    #[serde(default)]
    objects: Vec<String>,
    #[serde(default)]
    args: Vec<Argument>,
    line: Option<u64>,
    #[serde(default)]
    protected: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rival {
    function: Option<String>,
    steps: Option<Vec<StepEntry>>,
    #[serde(default)]
    args: Vec<Argument>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Extent {
    at: String,
    size: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected an integer, a place, a list of words, or a table with one of `hex`, `asm`, `size` and `alias`"
)]
enum Argument {
    Word(Word),
    Block(Block),
    Alias { alias: String },
}

/// A patch that has been read against its image.
pub(crate) struct PreparedPatch {
    pub patch: Patch,
    pub source: StepSource,
    pub patched: Option<String>,
    /// Whether the case itself names a collector.
    needs_records: bool,
}

pub(super) fn prepare(case: &Case, image: &mut Image, from: &super::Source) -> Result<Option<PreparedPatch>> {
    let patched = case.expect.patched.as_ref().map(|result| result.as_word(image));
    let patched = patched.transpose().at("expect.patched")?;
    let Some(table) = &case.patch else {
        if patched.is_some() {
            bail!("expect.patched: the case has no `[patch]`");
        }
        if !case.expect.during.is_empty() {
            bail!("expect.during: the case has no `[patch]`");
        }
        return Ok(None);
    };
    let files = from.objects(&table.objects).at("patch.objects")?;
    let (mut patch, mut source) = table.resolve(image, &files).at("patch")?;
    let during = case.expect.during.iter().map(|result| result.as_word(image));
    patch.during = during.collect::<Result<_>>().at("expect.during")?;
    if let StepSource::Rivals(rivals) = &mut source {
        rivals.reversed.during.clone_from(&patch.during);
    }
    Ok(Some(PreparedPatch { patch, source, patched, needs_records: case.gc.is_some() }))
}

impl PreparedPatch {
    pub fn check(&self, case: &Prepared) -> Result<Outcome> {
        let expected = Expected { before: case.expected.as_deref(), after: self.patched.as_deref() };
        self.subject(case).check(&self.patch, &self.source, expected)
    }

    pub fn subject<'a>(&self, case: &'a Prepared) -> Subject<'a> {
        Subject {
            image: &case.image,
            new_runtime: &*case.new_runtime,
            gc: case.gc,
            needs_records: self.needs_records,
            limits: case.limits,
        }
    }
}

impl PatchTable {
    /// The patchers' names, which the code's loader must treat as functions.
    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.calls().map(|(name, _)| name)
    }

    /// What the built-in patchers are to point at.
    pub fn targets(&self) -> impl Iterator<Item = &Word> {
        let rivals = self.rival.iter().flat_map(|rival| &rival.steps);
        self.steps.iter().chain(rivals).flatten().filter_map(|step| step.target.as_ref())
    }

    fn calls(&self) -> impl Iterator<Item = (&str, &[Argument])> {
        let own = self.function.as_deref().map(|name| (name, &self.args[..]));
        own.into_iter()
            .chain(self.rival.as_ref().and_then(|rival| Some((rival.function.as_deref()?, &rival.args[..]))))
    }

    /// Adds the patcher's objects and arguments to the image, and reads the rest against it.
    fn resolve(&self, image: &mut Image, files: &[ObjectFile]) -> Result<(Patch, StepSource)> {
        let is_alike = |rival: &Rival| match rival.steps {
            Some(_) => self.steps.is_some() && rival.function.is_none() && rival.args.is_empty(),
            None => self.function.is_some() && rival.function.is_some(),
        };
        let mut source = match (&self.steps, &self.function, self.by_thread) {
            (Some(_), None, false) | (None, None, true) if !files.is_empty() || !self.args.is_empty() => {
                bail!("`objects` and `args` go with `function`, not with `steps` or `by_thread`")
            }
            _ if !self.rival.as_ref().is_none_or(is_alike) => {
                bail!("a rival's `function` and `args` go with `function`, and its `steps` with `steps`")
            }
            (_, None, _) if self.returns.is_some() => bail!("`returns` can only go with `function`"),
            (Some(_), None, false) if self.line.is_some() || self.protected => {
                bail!("`line` and `protected` go with `function`, not with `steps`")
            }
            (Some(_), None, false) => StepSource::Steps,
            (None, Some(_), false) | (None, None, true) => StepSource::Function(self.patcher(image, files)?),
            _ => bail!("give either `steps` or `function`, or `by_thread = true`"),
        };
        let mut patch = Patch {
            extents: self.extents(image)?,
            // A thread that patches itself is alone, unless the case says that others run.
            threads: self.threads.unwrap_or(if self.by_thread { Threads::Stopped } else { Threads::Running }),
            model: self.model,
            benign: self.benign.clone(),
            trap: self.trap,
            profile: self.profile,
            allow: self.allow.clone(),
            ..Patch::default()
        };
        if let Some(entries) = &self.steps {
            source = read_steps(
                entries,
                self.rival.as_ref().and_then(|rival| rival.steps.as_deref()),
                image,
                &mut patch,
            )?;
        }
        let known = || image.symbols.iter().map(|symbol| symbol.name.as_str());
        if let Some(name) = self
            .benign
            .iter()
            .find(|name| !image.imports.contains(name) && image.symbols.named(name).is_none())
        {
            bail!("benign: the code imports no `{name}`{}", suggestion(name, known()));
        }
        Ok((patch, source))
    }

    fn extents(&self, image: &Image) -> Result<Vec<Range<u64>>> {
        let mut extents = Vec::new();
        match &self.site {
            Some(site) => extents.push(extent(image, site, self.size).at("site")?),
            None if self.size.is_some() => bail!("`size` needs a `site`"),
            None => {}
        }
        for (number, Extent { at, size }) in (1..).zip(&self.extents) {
            extents.push(extent(image, at, *size).at(format_args!("extent {number}"))?);
        }
        Ok(extents)
    }

    fn patcher(&self, image: &mut Image, files: &[ObjectFile]) -> Result<Patcher> {
        let line = self.line.unwrap_or(DEFAULT_LINE);
        if !line.is_power_of_two() || !LINES.contains(&line) {
            bail!("`line` must be a power of two from {} to {}", LINES.start(), LINES.end());
        }
        let constructors = linking::link(image, files, &Vec::from_iter(self.functions()))?;
        let mut calls = Vec::new();
        for (name, args) in self.calls() {
            let call = call(image, name, args);
            calls.push(if calls.is_empty() { call? } else { call.at("rival")? });
        }
        let mappable = image.free_address();
        let maps = image.imports.iter().any(|name| patch::maps_pages(name));
        let mappable = mappable..mappable + if maps { MAPPABLE_BYTES } else { 0 };
        if maps {
            image.segments.push(Segment {
                size: MAPPABLE_BYTES,
                ..Segment::new(mappable.start, Vec::new(), Access::WRITABLE_CODE)
            });
            image.symbols.add(Symbol {
                name: "mapped".into(),
                address: mappable.start,
                size: MAPPABLE_BYTES,
                kind: SymbolKind::Data,
            });
        }
        let size = if image.imports.iter().any(|name| patch::allocates(name)) {
            ARENA_BYTES
        } else {
            SMALL_ARENA_BYTES
        };
        let arena = Block::Zeros { size }.place(image)?;
        Ok(Patcher {
            calls,
            returns: self.returns.as_ref().map(|result| result.as_word(image)).transpose().at("returns")?,
            constructors,
            arena: arena..arena + size,
            mappable,
            line,
            is_protected: self.protected,
            has_alias: self
                .calls()
                .flat_map(|(_, args)| args)
                .any(|arg| matches!(arg, Argument::Alias { .. })),
            profile: self.profile,
        })
    }
}

/// Gives `patch` its own steps, and then the rival's.
fn read_steps(
    own: &[StepEntry],
    rival: Option<&[StepEntry]>,
    image: &mut Image,
    patch: &mut Patch,
) -> Result<StepSource> {
    let (has_extents, mut reversed) = (patch.extents.iter().any(|extent| !extent.is_empty()), patch.clone());
    let mut read = |entries, patch: &mut Patch, who: &str| -> Result<_> {
        patch.steps.extend((!patch.steps.is_empty()).then_some(Step::Barrier));
        let (actions, refusal) = steps::read(entries, image, patch, has_extents)?;
        Ok((actions, refusal.map(|refusal| Refusal { cause: format!("{who}{}", refusal.cause), ..refusal })))
    };
    let (first, refusal) = read(own, patch, "")?;
    let Some(rival) = rival.filter(|_| refusal.is_none()) else {
        return Ok(refusal.map_or(StepSource::Steps, StepSource::Refused));
    };
    let (second, refusal) = read(rival, patch, "the rival's ").at("rival")?;
    let refusal = refusal.or(read(rival, &mut reversed, &format!("{RIVAL_FIRST}its "))?.1).or(read(
        own,
        &mut reversed,
        RIVAL_FIRST,
    )?
    .1);
    let rivals = || StepSource::Rivals(Box::new(RivalSteps { sides: [first, second], reversed }));
    Ok(refusal.map_or_else(rivals, StepSource::Refused))
}

fn call(image: &mut Image, name: &str, written: &[Argument]) -> Result<PatcherCall> {
    let function = linking::function(image, name).at("function")?;
    let mut args = Vec::new();
    for (number, argument) in (1..).zip(written) {
        let value = match argument {
            Argument::Word(word) => word.value(image),
            Argument::Block(block) => block.place(image),
            Argument::Alias { alias } => image.symbols.place(alias).map(|at| at.wrapping_add(ALIAS_DISTANCE)),
        };
        args.push(value.at(format_args!("argument {number}"))?);
    }
    Ok(PatcherCall { function, args })
}

/// With no size, a site that the compiler reserved has its own, and any other has none.
fn extent(image: &Image, place: &str, size: Option<u64>) -> Result<Range<u64>> {
    let start = image.symbols.place(place)?;
    if image.segment_at(start).is_none() {
        bail!("`{place}` is outside the image");
    }
    let reserved = image.patch_sites.iter().filter(|site| site.extent.start == start);
    let reserved = reserved.map(|site| site.extent.end).max();
    Ok(start..size.map_or(reserved.unwrap_or(start), |size| start.saturating_add(size)))
}
