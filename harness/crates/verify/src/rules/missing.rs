//! `missing-root`: a value outlasts a safepoint whose map omits it, there is evidence that it is a
//! reference, and something then needs its address.

use std::collections::VecDeque;

use jitrig_model::facts::Level;
use jitrig_model::finding::Kind;
use jitrig_model::stack_map::MissingRecord;
use jitrig_targets::Reg;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fault, Judge};
use crate::evidence::{Evidence, Reason, Witness};
use crate::pointers::Uses;
use crate::values::graph::{Call, CallId, Node, NodeId, Storage, Usage};

/// How far a search for the explanation of one fault goes.
const MAX_TRACE: usize = 1 << 14;

impl Judge<'_, '_> {
    pub(super) fn missing_roots(&mut self) {
        let graph = self.evidence.graph();
        let mut blamed = FxHashSet::default();
        let variables = (!self.evidence.program.facts.collector_moves).then(|| graph.variables());
        let narrow_slots = FxHashSet::from_iter(graph.uses.iter().filter_map(|one| match one.usage {
            Usage::NarrowReload(storage) => Some(graph.storage(storage)),
            _ => None,
        }));
        // No address is taken of a slot that is made for maps.
        let is_telling = self.evidence.program.facts.evidence.narrow_slot > Level::None;
        let listed = graph.listings.iter().filter(|_| is_telling || !graph.arrivals.is_empty());
        let listed = FxHashSet::from_iter(listed.map(|listing| listing.storage));
        let arrivals = FxHashSet::from_iter(graph.arrivals.iter().map(|&(node, _)| node));
        for id in graph.ids() {
            if let Node::Clobbered { call, reg, before } = *graph.node(id)
                && self.evidence.program.leaves_junk(graph.calls[call as usize].target)
            {
                self.check_clobbered(id, before, reg, call);
            }
            let Node::Crossing { input, storage, epochs } = *graph.node(id) else { continue };
            let storage = graph.storage(storage);
            let mut level = self.staleness(id, storage, is_telling && listed.contains(&storage));
            if arrivals.contains(&input) {
                level = self.on_arrival(id, listed.contains(&storage), level);
            }
            if level == Level::None
                || self.evidence.callers_slot(storage).is_some()
                || !self.has_room(level, Kind::MissingRoot)
            {
                continue;
            }
            // The caller's map answers for what a stub saves on its behalf.
            if graph.saved_scratch.contains(&(storage, graph.identity(id))) {
                continue;
            }
            // A copy of an old address is old already.
            if blamed.contains(&input) {
                blamed.insert(id);
                continue;
            }
            let variables = variables.as_deref().filter(|_| !narrow_slots.contains(&storage));
            let (collects, calls) = self.first_safepoints(graph.identity(id), epochs, variables);
            blamed.extend((level.min(collects) == Level::Error).then_some(id));
            for call in calls {
                self.report_omission([id, id], storage, call, level.min(collects));
            }
        }
    }

    /// A reference that is left in a register which a safepoint does not keep, and is used all the same.
    fn check_clobbered(&mut self, id: NodeId, before: NodeId, reg: Reg, call: CallId) {
        let witness = self.evidence.witnesses[before as usize];
        if self.evidence.is_needed(id) {
            // Code after a call of what is not seen may belong to another path.
            let is_seen = self
                .evidence
                .summaries
                .collects(self.evidence.program, &self.evidence.graph().calls[call as usize])
                .is_some();
            let level = witness.exact.min(self.moves_objects(call)).min(if is_seen {
                Level::Error
            } else {
                Level::Suspect
            });
            self.report_omission([before, id], Storage::Register(reg), call, level);
        }
    }

    /// How sure it is that a crossing is a fault, if a collection can come in between.
    fn staleness(&self, id: NodeId, storage: Storage, is_private: bool) -> Level {
        let evidence = &self.evidence;
        let (uses, Witness { exact, derived }) =
            (evidence.uses[id as usize], evidence.witnesses[id as usize]);
        // Without a dereference, it may be an integer that was made from the address.
        let interior = if derived == Level::Error { Level::Suspect } else { Level::None };
        let of_value = evidence.uses[evidence.graph().identity(id) as usize];
        // A map that lists an integer elsewhere should list it here, though no harm comes if it is one.
        let merely_read = evidence.program.facts.evidence.merely_read;
        let is_listed =
            merely_read == Level::Error || merely_read == Level::Suspect && of_value.contains(Uses::LISTED);
        let level = match uses {
            _ if uses.intersects(Uses::DEREFERENCED | Uses::LISTED_DERIVED) => exact.max(derived),
            _ if uses.intersects(Uses::NEEDS_ADDRESS) => exact.max(interior),
            _ if uses.contains(Uses::MAY_ESCAPE) => exact.min(merely_read.max(Level::Suspect)).max(interior),
            _ if uses.contains(Uses::IS_READ) && is_listed => exact.min(merely_read),
            _ => Level::None,
        };
        let level = self.by_slot(id, storage, level);
        let mut users = evidence.values.users.get(id).iter();
        let is_exposed = users.any(|&user| matches!(evidence.graph().node(user), Node::Exposed(_)));
        let counts = of_value.contains(Uses::ARITHMETIC) && !is_listed;
        match level {
            Level::Suspect if counts && !uses.intersects(Uses::DEREFERENCED) => Level::None,
            _ if is_exposed && !is_private => level.min(Level::Suspect),
            _ => level,
        }
    }

    /// How sure it is that a collector can look at the frame during a call.
    pub(super) fn moves_objects(&self, call: CallId) -> Level {
        let (program, call) = (self.evidence.program, &self.evidence.graph().calls[call as usize]);
        match (self.evidence.summaries.collects(program, call), call.record) {
            (Some(Level::Suspect), _) if program.described(call.target).is_some() => Level::Suspect,
            _ if program.only_throws(call.target) => Level::None,
            (_, Some(_)) => Level::Error,
            (Some(level), None) => level,
            (None, None) if program.image.rules.missing_record == MissingRecord::NoRoots => Level::Error,
            (None, None) => Level::None,
        }
    }

    /// The safepoints at which a value first goes stale on its way from one epoch to another. With
    /// `variables`, it stays good at those that list a copy of it, or of what it points into.
    pub(super) fn first_safepoints(
        &mut self,
        value: NodeId,
        [from, to]: [NodeId; 2],
        variables: Option<&[NodeId]>,
    ) -> (Level, Vec<CallId>) {
        let graph = self.evidence.graph();
        let mut later: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::from_iter([(to, Vec::new())]);
        let mut pending = vec![to];
        while let Some(epoch) = pending.pop().filter(|_| self.spend()) {
            let earlier = match graph.node(epoch) {
                _ if epoch == from => &[],
                Node::Epoch { previous, .. } => std::slice::from_ref(previous),
                phi => phi.sources(graph),
            };
            for &earlier in earlier {
                pending.extend((!later.contains_key(&earlier)).then_some(earlier));
                later.entry(earlier).or_default().push(epoch);
            }
        }
        let objects = variables.map(|variables| (variables, graph.origins(value, Node::ancestors)));
        let is_kept_alive = |call: &Call| match &objects {
            None => false,
            Some(_)
                if self
                    .evidence
                    .program
                    .described(call.target)
                    .is_some_and(|c| c.collects == Level::None) =>
            {
                true
            }
            Some((variables, origins)) => origins.as_ref().is_none_or(|origins| {
                let mut listed = graph.listings_of(call).iter().map(|root| variables[root.after as usize]);
                listed.any(|root| origins.iter().any(|&origin| variables[origin as usize] == root))
            }),
        };
        let level = |call: CallId| {
            let first = graph.calls[call as usize].refinement.map(|index| graph.refinements[index as usize]);
            let all = std::iter::successors(first, |one| Some(graph.refinements[one.previous? as usize]));
            match all.filter(|one| one.value == value).map(|one| one.is_sure).max() {
                _ if is_kept_alive(&graph.calls[call as usize]) => Level::None,
                Some(true) => Level::None,
                Some(false) => self.moves_objects(call).min(Level::Suspect),
                None => self.moves_objects(call),
            }
        };
        for wanted in [Level::Error, Level::Suspect] {
            let (mut calls, mut seen, mut pending) = (Vec::new(), FxHashSet::from_iter([from]), vec![from]);
            while let Some(epoch) = pending.pop() {
                for &next in later.get(&epoch).into_iter().flatten().filter(|&&next| seen.insert(next)) {
                    match *graph.node(next) {
                        Node::Epoch { call, .. } if level(call) >= wanted => calls.push(call),
                        _ => pending.push(next),
                    }
                }
            }
            if !calls.is_empty() {
                return (wanted, calls);
            }
        }
        (Level::None, Vec::new())
    }

    /// `value` has the evidence, and `crossing` the uses.
    fn report_omission(
        &mut self,
        [value, crossing]: [NodeId; 2],
        storage: Storage,
        call: CallId,
        level: Level,
    ) {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let site = &graph.calls[call as usize];
        let is_unmapped = site.record.is_none()
            && program.image.rules.missing_record == MissingRecord::FaultInMappedFunctions;
        let kind = if is_unmapped { Kind::MissingMap } else { Kind::MissingRoot };
        if !self.is_new(level, kind, call, Some(storage)) {
            return;
        }
        let (name, place, function) = (self.name(call, storage), self.place(call), self.function_name());
        let Witness { exact, derived } = self.evidence.witnesses[value as usize];
        let (witness, reason) = self.evidence.witness_of(value, exact.max(derived));
        let holds = if derived > exact { "points into" } else { "holds" };
        let why = match exact.max(derived) < level {
            true => "a value that its slot and its use show to be one".to_owned(),
            false => self.explain(witness, reason),
        };
        let message =
            format!("`{function}` uses a reference that the map for {place} omits: {name} {holds} {why}");
        let help = match (is_unmapped, derived > exact) {
            _ if value != crossing => {
                format!("the call does not preserve {name}: reload it from a location that the map lists")
            }
            (true, _) => format!("`{function}` has no records at all: compile it with stack maps"),
            (_, true) => format!(
                "list {name} as a derived pointer in the map for {place}, or compute it again after the call"
            ),
            (_, false) => format!("list {name} in the map for {place}"),
        };
        let used = self.evidence.use_of(crossing);
        let origin = (graph.addresses[witness as usize], "the value comes from here");
        let is_made_here =
            !matches!(graph.node(witness), Node::Argument(_) | Node::Phi(..) | Node::Crossing { .. });
        let mut fault = Fault::new(level, kind, call, message, help).at(storage, why);
        (fault.origin, fault.used) = (is_made_here.then_some(origin), used);
        self.report(fault);
        self.report_relisting(crossing, storage, level);
    }

    /// The call whose map lists a location again, with what it held before a map that omits it.
    pub(super) fn relisted(&self, crossing: NodeId, storage: Storage) -> Option<CallId> {
        let (evidence, graph) = (&self.evidence, self.evidence.graph());
        let listed_at = |&user: &NodeId| {
            if let Node::Listed { call, .. } = *graph.node(user) { Some(call) } else { None }
        };
        let lists_it = |&call: &CallId| {
            graph.listings_of(&graph.calls[call as usize]).iter().any(|listing| listing.storage == storage)
        };
        evidence.values.users.get(crossing).iter().filter_map(listed_at).find(lists_it)
    }

    /// If nothing but a later map needs the value, that map is as likely to be the wrong one.
    fn report_relisting(&mut self, crossing: NodeId, storage: Storage, level: Level) {
        let is_read = self.evidence.uses[crossing as usize].intersects(Uses::DEREFERENCED | Uses::ESCAPES);
        if let Some(call) = self.relisted(crossing, storage).filter(|_| !is_read && level == Level::Error)
            && self.is_new(level, Kind::BadRoot, call, Some(storage))
        {
            let (name, place) = (self.name(call, storage), self.place(call));
            let message =
                format!("the map for {place} lists {name}, which an earlier map omits, so that it is stale");
            let help = format!("list {name} at every safepoint until its last use, and at none after");
            self.report(
                Fault::new(level, Kind::BadRoot, call, message, help)
                    .at(storage, "a stale address".to_owned()),
            );
        }
    }

    fn explain(&self, witness: NodeId, reason: Reason) -> String {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let at = program.image.symbols.describe(graph.addresses[witness as usize]);
        let what = match *graph.node(graph.identity(witness)) {
            Node::Argument(_) => "an argument".to_owned(),
            Node::Result(call) | Node::FurtherResult(call, _) => {
                format!("the result of {}", program.name(graph.calls[call as usize].target))
            }
            Node::Load | Node::NarrowLoad => format!(
                "the value loaded at {}",
                program.image.symbols.describe(graph.addresses[graph.identity(witness) as usize])
            ),
            _ => "a value".to_owned(),
        };
        match (reason, *graph.node(witness)) {
            (Reason::Allocated, _) => format!("the object allocated at {at}"),
            (Reason::Declared, _) => format!("{what}, which is declared a reference"),
            (Reason::ListedBefore, Node::Listed { call, .. }) => {
                format!("{what}, which the map for {} lists", self.place(call))
            }
            (Reason::ListedBefore | Reason::ListedElsewhere, _) => {
                format!("{what}, which a map lists elsewhere")
            }
            (Reason::ListedByCallee, _) => format!("{what}, which a function that it is passed to lists"),
            (Reason::Dereferenced, _) => format!("{what}, which is dereferenced"),
            (Reason::Converted, _) => format!("{what}, which is compressed or widened"),
            (Reason::NarrowSlot, _) => format!("{what}, which is kept in four bytes, as only references are"),
            (Reason::HandedOver, Node::Argument(_)) => {
                format!("{what}, for which a caller passes a reference")
            }
            (Reason::HandedOver, _) => format!("{what}, which returns a reference"),
            (Reason::Received, _) => format!("{what}, which may be a reference"),
        }
    }
}

impl Evidence<'_, '_> {
    /// A node before this one that shows, at this level, that it is a reference.
    fn witness_of(&self, start: NodeId, level: Level) -> (NodeId, Reason) {
        let graph = self.graph();
        let (mut seen, mut pending) = (FxHashSet::from_iter([start]), VecDeque::from([start]));

        while let Some(id) = pending.pop_front().filter(|_| seen.len() < MAX_TRACE) {
            if let (own, reason) = self.reason(id)
                && own >= level
            {
                return (id, reason);
            }
            let shows = |&&input: &&NodeId| {
                let Witness { exact, derived } = self.carried(input, id, self.witnesses[input as usize]);
                exact.max(derived) >= level
            };
            pending.extend(
                graph.node(id).inputs(graph).iter().filter(shows).filter(|&&input| seen.insert(input)),
            );
        }
        (start, Reason::Received)
    }

    /// The nearest instruction that needs the value's address, and what it does. A map that lists
    /// it counts only if no other use does.
    pub(super) fn use_of(&self, start: NodeId) -> Option<(u64, &'static str)> {
        let graph = self.graph();
        let (mut distances, mut pending) =
            (FxHashMap::from_iter([(start, (0, true))]), VecDeque::from([start]));
        let mut listed = None;
        while let Some(id) = pending.pop_front().filter(|_| distances.len() < MAX_TRACE) {
            let (distance, is_same) = distances[&id];
            if id != start && !Self::listing(graph.node(id)).is_empty() {
                listed.get_or_insert((graph.addresses[id as usize], "the map here lists the old address"));
            }
            for &user in self.values.users.get(id) {
                let passes = self.values.inherited(
                    id,
                    user,
                    Uses::NEEDS_ADDRESS | self.uses[user as usize] & Uses::POINTER,
                );
                if passes.intersects(Uses::NEEDS_ADDRESS) && !distances.contains_key(&user) {
                    distances.insert(user, (distance + 1, is_same && passes.contains(Uses::ESCAPES)));
                    pending.push_back(user);
                }
            }
        }
        let ranked = graph.uses.iter().copied().chain(self.further_results()).filter_map(|one| {
            let (&(distance, is_same), uses) = (distances.get(&one.node)?, self.meaning(&one));
            let is_sure = uses.contains(Uses::DEREFERENCED) || is_same && uses.contains(Uses::ESCAPES);
            (is_sure || listed.is_none() && uses.intersects(Uses::ESCAPES | Uses::MAY_ESCAPE))
                .then_some((!is_sure, distance, one))
        });
        let nearest = ranked.min_by_key(|&(is_weak, distance, one)| (is_weak, distance, one.address));
        let describe = |usage| match usage {
            Usage::Store => "the old address is stored here",
            Usage::Argument { .. } | Usage::KeptArgument { .. } => "the old address is passed on here",
            Usage::Return { .. } | Usage::FurtherResult => "the old address is returned here",
            Usage::Equality(_) => "the old address is compared here",
            _ => "the old address is used here",
        };
        nearest.map(|(_, _, one)| (one.address, describe(one.usage))).or(listed)
    }
}
