//! Makes the image's unwind rows, from DWARF call-frame information or else from the code.
//!
//! An entry that cannot be read is left out, since its function may never run. A walk that meets
//! such a frame has other means, and names the frame if they fail.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CommonInformationEntry, DebugFrame, EhFrame, Encoding, EndianSlice, Expression,
    LittleEndian, Operation, Pointer, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindOffset,
    UnwindSection, UnwindTableRow, Vendor,
};
use jitrig_model::code::frames::{Frame, frames};
use jitrig_model::image::Image;
use jitrig_model::stack_map::{FrameRule, Location, Saved, UnwindRow};
use jitrig_targets::{Abi, CodeAddress, Reg};

use super::landing_pads;
use super::names::is_function;
use super::relocate::Table;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Adds one file's rows, and returns the start of each function that they describe.
pub(super) fn read(image: &mut Image, tables: &[Table]) -> Vec<u64> {
    let word = image.isa.word() as u8;
    let mut starts = Vec::new();
    for table in tables {
        // The vendor only adds the opcode that marks a signed return address.
        let found = match table.name {
            ".eh_frame" => {
                let mut section = EhFrame::new(&table.bytes, LittleEndian);
                section.set_address_size(word);
                section.set_vendor(Vendor::AArch64);
                read_section(image, &section, table)
            }
            ".debug_frame" => {
                let mut section = DebugFrame::new(&table.bytes, LittleEndian);
                section.set_address_size(word);
                section.set_vendor(Vendor::AArch64);
                read_section(image, &section, table)
            }
            _ => continue,
        };
        starts.extend(found);
    }
    starts
}

/// The offset of each entry. gimli's own iterator ends at the first that it rejects.
fn entry_offsets(table: &[u8]) -> impl Iterator<Item = usize> {
    let next = |&offset: &usize| {
        let rest = table.get(offset..)?;
        let size = match u32::from_le_bytes(*rest.first_chunk()?) {
            u32::MAX => u64::from_le_bytes(*rest[4..].first_chunk()?).checked_add(12)?,
            length => u64::from(length) + 4,
        };
        offset.checked_add(size.try_into().ok()?)
    };
    std::iter::successors(Some(0), next)
}

fn read_section<'a, S: UnwindSection<Bytes<'a>>>(image: &mut Image, section: &S, table: &Table) -> Vec<u64> {
    let abi = image.isa.abi();
    let bases = BaseAddresses::default().set_eh_frame(table.address);
    let mut context = UnwindContext::new();
    let mut starts = Vec::new();
    // Most entries share one common part, which is then read once.
    let mut common: Option<CommonInformationEntry<Bytes>> = None;
    for offset in entry_offsets(&table.bytes) {
        let read_common = |section: &S, bases: &BaseAddresses, at: S::Offset| match &common {
            Some(known) if known.offset() == UnwindOffset::into(at) => Ok(known.clone()),
            _ => section.cie_from_offset(bases, at),
        };
        let Ok(entry) = section.fde_from_offset(&bases, offset.into(), read_common) else {
            continue;
        };
        common = Some(entry.cie().clone());
        let start = CodeAddress::new(image.isa, entry.initial_address().wrapping_add(table.bias)).address();
        // The linker leaves entries for the functions that it discards, at address 0.
        if entry.initial_address() == 0 || !image.is_code(start) {
            continue;
        }
        starts.push(start);
        let moved = |address: u64| {
            let offset = address.wrapping_sub(entry.initial_address());
            start.saturating_add(offset.min(entry.len()))
        };
        let Ok(mut rows) = entry.rows(section, &bases, &mut context) else {
            continue;
        };
        let reader = Rules { abi, table: &table.bytes, encoding: entry.cie().encoding() };
        let pads = match entry.lsda() {
            Some(Pointer::Direct(sites)) => landing_pads::read(image, sites.wrapping_add(table.bias), start),
            _ => Vec::new(),
        };
        while let Ok(Some(row)) = rows.next_row() {
            let code = moved(row.start_address())..moved(row.end_address());
            image.landing_pads.extend(landing_pads::within(&pads, code.clone(), row.saved_args_size()));
            let rule = reader.frame_rule(row, entry.cie().return_address_register());
            if let Some((rule, is_indirect)) = rule.filter(|_| !code.is_empty()) {
                let rows = if is_indirect { &mut image.indirect_unwind } else { &mut image.unwind };
                rows.push(UnwindRow { code, rule, is_inferred: false });
            }
        }
    }
    starts
}

/// Reads the rows of one entry.
struct Rules<'a> {
    abi: &'static Abi,
    table: &'a [u8],
    encoding: Encoding,
}

impl Rules<'_> {
    /// A register plus an offset, and whether the word there is meant. Compilers write no other
    /// expression for a function that makes calls.
    fn address(&self, expression: UnwindExpression<usize>) -> Option<((Reg, i32), bool)> {
        let bytes = self.table.get(expression.offset..)?.get(..expression.length)?;
        let mut operations = Expression(Bytes::new(bytes, LittleEndian)).operations(self.encoding);
        let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else {
            return None;
        };
        let is_loaded = match operations.next().ok()? {
            None => false,
            Some(Operation::Deref { size, .. }) if u64::from(size) == self.abi.word => true,
            Some(_) => return None,
        };
        let address = (self.abi.dwarf(register.0)?, offset.try_into().ok()?);
        operations.next().ok()?.is_none().then_some((address, is_loaded))
    }

    fn saved(&self, register: Register, rule: &RegisterRule<usize>) -> Option<Saved> {
        let in_register =
            |register: Register| Some(Saved::At(Location::Register(self.abi.dwarf(register.0)?)));
        match *rule {
            RegisterRule::Undefined | RegisterRule::SameValue => in_register(register),
            RegisterRule::Offset(offset) => offset.try_into().ok().map(Saved::FromCallerSp),
            RegisterRule::Register(other) => in_register(other),
            RegisterRule::Expression(expression) => match self.address(expression)? {
                ((base, offset), false) => Some(Saved::At(Location::Memory { base, offset })),
                _ => None,
            },
            _ => None,
        }
    }

    /// The rule, and whether it is for [`Image::indirect_unwind`].
    fn frame_rule(&self, row: &UnwindTableRow<usize>, link: Register) -> Option<(FrameRule, bool)> {
        let ((base, offset), is_indirect) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                ((self.abi.dwarf(register.0)?, offset.try_into().ok()?), false)
            }
            CfaRule::Expression(expression) => self.address(expression)?,
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers() {
            if let Some(reg) = self.abi.dwarf(register.0)
                && reg != self.abi.sp
                && *register != link
                && *rule != RegisterRule::SameValue
            {
                saved.push((reg, self.saved(*register, rule)?));
            }
        }
        let return_address = self.saved(link, &row.register(link))?;
        Some((FrameRule { caller_sp: (base, offset.into()), return_address, saved }, is_indirect))
    }
}

/// Puts the rows in order, and derives more from the code of the functions that no table covers.
/// The first `known_symbols` symbols are not from this link, and are left as they are.
pub fn complete(image: &mut Image, known_symbols: usize) {
    sort(&mut image.unwind);
    sort(&mut image.indirect_unwind);
    image.landing_pads.sort_by_key(|pad| pad.calls.start);
    let mut derived = Vec::new();
    let new_symbols = image.symbols.iter().skip(known_symbols);
    let mut functions = Vec::from_iter(new_symbols.filter(|symbol| is_function(symbol)));
    functions.sort_by_cached_key(|function| function.address);
    functions.dedup_by_key(|function| function.address);
    for function in functions {
        if image.unwind_rule(function.address + 1).is_none() {
            let rows = frames(image.isa, image.code_of(function), function.entry());
            let row = |(code, frame)| derived_row(image.isa.abi(), code, frame);
            derived.extend(rows.into_iter().filter_map(row));
        }
    }
    image.unwind.extend(derived);
    sort(&mut image.unwind);
}

fn derived_row(abi: &Abi, code: Range<u64>, frame: Frame) -> Option<UnwindRow> {
    let saved = frame.saved.into_iter();
    let rule = FrameRule {
        caller_sp: frame.caller_sp,
        return_address: match frame.return_address {
            Some(slot) => Saved::FromCallerSp(slot),
            None => Saved::At(Location::Register(abi.link?)),
        },
        saved: (saved.map(|(reg, slot)| (reg, Saved::FromCallerSp(slot)))).collect(),
    };
    Some(UnwindRow { code, rule, is_inferred: true })
}

/// Where two tables describe the same code, the first wins.
fn sort(rows: &mut Vec<UnwindRow>) {
    rows.sort_by_key(|row| row.code.start);
    let mut covered = 0;
    rows.retain(|row| {
        let is_new = row.code.start >= covered;
        if is_new {
            covered = row.code.end;
        }
        is_new
    });
}
