//! The byte examples are what ART's own writer gives for the maps of its unit tests.

use jitrig_model::bytes::Decoded;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use rstest::rstest;

use super::DexLocation::{Constant, FpuRegister, Register, Stack};
use super::InvokeType::{Direct, Interface, Static, Virtual};
use super::*;
use crate::testing::{assert_refuses_truncations, hex, seeded};

const TWO_MAPS: &str = "45000000 9324 04000000 02000000 01000000  01 06feffffff 92 1b
    03 14 00 40 00 04  ff 08 01 80 02 ff  03 04 03 0e
    02 52000000 03000000 01 ffffffff  2a000000 02000000 00 ffffffff";

fn map(registers: &[Option<DexLocation>]) -> StackMap {
    StackMap { native_pc: 64, register_mask: 3, registers: registers.to_vec(), ..StackMap::default() }
}

fn live(locations: &[DexLocation]) -> Vec<Option<DexLocation>> {
    locations.iter().copied().map(Some).collect()
}

fn frame(
    (method_index, dex_pc, invoke_type): (u32, u32, InvokeType),
    registers: Vec<Option<DexLocation>>,
) -> InlineFrame {
    InlineFrame { method_index, dex_pc, invoke_type, registers }
}

/// Decodes with the register counts that `maps` have.
fn decode_like(maps: &[StackMap], bytes: &[u8]) -> Decoded<Vec<StackMap>> {
    let inlined = maps.iter().flat_map(|map| &map.inlined);
    let mut counts = inlined.map(|frame| frame.registers.len()).filter(|&n| n > 0);
    let outer = maps.first().map_or(0, |map| map.registers.len());
    decode(bytes, outer, |_, _| counts.next())
}

fn assert_bytes(maps: &[StackMap], text: &str) {
    let bytes = hex(text);
    assert_eq!(encode(maps).unwrap(), bytes);
    assert_eq!(decode_like(maps, &bytes).unwrap(), maps);
}

#[rstest]
#[case::two_live(&[Some(Stack(0)), Some(Constant(-2))],
    "1d000000 1024 02000000 01000000 00000000 01 06feffffff 03 40 00 03 02")]
#[case::one_dead(&[None, Some(Constant(-2))],
    "1b000000 1024 01000000 01000000 00000000 06feffffff 03 40 00 02")]
#[case::no_registers(&[], "15000000 1024 00000000 01000000 00000000 03 40 ff")]
fn one_map_has_arts_bytes(#[case] registers: &[Option<DexLocation>], #[case] text: &str) {
    assert_bytes(&[map(registers)], text);
}

#[test]
fn a_mask_of_all_ones_is_no_sentinel() {
    let first = StackMap {
        stack_mask: [2, 4].into(),
        inlined: vec![frame((82, 3, Direct), vec![]), frame((42, 2, Static), vec![])],
        ..map(&live(&[Stack(0), Constant(-2)]))
    };
    let second = StackMap {
        dex_pc: 1,
        native_pc: 128,
        register_mask: 0xff,
        stack_mask: [3].into(),
        ..map(&live(&[Register(18), FpuRegister(3)]))
    };
    assert_bytes(&[first, second], TWO_MAPS);
}

#[test]
fn equal_register_maps_are_shared() {
    assert_bytes(
        &[0, 0, 2].map(|number| map(&live(&[Register(number), Constant(-2)]))),
        "26000000 1024 03000000 03000000 00000000 02 06feffffff 12
         03 40 00  03 40 00  03 40 02  03 04  03 06",
    );
}

#[test]
fn offset_255_takes_two_bytes() {
    let mut first = vec![Some(Constant(0)); 1016];
    first.resize(1024, None);
    let maps = [map(&first), map(&[Some(Constant(1)); 1024])];
    let bytes = encode(&maps).unwrap();
    assert_eq!(bytes.len(), 539);
    assert_eq!(bytes[4..6], hex("2024"));
    assert_eq!(bytes[20..28], hex("03400000 0340ff00"));
    assert_eq!(decode_like(&maps, &bytes).unwrap(), maps);
}

#[test]
fn inlined_frames_have_arts_bytes() {
    let at = |dex_pc, native_pc, registers: Vec<_>, inlined| StackMap {
        dex_pc,
        native_pc,
        stack_mask: [2, 4].into(),
        inlined,
        ..map(&registers)
    };
    let first = vec![
        frame((42, 2, Static), live(&[Stack(8)])),
        frame((82, 3, Static), live(&[Stack(16), Constant(20), Register(15)])),
    ];
    let second = vec![
        frame((42, 2, Direct), live(&[Stack(12)])),
        frame((82, 3, Static), live(&[Stack(80), Constant(10), Register(5)])),
        frame((52, 5, Virtual), vec![]),
    ];
    let fourth = vec![
        frame((42, 2, Virtual), vec![]),
        frame((52, 5, Interface), live(&[Register(2)])),
        frame((52, 10, Static), vec![None, Some(Register(3))]),
    ];
    assert_bytes(
        &[
            at(0, 64, live(&[Stack(0), Constant(4)]), first),
            at(2, 22, live(&[Stack(56), Constant(0)]), second),
            at(4, 56, vec![None, Some(Constant(4))], vec![]),
            at(6, 78, live(&[Stack(56), Constant(0)]), fourth),
        ],
        "b7000000 9324 0e000000 04000000 01000000
         01 24 11 21 a4 7a 71 04 19 a1 54 2a 12 1a
         03 14 00 40 00 14  03 14 02 16 07 2f  03 14 04 38 0e ff  03 14 06 4e 07 57
         0310 0102 074305 0376 0108 07a90b 0201 010c 020d
         02 2a000000 02000000 00 02000000  52000000 03000000 00 04000000
         03 2a000000 02000000 01 09000000  52000000 03000000 00 0b000000
            34000000 05000000 02 ffffffff
         03 2a000000 02000000 02 ffffffff  34000000 05000000 04 10000000
            34000000 0a000000 00 12000000",
    );
}

#[rstest]
#[case(4, 0xd3, "no valid encoding")]
#[case(4, 0x92, "no valid encoding")]
#[case(18, 0x07, "7 is no kind of location")]
#[case(18, 0x00, "0 is no kind of location")]
#[case(30, 0x70, "offset 112 is past the end")]
#[case(42, 0x00, "no frames")]
#[case(51, 0x05, "5 is no invoke type")]
fn a_wrong_byte_is_named(#[case] at: usize, #[case] byte: u8, #[case] cause: &str) {
    let mut bytes = hex(TWO_MAPS);
    bytes[at] = byte;
    let error = decode(&bytes, 2, |_, _| None).unwrap_err();
    assert!(error.offset == at && error.cause.contains(cause), "{error}");
}

#[rstest]
#[case(Stack(6), "misaligned")]
#[case(Register(32), "register 32")]
fn what_the_format_cannot_say_is_refused(#[case] location: DexLocation, #[case] cause: &str) {
    let error = encode(&[map(&[Some(location)])]).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
}

/// Numbers of every width.
fn number() -> impl Strategy<Value = u32> {
    (any::<u32>(), 0..32).prop_map(|(value, shift)| value >> shift)
}

fn registers(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Option<DexLocation>>> {
    let location = prop_oneof![
        (-2..40).prop_map(|slot| Stack(slot * SLOT_BYTES)),
        (0..32u8).prop_map(Register),
        (0..32u8).prop_map(FpuRegister),
        (-2..40).prop_map(Constant),
    ];
    vec(proptest::option::of(location), count)
}

fn stack_maps() -> impl Strategy<Value = Vec<StackMap>> {
    (0..12usize).prop_flat_map(|outer| {
        let call = (number(), number(), prop::sample::select(&InvokeType::ALL[..]));
        let inlined = (call, registers(0..10)).prop_map(|(call, values)| frame(call, values));
        let parts = (
            (number(), number(), number()),
            btree_set(0..70u32, 0..4),
            registers(outer..outer + 1),
            vec(inlined, 0..4),
        );
        let map = parts.prop_map(|(numbers, stack_mask, registers, inlined)| StackMap {
            dex_pc: numbers.0,
            native_pc: numbers.1,
            register_mask: numbers.2,
            stack_mask,
            registers,
            inlined,
        });
        vec(map, 0..8)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn maps_round_trip(maps in stack_maps()) {
        let bytes = encode(&maps).unwrap();
        prop_assert_eq!(&decode_like(&maps, &bytes).unwrap(), &maps);
        assert_refuses_truncations(&bytes, |cut| decode_like(&maps, cut));
    }
}

#[test]
fn a_truncation_is_refused_even_if_the_size_agrees() {
    assert_refuses_truncations(&hex(TWO_MAPS), |cut| {
        let mut cut = cut.to_vec();
        let size = cut.len() as u8;
        cut.iter_mut().take(1).for_each(|low| *low = size);
        decode(&cut, 2, |_, _| None)
    });
}
