//! What reaches the code from outside its own control flow: an interrupt, and the trap for null.

use jitrig_model::stack_map::{StackMap, interrupt_at};
use jitrig_targets::{CodeAddress, Reg};

use crate::exclusive;
use crate::guest::{Guest, Halt};
use crate::machine::{AccessKind, Event, Fault};
use crate::runtime::Runtime;

/// The guest work that either counts as, so that a loop of them ends in good time.
const SIGNAL_WORK: u64 = 50;

/// A seeded fault: the register is stored below sp before one interrupt, and loaded after it.
#[derive(Clone, Copy, Debug)]
pub struct Parked {
    /// The address of the interrupt's record.
    pub record: u64,
    pub register: Reg,
}

impl Parked {
    /// The first word past the red zone, if the guest is at that interrupt and on the stack that it spoils.
    pub fn slot(self, guest: &Guest) -> Option<u64> {
        let (abi, sp) = (guest.machine.abi(), guest.machine.reg(guest.sp));
        let applies = guest.innermost() == self.record && guest.is_on_main_stack(sp);
        applies.then(|| sp - abi.red_zone - abi.word)
    }
}

impl Guest<'_> {
    /// Where the innermost frame is suspended during a visit, as its record has it.
    #[inline]
    pub fn innermost(&self) -> u64 {
        let pc = self.machine.pc().address();
        if self.is_interrupted { interrupt_at(pc) } else { pc }
    }

    /// Makes a visit before the next instruction, which is interruptible.
    pub(crate) fn interrupt(&mut self, runtime: &mut dyn Runtime) -> Result<(), Halt> {
        let (pc, ranges) = (self.machine.pc().address(), &self.image.interruptible);
        // Each instruction is a safepoint of its own, which gets its record when it is first met.
        if self.records.at(interrupt_at(pc)).is_none() {
            let map = &ranges[ranges.partition_point(|range| range.code.end <= pc)].map;
            self.add_safepoints(vec![StackMap { address: interrupt_at(pc), ..map.clone() }]);
            self.in_exclusive_pairs
                .extend(exclusive::is_store_ahead(&self.machine).then_some(interrupt_at(pc)));
        }
        self.machine.charge(SIGNAL_WORK);
        runtime.before_collection(self);
        self.is_interrupted = true;
        let parked = self.parked.and_then(|parked| Some((parked.register, parked.slot(self)?)));
        if let Some((register, slot)) = parked {
            let word = self.machine.reg(register);
            self.machine.memory_mut().set_word(slot, word);
        }
        let visited = self.safepoint(runtime);
        if let Some((register, slot)) = parked {
            let memory = self.machine.memory();
            self.machine.set_reg(register, memory.word(slot).unwrap_or(memory.stack_fill()));
        }
        self.is_interrupted = false;
        visited.and_then(|()| runtime.vouch(&self.image).map_err(Halt::from))
    }

    /// Whether the visit in progress has come between an exclusive load and its store.
    #[inline]
    pub fn is_in_exclusive_pair(&self) -> bool {
        self.is_interrupted && self.in_exclusive_pairs.contains(&self.innermost())
    }

    /// The interruptible instructions that no visit has met.
    pub(crate) fn never_interrupted(&self) -> impl Iterator<Item = u64> {
        let instructions = self.image.interruptible.iter().flat_map(|range| &range.instructions);
        instructions.map(|&pc| interrupt_at(pc)).filter(|&address| self.records.at(address).is_none())
    }

    /// The function that `event` becomes a call of, if it is a load or store through null.
    pub fn trap_for(&self, event: Event) -> Option<CodeAddress> {
        let is_null =
            matches!(event, Event::Fault(Fault::Access { kind, page: 0, .. }) if kind != AccessKind::Fetch);
        self.image.null_trap.filter(|_| is_null)
    }

    /// Calls the trap as if from the instruction that has faulted. `None` if `event` stays a crash.
    pub(crate) fn trap(&mut self, event: Event) -> Option<()> {
        let (trap, pc) = (self.trap_for(event)?, self.machine.pc());
        let next = pc.at(self.machine.instruction_at(pc)?.end());
        self.machine.charge(SIGNAL_WORK);
        self.machine.divert(trap, next)
    }
}
