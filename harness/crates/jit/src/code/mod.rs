//! Compiled functions, and what both compilers need to make one.

mod assembler;
mod builder;
mod maps;

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_producers::{art, jvm};
use jitrig_targets::Reg;

use crate::bytecode::{ClassId, FunctionId, Pc};
pub(crate) use assembler::{Assembler, condition, is_inline_on_smis, last_argument};
pub(crate) use builder::{Builder, Compiler};
pub(crate) use maps::{FrameMap, Home, dex_registers, frame_rule};

/// Why code calls out at some return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The runtime does the operation at the pc. Its operands are on top of the stack.
    Operation,
    /// The call at the pc, with its callee if the optimiser has chosen one.
    Call(Option<FunctionId>),
    /// The runtime gives an empty box of this class.
    Allocate(ClassId),
    /// The runtime boxes the thread's raw word.
    BoxInteger { signed: bool },
    /// The runtime holds the frame against its typed frame.
    CheckTypes,
    /// A guard has failed. Nothing moves, so there is no stack map.
    Deoptimise,
}

/// What the runtime knows of a return address without reading any map.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Descriptor {
    pub purpose: Purpose,
    /// The innermost function, if others are inlined.
    pub function: FunctionId,
    pub pc: Pc,
    /// Words from sp to the first local, both included.
    pub words: usize,
}

#[derive(Default)]
pub(crate) struct Code {
    pub function: FunctionId,
    pub name: String,
    pub entry: u64,
    pub patch_point: u64,
    /// From the end of the frame's set-up to the patch buffer.
    pub body: Range<u64>,
    pub lazy_deopt_jump: u64,
    pub end: u64,
    /// What the pool register holds.
    pub pool: u64,
    /// What each slot in use is for.
    pub pool_notes: BTreeMap<u32, String>,
    /// The callee-saved registers in its first spill slots.
    pub saved: Vec<Reg>,
    pub descriptors: BTreeMap<u64, Descriptor>,
    /// Optimised code's frames at each return address, as read back from its CodeInfo.
    pub inline_info: Option<BTreeMap<u64, art::StackMap>>,
    /// In baseline code, where each operation starts.
    pub operations: Vec<u64>,
    /// In baseline code, where each edge counter ends.
    pub counters: Vec<u64>,
    /// As read back from the StackMapTable, with the first slot of each local.
    pub typed_frames: Option<(Vec<jvm::Frame>, Vec<usize>)>,
    /// The encoded tables, each with the name of its format.
    pub tables: Vec<(&'static str, Vec<u8>)>,
}

impl Code {
    /// The return address of the call at `pc` in baseline code.
    pub fn return_address(&self, pc: Pc) -> u64 {
        let mut after = self.descriptors.range(self.operations[pc] + 1..);
        let call = after.find(|(_, site)| matches!(site.purpose, Purpose::Call(_)));
        *call.expect("the operation is a call").0
    }
}
