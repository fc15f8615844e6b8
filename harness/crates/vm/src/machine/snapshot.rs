//! A copy of all that the guest can change, to go back to, on this machine or another like it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use jitrig_model::error::{Context, Result};
use jitrig_model::image::layout::PAGE;
use jitrig_targets::{CodeAddress, Reg, RegSet};
use unicorn_engine::Context as CpuState;

use super::{Machine, Memory, Registers, registers};

/// What a leaf function may keep below sp.
const RED_ZONE: u64 = 128;

pub struct Snapshot {
    cpu: CpuState,
    registers: Registers,
    pc: CodeAddress,
    /// The pages of the image that differ from what was loaded, in order.
    pages: Vec<(u64, Vec<u8>)>,
    stack: Vec<u8>,
    heap: (Range<u64>, Vec<u8>),
    readings: u64,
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
        registers::write_back(self.stopped_uc());
        let heap = (self.memory().heap.clone(), self.memory_mut().heap_bytes().to_vec());
        let memory = self.memory();
        let pages = self.changed_pages();
        Ok(Snapshot {
            cpu: self.uc().context_init().at("cannot save the processor's state")?,
            registers: *self.registers(),
            pc: self.pc,
            pages: pages.map(|(page, bytes)| (page, bytes.to_vec())).collect(),
            stack: memory.bytes_up_to(memory.stack_floor, memory.stack().end - memory.stack_floor).to_vec(),
            heap,
            readings: self.state().watches.readings,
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
        if memory.heap != snapshot.heap.0 {
            memory.place_heap(snapshot.heap.0.clone(), Vec::new());
        }
        memory.heap_bytes().copy_from_slice(&snapshot.heap.1);
        self.state_mut().watches.readings = snapshot.readings;
        self.restore_core(snapshot)
    }

    /// Writes only what differs, so that most translations are kept.
    fn restore_page(&mut self, page: u64, bytes: &[u8]) {
        const PIECE: usize = 64;
        for (at, piece) in (page..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
            let Some(now) = self.memory().bytes(at, PIECE as u64).filter(|now| now != &piece) else {
                continue;
            };
            let differs = |index: &usize| now[*index] != piece[*index];
            let (first, last) =
                ((0..PIECE).find(differs).unwrap_or(0), (0..PIECE).rfind(differs).unwrap_or(0));
            self.write_code(at + first as u64, &piece[first..=last]);
        }
    }

    /// Takes the registers and the stack from `snapshot`, as another thread's, and keeps all else.
    pub fn restore_core(&mut self, snapshot: &Snapshot) -> Result<()> {
        let memory = self.memory_mut();
        let floor = memory.stack().end - snapshot.stack.len() as u64;
        memory.write(floor, &snapshot.stack);
        memory.tlb_stale |= std::mem::replace(&mut memory.stack_floor, floor) != floor;
        (self.stopped_uc().context_restore(&snapshot.cpu)).at("cannot restore the processor's state")?;
        self.state_mut().registers.replace(snapshot.registers);
        self.pc = snapshot.pc;
        let address = self.pc.address();
        self.state_mut().stepping.resume_at(address);
        Ok(())
    }

    /// The bytes of the image that are not as in `snapshot`, in order.
    pub fn changes_since(&self, snapshot: &Snapshot) -> Vec<u64> {
        let memory = self.memory();
        let mut changes = Vec::new();
        for (&page, original) in memory.originals.iter().flatten() {
            let kept = snapshot.pages.binary_search_by_key(&page, |kept| kept.0);
            let then = kept.map_or(original, |index| &snapshot.pages[index].1);
            if let Some(now) = memory.bytes(page, PAGE).filter(|now| now != then) {
                let each = (page..).zip(then.iter().zip(now));
                changes.extend(each.filter(|(_, (then, now))| then != now).map(|(at, _)| at));
            }
        }
        changes
    }

    /// The blocks that have run, but for those that the host has since written to.
    pub fn blocks_run(&self) -> impl Iterator<Item = Range<u64>> {
        self.state().trusted.iter().map(|&(start, size)| start..start + u64::from(size))
    }

    /// A hash of the registers and the live stack, but for these general registers, condition flags and bytes.
    pub fn core_fingerprint(&self, ignored: RegSet, ignored_bytes: &[Range<u64>]) -> u64 {
        let (mut hasher, mut registers) = (DefaultHasher::new(), *self.registers());
        ignored.and(RegSet::GENERAL).iter().for_each(|reg| registers[reg.index()] = 0);
        let [first, second, third] = self.state().cpu.condition_flags.1;
        let conditions = if ignored.contains(Reg::FLAGS) { first | second | third } else { 0 };
        (registers, self.pc, self.flags() & !conditions).hash(&mut hasher);
        for register in (self.state().cpu.other_state.iter()).flat_map(|&(first, count)| first..first + count)
        {
            match self.uc().reg_read_long(register) {
                Ok(wide) => hasher.write(&wide),
                Err(_) => hasher.write_u64(self.uc().reg_read(register).unwrap_or(0)),
            }
        }
        let memory = self.memory();
        let sp = self.reg(self.isa.abi().sp);
        let live = sp.saturating_sub(RED_ZONE).clamp(memory.stack_floor, memory.stack().end);
        let (end, mut stack) =
            (memory.stack().end, memory.bytes_up_to(live, memory.stack().end - live).to_vec());
        for run in ignored_bytes.iter().filter(|run| run.end > live && run.start < end) {
            stack[(run.start.max(live) - live) as usize..(run.end.min(end) - live) as usize].fill(0);
        }
        stack.hash(&mut hasher);
        hasher.finish()
    }

    /// A hash of the heap and the image, but for the `ignored` bytes, which are in order.
    pub fn memory_fingerprint(&mut self, ignored: &[Range<u64>]) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.memory_mut().heap_bytes().hash(&mut hasher);
        let memory = self.memory();
        for (&page, original) in memory.originals.iter().flatten() {
            let Some(now) = memory.bytes(page, PAGE).filter(|now| now != original) else {
                continue;
            };
            let mut bytes = now.to_vec();
            let later = &ignored[ignored.partition_point(|run| run.end <= page)..];
            for run in later.iter().take_while(|run| run.start < page + PAGE) {
                let within = run.start.saturating_sub(page) as usize..(run.end - page).min(PAGE) as usize;
                bytes[within.clone()].copy_from_slice(&original[within]);
            }
            if bytes != *original {
                (page, bytes).hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}
