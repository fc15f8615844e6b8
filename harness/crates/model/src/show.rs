//! Names for places in an image, and the disassembly that goes with a finding.

use jitrig_targets::{CodeAddress, Instruction, ItState, decode, disassemble};

use crate::finding::{CodePlace, ListingLine};
use crate::image::{Image, Symbol};
use crate::stack_map::{Location, interrupted};

/// Gives up to so many bytes of code at an address. A run may have changed the image's.
pub type Code<'a> = &'a dyn Fn(u64, u64) -> &'a [u8];

/// Instructions shown before a marked one, and the longest gap between two that is shown whole.
const CONTEXT: usize = 3;

fn place_in(image: &Image, function: &Symbol, address: u64, instruction: u64) -> CodePlace {
    let source = image.source_line(instruction).map(|line| line.to_string());
    let module = image.module_at(function.address).filter(|module| module.name.ends_with(')'));
    let member = module.map(|module| module.name.to_string());
    CodePlace { member, ..CodePlace::new(function.name.clone(), address - function.address, source) }
}

/// The place of the instruction at `address`.
pub fn code_place(image: &Image, address: u64) -> Option<CodePlace> {
    Some(place_in(image, image.symbols.function_at(address)?, address, address))
}

/// The place of a return address, with the source line of its call; or of an interrupt.
pub fn return_place(image: &Image, address: u64) -> Option<CodePlace> {
    if let Some(pc) = interrupted(address) {
        return code_place(image, pc);
    }
    Some(place_in(image, image.symbols.function_returning_to(address)?, address, address.wrapping_sub(1)))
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

/// The function's instructions up to the one at `last`.
pub fn instructions_up_to(image: &Image, code: Code, function: &Symbol, last: u64) -> Vec<Instruction> {
    // Far into a huge function, start nearer. Decoding falls into step within a few instructions.
    let start = function.address.max(last.saturating_sub(1 << 14) & !3);
    let bytes = code(start, last + 16 - start);
    disassemble(image.isa, bytes, function.entry().at(start))
        .take_while(|instruction| instruction.address <= last)
        .collect()
}

/// The instruction's text, with a name in place of a direct target.
pub fn instruction(image: &Image, instruction: &Instruction) -> String {
    instruction.text_naming(|target| image.symbols.describe(target))
}

/// The marked instructions in the order given, each with its note and what leads up to it.
pub fn listing(image: &Image, bytes: Code, marks: &[(u64, &str)]) -> Vec<ListingLine> {
    let mut lines: Vec<ListingLine> = Vec::new();
    let (mut shown_to, mut marked) = (None, None);
    for &(address, note) in marks {
        let address = CodeAddress::new(image.isa, address).address();
        let Some(function) = image.symbols.function_at(address) else {
            continue;
        };
        if marked.replace(address) == Some(address)
            && let Some(line) = lines.last_mut()
        {
            line.note = format!("{}; {note}", line.note);
            continue;
        }
        let mut code = instructions_up_to(image, bytes, function, address);
        if code.last().is_none_or(|last| last.address != address) {
            let at = function.entry().at(address);
            code = decode(image.isa, bytes(address, 16), at, &mut ItState::default()).into_iter().collect();
        }
        let joins = code
            .iter()
            .rev()
            .take(2 * CONTEXT + 1)
            .position(|instruction| Some(instruction.address) == shown_to);
        if joins.is_none() && !lines.is_empty() {
            lines.push(ListingLine { instruction: "...".into(), ..ListingLine::default() });
        }
        for one in &code[code.len().saturating_sub(joins.unwrap_or(CONTEXT) + 1)..] {
            lines.push(ListingLine {
                place: format!("{}+{:#x}", function.name, one.address - function.address),
                instruction: instruction(image, one),
                note: if one.address == address { note.to_owned() } else { String::new() },
                source: image.source_line(one.address).map(|line| line.to_string()),
            });
            shown_to = Some(one.end());
        }
    }
    lines
}
