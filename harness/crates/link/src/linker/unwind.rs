//! Makes the image's unwind rows, from DWARF call-frame information or else from the code.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindSection, UnwindTableRow, Vendor,
};
use jitrig_model::code::frames::{Frame, frames};
use jitrig_model::error::{Context, Result};
use jitrig_model::image::Image;
use jitrig_model::stack_map::{FrameRule, Location, Saved, UnwindRow};
use jitrig_targets::Abi;
use rustc_hash::FxHashSet;

use super::names::is_function;
use super::relocate::Table;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Adds one file's rows, and returns the start of each function that they describe.
pub(super) fn read(image: &mut Image, tables: &[Table]) -> Result<Vec<u64>> {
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
        starts.extend(found.at(table.name)?);
    }
    Ok(starts)
}

fn read_section<'a>(
    image: &mut Image,
    section: &impl UnwindSection<Bytes<'a>>,
    table: &Table,
) -> Result<Vec<u64>> {
    let abi = image.isa.abi();
    let bases = BaseAddresses::default().set_eh_frame(table.address);
    let mut context = UnwindContext::new();
    let mut starts = Vec::new();
    let mut entries = section.entries(&bases);
    while let Some(entry) = entries.next().at("an entry is malformed")? {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let place = format_args!("the entry at {:#x}", partial.offset());
        let parsed = partial.parse(|section, bases, offset| section.cie_from_offset(bases, offset));
        let entry = parsed.at(place)?;
        let start = entry.initial_address().wrapping_add(table.bias) & !abi.mode_bit;
        // The linker leaves entries for the functions that it discards, at address 0.
        if entry.initial_address() == 0 || !image.is_code(start) {
            continue;
        }
        starts.push(start);
        let moved = |address: u64| {
            let offset = address.wrapping_sub(entry.initial_address());
            start.saturating_add(offset.min(entry.len()))
        };
        let mut rows = entry.rows(section, &bases, &mut context).at(place)?;
        while let Some(row) = rows.next_row().at(place)? {
            let code = moved(row.start_address())..moved(row.end_address());
            let rule = frame_rule(abi, row, entry.cie().return_address_register());
            if let Some(rule) = rule.filter(|_| !code.is_empty()) {
                image.unwind.push(UnwindRow { code, rule });
            }
        }
    }
    Ok(starts)
}

/// `None` for a row that needs a DWARF expression.
fn frame_rule(abi: &Abi, row: &UnwindTableRow<usize>, link: Register) -> Option<FrameRule> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return None;
    };
    let in_register = |register: Register| {
        let reg = abi.dwarf(register.0)?;
        Some(Saved::At(Location::Register(reg)))
    };
    let saved_by = |register, rule: &RegisterRule<usize>| match *rule {
        RegisterRule::Undefined | RegisterRule::SameValue => in_register(register),
        RegisterRule::Offset(offset) => offset.try_into().ok().map(Saved::FromCallerSp),
        RegisterRule::Register(other) => in_register(other),
        _ => None,
    };
    let mut saved = Vec::new();
    for (register, rule) in row.registers() {
        if let Some(reg) = abi.dwarf(register.0)
            && reg != abi.sp
            && *register != link
            && *rule != RegisterRule::SameValue
        {
            saved.push((reg, saved_by(*register, rule)?));
        }
    }
    Some(FrameRule {
        caller_sp: (abi.dwarf(register.0)?, i32::try_from(offset).ok()?.into()),
        return_address: saved_by(link, &row.register(link))?,
        saved,
    })
}

/// Puts the rows in order, and derives more from the code of the functions that no table covers.
/// The first `known_symbols` symbols are not from this link, and are left as they are.
pub fn complete(image: &mut Image, known_symbols: usize) {
    sort(image);
    let mut derived = Vec::new();
    let mut analysed = FxHashSet::default();
    let new_symbols = image.symbols.iter().skip(known_symbols);
    for function in new_symbols.filter(|symbol| is_function(symbol)) {
        let is_covered = image.unwind_rule(function.address + 1).is_some();
        if !is_covered && analysed.insert(function.address) {
            let rows = frames(image.isa, image.code_of(function), function.entry());
            let row = |(code, frame)| derived_row(image.isa.abi(), code, frame);
            derived.extend(rows.into_iter().filter_map(row));
        }
    }
    image.unwind.extend(derived);
    sort(image);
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
    Some(UnwindRow { code, rule })
}

/// Where two tables describe the same code, the first wins.
fn sort(image: &mut Image) {
    image.unwind.sort_by_key(|row| row.code.start);
    let mut covered = 0;
    image.unwind.retain(|row| {
        let is_new = row.code.start >= covered;
        if is_new {
            covered = row.code.end;
        }
        is_new
    });
}
