//! Ways into a function that its own code does not show.

/// A place besides its start at which control enters a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SideEntry {
    pub address: u64,
    pub arrival: Arrival,
}

/// How control gets to a side entry. A record there that follows no call describes the frame as it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// As at the function's start.
    Called,
    /// In place of a return to this address, as when a suspended frame is resumed. A record there is its own.
    AfterCall(u64),
    /// From an unknown place in the function, with anything in the registers and the frame. sp and
    /// the frame pointer are this far from the caller's sp. Unless it `has_record`, one at its address is
    /// that of the call before it.
    InFrame { sp: i32, fp: Option<i32>, has_record: bool },
}
