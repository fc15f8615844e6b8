//! Frame tables, as OCaml 4 writes them and as LLVM does for `gc "ocaml"`.
//!
//! A table is a count and that many descriptors, each at a word boundary. LLVM's count is 16 bits, and
//! only the padding after it makes it a word, where the table itself is aligned.

use jitrig_model::bytes::{Decoded, Malformed, Reader};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_model::stack_map::{FrameRule, Location, StackMap};
use jitrig_targets::{CodeAddress, Isa};

use crate::ocaml::names::prefix_of;
use crate::ocaml::registers::OcamlAbi;

const HAS_DEBUG_INFO: u16 = 1;
const HAS_ALLOCATIONS: u16 = 2;
/// The frame size that marks where C called OCaml.
const CALLBACK: u16 = 0xffff;

/// One call site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Descriptor {
    /// Without the Thumb bit.
    pub return_address: u64,
    /// The return address is the top word.
    pub frame_size: u16,
    pub roots: Vec<Location>,
    /// Why a root is left out of those, if one is.
    pub flaw: Option<Malformed>,
    /// At a call of the collector, the words in each block to allocate, headers included.
    pub allocations: Option<Vec<u16>>,
}

impl Descriptor {
    /// Whether it only marks where C called OCaml, and so is no map.
    pub fn is_callback(&self) -> bool {
        self.frame_size == CALLBACK
    }

    pub fn safepoint(&self, isa: Isa) -> StackMap {
        StackMap {
            address: self.return_address,
            frame: Some(FrameRule::fixed(isa, self.frame_size.into())),
            roots: self.roots.clone(),
            ..StackMap::default()
        }
    }
}

/// Each module's prefix, with the symbol of its table.
pub(crate) fn tables(image: &Image) -> impl Iterator<Item = (&str, &Symbol)> {
    image.symbols.iter().filter_map(|symbol| {
        let module = prefix_of(&symbol.name, "frametable")?;
        (symbol.kind != SymbolKind::Import).then_some((module, symbol))
    })
}

/// The descriptors of every frame table in a relocated image.
pub(crate) fn descriptors(image: &Image) -> Result<Vec<Descriptor>> {
    let mut all = Vec::new();
    for (_, table) in tables(image) {
        let Some(bytes) = image.bytes_from(table.address) else {
            bail!("{}: it lies outside the file's data", table.name);
        };
        all.extend(decode(bytes, table.address, image.isa).at(&table.name)?);
    }
    Ok(all)
}

/// Reads the table at the start of `bytes`, which lie at `address`.
pub(crate) fn decode(bytes: &[u8], address: u64, isa: Isa) -> Decoded<Vec<Descriptor>> {
    let mut reader = Reader::new(bytes);
    let count_size = if address.is_multiple_of(isa.word()) { isa.word() as usize } else { 2 };
    let count = reader.uint(count_size, "the count of descriptors")?;
    reader.repeat(count, |reader| descriptor(reader, address, isa))
}

fn descriptor(reader: &mut Reader, table: u64, isa: Isa) -> Decoded<Descriptor> {
    let word = isa.word() as usize;
    align(reader, table, isa.word())?;
    let return_address = CodeAddress::new(isa, reader.uint(word, "a return address")?).address();
    let size_and_flags = reader.u16("a frame size")?;
    let frame_size = size_and_flags & !(HAS_DEBUG_INFO | HAS_ALLOCATIONS);
    let count = reader.u16("a count of roots")?;
    let (mut roots, mut flaw) = (Vec::new(), None);
    for _ in 0..count {
        match root(reader.offset(), reader.u16("a root")?, isa, frame_size) {
            Ok(root) => roots.push(root),
            Err(malformed) => flaw = flaw.or(Some(malformed)),
        }
    }
    if size_and_flags == CALLBACK {
        return Ok(Descriptor { return_address, frame_size: CALLBACK, roots, flaw, allocations: None });
    }
    let mut allocations = None;
    if size_and_flags & HAS_ALLOCATIONS != 0 {
        let count = reader.u8("a count of allocations")?;
        let sizes = reader.bytes(count.into(), "a list of allocation sizes")?;
        // The smallest block, stored as 0, is a header and one field.
        allocations = Some(sizes.iter().map(|&size| u16::from(size) + 2).collect());
    }
    if size_and_flags & HAS_DEBUG_INFO != 0 {
        align(reader, table, 4)?;
        reader.bytes(4 * allocations.as_ref().map_or(1, Vec::len), "debug information")?;
    }
    Ok(Descriptor { return_address, frame_size, roots, flaw, allocations })
}

fn align(reader: &mut Reader, table: u64, alignment: u64) -> Decoded<()> {
    let address = table + reader.offset() as u64;
    reader.bytes((address.next_multiple_of(alignment) - address) as usize, "padding").map(drop)
}

fn root(start: usize, entry: u16, isa: Isa, frame_size: u16) -> Decoded<Location> {
    if entry & 1 == 0 {
        // LLVM lets a negative offset wrap. Outside the frame, that is the likelier reading.
        let offset = if entry < frame_size { entry.into() } else { (entry as i16).into() };
        let base = isa.abi().sp;
        return Ok(Location::Memory { base, offset });
    }
    match OcamlAbi::of(isa).numbered.get(usize::from(entry >> 1)) {
        Some(&register) => Ok(Location::Register(register)),
        None => Err(Malformed::at(start, format_args!("OCaml has no register {} on {isa}", entry >> 1))),
    }
}

#[cfg(test)]
mod tests {
    use jitrig_model::bytes::push_uint;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;
    use crate::testing::{assert_refuses_truncations, hex, seeded};

    fn encode(descriptors: &[Descriptor], isa: Isa, debug_info: bool) -> Vec<u8> {
        let word = isa.word() as usize;
        let mut out = Vec::new();
        push_uint(&mut out, descriptors.len() as u64, word);
        for descriptor in descriptors {
            let allocations = descriptor.allocations.as_ref();
            let flags = u16::from(debug_info) | allocations.map_or(0, |_| HAS_ALLOCATIONS);
            out.resize(out.len().next_multiple_of(word), 0);
            push_uint(&mut out, descriptor.return_address, word);
            push_uint(&mut out, descriptor.frame_size | flags, 2);
            push_uint(&mut out, descriptor.roots.len() as u64, 2);
            for root in &descriptor.roots {
                let number = |reg| OcamlAbi::of(isa).numbered.iter().position(|r| r == reg).unwrap();
                let entry = match root {
                    Location::Register(reg) => number(reg) as u16 * 2 + 1,
                    Location::Memory { offset, .. } => *offset as u16,
                };
                push_uint(&mut out, entry, 2);
            }
            if let Some(sizes) = allocations {
                out.push(sizes.len() as u8);
                out.extend(sizes.iter().map(|size| (size - 2) as u8));
            }
            if debug_info {
                out.resize(out.len().next_multiple_of(4) + 4 * allocations.map_or(1, Vec::len), 0);
            }
        }
        out
    }

    #[rstest]
    #[case(Isa::Arm, "01000000 01100000", ["r12", "sp+8", "sp-4"])]
    #[case(Isa::Arm64, "0100000000000000 0010000000000000", ["x8", "sp+8", "sp-4"])]
    #[case(Isa::X86_64, "0100000000000000 0010000000000000", ["r12", "sp+8", "sp-4"])]
    fn odd_entries_are_registers(#[case] isa: Isa, #[case] start: &str, #[case] roots: [&str; 3]) {
        let bytes = hex(&format!("{start} 1200 0300 1100 0800 fcff 02 01 00"));
        let expected = Descriptor {
            return_address: 0x1000,
            frame_size: 16,
            roots: roots.map(|root| Location::parse(isa, root).unwrap()).into(),
            flaw: None,
            allocations: Some(vec![3, 2]),
        };
        assert_eq!(decode(&bytes, 0, isa), Ok(vec![expected]));
    }

    #[test]
    fn an_unknown_register_is_a_flaw() {
        let error =
            decode(&hex("01000000 00100000 0800 0100 1300"), 0, Isa::Arm).unwrap().remove(0).flaw.unwrap();
        assert_eq!(error.to_string(), "at byte 0xc: OCaml has no register 9 on arm");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn tables_round_trip(
            isa in prop::sample::select(Isa::ALL),
            debug_info in any::<bool>(),
            parts in vec(
                (0..0x3000u16, vec(0..18u8, 0..5), proptest::option::of(vec(2..258u16, 0..4))),
                0..5,
            ),
        ) {
            let root = |n: &u8| match OcamlAbi::of(isa).numbered.get(usize::from(*n)) {
                Some(&register) if n & 1 == 0 => Location::Register(register),
                _ => Location::Memory { base: isa.abi().sp, offset: i32::from(*n) * 8 },
            };
            let descriptors: Vec<_> = parts
                .into_iter()
                .map(|(n, roots, allocations)| Descriptor {
                    return_address: u64::from(n) * 6,
                    frame_size: n * 4,
                    roots: roots.iter().map(root).collect(),
                    flaw: None,
                    allocations,
                })
                .collect();
            let bytes = encode(&descriptors, isa, debug_info);
            prop_assert_eq!(decode(&bytes, 0, isa), Ok(descriptors));
            assert_refuses_truncations(&bytes, |cut| decode(cut, 0, isa));
        }
    }
}
