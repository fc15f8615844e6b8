//! What jitrig's layers share: code under test, what its maps claim, and what is found.

pub mod barrier;
pub mod bytes;
pub mod code;
pub mod document;
pub mod dwarf_lines;
pub mod error;
pub mod facts;
pub mod finding;
pub mod image;
pub mod input;
pub mod listing;
pub mod number;
pub mod reference;
pub mod safepoints;
pub mod show;
pub mod signature;
pub mod source;
pub mod stack_map;
pub mod text;
pub mod typing;
