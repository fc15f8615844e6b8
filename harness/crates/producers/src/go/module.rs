//! Finds a program's tables by their contents, which works in any container and when stripped.

use std::ops::Deref;

use jitrig_model::bytes::{Decoded, Reader};
use jitrig_model::error::{Result, bail};
use jitrig_model::image::Segment;
use jitrig_targets::Isa;
use rustc_hash::FxHashMap;

/// The low byte of the header's magic number.
const SINCE_1_20: u8 = 0xf1;
const SINCE_1_18: u8 = 0xf0;
const OLDER: [u8; 2] = [0xfa, 0xfb];

#[derive(Clone, Copy, Debug)]
pub(super) struct Module<'a> {
    segments: &'a [Segment],
    tables: Tables,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tables {
    pub word: usize,
    /// The bytes that a step in a table of pcs stands for.
    pub quantum: u64,
    /// Whether a function's record has its first line.
    pub has_start_lines: bool,
    pub functions: u64,
    pub text: u64,
    pub names: u64,
    /// For each unit of compilation, the offsets of its files' names.
    pub units: u64,
    pub files: u64,
    pub pc_tables: u64,
    pub function_table: u64,
    /// What a function's offsets of data count from.
    pub function_data: u64,
    /// What the offsets of stack objects' bitmaps count from.
    pub constants: u64,
}

impl Deref for Module<'_> {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.tables
    }
}

impl<'a> Module<'a> {
    /// The module's record is the data that starts with the addresses of a header and of its names.
    pub fn find(isa: Isa, segments: &'a [Segment]) -> Result<Self> {
        let word = isa.word() as usize;
        let words = |segment: &'a Segment| {
            let starts = (0..segment.bytes.len().saturating_sub(2 * word)).step_by(word);
            starts.map(|offset| (segment.address + offset as u64, &segment.bytes[offset..]))
        };
        let magic = |bytes: &[u8]| match *bytes {
            [magic, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, size, ..] if usize::from(size) == word => Some(magic),
            _ => None,
        };
        let headers = segments.iter().flat_map(words).filter(|(_, bytes)| magic(bytes).is_some());
        let headers = FxHashMap::from_iter(headers);
        for (_, record) in segments.iter().filter(|segment| segment.access.write).flat_map(words) {
            let address = Reader::new(record).uint(word, "an address")?;
            let Some(header) =
                headers.get(&address).filter(|header| [SINCE_1_18, SINCE_1_20].contains(&header[0]))
            else {
                continue;
            };
            if let Ok(Some(module)) = Module::read(segments, address, header, record) {
                return Ok(module);
            }
        }
        if headers.values().any(|header| OLDER.contains(&header[0])) {
            bail!("Go before 1.18 is not supported");
        }
        bail!(
            "its tables of functions cannot be found: they are damaged, or from a version that is not known"
        )
    }

    fn read(segments: &'a [Segment], address: u64, header: &[u8], record: &[u8]) -> Decoded<Option<Self>> {
        let mut header = Reader::new(header);
        let [magic, .., quantum, word] = header.array::<_, 8>(|header| header.u8("the header"))?;
        let word = usize::from(word);
        let [functions, _, _, names, units, files, pc_tables, function_table] =
            header.array(|header| header.uint(word, "the header"))?;
        let record: [u64; 41] =
            Reader::new(record).array(|record| record.uint(word, "the module's record"))?;
        let tables = Tables {
            word,
            quantum: quantum.into(),
            has_start_lines: magic == SINCE_1_20,
            functions,
            text: record[22],
            names: address.wrapping_add(names),
            units: address.wrapping_add(units),
            files: address.wrapping_add(files),
            pc_tables: address.wrapping_add(pc_tables),
            function_table: address.wrapping_add(function_table),
            function_data: record[if magic == SINCE_1_20 { 40 } else { 38 }],
            constants: record[if magic == SINCE_1_20 { 39 } else { 37 }],
        };
        Ok((record[1] == tables.names).then_some(Module { segments, tables }))
    }

    pub fn with_segments<'b>(&self, segments: &'b [Segment]) -> Module<'b> {
        Module { segments, tables: self.tables }
    }

    /// The text that starts at `offset` past `base`.
    pub fn name(&self, base: u64, offset: u32) -> Result<&'a [u8]> {
        let mut parts = self.at(base, offset)?.rest().split(|&byte| byte == 0);
        Ok(parts.next().unwrap_or_default())
    }

    /// A reader of what is stored from `offset` past `base` on.
    pub fn at(&self, base: u64, offset: u32) -> Result<Reader<'a>> {
        let address = base.wrapping_add(offset.into());
        let stored = |segment: &'a Segment| {
            segment
                .bytes
                .get(address.checked_sub(segment.address)? as usize..)
                .filter(|rest| !rest.is_empty())
        };
        match self.segments.iter().find_map(stored) {
            Some(bytes) => Ok(Reader::new(bytes)),
            None => bail!("the address {address:#x} lies outside the file's data"),
        }
    }
}
