//! Mistakes that the compilers make on request, to show that the checks catch them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// A map omits a root.
    DropRoot,
    /// A map lists a spill slot that holds no live reference.
    AddRoot,
    /// A derived pointer is paired with another root.
    SwapBase,
    /// A map is recorded for the wrong return address.
    ShiftPc,
    /// A frame is described as a word larger than it is.
    FrameSize,
    /// An inlined frame has the next invoke type.
    InvokeType,
    /// An inlined frame has the next bytecode pc.
    InlinePc,
    /// Inline info gives a constant in place of a variable's location.
    InlineValue,
    /// A typed frame gives a slot another type.
    SlotType,
    /// An edge counter uses the pool slot of the one before it.
    PoolIndex,
    /// An edge counter wraps.
    WrapCounter,
    /// A call's ICData starts with a count of 1.
    CacheCount,
    /// A call does not record its receiver's class.
    SkipProfile,
    /// A recognised method's source differs from what the optimiser knows.
    Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: FaultKind,
    /// Only in the code of the function with this full name.
    pub function: Option<String>,
    /// Only at this one of the chances, from 0, in the order of compilation.
    pub nth: Option<u64>,
}

/// Decides, at each chance to make a mistake, whether to.
#[derive(Debug, Default)]
pub struct Seeder {
    fault: Option<Fault>,
    chances: BTreeMap<FaultKind, u64>,
    matches: u64,
    pub seeded: u64,
    /// The return address of the first faulty map, or the counter that a faulty load passes over.
    pub seeded_at: Option<u64>,
}

impl Seeder {
    pub fn new(fault: Option<Fault>) -> Self {
        Seeder { fault, ..Seeder::default() }
    }

    pub fn strikes(&mut self, kind: FaultKind, function: &str) -> bool {
        *self.chances.entry(kind).or_default() += 1;
        let Some(fault) = self.fault.as_ref().filter(|fault| fault.kind == kind) else {
            return false;
        };
        if fault.function.as_ref().is_some_and(|only| only != function) {
            return false;
        }
        let strikes = fault.nth.is_none_or(|nth| nth == self.matches);
        self.matches += 1;
        self.seeded += u64::from(strikes);
        strikes
    }

    /// Names the place of the chances since the last call.
    pub fn was_at(&mut self, address: u64) {
        self.seeded_at = self.seeded_at.or((self.seeded > 0).then_some(address));
    }

    /// How many chances there have been for each kind.
    pub fn chances(&self) -> &BTreeMap<FaultKind, u64> {
        &self.chances
    }
}
