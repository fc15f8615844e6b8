//! Register allocation by greedy colouring. A variable keeps one place for its whole life.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jitrig_targets::dart::masm::{Fpu, macro_assembler};
use jitrig_targets::{Isa, Reg};

use super::ir::{Block, BlockId, Graph, Input, Instruction, Kind, Representation, Var};
use crate::settings::MapFormat;

/// Doubles 0 and 1 are temporaries. Calls preserve none.
const DOUBLES: std::ops::Range<u8> = 2..6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Register(Reg),
    Fpu(u8),
    Slot(usize),
    /// Numbered apart from the words, so that no two places partly overlap.
    DoubleSlot(usize),
}

pub(super) struct Allocation {
    /// `None` for a variable that nothing uses.
    pub places: Vec<Option<Place>>,
    /// The callee-saved registers in use.
    pub saved: Vec<Reg>,
    word_slots: usize,
    double_slots: usize,
    words_per_double: usize,
    /// By block and instruction: what must survive it, if it has an environment.
    pub survivors: Vec<Vec<Vec<Var>>>,
}

impl Allocation {
    /// The frame has the saved registers, then the words, then the doubles.
    pub fn frame_slots(&self) -> usize {
        self.saved.len() + self.word_slots + self.double_slots * self.words_per_double
    }

    /// The frame's slot at a place's lowest address.
    pub fn frame_slot(&self, place: Place) -> Option<usize> {
        match place {
            Place::Slot(slot) => Some(self.saved.len() + slot),
            Place::DoubleSlot(slot) => {
                Some(self.saved.len() + self.word_slots + (slot + 1) * self.words_per_double - 1)
            }
            Place::Register(_) | Place::Fpu(_) => None,
        }
    }
}

impl Place {
    pub fn fpu(self) -> Option<Fpu> {
        if let Place::Fpu(number) = self { Some(Fpu(number)) } else { None }
    }
}

type Live = BTreeSet<Var>;

/// A derived pointer keeps its base alive.
fn add_uses(graph: &Graph, inputs: impl IntoIterator<Item = Input>, live: &mut Live) {
    for input in inputs {
        if let Input::Var(var) = input {
            live.insert(var);
            if let Representation::Derived(base) = graph.vars[var] {
                live.insert(base);
            }
        }
    }
}

/// Walks a block backwards and gives what is live after its parameters are set. `visit` sees each
/// instruction with whether its result is used, what else is live after it, and its survivors.
fn walk(
    graph: &Graph,
    block: &Block,
    live_in: &[Live],
    mut visit: impl FnMut(&Instruction, bool, &Live, bool),
) -> Live {
    let successors = block.exit.successors().iter();
    let mut live: Live = successors.flat_map(|&next| &live_in[next]).copied().collect();
    add_uses(graph, block.exit.inputs().iter().copied(), &mut live);
    for instruction in block.instructions.iter().rev() {
        let is_used = instruction.result.is_some_and(|result| live.remove(&result));
        visit(instruction, is_used, &live, false);
        if let Some(environment) = &instruction.environment {
            add_uses(
                graph,
                environment.frames().flat_map(|frame| frame.values.iter().flatten().copied()),
                &mut live,
            );
            visit(instruction, is_used, &live, true);
        }
        add_uses(graph, instruction.inputs.iter().copied(), &mut live);
    }
    live
}

fn live_at_entries(graph: &Graph) -> Vec<Live> {
    let mut live_in = vec![Live::new(); graph.blocks.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (id, block) in graph.blocks.iter().enumerate().rev() {
            let mut live = walk(graph, block, &live_in, |_, _, _, _| {});
            live.retain(|var| !block.parameters.contains(var));
            changed |= live != live_in[id];
            live_in[id] = live;
        }
    }
    live_in
}

#[derive(Clone, Default)]
struct Needs {
    is_used: bool,
    crosses_call: bool,
    /// How often its definition and uses ran.
    weight: i64,
    conflicts: Vec<Var>,
}

fn define(needs: &mut [Needs], var: Var, live: &Live) {
    needs[var].is_used = true;
    for &other in live.iter().filter(|&&other| other != var) {
        needs[var].conflicts.push(other);
        needs[other].conflicts.push(var);
    }
}

fn survey(graph: &Graph, id: BlockId, live_in: &[Live], needs: &mut [Needs]) -> Vec<Vec<Var>> {
    let (block, mut survivors) = (&graph.blocks[id], Vec::new());
    let live = walk(graph, block, live_in, |instruction, is_used, live, are_survivors| {
        if are_survivors {
            *survivors.last_mut().expect("visited before") = Vec::from_iter(live.iter().copied());
            let is_call = matches!(instruction.kind, Kind::Call(_));
            live.iter().for_each(|&var| needs[var].crosses_call |= is_call);
            return;
        }
        survivors.push(Vec::new());
        if let Some(result) = instruction.result.filter(|_| is_used) {
            define(needs, result, live);
        }
        for input in instruction.inputs.iter().copied().chain(instruction.result.map(Input::Var)) {
            if let Input::Var(var) = input {
                needs[var].weight = needs[var].weight.saturating_add(block.count);
            }
        }
    });
    for &parameter in block.parameters.iter().filter(|parameter| live.contains(parameter)) {
        define(needs, parameter, &live);
    }
    survivors.reverse();
    survivors
}

pub(super) fn registers(graph: &Graph, isa: Isa, format: MapFormat) -> Allocation {
    let (registers, live_in) = (macro_assembler(isa).registers(), live_at_entries(graph));
    let mut needs = vec![Needs::default(); graph.vars.len()];
    let survivors = (0..graph.blocks.len()).map(|id| survey(graph, id, &live_in, &mut needs)).collect();
    let mut order: Vec<Var> = (0..needs.len()).filter(|&var| needs[var].is_used).collect();
    order.sort_by_key(|&var| Reverse(needs[var].weight));

    let mut places: Vec<Option<Place>> = vec![None; needs.len()];
    for var in order {
        let taken: BTreeSet<Place> = needs[var].conflicts.iter().filter_map(|&other| places[other]).collect();
        let (is_free, stays) = (|place: &Place| !taken.contains(place), !needs[var].crosses_call);
        places[var] = if graph.vars[var] == Representation::Double {
            let fpu = DOUBLES.filter(|_| stays).map(Place::Fpu);
            fpu.chain((0..).map(Place::DoubleSlot)).find(is_free)
        } else {
            let volatile = registers.volatile.iter().filter(|_| stays);
            let preserved = registers.preserved.iter().filter(|_| stays || format.names_registers());
            let general = volatile.chain(preserved).copied().map(Place::Register);
            general.chain((0..).map(Place::Slot)).find(is_free)
        };
    }
    let used: BTreeSet<Place> = places.iter().flatten().copied().collect();
    let is_used = |&register: &Reg| used.contains(&Place::Register(register));
    Allocation {
        saved: registers.preserved.iter().copied().filter(is_used).collect(),
        word_slots: used.iter().filter(|place| matches!(place, Place::Slot(_))).count(),
        double_slots: used.iter().filter(|place| matches!(place, Place::DoubleSlot(_))).count(),
        words_per_double: 8 / isa.word() as usize,
        places,
        survivors,
    }
}
