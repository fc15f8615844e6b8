//! Names for a guest's values, and findings about its code as it is now.

use jitrig_model::finding::{Finding, Kind, ListingLine};
use jitrig_model::image::{Image, Symbol};
use jitrig_model::show;
pub use jitrig_model::show::{code_place, instruction, location, return_place};
use jitrig_model::stack_map::Location;
use jitrig_targets::{Abi, CodeAddress, Flow, Instruction, Reg};

use crate::guest::Guest;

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

/// The number in the low bytes of a word.
pub fn low_bytes(word: u64, bytes: u64, is_signed: bool) -> String {
    let spare = 64 - 8 * bytes;
    if is_signed {
        ((word << spare) as i64 >> spare).to_string()
    } else {
        (word << spare >> spare).to_string()
    }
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
    let is_half = guest.heap.tagging.compression.is_some() && word <= u32::MAX.into();
    if let Some(object) = guest.heap.object(guest.heap.widen(word)).filter(|_| is_half) {
        format!("object {}, compressed", object.id)
    } else if let Some(object) = guest.heap.with_low_half(word).filter(|_| is_half) {
        format!("half of object {}'s uncompressed address", object.id)
    } else if word == guest.machine.memory().stack_fill() {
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

fn ending_at(guest: &Guest, end: u64) -> Option<Instruction> {
    let end = CodeAddress::new(guest.image.isa, end).address();
    let function = guest.image.symbols.function_at(end.checked_sub(1)?)?;
    show::instructions_up_to(
        &guest.image,
        &|at, size| guest.machine.memory().bytes_up_to(at, size),
        function,
        end - 1,
    )
    .pop()
    .filter(|instruction| instruction.end() == end)
}

/// The address of the instruction that ends at `end`.
pub fn instruction_ending_at(guest: &Guest, end: u64) -> Option<u64> {
    ending_at(guest, end).map(|instruction| instruction.address)
}

/// Whether a call returns to `address`.
pub fn follows_call(guest: &Guest, address: u64) -> bool {
    ending_at(guest, address).is_some_and(|instruction| matches!(instruction.flow, Flow::Call(_)))
}

/// The marked instructions as they are now, each with its note and what leads up to it.
pub fn listing(guest: &Guest, marks: &[(u64, &str)]) -> Vec<ListingLine> {
    show::listing(&guest.image, &|at, size| guest.machine.memory().bytes_up_to(at, size), marks)
}

/// A finding at the instruction at `pc`, with its disassembly.
pub fn finding_at(guest: &Guest, kind: Kind, pc: u64, message: String) -> Finding {
    let place = code_place(&guest.image, CodeAddress::new(guest.image.isa, pc).address());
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
