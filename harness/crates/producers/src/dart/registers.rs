//! How Dart's code for x86-64 uses the registers.

use jitrig_targets::Reg;

const RAX: Reg = Reg(0);
const RCX: Reg = Reg(2);
const RDX: Reg = Reg(1);
const RBX: Reg = Reg(3);
const RSI: Reg = Reg(4);
const RDI: Reg = Reg(5);

pub const THREAD: Reg = Reg(14);
pub const POOL: Reg = Reg(15);
/// No call keeps it. Of a function's own jumps, only that through a table goes by this.
pub const SCRATCH: Reg = Reg(11);

/// Where the stub that searches a type test's cache leaves its answer.
pub const CACHED_ANSWER: Reg = Reg(8);

/// Those of functions, then those that only stubs take.
pub const ARGUMENTS: [Reg; 8] = [RDI, RSI, RDX, RBX, Reg(8), Reg(9), RAX, RCX];
/// A type test also gives back the type and its arguments, which it has kept up to date.
pub const RESULTS: [Reg; 4] = [RAX, RDX, RCX, RBX];

/// What a shared stub pushes for its caller, whose map describes the words. The last pushed is first.
pub const SHARED: [Reg; 11] = [RAX, RCX, RDX, RBX, RSI, RDI, Reg(8), Reg(9), Reg(10), Reg(12), Reg(13)];
/// The words that it takes in all, with the return address: without the vector registers, and with them.
pub const SHARED_WORDS: [usize; 2] = [SHARED.len() + 1, SHARED.len() + 1 + 32];
