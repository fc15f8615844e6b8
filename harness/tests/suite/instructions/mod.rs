//! Single instructions on random inputs: their effects against Unicorn, and the machine against other executors.

mod effects;
mod executors;
mod float;
mod forms;
mod interpreter;
mod programs;
mod runner;
mod state;
mod unicorn;
mod verdicts;

use crate::support::setting;

/// If the long form of these tests is asked for, how many times the inputs and encodings it has.
fn rounds() -> Option<usize> {
    setting("JITRIG_FUZZ_ROUNDS").map(|rounds| rounds as usize)
}

fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(setting("JITRIG_FUZZ_SEED").unwrap_or(1))
}
