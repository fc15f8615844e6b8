//! The data that OCaml's runtime and start-up code would define.

use jitrig_model::bytes::push_uint;
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind};

use super::call::IDLE_YOUNG;
use super::values::{Header, int, padded, tag};

/// In the order that gives each its id.
const EXCEPTIONS: [&str; 12] = [
    "Out_of_memory",
    "Sys_error",
    "Failure",
    "Invalid_argument",
    "End_of_file",
    "Division_by_zero",
    "Not_found",
    "Match_failure",
    "Stack_overflow",
    "Sys_blocked_io",
    "Assert_failure",
    "Undefined_recursive_module",
];
const DOMAIN_STATE: &str = "jitrig_caml_state";
const ATOMS: &str = "jitrig_caml_atoms";
const DOMAIN_STATE_BYTES: usize = 1024;

/// The kinds of boxed integer. A custom block starts with the address of its kind's operations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Boxed {
    Int32,
    Int64,
    Native,
}

impl Boxed {
    pub const ALL: [Boxed; 3] = [Boxed::Int32, Boxed::Int64, Boxed::Native];

    fn operations(self) -> &'static str {
        ["caml_int32_ops", "caml_int64_ops", "caml_nativeint_ops"][self as usize]
    }
}

pub(super) struct Statics {
    pub word: u64,
    pub domain_state: u64,
    /// The empty block with tag 0. Those with other tags follow, a word apart.
    pub atoms: u64,
    operations: [u64; 3],
    exceptions: [u64; EXCEPTIONS.len()],
}

/// Adds the data to an image that nothing is linked into yet.
pub(super) fn define(image: &mut Image) {
    let (start, word) = (image.free_address(), image.isa.word());
    let mut bytes = Vec::new();
    let mut label = |bytes: &Vec<u8>, name: &str| {
        let address = start + bytes.len() as u64;
        image.symbols.add(Symbol { name: name.to_owned(), address, size: word, kind: SymbolKind::Data });
    };
    let push = |bytes: &mut Vec<u8>, value: u64| push_uint(bytes, value, word as usize);

    // Its first field is the allocation limit. Code may reload the pointer from the second.
    label(&bytes, DOMAIN_STATE);
    bytes.extend([u64::MAX, IDLE_YOUNG].into_iter().flat_map(u64::to_le_bytes));
    bytes.resize(DOMAIN_STATE_BYTES, 0);
    for (name, halves) in [("caml_negf_mask", [1 << 63, 0]), ("caml_absf_mask", [u64::MAX >> 1, u64::MAX])] {
        label(&bytes, name);
        bytes.extend(halves.into_iter().flat_map(u64::to_le_bytes));
    }
    for tag in 0..=u8::MAX {
        push(&mut bytes, Header::new(0, tag).0);
        if tag == 0 {
            label(&bytes, ATOMS);
        }
    }
    for kind in Boxed::ALL {
        label(&bytes, kind.operations());
        push(&mut bytes, 0);
    }
    for (name, id) in EXCEPTIONS.into_iter().zip(1..) {
        let text = padded(name.as_bytes(), word);
        push(&mut bytes, Header::new(text.len() as u64 / word, tag::STRING).0);
        let string = start + bytes.len() as u64;
        bytes.extend(text);
        push(&mut bytes, Header::new(2, tag::OBJECT).0);
        label(&bytes, &format!("caml_exn_{name}"));
        push(&mut bytes, string);
        push(&mut bytes, int(-id));
    }
    image.segments.push(Segment::new(start, bytes, Access::DATA));
}

impl Statics {
    /// A definition in the program itself comes after ours, and is the one that its code uses.
    pub fn find(image: &Image) -> Self {
        let address = |name: &str| {
            let last = image.symbols.iter().filter(|symbol| symbol.name == name).last();
            last.expect("it was defined before the link").address
        };
        Statics {
            word: image.isa.word(),
            domain_state: address(DOMAIN_STATE),
            atoms: address(ATOMS),
            operations: Boxed::ALL.map(|kind| address(kind.operations())),
            exceptions: EXCEPTIONS.map(|name| address(&format!("caml_exn_{name}"))),
        }
    }

    pub fn operations(&self, kind: Boxed) -> u64 {
        self.operations[kind as usize]
    }

    pub fn exception(&self, name: &str) -> u64 {
        let index = EXCEPTIONS.iter().position(|known| *known == name);
        self.exceptions[index.expect("a predefined exception")]
    }
}
