//! The byte examples are javac's.

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use rstest::rstest;

use super::Type::{
    Double, Float, Integer as Int, Long, Null, Object, Top, Uninitialized as New, UninitializedThis as This,
};
use super::*;
use crate::testing::{assert_refuses_truncations, hex, seeded};

fn at(offset: u16, locals: &[Type], stack: &[Type]) -> Frame {
    Frame { offset, locals: locals.to_vec(), stack: stack.to_vec() }
}

#[rstest]
#[case("0001 07", [at(7, &[Int], &[])])]
#[case("0002 00 09", [at(0, &[Int], &[]), at(10, &[Int], &[])])]
#[case("0002 08 40 01", [at(8, &[Int], &[]), at(9, &[Int], &[Int])])]
#[case("0002 08 40 03", [at(8, &[Int], &[]), at(9, &[Int], &[Double])])]
#[case("0002 08 40 05", [at(8, &[Int], &[]), at(9, &[Int], &[Null])])]
#[case("0002 fd 0004 04 01 fa 000f", [at(4, &[Int, Long, Int], &[]), at(20, &[Int, Long], &[])])]
#[case("0002 fc 0002 04 fa 000d", [at(2, &[Int, Long], &[]), at(16, &[Int], &[])])]
#[case("0001 fe 0009 00 00 01", [at(9, &[Int, Top, Top, Int], &[])])]
#[case("0001 ff 0010 0005 01 01 02 04 03 0000", [at(16, &[Int, Int, Float, Long, Double], &[])])]
#[case("0001 44 07 000f", [at(4, &[Int], &[Object(15)])])]
#[case("0001 3f", [at(63, &[Int], &[])])]
#[case("0001 fb 0040", [at(64, &[Int], &[])])]
#[case("0001 f7 0040 07 000f", [at(64, &[Int], &[Object(15)])])]
#[case(
    "0002 ff 000c 0001 01 0002 08 0000 08 0000 ff 0000 0001 01 0003 08 0000 08 0000 01",
    [at(12, &[Int], &[New(0), New(0)]), at(13, &[Int], &[New(0), New(0), Int])]
)]
fn frames_after_one_int_have_javacs_bytes(#[case] text: &str, #[case] frames: impl AsRef<[Frame]>) {
    assert_eq!(encode(frames.as_ref(), &[Int]), hex(text));
    assert_eq!(decode(&hex(text), &[Int]).unwrap(), frames.as_ref());
}

#[test]
fn a_constructor_starts_with_this_uninitialized() {
    let bytes = hex("0002 49 06 ff 0000 0002 06 01 0002 06 01");
    let locals = [This, Int];
    let frames = [at(9, &locals, &[This]), at(10, &locals, &[This, Int])];
    assert_eq!(encode(&frames, &locals), bytes);
    assert_eq!(decode(&bytes, &locals).unwrap(), frames);
}

#[test]
fn a_trailing_top_counts_for_the_next_append() {
    let frames = decode(&hex("0003 fd 0002 00 01 fa 000a fc 0008 01"), &[Int]).unwrap();
    assert_eq!(frames[2].locals, [Int, Top, Int]);
}

#[test]
fn longs_and_doubles_take_two_slots() {
    let slots: Vec<_> = by_slot(&[Long, Int, Double, Null]).collect();
    assert_eq!(slots, [(0, Long), (2, Int), (3, Double), (5, Null)]);
}

#[rstest]
#[case("0001 80", 2, "128 is reserved")]
#[case("0001 f6 0000", 2, "246 is reserved")]
#[case("0001 40 09", 3, "9 is no type's tag")]
#[case("0001 f9 0005", 2, "offset 5 chops 2 of 1")]
#[case("0002 fb ffff 00", 5, "offset 65536 is past")]
#[case("0001 00 00", 3, "1 byte left over")]
fn a_malformed_table_is_refused(#[case] text: &str, #[case] at: usize, #[case] cause: &str) {
    let error = decode(&hex(text), &[Int]).unwrap_err();
    assert!(error.offset == at && error.cause.contains(cause), "{error}");
}

#[test]
fn a_small_table_cannot_expand_without_limit() {
    let bytes = [&[0xff, 0xff][..], &[0; 0xffff]].concat();
    let error = decode(&bytes, &[Int; 0xffff]).unwrap_err();
    assert!(error.cause.contains("limit"), "{error}");
}

fn types(most: usize) -> impl Strategy<Value = Vec<Type>> {
    let plain = prop::sample::select(&[Top, Int, Float, Double, Long, Null, This][..]);
    let one = prop_oneof![
        7 => plain,
        1 => any::<u16>().prop_map(Object),
        1 => any::<u16>().prop_map(New),
    ];
    vec(one, 0..=most)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn tables_round_trip(
        initial in types(4),
        offsets in btree_set(0..600u16, 0..12),
        changes in vec((0..5usize, types(4), types(2), any::<bool>()), 12),
    ) {
        let mut locals = initial.clone();
        let mut frames = Vec::new();
        for (offset, (chopped, added, stack, unchanged)) in offsets.into_iter().zip(changes) {
            if !unchanged {
                locals.truncate(locals.len().saturating_sub(chopped));
                locals.extend(added);
            }
            frames.push(at(offset, without_trailing_tops(&locals), &stack));
        }
        let bytes = encode(&frames, &initial);
        prop_assert_eq!(decode(&bytes, &initial), Ok(frames));
        assert_refuses_truncations(&bytes, |cut| decode(cut, &initial));
    }
}
