//! DWARF's `.debug_line`: from an address to a file and a line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebugLine, DebugLineOffset, DebugLineStr, EndianSlice, LittleEndian};

use crate::image::Image;
use crate::source::{Lines, SourceLine, locate};

pub const SECTION: &str = ".debug_line";
pub const STRINGS_SECTION: &str = ".debug_line_str";
pub const MAX_PATH_BYTES: usize = 4096;

/// One file's relocated sections. They are decoded at the first lookup, so a pass never pays.
#[derive(Debug)]
pub struct LineTable {
    program: Vec<u8>,
    strings: Vec<u8>,
    /// Where each unit was compiled, by its offset. From DWARF 5 on, the unit says so itself.
    directories: BTreeMap<usize, String>,
    word: u8,
    /// What to add to the program's addresses.
    bias: u64,
    decoded: OnceLock<Decoded>,
}

#[derive(Debug, Default)]
struct Decoded {
    files: Vec<File>,
    /// Sorted: the code, the index of its file, its line.
    rows: Vec<(Range<u64>, usize, u64)>,
}

#[derive(Debug)]
struct File {
    /// Where it was compiled.
    directory: Arc<str>,
    name: String,
    located: OnceLock<String>,
}

impl Lines for LineTable {
    fn at<'a>(&'a self, _image: &'a Image, address: u64) -> Option<SourceLine<'a>> {
        let decoded = self.decoded.get_or_init(|| self.decode());
        let address = address.wrapping_sub(self.bias);
        let after = (decoded.rows).partition_point(|(code, ..)| code.start <= address);
        let (_, file, line) = decoded.rows[..after].last().filter(|(code, ..)| code.contains(&address))?;
        let File { directory, name, located } = &decoded.files[*file];
        Some(SourceLine { file: located.get_or_init(|| locate(directory, name)), line: *line })
    }
}

impl LineTable {
    pub fn new(
        program: Vec<u8>,
        strings: Vec<u8>,
        directories: BTreeMap<usize, String>,
        word: u8,
        bias: u64,
    ) -> Self {
        LineTable { program, strings, directories, word, bias, decoded: OnceLock::new() }
    }

    /// Lines only adorn a finding, so a malformed unit just ends the table.
    fn decode(&self) -> Decoded {
        let mut decoded = Decoded::default();
        let mut offset = Some(0);
        while let Some(start) = offset.filter(|&start| start < self.program.len()) {
            offset = self.decode_unit(start, &mut decoded).ok();
        }
        decoded.rows.sort_by_key(|(code, ..)| code.start);
        decoded
    }

    /// Returns the next unit's offset.
    fn decode_unit(&self, start: usize, decoded: &mut Decoded) -> gimli::Result<usize> {
        let section = DebugLine::new(&self.program, LittleEndian);
        let program = section.program(DebugLineOffset(start), self.word, None, None)?;
        let header = program.header();
        let length = usize::from(header.format().initial_length_size()) + header.unit_length();
        // Files count from 1 before DWARF 5.
        let first_index = u64::from(header.version() < 5);
        let first_file = decoded.files.len();
        let compiled_in: Arc<str> = match header.directory(0) {
            Some(directory) => self.string(directory).into(),
            None => self.directories.get(&start).map_or("", String::as_str).into(),
        };
        for file in header.file_names() {
            let name = self.string(file.path_name());
            let directory =
                (file.directory(header)).filter(|_| file.directory_index() != 0 && !name.starts_with('/'));
            let name = match directory {
                Some(directory) => format!("{}/{name}", self.string(directory)),
                None => name,
            };
            decoded.files.push(File { directory: compiled_in.clone(), name, located: OnceLock::new() });
        }
        let file_count = (decoded.files.len() - first_file) as u64;

        let mut rows = program.rows();
        let mut open = None;
        while let Some((_, row)) = rows.next_row()? {
            if let Some((start, file, line)) = open
                && start < row.address()
            {
                decoded.rows.push((start..row.address(), file, line));
            }
            let index = row.file_index().wrapping_sub(first_index);
            let is_known = index < file_count && !row.end_sequence();
            open = (row.line().filter(|_| is_known))
                .map(|line| (row.address(), first_file + index as usize, line.get()));
        }
        Ok(start + length)
    }

    fn string(&self, value: AttributeValue<EndianSlice<LittleEndian>>) -> String {
        let bytes = match value {
            AttributeValue::String(bytes) => Some(bytes),
            AttributeValue::DebugLineStrRef(offset) => {
                (DebugLineStr::new(&self.strings, LittleEndian).get_str(offset)).ok()
            }
            _ => None,
        };
        let bytes = bytes.map_or(&b"?"[..], |bytes| bytes.slice());
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_PATH_BYTES)]).into_owned()
    }
}
