//! What functions tell each other, found by a fixpoint over the call graph.

use jitrig_model::facts::{Ending, Level};
use jitrig_targets::{Reg, RegSet};
use smallvec::SmallVec;

use crate::evidence::Evidence;
use crate::parallel::Pool;
use crate::pointers::{Uses, Values};
use crate::program::{FunctionId, Program, Target, needed_registers, saved_registers};
use crate::values::graph::{Call, Node, Position, Storage, Usage};

/// Each field only grows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    is_analysed: bool,
    arguments: SmallVec<[(Position, Uses); 4]>,
    /// The uses of stack arguments after a collection, through the slots that the caller lists.
    kept_arguments: Vec<(i32, Uses)>,
    /// How sure it is that the result is a reference.
    pub returns: Level,
    pub collects: Level,
    /// The arguments for which some caller passes a reference.
    receives: SmallVec<[(Position, Level); 4]>,
    pub has_callers: bool,
    pub result_is_used: bool,
    /// The further results that some caller takes for addresses.
    pub used_results: RegSet,
    /// The further results that are references.
    pub further_references: RegSet,
    /// The registers in which a suspended caller has a root, or the base of its frame.
    pub holds_callers_roots: RegSet,
    /// The scratch registers in which a direct caller has a root that it goes on to use.
    pub callers_scratch_roots: RegSet,
    /// The scratch registers that it is seen not to preserve.
    spoils: RegSet,
}

impl Summary {
    pub fn argument(&self, position: Position) -> Uses {
        find(&self.arguments, position)
    }

    pub fn kept_argument(&self, offset: i32) -> Uses {
        find(&self.kept_arguments, offset)
    }

    pub fn received(&self, position: Position) -> Level {
        find(&self.receives, position)
    }
}

fn find<K: PartialEq, V: Copy + Default>(all: &[(K, V)], key: K) -> V {
    all.iter().find(|(known, _)| *known == key).map_or(V::default(), |&(_, value)| value)
}

/// What one analysis adds to some function's summary.
#[derive(Clone, Copy)]
enum Update {
    Uses(Position, Uses),
    Keeps(i32, Uses),
    Returns(Level),
    Collects(Level),
    Receives(Position, Level),
    UsesResult,
    UsesFurtherResult(Reg),
    ReturnsFurther(Reg),
    HoldsRoots(RegSet),
    HoldsScratchRoot(Reg),
    Spoils(RegSet),
}

pub struct Summaries(Vec<Summary>);

impl Summaries {
    pub fn solve(program: &Program, functions: &[Option<Box<Values>>], pool: &Pool) -> Summaries {
        let summary =
            |values: &Option<Box<Values>>| Summary { is_analysed: values.is_some(), ..Summary::default() };
        let mut summaries = Summaries(functions.iter().map(summary).collect());
        let mut callers = vec![Vec::new(); functions.len()];
        for (caller, values) in functions.iter().enumerate() {
            for call in values.iter().flat_map(|values| &values.graph.calls) {
                if let Target::Function(callee) = call.target
                    && callers[callee].last() != Some(&caller)
                {
                    callers[callee].push(caller);
                    summaries.0[callee].has_callers = true;
                }
            }
        }
        let mut pending = Vec::from_iter(0..functions.len());
        while !pending.is_empty() {
            let updates = pool.map(&pending, |&id| match &functions[id] {
                Some(values) => updates(&Evidence::new(program, &summaries, id, values)),
                None => Vec::new(),
            });
            let (mut changed_for_callers, mut next) = (Vec::new(), Vec::new());
            for (id, update) in updates.into_iter().flatten() {
                match (summaries.0[id].add(update), update) {
                    (false, _) | (_, Update::HoldsScratchRoot(_)) => {}
                    (
                        true,
                        Update::Receives(..)
                        | Update::UsesResult
                        | Update::UsesFurtherResult(_)
                        | Update::HoldsRoots(_),
                    ) => next.push(id),
                    (true, _) => changed_for_callers.push(id),
                }
            }
            changed_for_callers.dedup();
            next.extend(changed_for_callers.into_iter().flat_map(|id| &callers[id]));
            next.sort_unstable();
            next.dedup();
            pending = next;
        }
        summaries
    }

    pub fn of(&self, id: FunctionId) -> &Summary {
        &self.0[id]
    }

    /// `None` for a function that could not be analysed.
    pub fn get(&self, id: FunctionId) -> Option<&Summary> {
        Some(&self.0[id]).filter(|summary| summary.is_analysed)
    }

    pub fn spoilt_by(&self, target: Target) -> RegSet {
        if let Target::Function(id) = target { self.0[id].spoils } else { RegSet::EMPTY }
    }

    /// How sure it is that a call can reach the collector. `None` if its callee is not known.
    pub fn collects(&self, program: &Program, call: &Call) -> Option<Level> {
        match call.target {
            Target::Function(id) if self.0[id].is_analysed => Some(self.0[id].collects),
            Target::Function(id) => (!program.records_of(id).is_empty()).then_some(Level::Error),
            target => program.described(target).map(|callee| callee.collects),
        }
    }
}

impl Summary {
    /// Returns whether it is news.
    fn add(&mut self, update: Update) -> bool {
        fn raise<T: PartialEq + Copy>(field: &mut T, to: impl Fn(T) -> T) -> bool {
            let new = to(*field);
            std::mem::replace(field, new) != new
        }
        fn raise_entry<K: PartialEq, V: PartialEq + Copy + Default>(
            all: &mut (impl Extend<(K, V)> + AsMut<[(K, V)]>),
            key: K,
            to: impl Fn(V) -> V,
        ) -> bool {
            if let Some((_, value)) = all.as_mut().iter_mut().find(|(known, _)| *known == key) {
                return raise(value, to);
            }
            all.extend([(key, to(V::default()))]);
            true
        }
        match update {
            Update::Uses(position, uses) => raise_entry(&mut self.arguments, position, |old| old | uses),
            Update::Keeps(offset, uses) => raise_entry(&mut self.kept_arguments, offset, |old| old | uses),
            Update::Receives(position, level) => {
                raise_entry(&mut self.receives, position, |old| level.max(old))
            }
            Update::Returns(level) => raise(&mut self.returns, |old| level.max(old)),
            Update::Collects(level) => raise(&mut self.collects, |old| level.max(old)),
            Update::UsesResult => raise(&mut self.result_is_used, |_| true),
            Update::UsesFurtherResult(reg) => raise(&mut self.used_results, |old| old | reg),
            Update::ReturnsFurther(reg) => raise(&mut self.further_references, |old| old | reg),
            Update::HoldsRoots(registers) => raise(&mut self.holds_callers_roots, |old| old | registers),
            Update::HoldsScratchRoot(reg) => raise(&mut self.callers_scratch_roots, |old| old | reg),
            Update::Spoils(registers) => raise(&mut self.spoils, |old| old | registers),
        }
    }
}

fn updates(evidence: &Evidence) -> Vec<(FunctionId, Update)> {
    let (program, graph, own) = (evidence.program, evidence.graph(), evidence.function);
    let callee = |call: u32| {
        if let Target::Function(id) = graph.calls[call as usize].target { Some(id) } else { None }
    };
    let mut updates = Vec::new();
    for (id, &uses) in graph.ids().zip(&evidence.uses).filter(|(_, uses)| !uses.is_empty()) {
        match *graph.node(id) {
            Node::Argument(position) => updates.push((own, Update::Uses(position, uses))),
            Node::Crossing { storage, .. } => {
                if let Some(offset) = evidence.callers_slot(graph.storage(storage)) {
                    updates.push((own, Update::Keeps(offset, uses)));
                }
            }
            Node::Result(call) if uses.intersects(Uses::NEEDS_ADDRESS) && uses.contains(Uses::IS_READ) => {
                updates.extend(callee(call).map(|id| (id, Update::UsesResult)));
            }
            Node::FurtherResult(call, reg)
                if uses.intersects(Uses::NEEDS_ADDRESS) && uses.contains(Uses::IS_READ) =>
            {
                updates.extend(callee(call).map(|id| (id, Update::UsesFurtherResult(reg))));
            }
            _ => {}
        }
    }
    let rules = &program.facts.evidence;
    for one in graph.uses.iter().filter(|_| rules.handed_over > rules.received) {
        match (one.usage, evidence.witnesses[one.node as usize].exact) {
            (_, Level::None) => {}
            // What merely comes back is a reference only for the callers that pass one.
            (Usage::Return { .. }, _) if matches!(graph.node(one.node), Node::Argument(_)) => {}
            (Usage::Return { .. }, level) => updates.push((own, Update::Returns(level))),
            (Usage::Argument { call, position, .. }, level) => {
                updates.extend(callee(call).map(|id| (id, Update::Receives(position, level))));
            }
            _ => {}
        }
    }
    let taken = evidence.summaries.of(own).used_results;
    for &(reg, node, _) in graph.at_returns.iter().filter(|&&(reg, ..)| taken.contains(reg)) {
        if evidence.witnesses[node as usize].exact == Level::Error
            && !matches!(graph.node(node), Node::Argument(_))
        {
            updates.push((own, Update::ReturnsFurther(reg)));
        }
    }
    // Where stacks move, a callee has to list any pointer, wherever it points.
    if evidence.layout.is_some() {
        let interior = graph.uses.iter().filter_map(|one| match one.usage {
            Usage::Argument { call, position, .. }
                if evidence.witnesses[one.node as usize].derived > Level::None =>
            {
                Some((call, position))
            }
            _ => None,
        });
        for (call, position) in interior.chain(graph.frame_arguments.iter().copied()) {
            updates.extend(callee(call).map(|id| (id, Update::Receives(position, Level::Suspect))));
        }
    }
    let inherited = evidence.summaries.of(own).holds_callers_roots;
    let mut collects = Level::None;
    for (index, call) in (0..).zip(&graph.calls) {
        let assumed = if call.record.is_some() { Level::Error } else { Level::None };
        collects = collects.max(evidence.summaries.collects(program, call).unwrap_or(assumed));
        let needed = call.record.map_or(RegSet::EMPTY, needed_registers).without(program.sp());
        let passed_on = inherited.minus(saved_registers(call.record));
        let roots = Some(needed | passed_on).filter(|roots| !roots.is_empty());
        updates.extend(callee(index).zip(roots).map(|(id, roots)| (id, Update::HoldsRoots(roots))));
    }
    updates.push((own, Update::Collects(collects)));
    add_scratch_updates(evidence, &mut updates);
    // Only one thread applies them, so it is spared what it knows.
    let mut summary = evidence.summaries.of(own).clone();
    updates.retain(|&(id, update)| id != own || summary.add(update));
    updates
}

fn add_scratch_updates(evidence: &Evidence, updates: &mut Vec<(FunctionId, Update)>) {
    let (program, graph) = (evidence.program, evidence.graph());
    let mut spoilt = RegSet::EMPTY;
    for call in graph.calls.iter().filter(|call| program.ending(call.target) == Ending::Returns) {
        let described = program.described(call.target).map(|callee| RegSet::GENERAL.minus(callee.keeps));
        spoilt = spoilt | described.unwrap_or(evidence.summaries.spoilt_by(call.target));
        let Target::Function(callee) = call.target else { continue };
        for root in graph.listings_of(call) {
            if let Storage::Register(reg) = root.storage
                && !program.image.convention.callee_saved.contains(reg)
                && evidence.is_needed(root.after)
            {
                updates.push((callee, Update::HoldsScratchRoot(reg)));
            }
        }
    }
    let own = program.linkage[evidence.function].scratch;
    updates.push((evidence.function, Update::Spoils(own.overwritten | own.left_to_callees.and(spoilt))));
}
