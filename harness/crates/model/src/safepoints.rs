//! A case's `[[safepoint]]` tables.

use std::collections::BTreeMap;

use jitrig_targets::Isa;
use jitrig_targets::{Reg, RegSet};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Context, Result, bail};
use crate::image::Image;
use crate::number;
use crate::stack_map::{Derived, FrameRule, Location, Saved, StackMap};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    at: String,
    /// A size, or `"REG+N"` for the caller's sp.
    pub frame: Option<Value>,
    pub return_address: Option<String>,
    #[serde(default)]
    pub saved: BTreeMap<String, String>,
    #[serde(default)]
    pub roots: Vec<String>,
    #[serde(default)]
    pub narrow: Vec<String>,
    #[serde(default)]
    pub derived: BTreeMap<String, String>,
}

/// Adds the records to the image. They replace those that an object has for the same addresses.
pub fn add(image: &mut Image, records: &[Record]) -> Result<()> {
    let mut stated = FxHashMap::default();
    let mut safepoints = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let place = format!("safepoint[{index}] (at `{}`)", record.at);
        let safepoint = record.resolve(image).at(&place)?;
        if let Some(first) = stated.insert(safepoint.address, index) {
            bail!("{place}: safepoint[{first}] is at the same address");
        }
        safepoints.push(safepoint);
    }
    image.safepoints.retain(|own| !stated.contains_key(&own.address));
    image.safepoints.append(&mut safepoints);
    Ok(())
}

fn location(isa: Isa, text: &str) -> Result<Location> {
    match Location::parse(isa, text)? {
        Location::Register(reg) if reg == isa.abi().sp => {
            bail!("`{text}` is the stack pointer itself; its word is `sp+0`")
        }
        location => Ok(location),
    }
}

pub fn register(isa: Isa, name: &str) -> Result<Reg> {
    match location(isa, name)? {
        Location::Register(register) => Ok(register),
        Location::Memory { .. } => bail!("`{name}` is not a register"),
    }
}

pub fn registers(isa: Isa, names: &[String]) -> Result<RegSet> {
    names.iter().map(|name| register(isa, name)).collect()
}

impl Record {
    fn resolve(&self, image: &Image) -> Result<StackMap> {
        self.resolve_at(image, image.symbols.place(&self.at)?)
    }

    pub fn resolve_at(&self, image: &Image, address: u64) -> Result<StackMap> {
        let isa = image.isa;
        if !image.segment_at(address.wrapping_sub(1)).is_some_and(|segment| segment.access.execute) {
            bail!("no call can return there; `at` is the place just after the call");
        }
        let roots: Vec<Location> =
            self.roots.iter().map(|root| location(isa, root)).collect::<Result<_>>().at("roots")?;
        let pair = |(pointer, base): (&String, &String)| -> Result<Derived> {
            let pair = Derived { pointer: location(isa, pointer)?, base: location(isa, base)? };
            if !roots.contains(&pair.base) {
                bail!("the base of {pointer}, {base}, is not among the roots");
            }
            Ok(pair)
        };
        let derived = self.derived.iter().map(pair).collect::<Result<_>>().at("derived")?;
        let unwinds =
            image.unwind_rule(address).is_some() && self.return_address.is_none() && self.saved.is_empty();
        let frame = match &self.frame {
            Some(frame) => Some(self.rule(isa, frame)?),
            None if unwinds => None,
            None => {
                bail!("`frame` is missing: give the bytes from this frame's sp up to its caller's")
            }
        };
        let narrow =
            self.narrow.iter().map(|root| location(isa, root)).collect::<Result<_>>().at("narrow")?;
        Ok(StackMap { address, frame, roots, derived, narrow })
    }

    fn rule(&self, isa: Isa, frame: &Value) -> Result<FrameRule> {
        let text = frame.as_str().map_or_else(|| frame.to_string(), str::to_owned);
        let mut rule = FrameRule::fixed(isa, 0);
        rule.caller_sp = match (number::parse(&text), Location::parse(isa, &text)) {
            (Ok(size @ 0..=0x7fff_ffff), _) => (isa.abi().sp, size),
            (_, Ok(Location::Memory { base, offset })) => (base, offset.into()),
            _ => bail!("frame: {text} is neither a size in bytes nor REG+N"),
        };
        if let Some(text) = &self.return_address {
            rule.return_address = Saved::At(location(isa, text).at("return_address")?);
        }
        for (name, place) in &self.saved {
            let register = register(isa, name).at("saved")?;
            rule.saved.push((register, Saved::At(location(isa, place).at("saved")?)));
        }
        Ok(rule)
    }
}
