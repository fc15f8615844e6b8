//! Runs guest code: the machine, the heap, the stack's frames and the runtimes.
//!
//! It judges nothing. A check takes part in a run as a [`Monitor`].

mod cell;
mod coverage;
mod exclusive;
mod guest;
mod heap;
mod import;
pub mod machine;
mod map_fault;
mod monitor;
pub mod runtime;
pub mod show;
mod signals;
mod spoil;
mod stack;
mod unloaded;

pub use cell::{Cell, Form};
pub use guest::{Guest, Halt, Observer};
pub use heap::{Heap, Object, WordKind, stride};
pub use map_fault::{Cause, MapFault, MissingBarrier};
pub use monitor::{Barrier, Monitor};
pub use signals::Parked;
pub use spoil::Spoiler;
pub use stack::{Frame, Storage, Walk};
pub use unloaded::{undefined_variable, unloaded};
