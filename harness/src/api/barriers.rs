//! The write barriers that a user's collector demands.

use jitrig_model::barrier::{BarrierRules, Cards};
use jitrig_model::error::{Context, Result};

use crate::Isa;

/// What a [`Runtime`](crate::Runtime) demands of the stores between two safepoints. By default, nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Barriers(BarrierRules);

impl Barriers {
    /// A field of an old object that comes to hold an object must be covered, by
    /// [`Call::remember_object`](crate::Call::remember_object) or
    /// [`Call::remember_slots`](crate::Call::remember_slots).
    pub fn remember(self) -> Self {
        Barriers(BarrierRules { remember: true, ..self.0 })
    }

    /// An object that a field or global root stops holding must be given to
    /// [`Call::shade`](crate::Call::shade).
    pub fn shade(self) -> Self {
        Barriers(BarrierRules { shade: true, ..self.0 })
    }

    /// Like [`remember`](Self::remember), and a field is also covered if the byte at
    /// `card_table + (address >> shift)` is `dirty`.
    pub fn cards(self, shift: u8, dirty: u8) -> Self {
        Barriers(BarrierRules { cards: Some(Cards { shift, dirty, imprecise: false }), ..self.remember().0 })
    }

    /// Like [`cards`](Self::cards), and a card also covers all of each object that starts in it.
    pub fn imprecise_cards(self, shift: u8, dirty: u8) -> Self {
        Barriers(BarrierRules { cards: Some(Cards { shift, dirty, imprecise: true }), ..self.remember().0 })
    }

    /// The address of the card table.
    pub fn card_table(isa: Isa) -> u64 {
        Cards::table(isa)
    }

    pub(super) fn rules(self) -> Result<BarrierRules> {
        self.0.cards.map(Cards::checked).transpose().at("the runtime's cards")?;
        Ok(self.0)
    }
}
