//! Instructions that C1 leaves for the runtime to complete, on x86-64.

use jitrig_targets::relocation::breakpoint;
use jitrig_targets::{CodeAddress, Flow, Isa, decode_alone};

use super::log::{Block, GROUP};
use super::stubs::{Stub, callee_in};

/// C1 covers an instruction whose constant is not yet known with a jump to a stub, which has the
/// runtime put it back. This does the same, and gives each such instruction with its stub.
pub(super) fn undo_patch_jumps(isa: Isa, block: &mut Block) -> Vec<(u64, u64)> {
    /// Before the stub's call: a filler, the distance back to the instruction's copy, and its size.
    const RECORD: usize = 5;
    let stub_at = |block: &Block, offset: usize| {
        let decoded = |at: usize| {
            decode_alone(isa, block.bytes.get(at..)?, CodeAddress::plain(block.start + at as u64))
        };
        let &[0xb8, 0, _, skipped, size] = block.bytes.get(offset.checked_sub(RECORD)?..offset)? else {
            return None;
        };
        let call = decoded(offset).filter(|call| matches!(call.flow, Flow::Call(_)))?;
        let site = decoded(offset + call.len)?.flow.target()?.address().checked_sub(block.start)? as usize;
        let copy = offset.checked_sub(usize::from(skipped) + usize::from(size))?;
        let is_covered = decoded(site)?.flow.target()?.address() == call.address;
        (is_covered && site < copy && usize::from(skipped) >= RECORD).then_some((
            copy..copy + usize::from(size),
            site,
            call.address,
        ))
    };
    let is_patcher = |note| callee_in(note).is_some_and(|name| Stub::named(isa, name) == Stub::Patcher);
    let groups = block.notes.iter().filter(|(_, note)| is_patcher(note));
    let offsets =
        groups.filter_map(|&(group, _)| block.offset_of(group)).flat_map(|at| at..at + GROUP as usize);
    let stubs = Vec::from_iter(offsets.filter_map(|offset| stub_at(block, offset)));
    let mut patched = Vec::new();
    for (copy, site, stub) in stubs {
        block.bytes.copy_within(copy.clone(), site);
        // Nothing leads to the copy any more, and the record is no code.
        block.bytes[copy.start..(stub - block.start) as usize].fill(breakpoint(isa, false)[0]);
        patched.push((block.start + site as u64, stub));
    }
    patched
}
