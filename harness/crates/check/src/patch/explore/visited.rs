//! The states that need no second visit.
//!
//! A thread that has seen less can still do all that one which has seen more can, so the smaller
//! view covers the larger. And what a thread saw in bytes that it never uses again is left out:
//! that keeps sites which do not affect each other from being tried in every combination. Which
//! bytes are used again is learnt on the way, and a search that merged too soon starts afresh.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::choices::Sight;
use crate::patch::byte_set::ByteSet;
use crate::patch::lag::Lag;
use crate::patch::patched_code::PatchedCode;
use crate::patch::thread::{Fingerprint, Thread};
use crate::patch::view::View;

/// How many views of one state are tried as covers for a new one.
const COVERS: usize = 8;

/// A thread's state, the handshake that it has yet to answer, how many it may answer, and its lag.
type State = (Fingerprint, usize, u64, Option<Lag>);

/// What is known of one state.
#[derive(Default)]
struct Visits {
    covers: Vec<View>,
    views: FxHashSet<View>,
    /// The thread's [`Thread::readings`] at the first.
    readings: u64,
}

#[derive(Default)]
pub(super) struct Visited {
    states: FxHashMap<State, Visits>,
    len: u64,
    reused: ByteSet,
    has_left_out: bool,
    has_merged: bool,
    has_learnt: bool,
    pub has_ignored_time: bool,
}

impl Visited {
    pub fn new(code: &PatchedCode) -> Self {
        let instructions = [&code.runs.old, &code.runs.new].into_iter().flat_map(|trace| &trace.instructions);
        let repeated = instructions.filter(|(_, ran)| ran.times > 1).map(|(&start, ran)| start..ran.end);
        Visited { reused: repeated.collect(), ..Visited::default() }
    }

    pub fn begin(&mut self) {
        *self = Visited { reused: std::mem::take(&mut self.reused), ..Visited::default() };
    }

    /// In a long loop, later passes do not come to the states of earlier ones.
    pub fn forget_states(&mut self) {
        (self.states, self.len) = Default::default();
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether no merge rested on bytes that turned out to be used again.
    pub fn has_merged_rightly(&self) -> bool {
        !(self.has_left_out && self.has_merged && self.has_learnt)
    }

    /// A thread with this sight is about to use `range`.
    pub fn note_use(&mut self, sight: &Sight, range: &Range<u64>) {
        let floors = sight.lag.iter().flat_map(|lag| [&lag.fetched, &lag.loaded]);
        for address in floors.chain([&sight.view]).flat_map(|view| view.bytes_ahead_in(range)) {
            if !self.reused.contains(address) {
                self.reused.insert(address..address + 1);
                self.has_learnt = true;
            }
        }
    }

    /// False if the state is covered by one that was added before.
    pub fn insert(
        &mut self,
        code: &PatchedCode,
        thread: &mut Thread,
        sight: &Sight,
        safepoints: u64,
    ) -> bool {
        let mut trimmed = |view: &View| {
            let latest: Vec<_> =
                view.latest.iter().copied().filter(|entry| self.reused.contains(entry.0)).collect();
            self.has_left_out |= latest.len() < view.latest.len();
            View { latest, ..*view }
        };
        let lag = sight.lag.as_deref().cloned().map(|mut lag| {
            (lag.fetched, lag.loaded) = (trimmed(&lag.fetched), trimmed(&lag.loaded));
            lag
        });
        let view = trimmed(&sight.view);
        let answers = if code.has_handshake() { safepoints } else { 0 };
        let (state, now) =
            ((thread.fingerprint(), code.open_handshake(&view), answers, lag), thread.readings());
        let Visits { covers, views, readings } =
            self.states.entry(state).or_insert_with(|| Visits { readings: now, ..Visits::default() });
        if covers.iter().any(|cover| code.order.is_within(cover, &view)) || !views.insert(view.clone()) {
            self.has_merged = true;
            self.has_ignored_time |= *readings != now;
            return false;
        }
        if code.is_only_read() && covers.len() < COVERS {
            covers.push(view);
        }
        self.len += 1;
        true
    }
}
