//! What the codecs' tests share.

use jitrig_model::bytes::Decoded;
use proptest::test_runner::{Config, RngSeed};

pub(crate) fn hex(text: &str) -> Vec<u8> {
    hex::decode(text.split_whitespace().collect::<String>()).unwrap()
}

pub(crate) fn seeded() -> Config {
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Every proper prefix of `bytes` is refused, at an offset inside that prefix.
pub(crate) fn assert_refuses_truncations<T>(bytes: &[u8], decode: impl Fn(&[u8]) -> Decoded<T>) {
    for size in 0..bytes.len() {
        match decode(&bytes[..size]) {
            Ok(_) => panic!("the first {size} of {} bytes were accepted", bytes.len()),
            Err(error) => assert!(error.offset <= size, "cut to {size} bytes: {error}"),
        }
    }
}
