//! What one program is about.
//!
//! Each program leaves most features out, so that it is small and the rest meet each other often.

use fastrand::Rng;

use super::generate::Type;

/// The typed lists, with the size of an element.
const TYPED_LISTS: [(&str, u32); 12] = [
    ("Int8List", 1),
    ("Uint8List", 1),
    ("Uint8ClampedList", 1),
    ("Int16List", 2),
    ("Uint16List", 2),
    ("Int32List", 4),
    ("Uint32List", 4),
    ("Float32List", 4),
    ("Float64List", 8),
    ("Float32x4List", 16),
    ("ExternalUint8List", 1),
    ("ExternalUint8ClampedList", 1),
];

pub(super) struct Features {
    /// The types of variables, each as often as it is likely.
    pub types: Vec<Type>,
    pub classes: u32,
    pub typed_lists: Vec<(&'static str, u32)>,
    /// Whether integers stray to the ends of the Smi range and past them.
    pub large_integers: bool,
    /// Whether the program patches its own code.
    pub patches: bool,
    /// Whether a callee changes a global that its waiting callers took for a constant.
    pub upsets: bool,
    pub rounds: u32,
    /// Variables that are live across the hot function's calls.
    pub crowd: u32,
    /// Variables that come before those in its frame.
    pub padding: u32,
    /// Fields that come before those in use.
    pub fields: u32,
}

impl Features {
    pub fn choose(rng: &mut Rng) -> Self {
        // Up to four classes make a call polymorphic, and more make it megamorphic.
        let classes = pick(rng, &[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 4, 5, 6]);
        let typed_lists = pick(rng, &[0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 5]);
        let mut types = vec![Type::Int, Type::Int];
        let optional = [
            (classes > 0, &[Type::Object; 3][..]),
            (classes > 0 && rng.u32(..4) == 0, &[Type::List; 2]),
            (typed_lists > 0, &[Type::Bytes; 3]),
            (rng.u32(..3) == 0, &[Type::Double, Type::Number]),
            (rng.u32(..4) == 0, &[Type::Bool]),
            (rng.u32(..3) == 0, &[Type::Any]),
        ];
        types.extend(optional.iter().filter(|row| row.0).flat_map(|row| row.1));
        Features {
            types,
            classes,
            typed_lists: (0..typed_lists).map(|_| pick(rng, &TYPED_LISTS)).collect(),
            large_integers: rng.bool(),
            patches: rng.u32(..16) == 0,
            upsets: rng.u32(..6) == 0,
            rounds: rng.u32(4..=6).max(classes + 1),
            crowd: if rng.u32(..6) == 0 { rng.u32(4..=14) } else { 0 },
            padding: words_near_a_limit(rng, &[(20, 7), (40, 8), (500, 12)]),
            fields: words_near_a_limit(rng, &[(40, 7), (80, 8), (1000, 12)]),
        }
    }

    pub fn has(&self, wanted: Type) -> bool {
        self.types.contains(&wanted)
    }
}

/// Usually 0. For each `(n, bits)`, one time in `n`, a few words short of an offset of that many
/// bits, so that what follows them lies on both sides of it.
pub(super) fn words_near_a_limit(rng: &mut Rng, limits: &[(u32, u32)]) -> u32 {
    match limits.iter().rfind(|(rarity, _)| rng.u32(..rarity) == 0) {
        Some((_, bits)) => (1 << bits) / pick(rng, &[4, 8]) - rng.u32(..12),
        None => 0,
    }
}

/// Draws a `u32`, so that a seed means the same on hosts of any word size.
pub(super) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize].clone()
}
