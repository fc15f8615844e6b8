//! Reads the call-site tables that say where an exception lands in a function.

use std::ops::Range;

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader, constants};
use jitrig_model::image::{Image, LandingPad};
use rustc_hash::FxHashSet;

use super::relocate::Table;

pub(super) const COMPACT_UNWIND: &str = ".compact_unwind";

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The calls of the function at `start` that have a landing pad, in order. A table that cannot be
/// read has none, so that its pads are code which no path is known to reach.
pub(super) fn read(image: &Image, table: u64, start: u64) -> Vec<LandingPad> {
    let bytes = Bytes::new(image.bytes_from(table).unwrap_or_default(), LittleEndian);
    call_sites(bytes, start, image.isa.word() as u8).unwrap_or_default()
}

/// Adds those of the functions that Mach-O describes by a compact entry, in place of DWARF.
pub(super) fn add_compact(image: &mut Image, tables: &[Table], described: &[u64]) {
    let entries = tables
        .iter()
        .filter(|table| table.name == COMPACT_UNWIND)
        .flat_map(|table| table.bytes.as_chunks::<32>().0);
    let (described, mut seen) = (FxHashSet::from_iter(described), FxHashSet::default());
    for entry in entries {
        let [start, _, _, sites] =
            std::array::from_fn(|index| u64::from_le_bytes(entry.as_chunks().0[index]));
        if !described.contains(&start) && seen.insert(sites) {
            image.landing_pads.extend(read(image, sites, start));
        }
    }
}

fn call_sites(mut table: Bytes, start: u64, word: u8) -> gimli::Result<Vec<LandingPad>> {
    let encoding = |table: &mut Bytes| table.read_u8().map(DwEhPe);
    // With a base of their own, the pads are in another section.
    if encoding(&mut table)? != constants::DW_EH_PE_omit {
        return Ok(Vec::new());
    }
    if encoding(&mut table)? != constants::DW_EH_PE_omit {
        table.read_uleb128()?;
    }
    let (format, size) = (encoding(&mut table)?, table.read_uleb128()?);
    let mut sites = table.split(size as usize)?;
    let offset = |sites: &mut Bytes| match format {
        constants::DW_EH_PE_uleb128 => sites.read_uleb128(),
        constants::DW_EH_PE_udata4 | constants::DW_EH_PE_sdata4 => sites.read_u32().map(u64::from),
        constants::DW_EH_PE_absptr => sites.read_address(word),
        _ => Err(gimli::Error::UnsupportedPointerEncoding),
    };
    let mut pads = Vec::new();
    while !sites.is_empty() {
        let (first, size, pad) = (offset(&mut sites)?, offset(&mut sites)?, offset(&mut sites)?);
        sites.read_uleb128()?;
        let calls = start.saturating_add(first)..start.saturating_add(first).saturating_add(size);
        pads.extend((pad != 0).then(|| LandingPad { calls, address: start.saturating_add(pad), popped: 0 }));
    }
    pads.sort_by_key(|pad| pad.calls.start);
    Ok(pads)
}

/// The parts of `pads` in one unwind row, which says how many bytes of arguments are pushed there.
pub(super) fn within(pads: &[LandingPad], row: Range<u64>, pushed: u64) -> impl Iterator<Item = LandingPad> {
    let later = &pads[pads.partition_point(|pad| pad.calls.end <= row.start)..];
    later.iter().take_while(move |pad| pad.calls.start < row.end).map(move |pad| LandingPad {
        calls: pad.calls.start.max(row.start)..pad.calls.end.min(row.end),
        address: pad.address,
        popped: pushed.try_into().unwrap_or_default(),
    })
}
