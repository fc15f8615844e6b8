//! Turns objects, assembly and hex into images. It names no compiler, and reads no maps.

pub mod asm;
mod container;
pub mod hex;
mod linker;

pub use container::{Container, Inputs, Object, ObjectFile, holds_machine_code};
pub use linker::{Linked, LinkedFile, Options, Table, complete_unwinding, link};
