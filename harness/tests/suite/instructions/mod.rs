//! Single instructions on random inputs: their effects against what Unicorn does.

mod effects;
mod forms;
mod interpreter;
mod state;
mod unicorn;
