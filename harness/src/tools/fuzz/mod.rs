//! Random `program` cases that lean on what breaks compilers.

mod expressions;
mod features;
mod generate;
mod statements;

use fastrand::Rng;
use jitrig_model::document::FORMAT;
use serde_json::{Value, json};

use crate::report::shard::stable_hash;
use features::{pick, words_near_a_limit};

/// Programs take these in turn.
const MAP_FORMATS: [&str; 4] = ["dart", "art", "llvm", "jvm"];
/// How rarely a pool is padded up to an offset of so many bits. Large pools are slow to fill, and
/// since every function has one, any larger would pass the limit on the size of an image.
const POOL_LIMITS: [(u32, u32); 6] = [(12, 7), (10, 12), (60, 15), (120, 16), (400, 20), (1500, 21)];

/// The case for one program, which depends on nothing else.
pub(crate) fn case(seed: u64, number: u64) -> Value {
    let mut rng = Rng::with_seed(stable_hash(format!("{seed} {number}").as_bytes()));
    let mut jit = json!({
        "maps": MAP_FORMATS[(number % MAP_FORMATS.len() as u64) as usize],
        "optimise_after": pick(&mut rng, &[1, 2, 2, 2, 3, 3, 5]),
    });
    if let padding @ 1.. = words_near_a_limit(&mut rng, &POOL_LIMITS) {
        jit["pool_padding"] = padding.into();
    }
    if rng.u32(..16) == 0 {
        jit["counters"] = "wrapping".into();
    }
    if rng.u32(..250) == 0 {
        jit["deopt"] = "each".into();
    }
    json!({ "format": FORMAT, "program": generate::program(&mut rng), "jit": jit })
}

#[cfg(test)]
mod tests;
