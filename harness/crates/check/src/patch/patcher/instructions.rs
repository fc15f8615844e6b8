//! What a patcher's own instructions do: its stores, barriers and cache maintenance.

use jitrig_model::error::Result;
use jitrig_targets::patch::rules::{Nuance, cache_type, flags_satisfy};
use jitrig_targets::{CacheOperation, Condition, Effect, Fence, Instruction, Ordering, RegSet, decode};
use jitrig_vm::machine::{AccessKind, Event};

use super::Turn;
use crate::patch::byte_set::ByteSet;
use crate::patch::plan::{Step, Write};

/// How an instruction's loads and its stores are ordered, if it has any.
#[derive(Default)]
pub(super) struct Orderings {
    pub load: Option<Ordering>,
    pub store: Option<Ordering>,
}

impl Orderings {
    pub fn of(effects: &[Effect]) -> Orderings {
        effects.iter().fold(Orderings::default(), |found, effect| match *effect {
            Effect::Load { ordering, .. } => Orderings { load: Some(ordering), ..found },
            Effect::Store { ordering, .. } => Orderings { store: Some(ordering), ..found },
            _ => found,
        })
    }

    /// Whether it loads atomically, and whether it stores so. An exclusive access does only one.
    pub fn atomic(&self) -> (bool, bool) {
        (self.load.is_some_and(|load| load.atomic), self.store.is_some_and(|store| store.atomic))
    }
}

impl Turn<'_, '_> {
    /// The next instruction, unless its condition fails.
    pub fn next_instruction(&self) -> Option<Instruction> {
        let (machine, isa) = (&self.guest.machine, self.guest.image.isa);
        let at = machine.pc();
        self.guest.image.segment_at(at.address())?;
        let instruction =
            decode(isa, machine.memory().bytes_up_to(at.address(), 16), at, &mut machine.it_state())?;
        match instruction.condition {
            // Where fetches are coherent, only branches have conditions, and the flags lie elsewhere.
            Some(Condition::Flags(relation)) if !isa.patch_rules().is_coherent() => {
                flags_satisfy(machine.flags(), relation).then_some(instruction)
            }
            _ => Some(instruction),
        }
    }

    pub(super) fn run_instruction(&mut self) -> Result<Event> {
        let instruction = self.next_instruction();
        let effects = instruction.as_ref().map_or(&[][..], Instruction::effects);
        if let Some(instruction) = &instruction {
            self.state.pc = instruction.address;
        }
        effects.iter().for_each(|effect| self.maintain(effect));
        let nuance = instruction.as_ref().and_then(self.guest.image.isa.patch_rules().nuance);
        let before = *self.guest.machine.registers();
        let event = self.guest.machine.step();
        self.state.accesses = self.guest.machine.take_accesses();
        let Orderings { load, store } = Orderings::of(effects);
        let (mut load, mut store) = (load.unwrap_or_default(), store.unwrap_or_default());
        self.state.has_missed = false;
        match nuance {
            Some(Nuance::ReadsCacheType(to)) => {
                self.guest.machine.set_reg(to, cache_type(self.state.patcher.line))
            }
            Some(Nuance::ComparesWith(expected)) => {
                let expected = expected.map_or(0, |reg| before[reg.index()]);
                let found = self.state.accesses.first();
                self.state.has_missed =
                    found.is_some_and(|found| (found.old ^ expected) << (64 - 8 * found.size.min(8)) != 0);
                store.release &= !self.state.has_missed;
            }
            Some(Nuance::PassesReleases) => load.acquire = false,
            Some(Nuance::Streams) => store.non_temporal = true,
            None => {}
        }
        // An exclusive store writes one register, which is 0 if it succeeds.
        let status = instruction.iter().flat_map(|known| known.writes().and(RegSet::GENERAL).iter()).next();
        if let Some(status) = status.filter(|_| store.atomic && !load.atomic) {
            store.release &= self.guest.machine.reg(status) == 0;
        }
        if !matches!(event, Event::Fault(_)) {
            self.note_accesses(load, store)?;
        }
        Ok(event)
    }

    fn maintain(&mut self, effect: &Effect) {
        match *effect {
            Effect::Fence(Fence::Memory { loads, stores, shared, completes }) => {
                if loads && stores && shared && completes {
                    let flushed = self.state.caches.complete();
                    self.state.recording.lacks_refetch |= !flushed.is_empty();
                    self.state.recording.steps.extend(flushed.into_iter().map(Step::Flush));
                } else if self.state.caches.is_under_way() {
                    let here = self.here();
                    self.state.caches.note_weak_barrier(here);
                }
                if stores && shared {
                    self.barrier();
                }
            }
            Effect::Fence(Fence::Instruction) if self.guest.image.isa.patch_rules().is_coherent() => {
                self.barrier()
            }
            Effect::Fence(Fence::Instruction) => self.state.recording.lacks_refetch = false,
            Effect::Cache(CacheOperation::CleanData, at) => {
                self.state.caches.clean(self.original(self.untagged(self.guest.machine.reg(at))));
            }
            Effect::Cache(CacheOperation::InvalidateInstructions, at) => {
                let address = self.untagged(self.guest.machine.reg(at));
                let refusal = match self.original(address) == address {
                    true => self.state.caches.invalidate(address),
                    false => Some("it is given the second mapping, and threads fetch from the first".into()),
                };
                if let Some(reason) = refusal {
                    self.note_futile(format!("the `ic` at {} does not count: {reason}", self.here()));
                }
            }
            _ => {}
        }
    }

    /// What one instruction stores is one write.
    fn note_accesses(&mut self, load: Ordering, store: Ordering) -> Result<()> {
        let mut stored = ByteSet::default();
        for access in &self.state.accesses {
            let alters = || {
                self.guest.machine.memory().bytes(access.address, access.size)
                    != Some(&access.old.to_le_bytes()[..access.size as usize])
            };
            match access.kind {
                // Unicorn writes the old value back when a compare-and-swap or an exclusive store fails.
                AccessKind::Write if store.atomic && !alters() => {}
                AccessKind::Write => stored.insert(access.range()),
                _ => self.state.recording.loaded.insert(access.range()),
            }
        }
        if load.acquire {
            self.acquire();
        }
        let sizes = self
            .state
            .accesses
            .iter()
            .filter(|access| access.kind == AccessKind::Write)
            .map(|access| access.size);
        let element =
            sizes.max().filter(|_| !store.atomic && !self.guest.image.isa.patch_rules().is_coherent());
        for run in stored.runs() {
            self.note_write(
                run,
                Write {
                    release: store.release,
                    non_temporal: store.non_temporal,
                    element,
                    ..Write::default()
                },
            )?;
        }
        let is_locked = self.guest.image.isa.patch_rules().is_coherent() && store.atomic;
        if is_locked || load.acquire && store.release {
            self.barrier();
        } else if store.release {
            self.release();
        }
        Ok(())
    }

    pub(super) fn barrier(&mut self) {
        let steps = &mut self.state.recording.steps;
        // Where fetches are coherent, a flush is no barrier.
        if steps.last().is_some_and(|last| matches!(last, Step::Flush(_)))
            && self.guest.image.isa.patch_rules().is_coherent()
        {
            steps.push(Step::Barrier);
        }
        self.barrier_after_writes();
    }

    pub(super) fn barrier_after_writes(&mut self) {
        if let Some(Step::Write(_)) = self.state.recording.steps.last() {
            self.state.recording.steps.push(Step::Barrier);
        }
        self.state.after_release = None;
    }

    pub(super) fn release(&mut self) {
        self.state.after_release = Some(self.state.recording.steps.len());
    }

    /// An acquire keeps what follows it behind the last release.
    pub(super) fn acquire(&mut self) {
        let steps = &mut self.state.recording.steps;
        if let Some(after) = self.state.after_release.take()
            && let Some([.., Step::Write(_)]) = steps.get(..after)
        {
            steps.insert(after, Step::Barrier);
        }
    }
}
