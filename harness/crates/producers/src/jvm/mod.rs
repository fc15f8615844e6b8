//! The JVM's `StackMapTable`: the types of the locals and the operand stack at block entries.
//!
//! A table starts at its frame count, and each frame is written as a change to the one before.

pub mod class;
pub mod listing;
#[cfg(test)]
mod tests;

use std::fmt;

use jitrig_model::bytes::{Decoded, Malformed, Reader};

/// The most entries that a table's frames may hold in all. One byte can repeat 65,535 of them.
const MAX_EXPANDED_ENTRIES: usize = 1 << 24;

/// A frame's first byte.
mod kind {
    pub const SAME: u8 = 0;
    pub const ONE_ITEM: u8 = 64;
    pub const RESERVED: u8 = 128;
    pub const ONE_ITEM_EXTENDED: u8 = 247;
    /// The three below it chop that many locals, and the three above it append them.
    pub const SAME_EXTENDED: u8 = 251;
    pub const FULL: u8 = 255;
}

/// One entry. A long or a double is one entry that covers two slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Top,
    Integer,
    Float,
    Double,
    Long,
    Null,
    UninitializedThis,
    /// The index of a Class constant.
    Object(u16),
    /// The bytecode offset of the `new`.
    Uninitialized(u16),
}

/// The types on entry to one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub offset: u16,
    /// Slots past these entries are Top.
    pub locals: Vec<Type>,
    /// Bottom first.
    pub stack: Vec<Type>,
}

impl Type {
    pub fn slots(self) -> usize {
        match self {
            Type::Double | Type::Long => 2,
            _ => 1,
        }
    }

    fn read(reader: &mut Reader) -> Decoded<Type> {
        let start = reader.offset();
        Ok(match reader.u8("a type")? {
            0 => Type::Top,
            1 => Type::Integer,
            2 => Type::Float,
            3 => Type::Double,
            4 => Type::Long,
            5 => Type::Null,
            6 => Type::UninitializedThis,
            7 => Type::Object(reader.u16("a class index")?),
            8 => Type::Uninitialized(reader.u16("the offset of a `new`")?),
            tag => return Err(Malformed::at(start, format_args!("{tag} is no type's tag"))),
        })
    }

    fn write(self, out: &mut Vec<u8>) {
        let (tag, operand) = match self {
            Type::Top => (0, None),
            Type::Integer => (1, None),
            Type::Float => (2, None),
            Type::Double => (3, None),
            Type::Long => (4, None),
            Type::Null => (5, None),
            Type::UninitializedThis => (6, None),
            Type::Object(class) => (7, Some(class)),
            Type::Uninitialized(offset) => (8, Some(offset)),
        };
        out.push(tag);
        out.extend(operand.into_iter().flat_map(u16::to_be_bytes));
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Top => f.write_str("top"),
            Type::Integer => f.write_str("int"),
            Type::Float => f.write_str("float"),
            Type::Double => f.write_str("double"),
            Type::Long => f.write_str("long"),
            Type::Null => f.write_str("null"),
            Type::UninitializedThis => f.write_str("uninitializedThis"),
            Type::Object(class) => write!(f, "class #{class}"),
            Type::Uninitialized(offset) => write!(f, "uninitialized(@{offset})"),
        }
    }
}

/// Each entry with the index of its first slot.
pub fn by_slot(entries: &[Type]) -> impl Iterator<Item = (usize, Type)> {
    entries.iter().scan(0, |next, &entry| {
        let slot = *next;
        *next += entry.slots();
        Some((slot, entry))
    })
}

/// Reads a whole table. `initial` is the locals on entry to the method.
pub fn decode(bytes: &[u8], initial: &[Type]) -> Decoded<Vec<Frame>> {
    read(Reader::big_endian(bytes), initial)
}

/// Like [`decode`], for a table inside a larger file.
pub fn read(mut reader: Reader, initial: &[Type]) -> Decoded<Vec<Frame>> {
    let mut frames: Vec<Frame> = Vec::new();
    let mut entries = 0;
    for _ in 0..reader.u16("the frame count")? {
        let frame = match frames.last() {
            Some(last) => read_frame(&mut reader, &last.locals, u32::from(last.offset) + 1)?,
            None => read_frame(&mut reader, initial, 0)?,
        };
        entries += frame.locals.len();
        if entries > MAX_EXPANDED_ENTRIES {
            return Err(reader
                .error(format_args!("the frames expand past the limit of {MAX_EXPANDED_ENTRIES} entries")));
        }
        frames.push(frame);
    }
    reader.finish("the last frame")?;
    Ok(frames)
}

fn read_frame(reader: &mut Reader, previous: &[Type], earliest: u32) -> Decoded<Frame> {
    let start = reader.offset();
    let refuse = |cause: String| Malformed::at(start, cause);
    let first = reader.u8("a frame")?;
    let delta = match first {
        ..kind::RESERVED => u16::from(first % kind::ONE_ITEM),
        kind::RESERVED..kind::ONE_ITEM_EXTENDED => {
            return Err(refuse(format!("frame type {first} is reserved")));
        }
        _ => reader.u16("an offset delta")?,
    };
    let offset = earliest + u32::from(delta);
    let offset = u16::try_from(offset)
        .map_err(|_| refuse(format!("offset {offset} is past the end of any method")))?;
    let list = |reader: &mut Reader| {
        let count = reader.u16("a count of types")?;
        reader.repeat(count, Type::read)
    };
    let (locals, stack) = match first {
        kind::SAME..kind::ONE_ITEM => (previous.to_vec(), Vec::new()),
        kind::ONE_ITEM..=kind::ONE_ITEM_EXTENDED => (previous.to_vec(), vec![Type::read(reader)?]),
        kind::SAME_EXTENDED..kind::FULL => {
            let added = reader.repeat(first - kind::SAME_EXTENDED, Type::read)?;
            ([previous, &added].concat(), Vec::new())
        }
        kind::FULL => (list(reader)?, list(reader)?),
        _ => {
            let (chopped, held) = (usize::from(kind::SAME_EXTENDED - first), previous.len());
            let kept = held.checked_sub(chopped).ok_or_else(|| {
                refuse(format!("the frame at offset {offset} chops {chopped} of {held} locals"))
            })?;
            (previous[..kept].to_vec(), Vec::new())
        }
    };
    Ok(Frame { offset, locals, stack })
}

/// The table with the shortest form of each frame, as javac chooses them. Trailing Tops are dropped.
///
/// # Panics
/// Unless offsets strictly increase and every count fits 16 bits.
pub fn encode(frames: &[Frame], initial: &[Type]) -> Vec<u8> {
    let count = |n: usize| u16::try_from(n).expect("a 16-bit count").to_be_bytes();
    let mut out = count(frames.len()).to_vec();
    let mut previous = initial;
    let mut earliest = 0;
    for frame in frames {
        let delta = usize::from(frame.offset).checked_sub(earliest);
        let delta = delta.expect("frames in order of offset");
        let short = u8::try_from(delta).ok().filter(|&d| d < kind::ONE_ITEM);
        let locals = without_trailing_tops(&frame.locals);
        let shared = locals.len().min(previous.len());
        let growth = (locals[..shared] == previous[..shared])
            .then_some(locals.len() as isize - previous.len() as isize);
        let (first, types) = match (&frame.stack[..], growth, short) {
            ([], Some(0), Some(delta)) => (kind::SAME + delta, &[][..]),
            (item @ [_], Some(0), Some(delta)) => (kind::ONE_ITEM + delta, item),
            (item @ [_], Some(0), None) => (kind::ONE_ITEM_EXTENDED, item),
            ([], Some(growth @ -3..=3), _) => {
                (kind::SAME_EXTENDED.wrapping_add_signed(growth as i8), &locals[shared..])
            }
            _ => (kind::FULL, &frame.stack[..]),
        };
        out.push(first);
        if first >= kind::ONE_ITEM_EXTENDED {
            out.extend(count(delta));
        }
        if first == kind::FULL {
            out.extend(count(locals.len()));
            locals.iter().for_each(|local| local.write(&mut out));
            out.extend(count(types.len()));
        }
        types.iter().for_each(|entry| entry.write(&mut out));
        previous = locals;
        earliest = usize::from(frame.offset) + 1;
    }
    out
}

/// The entries that say anything: slots past the last are Top already.
pub fn without_trailing_tops(locals: &[Type]) -> &[Type] {
    let last = locals.iter().rposition(|&local| local != Type::Top);
    &locals[..last.map_or(0, |last| last + 1)]
}
