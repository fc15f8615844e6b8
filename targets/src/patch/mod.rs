//! Changing code: plans, branches, and what the architectures allow under a running thread.

pub mod branch;
pub mod plan;
pub mod rules;
