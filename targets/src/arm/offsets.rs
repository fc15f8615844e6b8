//! The offsets from the pc in `adr` and in loads of literals, as relocations fill them.
//!
//! Most are a magnitude and a bit for the sign. A32 reaches further by groups: each `add` takes
//! the top eight bits of what is left, and the last instruction takes the rest.

use super::relocations::{Runs, gather, scatter};
use crate::relocation::{Fit, Unfit};

/// A number is how many groups the instructions before this one have taken.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Offset {
    /// `add` or `sub`.
    Add {
        group: u32,
        is_last: bool,
    },
    /// `ldr` and `ldrb`.
    Load(u32),
    /// `ldrd`, `ldrh` and the signed loads.
    SplitLoad(u32),
    /// `vldr`.
    FloatLoad(u32),
    /// The 16-bit `adr` and `ldr`, which reach only forwards.
    ThumbShort,
    ThumbLoad,
    /// `addw` or `subw`.
    ThumbAdd,
}

/// Where an instruction keeps a magnitude, and the bits that mean plus and minus.
struct Form {
    runs: &'static Runs,
    plus: u32,
    minus: u32,
}

const UP: u32 = 1 << 23;

impl Offset {
    fn form(self) -> Form {
        let (runs, plus, minus): (&Runs, _, _) = match self {
            Offset::Add { .. } => (&[(0, 0, 12)], UP, 1 << 22),
            Offset::Load(_) => (&[(0, 0, 12)], UP, 0),
            Offset::SplitLoad(_) => (&[(0, 0, 4), (4, 8, 4)], UP, 0),
            Offset::FloatLoad(_) => (&[(2, 0, 8)], UP, 0),
            Offset::ThumbShort => (&[(2, 0, 8)], 0, 0),
            Offset::ThumbLoad => (&[(0, 16, 12)], 1 << 7, 0),
            Offset::ThumbAdd => (&[(0, 16, 8), (8, 28, 3), (11, 10, 1)], 0, 0xa0),
        };
        Form { runs, plus, minus }
    }

    pub(super) fn addend(self, old: u32) -> i64 {
        let Form { runs, plus, minus } = self.form();
        let field = gather(runs, old) as u32;
        let magnitude = i64::from(match self {
            Offset::Add { .. } => (field & 0xff).rotate_right(2 * (field >> 8)),
            // The field is unsigned, so the pc's lead wraps round.
            Offset::ThumbShort => return i64::from((field + 4) & 0x3ff) - 4,
            _ => field,
        });
        if old & (plus | minus) == plus { magnitude } else { -magnitude }
    }

    pub(super) fn encode(self, old: u32, address: u64, value: i64) -> Result<u32, Unfit> {
        let Form { runs, plus, minus } = self.form();
        let (value, groups) = match self {
            Offset::Add { group, .. }
            | Offset::Load(group)
            | Offset::SplitLoad(group)
            | Offset::FloatLoad(group) => (value, group),
            // Thumb counts from the pc rounded down to a word.
            _ => (value.wrapping_add((address & 2) as i64), 0),
        };
        Fit::Signed.check(value, 32)?;
        let rest = (0..groups).fold(value.unsigned_abs() as u32, |rest, _| below_group(rest));
        let field = match self {
            Offset::Add { is_last: true, .. } if below_group(rest) != 0 => return Err(Unfit::OutOfReach),
            Offset::Add { .. } => {
                let shift = group_shift(rest);
                ((32 - shift) % 32 / 2) << 8 | rest >> shift
            }
            Offset::ThumbShort if value < 0 => return Err(Unfit::OutOfReach),
            _ => rest,
        };
        let new = scatter(runs, old & !(plus | minus) | if value < 0 { minus } else { plus }, field.into());
        match field - gather(runs, new) as u32 {
            0 => Ok(new),
            1..4 => Err(Unfit::Misaligned),
            _ => Err(Unfit::OutOfReach),
        }
    }
}

/// The lowest bit of the top eight that an even rotation can reach.
fn group_shift(value: u32) -> u32 {
    24_u32.saturating_sub(value.leading_zeros() & !1)
}

fn below_group(value: u32) -> u32 {
    value & ((1 << group_shift(value)) - 1)
}
