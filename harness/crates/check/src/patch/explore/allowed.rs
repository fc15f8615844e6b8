//! The behaviours of a thread that gets the whole patch between two passes.
//!
//! Following each landing to the end costs the square of the passes. So in a long loop, once a
//! budget is spent, most are followed for a few passes only, and the states on the way are kept: a
//! schedule that comes to one of those is left there. One that does not is run to its end, and
//! nothing is blamed until every landing has been.

use rustc_hash::FxHashSet;

use super::{Explorer, Walk};
use crate::patch::behaviour::{Behaviour, Ending};
use crate::patch::thread::Fingerprint;
use jitrig_model::error::{Result, bail};

/// A loop of more passes than this is long.
const MANY_PASSES: u64 = 128;
/// What a walk may spend in a long loop before it abridges, in work and in schedules.
const THOROUGH: (u64, u64) = (20_000_000, 2000);
/// How many passes a landing is followed for.
const LOOKAHEAD: u64 = 3;
/// How much longer than the old ones the new passes may be.
const SLACK: u64 = 4;
/// What each pass of a long loop adds to the bound on schedules.
const SCHEDULES_A_PASS: u64 = 32;

#[derive(Default)]
pub(super) struct Allowed {
    behaviours: FxHashSet<Behaviour>,
    /// Whether some landing was not followed to its end.
    is_partial: bool,
    /// In a long loop: where passes begin, and allowed states there.
    pass_starts: FxHashSet<u64>,
    states: FxHashSet<Fingerprint>,
    /// More work than the lookahead takes.
    reach: u64,
    /// What the loop adds to the bound on schedules.
    pub extra_schedules: u64,
    /// The cost and the count of schedules when the walk began.
    spent_before: (u64, u64),
}

impl Allowed {
    pub fn begin_walk(&mut self, cost: u64, schedules: u64) {
        self.spent_before = (cost, schedules);
    }
}

impl Explorer<'_, '_, '_> {
    /// With `is_thorough`, follows every landing to its end, and counts none.
    pub(super) fn land_between_passes(&mut self, is_thorough: bool) -> Result<()> {
        let code = self.code;
        let patch = code.order.writes(&code.nothing, &code.everything);
        let (mut walk, mut spent) = (Walk::default(), 0);
        while self.next_stop(&mut walk)? {
            if !self.touch(&mut walk)?.is_some_and(|touch| touch.begins_pass) {
                continue;
            }
            let (pass, address, here) = (walk.passes.count, self.thread.address(), self.thread.snapshot()?);
            let is_long = pass > MANY_PASSES && !is_thorough && !code.has_handshake();
            self.found.schedules += u64::from(!is_thorough);
            self.thread.write(&patch)?;
            let (ending, came_back) = if is_long { self.look_ahead(pass)? } else { (None, false) };
            // Two passes in a row are sampled, since faults often go by whether a count is even.
            if came_back && spent > THOROUGH.0 && !(pass & !1).is_power_of_two() {
                (self.allowed.is_partial, self.found.is_abridged) = (true, true);
            } else {
                let cost = self.thread.cost;
                let behaviour = match ending {
                    Some(ending) => self.thread.behaviour(ending),
                    None => self.thread.finish()?,
                };
                spent += self.thread.cost - cost;
                self.allow(behaviour, pass, address)?;
            }
            self.thread.restore(&here)?;
        }
        if let Some(ending) = walk.ending.filter(|_| code.runs.old.ending.is_return()) {
            self.found.schedules += u64::from(!is_thorough);
            self.allowed.behaviours.insert(self.thread.behaviour(ending));
        }
        Ok(())
    }

    fn allow(&mut self, behaviour: Behaviour, pass: u64, address: u64) -> Result<()> {
        match &behaviour.ending {
            // The run of the patched code reports its own faults.
            _ if !self.code.runs.new.ending.is_return() => {}
            Ending::Returned(_) => {}
            // A handshake may rule this landing out. If it does not, the search comes to it.
            _ if self.is_held_by_handshakes() => return Ok(()),
            Ending::Unjudged(cause) => bail!("{cause}"),
            ending => {
                let when = format!("if the whole patch lands before pass {pass}");
                self.faults.report_ending(address, &when, ending);
            }
        }
        self.allowed.behaviours.insert(behaviour);
        Ok(())
    }

    /// Keeps the states in which the next passes begin. Gives the run's ending if that comes
    /// first, and whether it went on through all of them.
    fn look_ahead(&mut self, pass: u64) -> Result<(Option<Ending>, bool)> {
        let pc = self.thread.pc();
        self.allowed.reach = SLACK * LOOKAHEAD * (self.thread.work / pass + 1);
        self.allowed.pass_starts.insert(pc);
        self.allowed.extra_schedules += SCHEDULES_A_PASS;
        let (limit, mut arrivals) = (self.thread.work + self.allowed.reach, 0);
        self.thread.pause_from_rank(0);
        while self.thread.work < limit {
            if self.thread.pc() == pc {
                self.allowed.states.insert(self.thread.fingerprint());
                arrivals += 1;
            }
            if arrivals > LOOKAHEAD {
                return Ok((None, true));
            }
            if let Some(ending) = self.thread.advance_until(limit, |_| Ok(()))? {
                return Ok((Some(ending), false));
            }
        }
        Ok((None, false))
    }

    /// Whether the loop is long, and this walk has spent its budget.
    pub(super) fn abridges(&self) -> bool {
        let (cost, schedules) = self.allowed.spent_before;
        !self.allowed.states.is_empty()
            && (self.thread.cost - cost > THOROUGH.0 || self.found.schedules - schedules > THOROUGH.1)
    }

    /// Whether the thread has come to a state of an allowed schedule.
    pub(super) fn has_rejoined(&mut self) -> bool {
        let is_known = self.allowed.pass_starts.contains(&self.thread.pc())
            && self.allowed.states.contains(&self.thread.fingerprint());
        self.found.is_abridged |= is_known;
        is_known
    }

    /// Whether a schedule that forked at this much work has had its few passes, and begins another.
    pub(super) fn is_past_lookahead(&self, forked_at: u64) -> bool {
        self.thread.work > forked_at + self.allowed.reach / SLACK
            && self.allowed.pass_starts.contains(&self.thread.pc())
    }

    /// The behaviour of a thread that has all of the patch, unless it is known to be allowed.
    pub(super) fn finish_unless_rejoined(&mut self) -> Result<Option<Behaviour>> {
        let limit = self.thread.work + self.allowed.reach;
        self.thread.pause_from_rank(0);
        while self.thread.work < limit {
            if let Some(ending) = self.thread.advance_until(limit, |_| Ok(()))? {
                return Ok(Some(self.thread.behaviour(ending)));
            }
            if self.has_rejoined() {
                return Ok(None);
            }
        }
        self.thread.finish().map(Some)
    }

    /// The thread is good only for a restore afterwards. Past a bound, nothing is blamed.
    pub(super) fn is_allowed(&mut self, behaviour: &Behaviour) -> Result<bool> {
        let (patched, allowed) = (&self.code.runs.new.ending, &self.allowed.behaviours);
        let is_passing =
            matches!(&behaviour.ending, Ending::Returned(result) if self.code.patch.during.contains(result));
        if allowed.contains(behaviour)
            || !patched.is_return() && behaviour.ending == *patched
            || is_passing && allowed.iter().any(|other| other.calls == behaviour.calls)
        {
            return Ok(true);
        }
        if behaviour.ending.is_return() && std::mem::take(&mut self.allowed.is_partial) {
            self.land_between_passes(true)?;
            return Ok(self.found.bound.is_some() || self.is_allowed(behaviour)?);
        }
        if self.calls_while_waiting
            && self.allowed.behaviours.iter().any(|other| other.ending == behaviour.ending)
        {
            bail!(
                "not checkable: the thread calls imports while it waits for the patch; list those under `benign`"
            );
        }
        Ok(false)
    }

    pub(super) fn misbehaviour(&self, behaviour: &Behaviour) -> String {
        const NEVER: &str = "which landing the patch between two passes never gives";
        let ending = behaviour.ending.describe(self.code.image);
        match &behaviour.ending {
            Ending::Returned(result)
                if self.code.patch.during.contains(result)
                    || self.allowed.behaviours.iter().any(|allowed| allowed.ending == behaviour.ending) =>
            {
                format!("{ending} after {}, {NEVER}", behaviour.calls)
            }
            Ending::Returned(_) => format!("{ending}, {NEVER}"),
            _ => ending,
        }
    }
}
