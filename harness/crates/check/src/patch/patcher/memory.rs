//! A patcher's loads and stores, through either mapping of the code.

use std::ops::Range;

use jitrig_model::error::{Result, bail};
use jitrig_model::image::layout::PAGE;
use jitrig_vm::WordKind;
use jitrig_vm::machine::{AccessKind, read_word};

use super::{ALIAS_DISTANCE, Turn};
use crate::patch::plan::{Step, Write};
use crate::patch::{MAX_WRITTEN_BYTES, writes_too_much};

impl Turn<'_, '_> {
    /// Notes that these bytes have been stored, in the manner of `how`.
    pub(super) fn note_write(&mut self, range: Range<u64>, how: Write) -> Result<()> {
        let (address, guest) = (self.original(range.start), &*self.guest);
        let memory = guest.machine.memory();
        let bytes = memory.bytes(range.start, range.end - range.start).unwrap_or_default().to_vec();
        let is_object =
            |word| matches!(guest.heap.classify(memory, word), WordKind::Object(_) | WordKind::Interior(_));
        let is_own_thread = self.state.patcher.calls.is_empty();
        if memory.image_access(address).is_none() {
            if !is_own_thread && !memory.stack().contains(&address) {
                bail!(
                    "not checkable: the patcher stores to the heap, at {}; only stores to code and static data are steps",
                    self.here()
                );
            }
            return Ok(());
        }
        if !is_own_thread && bytes.chunks_exact(guest.image.isa.word() as usize).map(read_word).any(is_object)
        {
            bail!(
                "not checkable: the patcher stores a reference to the heap, at {}, and objects lie elsewhere in each run",
                self.here()
            );
        }
        if self.state.patcher.has_alias {
            self.poke(address, &bytes);
        }
        self.state.recording.written += bytes.len();
        if self.state.recording.written > MAX_WRITTEN_BYTES {
            return Err(writes_too_much());
        }
        let write = Write { address, bytes, ..how };
        self.state.caches.dirty(write.range());
        self.state.recording.steps.push(Step::Write(write));
        Ok(())
    }

    /// Puts bytes in memory, in both mappings, as no step.
    pub(super) fn poke(&mut self, address: u64, bytes: &[u8]) {
        let address = self.original(address);
        self.guest.machine.write_code(address, bytes);
        if self.original(address + ALIAS_DISTANCE) == address {
            self.guest.machine.write_code(address + ALIAS_DISTANCE, bytes);
        }
    }

    /// A store by a library function, which protection stops as it would the patcher's own.
    pub(super) fn store(&mut self, address: u64, bytes: &[u8], how: Write) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let range = address..address.saturating_add(bytes.len() as u64);
        let memory = self.guest.machine.memory();
        let is_protected = |&at: &u64| memory.image_access(at).is_some_and(|access| !access.write);
        if let Some(page) = (range.start / PAGE * PAGE..range.end).step_by(PAGE as usize).find(is_protected) {
            self.fault(AccessKind::Write, page, true);
        } else if self.guest.machine.write_code(address, bytes).is_none() {
            self.fault_in_library(AccessKind::Write, address)?;
        } else {
            self.note_write(range, how)?;
        }
        Ok(())
    }

    /// Empty if the patcher has failed.
    pub(super) fn load(&mut self, address: u64, size: u64) -> Result<Vec<u8>> {
        self.guest.machine.memory_mut().grow_stack(address);
        let bytes = self.guest.machine.memory().bytes(address, size).map(<[u8]>::to_vec);
        if bytes.is_none() && size > 0 {
            self.fault_in_library(AccessKind::Read, address)?;
        }
        Ok(bytes.unwrap_or_default())
    }

    fn fault_in_library(&mut self, kind: AccessKind, address: u64) -> Result<()> {
        if let Some(jitrig_vm::Halt::Error(error)) =
            self.state.import.and_then(|import| self.guest.read_for(import, address, 1).err())
        {
            return Err(error);
        }
        self.fault(kind, address, false);
        Ok(())
    }

    pub(super) fn untagged(&self, address: u64) -> u64 {
        address & !self.guest.image.isa.abi().ignored_address_bits
    }

    /// The address in the image of an address that may be in the second mapping.
    pub(super) fn original(&self, address: u64) -> u64 {
        let original = address.wrapping_sub(ALIAS_DISTANCE);
        let is_code = || self.guest.image.segment_at(original).is_some_and(|segment| segment.access.execute);
        if self.state.patcher.has_alias && is_code() { original } else { address }
    }
}
