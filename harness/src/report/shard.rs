//! One part of a suite that is split over machines.

use std::fmt;
use std::str::FromStr;

use jitrig_model::error::{Error, Result, bail};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    /// From 1.
    pub index: u64,
    pub count: u64,
}

impl Shard {
    /// Whether the run with this hash belongs here.
    pub fn holds(self, hash: u64) -> bool {
        hash % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/');
        match numbers.map(|(index, count)| (index.trim().parse(), count.trim().parse())) {
            Some((Ok(index @ 1..), Ok(count))) if index <= count => Ok(Shard { index, count }),
            _ => bail!("it must be K/N, with K from 1 to N"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// What a shard's report says of the suite that it is part of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShardOfSuite {
    #[serde(flatten)]
    pub shard: Shard,
    #[serde(flatten)]
    pub suite: Fingerprint,
    /// How many cases have a selected run in any shard.
    pub cases: u64,
    /// Remarks that hold only if every shard makes them, such as that a waiver is unused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// A hash of the cases and flags, which all shards of one suite share on any host.
    pub suite: String,
    /// A hash of the objects that the cases name, of which each shard may build its own.
    pub build: Option<String>,
}

/// FNV-1a with its high bits folded in. Unlike the standard hashers, it never changes.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix);
    let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ hash >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similar_names_spread_evenly() {
        let mut sizes = [0; 8];
        for case in 0..8000 {
            sizes[(stable_hash(format!("case-{case}.toml").as_bytes()) % 8) as usize] += 1;
        }
        assert!(sizes.iter().all(|size| (900..1100).contains(size)), "{sizes:?}");
    }

    #[rstest::rstest]
    fn a_shard_outside_its_suite_is_refused(#[values("0/2", "3/2", "1/0", "1", "-1/2")] text: &str) {
        assert!(text.parse::<Shard>().is_err());
    }
}
