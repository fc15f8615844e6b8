//! What a described write barrier tells the collector.

use jitrig_model::error::{Context, Result, bail};

use super::expression::{Expression, Scope, Unmapped, Values};
use super::file::{self, Action, Formula};
use crate::monitor::Barrier;

pub(super) struct BarrierCall {
    shades: bool,
    object: Option<Expression>,
    /// An address and a size.
    slots: Option<[Expression; 2]>,
    value: Option<Expression>,
}

impl file::Function {
    /// Refuses a barrier that lacks a key, and a key that does not go with what the function does.
    pub(super) fn check_barrier_keys(&self) -> Result<()> {
        let (object, slot, value) = (self.object.is_some(), self.slot.is_some(), self.value.is_some());
        match self.does {
            Action::Remember if !object && !slot => bail!("say what it remembers, with `object` or `slot`"),
            Action::Shade if object => bail!("`object` goes with does = \"remember\""),
            Action::Shade if !value && !slot => bail!("say what it shades, with `value` or `slot`"),
            Action::Remember | Action::Shade if self.size.is_some() && !slot => {
                bail!("`size` counts bytes from `slot`, which is missing")
            }
            Action::Remember | Action::Shade => Ok(()),
            _ if object || slot || value => {
                bail!("`object`, `slot` and `value` go with does = \"remember\" or \"shade\"")
            }
            _ => Ok(()),
        }
    }
}

impl BarrierCall {
    /// `None` if the function is no barrier.
    pub fn new(scope: &mut Scope, written: &file::Function) -> Result<Option<Self>> {
        if !matches!(written.does, Action::Remember | Action::Shade) {
            return Ok(None);
        }
        let mut parse = |key: &str, formula: &Option<Formula>| {
            formula.as_ref().map(|formula| scope.parse(&formula.0)).transpose().at(key)
        };
        let size = parse("size", &written.size)?.unwrap_or(Expression::Constant(1));
        Ok(Some(BarrierCall {
            shades: written.does == Action::Shade,
            object: parse("object", &written.object)?,
            slots: parse("slot", &written.slot)?.map(|slot| [slot, size]),
            value: parse("value", &written.value)?,
        }))
    }

    pub fn barriers(&self, values: &Values) -> Result<[Option<Barrier>; 2], Unmapped> {
        let of = |expression: &Option<Expression>| expression.as_ref().map(|own| values.of(own)).transpose();
        let range = |[slot, size]: &[Expression; 2]| {
            let start = values.memory.plain(values.of(slot)?);
            Ok(start..start.saturating_add(values.of(size)?))
        };
        let (slots, value) = (self.slots.as_ref().map(range).transpose()?, of(&self.value)?);
        Ok(match self.shades {
            true => [value.map(Barrier::Shade), slots.map(Barrier::ShadeSlots)],
            false => [
                of(&self.object)?.map(|object| Barrier::RememberObject { object, value }),
                slots.map(|slots| Barrier::RememberSlots { slots, value }),
            ],
        })
    }
}
