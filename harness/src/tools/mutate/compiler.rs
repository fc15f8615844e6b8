//! The faults that only a program's own compiler can seed, since no image describes them.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_jit::faults::FaultKind;
use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_vm::show;
use serde_json::json;

use super::witness::Witness;
use super::{Evidence, Fault, Mutant, Verdict};
use crate::case::{Planned, Prepared, Settings};

const KINDS: [(Fault, FaultKind, &str); 3] = [
    (Fault::InvokeType, FaultKind::InvokeType, "change the invoke type of inlined frame"),
    (Fault::InlinePc, FaultKind::InlinePc, "shift the bytecode pc of inlined frame"),
    (Fault::PoolIndex, FaultKind::PoolIndex, "change the pool index of edge counter"),
];

/// The compiler's mistake at one of its chances to make it.
pub(super) struct Slip {
    pub fault: Fault,
    kind: FaultKind,
    words: &'static str,
    nth: u64,
}

pub(super) fn slips(chances: &BTreeMap<FaultKind, u64>) -> Vec<Slip> {
    let each = |(fault, kind, words)| {
        let count = chances.get(&kind).copied().unwrap_or(0);
        (0..count).map(move |nth| Slip { fault, kind, words, nth })
    };
    KINDS.into_iter().flat_map(each).collect()
}

impl Slip {
    pub fn prepared(&self, planned: &Planned, settings: &Settings) -> Result<Prepared> {
        let mut document = planned.document()?;
        document["jit"]["fault"] = json!({ "kind": self.kind, "nth": self.nth });
        planned.prepare_as(document, settings)
    }

    /// `address` is where the compiler says that it slipped.
    pub fn evidence(&self, witness: &Witness, address: Option<u64>) -> Option<BTreeSet<Evidence>> {
        let is_reached = match self.fault {
            Fault::PoolIndex => witness.stores_to(address?),
            _ => witness.suspends_at(address?),
        };
        (!is_reached).then(|| [Evidence::NeverReached].into())
    }

    pub fn reported(&self, image: &Image, address: Option<u64>, verdict: Verdict) -> Mutant {
        Mutant {
            fault: self.fault,
            place: address.and_then(|address| show::return_place(image, address)),
            change: format!("{} {}", self.words, self.nth),
            verdict,
            verify: None,
        }
    }
}
