//! The C library and the kernel, as far as patchers need them.

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::image::Access;
use jitrig_model::image::layout::{MAX_IMAGE_BYTES, PAGE};
use jitrig_model::text::suggestion;
use jitrig_targets::patch::rules::SystemCall;

use super::Recorder;
use super::atomics::Atomic;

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
    "syscall",
    "sysconf",
    "getpagesize",
    "pthread_mutex_lock",
    "pthread_mutex_unlock",
    "malloc",
    "calloc",
    "free",
    "printf",
    "fprintf",
    "abort",
];

/// Of what is allocated. `errno` takes the arena's first unit.
pub(super) const ALIGNMENT: u64 = 16;

const SC_PAGESIZE: u64 = 30;
const PROT_WRITE: u64 = 2;
const PROT_EXEC: u64 = 4;
const ENOMEM: i64 = 12;
const EINVAL: i64 = 22;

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
        || matches!(name, "free" | "__cxa_atexit" | "__aeabi_atexit" | "pthread_mutex_lock" | "gc_poll")
}

impl Recorder<'_> {
    pub(super) fn call(&mut self, import: usize) -> Result<()> {
        let (abi, name) = (self.image.isa.abi(), self.image.imports[import].as_str());
        let args @ [a, b, c, d] = [0, 1, 2, 3].map(|n| self.machine.reg(abi.args[n]));
        let result = match name {
            "__clear_cache" | "cacheflush" => self.serve(SystemCall::CacheFlush, [a, b, 0]) as u64,
            "flush_icache" => self.serve(SystemCall::CacheFlush, [a, a.saturating_add(b), 0]) as u64,
            "memcpy" | "memmove" | "__memcpy_chk" | "__memmove_chk" => self.copy(a, b, c),
            "memset" | "__memset_chk" => self.fill(a, b, c),
            "memcmp" | "bcmp" => self.load(a, c).cmp(&self.load(b, c)) as u64,
            "mprotect" => self.serve_with_errno(SystemCall::Protect, [a, b, c]),
            "syscall" => match self.image.isa.patch_rules().system_call(a) {
                Some(call) => self.serve_with_errno(call, [b, c, d]),
                None => bail!("the patcher calls `syscall` with the unknown number {a}"),
            },
            "sysconf" if a as u32 as u64 != SC_PAGESIZE => {
                bail!("the patcher asks `sysconf` for {a}; only the page size is known")
            }
            "sysconf" | "getpagesize" => PAGE,
            "__errno_location" => self.patcher.arena.start,
            // The mangled names are those of `new` and `new[]`.
            "malloc" | "_Znwm" | "_Znam" | "_Znwj" | "_Znaj" => self.allocate(a)?,
            "calloc" => self.allocate(a.saturating_mul(b))?,
            _ if has_no_effect(name) => 0,
            "pthread_mutex_unlock" | "__sync_synchronize" => {
                self.barrier();
                0
            }
            "__aeabi_uidiv" | "__aeabi_uidivmod" => {
                self.machine.set_reg(abi.args[1], a.checked_rem(b).unwrap_or(0));
                a.checked_div(b).unwrap_or(0)
            }
            "__aeabi_idiv" | "__aeabi_idivmod" => {
                let (a, b) = (abi.signed(a), abi.signed(b));
                let remainder = a.checked_rem(b).unwrap_or(0);
                self.machine.set_reg(abi.args[1], abi.truncate(remainder as u64));
                abi.truncate(a.checked_div(b).unwrap_or(0) as u64)
            }
            "__cxa_guard_acquire" => u64::from(self.load(a, 1) == [0]),
            "__cxa_guard_release" => self.fill(a, 1, 1),
            "abort" | "exit" | "_exit" | "__assert_fail" | "__stack_chk_fail" => {
                self.fail(Kind::Crash, format!("calls `{name}`"));
                0
            }
            _ => match name.trim_end_matches(['4', '8']) {
                "__aeabi_memcpy" | "__aeabi_memmove" => self.copy(a, b, c),
                "__aeabi_memset" => self.fill(a, c, b),
                "__aeabi_memclr" => self.fill(a, 0, b),
                _ => match Atomic::named(name).filter(|atomic| atomic.size <= abi.word) {
                    Some(atomic) => self.atomic(&atomic, args),
                    None => bail!(
                        "the patcher calls `{name}`, which none of its `objects` defines{}",
                        suggestion(name, NAMES.iter().copied())
                    ),
                },
            },
        };
        self.machine.set_reg(abi.result, result);
        if self.machine.leave_function().is_none() {
            self.fail(Kind::Crash, format!("calls `{name}` with no stack"));
        }
        Ok(())
    }

    fn allocate(&mut self, size: u64) -> Result<u64> {
        let arena = &self.patcher.arena;
        let address = arena.start + self.allocated;
        if size.max(1) > arena.end - address {
            let limit = (arena.end - arena.start) >> 20;
            bail!("the patcher allocates more than the limit of {limit} MiB");
        }
        self.allocated += size.max(1).next_multiple_of(ALIGNMENT);
        Ok(address)
    }

    fn serve_with_errno(&mut self, call: SystemCall, args: [u64; 3]) -> u64 {
        let result = self.serve(call, args);
        if result < 0 {
            let errno = (-result as u32).to_le_bytes();
            self.store(self.patcher.arena.start, &errno, false);
        }
        result.max(-1) as u64
    }

    fn copy(&mut self, to: u64, from: u64, size: u64) -> u64 {
        let bytes = self.load(from, size);
        self.store(to, &bytes, false);
        to
    }

    fn fill(&mut self, to: u64, byte: u64, size: u64) -> u64 {
        let mut bytes = self.load(to, size);
        bytes.fill(byte as u8);
        self.store(to, &bytes, false);
        to
    }

    /// The kernel's result: an error is negative.
    pub(super) fn serve(&mut self, call: SystemCall, [a, b, c]: [u64; 3]) -> i64 {
        match call {
            SystemCall::CacheFlush if c != 0 => return -EINVAL,
            SystemCall::CacheFlush => self.flush(a, b),
            SystemCall::Protect => return self.protect(a, b, c),
            SystemCall::MemoryBarrier => {
                self.barrier();
                self.recording.lacks_refetch = false;
            }
        }
        0
    }

    fn protect(&mut self, start: u64, size: u64, protection: u64) -> i64 {
        if !start.is_multiple_of(PAGE) {
            return -EINVAL;
        }
        if size > MAX_IMAGE_BYTES || self.machine.memory().image_access(start).is_none() {
            return -ENOMEM;
        }
        let pages = start..start + size.next_multiple_of(PAGE);
        if protection & PROT_EXEC == 0 {
            self.recording.unexecutable.insert(pages.clone());
        }
        // The patcher may share these pages only because a case file put it there.
        let access = Access { write: protection & PROT_WRITE != 0, execute: true };
        self.machine.memory_mut().protect(pages, access);
        0
    }
}
