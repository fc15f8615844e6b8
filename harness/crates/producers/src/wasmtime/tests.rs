use jitrig_link::ObjectFile;

use super::tables::{Record, handlers, records, version};
use crate::opened::Allowance;
use crate::testing::assert_refuses_truncations;

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn read(section: &[u8]) -> Result<Vec<Record>, String> {
    let file = ObjectFile { name: String::new(), bytes: section.to_vec() };
    records(section, &mut Allowance::for_file(&file)).map_err(|error| error.to_string())
}

#[test]
fn a_bit_is_four_bytes_of_the_frame() {
    let section = words(&[2, 0x10, 0x24, 4, 0, 160, 2, 0b101, 0b1, 16, 0]);
    let expected = [
        Record { offset: 0x10, frame_size: 16, slots: vec![] },
        Record { offset: 0x24, frame_size: 160, slots: vec![0, 8, 128] },
    ];
    assert_eq!(read(&section).unwrap(), expected);
    assert!((0..section.len()).all(|size| read(&section[..size]).is_err()));
}

#[test]
fn a_bitmap_that_is_shared_cannot_ask_for_any_amount_of_memory() {
    let section = words(&[&[2000][..], &[0; 4000], &[16, 2000], &[u32::MAX; 2000]].concat());
    assert!(read(&section).unwrap_err().contains("unpack to far more"));
}

#[test]
fn the_version_is_the_major_one() {
    assert_eq!(version(b"\0\x0636.0.0\x03x86"), Ok(36));
    assert_refuses_truncations(b"\0\x0251", version);
}

#[test]
fn a_call_has_the_handlers_up_to_its_end() {
    let section = words(&[2, 3, 0x10, 0x20, 0, 0, 2, 3, 0, 0, 0, 0, 0, 0, 0x50, 0x60, 0x70]);
    assert_eq!(handlers(&section), Some(vec![(0x10, 0x50), (0x10, 0x60), (0x20, 0x70)]));
    assert_eq!(handlers(&section[4..]), None);
}
