//! Undoes two traces that a Thumb `it` block leaves in Unicorn.

use jitrig_model::image::layout::IMPORT_START;
use jitrig_targets::CodeAddress;
use rustc_hash::FxHashSet;

use super::Machine;
use super::engine::Uc;

/// Where the CPSR keeps the two low and the six high bits of the `it` state.
pub(super) const IT_BITS: u64 = 3 << 25 | 0x3f << 10;
/// An `it` and its four instructions.
pub(super) const LONGEST_BLOCK: u64 = 18;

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
/// and later ones, until [`Machine::restore_stops`].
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

impl Machine {
    /// Has Unicorn translate Thumb code that is in no `it` block. It does so in a run that ends before
    /// its first instruction, since only a running engine survives a full translation buffer.
    pub(super) fn restore_stops(&mut self) {
        let flags = self.state().cpu.flags;
        let restored = self.uc().reg_read(flags).and_then(|before| {
            self.uc_mut().reg_write(flags, before & !IT_BITS)?;
            self.uc_mut().ctl_remove_cache(IMPORT_START, IMPORT_START + 2)?;
            (self.pc, self.state_mut().only_translates) = (CodeAddress::with_mode(IMPORT_START, true), true);
            self.run_engine()?;
            self.uc_mut().reg_write(flags, before)
        });
        self.state_mut().only_translates = false;
        restored.expect("Unicorn can translate an import's stub");
    }
}
