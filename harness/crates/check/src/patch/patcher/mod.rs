//! Runs a user's patcher alone, an instruction at a time, and writes down its steps.

mod atomics;
mod caches;
mod library;

use std::ops::Range;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{Access, Image, Segment};
use jitrig_targets::patch::rules::{Maintenance, cache_type};
use jitrig_vm::machine::{AccessKind, Event, Fault, Limits, Machine};
use rustc_hash::FxHashMap;

use super::byte_set::ByteSet;
use super::plan::{Step, Write};
use caches::Caches;
pub use library::NAMES as PATCHER_LIBRARY;

/// How far above the code its second, writable mapping lies.
pub const ALIAS_DISTANCE: u64 = 0x3000_0000;
const MAX_INSTRUCTIONS: u64 = 2_000_000;

/// A call of a patcher, and the system that it runs on.
#[derive(Clone, Debug)]
pub struct Patcher {
    pub function: u64,
    pub args: Vec<u64>,
    /// Functions of its objects that run first.
    pub constructors: Vec<u64>,
    /// Zeroed data of the image, which holds `errno` and then what it allocates.
    pub arena: Range<u64>,
    /// Bytes in a cache line.
    pub line: u64,
    /// Code is read-only until the patcher changes that.
    pub is_protected: bool,
    pub has_alias: bool,
}

#[derive(Default)]
pub(super) struct Recording {
    pub steps: Vec<Step>,
    /// The bytes that they write.
    written: usize,
    pub loaded: ByteSet,
    /// Pages of code that it made unexecutable for a while.
    pub unexecutable: ByteSet,
    /// Whether it flushed by hand and returned with no `isb`.
    pub lacks_refetch: bool,
    pub failure: Option<Failure>,
}

/// Why a patcher did not return.
pub(super) struct Failure {
    pub kind: Kind,
    pub pc: u64,
    pub what: String,
}

struct Recorder<'a> {
    image: &'a Image,
    patcher: &'a Patcher,
    machine: Machine,
    caches: Caches,
    recording: Recording,
    /// Bytes of the arena that are given out.
    allocated: u64,
    /// The last instruction of the patcher's own.
    pc: u64,
}

pub(super) fn record(image: &Image, patcher: &Patcher, limits: Limits) -> Result<Recording> {
    // A flush that the code defines is under test, and no service stands in for it.
    let mut image = image.clone();
    let is_flush = |import: usize| matches!(&*image.imports[import], "flush_icache" | "__clear_cache");
    image.overrides.retain(|&(_, import)| !is_flush(import));
    let image = &image;
    let mut machine = Machine::new(image)?;
    machine.limits = limits;
    for code in image.segments.iter().filter(|s| s.access.execute) {
        let access = Access { write: !patcher.is_protected, execute: true };
        machine.memory_mut().protect(code.range(), access);
        if patcher.has_alias {
            machine.load(&Segment {
                address: code.address + ALIAS_DISTANCE,
                access: Access::DATA,
                ..code.clone()
            })?;
        }
    }
    machine.log_accesses();
    let mut recorder = Recorder {
        image,
        patcher,
        machine,
        caches: Caches::new(patcher.line),
        recording: Recording::default(),
        allocated: library::ALIGNMENT,
        pc: 0,
    };
    let constructors = patcher.constructors.iter().map(|&at| (at, &[][..]));
    for (function, args) in constructors.chain([(patcher.function, &patcher.args[..])]) {
        if recorder.recording.failure.is_none() {
            recorder.barrier();
            recorder.machine.call(function, args);
            recorder.run()?;
        }
    }
    Ok(recorder.recording)
}

impl Recorder<'_> {
    fn run(&mut self) -> Result<()> {
        let rules = self.image.isa.patch_rules();
        let mut decoded = FxHashMap::default();
        for _ in 0..MAX_INSTRUCTIONS {
            let pc = self.machine.pc();
            let maintenance = *decoded.entry(pc).or_insert_with(|| {
                let instruction = self.machine.instruction_at(pc);
                instruction.as_ref().and_then(rules.maintenance)
            });
            if self.image.segment_at(pc).is_some() {
                self.pc = pc & !self.image.isa.abi().mode_bit;
            }
            if maintenance.is_some_and(|what| self.maintain(what)) {
                self.machine.set_pc(pc + rules.longest_instruction);
                continue;
            }
            let event = self.machine.step();
            jitrig_vm::unloaded(self.image, &self.machine, event).map_or(Ok(()), Err)?;
            if !matches!(event, Event::Fault(_)) {
                self.note_accesses(maintenance == Some(Maintenance::Release));
            }
            match event {
                Event::Paused => {}
                Event::Import(index) if index < self.image.imports.len() => self.call(index)?,
                Event::SystemCall => self.system_call()?,
                Event::Returned => return Ok(()),
                Event::Fault(Fault::Access { kind, page, mapped }) => self.fault(kind, page, mapped),
                Event::BudgetSpent => break,
                Event::DeadlinePassed => {
                    bail!("stopped by the wall clock, with no verdict; see --timeout")
                }
                Event::Unreliable => bail!(
                    "not checkable: Unicorn lacks or gets wrong the patcher's instruction at {}",
                    self.image.symbols.describe(self.machine.pc())
                ),
                _ => self.fail(Kind::Crash, "traps".to_owned()),
            }
            if self.recording.failure.is_some() {
                return Ok(());
            }
            if self.recording.written > super::MAX_WRITTEN_BYTES {
                return Err(super::writes_too_much());
            }
        }
        let what = "is still running when its budget is spent".to_owned();
        self.fail(Kind::Timeout, what);
        Ok(())
    }

    fn fault(&mut self, kind: AccessKind, address: u64, is_mapped: bool) {
        let verb = match kind {
            AccessKind::Read => "loads from",
            AccessKind::Write => "stores to",
            AccessKind::Fetch => "jumps to",
        };
        let state = if is_mapped { "protected" } else { "unmapped" };
        let page = address / PAGE * PAGE;
        self.fail(Kind::Crash, format!("{verb} the {state} page at {page:#x}"));
    }

    fn fail(&mut self, kind: Kind, what: String) {
        let pc = self.pc;
        (self.recording.failure).get_or_insert(Failure { kind, pc, what });
    }

    /// True if that is all that the instruction does, so that it need not run.
    fn maintain(&mut self, what: Maintenance) -> bool {
        match what {
            Maintenance::Release => return false,
            Maintenance::Barrier => self.barrier(),
            Maintenance::Completion => {
                let flushed = self.caches.complete();
                self.recording.lacks_refetch |= !flushed.is_empty();
                (self.recording.steps).extend(flushed.into_iter().map(Step::Flush));
                self.barrier();
            }
            Maintenance::Refetch => self.recording.lacks_refetch = false,
            Maintenance::CleanLine(at) => self.caches.clean(self.original(self.machine.reg(at))),
            Maintenance::InvalidateLine(at) => self.caches.invalidate(self.machine.reg(at)),
            Maintenance::ReadCacheType(to) => {
                self.machine.set_reg(to, cache_type(self.patcher.line));
            }
        }
        true
    }

    fn barrier(&mut self) {
        if let Some(Step::Write(_)) = self.recording.steps.last() {
            self.recording.steps.push(Step::Barrier);
        }
    }

    fn flush(&mut self, start: u64, end: u64) {
        self.recording.steps.push(Step::Flush(start..end.max(start)));
        self.recording.lacks_refetch = false;
    }

    /// What one instruction stores is one write.
    fn note_accesses(&mut self, release: bool) {
        let mut stored = ByteSet::default();
        for access in self.machine.take_accesses() {
            let range = access.address..access.address + access.size;
            match access.kind {
                AccessKind::Write => stored.insert(range),
                _ => self.recording.loaded.insert(range),
            }
        }
        stored.runs().for_each(|run| self.note_write(run, release));
    }

    fn note_write(&mut self, range: Range<u64>, release: bool) {
        let address = self.original(range.start);
        let bytes = self.machine.memory().bytes(range.start, range.end - range.start);
        let (Some(access), Some(bytes)) = (self.machine.memory().image_access(address), bytes) else {
            return;
        };
        self.recording.written += bytes.len();
        let bytes = bytes.to_vec();
        if self.patcher.has_alias && access.execute {
            self.machine.write_code(address, &bytes);
            self.machine.write_code(address + ALIAS_DISTANCE, &bytes);
        }
        let write = Write { address, bytes, release };
        self.caches.dirty(write.range());
        self.recording.steps.push(Step::Write(write));
    }

    /// A store by a library function, which protection stops as it would the patcher's own.
    fn store(&mut self, address: u64, bytes: &[u8], release: bool) {
        if bytes.is_empty() {
            return;
        }
        let range = address..address.saturating_add(bytes.len() as u64);
        let memory = self.machine.memory();
        let is_protected = |&at: &u64| memory.image_access(at).is_some_and(|access| !access.write);
        let pages = (range.start / PAGE * PAGE..range.end).step_by(PAGE as usize);
        if let Some(page) = pages.into_iter().find(is_protected) {
            self.fault(AccessKind::Write, page, true);
        } else if self.machine.write_code(address, bytes).is_none() {
            self.fault(AccessKind::Write, address, false);
        } else {
            self.note_write(range, release);
        }
    }

    fn load(&mut self, address: u64, size: u64) -> Vec<u8> {
        self.machine.memory_mut().grow_stack(address);
        let bytes = self.machine.memory().bytes(address, size).map(<[u8]>::to_vec);
        if bytes.is_none() && size > 0 {
            self.fault(AccessKind::Read, address, false);
        }
        bytes.unwrap_or_default()
    }

    /// The address in the image of an address that may be in the second mapping.
    fn original(&self, address: u64) -> u64 {
        let original = address.wrapping_sub(ALIAS_DISTANCE);
        let is_code = (self.image.segment_at(original)).is_some_and(|s| s.access.execute);
        if self.patcher.has_alias && is_code { original } else { address }
    }

    fn system_call(&mut self) -> Result<()> {
        let rules = self.image.isa.patch_rules();
        let number = self.machine.reg(rules.call_number);
        let args = rules.call_args.map(|reg| self.machine.reg(reg));
        let Some(call) = rules.system_call(number) else {
            bail!(
                "the patcher makes system call {number}; only cacheflush, mprotect and membarrier are known"
            );
        };
        let result = self.serve(call, args);
        self.machine.set_reg(self.image.isa.abi().result, result as u64);
        Ok(())
    }
}
