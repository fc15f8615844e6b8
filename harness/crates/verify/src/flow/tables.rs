//! Where indirect jumps and calls lead: jump tables, and the thunks that linkers add.

use std::ops::Range;

use jitrig_targets::{CodeAddress, Flow, Instruction, ItState, Reg, decode};

use super::state::{self, Row, State, Value};
use crate::program::{FunctionId, Program, Target};

/// The most entries of a table with no bound.
const MAX_ENTRIES: u16 = u16::MAX;
/// How far from its jump a table that follows it can start.
const MAX_PADDING: u64 = 8;
/// The most instructions of a PLT entry or a veneer.
const LONGEST_THUNK: usize = 6;

pub struct Table {
    pub targets: Vec<CodeAddress>,
    /// The bytes that were read, if no bound said where they end.
    pub guessed: Option<Range<u64>>,
}

/// The places that a jump from `from` to `value` can reach. Only a table with a bound leads out of `code`.
pub fn resolve(program: &Program, value: Value, from: CodeAddress, code: &Range<u64>) -> Option<Table> {
    let (Value::Element(row) | Value::Entry { table: row, .. }) = value else {
        return None;
    };
    let place = |bits: u64| {
        let address = CodeAddress::new(program.image.isa, program.abi.truncate(bits)).address();
        Some(from.at(address))
            .filter(|_| code.contains(&address) || row.count.is_some() && program.image.is_code(address))
    };
    let start = CodeAddress::new(program.image.isa, row.start).address();
    let start = if matches!(value, Value::Element(_)) { start } else { row.start };
    let next_referenced = program.referenced_after(start);
    let is_inline = (from.address()..=from.address() + MAX_PADDING).contains(&start);
    let is_guessed = row.count.is_none() && !is_inline;
    let mut end = next_referenced.filter(|_| is_guessed).unwrap_or(u64::MAX);
    let (mut targets, mut address) = (Vec::new(), start);
    while targets.len() < usize::from(row.count.unwrap_or(MAX_ENTRIES)) && address < end {
        let (target, leads_to, size) = match value {
            Value::Entry { width, shift, plus, .. } => {
                let entry = state::read(program, address, width);
                let target = entry.and_then(|entry| place((entry << shift).wrapping_add(plus)));
                (target, target.map(CodeAddress::address), row.stride.max(width.bytes))
            }
            _ => {
                let branch = place(address).and_then(|at| branch_in_table(program, at, row));
                (place(address).filter(|_| branch.is_some()), branch, row.stride)
            }
        };
        // Zeros after a table of offsets would lead into the table.
        let is_data = |to: &CodeAddress| {
            matches!(value, Value::Entry { .. }) && (start..=address).contains(&to.address())
        };
        let Some(target) = target.filter(|to| !is_data(to)) else { break };
        // A table amid the code ends where the first of its targets starts.
        end = leads_to.filter(|&to| to > address && code.contains(&start)).map_or(end, |to| end.min(to));
        targets.push(target);
        address += u64::from(size);
    }
    targets.sort_unstable();
    targets.dedup();
    (!targets.is_empty()).then(|| Table { targets, guessed: is_guessed.then_some(start..address) })
}

/// Where an entry of a table that is made of branches leads.
fn branch_in_table(program: &Program, at: CodeAddress, row: Row) -> Option<u64> {
    let bytes = program.image.bytes_from(at.address())?;
    let entry = decode(program.image.isa, bytes, at, &mut ItState::default())?;
    match entry.flow {
        Flow::Jump(Some(to)) if entry.len <= usize::from(row.stride) => Some(to.address()),
        _ => row.count.map(|_| at.address()),
    }
}

/// The static addresses in all of a function's code. A table that only dead code uses ends another too.
pub fn referenced_anywhere(program: &Program, function: FunctionId) -> Vec<u64> {
    let (mut state, mut referenced) = (State::at_entry(program), Vec::new());
    for effect in
        program.image.instructions(program.functions[function]).iter().flat_map(Instruction::effects)
    {
        referenced.extend(state.referenced(program, effect));
        state.apply(program, effect, 0);
    }
    referenced
}

/// What a call of `at` ends up in.
pub fn callee(program: &Program, at: CodeAddress) -> Target {
    let target = program.target_at(at.address());
    if program.described(target).is_some() {
        return target;
    }
    thunk_target(program, at).map_or(target, |address| program.target_at(address))
}

/// A thunk jumps through a word that the linker filled, and leaves the arguments and sp alone.
fn thunk_target(program: &Program, mut at: CodeAddress) -> Option<u64> {
    let (isa, mut state) = (program.image.isa, State::at_entry(program));
    let entry_sp = state.sp;
    for _ in 0..LONGEST_THUNK {
        let instruction = decode(isa, program.image.bytes_from(at.address())?, at, &mut ItState::default())?;
        let written = instruction.writes();
        if instruction.condition.is_some() || program.abi.args.iter().any(|&reg| written.contains(reg)) {
            return None;
        }
        instruction.effects().iter().for_each(|effect| state.apply(program, effect, 0));
        match (instruction.flow, state.get(program, Reg::TARGET)) {
            _ if state.sp != entry_sp => return None,
            (Flow::Next, _) => at = at.offset(instruction.len as i64),
            (Flow::Jump(None), Value::Constant(to) | Value::Initial(to)) => {
                return Some(CodeAddress::new(isa, to).address());
            }
            _ => return None,
        }
    }
    None
}
