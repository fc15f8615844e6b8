//! Replays a failing run to find the visit, the location and the use that are to blame.

pub(crate) mod describe;
pub(crate) mod diagnose;
pub(crate) mod plan;
pub(crate) mod suspects;
pub(crate) mod uses;
