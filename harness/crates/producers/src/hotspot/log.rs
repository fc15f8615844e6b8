//! The log's text: a block for each compiled method, with its bytes in hex and notes between them.
//!
//! The program writes to the same stream, so a line that means nothing is passed over. What it tears
//! apart leaves a gap in the hex or a map without its end, and only that method is lost.

use std::borrow::Cow;
use std::ops::Range;

use jitrig_model::error::{Result, bail};

const HEADING: &str = "Compiled method (";
const MAP: &str = "ImmutableOopMap";
/// A note is printed at the group of this many bytes in which its instruction starts.
pub(super) const GROUP: u64 = 4;
/// No JVM has code this high.
pub(super) const ADDRESS_LIMIT: u64 = 1 << 52;
/// The most bytes between a method's constants and its code.
const MAX_PADDING: u64 = 256;

#[derive(Default)]
pub(super) struct Block<'t> {
    pub name: &'t str,
    pub is_c2: bool,
    /// Whether it is entered in a loop, from the interpreter.
    pub is_osr: bool,
    pub catches: bool,
    /// The address of `bytes`, which are the constants, the main code and the stubs.
    pub start: u64,
    pub bytes: Vec<u8>,
    /// What has been added to each of the log's addresses.
    pub moved_by: u64,
    /// Like all that follows, as the log has it.
    pub main: Range<u64>,
    /// Past the check of the receiver's class.
    pub verified_entry: Option<u64>,
    pub frame_size: Option<u64>,
    /// Each one's place, and whether it is an object. `None` if the signature is not printed.
    /// The receiver is left out if it is the only one.
    pub parameters: Option<Vec<(&'t str, bool)>>,
    pub returns_object: bool,
    /// Its signature, and the bytecodes and inlined methods at its safepoints.
    pub sources: Vec<&'t str>,
    pub maps: Vec<PrintedMap<'t>>,
    /// The relocations, by their groups.
    pub notes: Vec<(u64, &'t str)>,
    /// Instructions that may fault, and where the method then goes on.
    pub null_checks: Vec<(u64, u64)>,
    /// Why it cannot be verified, with the place.
    pub damage: Option<String>,
}

pub(super) struct PrintedMap<'t> {
    pub line: usize,
    /// The pc is above this, by at most a group.
    pub group: u64,
    pub entries: &'t str,
    /// Only C2 says so.
    pub returns_object: bool,
}

impl Block<'_> {
    pub fn spoil(&mut self, line: usize, cause: impl std::fmt::Display) {
        let name = self.name;
        self.damage.get_or_insert_with(|| format!("line {line}, in `{name}`: {cause}"));
    }

    /// Where in `bytes` an address of the log is.
    pub fn offset_of(&self, logged: u64) -> Option<usize> {
        usize::try_from((logged + self.moved_by).checked_sub(self.start)?).ok()
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

/// PowerShell saves a command's output as UTF-16.
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => {
            let units = Vec::from_iter(wide.as_chunks().0.iter().copied().map(u16::from_le_bytes));
            String::from_utf16_lossy(&units).into()
        }
        None => String::from_utf8_lossy(bytes),
    }
}

pub(super) fn has_methods(text: &str) -> bool {
    text.lines().any(|line| line.starts_with(HEADING) || range(line, " total in heap ").is_some())
}

/// The methods of C1 and C2, of which there is at least one.
pub(super) fn blocks(text: &str) -> Result<Vec<Block<'_>>> {
    let (mut blocks, mut open, mut other) = (Vec::new(), None::<Reader>, None);
    let mut last = 0;
    for (number, line) in (1..).zip(text.lines()) {
        last = number;
        if let Some((compiler, rest)) = line.split_once(HEADING).and_then(|(_, rest)| rest.split_once(')')) {
            blocks.extend(open.take().map(|reader| reader.finish(number, Some("its code breaks off"))));
            match compiler {
                "c1" | "c2" => open = Some(Reader::new(compiler == "c2", rest)),
                // The wrapper of a native method is printed without its map.
                "n/a" | "nm" | "" => {}
                _ => other = Some(compiler),
            }
        } else if line.contains("[/MachCode]") {
            blocks.extend(open.take().map(|reader| reader.finish(number, None)));
        } else if let Some(reader) = &mut open {
            reader.line(number, line)?;
        }
    }
    blocks.extend(open.map(|reader| reader.finish(last, Some("the log ends before the method does"))));
    if blocks.iter().all(|block| block.bytes.is_empty()) {
        match (blocks.first(), other) {
            (_, Some(compiler)) => {
                bail!("its methods are from the compiler {compiler}; only C1 and C2 are read")
            }
            (Some(_), _) if !text.contains("[MachCode]") => bail!(
                "no method has its bytes after `[MachCode]`, as JDK 17 and 25 print them; \
                 the log is cut short, or from JDK 12 or older"
            ),
            (Some(block), _) => bail!("{}", block.damage.as_deref().unwrap_or_default()),
            (None, _) => bail!("it has no method that C1 or C2 compiled"),
        }
    }
    Ok(blocks)
}

struct Reader<'t> {
    block: Block<'t>,
    /// That of the last line that had one.
    address: u64,
    is_in_code: bool,
    is_at_verified_entry: bool,
}

impl<'t> Reader<'t> {
    /// `heading` is the time, the number, the flags, the level and then the name.
    fn new(is_c2: bool, heading: &'t str) -> Self {
        let name = heading.split_whitespace().find(|word| word.contains("::")).unwrap_or("(unnamed)");
        let has_flag = |flag| heading.split_once(name).is_some_and(|(before, _)| before.contains(flag));
        let block = Block { name, is_c2, is_osr: has_flag('%'), catches: has_flag('!'), ..Block::default() };
        Reader { block, address: 0, is_in_code: false, is_at_verified_entry: false }
    }

    fn finish(mut self, line: usize, cause: Option<&str>) -> Block<'t> {
        let Block { main, start, .. } = &self.block;
        let is_whole = !main.is_empty() && *start <= main.start && main.end <= self.block.end();
        if let Some(cause) = cause.or((!is_whole).then_some("some of its code is missing")) {
            self.block.spoil(line, cause);
        }
        self.block
    }

    fn line(&mut self, number: usize, line: &'t str) -> Result<()> {
        match addressed(line) {
            Some((address, rest)) if !self.is_in_code => self.constant(address, rest),
            Some((address, rest)) => {
                self.address = address;
                match rest.strip_prefix(';') {
                    Some(comment) => self.comment(number, comment),
                    None => self.hex(number, rest),
                }
            }
            None if self.is_in_code => self.label_or_comment(number, line),
            None if line.contains("[Disassembly]") || line.contains("[Disassembling for") => bail!(
                "line {number}: its code is hsdis's text, and only bytes are read; \
                 run JDK 17 or 25 without that library"
            ),
            None => {
                self.is_in_code = line.contains("[MachCode]");
                if let Some(main) = range(line, " main code ") {
                    self.block.main = main;
                }
            }
        }
        Ok(())
    }

    fn constant(&mut self, address: u64, rest: &str) {
        let word = rest.split_whitespace().next().and_then(number).and_then(|word| u32::try_from(word).ok());
        if let Some(word) = word.filter(|_| self.block.bytes.is_empty() || address == self.block.end()) {
            self.block.start = address - self.block.bytes.len() as u64;
            self.block.bytes.extend(word.to_le_bytes());
        }
    }

    fn hex(&mut self, line: usize, digits: &str) {
        let (block, address) = (&mut self.block, self.address);
        if address == block.main.start && !(block.start..=address).contains(&block.end()) {
            block.bytes.clear();
        }
        if block.bytes.is_empty() {
            block.start = address;
        } else if address == block.main.start && address - block.end() <= MAX_PADDING {
            block.bytes.resize((address - block.start) as usize, 0);
        }
        if address != block.end() {
            // Nothing is lost with the stubs.
            if block.end() < block.main.end {
                block.spoil(line, format_args!("the code at {:#x} is missing", block.end()));
            }
            return;
        }
        if std::mem::take(&mut self.is_at_verified_entry) {
            block.verified_entry = Some(address);
        }
        for word in digits.split_ascii_whitespace().filter(|&word| word != "|") {
            match (word.len(), u16::from_str_radix(word, 16)) {
                (4, Ok(pair)) => block.bytes.extend(pair.to_be_bytes()),
                (2, Ok(byte)) => block.bytes.push(byte as u8),
                _ => break,
            }
        }
    }

    fn label_or_comment(&mut self, number: usize, line: &'t str) {
        if let Some((_, comment)) = line.split_once("  ;") {
            self.comment(number, comment);
        } else if line.contains(MAP) {
            self.comment(number, line);
            self.block.spoil(number, "a map has lost its address");
        } else if line.contains("[Verified Entry Point]") {
            self.is_at_verified_entry = true;
        } else if line.contains("# {method}") {
            self.block.sources.push(line);
            self.block.parameters = Some(Vec::new());
            self.block.returns_object = line.contains(")L") || line.contains(")[");
        } else {
            self.parameter(line);
        }
    }

    /// `# parm0: rsi:rsi = 'Node'`, which breaks before the `=` if the place is long.
    fn parameter(&mut self, line: &'t str) {
        let Some(parameters) = &mut self.block.parameters else { return };
        let named = line
            .split_once("# parm")
            .or(line.split_once("# this"))
            .and_then(|(_, rest)| rest.split_once(':'));
        if let Some(place) = named.and_then(|(_, rest)| rest.split([' ', ':']).find(|word| !word.is_empty()))
        {
            parameters.push((place, true));
        }
        let holds = line.split_once(" = ").and_then(|(_, holds)| holds.split_whitespace().next());
        if let (
            Some("boolean" | "byte" | "char" | "short" | "int" | "long" | "float" | "double"),
            Some(last),
        ) = (holds, parameters.last_mut())
        {
            last.1 = false;
        }
        if line.contains("(sp of caller)") && line.contains('#') {
            self.block.frame_size = line.split(' ').find_map(stack_offset);
        }
    }

    fn comment(&mut self, line: usize, comment: &'t str) {
        let (block, address, comment) = (&mut self.block, self.address, comment.trim());
        if let Some((_, map)) = comment.split_once(MAP) {
            let entries = map.trim_start().strip_prefix('{').and_then(|rest| rest.split_once('}'));
            if entries.is_none() {
                block.spoil(line, "a map breaks off");
            }
            let entries = entries.unwrap_or_default().0;
            block.maps.push(PrintedMap { line, group: address, entries, returns_object: false });
        } else if let Some(note) = comment.strip_prefix('{') {
            block.notes.push((address, note.strip_suffix('}').unwrap_or(note)));
        } else if let Some(target) = comment.strip_prefix("implicit exception: dispatches to ") {
            block.null_checks.extend(number(target).map(|target| (address, target)));
        } else if let Some(map) = block.maps.last_mut().filter(|map| map.group == address) {
            block.sources.push(comment);
            map.returns_object |= comment.contains("return_oop=1");
        }
    }
}

pub(super) fn number(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok().filter(|&number| number < ADDRESS_LIMIT)
}

/// The N of `[sp+N]`.
pub(super) fn stack_offset(place: &str) -> Option<u64> {
    number(place.strip_prefix("[sp+")?.strip_suffix(']')?)
}

/// `  0x…: REST`, after whatever the program has left on the line.
fn addressed(line: &str) -> Option<(u64, &str)> {
    let (address, rest) = line[line.find("  0x")? + 2..].split_once(": ")?;
    Some((number(address)?, rest.trim_start()))
}

/// `NAME [START,END]`.
fn range(line: &str, name: &str) -> Option<Range<u64>> {
    let (start, rest) = line.split_once(name)?.1.trim_start().strip_prefix('[')?.split_once(',')?;
    Some(number(start)?..number(rest.split_once(']')?.0)?)
}
