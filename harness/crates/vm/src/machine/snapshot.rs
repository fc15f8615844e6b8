//! A copy of all that the guest can change, to go back to, on this machine or another like it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use jitrig_model::error::{Context, Result};
use jitrig_model::image::layout::PAGE;
use unicorn_engine::Context as CpuState;

use super::engine::{self, Transfer};
use super::{Machine, Memory, Registers};

/// What a leaf function may keep below sp.
const RED_ZONE: u64 = 128;
/// Vector registers that every ISA has.
const VECTORS: i32 = 16;

pub struct Snapshot {
    cpu: CpuState,
    registers: Registers,
    pc: u64,
    /// The pages of the image that differ from what was loaded, in order.
    pages: Vec<(u64, Vec<u8>)>,
    stack: Vec<u8>,
    heap: (Range<u64>, Vec<u8>),
}

impl Snapshot {
    /// Bytes of guest memory in it.
    pub fn size(&self) -> u64 {
        self.pages.len() as u64 * PAGE + (self.stack.len() + self.heap.1.len()) as u64
    }
}

impl Memory {
    /// Remembers these pages of the image, which are about to become writable.
    pub(super) fn keep_originals(&mut self, range: Range<u64>) {
        let mut originals = self.originals.take().unwrap_or_default();
        for page in (range.start / PAGE * PAGE..range.end).step_by(PAGE as usize) {
            if let Some(bytes) = self.image_access(page).and(self.bytes(page, PAGE)) {
                originals.entry(page).or_insert_with(|| bytes.to_vec());
            }
        }
        self.originals = Some(originals);
    }
}

impl Machine {
    /// Starts to keep track of the image's pages. Call it before they change.
    pub fn allow_snapshots(&mut self) {
        let memory = self.memory_mut();
        memory.originals.get_or_insert_default();
        memory.tlb_stale = true;
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let (mut registers, changed) = (self.registers, std::mem::take(&mut self.changed));
        engine::transfer(self.uc(), Transfer::ToEngine, changed, &mut registers);
        let heap = (self.memory().heap.clone(), self.memory_mut().heap_bytes().to_vec());
        let memory = self.memory();
        let pages = self.changed_pages();
        Ok(Snapshot {
            cpu: self.uc().context_init().at("cannot save the processor's state")?,
            registers,
            pc: self.pc,
            pages: pages.map(|(page, bytes)| (page, bytes.to_vec())).collect(),
            stack: memory.bytes_up_to(memory.stack_floor, memory.stack().end - memory.stack_floor).to_vec(),
            heap,
        })
    }

    fn changed_pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let memory = self.memory();
        let originals = memory.originals.iter().flatten();
        originals.filter_map(|(&page, original)| {
            let now = memory.bytes(page, PAGE)?;
            (now != original).then_some((page, now))
        })
    }

    /// The next instruction runs even if it is at a stop address.
    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        let is_kept = |page| snapshot.pages.binary_search_by_key(page, |kept| kept.0).is_ok();
        let originals = self.memory().originals.iter().flatten();
        let undone: Vec<_> = (originals.filter(|(page, _)| !is_kept(page)))
            .filter(|&(&page, original)| self.memory().bytes(page, PAGE) != Some(original))
            .map(|(&page, original)| (page, original.clone()))
            .collect();
        for (page, bytes) in undone.iter().chain(&snapshot.pages) {
            self.restore_page(*page, bytes);
        }
        let memory = self.memory_mut();
        let floor = memory.stack().end - snapshot.stack.len() as u64;
        memory.write(floor, &snapshot.stack);
        memory.tlb_stale |= std::mem::replace(&mut memory.stack_floor, floor) != floor;
        if memory.heap != snapshot.heap.0 {
            memory.place_heap(snapshot.heap.0.clone(), Vec::new());
        }
        memory.heap_bytes().copy_from_slice(&snapshot.heap.1);
        (self.uc().context_restore(&snapshot.cpu)).at("cannot restore the processor's state")?;
        (self.registers, self.pc) = (snapshot.registers, snapshot.pc);
        let address = self.pc & !self.isa.abi().mode_bit;
        self.state_mut().stepping.resume_at(address);
        Ok(())
    }

    /// Writes only what differs, so that most translations are kept.
    fn restore_page(&mut self, page: u64, bytes: &[u8]) {
        const PIECE: usize = 64;
        for (at, piece) in (page..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
            if self.memory().bytes(at, PIECE as u64) != Some(piece) {
                self.write_code(at, piece);
            }
        }
    }

    /// A hash of all that the rest of the run can depend on.
    pub fn fingerprint(&mut self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.registers, self.pc, self.flags()).hash(&mut hasher);
        let first = self.state().cpu.first_vector;
        for vector in (first..first + VECTORS).map(|id| self.uc().reg_read_long(id).ok()) {
            vector.hash(&mut hasher);
        }
        self.memory_mut().heap_bytes().hash(&mut hasher);
        self.changed_pages().for_each(|page| page.hash(&mut hasher));
        let memory = self.memory();
        let sp = self.reg(self.isa.abi().sp);
        let live = sp.saturating_sub(RED_ZONE).clamp(memory.stack_floor, memory.stack().end);
        memory.bytes(live, memory.stack().end - live).hash(&mut hasher);
        hasher.finish()
    }
}
