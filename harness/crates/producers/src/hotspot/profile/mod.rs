//! HotSpot's profile of one virtual call: `VirtualCallTypeData`, as JDK 8 lays it out.
//!
//! `header | count | rows × (class, count) | length | arguments × (slot, type) | return type`,
//! a cell each. With no argument or return type it is a `VirtualCallData`, which ends after the rows.

#[cfg(test)]
mod tests;

use std::fmt::Write;

use jitrig_model::bytes::{Decoded, Malformed, Reader, push_uint};

/// Bit 0 of a type cell.
pub const NULL_SEEN: u64 = 1;
/// Bit 1 of a type cell: two different classes were seen.
pub const TYPE_UNKNOWN: u64 = 2;
/// HotSpot's default `TypeProfileArgsLimit`.
pub const ARGUMENT_LIMIT: usize = 2;

const VIRTUAL_CALL_DATA: u8 = 5;
const VIRTUAL_CALL_TYPE_DATA: u8 = 11;

/// The VM's settings, which no record stores. Offsets are in bytes from a record's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Bytes in a cell: 4 or 8.
    pub cell: usize,
    /// `TypeProfileWidth`.
    pub rows: usize,
}

impl Layout {
    /// HotSpot's defaults, for this size of word.
    pub fn new(word: u64) -> Layout {
        Layout { cell: word as usize, rows: 2 }
    }

    /// The count of calls that no row accounts for.
    pub fn count(self) -> usize {
        self.cell
    }

    pub fn row_class(self, row: usize) -> usize {
        self.count() + (1 + 2 * row) * self.cell
    }

    pub fn row_count(self, row: usize) -> usize {
        self.row_class(row) + self.cell
    }

    pub fn argument_type(self, argument: usize) -> usize {
        self.length() + (2 + 2 * argument) * self.cell
    }

    /// The return type of a record that profiles this many arguments.
    pub fn return_type(self, arguments: usize) -> usize {
        self.length() + (1 + 2 * arguments) * self.cell
    }

    fn length(self) -> usize {
        self.row_class(self.rows)
    }
}

/// A record's cells. Classes are their addresses: not 0, and multiples of 4.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallProfile {
    pub layout: Layout,
    pub bci: u16,
    /// The header's second byte: four flags, and the trap state above them.
    pub state: u8,
    /// Calls that no row accounts for.
    pub count: u64,
    pub rows: Vec<Row>,
    pub arguments: Vec<Argument>,
    pub returned: Option<TypeCell>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// 0 in an empty row.
    pub class: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    /// Its position in JVM slots, where the receiver is slot 0.
    pub stack_slot: u64,
    pub seen: TypeCell,
}

/// A class, with [`NULL_SEEN`] and [`TYPE_UNKNOWN`] in its low bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TypeCell(pub u64);

impl TypeCell {
    /// Notes a value of this class, or null.
    pub fn see(&mut self, class: Option<u64>) {
        let held = self.0 & !NULL_SEEN;
        self.0 |= match class {
            None => NULL_SEEN,
            Some(class) if held == 0 || held == class => class,
            Some(_) => TYPE_UNKNOWN,
        };
    }

    /// The class, if exactly one was seen.
    pub fn class(self) -> Option<u64> {
        Some(self.0 & !NULL_SEEN).filter(|&held| held != 0 && held & TYPE_UNKNOWN == 0)
    }

    fn text(self, class_text: impl Fn(u64) -> String) -> String {
        let seen = match self.class() {
            Some(class) => class_text(class),
            None if self.0 & TYPE_UNKNOWN != 0 => "unknown".to_owned(),
            None => "none".to_owned(),
        };
        match self.0 & NULL_SEEN {
            0 => seen,
            _ => seen + " (null seen)",
        }
    }
}

impl CallProfile {
    /// A fresh record that profiles the arguments in these stack slots.
    pub fn new(layout: Layout, bci: u16, stack_slots: &[u64], profiles_return: bool) -> Self {
        let unseen = |&stack_slot| Argument { stack_slot, seen: TypeCell::default() };
        CallProfile {
            layout,
            bci,
            state: 0,
            count: 0,
            rows: vec![Row::default(); layout.rows],
            arguments: stack_slots.iter().map(unseen).collect(),
            returned: profiles_return.then(TypeCell::default),
        }
    }

    /// Counts a call on a receiver of this class, or on null, as HotSpot's interpreter does.
    /// No row is ever evicted, and counts stop at all ones.
    pub fn see_receiver(&mut self, class: Option<u64>) {
        let holding = |class| self.rows.iter().position(|row| row.class == class);
        let counter = match class.and_then(|class| Some((class, holding(class).or(holding(0))?))) {
            Some((class, index)) => {
                let row = &mut self.rows[index];
                if row.class == 0 {
                    *row = Row { class, count: 0 };
                }
                &mut row.count
            }
            None => &mut self.count,
        };
        let all_ones = u64::MAX >> (64 - 8 * self.layout.cell);
        *counter = counter.saturating_add(1).min(all_ones);
    }

    pub fn encode(&self) -> Vec<u8> {
        let arguments = self.arguments.iter().flat_map(|a| [a.stack_slot, a.seen.0]);
        let types: Vec<u64> = arguments.chain(self.returned.map(|cell| cell.0)).collect();
        let (tag, length) = match types.len() {
            0 => (VIRTUAL_CALL_DATA, None),
            cells => (VIRTUAL_CALL_TYPE_DATA, Some(cells as u64)),
        };
        let header = u64::from(tag) | u64::from(self.state) << 8 | u64::from(self.bci) << 16;
        let rows = self.rows.iter().flat_map(|row| [row.class, row.count]);
        let cells = [header, self.count].into_iter().chain(rows);
        let mut out = Vec::new();
        for cell in cells.chain(length).chain(types) {
            push_uint(&mut out, cell, self.layout.cell);
        }
        out
    }

    /// Reads the record at the start of `bytes`. Its shape follows from its tag and length cell.
    pub fn decode(bytes: &[u8], layout: Layout) -> Decoded<Self> {
        let reader = &mut Reader::new(bytes);
        let cell = |reader: &mut Reader, what| reader.uint(layout.cell, what);
        let header = cell(reader, "the header")?;
        let tag = header as u8;
        if ![VIRTUAL_CALL_DATA, VIRTUAL_CALL_TYPE_DATA].contains(&tag) {
            let cause = format_args!("tag {tag} is not that of a virtual call");
            return Err(Malformed::at(0, cause));
        }
        let count = cell(reader, "the count")?;
        let rows = reader.repeat(layout.rows as u64, |reader| {
            Ok(Row { class: cell(reader, "a row's class")?, count: cell(reader, "a row's count")? })
        })?;
        let length = match tag {
            VIRTUAL_CALL_TYPE_DATA => match cell(reader, "the length")? {
                0 => return Err(Malformed::at(layout.length(), "the type block is empty")),
                length => length,
            },
            _ => 0,
        };
        let arguments = reader.repeat(length / 2, |reader| {
            Ok(Argument {
                stack_slot: cell(reader, "an argument's slot")?,
                seen: TypeCell(cell(reader, "an argument's type")?),
            })
        })?;
        let returned = (length % 2 == 1).then(|| cell(reader, "the return type"));
        Ok(CallProfile {
            layout,
            bci: (header >> 16) as u16,
            state: (header >> 8) as u8,
            count,
            rows,
            arguments,
            returned: returned.transpose()?.map(TypeCell),
        })
    }

    /// The record as the serviceability agent prints it, given each class's name.
    pub fn agent_text(&self, class_name: impl Fn(u64) -> String) -> String {
        let class_text = |class| format!("InstanceKlass for {}", class_name(class));
        let rows: Vec<&Row> = self.rows.iter().filter(|row| row.class != 0).collect();
        let mut text = format!("bci: {} VirtualCallData \t", self.bci);
        for (name, value) in [("trap", self.state >> 4), ("flags", self.state & 0xf)] {
            if value != 0 {
                _ = write!(text, "{name}({value}) ");
            }
        }
        _ = writeln!(text, "count({}) entries({})", self.count as i32, rows.len());
        for row in rows {
            _ = writeln!(text, "\t{}({})", class_text(row.class), row.count as i32);
        }
        if !self.arguments.is_empty() {
            text += "\targument types";
        }
        for (index, argument) in self.arguments.iter().enumerate() {
            let seen = argument.seen.text(class_text);
            _ = writeln!(text, "\t{index}: stack({}) {seen}", argument.stack_slot);
        }
        if let Some(returned) = self.returned {
            _ = writeln!(text, "\treturn type\t{}", returned.text(class_text));
        }
        text
    }
}
