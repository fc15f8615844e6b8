//! Tells the blocks that may end in a call or a return from the rest, which cost the call watch nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_targets::{CodeAddress, Effect, Flow, RegSet};

use super::engine::{MAX_BLOCK_BYTES, State, trap_at};
use super::registers::{Mask, mask_of};

/// How a block ends. The first four fit in two bits, and the engine remembers them with the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// In nothing that bears on the calls in progress. That includes a direct call of an import.
    Plain,
    Call,
    Return,
    /// In an indirect jump, or one to where there is no code.
    Jump,
    /// In a direct jump that has not been taken yet. It is a call if it leaves a return address.
    Untried,
    /// In a call that is the last instruction of its function.
    LastCall,
}

impl Exit {
    pub const REMEMBERED: [Exit; 4] = [Exit::Plain, Exit::Call, Exit::Return, Exit::Jump];
}

/// A block that is running, and whose way out must be followed.
#[derive(Clone, Copy)]
pub(super) struct Leaving {
    pub start: u64,
    pub end: u64,
    pub exit: Exit,
}

/// What a block may change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Writes {
    pub registers: Mask,
    /// But for the return address that a direct call of an import pushes.
    pub memory: bool,
}

impl Writes {
    pub const ANY: Writes = Writes { registers: Mask::MAX, memory: true };
}

struct Block {
    exit: Exit,
    last_instruction: u64,
    writes: Writes,
}

/// By each block's start and end.
#[derive(Default)]
pub(super) struct Exits(BTreeMap<(u64, u64), Block>);

impl Exits {
    pub fn last_instruction(&self, block: Leaving) -> u64 {
        self.0.get(&(block.start, block.end)).map_or(block.start, |known| known.last_instruction)
    }

    pub fn learn(&mut self, block: Leaving, exit: Exit) {
        self.0.entry((block.start, block.end)).and_modify(|known| known.exit = exit);
    }

    /// Forgets the blocks that hold these bytes, and gives their starts.
    pub fn forget(&mut self, code: Range<u64>) -> impl Iterator<Item = u64> {
        let nearby = (code.start.saturating_sub(MAX_BLOCK_BYTES), 0)..(code.end, 0);
        self.0.extract_if(nearby, move |&(_, end), _| end > code.start).map(|((start, _), _)| start)
    }
}

/// The exit of a block, and what it may write. It is decoded once, which also
/// notes its lanes and patch areas. `mode` is 1 for Thumb.
pub(super) fn of_block(state: &mut State, block: Range<u64>, mode: u64) -> (Exit, Writes) {
    if let Some(known) = state.exits.0.get(&(block.start, block.end)) {
        return (known.exit, known.writes);
    }
    let abi = state.isa.abi();
    let bytes = state.memory.bytes_up_to(block.start, block.end - block.start);
    let (mut flow, mut at, mut returns) = (Flow::Next, block.start, false);
    let (mut writes, mut stores) = (RegSet::EMPTY, false);
    for instruction in
        jitrig_targets::disassemble(state.isa, bytes, CodeAddress::with_mode(block.start, mode != 0))
    {
        let is_opaque = instruction.is_unknown() || instruction.flow == Flow::Undefined;
        writes = writes | if is_opaque { abi.lanes | abi.registers() } else { instruction.writes() };
        let is_store = |effect: &Effect| {
            matches!(effect, Effect::Store { .. } | Effect::Block { .. } | Effect::Cache(..))
        };
        stores |= is_opaque || instruction.effects().iter().any(is_store);
        state.passed_records.look_at(&instruction);
        (flow, at, returns) = (instruction.flow, instruction.address, instruction.returns());
    }
    state.written_lanes = state.written_lanes | writes;
    let target = flow.target().map(|target| target.address());
    let is_import = target.is_some_and(|target| trap_at(state, target).is_some());
    let is_code = |address| state.memory.image_access(address).is_some_and(|access| access.execute);
    let exit = match flow {
        Flow::Call(_) if state.function_ends.contains(&block.end) => Exit::LastCall,
        _ if is_import => Exit::Plain,
        Flow::Call(_) => Exit::Call,
        _ if returns => Exit::Return,
        Flow::Jump(None) | Flow::ConditionalJump(None) => Exit::Jump,
        _ if !is_code(target.unwrap_or(block.end)) => Exit::Jump,
        Flow::Jump(_) => Exit::Untried,
        _ => Exit::Plain,
    };
    // The effects of a call or a return leave out what it does with the return address.
    let linkage = match flow {
        Flow::Call(_) => abi.link.unwrap_or(abi.sp).into(),
        _ if returns => abi.sp.into(),
        _ => RegSet::EMPTY,
    };
    let pushes = matches!(flow, Flow::Call(_)) && abi.link.is_none() && !is_import;
    let writes = Writes { registers: mask_of(writes | linkage), memory: stores || pushes };
    state.exits.0.insert((block.start, block.end), Block { exit, last_instruction: at, writes });
    (exit, writes)
}
