//! Linux, as far as patchers need it: flushes, page protection, `mmap` and `membarrier`.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_model::error::{Result, bail};
use jitrig_model::image::Access;
use jitrig_model::image::layout::{MAX_IMAGE_BYTES, PAGE};
use jitrig_targets::patch::rules::SystemCall;

use super::Turn;
use crate::patch::plan::Step;

const PROT_WRITE: u64 = 2;
const PROT_EXEC: u64 = 4;
const EPERM: i64 = 1;
const ENOMEM: i64 = 12;
const EINVAL: i64 = 22;

/// `membarrier`'s commands. Twice each expedited one registers it.
const QUERY: u32 = 0;
const GLOBAL: u32 = 1;
const GLOBAL_EXPEDITED: u32 = 2;
const PRIVATE_EXPEDITED: u32 = 8;
const SYNC_CORE: u32 = 32;
const SUPPORTED: u32 = 127;

/// What the kernel and the C library keep for the patchers' process.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(in crate::patch) struct Process {
    /// Bytes of the arena and of the mappable pages that are given out.
    pub(super) allocated: u64,
    pub mapped: u64,
    /// The commands of `membarrier` that have registered another.
    registered: u32,
    /// The mutexes that are held.
    pub(super) locked: BTreeSet<u64>,
    /// Whether each page whose protection was set is writable.
    pub(super) writable: BTreeMap<u64, bool>,
    pub unexecutable: BTreeSet<u64>,
    pub unmapped: BTreeSet<u64>,
    /// The pages that were ever made executable.
    pub executable: BTreeSet<u64>,
}

impl Turn<'_, '_> {
    pub(super) fn system_call(&mut self) -> Result<()> {
        let isa = self.guest.image.isa;
        let rules = isa.patch_rules();
        let number = self.guest.machine.reg(rules.call_number);
        let args = rules.call_args.map(|reg| self.guest.machine.reg(reg));
        let result = self.serve(self.numbered(number)?, args)?;
        self.guest.machine.set_reg(isa.abi().result, result as u64);
        self.state.has_left_runtime = true;
        Ok(())
    }

    pub(super) fn numbered(&self, number: u64) -> Result<SystemCall> {
        match self.guest.image.isa.patch_rules().system_call(number) {
            Some(call) => Ok(call),
            None => bail!(
                "the patcher makes system call {number}; only cacheflush, mprotect, mmap, munmap, membarrier and sched_yield are known"
            ),
        }
    }

    /// The kernel's result: an error is negative.
    pub(super) fn serve(&mut self, call: SystemCall, [a, b, c]: [u64; 3]) -> Result<i64> {
        Ok(match call {
            SystemCall::CacheFlush if c != 0 => {
                self.note_futile(format!(
                    "the `cacheflush` at {} fails, since its flags are not 0",
                    self.here()
                ));
                -EINVAL
            }
            SystemCall::CacheFlush => self.flush(self.untagged(a), self.untagged(b)),
            SystemCall::Protect => self.protect(a, b, c),
            SystemCall::MemoryBarrier => self.membarrier(a as u32, b as u32),
            SystemCall::Map => self.map(a, b, c)?,
            SystemCall::Unmap => self.unmap(a, b),
            SystemCall::Idle => 0,
        })
    }

    fn flush(&mut self, start: u64, end: u64) -> i64 {
        if end < start {
            self.note_futile(format!(
                "the flush at {} ends before it starts: it takes an end, and no size",
                self.here()
            ));
        } else if self.original(start) != start {
            self.note_futile(format!(
                "the flush at {} is given the second mapping, and threads fetch from the first",
                self.here()
            ));
        }
        self.state.recording.steps.push(Step::Flush(start..end.max(start)));
        self.state.recording.lacks_refetch = false;
        0
    }

    fn membarrier(&mut self, command: u32, flags: u32) -> i64 {
        let (here, recording) = (self.here(), &mut self.state.recording);
        let mut note = |why: &str| {
            recording.futile_sync.get_or_insert(format!("the `membarrier` at {here} {why}"));
        };
        let step = match command {
            _ if flags != 0 || command > SUPPORTED || command.count_ones() > 1 => {
                note("fails with EINVAL");
                return -EINVAL;
            }
            QUERY => return SUPPORTED.into(),
            PRIVATE_EXPEDITED | SYNC_CORE if recording.process.registered & (2 * command) == 0 => {
                note(&format!("fails with EPERM, since the command {} has not registered it", 2 * command));
                return -EPERM;
            }
            GLOBAL | GLOBAL_EXPEDITED | PRIVATE_EXPEDITED => {
                note(&format!("has the command {command}, which orders loads and not fetches"));
                Step::RemoteBarrier
            }
            SYNC_CORE => Step::Sync,
            registration => {
                recording.process.registered |= registration;
                return 0;
            }
        };
        recording.steps.push(step);
        recording.lacks_refetch = false;
        0
    }

    /// An address among the pages that it has mapped can only be meant with `MAP_FIXED`.
    fn map(&mut self, wanted: u64, size: u64, protection: u64) -> Result<i64> {
        let room = self.state.patcher.mappable.clone();
        let start = room.start + self.state.recording.process.mapped;
        if size == 0 {
            return Ok(-EINVAL);
        } else if self.has_mapped(wanted, size) {
            if self.guest.machine.memory().bytes_up_to(wanted, size).iter().any(|&byte| byte != 0) {
                bail!("not checkable: the patcher maps over pages that it has written, at {}", self.here());
            }
            self.state.recording.process.unmapped.retain(|page| !(wanted..wanted + size).contains(page));
            let error = self.protect(wanted, size, protection);
            return Ok(if error < 0 { error } else { wanted as i64 });
        } else if room.is_empty() {
            bail!("not checkable: the patcher maps pages by a bare system call; call `mmap` or `syscall`");
        } else if size > room.end - start {
            bail!("the patcher maps more than the limit of {} MiB", (room.end - room.start) >> 20);
        }
        self.state.recording.process.mapped += size.next_multiple_of(PAGE);
        self.protect(start, size, protection);
        Ok(start as i64)
    }

    pub(super) fn has_mapped(&self, start: u64, size: u64) -> bool {
        let first = self.state.patcher.mappable.start;
        first <= start && start.saturating_add(size) <= first + self.state.recording.process.mapped
    }

    fn unmap(&mut self, start: u64, size: u64) -> i64 {
        match self.protect(start, size, 0) {
            0 => self.state.recording.process.unmapped.extend((start..start + size).step_by(PAGE as usize)),
            error if error == -EINVAL => return error,
            _ => {}
        }
        0
    }

    fn protect(&mut self, start: u64, size: u64, protection: u64) -> i64 {
        if !start.is_multiple_of(PAGE) {
            return -EINVAL;
        }
        let pages = (start..start.saturating_add(size)).step_by(PAGE as usize);
        if size > MAX_IMAGE_BYTES
            || pages.clone().any(|page| self.guest.machine.memory().image_access(page).is_none())
        {
            return -ENOMEM;
        }
        for page in pages {
            self.set_writable(page, protection & PROT_WRITE != 0);
            let recording = &mut self.state.recording;
            recording.process.writable.insert(page, protection & PROT_WRITE != 0);
            if protection & PROT_EXEC == 0 {
                recording.process.unexecutable.insert(page);
                continue;
            }
            recording.process.executable.insert(page);
            if recording.process.unexecutable.remove(&page) {
                recording.was_unexecutable.push((page, recording.steps.len()));
            }
        }
        0
    }

    /// The page stays executable if it is: the patcher may share it only because a case put it there.
    pub(super) fn set_writable(&mut self, page: u64, write: bool) {
        let memory = self.guest.machine.memory_mut();
        if let Some(access) = memory.image_access(page).filter(|access| access.write != write) {
            self.state.first_writable.entry(page).or_insert(access.write);
            memory.protect(page..page + PAGE, Access { write, ..access });
        }
    }
}
