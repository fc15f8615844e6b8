//! The instruction sets and their names.

use std::fmt;
use std::str::FromStr;

use crate::Abi;

/// An instruction set. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
#[non_exhaustive]
pub enum Isa {
    /// 32-bit ARM: A32, and Thumb-2 at odd addresses.
    Arm,
    /// 64-bit ARM.
    Arm64,
    /// x86-64.
    X86_64,
}

/// A name that is no instruction set of ours.
#[derive(Debug, thiserror::Error)]
#[error("unknown ISA `{0}`; the ISAs are arm, arm64 and x86-64")]
pub struct UnknownIsa(String);

impl Isa {
    /// Every instruction set, in the order that reports use.
    pub const ALL: &[Isa] = &[Isa::Arm, Isa::Arm64, Isa::X86_64];

    /// The name that reports and case files use.
    pub fn name(self) -> &'static str {
        self.target().names[0]
    }

    /// Bytes in a pointer.
    #[inline]
    pub fn word(self) -> u64 {
        self.abi().word
    }

    /// The registers and the platform's C convention.
    #[doc(hidden)]
    #[inline]
    pub fn abi(self) -> &'static Abi {
        self.target().abi
    }
}

impl FromStr for Isa {
    type Err = UnknownIsa;

    fn from_str(name: &str) -> Result<Self, UnknownIsa> {
        let lower = name.trim().to_ascii_lowercase();
        let found = Isa::ALL.iter().find(|isa| isa.target().names.contains(&lower.as_str()));
        found.copied().ok_or_else(|| UnknownIsa(name.to_owned()))
    }
}

impl TryFrom<String> for Isa {
    type Error = UnknownIsa;

    fn try_from(name: String) -> Result<Self, UnknownIsa> {
        name.parse()
    }
}

impl From<Isa> for &'static str {
    fn from(isa: Isa) -> Self {
        isa.name()
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
