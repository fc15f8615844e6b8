//! Which words of an object are references. It is worked out each time that the object moves,
//! since a header may be written, or changed, after the allocation.

use std::hash::BuildHasher;
use std::ops::Range;

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::signature::Argument;
use rustc_hash::FxBuildHasher;

use super::expression::{Expression, Scope, Unmapped, Values};
use super::file::{self, Formula};
use crate::runtime::{Field, FieldGroup};

pub(super) struct Layout {
    /// What it needs to remember of the call that allocated the object.
    pub inputs: Vec<Argument>,
    /// `None` if any word may be a reference.
    parts: Option<Vec<Part>>,
}

/// References at `from` plus each of some offsets.
struct Part {
    from: Expression,
    offsets: Offsets,
    is_narrow: bool,
}

enum Offsets {
    Run { count: Expression, stride: Expression },
    Bitmap(Expression),
    Table { address: Expression, count: Expression, width: u64 },
}

impl Layout {
    pub fn new(mut scope: Scope, written: &file::Layout) -> Result<Self> {
        let parts = match written {
            file::Layout::Conservative => None,
            file::Layout::Parts(parts) => {
                Some(parts.iter().map(|part| Part::new(&mut scope, part)).collect::<Result<_>>()?)
            }
        };
        Ok(Layout { inputs: scope.inputs.unwrap_or_default(), parts })
    }

    /// Adds the fields of an object of `size` bytes, `header` of which come before its address.
    pub fn fields(
        &self,
        values: &Values,
        header: u64,
        size: u64,
        within: &Range<u64>,
        fields: &mut Vec<Field>,
    ) -> Result<(), Unmapped> {
        let word = values.memory.word_size();
        let Some(parts) = &self.parts else {
            fields.extend(Field::run(header % word, word, size / word, within).map(Field::Ambiguous));
            return Ok(());
        };
        let all_ones = u64::MAX >> (64 - 8 * word);
        let at_most_all = |count| Ok(values.of(count)?.min(size));
        for part in parts {
            let start = header.wrapping_add(values.of(&part.from)?);
            let field = if part.is_narrow { Field::Narrow } else { Field::Reference };
            let mut add = |offset: u64| {
                let at = start.wrapping_add(offset) & all_ones;
                fields.extend(within.contains(&at).then_some(field(at)));
            };
            match &part.offsets {
                Offsets::Run { count, stride } => {
                    let (first, stride, count) = (start & all_ones, values.of(stride)?, at_most_all(count)?);
                    if first <= size && (1..=size).contains(&stride) {
                        Field::run(first, stride, count, within).for_each(|at| add(at - first));
                    } else {
                        (0..count).for_each(|index| add(index.wrapping_mul(stride)));
                    }
                }
                Offsets::Bitmap(bits) => {
                    let bits = values.of(bits)?;
                    (0..64).filter(|bit| bits >> bit & 1 != 0).for_each(|bit| add(bit * field(0).size(word)));
                }
                Offsets::Table { address, count, width } => {
                    let table = values.of(address)?;
                    for index in 0..at_most_all(count)? {
                        add(values.load(table.wrapping_add(index * width), *width)?);
                    }
                }
            }
        }
        Ok(())
    }

    /// Those of its parts that depend on what memory holds. One that cannot be read has no field.
    pub fn groups(&self, values: &Values, header: u64, size: u64) -> Vec<FieldGroup> {
        let none = |_| FieldGroup { offsets: 0..0, pattern: 0 };
        let variable = self.parts.iter().flatten().filter(|part| part.is_variable());
        variable.map(|part| part.group(values, header, size).unwrap_or_else(none)).collect()
    }
}

impl Part {
    fn is_variable(&self) -> bool {
        self.from.loads()
            || match &self.offsets {
                Offsets::Run { count, stride } => count.loads() || stride.loads(),
                Offsets::Bitmap(bits) => bits.loads(),
                Offsets::Table { address, count, .. } => address.loads() || count.loads(),
            }
    }

    fn group(&self, values: &Values, header: u64, size: u64) -> Result<FieldGroup, Unmapped> {
        let start = header.wrapping_add(values.of(&self.from)?);
        let anywhere =
            |numbers: [u64; 3]| FieldGroup { offsets: 0..size, pattern: FxBuildHasher.hash_one(numbers) };
        Ok(match &self.offsets {
            Offsets::Run { count, stride } => match (values.of(count)?.min(size), values.of(stride)?) {
                (count, stride) if start <= size && (1..=size).contains(&stride) => {
                    FieldGroup { offsets: start..size.min(start + count * stride), pattern: stride }
                }
                (count, stride) => anywhere([start, count, stride]),
            },
            Offsets::Bitmap(bits) => anywhere([start, values.of(bits)?, 0]),
            Offsets::Table { address, count, .. } => {
                anywhere([start, values.of(address)?, values.of(count)?])
            }
        })
    }

    fn new(scope: &mut Scope, part: &file::Part) -> Result<Part> {
        if part.narrow && scope.addresses.heap_base.is_none() {
            bail!("`narrow` needs `compressed` in the runtime");
        }
        let width = scope.width(part.width.as_deref().unwrap_or("word")).at("width")?;
        let mut parse = |key: &str, formula: &Option<Formula>, default: &str| {
            scope.parse(formula.as_ref().map_or(default, |formula| &formula.0)).at(key)
        };
        let (from, count) = (parse("from", &part.from, "0")?, parse("count", &part.count, "0")?);
        let offsets = match part {
            file::Part { count: Some(_), bitmap: None, offsets: None, width: None, .. } => Offsets::Run {
                count,
                stride: parse("stride", &part.stride, if part.narrow { "4" } else { "word" })?,
            },
            file::Part { bitmap: Some(_), count: None, stride: None, offsets: None, width: None, .. } => {
                Offsets::Bitmap(parse("bitmap", &part.bitmap, "")?)
            }
            file::Part { offsets: Some(_), count: Some(_), stride: None, bitmap: None, .. } => {
                Offsets::Table { address: parse("offsets", &part.offsets, "")?, count, width }
            }
            _ => {
                bail!("it needs `count` (and `stride`), or `bitmap`, or `offsets` and `count` (and `width`)")
            }
        };
        Ok(Part { from, offsets, is_narrow: part.narrow })
    }
}
