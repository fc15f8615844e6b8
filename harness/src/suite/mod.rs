//! Many cases: finding them and running them.

pub(crate) mod discover;
pub(crate) mod objects;
