//! The C library, as far as patchers need it. What it lacks goes to the case's runtime.

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::image::layout::PAGE;
use jitrig_model::text::suggestion;
use jitrig_targets::patch::rules::SystemCall;
use jitrig_vm::Halt;
use jitrig_vm::machine::Event;

use super::Turn;
use super::atomics::Atomic;
use crate::patch::byte_set::ByteSet;
use crate::patch::plan::Write;

/// The functions that a patcher may call, but for atomics and other spellings of these.
pub const NAMES: &[&str] = &[
    "__clear_cache",
    "flush_icache",
    "cacheflush",
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "mprotect",
    "mmap",
    "munmap",
    "membarrier",
    "syscall",
    "sched_yield",
    "sysconf",
    "getpagesize",
    "pthread_mutex_lock",
    "pthread_mutex_trylock",
    "pthread_mutex_unlock",
    "malloc",
    "calloc",
    "free",
    "printf",
    "fprintf",
    "abort",
];

/// Of what is allocated. `errno` takes the arena's first unit.
const ALIGNMENT: u64 = 16;

const SC_PAGESIZE: u64 = 30;
const MAP_FIXED: u64 = 0x10;
const EBUSY: u64 = 16;

/// Whether this import needs an arena. The mangled names are those of `new` and `new[]`.
pub fn allocates(name: &str) -> bool {
    matches!(name, "malloc" | "calloc" | "_Znwm" | "_Znam" | "_Znwj" | "_Znaj")
}

/// Whether this import may need pages to map.
pub fn maps_pages(name: &str) -> bool {
    matches!(name, "mmap" | "mmap64" | "syscall")
}

/// Output is dropped, memory is never reused, and the patcher's process never exits.
fn has_no_effect(name: &str) -> bool {
    let is_delete = name.starts_with("_ZdlPv") || name.starts_with("_ZdaPv");
    let prints = matches!(
        name,
        "printf"
            | "fprintf"
            | "__printf_chk"
            | "__fprintf_chk"
            | "puts"
            | "fputs"
            | "putchar"
            | "fputc"
            | "fwrite"
            | "fflush"
            | "perror"
    );
    is_delete
        || prints
        || matches!(name, "free" | "__cxa_atexit" | "__aeabi_atexit" | "sched_yield" | "pthread_mutex_init")
}

impl Turn<'_, '_> {
    /// False if the call has to wait, and has done nothing.
    pub(super) fn call(&mut self, import: usize) -> Result<bool> {
        let (abi, name) = (self.guest.image.isa.abi(), self.guest.image.imports[import].clone());
        let args = [0, 1, 2, 3].map(|n| self.guest.machine.reg(abi.args[n]));
        if matches!(&*name, "pthread_mutex_lock" | "pthread_spin_lock")
            && self.state.recording.process.locked.contains(&args[0])
        {
            return Ok(false);
        }
        let is_known = self.runtime.signature(&self.guest.image, import).is_some();
        // The entry's own thread gets its memory and its output where every other run of it does.
        let is_runtime_s =
            is_known && self.state.patcher.calls.is_empty() && (allocates(&name) || has_no_effect(&name));
        match if is_runtime_s { None } else { self.library(&name, args)? } {
            Some(result) => {
                self.state.has_left_runtime |= !is_known;
                self.guest.machine.set_reg(abi.result, result);
                if self.guest.machine.leave_function().is_none() {
                    self.fail(Kind::Crash, format!("calls `{name}` with no stack"));
                }
            }
            None if is_known => self.call_runtime(import)?,
            None => bail!(
                "the patcher calls `{name}`, which none of its `objects` defines and `[runtime]` does not describe{}",
                suggestion(&name, NAMES.iter().copied())
            ),
        }
        Ok(true)
    }

    fn call_runtime(&mut self, import: usize) -> Result<()> {
        let before = self.guest.machine.snapshot()?;
        match self.guest.serve(self.runtime, Event::Import(import)) {
            Ok(_) => {}
            Err(Halt::Error(error)) => return Err(error),
            Err(_) => self.fail(Kind::Crash, format!("fails in `{}`", self.guest.image.imports[import])),
        }
        // A described function stores words, and may leave some of their bytes as they were.
        let word = self.guest.image.isa.word();
        let changed = self.guest.machine.changes_since(&before).into_iter().map(|at| at / word * word);
        let words: ByteSet = changed.map(|start| start..start + word).collect();
        let inside = |run: std::ops::Range<u64>| {
            Some(run.start..run.end.min(self.guest.image.segment_at(run.start)?.range().end))
        };
        let runs: Vec<_> = words.runs().filter_map(inside).collect();
        runs.into_iter().try_for_each(|run| self.note_write(run, Write::default()))
    }

    /// The function's result, if it is one of the library's.
    fn library(&mut self, name: &str, args @ [a, b, c, d]: [u64; 4]) -> Result<Option<u64>> {
        Ok(Some(match name {
            "__clear_cache" | "cacheflush" => self.serve(SystemCall::CacheFlush, [a, b, 0])? as u64,
            "flush_icache" => self.serve(SystemCall::CacheFlush, [a, a.saturating_add(b), 0])? as u64,
            "memcpy" | "memmove" | "__memcpy_chk" | "__memmove_chk" => self.copy(a, b, c)?,
            "memset" | "__memset_chk" => self.fill(a, b, c)?,
            "memcmp" | "bcmp" => self.load(a, c)?.cmp(&self.load(b, c)?) as u64,
            "mprotect" => self.serve_with_errno(SystemCall::Protect, [a, b, c])?,
            "mmap" | "mmap64" if d & MAP_FIXED != 0 && !self.has_mapped(a, b) => {
                bail!(
                    "not checkable: the patcher maps at a fixed address that it has not reserved, at {}",
                    self.here()
                )
            }
            "munmap" => self.serve_with_errno(SystemCall::Unmap, [a, b, c])?,
            "mmap" | "mmap64" => self.serve_with_errno(SystemCall::Map, [a, b, c])?,
            "membarrier" => self.serve_with_errno(SystemCall::MemoryBarrier, [a, b, c])?,
            "syscall" => self.serve_with_errno(self.numbered(a)?, [b, c, d])?,
            "sysconf" if a as u32 as u64 != SC_PAGESIZE => {
                bail!("the patcher asks `sysconf` for {a}; only the page size is known")
            }
            "sysconf" | "getpagesize" => PAGE,
            "__errno_location" => self.state.patcher.arena.start,
            "calloc" => self.allocate(a.saturating_mul(b))?,
            _ if allocates(name) => self.allocate(a)?,
            _ if has_no_effect(name) => 0,
            "pthread_mutex_lock" | "pthread_mutex_trylock" | "pthread_spin_lock" | "pthread_spin_trylock" => {
                if !self.state.recording.process.locked.insert(a) {
                    return Ok(Some(EBUSY));
                }
                self.acquire();
                0
            }
            "pthread_mutex_unlock" | "pthread_spin_unlock" => {
                self.state.recording.process.locked.remove(&a);
                self.release();
                0
            }
            "__sync_synchronize" => {
                self.barrier();
                0
            }
            "__cxa_guard_acquire" => u64::from(self.load(a, 1)? == [0]),
            "__cxa_guard_release" => self.fill(a, 1, 1)?,
            "abort" | "exit" | "_exit" | "__assert_fail" | "__stack_chk_fail" => {
                self.fail(Kind::Crash, format!("calls `{name}`"));
                0
            }
            _ => match name.trim_end_matches(['4', '8']) {
                "__aeabi_memcpy" | "__aeabi_memmove" => self.copy(a, b, c)?,
                "__aeabi_memset" => self.fill(a, c, b)?,
                "__aeabi_memclr" => self.fill(a, 0, b)?,
                _ => match Atomic::named(name).filter(|atomic| atomic.size <= self.guest.image.isa.word()) {
                    Some(atomic) => self.atomic(&atomic, args)?,
                    None => return Ok(None),
                },
            },
        }))
    }

    fn allocate(&mut self, size: u64) -> Result<u64> {
        let (arena, allocated) = (&self.state.patcher.arena, &mut self.state.recording.process.allocated);
        let address = arena.start + ALIGNMENT + *allocated;
        if size.max(1) > arena.end - address {
            bail!("the patcher allocates more than the limit of {} MiB", (arena.end - arena.start) >> 20);
        }
        *allocated += size.max(1).next_multiple_of(ALIGNMENT);
        Ok(address)
    }

    fn serve_with_errno(&mut self, call: SystemCall, args: [u64; 3]) -> Result<u64> {
        let result = self.serve(call, args)?;
        if result < 0 {
            self.poke(self.state.patcher.arena.start, &(-result as u32).to_le_bytes());
        }
        Ok(result.max(-1) as u64)
    }

    fn copy(&mut self, to: u64, from: u64, size: u64) -> Result<u64> {
        let bytes = self.load(from, size)?;
        self.store(to, &bytes, Write { by_library: true, ..Write::default() }).map(|()| to)
    }

    fn fill(&mut self, to: u64, byte: u64, size: u64) -> Result<u64> {
        let bytes = vec![byte as u8; self.load(to, size)?.len()];
        self.store(to, &bytes, Write { by_library: true, ..Write::default() }).map(|()| to)
    }
}
