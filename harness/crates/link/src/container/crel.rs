//! Compact relocations, in which each entry is its differences from the one before.

use gimli::leb128::read::{signed, unsigned};
use gimli::{EndianSlice, LittleEndian, Reader};
use goblin::elf::Reloc;
use jitrig_model::error::{Context, Result, bail};

use super::object::MAX_DECODED_RELOCATIONS;

/// The section type that is proposed, and the one in use until that is settled.
pub(super) const TYPES: [u32; 2] = [20, 0x4000_0014];

const HAS_ADDENDS: u64 = 4;
const MALFORMED: &str = "the table is truncated or malformed";

/// `room` is how many entries there may be.
pub(super) fn decode(bytes: &[u8], is_64_bit: bool, room: u64) -> Result<Vec<Reloc>> {
    let mut input = EndianSlice::new(bytes, LittleEndian);
    let header = unsigned(&mut input).at(MALFORMED)?;
    let (count, has_addends, shift) = (header >> 3, header & HAS_ADDENDS != 0, header & 3);
    if count > room {
        bail!("the file has more than the limit of {MAX_DECODED_RELOCATIONS} compact relocations");
    }
    // An entry's first byte has a flag for each field that changes, and then the offset's low bits.
    let flags = 2 + u32::from(has_addends);
    let (mut offset, mut fields) = (0_u64, [0_i64; 3]);
    let mut entry = || -> gimli::Result<Reloc> {
        let first = input.read_u8()?;
        let high = if first < 0x80 { 0 } else { unsigned(&mut input)? };
        offset = offset.wrapping_add(high << (7 - flags) | u64::from(first & 0x7f) >> flags);
        for flag in (0..flags as usize).filter(|flag| first >> flag & 1 == 1) {
            fields[flag] = fields[flag].wrapping_add(signed(&mut input)?);
        }
        let [symbol, kind, addend] = fields;
        let (r_offset, addend) = match is_64_bit {
            true => (offset << shift, addend),
            false => (((offset << shift) as u32).into(), (addend as i32).into()),
        };
        Ok(Reloc {
            r_offset,
            r_addend: has_addends.then_some(addend),
            r_sym: symbol as u32 as usize,
            r_type: kind as u32,
        })
    };
    (0..count).map(|_| entry()).collect::<gimli::Result<_>>().at(MALFORMED)
}
