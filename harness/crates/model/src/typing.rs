//! What a compiler says of its values' types, in code that has raw pointers as well as references.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::stack_map::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declared {
    Reference,
    /// A number or a raw pointer.
    Primitive,
    /// It may well be a raw pointer, so that only a map shows it to be a reference.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// Memory counts from the caller's sp.
    pub parameters: Vec<(Location, Declared)>,
    /// Whether no other location is passed a reference.
    pub is_whole: bool,
    pub returns_reference: bool,
}

/// How a value is used counts as evidence only where the value is made, and only if it is not declared.
/// No sum that is narrower than a word is a reference.
#[derive(Clone, Debug, Default)]
pub struct Typing {
    /// By function.
    pub signatures: FxHashMap<u64, Signature>,
    /// By instruction, what it loads, what its callee returns, or the constant that it completes.
    pub results: FxHashMap<u64, Declared>,
    /// The callees whose first argument is an object.
    pub methods: FxHashSet<u64>,
    /// An access at a lower offset is no sign of an object.
    pub first_field: i64,
}
