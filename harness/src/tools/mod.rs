//! What is built on cases and suites: replays, seeded faults, random programs and listings.

pub(crate) mod debug;
pub(crate) mod fuzz;
pub(crate) mod listing;
pub(crate) mod mutate;
pub(crate) mod replay;
pub(crate) mod shrink;
pub(crate) mod trace;
