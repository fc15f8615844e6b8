//! What a path knows of the flags, so that instructions under one condition stay together, and
//! `jb; je; ja` does not fall through.

use jitrig_targets::Relation;

/// The values that the flags can have: a bit for each combination of N, Z, C and V.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flags(u16);

impl Flags {
    pub const ANY: Flags = Flags(u16::MAX);

    /// What is left if the relation holds, or fails; `None` if it cannot.
    pub fn given(self, relation: Relation, holds: bool) -> Option<Flags> {
        const N: u16 = 0xff00;
        const Z: u16 = 0xf0f0;
        const C: u16 = 0xcccc;
        const V: u16 = 0xaaaa;
        let satisfying = match relation {
            Relation::Equal => Z,
            Relation::NotEqual => !Z,
            Relation::Below => !C,
            Relation::AboveOrEqual => C,
            Relation::Above => C & !Z,
            Relation::BelowOrEqual => !C | Z,
            Relation::Less => N ^ V,
            Relation::GreaterOrEqual => !(N ^ V),
            Relation::Greater => !(N ^ V) & !Z,
            Relation::LessOrEqual => (N ^ V) | Z,
            Relation::Negative => N,
            Relation::NotNegative => !N,
            Relation::Overflow => V,
            Relation::NoOverflow => !V,
            Relation::Parity | Relation::NoParity => return Some(self),
        };
        Some(Flags(self.0 & if holds { satisfying } else { !satisfying })).filter(|left| left.0 != 0)
    }
}
