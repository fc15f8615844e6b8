//! Names for places and values, and the disassembly that goes with a finding.

use jitrig_model::finding::{CodePlace, Finding, Kind, ListingLine};
use jitrig_model::image::{Image, Symbol};
use jitrig_model::stack_map::Location;
use jitrig_targets::{Abi, Flow, Instruction, Reg, disassemble};

use crate::guest::Guest;

/// Instructions shown before a marked one, and the longest gap between two that is shown whole.
const CONTEXT: usize = 3;

fn place_in(image: &Image, function: &Symbol, address: u64, instruction: u64) -> CodePlace {
    let source = image.source_line(instruction).map(|line| line.to_string());
    CodePlace::new(function.name.clone(), address - function.address, source)
}

/// The place of the instruction at `address`.
pub fn code_place(image: &Image, address: u64) -> Option<CodePlace> {
    Some(place_in(image, image.symbols.function_at(address)?, address, address))
}

/// The place of a return address, with the source line of its call.
pub fn return_place(image: &Image, address: u64) -> Option<CodePlace> {
    Some(place_in(image, image.symbols.function_returning_to(address)?, address, address.wrapping_sub(1)))
}

/// `symbol+N` for an address in the image's data.
pub fn data_place(image: &Image, address: u64) -> String {
    let near =
        |symbol: &&Symbol| symbol.address <= address && address - symbol.address < symbol.size.max(1 << 16);
    match image.symbols.iter().filter(near).max_by_key(|symbol| symbol.address) {
        Some(symbol) if symbol.address == address => symbol.name.clone(),
        Some(symbol) => format!("{}+{}", symbol.name, address - symbol.address),
        None => format!("{address:#x}"),
    }
}

pub fn register(abi: &Abi, reg: Reg) -> String {
    Location::Register(reg).text(abi)
}

/// Slots are `sp+N`, whichever register the image's frames hang from.
pub fn location(image: &Image, location: Location) -> String {
    let abi = image.isa.abi();
    match location {
        Location::Memory { base, offset } if base == image.convention.sp => {
            Location::Memory { base: abi.sp, offset }
        }
        other => other,
    }
    .text(abi)
}

/// What a word is, in words that do not depend on where the heap is.
pub fn word(guest: &Guest, word: u64) -> String {
    let signed = guest.image.isa.abi().signed(word);
    if let Some((object, offset)) = guest.heap.object_and_offset(word) {
        return if offset == 0 {
            format!("object {}", object.id)
        } else {
            format!("object {}{offset:+}", object.id)
        };
    }
    if word == guest.machine.memory().stack_fill() {
        "nothing yet".into()
    } else if guest.heap.is_heap_like(word) {
        "a stale address".into()
    } else if let Some(reg) = guest.register_filled_with(word) {
        format!("the harness's {}", register(guest.image.isa.abi(), reg))
    } else if guest.image.symbols.function_at(word).is_some() {
        guest.image.symbols.describe(word)
    } else if word == jitrig_model::image::layout::HOST_RETURN {
        "the return address into the harness".into()
    } else if signed.unsigned_abs() < 1 << 24 {
        signed.to_string()
    } else {
        format!("{word:#x}")
    }
}

/// The function's instructions up to the one at `last`, as they are now.
fn instructions_up_to(guest: &Guest, function: &Symbol, last: u64) -> Vec<Instruction> {
    let image = &guest.image;
    // Far into a huge function, start nearer. Decoding falls into step within a few instructions.
    let start = function.address.max(last.saturating_sub(1 << 14) & !3);
    let bytes = guest.machine.memory().bytes_up_to(start, last + 16 - start);
    disassemble(image.isa, bytes, function.entry().at(start))
        .take_while(|instruction| instruction.address <= last)
        .collect()
}

fn ending_at(guest: &Guest, end: u64) -> Option<Instruction> {
    let end = end & !guest.image.isa.abi().mode_bit;
    let function = guest.image.symbols.function_at(end.checked_sub(1)?)?;
    instructions_up_to(guest, function, end - 1).pop().filter(|instruction| instruction.end() == end)
}

/// The address of the instruction that ends at `end`.
pub fn instruction_ending_at(guest: &Guest, end: u64) -> Option<u64> {
    ending_at(guest, end).map(|instruction| instruction.address)
}

/// Whether a call returns to `address`.
pub fn follows_call(guest: &Guest, address: u64) -> bool {
    ending_at(guest, address).is_some_and(|instruction| matches!(instruction.flow, Flow::Call(_)))
}

/// The instruction's text, with a name in place of a direct target.
pub fn instruction(image: &Image, instruction: &Instruction) -> String {
    instruction.text_naming(|target| image.symbols.describe(target))
}

/// The marked instructions in the order given, each with its note and what leads up to it.
pub fn listing(guest: &Guest, marks: &[(u64, &str)]) -> Vec<ListingLine> {
    let image = &guest.image;
    let mut lines: Vec<ListingLine> = Vec::new();
    let mut shown_to = None;
    for &(address, note) in marks {
        let address = address & !image.isa.abi().mode_bit;
        let Some(function) = image.symbols.function_at(address) else {
            continue;
        };
        let mut code = instructions_up_to(guest, function, address);
        if code.last().is_none_or(|last| last.address != address) {
            code = guest.machine.instruction_at(address).into_iter().collect();
        }
        let joins = code
            .iter()
            .rev()
            .take(2 * CONTEXT + 1)
            .position(|instruction| Some(instruction.address) == shown_to);
        if joins.is_none() && !lines.is_empty() {
            lines.push(ListingLine { place: String::new(), instruction: "...".into(), note: String::new() });
        }
        for one in &code[code.len().saturating_sub(joins.unwrap_or(CONTEXT) + 1)..] {
            lines.push(ListingLine {
                place: format!("{}+{:#x}", function.name, one.address - function.address),
                instruction: instruction(image, one),
                note: if one.address == address { note.to_owned() } else { String::new() },
            });
            shown_to = Some(one.end());
        }
    }
    lines
}

/// A finding at the instruction at `pc`, with its disassembly.
pub fn finding_at(guest: &Guest, kind: Kind, pc: u64, message: String) -> Finding {
    let place = code_place(&guest.image, pc & !guest.image.isa.abi().mode_bit);
    Finding::new(kind, message).at(place).with_listing(listing(guest, &[(pc, "here")]))
}

/// The finding for a function, at or before `pc`, that returns with `register` changed.
pub fn clobbered_register(guest: &Guest, pc: u64, register: String) -> Finding {
    let function = guest
        .image
        .symbols
        .function_at(pc)
        .map_or("a function".into(), |function| format!("`{}`", function.name));
    let finding =
        finding_at(guest, Kind::ClobberedRegister, pc, format!("{function} returns with {register} changed"));
    finding
        .with_help(format!("restore {register} on every path to a return"))
        .with_location(Some(register.clone()))
}
