//! A runtime file as it is written. `docs/runtimes.md` explains each key.

use std::collections::BTreeMap;

use jitrig_model::barrier::{BarrierRules, Cards};
use jitrig_model::document::{Integer, OneOrMany};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::layout::MAX_IMAGE_BYTES;
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind};
use jitrig_model::signature::Type;
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const DATA_ALIGNMENT: u64 = 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    /// Checked before the rest is read.
    #[serde(rename = "format", default)]
    _format: IgnoredAny,
    pub(super) tags: Option<OneOrMany<Tag>>,
    #[serde(default)]
    pub(super) header: u16,
    #[serde(default)]
    pub(super) interior: bool,
    #[serde(default)]
    pub(super) outside_heap: bool,
    #[serde(default)]
    pub(super) heap_only: bool,
    pub(super) compressed: Option<Compressed>,
    pub(super) cards: Option<Cards>,
    #[serde(default)]
    pub(super) roots: Vec<Roots>,
    #[serde(default)]
    pub(super) init: Vec<String>,
    pub null_trap: Option<String>,
    #[serde(default)]
    pub(super) data: BTreeMap<String, u32>,
    #[serde(default)]
    pub(super) set: BTreeMap<String, Formula>,
    #[serde(default)]
    pub(super) functions: BTreeMap<String, Function>,
    #[serde(default)]
    pub unknown_imports: UnknownImports,
}

/// What a call does of an import that nothing defines or describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnknownImports {
    /// It ends the run, which is not checkable.
    #[default]
    Error,
    /// It returns 0, and collects first if the call has a map.
    Poll,
}

/// How a function returns, if not with a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Returns {
    Double,
    Never,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tag {
    pub mask: Integer,
    pub value: Integer,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Compressed {
    pub shift: u8,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Roots {
    pub at: Formula,
    pub count: Option<Formula>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Function {
    pub does: Action,
    #[serde(default)]
    pub args: Vec<Type>,
    pub size: Option<Formula>,
    pub layout: Option<Layout>,
    pub object: Option<Formula>,
    pub slot: Option<Formula>,
    pub value: Option<Formula>,
    pub result: Option<Formula>,
    pub returns: Option<Returns>,
    #[serde(default)]
    pub set: BTreeMap<String, Formula>,
    pub clobbers: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Action {
    Allocate,
    Poll,
    Return,
    Fail,
    Remember,
    Shade,
}

#[derive(Clone, Debug)]
pub(super) enum Layout {
    Conservative,
    Parts(Vec<Part>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    pub from: Option<Formula>,
    pub count: Option<Formula>,
    pub stride: Option<Formula>,
    pub bitmap: Option<Formula>,
    pub offsets: Option<Formula>,
    pub width: Option<String>,
    #[serde(default)]
    pub narrow: bool,
}

/// A number, or an expression in a string.
#[derive(Clone, Debug)]
pub(super) struct Formula(pub String);

impl<'de> Deserialize<'de> for Formula {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Formula(text)),
            Value::Number(number) => Ok(Formula(number.to_string())),
            other => {
                Err(D::Error::custom(format_args!("{other} is no number, and no expression in a string")))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Layout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => match text.as_str() {
                "conservative" => Ok(Layout::Conservative),
                "none" => Ok(Layout::Parts(Vec::new())),
                _ => Err(D::Error::custom(format_args!(
                    "unknown variant `{text}`, expected `conservative` or `none`"
                ))),
            },
            parts => OneOrMany::deserialize(parts)
                .map(|parts| Layout::Parts(parts.to_vec()))
                .map_err(D::Error::custom),
        }
    }
}

impl Description {
    /// The functions that it stands in for.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.keys().map(String::as_str)
    }

    /// The functions that it calls.
    pub fn callees(&self) -> impl Iterator<Item = &str> {
        self.init.iter().chain(&self.null_trap).map(String::as_str)
    }

    /// Fails if it says more than what functions do, and which variables there are.
    pub(super) fn refuse_all_but_additions(&self) -> Result<()> {
        let keys = [
            ("tags", self.tags.is_some()),
            ("header", self.header != 0),
            ("interior", self.interior),
            ("outside_heap", self.outside_heap),
            ("heap_only", self.heap_only),
            ("compressed", self.compressed.is_some()),
            ("cards", self.cards.is_some()),
            ("roots", !self.roots.is_empty()),
            ("init", !self.init.is_empty()),
            ("set", !self.set.is_empty()),
            ("null_trap", self.null_trap.is_some()),
        ];
        if self.barrier_rules()? != BarrierRules::default() && self.cards.is_none() {
            bail!("functions: this program's runtime is built in; a file cannot add a barrier to it");
        }
        match keys.iter().find(|(_, is_given)| *is_given) {
            Some((key, _)) => {
                bail!("{key}: this program's runtime is built in; a file can add only `functions` and `data`")
            }
            None => Ok(()),
        }
    }

    /// To describe a barrier turns its rule on, whether or not the code calls it.
    pub(super) fn barrier_rules(&self) -> Result<BarrierRules> {
        for (name, function) in &self.functions {
            function.check_barrier_keys().at(format_args!("functions.{name}"))?;
        }
        let has = |action| self.functions.values().any(|function| function.does == action);
        let cards = self.cards.map(Cards::checked).transpose().at("cards")?;
        Ok(BarrierRules {
            remember: has(Action::Remember) || cards.is_some(),
            shade: has(Action::Shade),
            cards,
        })
    }

    /// Adds the blocks of `[data]`. Objects that are linked later can refer to them.
    pub fn define_data(&self, image: &mut Image) -> Result<()> {
        let start = image.free_address();
        let mut address = start;
        for (name, &size) in &self.data {
            let (name, size) = (name.clone(), u64::from(size));
            image.symbols.add(Symbol { name, address, size, kind: SymbolKind::Data });
            address += size.max(1).next_multiple_of(DATA_ALIGNMENT);
        }
        if address - start > MAX_IMAGE_BYTES {
            bail!("runtime: data: the blocks exceed the limit of {} MiB", MAX_IMAGE_BYTES >> 20);
        }
        if address > start {
            image
                .segments
                .push(Segment { size: address - start, ..Segment::new(start, Vec::new(), Access::DATA) });
        }
        Ok(())
    }
}
