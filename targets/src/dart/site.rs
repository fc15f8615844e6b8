//! What matching finds.

use std::ops::Range;

use super::PoolForm;
use crate::Reg;

/// A load of one pool slot, or of two neighbours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolLoad {
    /// Its addresses.
    pub range: Range<u64>,
    /// What it loads into.
    pub register: Reg,
    /// The slot.
    pub index: u32,
    /// What ARM64's `ldp` loads the next slot into.
    pub second: Option<Reg>,
    /// How it reaches the slot.
    pub form: PoolForm,
}

impl PoolLoad {
    /// The slots that it loads.
    pub fn pool_indices(&self) -> Vec<u32> {
        let next = self.second.map(|_| self.index.saturating_add(1));
        std::iter::once(self.index).chain(next).collect()
    }
}

/// A load of an Array from the pool, and an increment of one of its elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EdgeCounter {
    /// Its addresses.
    pub range: Range<u64>,
    /// The slot that holds the Array.
    pub index: u32,
    /// The offset of the count from the Array's tagged pointer.
    pub offset: i64,
    /// Bytes in the count.
    pub width: u8,
    /// Whether the count stops at the largest Smi.
    pub saturates: bool,
    /// The slot from which x86-64 loads the largest Smi.
    pub max_smi_index: Option<u32>,
}

/// An IC, static or switchable call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its addresses, up to the return address.
    pub range: Range<u64>,
    /// The slot of its target.
    pub target: u32,
    /// The slot of its ICData or descriptor, if the site loads one.
    pub data: Option<u32>,
    /// Whether the target is loaded before the data.
    pub target_first: bool,
}

/// A sequence found in raw code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Site {
    /// A load that is part of no counter and no call.
    PoolLoad(PoolLoad),
    EdgeCounter(EdgeCounter),
    Call(Call),
}

impl Site {
    /// The name that reports use.
    pub fn kind(&self) -> &'static str {
        match self {
            Site::PoolLoad(_) => "pool-load",
            Site::EdgeCounter(_) => "edge-counter",
            Site::Call(_) => "call",
        }
    }

    /// Its addresses.
    pub fn range(&self) -> &Range<u64> {
        match self {
            Site::PoolLoad(load) => &load.range,
            Site::EdgeCounter(counter) => &counter.range,
            Site::Call(call) => &call.range,
        }
    }

    /// Every slot that it loads, in order.
    pub fn pool_indices(&self) -> Vec<u32> {
        let slots = match self {
            Site::PoolLoad(load) => return load.pool_indices(),
            Site::EdgeCounter(counter) => [Some(counter.index), counter.max_smi_index],
            Site::Call(call) if call.target_first => [Some(call.target), call.data],
            Site::Call(call) => [call.data, Some(call.target)],
        };
        slots.into_iter().flatten().collect()
    }
}
