//! The monitor that checks a guest's maps, and what it remembers from visit to visit.

use std::ops::Range;
use std::rc::Rc;

use jitrig_model::barrier::BarrierRules;
use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_model::stack_map::interrupted;
use jitrig_targets::RegSet;
use jitrig_vm::machine::OnClobber;
use jitrig_vm::runtime::{Field, Runtime};
use jitrig_vm::{Barrier, Cell, Guest, Halt, Monitor, Walk};

use super::barriers::Ledger;
use super::blame::Suspect;
use super::collect::Collector;
use super::frame_cache::{CheckedFrame, FrameCache};
use super::listing::Listed;
use super::move_budget::MoveBudget;
use super::stores::HeapWord;
use super::visit::Visit;
use super::{Gc, RunPolicy};

pub(super) struct RootChecker {
    pub policy: Rc<RunPolicy>,
    /// Sorted by place once the walk is done.
    pub listed: Vec<Listed>,
    pub walked: Vec<CheckedFrame>,
    pub cache: FrameCache,
    pub omitted_registers: RegSet,
    /// As the last visit has left it.
    pub walk: Walk,
    pub collector: Collector,
    pub budget: MoveBudget,
    pub ledger: Ledger,
    /// Whether a field has come to hold something that only a move can judge.
    pub needs_tracing: bool,
    /// Whether a conservative object has held a word that looks like an address.
    pub saw_ambiguous_word: bool,
    /// Whether an interrupt has overwritten something that the code had left below sp.
    pub overwrote_below_stack: bool,
    /// The visit that is next to check the global roots, if it does not move.
    pub next_global_audit: u64,
    /// See [`RunPolicy::surveys_heap_words`].
    pub heap_words: Vec<HeapWord>,
    /// What the experiment's visit found, and its innermost return address.
    pub suspects: Vec<Suspect>,
    pub experiment_pc: u64,
    /// The import and return address of the last call that the policy lets clobber anything.
    pub last_clobbering_call: (usize, u64),
    /// These are kept for their capacity.
    pub scratch: Vec<(Cell, u64)>,
    pub changes: Vec<Range<u64>>,
    pub fields: Vec<Field>,
    pub globals: Vec<u64>,
}

impl RunPolicy {
    /// A guest whose maps are checked as this says.
    pub fn guest<'a>(&self, image: &'a Image, runtime: &dyn Runtime) -> Result<Guest<'a>> {
        let mut guest = Guest::new(image, runtime, self.limits)?;
        if self.shifts_heap {
            guest.heap.shift(guest.machine.memory_mut());
        }
        if self.gc != Gc::Off || self.surveys_heap_words {
            guest.machine.memory_mut().watch_heap();
        }
        guest.vary_spoiling(self.spoiling);
        guest.result_width = self.result_width.unwrap_or(guest.result_width);
        guest.substitutes.clone_from(&self.substitutes);
        guest.parked = self.parked;
        let rules = if self.gc == Gc::Off { BarrierRules::default() } else { runtime.barrier_rules() };
        guest.set_monitor(RootChecker::new(self.clone(), rules));
        Ok(guest)
    }
}

impl RootChecker {
    fn new(policy: RunPolicy, rules: BarrierRules) -> Self {
        RootChecker {
            policy: Rc::new(policy),
            listed: Vec::new(),
            walked: Vec::new(),
            cache: FrameCache::default(),
            omitted_registers: RegSet::EMPTY,
            walk: Walk::default(),
            collector: Collector::default(),
            budget: MoveBudget::default(),
            ledger: Ledger::new(rules),
            needs_tracing: false,
            saw_ambiguous_word: false,
            overwrote_below_stack: false,
            next_global_audit: 0,
            heap_words: Vec::new(),
            suspects: Vec::new(),
            experiment_pc: 0,
            last_clobbering_call: (0, 0),
            scratch: Vec::new(),
            changes: Vec::new(),
            fields: Vec::new(),
            globals: Vec::new(),
        }
    }

    /// The checker of a guest from [`RunPolicy::guest`].
    pub fn of<'g>(guest: &'g Guest) -> &'g RootChecker {
        guest.monitor().expect("the guest was made from a policy")
    }

    /// A visit that spares the registers, and overwrites the stack below sp as a signal's frame would.
    #[inline(never)]
    fn interrupt(&mut self, guest: &mut Guest, runtime: &dyn Runtime) -> Result<(), Halt> {
        let bottom = guest.machine.reg(guest.sp).saturating_sub(guest.machine.abi().red_zone);
        guest.machine.memory_mut().grow_stack(bottom);
        let policy = Rc::clone(&self.policy);
        Visit { guest, policy: &policy, checker: self }.run(runtime)?;
        self.omitted_registers = RegSet::EMPTY;
        if guest.visits() + u64::from(policy.experiment.is_some()) <= policy.last_active_visit {
            let is_main = guest.is_on_main_stack(bottom);
            let memory = guest.machine.memory_mut();
            self.overwrote_below_stack =
                self.overwrote_below_stack || is_main && memory.has_values_below(bottom);
            match policy.zeroes_below_stack {
                true => memory.zero_values_below(bottom),
                false => memory.spoil_stack_below(bottom),
            }
        }
        Ok(())
    }

    #[inline]
    pub fn forget_frames(&mut self) {
        self.cache.clear();
    }

    /// The memory of the frames that the last walk met, up to `end` on the main stack.
    #[inline(always)]
    pub fn for_each_stack(&self, end: u64, mut look: impl FnMut(Range<u64>)) {
        let Walk { other_stacks, bottom, .. } = &self.walk;
        for index in 0..other_stacks.len() + 1 {
            look(other_stacks.get(index).cloned().unwrap_or(*bottom..end));
        }
    }
}

impl Monitor for RootChecker {
    fn call_begins(&mut self, guest: &mut Guest) {
        self.forget_frames();
        let convention = guest.image.convention;
        let on_clobber = match self.policy.on_clobber {
            OnClobber::Ignore if convention.binds_every_function => OnClobber::Note,
            asked => asked,
        };
        guest.machine.watch_calls(convention, on_clobber);
    }

    fn call_ends(&mut self, guest: &mut Guest, runtime: &dyn Runtime) -> Result<(), Halt> {
        let (policy, visit) = (&Rc::clone(&self.policy), guest.visits());
        let audit = Visit { guest, policy, checker: self }.audit_last_stores(runtime);
        if policy.forgives(visit + 1) { Ok(()) } else { audit }
    }

    fn safepoint(&mut self, guest: &mut Guest, runtime: &dyn Runtime) -> Result<(), Halt> {
        if interrupted(guest.innermost()).is_some() {
            return self.interrupt(guest, runtime);
        }
        let ran = Visit { guest, policy: &Rc::clone(&self.policy), checker: self }.run(runtime);
        if guest.is_past_call() {
            self.omitted_registers = RegSet::EMPTY;
        }
        ran
    }

    fn clobbers(&mut self, guest: &Guest, declared: RegSet) -> RegSet {
        if guest.import_calls == self.policy.last_clobber.0 {
            self.last_clobbering_call = guest.last_import;
        }
        // A reference that the map omitted is left as the visit left it, and so is named if used.
        let omitted = std::mem::take(&mut self.omitted_registers);
        self.policy.clobbered(guest.import_calls, declared).minus(omitted)
    }

    fn barrier(&mut self, guest: &Guest, runtime: &dyn Runtime, barrier: Barrier) {
        if self.ledger.rules.are_on() {
            self.ledger.note_call(guest, runtime, barrier);
        }
    }

    fn frames_rewritten(&mut self) {
        self.forget_frames();
    }
}
