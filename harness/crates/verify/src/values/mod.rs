//! Builds a function's value graph: SSA over registers and slots.

mod dominance;
pub mod graph;
mod guards;
mod lift;
mod prune;
mod rename;

use std::borrow::Cow;

use jitrig_targets::RegSet;

use crate::flow::{ControlFlow, MAX_INSTRUCTIONS, Survey, referenced_anywhere};
use crate::program::{FunctionId, Program};
use dominance::Dominance;
use graph::Graph;
use lift::{EPOCH, FRAME_WRITES, Lifter, Variable};
use rename::{Block, Edge, Renamer};

/// The most phi inputs for each operation, and some for any function.
const MAX_PHI_INPUTS: (usize, usize) = (64, 1 << 20);

/// Few functions have more operations than this for each instruction.
const USUAL_OPS: usize = 4;

/// The graph is `None` if the survey has an obstacle.
pub fn analyse<'a>(program: &Program<'a>, function: FunctionId) -> (Survey, Option<Graph<'a>>) {
    let code = program.extent(function);
    let defects = &program.image.defects;
    if let Some(defect) =
        defects.iter().find(|defect| defect.code.start < code.end && code.start < defect.code.end)
    {
        return (
            Survey { obstacle: Some(defect.error.to_string()), returns: true, ..Survey::default() },
            None,
        );
    }
    let flow = ControlFlow::of(program, function);
    if flow.is_too_large() {
        let reason = format!("it has over {MAX_INSTRUCTIONS} instructions, or its frame does not settle");
        return (Survey { obstacle: Some(reason), returns: true, ..Survey::default() }, None);
    }
    let mut lifter = Lifter::new(program, function);
    lifter.ops.reserve(USUAL_OPS * flow.instruction_count());
    let (mut blocks, successors, mut survey) = lift_blocks(flow, &mut lifter);
    if !survey.guessed_tables.is_empty() {
        survey.referenced.extend(referenced_anywhere(program, function));
    }
    survey.obstacle = survey.obstacle.or(lifter.obstacle.take());
    if survey.obstacle.is_some() {
        return (survey, None);
    }
    let max_work = MAX_PHI_INPUTS.0 * lifter.ops.len() + MAX_PHI_INPUTS.1;
    let mut dominance = Dominance::of(&successors, max_work);
    let Some(phis) = place_phis(&lifter, &mut dominance, max_work) else {
        survey.obstacle = Some("too many of its values meet at too many joins".to_owned());
        return (survey, None);
    };
    let mut renamer = Renamer::new(program, lifter, program.functions[function].address);
    for (block, variable) in phis {
        let (inputs, block) = (dominance.predecessors[block as usize].len(), &mut blocks[block as usize]);
        block.phis.push((variable, renamer.add_phi(inputs, block.address)));
    }
    (survey, Some(prune::pruned(renamer.finish(&blocks, &dominance))))
}

fn lift_blocks<'a>(
    mut flow: ControlFlow<'_, 'a>,
    lifter: &mut Lifter<'_, 'a>,
) -> (Vec<Block>, Vec<Vec<u32>>, Survey) {
    let order = flow.reverse_postorder();
    let (mut numbers, mut arrivals) = (vec![0; flow.blocks.len()], vec![0; order.len()]);
    (0..).zip(&order).for_each(|(number, &block)| numbers[block as usize] = number);
    let mut blocks = Vec::with_capacity(order.len());
    for block in order {
        let first = lifter.ops.len();
        lifter.start_block(flow.blocks[block as usize].address(), flow.blocks[block as usize].catches);
        flow.replay(block, lifter);
        let own = &flow.blocks[block as usize];
        let edge = |edge: &crate::flow::Edge| {
            let to: u32 = numbers[edge.to as usize];
            arrivals[to as usize] += 1;
            Edge { to, position: arrivals[to as usize] - 1, guard: edge.guard }
        };
        let edges = own.edges.iter().map(edge).collect();
        blocks.push(Block { address: own.address(), ops: first..lifter.ops.len(), edges, phis: Vec::new() });
    }
    let successors = blocks.iter().map(|block| block.edges.iter().map(|edge| edge.to).collect()).collect();
    (blocks, successors, flow.survey)
}

/// Each phi's block and variable, the clocks' first. `None` if there would be too many.
fn place_phis(lifter: &Lifter, dominance: &mut Dominance, max_work: usize) -> Option<Vec<(u32, Variable)>> {
    let mut phis = Vec::new();
    (lifter.forgetful.len() * lifter.others.len() < max_work).then_some(())?;
    if dominance.predecessors.iter().all(|earlier| earlier.len() < 2) {
        return Some(phis);
    }
    let earliest = earliest_reachable(&dominance.predecessors);
    for (variable, [reads, writes]) in (EPOCH..).zip(&lifter.others) {
        let reads = Some(&reads[..]).filter(|_| !matches!(variable, EPOCH | FRAME_WRITES));
        let is_idle =
            reads.is_some_and(<[u32]>::is_empty) || variable == FRAME_WRITES && lifter.exposed.is_empty();
        if !is_idle {
            let last_read = reads.and_then(<[u32]>::last).map_or(u32::MAX, |&block| block);
            let forgetful = if reads.is_some() { &lifter.forgetful[..] } else { &[] };
            let writes = &if forgetful.is_empty() {
                Cow::Borrowed(&writes[..])
            } else {
                [writes, forgetful].concat().into()
            };
            let placed = dominance.phis(writes, reads, |block| earliest[block as usize] <= last_read);
            phis.extend(placed.into_iter().map(|block| (block, variable)));
        }
        (dominance.work < max_work).then_some(())?;
    }
    let live = live_registers(lifter, &dominance.predecessors);
    let joins = live.iter().zip(&dominance.predecessors).filter(|(_, earlier)| earlier.len() > 1);
    for reg in joins.fold(RegSet::EMPTY, |all, (&live, _)| all | live).iter() {
        let writes = (0..).zip(&lifter.registers).filter(|(_, accesses)| accesses.writes.contains(reg));
        let writes = Vec::from_iter(writes.map(|(block, _)| block));
        let placed = dominance.phis(&writes, None, |block| live[block as usize].contains(reg));
        phis.extend(placed.into_iter().map(|block| (block, Variable::from(reg.0))));
    }
    (dominance.work < max_work).then_some(phis)
}

/// By block, the first one that a path from it reaches. Nothing that is read only before that is live.
fn earliest_reachable(predecessors: &[Vec<u32>]) -> Vec<u32> {
    let (mut earliest, mut pending) = (vec![u32::MAX; predecessors.len()], Vec::new());
    for first in 0..predecessors.len() as u32 {
        pending.push(first);
        while let Some(block) = pending.pop().map(|block| block as usize) {
            if earliest[block] == u32::MAX {
                earliest[block] = first;
                pending.extend(&predecessors[block]);
            }
        }
    }
    earliest
}

/// By block, the registers that are live at its start.
fn live_registers(lifter: &Lifter, predecessors: &[Vec<u32>]) -> Vec<RegSet> {
    let mut live = Vec::from_iter(lifter.registers.iter().map(|accesses| accesses.reads));
    let mut pending = Vec::from_iter(0..live.len());
    while let Some(block) = pending.pop() {
        for earlier in predecessors[block].iter().map(|&earlier| earlier as usize) {
            let more = live[earlier] | live[block].minus(lifter.registers[earlier].writes);
            if std::mem::replace(&mut live[earlier], more) != more {
                pending.push(earlier);
            }
        }
    }
    live
}
