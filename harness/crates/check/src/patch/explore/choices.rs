//! The ways on from one instruction: which version of it the thread fetches, and of its data.

use std::ops::Range;
use std::rc::Rc;

use super::{Bound, Explorer};
use crate::patch::faults::Faults;
use crate::patch::fetch::{self, Fetch, FetchOutcome, MAX_VERSIONS, Site};
use crate::patch::lag::Lag;
use crate::patch::order::{NEVER, Writes};
use crate::patch::patched_code::{PatchedCode, span};
use crate::patch::plan::Threads;
use crate::patch::view::{Horizon, View};
use jitrig_model::error::Result;
use jitrig_model::finding::Kind;

/// What a thread has of the patch.
#[derive(Clone, PartialEq)]
pub(super) struct Sight {
    /// All that it has seen, which its memory holds.
    pub view: View,
    /// In the weak model, what it is bound to see.
    pub lag: Option<Rc<Lag>>,
}

pub(super) struct Choice {
    pub sight: Sight,
    pub outcome: FetchOutcome,
    /// The instruction's bytes, and the written bytes that it uses as data.
    pub code: Range<u64>,
    pub data: Vec<Range<u64>>,
    /// What it finds in place of what memory holds.
    pub instead: Writes,
    pub stale: Option<Kind>,
}

impl Sight {
    pub fn is_complete(&self, code: &PatchedCode) -> bool {
        let Some(lag) = &self.lag else {
            return code.has_all_that_matters(&self.view);
        };
        code.has_all_that_matters(&lag.loaded)
            && code.lacks_only(&lag.fetched, |atom| !code.order.atoms[atom].is_code)
    }

    /// Stores that these steps settle cannot be missed by a fetch.
    pub fn settled_for_fetches(&self) -> usize {
        self.lag.as_ref().map_or(&self.view, |lag| &lag.fetched).horizon.settled.min(NEVER)
    }

    /// This sight, having seen `view` too. `note` tells the lag how.
    fn with(&self, code: &PatchedCode, view: &View, note: impl FnOnce(&mut Lag)) -> Sight {
        let view = code.order.join(&self.view, view);
        let lag = self.lag.clone().map(|mut lag| {
            note(Rc::make_mut(&mut lag));
            Rc::make_mut(&mut lag).note_seen(code, &view);
            lag
        });
        Sight { view, lag }
    }
}

impl Explorer<'_, '_, '_> {
    pub(super) fn is_held_by_handshakes(&self) -> bool {
        self.code.has_handshake() && self.code.patch.threads == Threads::Running
    }

    /// The choices at the instruction that the thread stands at. It may have answered a handshake at
    /// each of the safepoints that it has passed since its last choice.
    pub(super) fn choices(&mut self, sight: &Sight, mut safepoints: u64) -> Result<Vec<Choice>> {
        let (code, mut answered, mut choices) = (self.code, sight.clone(), Vec::new());
        loop {
            let held_at = code.open_handshake(&answered.view);
            let site = Site { pc: self.thread.pc(), is_in_it_block: self.thread.is_in_it_block(), held_at };
            if self.add_choices(&sight.view, &answered, site, &mut choices)?.is_none() {
                self.found.bound.get_or_insert(Bound::Versions(self.thread.address()));
                return Ok(Vec::new());
            }
            if held_at == NEVER || safepoints == 0 {
                return Ok(choices);
            }
            safepoints -= 1;
            answered = answered.with(code, &View::up_to(Horizon::after(held_at)), |_| {});
        }
    }

    /// Memory holds `shown`. `None` if there are too many.
    fn add_choices(
        &mut self,
        shown: &View,
        sight: &Sight,
        site: Site,
        choices: &mut Vec<Choice>,
    ) -> Result<Option<()>> {
        let code = self.code;
        let Some(fetches) = self.fetches(sight, site) else {
            return Ok(None);
        };
        for fetch in fetches.iter() {
            let own = span(&fetch.instruction);
            let sight = sight.with(code, &fetch.view, |lag| lag.note_fetch(code, &fetch.view, &own));
            let mut choice = Choice {
                sight,
                outcome: fetch.outcome,
                code: own,
                data: Vec::new(),
                instead: Vec::new(),
                stale: None,
            };
            let bytes = fetch.instruction.bytes();
            if (fetch.is_blend || choice.sight.lag.is_some())
                && bytes != code.bytes(&choice.sight.view, &choice.code)
            {
                choice.instead.push((choice.code.start, bytes.to_vec()));
                choice.stale = choice.sight.lag.is_some().then_some(Kind::MissingSync);
            }
            if choice.stale.is_some()
                && fetch.cannot_change
                && !self.faults.has_at(Kind::UnsafeSwap, choice.code.start)
            {
                choice.outcome = FetchOutcome::Mixed("runs an instruction that may not change under it");
            }
            if let FetchOutcome::Runs = choice.outcome {
                let mut writes = code.order.writes(shown, &choice.sight.view);
                writes.extend(choice.instead.iter().cloned());
                choice.data = self.data_used_here(&writes)?;
            }
            let loads =
                match choice.sight.lag.as_deref().filter(|_| !code.image.isa.patch_rules().is_coherent()) {
                    Some(lag) => {
                        weak_loads(code, &choice, &lag.floor_of(code, &fetch.instruction), site.held_at)
                    }
                    None => ordered_loads(code, &choice, site.held_at),
                };
            let Some(loads) = loads else {
                return Ok(None);
            };
            choices.extend(loads);
        }
        Ok(Some(()))
    }

    fn fetches(&mut self, sight: &Sight, site: Site) -> Option<Rc<[Fetch]>> {
        let code = self.code;
        let floor = sight.lag.as_ref().map_or(&sight.view, |lag| &lag.fetched);
        let address = code.address(site.pc);
        let is_constant =
            code.runs.old.instructions.get(&address).is_some_and(|ran| !code.changes(&(address..ran.end)));
        let floor = if is_constant { &code.nothing } else { floor };
        let key = (site, floor.clone());
        if let Some(known) = self.versions.get(&key) {
            return Some(known.clone());
        }
        let mut fetches = match sight.lag {
            // The ordered search has judged the swaps that a thread meets without being stale.
            Some(_) => fetch::versions(code, floor, site, &mut Faults::new(code.image, &[]))?,
            None => fetch::versions(code, floor, site, self.faults)?,
        };
        if sight.lag.is_some() {
            fetches.extend(split_fetches(code, &fetches, site)?);
        }
        Some(self.versions.entry(key).or_insert(fetches.into()).clone())
    }
}

/// The versions of an instruction whose first units are older than the rest.
fn split_fetches(code: &PatchedCode, whole: &[Fetch], site: Site) -> Option<Vec<Fetch>> {
    let (window, mut blends) = (code.window(site.pc), Vec::<Fetch>::new());
    let unit = code.image.isa.patch_rules().fetch_unit(site.pc != window.start);
    for first in whole.iter().filter(|fetch| !fetch.is_blend) {
        for cut in ((window.start + 1).next_multiple_of(unit)..first.instruction.end()).step_by(unit as usize)
        {
            let (head, tail) = (window.start..cut, cut..window.end);
            let rest = cut..first.instruction.end();
            let old_head = code.bytes(&first.view, &head);
            for later in fetch::data_versions(code, &first.view, std::slice::from_ref(&rest), site.held_at)? {
                let synced = code.order.join(&first.view, &View::up_to(code.synced(later.horizon)));
                if code.bytes(&later, &head) != old_head && code.bytes(&synced, &head) == old_head {
                    let bytes = [&old_head[..], &code.bytes(&later, &tail)].concat();
                    blends.push(Fetch::blend(code, &later, &bytes, site.pc));
                }
            }
        }
        if blends.len() > MAX_VERSIONS {
            return None;
        }
    }
    Some(blends)
}

impl Choice {
    fn with_sight(&self, sight: Sight) -> Choice {
        Choice {
            sight,
            code: self.code.clone(),
            data: self.data.clone(),
            instead: self.instead.clone(),
            ..*self
        }
    }
}

fn ordered_loads(code: &PatchedCode, fetched: &Choice, held_at: usize) -> Option<Vec<Choice>> {
    let views = fetch::data_versions(code, &fetched.sight.view, &fetched.data, held_at)?;
    Some(views.iter().map(|view| fetched.with_sight(fetched.sight.with(code, view, |_| {}))).collect())
}

/// Each access of the instruction finds its own version, from the floor up.
fn weak_loads(code: &PatchedCode, fetched: &Choice, floor: &View, held_at: usize) -> Option<Vec<Choice>> {
    let mut combinations = vec![Vec::new()];
    for range in &fetched.data {
        // The thread's own stores are not kept apart from the patcher's, so such bytes are never stale.
        let floor = if code.runs.data.stored.overlaps(range) { &fetched.sight.view } else { floor };
        let views = fetch::data_versions(code, floor, std::slice::from_ref(range), held_at)?;
        if combinations.len() * views.len() > MAX_VERSIONS + code.order.atoms.len() {
            return None;
        }
        let longer = |earlier: &Vec<View>| {
            Vec::from_iter(views.iter().map(|view| [&earlier[..], std::slice::from_ref(view)].concat()))
        };
        combinations = combinations.iter().flat_map(longer).collect();
    }
    let choice = |views: Vec<View>| {
        let loads = || views.iter().zip(&fetched.data);
        let sight = loads().fold(fetched.sight.clone(), |sight, (view, range)| {
            sight.with(code, view, |lag| lag.note_load(code, view, range))
        });
        let mut choice = fetched.with_sight(sight);
        let fenced = View::up_to(code.fenced(choice.sight.view.horizon));
        for (view, range) in loads().filter(|(_, range)| !code.runs.data.stored.overlaps(range)) {
            let bytes = code.bytes(view, range);
            // A barrier that the patcher forces on the thread comes between two instructions.
            if bytes != code.bytes(&code.order.join(view, &fenced), range) {
                return None;
            }
            if bytes != code.bytes(&choice.sight.view, range) {
                choice.instead.push((range.start, bytes));
                choice.stale.get_or_insert(Kind::MissingAcquire);
            }
        }
        Some(choice)
    };
    Some(combinations.into_iter().filter_map(choice).collect())
}
