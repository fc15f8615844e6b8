//! What a runtime does to a guest while it serves an import.

use jitrig_model::finding::Kind;
use jitrig_model::image::layout::{IMAGE_START, IMPORT_START};
use jitrig_model::signature::{Argument, Type};
use jitrig_model::stack_map::Location;
use jitrig_targets::RegSet;

use crate::guest::{Guest, Halt};
use crate::heap::WordKind;
use crate::monitor::Barrier;
use crate::runtime::Runtime;
use crate::show;

impl Guest<'_> {
    /// An argument of the import that is being served. An unmapped one reads as 0.
    #[inline]
    pub fn call_arg(&self, arg: &Argument) -> u64 {
        match arg.at {
            Location::Register(reg) => match reg.lane_number() {
                Some(lane) => self.machine.lane(lane),
                None => self.machine.reg(reg),
            },
            Location::Memory { base, offset } => {
                let address = self.machine.reg(base).wrapping_add_signed(offset.into());
                let size = if arg.holds == Type::Double { 8 } else { self.machine.abi().word };
                self.machine.memory().bytes(address, size).map_or(0, crate::machine::read_word)
            }
        }
    }

    /// Likewise, for the import that the machine has stopped at and that has yet to be served.
    pub fn entry_arg(&self, arg: &Argument) -> u64 {
        let at = match arg.at {
            Location::Memory { base, offset } => {
                Location::Memory { base, offset: offset + self.machine.abi().pushed_by_call() as i32 }
            }
            register => register,
        };
        self.call_arg(&Argument { at, ..*arg })
    }

    pub fn call_args(&self, args: &[Argument]) -> Vec<u64> {
        args.iter().map(|arg| self.call_arg(arg)).collect()
    }

    /// To pass a reference is to use it, so one that is stale or spoilt ends the run.
    #[inline]
    pub fn check_reference_args(&self, args: &[Argument]) -> Result<(), Halt> {
        for (index, arg) in args.iter().enumerate().filter(|(_, arg)| arg.holds == Type::Ref) {
            let word = self.call_arg(arg);
            let is_bad = match self.heap.classify(self.machine.memory(), word) {
                WordKind::Object(_) | WordKind::Interior(_) => false,
                value => {
                    value == WordKind::Stale
                        || self.register_filled_with(word).is_some()
                        || word == self.machine.memory().stack_fill()
                }
            };
            if is_bad {
                let (name, value) = (&self.image.imports[self.last_import.0], show::word(self, word));
                let message = format!("`{name}` takes a reference as argument {index}, and is given {value}");
                return Err(self.fault_in_import(Kind::Crash, message));
            }
        }
        Ok(())
    }

    /// Tells the monitor of a write barrier.
    pub fn barrier(&mut self, runtime: &dyn Runtime, barrier: Barrier) {
        if let Some(log) = &mut self.barrier_log {
            log.push(barrier.clone());
        }
        self.with_monitor(|monitor, guest| monitor.barrier(guest, runtime, barrier));
    }

    /// A [`Guest::safepoint`] that keeps valid the references among `values`, which are those of `args`.
    pub fn safepoint_holding(
        &mut self,
        runtime: &dyn Runtime,
        args: &[Argument],
        values: &mut [u64],
    ) -> Result<(), Halt> {
        let is_reference = |(arg, word): &(&Argument, &mut u64)| {
            matches!(arg.holds, Type::Ref | Type::Any)
                && matches!(self.heap.classify(self.machine.memory(), **word), WordKind::Object(_))
        };
        let references = Vec::from_iter(args.iter().zip(values).filter(is_reference));
        self.handles = references.iter().map(|(_, word)| **word).collect();
        self.safepoint(runtime)?;
        references.into_iter().zip(self.handles.drain(..)).for_each(|((_, word), moved)| *word = moved);
        Ok(())
    }

    /// Makes the import that is being served the end of the run. Its result is the run's, if that is
    /// among the registers that it has `defined`.
    pub fn end_in_import(&mut self, defined: RegSet) {
        let register = self.machine.abi().result;
        let result = match defined.contains(register) {
            true => self.result_text(self.machine.reg(register)),
            false => format!("a call of {}", self.image.imports[self.last_import.0]),
        };
        self.early_result = Some(result);
    }

    /// A finding at the call to the import that is being served.
    pub fn fault_in_import(&self, kind: Kind, message: String) -> Halt {
        let call = show::instruction_ending_at(self, self.last_import.1);
        show::finding_at(self, kind, call.unwrap_or(self.last_import.1), message).into()
    }

    /// Bytes that the guest passed to `import`. Unmapped ones are a crash, as in real code.
    pub fn read_for(&self, import: usize, address: u64, len: u64) -> Result<&[u8], Halt> {
        if len == 0 {
            return Ok(&[]);
        }
        let bytes = self.machine.memory().bytes(address, len);
        let is_import = (IMPORT_START..IMAGE_START).contains(&address);
        bytes.filter(|_| !is_import).ok_or_else(|| {
            let name = &self.image.imports[import];
            if let Some(error) = self.undefined_variable(&format!("`{name}`"), address) {
                return error.into();
            }
            self.fault_in_import(
                Kind::Crash,
                format!("`{name}` is given {len} bytes at {address:#x}, which are not mapped"),
            )
        })
    }

    /// A zeroed object. Gives the address of its first byte. Nothing moves.
    pub fn allocate(&mut self, size: u64, layout: u64) -> Result<u64, Halt> {
        self.allocate_adjacent(&[(size, layout)])
    }

    /// Like [`Guest::allocate`], for objects that the guest expects one right after another.
    pub fn allocate_adjacent(&mut self, objects: &[(u64, u64)]) -> Result<u64, Halt> {
        let before = self.heap.allocated_bytes;
        let address = self.heap.allocate(self.machine.memory_mut(), objects)?;
        self.machine.charge((self.heap.allocated_bytes - before) / 8);
        Ok(address)
    }
}
