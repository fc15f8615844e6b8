//! Where images go in the guest's address space. The same on every ISA.

pub const PAGE: u64 = 4096;

/// Where relocatable code starts: low enough for every small code model.
pub const IMAGE_START: u64 = 0x1000_0000;
/// No segment ends above this; the stack and the heap lie beyond it.
pub const IMAGE_END: u64 = 0x6000_0000;
/// The most memory that all segments together may take.
pub const MAX_IMAGE_BYTES: u64 = 320 << 20;

/// Imports lie just below the code, within reach of its direct calls. The harness traps them.
pub const IMPORT_START: u64 = IMAGE_START - 0x4_0000;
pub const IMPORT_STRIDE: u64 = 16;
pub const MAX_IMPORTS: usize = 16_000;
/// The return address of a function that the harness calls.
pub const HOST_RETURN: u64 = import_address(MAX_IMPORTS);

pub const fn import_address(index: usize) -> u64 {
    IMPORT_START + index as u64 * IMPORT_STRIDE
}
