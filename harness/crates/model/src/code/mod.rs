//! What can be worked out about a function from its code alone.

pub mod frames;
