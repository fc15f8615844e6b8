//! Runs guest code: the machine, the heap, the stack's frames and the runtimes.
//!
//! It judges nothing. A check takes part in a run as a [`Monitor`].

mod guest;
mod heap;
pub mod machine;
mod monitor;
pub mod runtime;
pub mod show;
mod stack;
mod violation;

pub use guest::{Guest, Halt, Observer};
pub use heap::{Heap, Object, Value, stride};
pub use monitor::Monitor;
pub use stack::{Frame, Place, Walk};
pub use violation::{Cause, Violation};
