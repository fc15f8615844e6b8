//! The behaviours of a thread that gets the whole patch between two passes.
//!
//! Following each landing to the end costs the square of the passes. So in a long loop the states of
//! its next few passes are kept, and a landing or a schedule that comes to one of those is left there.

use rustc_hash::FxHashSet;

use super::{Bound, Explorer, MANY_PASSES, Walk};
use crate::patch::behaviour::{Behaviour, Ending};
use crate::patch::thread::Fingerprint;
use jitrig_model::error::{Result, bail};

/// How many passes a landing is followed for.
pub(super) const LOOKAHEAD: u64 = 3;
/// A loop diverges if more landings than this come to no state of an earlier one.
const FEW_LANDINGS: u64 = 4;
/// What the landings of such a loop may cost before only a sample is followed to the end.
const THOROUGH_COST: u64 = 20_000_000;

#[derive(Default)]
pub(super) struct Allowed {
    behaviours: FxHashSet<Behaviour>,
    /// Whether some landing was not followed to its end.
    pub is_partial: bool,
    /// In a long loop, the states in which allowed schedules begin a pass.
    states: FxHashSet<Fingerprint>,
    /// How many landings have come to none of them, and what they have cost.
    apart: (u64, u64),
    /// Whether one has failed that a handshake may prevent.
    has_ruled_out: bool,
}

impl Allowed {
    /// Whether the thread's state tells for good in which pass the patch landed, as a sum does.
    pub fn diverges(&self) -> bool {
        self.apart.0 > FEW_LANDINGS
    }
}

impl Explorer<'_, '_, '_> {
    /// With `is_thorough`, follows every landing to its end, and counts none.
    pub(super) fn land_between_passes(&mut self, is_thorough: bool) -> Result<()> {
        let code = self.code;
        let (patch, mut walk) = (code.order.writes(&code.nothing, &code.everything), Walk::default());
        while self.next_stop(&mut walk)? {
            if !self.touch(&mut walk)?.is_some_and(|touch| touch.begins_pass) {
                continue;
            }
            let (pass, address, here) = (walk.passes.count, self.thread.address(), self.thread.snapshot()?);
            if pass > MANY_PASSES && self.survey.is_none() {
                self.found.bound = Some(Bound::ExactStates);
                break;
            }
            self.found.schedules += u64::from(!is_thorough);
            self.thread.write(&patch)?;
            if self.is_long() && !is_thorough {
                self.land_in_long_loop(pass, address)?;
            } else {
                let behaviour = self.thread.finish()?;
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

    fn land_in_long_loop(&mut self, pass: u64, address: u64) -> Result<()> {
        let (ending, states) = self.look_ahead()?;
        // Two passes in a row are sampled, since faults often go by whether a count is even.
        let is_sampled = (pass & !1).is_power_of_two();
        let is_allowed = if let Some(ending) = ending {
            self.allow(self.thread.behaviour(ending), pass, address)?
        } else if states.iter().any(|state| self.allowed.states.contains(state)) {
            self.allowed.is_partial = true;
            true
        } else if self.allowed.apart.1 > THOROUGH_COST && self.allowed.diverges() && !is_sampled {
            self.allowed.is_partial = true;
            !self.allowed.has_ruled_out
        } else {
            let cost = self.thread.cost;
            self.allowed.apart.0 += 1;
            let behaviour = self.finish()?;
            self.allowed.apart.1 += self.thread.cost - cost;
            self.allow(behaviour, pass, address)?
        };
        self.allowed.states.extend(states.into_iter().filter(|_| is_allowed));
        Ok(())
    }

    /// False if it is left to the search.
    fn allow(&mut self, behaviour: Behaviour, pass: u64, address: u64) -> Result<bool> {
        match &behaviour.ending {
            // The run of the patched code reports its own faults.
            _ if !self.code.runs.new.ending.is_return() => {}
            Ending::Returned(_) => {}
            // A handshake may rule this landing out. If it does not, the search comes to it.
            _ if self.is_held_by_handshakes() => {
                self.allowed.has_ruled_out = true;
                return Ok(false);
            }
            Ending::Unjudged(cause) => bail!("{cause}"),
            ending => {
                let when = format!("if the whole patch lands before pass {pass}");
                self.faults.report_ending(address, &when, ending);
            }
        }
        self.allowed.behaviours.insert(behaviour);
        Ok(true)
    }

    /// The states in which this pass and the next few begin, and the run's ending if that comes first.
    fn look_ahead(&mut self) -> Result<(Option<Ending>, Vec<Fingerprint>)> {
        let (pc, limit, mut states) = (self.thread.pc(), self.thread.work + self.reach(), Vec::new());
        self.thread.pause_from_rank(0);
        while self.thread.work < limit {
            if self.thread.pc() == pc {
                states.push(self.thread.fingerprint());
            }
            if states.len() as u64 > LOOKAHEAD {
                break;
            }
            if let Some(ending) = self.thread.advance_until(limit, |_| Ok(()))? {
                return Ok((Some(ending), states));
            }
        }
        Ok((None, states))
    }

    /// Whether the thread has come to a state of an allowed schedule.
    pub(super) fn has_rejoined(&mut self) -> bool {
        self.is_at_pass_start() && self.allowed.states.contains(&self.thread.fingerprint())
    }

    /// The behaviour of a thread that has all of the patch, unless it is known to be allowed.
    pub(super) fn finish_unless_rejoined(&mut self) -> Result<Option<Behaviour>> {
        let limit = self.thread.work + self.reach();
        self.thread.pause_from_rank(0);
        while self.thread.work < limit {
            if self.has_rejoined() {
                self.found.is_abridged |= self.allowed.diverges();
                return Ok(None);
            }
            if let Some(ending) = self.thread.advance_until(limit, |_| Ok(()))? {
                return Ok(Some(self.thread.behaviour(ending)));
            }
        }
        self.finish().map(Some)
    }

    /// The ends of a loop that diverges are too many to learn from.
    fn finish(&mut self) -> Result<Behaviour> {
        if self.allowed.diverges() { self.thread.finish() } else { self.thread.finish_learning() }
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
        if behaviour.ending.is_return()
            && std::mem::take(&mut self.allowed.is_partial)
            && (self.allowed.diverges() || !self.thread.has_ignored_rightly())
        {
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
