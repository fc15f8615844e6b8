//! Takes out of a method's code what is no instruction, so that it can be decoded from end to end.

use jitrig_targets::relocation::breakpoint;
use jitrig_targets::{CodeAddress, Flow, Isa, decode_alone};

use super::log::{Block, GROUP};
use super::stubs::{Stub, callee_in};

/// A method that the JVM gave up before it was printed has a jump over its first instruction. That was
/// a nop on ARM64. On x86-64 it was a probe of the stack, which a nop can stand for, unless the method
/// calls nothing. Returns whether the entry is whole.
pub(super) fn undo_entry_jump(isa: Isa, block: &mut Block) -> bool {
    const PROBE_END: [u8; 2] = [0xfe, 0xff];
    let Some(offset) = block.verified_entry.and_then(|entry| block.offset_of(entry)) else { return true };
    let (start, bytes) = (CodeAddress::plain(block.start + offset as u64), &mut block.bytes[offset..]);
    let code = block.main.start + block.moved_by..block.main.end + block.moved_by;
    match decode_alone(isa, bytes, start).map(|first| first.flow) {
        Some(Flow::Jump(Some(to))) if !code.contains(&to.address()) => match isa {
            Isa::Arm64 => bytes[..4].copy_from_slice(&0xd503_201f_u32.to_le_bytes()),
            _ if bytes.get(5..7) == Some(&PROBE_END) => bytes[..7].fill(0x90),
            _ => return false,
        },
        _ => {}
    }
    true
}

/// On ARM64, the trap that stops the JVM is followed by the address of a message.
pub(super) fn erase_messages(isa: Isa, block: &mut Block) {
    const STOP: [u8; 4] = 0xd4bb_d5c1_u32.to_le_bytes();
    let words = block.bytes.as_chunks_mut().0;
    for index in (0..words.len().saturating_sub(2)).filter(|_| isa == Isa::Arm64) {
        if words[index] == STOP {
            words[index + 1..][..2].fill([0; 4]);
        }
    }
}

/// On x86-64, C1 covers an instruction whose constant is not yet known with a jump to a stub, which has the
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
