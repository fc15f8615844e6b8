//! Dart's stack maps: the 2013 bitmap, and `CompressedStackMaps` as the table of a function's maps.

use jitrig_model::bytes::{Decoded, Malformed, Reader, bit, pack_bits};

/// The low two bits of the header mark tables that are shared between functions.
pub(super) const SHARING_BITS: u32 = 2;

/// Which words of a frame are tagged at one safepoint. A tagged word may be a Smi.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stackmap {
    /// The return address, from the function's entry.
    pub pc_offset: u32,
    /// Slot 0 is the first local; later ones lie below it.
    pub spill_slots: Vec<bool>,
    /// Words that a slow path pushed, in that order: the last is at sp.
    pub saved_registers: Vec<bool>,
}

impl Stackmap {
    /// The tagged words, counted up from sp, of a frame with `words` from sp to its first local,
    /// both included. `None` if the map describes more words than that.
    ///
    /// Words between the two groups of bits are outgoing arguments, which are always tagged.
    pub fn tagged_words(&self, words: usize) -> Option<Vec<usize>> {
        let arguments = words.checked_sub(self.spill_slots.len() + self.saved_registers.len())?;
        let from_sp = (self.saved_registers.iter().rev())
            .chain(std::iter::repeat_n(&true, arguments))
            .chain(self.spill_slots.iter().rev());
        let tagged = from_sp.enumerate().filter(|(_, tagged)| **tagged);
        Some(tagged.map(|(word, _)| word).collect())
    }

    pub(super) fn read(pc_offset: u32, bitmap: &mut Reader) -> Decoded<Stackmap> {
        let spills = bitmap.uleb128("a count of spill slots")? as usize;
        let length = spills + bitmap.uleb128("a count of saved registers")? as usize;
        let bits = bitmap.bytes(length.div_ceil(8), "a bitmap")?;
        Ok(Stackmap {
            pc_offset,
            spill_slots: (0..spills).map(|k| bit(bits, k)).collect(),
            saved_registers: (spills..length).map(|k| bit(bits, k)).collect(),
        })
    }

    fn bits(&self) -> impl Iterator<Item = bool> {
        self.spill_slots.iter().chain(&self.saved_registers).copied()
    }
}

/// The bits as Dart prints them, bit 0 first.
impl std::fmt::Display for Stackmap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.bits().try_for_each(|bit| write!(f, "{}", u8::from(bit)))
    }
}

/// A self-contained table of the maps, in order of pc.
pub fn encode(maps: &[Stackmap]) -> Vec<u8> {
    let mut sorted: Vec<&Stackmap> = maps.iter().collect();
    sorted.sort_by_key(|map| map.pc_offset);
    let mut payload = Vec::new();
    let mut previous = 0;
    for map in sorted {
        push_uleb128(&mut payload, map.pc_offset - previous);
        push_uleb128(&mut payload, map.spill_slots.len() as u32);
        push_uleb128(&mut payload, map.saved_registers.len() as u32);
        payload.extend(pack_bits(map.bits()));
        previous = map.pc_offset;
    }
    let header = (payload.len() as u32) << SHARING_BITS;
    [&header.to_le_bytes()[..], &payload].concat()
}

/// Reads the self-contained table at the start of `bytes`.
pub fn decode(bytes: &[u8]) -> Decoded<Vec<Stackmap>> {
    let mut reader = Reader::new(bytes);
    let header = reader.u32("the header")?;
    if header.trailing_zeros() < SHARING_BITS {
        return Err(Malformed::at(0, "it is, or refers to, a global table"));
    }
    let mut payload = reader.part((header >> SHARING_BITS) as usize, "the payload")?;
    let mut maps = Vec::new();
    let mut pc_offset = 0u32;
    while !payload.is_empty() {
        pc_offset = (pc_offset.checked_add(payload.uleb128("a pc delta")?))
            .ok_or_else(|| payload.error("the pc offset exceeds 32 bits"))?;
        maps.push(Stackmap::read(pc_offset, &mut payload)?);
    }
    Ok(maps)
}

fn push_uleb128(out: &mut Vec<u8>, mut value: u32) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_refuses_truncations, hex, seeded};

    fn example() -> Stackmap {
        Stackmap { pc_offset: 0x56, spill_slots: vec![true, false, true], saved_registers: vec![true, true] }
    }

    #[test]
    fn the_documented_map_has_the_documented_bytes() {
        let bytes = hex("10000000 56 03 02 1d");
        assert_eq!(encode(&[example()]), bytes);
        assert_eq!(decode(&bytes), Ok(vec![example()]));
        assert_eq!(example().to_string(), "10111");
    }

    #[test]
    fn words_between_the_groups_are_tagged_arguments() {
        let map = Stackmap {
            pc_offset: 0,
            spill_slots: vec![true, false, false],
            saved_registers: vec![false, true],
        };
        assert_eq!(map.tagged_words(5), Some(vec![0, 4]));
        assert_eq!(map.tagged_words(7), Some(vec![0, 2, 3, 6]));
        assert_eq!(map.tagged_words(4), None);
    }

    #[rstest::rstest]
    #[case("01000000", 0, "global table")]
    #[case("0c000000 00 09 00", 7, "a bitmap is cut short")]
    #[case("14000000 ffffffff7f", 4, "exceeds 32 bits")]
    #[case("20000000 ffffffff0f 00 00 01", 12, "the pc offset exceeds")]
    fn a_malformed_table_is_refused(#[case] text: &str, #[case] at: usize, #[case] cause: &str) {
        let error = decode(&hex(text)).unwrap_err();
        assert!(error.offset == at && error.cause.contains(cause), "{error}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn tables_round_trip(
            parts in vec((any::<u32>(), vec(any::<bool>(), 0..200), vec(any::<bool>(), 0..20)), 0..5)
        ) {
            let mut maps: Vec<_> = parts
                .into_iter()
                .map(|(pc_offset, spill_slots, saved_registers)| {
                    Stackmap { pc_offset, spill_slots, saved_registers }
                })
                .collect();
            let bytes = encode(&maps);
            maps.sort_by_key(|map| map.pc_offset);
            prop_assert_eq!(decode(&bytes), Ok(maps));
            assert_refuses_truncations(&bytes, decode);
        }
    }
}
