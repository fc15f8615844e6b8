//! A case's `[sequence]` table: a conformance sweep, or the part of one that it pins down.

use jitrig_check::sequences::{BuiltIn, Code, Decoder, MAX_INDEX, Selection, Sequence};
use jitrig_model::document::Integer;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::Outcome;
use jitrig_model::text;
use jitrig_targets::Isa;
use jitrig_targets::Reg;
use jitrig_targets::dart::{self, PoolForm};
use serde::Deserialize;

use super::{Case, Settings, Source};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    kind: Sequence,
    index: Option<Integer>,
    form: Option<PoolForm>,
    register: Option<String>,
    decoder: Option<String>,
    wrapping: Option<bool>,
    distance: Option<Integer>,
    seed: Option<Integer>,
    asm: Option<String>,
    hex: Option<String>,
}

/// A sequence case has no entry to call, so the keys that describe one would be ignored.
pub(super) fn refuse_other_keys(document: &serde_json::Value) -> Result<()> {
    const KEYS: [&str; 8] = ["format", "isa", "sequence", "expect", "asm", "hex", "object", "budget"];
    let table = document.as_object().filter(|keys| keys.contains_key("sequence"));
    let mut keys = table.into_iter().flat_map(|table| table.keys());
    match keys.find(|key| !KEYS.contains(&key.as_str())) {
        Some(key) => bail!("a [sequence] case has no key `{key}`{}", text::suggestion(key, KEYS)),
        None => Ok(()),
    }
}

impl Case {
    /// Whether there is code at the top level, where a sequence's decoder would be.
    pub(super) fn has_code(&self) -> bool {
        self.asm.is_some() || self.hex.is_some() || self.object.is_some()
    }
}

impl Table {
    /// Refuses every key that the run would ignore.
    pub fn validate(&self, case: &Case) -> Result<()> {
        let is_load = self.kind == Sequence::PoolLoad;
        let is_counter = self.kind == Sequence::EdgeCounter;
        let is_branch = matches!(self.kind, Sequence::Branch | Sequence::Veneer);
        let is_rewrite = matches!(self.kind, Sequence::EntryJump | Sequence::LazyDeopt);
        let has_slot = !is_branch && !is_rewrite;
        let own = self.asm.is_some() || self.hex.is_some();
        for (key, is_given, applies) in [
            ("index", self.index.is_some(), has_slot),
            ("form", self.form.is_some(), is_load && !own),
            ("register", self.register.is_some(), is_load),
            ("decoder", self.decoder.is_some(), is_load),
            ("wrapping", self.wrapping.is_some(), is_counter && !own),
            ("distance", self.distance.is_some(), is_branch),
            ("asm", self.asm.is_some(), !is_rewrite),
            ("hex", self.hex.is_some(), !is_rewrite && self.asm.is_none()),
        ] {
            if is_given && !applies {
                bail!("sequence.{key}: it has no meaning with this `kind` and these other keys");
            }
        }
        if own && has_slot && self.index.is_none() {
            bail!("sequence: `index` is missing: say which slot your code is meant to load");
        }
        if case.expect.result.is_some() {
            bail!("expect.result: a sequence returns nothing");
        }
        match (&self.decoder, case.has_code()) {
            (Some(name), false) => bail!("sequence.decoder: no `object` or `asm` defines `{name}`"),
            (None, true) => {
                bail!("code outside [sequence] is only for a `decoder`; put a sequence's own in the table")
            }
            _ => Ok(()),
        }
    }

    /// Whether nothing in the table belongs to one ISA.
    pub fn suits_every_isa(&self) -> bool {
        let keys = [&self.register, &self.decoder, &self.asm, &self.hex];
        self.form.is_none() && keys.into_iter().all(Option::is_none)
    }

    pub fn outcome(&self, case: &Case, isa: Isa, source: &Source, settings: &Settings) -> Result<Outcome> {
        let selection = self.selection(isa)?;
        let (seed, limits) =
            (settings.seed.or(self.seed.map(|seed| seed.0 as u64)).unwrap_or(0), case.limits(settings));
        let Some(name) = &self.decoder else {
            return selection.run(&BuiltIn, isa, seed, limits).at("sequence");
        };
        let image = case.image(isa, source)?;
        let decoder = Decoder::new(&image, name).at("sequence.decoder")?;
        selection.run(&decoder, isa, seed, limits).at("sequence")
    }

    fn selection(&self, isa: Isa) -> Result<Selection> {
        let index = self.index.map(|index| match u32::try_from(index.0) {
            Ok(index @ ..=MAX_INDEX) => Ok(index),
            _ => bail!("sequence.index: {} is not from 0 to {MAX_INDEX}", index.0),
        });
        let index: Result<_> = index.transpose();
        let register = self.register.as_deref().map(|name| destination(isa, name));
        let code = match (&self.asm, &self.hex) {
            (Some(text), _) => Some(Code::Text(text.clone())),
            (_, Some(text)) => Some(Code::Bytes(jitrig_link::hex::parse(text).at("sequence.hex")?)),
            _ => None,
        };
        Ok(Selection {
            sequence: self.kind,
            code,
            index: index?,
            form: self.form,
            register: register.transpose().at("sequence.register")?,
            wrapping: self.wrapping.unwrap_or(false),
            distance: self.distance.map(|distance| distance.0),
        })
    }
}

fn destination(isa: Isa, name: &str) -> Result<Reg> {
    let abi = isa.abi();
    match abi.register(name.trim()) {
        Some(register) if [abi.sp, dart::conventions(isa).pool.register].contains(&register) => {
            bail!("`{name}` is the stack pointer or the pool pointer")
        }
        Some(register) => Ok(register),
        None => {
            let nearest = text::suggestion(name, abi.names.iter().copied());
            bail!("{isa} has no register `{name}`{nearest}")
        }
    }
}
