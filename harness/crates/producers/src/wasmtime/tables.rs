//! The sections that Wasmtime adds to its code. Offsets are from the start of `.text`.

use jitrig_model::bytes::{Decoded, Malformed, Reader, set_bits};
use jitrig_model::error::{Context, Result, bail};

use crate::opened::Allowance;

const MAX_FRAME_BYTES: u32 = 1 << 30;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// Of the return address.
    pub offset: u32,
    /// From sp at the call up to the frame pointer.
    pub frame_size: i32,
    /// From that sp.
    pub slots: Vec<i32>,
}

/// The major version, from the start of the engine's section.
pub(super) fn version(engine: &[u8]) -> Decoded<u32> {
    let mut reader = Reader::new(engine);
    let [_, size] = reader.array(|reader| reader.u8("the version"))?;
    let text = String::from_utf8_lossy(reader.bytes(size.into(), "the version")?);
    let major = text.split(|c: char| !c.is_ascii_digit()).next().and_then(|major| major.parse().ok());
    major.ok_or_else(|| Malformed::at(2, format_args!("the version, `{text}`, is no release's")))
}

/// In the order of their offsets.
pub(super) fn records(section: &[u8], allowance: &mut Allowance) -> Result<Vec<Record>> {
    let mut reader = Reader::new(section);
    let count = reader.u32("the count of records")?;
    let offsets = reader.repeat(count, |reader| reader.u32("a return address"))?;
    let indices = reader.repeat(count, |reader| reader.u32("a record's index"))?;
    if !offsets.is_sorted() {
        bail!("the return addresses are out of order");
    }
    let mut record = |offset, index: u32| {
        let mut data = reader.clone();
        data.bytes(4 * index as usize, "the data before it")?;
        let [frame_size, words] = data.array(|data| data.u32("its sizes"))?;
        let bitmap = data.bytes(4 * words as usize, "its bitmap")?;
        if frame_size > MAX_FRAME_BYTES || words > MAX_FRAME_BYTES / 128 {
            bail!("its frame is larger than the limit of {} MiB", MAX_FRAME_BYTES >> 20);
        }
        allowance.spend(bitmap.len() + set_bits(bitmap).count())?;
        Ok(Record {
            offset,
            frame_size: frame_size as i32,
            slots: set_bits(bitmap).map(|bit| 4 * bit as i32).collect(),
        })
    };
    let records = offsets.into_iter().zip(indices);
    records
        .map(|(offset, index)| {
            (record(offset, index) as Result<_>).at(format_args!("the record at {offset:#x}"))
        })
        .collect()
}

/// Each return address with each of its handlers. `None` if the section has another layout than
/// the one that is known; its handlers are then code that no path is known to reach.
pub(super) fn handlers(section: &[u8]) -> Option<Vec<(u32, u32)>> {
    let words = Vec::from_iter(section.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let (&[calls, handlers], columns) = words.split_first_chunk()?;
    let (calls, handlers) = (calls as usize, handlers as usize);
    if columns.len() != 3 * (calls + handlers) {
        return None;
    }
    // By call: return address, frame size, end of its handlers. By handler: tag, context, address.
    let (ends, addresses) = (&columns[2 * calls..3 * calls], &columns[3 * calls + 2 * handlers..]);
    let (mut pairs, mut start) = (Vec::new(), 0);
    for (&call, &end) in columns.iter().zip(ends) {
        pairs.extend(addresses.get(start..end as usize)?.iter().map(|&handler| (call, handler)));
        start = end as usize;
    }
    Some(pairs)
}
