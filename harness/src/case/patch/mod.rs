//! A case's `[patch]` table.

mod linking;
mod steps;

use std::ops::Range;

use jitrig_check::patch::{self, ALIAS_DISTANCE, Expected, Patch, Patcher, StepSource, Threads, Trap};
use jitrig_link::ObjectFile;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::{Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_targets::patch::rules::SwapProfile;
use serde::Deserialize;

use super::setup::{Block, Word};
use super::{Case, Prepared};
use steps::StepEntry;

const ARENA_BYTES: u64 = 1 << 20;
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
    #[serde(default)]
    threads: Threads,
    #[serde(default)]
    trap: Trap,
    #[serde(default)]
    profile: SwapProfile,
    #[serde(default)]
    allow: Vec<Kind>,
    steps: Option<Vec<StepEntry>>,
    function: Option<String>,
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
}

pub(super) fn prepare(case: &Case, image: &mut Image, from: &super::Source) -> Result<Option<PreparedPatch>> {
    let patched = case.expect.patched.as_ref().map(|result| result.as_word(image));
    let patched = patched.transpose().at("expect.patched")?;
    let Some(table) = &case.patch else {
        if patched.is_some() {
            bail!("expect.patched: the case has no `[patch]`");
        }
        return Ok(None);
    };
    let files = from.objects(&table.objects).at("patch.objects")?;
    let (patch, source) = table.resolve(image, &files).at("patch")?;
    Ok(Some(PreparedPatch { patch, source, patched }))
}

impl PreparedPatch {
    pub fn check(&self, case: &Prepared) -> Result<Outcome> {
        let expected = Expected { before: case.expected.as_deref(), after: self.patched.as_deref() };
        let patch = (&self.patch, &self.source);
        patch::check(&case.image, &|| (case.new_runtime)(), patch, expected, case.gc, case.limits)
    }
}

impl PatchTable {
    /// The patcher's name, which the code's loader must treat as a function.
    pub fn function(&self) -> Option<&str> {
        self.function.as_deref()
    }

    /// Adds the patcher's objects and arguments to the image, and reads the rest against it.
    fn resolve(&self, image: &mut Image, files: &[ObjectFile]) -> Result<(Patch, StepSource)> {
        let source = match (&self.steps, &self.function) {
            (None, Some(function)) => self.patcher(image, files, function)?,
            (Some(_), None) if !files.is_empty() || !self.args.is_empty() => {
                bail!("`objects` and `args` go with `function`, not with `steps`")
            }
            (Some(_), None) if self.line.is_some() || self.protected => {
                bail!("`line` and `protected` go with `function`, not with `steps`")
            }
            (Some(_), None) => StepSource::Steps,
            _ => bail!("give either `steps` or `function`"),
        };
        let mut patch = Patch {
            extents: self.extents(image)?,
            threads: self.threads,
            trap: self.trap,
            profile: self.profile,
            allow: self.allow.clone(),
            ..Patch::default()
        };
        let refusal = match &self.steps {
            Some(entries) => steps::read(entries, image, &mut patch)?,
            None => None,
        };
        Ok((patch, refusal.map_or(source, StepSource::Refused)))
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

    fn patcher(&self, image: &mut Image, files: &[ObjectFile], name: &str) -> Result<StepSource> {
        let line = self.line.unwrap_or(DEFAULT_LINE);
        if !line.is_power_of_two() || !LINES.contains(&line) {
            bail!("`line` must be a power of two from {} to {}", LINES.start(), LINES.end());
        }
        let constructors = linking::link(image, files, name)?;
        let function = linking::function(image, name).at("function")?;
        let mut args = Vec::new();
        for (number, argument) in (1..).zip(&self.args) {
            let value = match argument {
                Argument::Word(word) => word.value(image),
                Argument::Block(block) => block.place(image),
                Argument::Alias { alias } => {
                    (image.symbols.place(alias)).map(|at| at.wrapping_add(ALIAS_DISTANCE))
                }
            };
            args.push(value.at(format_args!("argument {number}"))?);
        }
        let arena = Block::Zeros { size: ARENA_BYTES }.place(image)?;
        Ok(StepSource::Function(Patcher {
            function,
            constructors,
            arena: arena..arena + ARENA_BYTES,
            args,
            line,
            is_protected: self.protected,
            has_alias: self.args.iter().any(|a| matches!(a, Argument::Alias { .. })),
        }))
    }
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
