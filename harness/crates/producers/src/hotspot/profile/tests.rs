use proptest::collection::vec;
use proptest::prelude::*;
use rstest::rstest;

use super::*;
use crate::testing::{assert_refuses_truncations, seeded};

const A: u64 = 0x100;
const B: u64 = 0x200;
const C: u64 = 0x300;
const STRING: u64 = 0x400;

/// `f(long, Object, Object, Object)` on receivers B, C and A in rotation, as seen in a real VM.
fn observed(word: u64) -> CallProfile {
    let mut profile = CallProfile::new(Layout::new(word), 5, &[3, 4], true);
    for call in 0..944 {
        profile.see_receiver(Some([B, C, A][call % 3]));
        profile.arguments[0].seen.see(Some(STRING));
        profile.arguments[1].seen.see(Some([A, B][call % 2]));
        (profile.returned.as_mut().unwrap()).see([Some(STRING), None][call % 2]);
    }
    profile
}

#[rstest]
fn the_observed_call_has_the_observed_cells(#[values(4, 8)] word: u64) {
    let cells = [0x0005_000b, 314, B, 315, C, 315, 5, 3, STRING, 4, A | 2, STRING | 1];
    let mut bytes = Vec::new();
    cells.iter().for_each(|&cell| push_uint(&mut bytes, cell, word as usize));
    assert_eq!(observed(word).encode(), bytes);

    let layout = Layout::new(word);
    let offsets = [
        layout.count(),
        layout.row_class(1),
        layout.row_count(0),
        layout.argument_type(1),
        layout.return_type(2),
    ];
    assert_eq!(offsets.map(|at| cells[at / layout.cell]), [314, C, 315, A | 2, STRING | 1]);
}

#[test]
fn the_text_is_the_agents() {
    let name = |class| ["P$A", "P$B", "P$C", "java/lang/String"][class as usize / 0x100 - 1].into();
    assert_eq!(
        observed(8).agent_text(name),
        "bci: 5 VirtualCallData \tcount(314) entries(2)\n\
         \tInstanceKlass for P$B(315)\n\
         \tInstanceKlass for P$C(315)\n\
         \targument types\t0: stack(3) InstanceKlass for java/lang/String\n\
         \t1: stack(4) unknown\n\
         \treturn type\tInstanceKlass for java/lang/String (null seen)\n"
    );
    let mut unseen = CallProfile::new(Layout::new(4), 0, &[], true);
    (unseen.state, unseen.count) = (0x21, 4_294_966_824);
    assert_eq!(
        unseen.agent_text(name),
        "bci: 0 VirtualCallData \ttrap(2) flags(1) count(-472) entries(0)\n\treturn type\tnone\n"
    );
}

#[rstest]
#[case(&[], false, 48)]
#[case(&[], true, 64)]
#[case(&[1], false, 72)]
#[case(&[3, 4], true, 96)]
fn records_have_the_vms_sizes(#[case] slots: &[u64], #[case] returns: bool, #[case] size: usize) {
    let profile = CallProfile::new(Layout::new(8), 0, slots, returns);
    assert_eq!(profile.encode().len(), size);
}

#[rstest]
#[case(0, None, 1)]
#[case(1, Some(A), A | 1)]
#[case(A | 1, Some(A), A | 1)]
#[case(A, Some(B), A | 2)]
#[case(2, Some(B), 2)]
#[case(A | 2, None, A | 3)]
fn a_type_cell_only_gains_bits(#[case] before: u64, #[case] seen: Option<u64>, #[case] after: u64) {
    let mut cell = TypeCell(before);
    cell.see(seen);
    assert_eq!(cell, TypeCell(after));
}

#[test]
fn rows_are_searched_past_an_empty_one_and_counts_saturate() {
    let mut profile = CallProfile::new(Layout::new(4), 0, &[], false);
    let full = Row { class: A, count: u32::MAX.into() };
    profile.rows[1] = full;
    profile.see_receiver(Some(A));
    profile.see_receiver(None);
    assert_eq!((profile.count, profile.rows), (1, vec![Row::default(), full]));
}

#[rstest]
#[case(0, 10, "tag 10")]
#[case(48, 0, "empty")]
fn a_wrong_byte_is_named(#[case] at: usize, #[case] byte: u8, #[case] cause: &str) {
    let mut bytes = observed(8).encode();
    bytes[at] = byte;
    let error = CallProfile::decode(&bytes, Layout::new(8)).unwrap_err();
    assert!(error.offset == at && error.cause.contains(cause), "{error}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn records_round_trip(
        (wide, rows, bci, returns) in (any::<bool>(), 0..4usize, any::<u16>(), any::<bool>()),
        slots in vec(1..255u64, 0..4),
        classes in vec(proptest::option::of((1..5u64).prop_map(|n| n * 4)), 0..12),
    ) {
        let layout = Layout { cell: if wide { 8 } else { 4 }, rows };
        let mut profile = CallProfile::new(layout, bci, &slots, returns);
        for &class in &classes {
            profile.see_receiver(class);
            profile.arguments.iter_mut().for_each(|argument| argument.seen.see(class));
        }
        let in_rows: u64 = profile.rows.iter().map(|row| row.count).sum();
        prop_assert_eq!(profile.count + in_rows, classes.len() as u64);
        let bytes = profile.encode();
        prop_assert_eq!(CallProfile::decode(&bytes, layout), Ok(profile));
        assert_refuses_truncations(&bytes, |cut| CallProfile::decode(cut, layout));
    }
}
