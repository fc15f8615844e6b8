//! Analyses every function, again if what it assumed of a callee or a jump table was wrong.

use std::sync::atomic::{AtomicUsize, Ordering};

use jitrig_targets::RegSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::Survey;
use crate::parallel::Pool;
use crate::pointers::Values;
use crate::program::{Linkage, Program, Target};
use crate::scratch::Scratch;
use crate::values::graph::{CallId, Node, NodeId, Usage, Use};

/// Each round carries what is learnt one call further out.
const MAX_ROUNDS: usize = 8;
const RESULT_ROUNDS: usize = 2;

pub fn analyse_all<'a>(
    program: &mut Program<'a>,
    pool: &Pool,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> (Vec<Survey>, Vec<Option<Box<Values<'a>>>>) {
    let count = program.functions.len();
    let mut surveys = vec![Survey::default(); count];
    let mut functions = Vec::from_iter((0..count).map(|_| None));
    let all = Vec::from_iter(0..count);
    let (mut pending, done) = (all.clone(), AtomicUsize::new(0));
    for round in 1..=MAX_ROUNDS {
        let analysed = pool.map(&pending, |&id| {
            let (survey, graph) = crate::values::analyse(program, id);
            let values = graph.map(|graph| Box::new(Values::new(program, graph)));
            let private = values.as_ref().filter(|_| program.facts.has_private_conventions);
            let scratch = private.map_or(Scratch::default(), |values| Scratch::of(program, values));
            progress((done.fetch_add(1, Ordering::Relaxed) + 1).min(count), count);
            (Linkage { pops: survey.pops, scratch, resumes_caller: survey.resumes_caller }, survey, values)
        });
        let (mut changed, mut passing) = (FxHashSet::default(), FxHashSet::default());
        let mut preserving = FxHashMap::default();
        let mut referenced = Vec::new();
        for (id, (linkage, mut survey, values)) in pending.into_iter().zip(analysed) {
            let assumed = std::mem::replace(&mut program.linkage[id], linkage);
            let may_be_trap = program.image.null_trap.is_some();
            if assumed.pops != linkage.pops || may_be_trap && assumed.resumes_caller != linkage.resumes_caller
            {
                changed.insert(Target::Function(id));
            }
            let [old, new] = [assumed.scratch, linkage.scratch];
            passing.extend((old.arguments != new.arguments).then_some(Target::Function(id)));
            let [old, new] = [old, new].map(|scratch| scratch.preserved | scratch.results);
            // That a result is the caller's own value only adds evidence, so it is not followed up a long chain.
            let unchanged = if round <= RESULT_ROUNDS { linkage.scratch.preserved } else { RegSet::EMPTY };
            preserving.extend((old != new).then_some((Target::Function(id), unchanged)));
            referenced.append(&mut survey.referenced);
            (surveys[id], functions[id]) = (survey, values);
        }
        program.refer_to(referenced.into_iter());
        let popping = changed.clone();
        changed.extend(passing);
        for target in dead_ends(program, &surveys) {
            changed.extend(program.dead_ends.insert(target).then_some(target));
        }
        let is_outdated = |&id: &usize| {
            let overran = |table: &std::ops::Range<u64>| {
                program.referenced_after(table.start).is_some_and(|next| next < table.end)
            };
            let mut with_tail_calls = functions[id].iter().flat_map(|values| &values.graph.calls);
            popping.contains(&Target::Function(id))
                || !popping.is_empty() && with_tail_calls.any(|call| popping.contains(&call.target))
                || surveys[id].calls.iter().any(|(target, _)| changed.contains(target))
                || surveys[id].guessed_tables.iter().any(overran)
                || functions[id].as_ref().is_some_and(|values| relies_on(program, values, &preserving))
        };
        let outdated = pool.map(&all, is_outdated);
        pending = (0..count).filter(|&id| outdated[id]).collect();
        if pending.is_empty() {
            break;
        }
        for &id in pending.iter().filter(|_| round == MAX_ROUNDS) {
            surveys[id].obstacle = Some("what its callees do to the stack does not settle".to_owned());
            functions[id] = None;
        }
    }
    (surveys, functions)
}

/// The callees that have no return, and at few of whose calls the code goes on to anything that matters.
fn dead_ends(program: &Program, surveys: &[Survey]) -> Vec<Target> {
    let mut votes: FxHashMap<Target, (u32, u32)> = FxHashMap::default();
    for &(target, expects_return) in
        surveys.iter().filter(|_| program.facts.omits_dead_ends).flat_map(|survey| &survey.calls)
    {
        let (returning, all) = votes.entry(target).or_default();
        (*returning, *all) = (*returning + u32::from(expects_return), *all + 1);
    }
    let may_never_return = |target| match target {
        Target::Function(id) => !surveys[id].returns && surveys[id].obstacle.is_none(),
        Target::Foreign(_) => program.described(target).is_none(),
        Target::Indirect | Target::PatchArea | Target::Interrupt => false,
    };
    votes.retain(|&target, &mut (returning, all)| may_never_return(target) && 4 * returning < all);
    votes.into_keys().collect()
}

/// Whether a function takes something from a register after a call of one of these. Each comes with the
/// registers in which what seemed a result is not one.
fn relies_on(program: &Program, values: &Values, callees: &FxHashMap<Target, RegSet>) -> bool {
    let graph = &values.graph;
    let preserved = |call: CallId| callees.get(&graph.calls[call as usize].target);
    let is_spoilt = |id: NodeId| match *graph.node(id) {
        Node::Clobbered { call, .. } => preserved(call).is_some(),
        Node::Result(call) => preserved(call).is_some_and(|kept| kept.contains(program.facts.results[0])),
        Node::FurtherResult(call, reg) => preserved(call).is_some_and(|kept| kept.contains(reg)),
        _ => false,
    };
    // A further result is passed to every later callee that might take it.
    let is_taken = |one: &Use| {
        !matches!((one.usage, graph.node(one.node)), (Usage::Argument { .. }, Node::FurtherResult(..)))
    };
    !callees.is_empty()
        && (graph.ids().any(|id| is_spoilt(id) && !values.users.get(id).is_empty())
            || graph.uses.iter().any(|one| is_taken(one) && is_spoilt(one.node))
            || graph.keepings.iter().any(|keeping| is_spoilt(keeping.node)))
}
