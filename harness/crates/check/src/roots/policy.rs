//! What one run does at its safepoints. Replays differ from the first run only in their policy.

use std::rc::Rc;

use jitrig_model::stack_map::{Location, StackMap};
use jitrig_targets::RegSet;
use jitrig_vm::Parked;
use jitrig_vm::machine::{Limits, OnClobber};
use rustc_hash::FxHashSet;

use super::Gc;
use super::stores::HeapWord;

#[derive(Clone, Debug)]
pub struct RunPolicy {
    pub gc: Gc,
    pub limits: Limits,
    /// See [`jitrig_vm::Guest::substitutes`].
    pub substitutes: Vec<(u64, StackMap)>,
    pub parked: Option<Parked>,
    pub(super) on_clobber: OnClobber,
    /// Later visits check the maps but neither poison nor move.
    pub(super) last_active_visit: u64,
    /// Whether those later visits let a wrong map pass.
    pub(super) forgives_later_maps: bool,
    /// A visit that checks the heap's fields even if it moves nothing.
    pub(super) audit_visit: Option<u64>,
    /// What the last active visit does instead of the usual.
    pub(super) experiment: Option<Experiment>,
    /// Return addresses and locations where an integer looked like an address.
    pub(super) exempt: FxHashSet<(u64, Location)>,
    pub(super) out_parameters: FxHashSet<OutParameter>,
    /// Leaves a root or field that holds no object alone, to see whether the program minds.
    pub(super) tolerates_bad_roots: bool,
    /// Starts the heap at another address.
    pub(super) shifts_heap: bool,
    /// The last call to an import that clobbers anything, and what that one call may clobber.
    pub(super) last_clobber: (u64, RegSet),
    /// Which of [`jitrig_vm::Spoiler::VARIANTS`] imports leave behind.
    pub(super) spoiling: usize,
    /// Whether interrupts leave zeros in place of the values below sp, and not the usual fill.
    pub(super) zeroes_below_stack: bool,
    /// Whether visits that do not act still free garbage, with every pointer kept valid, when the
    /// heap is nearly full.
    pub(super) reclaims: bool,
    /// Notes each word that is stored in a conservative object and looks like an address.
    pub(super) surveys_heap_words: bool,
    /// Those that are integers, once that has been asked.
    pub(super) heap_integers: Option<Rc<FxHashSet<HeapWord>>>,
    /// See [`jitrig_vm::Guest::result_width`], if the result is narrower than a word.
    pub(super) result_width: Option<(u64, bool)>,
}

/// The record of a call, and the return address and location of a slot in which it leaves a result.
pub(super) type OutParameter = (u64, (u64, Location));

/// A visit that does something else, to tell which word is at fault.
#[derive(Clone, Debug)]
pub(super) enum Experiment {
    /// Moves, or poisons. `only` picks the suspects to treat as their map says, by their order at
    /// that visit; the others are kept valid, as if the map were right about them.
    LeaveStale { moves: bool, only: Option<Vec<usize>> },
    /// Moves with every suspect kept valid, and with the nth way of giving a derived pointer that
    /// lies outside every object another base.
    TryOtherBase(usize),
    /// Moves nothing. Lists the unlisted words that point into no object, and spoils one of them.
    CorruptPlainWord(Option<usize>),
    /// Moves nothing. Lists the words that the code has left below sp, and overwrites these or all.
    OverwriteBelowStack(Option<Vec<usize>>),
}

impl RunPolicy {
    pub fn new(gc: Gc, limits: Limits) -> Self {
        RunPolicy {
            gc,
            limits,
            substitutes: Vec::new(),
            parked: None,
            on_clobber: OnClobber::Ignore,
            last_active_visit: if gc == Gc::Off { 0 } else { u64::MAX },
            forgives_later_maps: gc == Gc::Off,
            audit_visit: None,
            experiment: None,
            exempt: FxHashSet::default(),
            out_parameters: FxHashSet::default(),
            tolerates_bad_roots: gc == Gc::Off,
            shifts_heap: false,
            last_clobber: (u64::MAX, RegSet::EMPTY),
            spoiling: 0,
            zeroes_below_stack: false,
            reclaims: gc != Gc::Off,
            surveys_heap_words: false,
            heap_integers: None,
            result_width: None,
        }
    }

    /// The same run with no map checked and nothing moved.
    pub(super) fn gc_off(&self) -> Self {
        RunPolicy {
            substitutes: self.substitutes.clone(),
            parked: self.parked,
            reclaims: self.reclaims,
            heap_integers: self.heap_integers.clone(),
            result_width: self.result_width,
            ..RunPolicy::new(Gc::Off, self.limits)
        }
    }

    /// Likewise, with no register spoilt either.
    pub(super) fn unspoilt(&self) -> Self {
        RunPolicy { last_clobber: (0, RegSet::EMPTY), ..self.gc_off() }
    }

    #[inline]
    pub(super) fn is_integer(&self, word: HeapWord) -> bool {
        self.heap_integers.as_ref().is_some_and(|integers| integers.contains(&word))
    }

    /// Whether a fault that this visit catches is let pass.
    pub(super) fn forgives(&self, visit: u64) -> bool {
        self.forgives_later_maps && (visit > self.last_active_visit || self.gc == Gc::Off)
    }

    /// Which of the registers that an import may clobber this call to it does.
    #[inline]
    pub(super) fn clobbered(&self, call: u64, registers: RegSet) -> RegSet {
        let (last, only) = self.last_clobber;
        match call.cmp(&last) {
            std::cmp::Ordering::Less => registers,
            std::cmp::Ordering::Equal => registers.and(only),
            std::cmp::Ordering::Greater => RegSet::EMPTY,
        }
    }
}
