//! Undoes two traces that a Thumb `it` block leaves in Unicorn.

use jitrig_model::image::layout::IMPORT_START;
use rustc_hash::FxHashSet;

use super::engine::Uc;

/// Where the CPSR keeps the two low and the six high bits of the `it` state.
pub(super) const IT_BITS: u64 = 3 << 25 | 0x3f << 10;
/// An `it` and its four instructions.
const LONGEST_BLOCK: u64 = 18;
/// So many small blocks fill half of the translation buffer. Unicorn survives a full one only while it runs.
const RESTORES_BETWEEN_FLUSHES: u64 = 16_384;

/// The blocks that may end inside an `it` block and have been translated, with their `it` state.
pub(super) type Translated = FxHashSet<(u64, u64)>;

/// Before it asks for a page, Unicorn writes the accessing instruction's `it` state to the CPSR, where
/// the running block expects none. Left there, it would make the start of the next block conditional.
pub(super) fn clear_it_state(uc: &mut Uc) {
    let cpu = uc.get_data().cpu;
    if cpu.thumb_flag != 0
        && let Ok(flags) = uc.reg_read(cpu.flags)
        && flags & IT_BITS != 0
    {
        let _ = uc.reg_write(cpu.flags, flags & !IT_BITS);
    }
}

/// Whether this block has just been translated, and may end inside an `it` block.
///
/// Unicorn then leaves the checks for a stop out of all the A32 code that it translates, in this run
/// and later ones, until [`restore_stops`].
pub(super) fn disables_stops(uc: &mut Uc, address: u64, size: u64) -> bool {
    let cpu = uc.get_data().cpu;
    let flags = uc.reg_read(cpu.flags).unwrap_or(0);
    let (state, tail) = (uc.get_data_mut(), size.min(LONGEST_BLOCK));
    let has_it = || {
        let (halfwords, _) = state.memory.bytes_up_to(address + size - tail, tail).as_chunks();
        halfwords.iter().any(|&[low, high]| high == 0xbf && low & 15 != 0)
    };
    flags & cpu.thumb_flag != 0
        && (flags & IT_BITS != 0 || has_it())
        && state.it_blocks.insert((address, flags & IT_BITS))
}

/// Has Unicorn translate Thumb code that is in no `it` block.
pub(super) fn restore_stops(uc: &mut Uc) {
    let state = uc.get_data_mut();
    state.stops_restored += 1;
    let cpu = state.cpu;
    if state.stops_restored.is_multiple_of(RESTORES_BETWEEN_FLUSHES) {
        state.notice_blocks();
        uc.ctl_flush_tb().expect("Unicorn can drop its translations");
    }
    let restored = uc.reg_read(cpu.flags).and_then(|flags| {
        uc.reg_write(cpu.flags, flags & !IT_BITS | cpu.thumb_flag)?;
        uc.ctl_remove_cache(IMPORT_START, IMPORT_START + 2)?;
        uc.ctl_request_cache(IMPORT_START, None)?;
        uc.reg_write(cpu.flags, flags)
    });
    restored.expect("Unicorn can translate an import's stub");
}
