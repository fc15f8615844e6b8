//! 32-bit ARM.

pub(crate) mod registers;
