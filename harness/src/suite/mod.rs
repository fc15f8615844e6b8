//! Many cases: finding them and running them.

pub(crate) mod bless;
pub(crate) mod cases;
pub(crate) mod discover;
pub(crate) mod heap;
mod packed;
pub(crate) mod pool;
pub(crate) mod save;
pub(crate) mod shell;
pub(crate) mod verifying;
pub(crate) mod waivers;
