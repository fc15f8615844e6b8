//! Finds each function's code and maps in a snapshot. The layout is private to a version of the VM.

use std::ops::Range;

use jitrig_link::Object;
use jitrig_model::bytes::{Decoded, Reader};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::{Segment, layout};
use jitrig_targets::Isa;

use super::table::{SHARING_BITS, Stackmap};
use crate::opened::Allowance;

/// The hashes that snapshots are stamped with, and the releases that have them.
const VERSIONS: &[(&str, &str)] =
    &[("78da37fed6bf1489361a312568249f3f", "3.11"), ("ace654289f5abc240509fc941453ebc5", "3.12")];
const MAGIC: u32 = 0xdcdc_f5f5;
/// The objects that are not serialised follow those that are, at a multiple of this.
const IMAGE_ALIGNMENT: u64 = 64;
/// The table is the payload of a string.
const STRING_HEADER: u64 = 16;
/// In a table's header: its records hold offsets among the shared bitmaps.
const USES_SHARED: u32 = 2;

pub struct Snapshot {
    pub text: Segment,
    /// In order, and disjoint.
    pub functions: Vec<Function>,
}

pub struct Function {
    pub code: Range<u64>,
    /// In order, and none past the code's end.
    pub maps: Vec<Stackmap>,
}

pub fn is_in(object: &Object) -> bool {
    symbol(object, "Isolate", "Instructions").is_ok()
}

/// The snapshot of a program that is a copy of the runtime, with that after it and then its offset.
pub fn appended_to(program: &[u8]) -> Option<&[u8]> {
    let (rest, offset) = program.strip_suffix(b"\xdc\xdc\xf6\xf6\0\0\0\0")?.split_last_chunk()?;
    Some(rest.get(u64::from_le_bytes(*offset) as usize..).unwrap_or_default())
}

fn symbol(object: &Object, owner: &str, part: &str) -> Result<u64> {
    let wanted = format!("kDart{owner}Snapshot{part}");
    match object.definitions().find(|(name, _)| name.trim_start_matches('_') == wanted) {
        Some((_, address)) => Ok(address),
        None => bail!("it has no symbol `_{wanted}`"),
    }
}

impl Snapshot {
    pub fn read(object: &Object, allowance: &mut Allowance) -> Result<Snapshot> {
        if object.isa != Isa::X86_64 {
            bail!("its code is for {}, and only snapshots for {} can be read", object.isa, Isa::X86_64);
        }
        let segments = object.segments()?;
        let mut functions = Vec::<Function>::new();
        // A part that is loaded later has no snapshot of the VM's stubs.
        for owner in ["Vm", "Isolate"] {
            let start = match symbol(object, owner, "Instructions") {
                Err(_) if owner == "Vm" => continue,
                start => start?,
            };
            let (data, instructions) = (symbol(object, owner, "Data")?, locate(&segments, start)?.1);
            let table = table_in(locate(&segments, data)?.1)?;
            let size = Reader::new(instructions).u64("the size of the instructions")?;
            if size > instructions.len() as u64 {
                bail!("the instructions are cut short ({} of {size} bytes)", instructions.len());
            }
            let own = read_functions(table, start..start.saturating_add(size), allowance);
            functions.extend(own.at("the table of instructions")?);
        }
        let text = locate(&segments, symbol(object, "Isolate", "Instructions")?)?.0;
        let end = text.address.saturating_add(text.bytes.len() as u64);
        if !text.access.execute || end > layout::IMAGE_END - super::LOAD_BIAS {
            bail!("its instructions are not executable, or are linked too high");
        }
        functions.sort_by_key(|function| function.code.start);
        let limits = functions.iter().flat_map(|function| [function.code.start, function.code.end]);
        if ![text.address].into_iter().chain(limits).chain([end]).is_sorted() {
            bail!("the instructions of its two snapshots overlap, or are in different segments");
        }
        Ok(Snapshot { text: Segment::new(text.address, text.bytes.clone(), text.access), functions })
    }
}

/// The segment that holds an address, and its bytes from there on.
fn locate(segments: &[Segment], address: u64) -> Result<(&Segment, &[u8])> {
    let found = segments.iter().find_map(|segment| {
        let rest = segment.bytes.get(address.checked_sub(segment.address)? as usize..)?;
        (!rest.is_empty()).then_some((segment, rest))
    });
    match found {
        Some(found) => Ok(found),
        None => bail!("a snapshot's symbol, at {address:#x}, is outside the file"),
    }
}

/// The data from its table of instructions on.
fn table_in(data: &[u8]) -> Result<&[u8]> {
    let mut header = Reader::new(data);
    if header.u32("the snapshot's header")? != MAGIC {
        bail!("its data does not start as a snapshot's does");
    }
    let length = header.u64("the snapshot's length")?;
    header.u64("the snapshot's kind")?;
    let hash = header.bytes(VERSIONS[0].0.len(), "the snapshot's version")?;
    if !VERSIONS.iter().any(|(known, _)| known.as_bytes() == hash) {
        let known = Vec::from_iter(VERSIONS.iter().map(|(hash, release)| format!("Dart {release} ({hash})")));
        bail!(
            "the snapshot version {} is not supported; jitrig reads those of {}",
            hash.escape_ascii(),
            known.join(" and ")
        );
    }
    let features = header.rest().split(|&byte| byte == 0).next().unwrap_or_default();
    if features.split(|&byte| byte == b' ').any(|feature| feature == b"compressed-pointers") {
        bail!("snapshots with compressed pointers are not supported");
    }
    header.bytes(features.len() + 1, "the snapshot's features")?;
    let [.., offset] = header.array::<u64, 5>(number)?;
    let start = length
        .checked_add(size_of_val(&MAGIC) as u64)
        .and_then(|end| end.checked_next_multiple_of(IMAGE_ALIGNMENT)?.checked_add(offset + STRING_HEADER));
    match start.and_then(|start| data.get(start as usize..)) {
        Some(table) => Ok(table),
        None => bail!("the table of instructions lies outside the file"),
    }
}

/// Seven bits a byte, as in LEB128, but it is the last byte that is marked.
fn number(reader: &mut Reader) -> Decoded<u64> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = reader.u8("the snapshot's header")?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte >= 0x80 {
            return Ok(value);
        }
    }
    Err(reader.error("a number in the snapshot's header is too long"))
}

fn read_functions(table: &[u8], text: Range<u64>, allowance: &mut Allowance) -> Result<Vec<Function>> {
    let mut reader = Reader::new(table);
    let [shared, count, _first_with_object, _padding] = reader.array(|reader| reader.u32("the header"))?;
    let entries = reader.repeat(count, |reader| reader.array::<u32, 2>(|reader| reader.u32("an entry")))?;
    let start = |&[offset, _]: &[u32; 2]| text.start.saturating_add(offset.into());
    let ends = entries.iter().skip(1).map(start).chain([text.end]);
    let mut functions = Vec::with_capacity(entries.len());
    for (entry, end) in entries.iter().zip(ends) {
        let code = start(entry)..end;
        if code.is_empty() {
            bail!("the function at {:#x} is out of order, or outside the instructions", code.start);
        }
        let maps = match entry[1] {
            0 => Vec::new(),
            offset => read_maps(table, offset, shared, allowance)?,
        };
        if maps.last().is_some_and(|map| u64::from(map.pc_offset) > code.end - code.start) {
            bail!("the function at {:#x} has a record past its end", code.start);
        }
        functions.push(Function { code, maps });
    }
    Ok(functions)
}

/// The header of the maps at an offset, and what follows it.
fn maps_at(table: &[u8], offset: u32) -> Decoded<(u32, Reader<'_>)> {
    let mut reader = Reader::new(table);
    reader.bytes(offset as usize, "what precedes some maps")?;
    let header = reader.u32("the header of some maps")?;
    Ok((header, reader.part((header >> SHARING_BITS) as usize, "a table of maps")?))
}

fn read_maps(table: &[u8], offset: u32, shared: u32, allowance: &mut Allowance) -> Result<Vec<Stackmap>> {
    let (header, mut records) = maps_at(table, offset)?;
    let (mut maps, mut pc_offset) = (Vec::new(), 0u32);
    while !records.is_empty() {
        pc_offset = pc_offset.saturating_add(records.uleb128("a pc delta")?);
        let map = if header & USES_SHARED == 0 {
            Stackmap::read(pc_offset, &mut records)?
        } else {
            let (_, mut bitmaps) = maps_at(table, shared)?;
            bitmaps.bytes(records.uleb128("a bitmap's offset")? as usize, "the table of shared bitmaps")?;
            Stackmap::read(pc_offset, &mut bitmaps)?
        };
        // No record describes less code than a call takes.
        allowance.spend(4 + (map.spill_slots.len() + map.saved_registers.len()) / 8)?;
        maps.push(map);
    }
    Ok(maps)
}
