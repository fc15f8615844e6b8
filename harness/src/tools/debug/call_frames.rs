//! An image's frame rules as a DWARF `.debug_frame` section, so that gdb's backtraces follow them.

use std::ops::Range;

use gimli::constants::{
    DW_CFA_def_cfa_sf, DW_CFA_expression, DW_CFA_offset_extended_sf, DW_CFA_register, DW_CFA_undefined,
    DW_OP_breg0,
};
use jitrig_model::image::Image;
use jitrig_model::image::layout::{HOST_RETURN, IMPORT_STRIDE};
use jitrig_model::stack_map::{FrameRule, Location, Saved};
use jitrig_targets::{Abi, Reg};

/// What stands for the code that calls the entry.
pub(super) const HARNESS: Range<u64> = HOST_RETURN - IMPORT_STRIDE..HOST_RETURN + IMPORT_STRIDE;

pub(super) fn write(image: &Image) -> Vec<u8> {
    let abi = image.isa.abi();
    // Without a link register, the return address has the number after the general registers.
    let return_column = abi.link.unwrap_or(Reg(abi.names.len() as u8));
    let mut section = Vec::new();
    // The one CIE: its id, version 1, no augmentation, and both alignment factors 1.
    push_entry(&mut section, abi, vec![0xff, 0xff, 0xff, 0xff, 1, 0, 1, 1, return_column.0]);

    let rows = image.unwind.iter().map(|row| (row.code.clone(), &row.rule));
    let records = image.safepoints.iter().filter(|record| image.unwind_rule(record.address).is_none());
    // gdb looks a caller up by the last byte of its call.
    let records = records.filter_map(|record| {
        Some((record.address.checked_sub(1)?..record.address + 1, record.frame.as_ref()?))
    });
    for (code, rule) in rows.chain(records) {
        let mut entry = entry_for(abi, code);
        push_rule(&mut entry, rule, return_column);
        push_entry(&mut section, abi, entry);
    }
    // A backtrace ends at the harness, which has no return address.
    let mut entry = entry_for(abi, HARNESS);
    entry.extend([DW_CFA_def_cfa_sf.0, abi.sp.0, 0, DW_CFA_undefined.0, return_column.0]);
    push_entry(&mut section, abi, entry);
    section
}

/// The start of an FDE, whose CIE is at offset 0.
fn entry_for(abi: &Abi, code: Range<u64>) -> Vec<u8> {
    let word = |value: u64| value.to_le_bytes().into_iter().take(abi.word as usize);
    [0; 4].into_iter().chain(word(code.start)).chain(word(code.end - code.start)).collect()
}

/// Zeros, which do nothing, pad it to a whole number of words.
fn push_entry(section: &mut Vec<u8>, abi: &Abi, mut entry: Vec<u8>) {
    entry.resize((entry.len() + 4).next_multiple_of(abi.word as usize) - 4, 0);
    section.extend((entry.len() as u32).to_le_bytes());
    section.extend(entry);
}

fn push_rule(entry: &mut Vec<u8>, rule: &FrameRule, return_column: Reg) {
    let (base, offset) = rule.caller_sp;
    entry.extend([DW_CFA_def_cfa_sf.0, base.0]);
    entry.extend(sleb128(offset));
    for &(Reg(column), saved) in rule.saved.iter().chain([&(return_column, rule.return_address)]) {
        match saved {
            Saved::FromCallerSp(offset) => {
                entry.extend([DW_CFA_offset_extended_sf.0, column]);
                entry.extend(sleb128(offset.into()));
            }
            Saved::At(Location::Register(holder)) => entry.extend([DW_CFA_register.0, column, holder.0]),
            Saved::At(Location::Memory { base, offset }) => {
                let offset = sleb128(offset.into());
                entry.extend([DW_CFA_expression.0, column, 1 + offset.len() as u8, DW_OP_breg0.0 + base.0]);
                entry.extend(offset);
            }
        }
    }
}

fn sleb128(mut value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !(-64..64).contains(&value) {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8 & 0x7f);
    bytes
}
