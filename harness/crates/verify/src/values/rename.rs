//! Walks the dominator tree and gives each variable its value, which builds the graph.
//!
//! The epoch is a variable like any other, which each safepoint defines. A location has outlasted a
//! safepoint on some path just when the epoch of its read is not that of its write. So only a read
//! makes a crossing, and a value that merely stays live costs nothing.

use jitrig_targets::{Comparison, Condition, Reg, RegSet, Relation};
use rustc_hash::FxHashMap;

use super::dominance::Dominance;
use super::graph::{FIRST_SLOT, Graph, Keeping, Node, NodeId, Position, Refinement, Storage, Usage, Use};
use super::lift::{EPOCH, FRAME_WRITES, Lifter, Op, Operand, Variable};
use crate::flow::state::{Base, Slot};
use crate::program::Program;

/// A lifted block. Blocks are numbered in reverse postorder.
pub struct Block {
    pub address: u64,
    pub ops: std::ops::Range<usize>,
    pub edges: Vec<Edge>,
    pub phis: Vec<(Variable, NodeId)>,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub to: u32,
    /// Which of the target's predecessors this is.
    pub position: u32,
    pub guard: Option<(Condition, bool)>,
}

#[derive(Clone, Copy)]
struct Held {
    node: NodeId,
    /// The values of [`EPOCH`] and [`FRAME_WRITES`] when it was written.
    since: [NodeId; 2],
    /// Whether an instruction put it there on purpose.
    is_explicit: bool,
}

enum Undo {
    Held(Variable, Held),
    Refinement(NodeId, Option<u32>),
}

pub struct Renamer<'p, 'a> {
    pub(super) program: &'p Program<'a>,
    lifted: Lifter<'p, 'a>,
    held: Vec<Held>,
    log: Vec<Undo>,
    /// By node, the value before any safepoint relocated it.
    identities: Vec<NodeId>,
    /// By identity, what stands for a value that is known to be no reference.
    immediates: FxHashMap<NodeId, NodeId>,
    refinement: Option<u32>,
    /// The nodes that are some bits of another.
    pub(super) masks: FxHashMap<NodeId, (NodeId, u64)>,
    /// By the flags of a subtraction or an `and`, the integer that the same instruction makes.
    pub(super) results_of_flags: FxHashMap<NodeId, NodeId>,
    address: u64,
}

impl<'p, 'a> Renamer<'p, 'a> {
    pub fn new(program: &'p Program<'a>, mut lifted: Lifter<'p, 'a>, entry: u64) -> Self {
        lifted.graph.reserve(lifted.ops.len());
        let start = Held { node: Graph::UNMOVING, since: [Graph::UNMOVING; 2], is_explicit: false };
        let mut renamer = Renamer {
            program,
            held: vec![start; FIRST_SLOT + lifted.graph.slots.len()],
            identities: lifted.graph.ids().collect(),
            lifted,
            log: Vec::new(),
            immediates: FxHashMap::default(),
            refinement: None,
            masks: FxHashMap::default(),
            results_of_flags: FxHashMap::default(),
            address: entry,
        };
        let slots = FIRST_SLOT..renamer.held.len();
        for variable in renamer.lifted.mentioned.iter().map(Reg::index).chain(slots) {
            renamer.held[variable].node =
                renamer.add(renamer.on_entry(renamer.lifted.graph.storage(variable as Variable)));
        }
        renamer
    }

    fn on_entry(&self, storage: Storage) -> Node {
        let abi = self.program.abi;
        match storage {
            Storage::Register(reg) if Some(reg) == abi.link => Node::ReturnAddress,
            Storage::Register(reg) if reg.is_general() && reg != self.program.sp() => {
                Node::Argument(Position::Register(reg))
            }
            Storage::Register(reg) if reg.lane_number().is_some() => Node::Opaque,
            Storage::Register(_) => Node::Unmoving,
            Storage::Slot(Slot { base: Base::Entry, offset: offset @ 0.. }) => {
                Node::Argument(Position::Stack(offset))
            }
            Storage::Slot(Slot { base: Base::Entry, offset }) if offset == -(abi.pushed_by_call() as i32) => {
                Node::ReturnAddress
            }
            Storage::Slot(slot) if self.lifted.is_in_object(slot) => Node::Opaque,
            Storage::Slot(_) if self.lifted.stores_anywhere => Node::Unmoving,
            Storage::Slot(Slot { base: Base::Entry | Base::Dynamic(_), .. }) => Node::Undefined,
            Storage::Slot(_) => Node::Opaque,
        }
    }

    pub fn add_phi(&mut self, inputs: usize, address: u64) -> NodeId {
        let all = &mut self.lifted.graph.inputs;
        let first = all.len();
        all.resize(first + inputs, Graph::UNMOVING);
        self.address = address;
        self.add(Node::Phi(first as u32, inputs as u32))
    }

    fn add(&mut self, node: Node) -> NodeId {
        let identity = match node {
            Node::Unmoving => return Graph::UNMOVING,
            Node::Undefined => return Graph::UNDEFINED,
            Node::Listed { input, .. } | Node::Crossing { input, .. } => self.identity(input),
            _ => self.identities.len() as NodeId,
        };
        self.identities.push(identity);
        self.lifted.graph.add(node, self.address)
    }

    pub(super) fn node(&self, id: NodeId) -> Node {
        *self.lifted.graph.node(id)
    }

    pub(super) fn identity(&self, id: NodeId) -> NodeId {
        self.identities[id as usize]
    }

    pub(super) fn held(&self, reg: Reg) -> NodeId {
        self.held[reg.index()].node
    }

    fn now(&self) -> [NodeId; 2] {
        [EPOCH, FRAME_WRITES].map(|clock| self.held[clock as usize].node)
    }

    fn write(&mut self, variable: Variable, node: NodeId, is_explicit: bool) {
        let held = Held { node, since: self.now(), is_explicit };
        self.log.push(Undo::Held(variable, std::mem::replace(&mut self.held[variable as usize], held)));
    }

    fn define(&mut self, variable: Variable, node: Node) {
        let node = self.add(node);
        self.write(variable, node, true);
    }

    fn read(&mut self, variable: Variable) -> NodeId {
        let (Held { mut node, since, .. }, now) = (self.held[variable as usize], self.now());
        if matches!(variable, EPOCH | FRAME_WRITES) {
            return node;
        }
        let storage = self.lifted.graph.storage(variable);
        let is_exposed = since[1] != now[1] && self.lifted.is_exposed(storage);
        // With a layout, it is no mere guess that the slot is overwritten.
        let is_overwritten = is_exposed && self.lifted.layout.is_some()
            || since[0] != now[0] && self.lifted.is_outgoing(storage);
        if is_overwritten && self.node(node) != Node::ReturnAddress {
            return self.add(Node::Opaque);
        }
        node = self.refined(node);
        if since[0] != now[0] && self.can_move(node) {
            node = self.add(Node::Crossing { input: node, storage: variable, epochs: [since[0], now[0]] });
        }
        if is_exposed {
            node = self.add(Node::Exposed(node));
        }
        node
    }

    pub(super) fn can_move(&self, node: NodeId) -> bool {
        !matches!(
            self.node(self.identity(node)),
            Node::Unmoving
                | Node::Undefined
                | Node::ReturnAddress
                | Node::Constant(_)
                | Node::Clobbered { .. }
                | Node::Overwritten { .. }
                | Node::Computed(_)
                | Node::Immediate(_)
                | Node::Flags(..)
        )
    }

    fn refined(&self, node: NodeId) -> NodeId {
        self.immediates.get(&self.identity(node)).copied().unwrap_or(node)
    }

    fn operand(&mut self, operand: Operand) -> NodeId {
        match operand {
            Operand::Variable(variable) => self.read(variable),
            Operand::Constant(constant) => self.add(Node::Constant(constant)),
            Operand::Unmoving => Graph::UNMOVING,
        }
    }

    fn note_use(&mut self, node: NodeId, usage: Usage) {
        self.note_use_at(node, usage, self.address);
    }

    /// Where words have no tags, an operation that takes two of them for numbers compares addresses.
    fn note_comparison(&mut self, [left, right]: [NodeId; 2]) {
        if !self.program.facts.tagging.has_immediates() {
            self.note_use(left, Usage::Equality(right));
            self.note_use(right, Usage::Equality(left));
        }
    }

    fn note_use_at(&mut self, node: NodeId, usage: Usage, address: u64) {
        if !matches!(
            self.node(node),
            Node::Unmoving | Node::Undefined | Node::Constant(_) | Node::Computed(_) | Node::Immediate(_)
        ) {
            self.lifted.graph.uses.push(Use { node, usage, address });
        }
    }

    fn is_explicit(&self, variable: Variable) -> bool {
        let held = self.held[variable as usize];
        held.is_explicit && held.since[0] == self.now()[0]
    }

    fn refine(&mut self, guard: Option<(Condition, bool)>) {
        let Some((condition, holds)) = guard else { return };
        let sure = self.shown_immediate(condition, holds).into_iter().map(|value| (value, true));
        for (value, is_sure) in
            sure.chain(self.obscurely_tested(condition).into_iter().map(|value| (value, false)))
        {
            if self.immediates.contains_key(&value) {
                continue;
            } else if is_sure {
                let immediate = self.add(Node::Immediate(value));
                self.immediates.insert(value, immediate);
            }
            self.log.push(Undo::Refinement(value, self.refinement));
            self.lifted.graph.refinements.push(Refinement { value, is_sure, previous: self.refinement });
            self.refinement = Some(self.lifted.graph.refinements.len() as u32 - 1);
        }
    }

    fn undo_to(&mut self, length: usize) {
        for undo in self.log.drain(length..).rev() {
            match undo {
                Undo::Held(variable, held) => self.held[variable as usize] = held,
                Undo::Refinement(value, before) => {
                    self.immediates.remove(&value);
                    self.refinement = before;
                }
            }
        }
    }

    fn branch(&mut self, condition: Condition) {
        match (condition, self.node(self.held(Reg::FLAGS))) {
            (Condition::Bits { reg, .. }, _) => {
                let node = self.read(reg.0.into());
                self.note_use(node, Usage::Test);
            }
            (Condition::Flags(relation), Node::Flags([left, right], comparison)) => {
                for (node, other) in [(left, right), (right, left)] {
                    let is_fixed =
                        matches!(self.node(other), Node::Constant(_) | Node::Unmoving | Node::Immediate(_));
                    let usage = match relation {
                        Relation::Equal | Relation::NotEqual if is_fixed || comparison == Comparison::And => {
                            Usage::Test
                        }
                        Relation::Equal | Relation::NotEqual => Usage::Equality(other),
                        Relation::Below
                        | Relation::BelowOrEqual
                        | Relation::Above
                        | Relation::AboveOrEqual
                            if !is_fixed && !self.program.facts.tagging.has_immediates() =>
                        {
                            Usage::Equality(other)
                        }
                        _ => Usage::Arithmetic,
                    };
                    let address = self.lifted.graph.addresses[self.held(Reg::FLAGS) as usize];
                    self.note_use_at(node, usage, address);
                }
            }
            _ => {}
        }
    }

    fn offset(&self, from: NodeId, by: Option<i32>) -> Result<NodeId, Node> {
        let (base, by) = match (self.node(from), by) {
            (Node::Allocation, _) if self.program.facts.allocation_pointer.is_some() => {
                return Err(Node::Allocation);
            }
            (Node::Offset(base, Some(first)), Some(second)) => (base, first.checked_add(second)),
            _ => (from, by),
        };
        if by == Some(0) { Ok(base) } else { Err(Node::Offset(base, by)) }
    }

    /// Compilers reuse such a result as null where the flags show that it is zero.
    fn note_result_of_flags(&mut self, result: Variable) {
        let flags = self.held(Reg::FLAGS);
        if self.lifted.graph.addresses[flags as usize] == self.address
            && matches!(self.node(flags), Node::Flags(..))
        {
            self.results_of_flags.insert(flags, self.held[result as usize].node);
        }
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Copy { to, from } => {
                let node = self.operand(from);
                self.write(to, node, true);
            }
            Op::Pop { to, from } => {
                let node = self.read(from);
                self.write(to, node, false);
            }
            Op::Define(to, node) => self.define(to, node),
            Op::Offset { to, from, by } => {
                let from = self.read(from);
                let node = self.offset(from, by).unwrap_or_else(|new| self.add(new));
                self.write(to, node, true);
                self.note_result_of_flags(to);
            }
            Op::Convert { to, from, conversion } => {
                let from = self.read(from);
                self.define(to, Node::Converted(from, conversion));
            }
            Op::Overwrite(call, storage) => {
                let before = self.held[storage as usize].node;
                let node = match self.node(before) {
                    Node::Overwritten { .. } => before,
                    _ => self.add(Node::Overwritten { call, storage }),
                };
                self.write(storage, node, false);
            }
            Op::Sum { to, operands, subtracts } => {
                let operands = operands.map(|variable| self.read(variable));
                if subtracts && operands.iter().any(|&node| matches!(self.node(node), Node::Listed { .. })) {
                    self.note_comparison(operands);
                }
                self.define(to, if subtracts { Node::Difference(operands) } else { Node::Sum(operands) });
                self.note_result_of_flags(to);
            }
            Op::Negate { to, from } => {
                let from = self.read(from);
                self.define(to, Node::Computed([from, Graph::UNMOVING]));
                self.lifted.graph.negations.push(self.held[to as usize].node);
            }
            Op::Compute { to, from, mask } => {
                let inputs = from.map(|operand| {
                    if let Operand::Variable(variable) = operand {
                        self.read(variable)
                    } else {
                        Graph::UNMOVING
                    }
                });
                self.define(to, Node::Computed(inputs));
                self.note_result_of_flags(to);
                self.masks.extend(mask.map(|mask| (self.held[to as usize].node, (inputs[0], mask))));
            }
            Op::Select { to, condition, arms } => {
                let phi = self.add_phi(2, self.address);
                let first = self.lifted.graph.inputs.len() - 2;
                for (index, arm) in arms.into_iter().enumerate() {
                    let before = self.log.len();
                    self.refine(Some((condition, index == 0)));
                    self.lifted.graph.inputs[first + index] = self.operand(arm);
                    self.undo_to(before);
                }
                self.write(to, phi, true);
            }
            Op::Compare(operands, comparison) => {
                let operands = operands.map(|operand| self.operand(operand));
                self.define(Reg::FLAGS.0.into(), Node::Flags(operands, comparison));
            }
            Op::SetFlags { from, compares } => {
                let inputs = from.map(|operand| self.operand(operand));
                if compares {
                    self.note_comparison(inputs);
                }
                self.define(Reg::FLAGS.0.into(), Node::Computed(inputs));
            }
            Op::Branch(condition) => self.branch(condition),
            Op::Use(variable, usage) => {
                let node = self.read(variable);
                self.note_use(node, usage);
            }
            Op::Pass { call, from, position } => {
                let (is_explicit, node) = (self.is_explicit(from), self.read(from));
                self.note_use(node, Usage::Argument { call, position, is_explicit });
            }
            Op::Return(from) => {
                let (is_explicit, node) = (self.is_explicit(from), self.read(from));
                self.note_use(node, Usage::Return { is_explicit });
            }
            Op::AtReturn(reg) => {
                let node = self.read(reg.0.into());
                self.lifted.graph.at_returns.push((reg, node, self.address));
            }
            Op::List(index, from) => self.lifted.graph.listings[index as usize].before = self.read(from),
            Op::Keep { call, register, from } => self.keep(call, register, from),
            Op::KeepInPlace(call, registers) => {
                registers.iter().for_each(|reg| self.keep(call, Some(reg), reg.0.into()));
            }
            Op::Collect(call) => self.collect(call),
            Op::Clobber(call) => {
                let own = &self.lifted.graph.calls[call as usize];
                let clobbered = self.lifted.mentioned.and(RegSet::span(0, Reg::FLAGS.0)).minus(own.keeps);
                let of_nothing =
                    self.add(Node::Clobbered { call, reg: self.program.sp(), before: Graph::UNMOVING });
                for reg in clobbered.iter() {
                    let before = self.held(reg);
                    let node = match reg.is_general() {
                        true if self.can_move(before) => self.add(Node::Clobbered { call, reg, before }),
                        true => of_nothing,
                        false => Graph::OPAQUE,
                    };
                    self.write(reg.0.into(), node, false);
                }
            }
            Op::Forget => {
                let registers =
                    self.lifted.mentioned.and(RegSet::GENERAL | RegSet::LANES).iter().map(Reg::index);
                let slots = (FIRST_SLOT..self.held.len())
                    .filter(|&slot| self.node(self.held[slot].node) != Node::ReturnAddress);
                for variable in Vec::from_iter(registers.chain(slots)) {
                    let node = self.add(Node::Opaque);
                    self.write(variable as Variable, node, false);
                    self.lifted.graph.arrivals.push((node, variable as Variable));
                }
            }
            Op::WriteFrame { always } => {
                if always || self.lifted.escapes_to_memory {
                    self.define(FRAME_WRITES, Node::Opaque);
                }
            }
        }
    }

    /// Nearly every frame keeps the very value that it was given, which is not worth a note.
    fn keep(&mut self, call: u32, register: Option<Reg>, from: Variable) {
        let given = register.map_or(Node::ReturnAddress, |reg| Node::Argument(Position::Register(reg)));
        let (storage, held) = (self.lifted.graph.storage(from), self.identity(self.held[from as usize].node));
        if self.node(held) != given {
            let node = self.read(from);
            self.lifted.graph.keepings.push(Keeping { call, register, storage, node });
        } else if register.is_some_and(|reg| !self.program.image.convention.callee_saved.contains(reg)) {
            self.lifted.graph.saved_scratch.insert((storage, held));
        }
    }

    fn collect(&mut self, call: u32) {
        self.define(EPOCH, Node::Epoch { call, previous: self.now()[0] });
        let own = &mut self.lifted.graph.calls[call as usize];
        own.refinement = self.refinement;
        let roots = own.roots();
        for (count, index) in own.listings.clone().enumerate() {
            let listing = self.lifted.graph.listings[index as usize];
            let after = self.add(Node::Listed { input: listing.before, call, is_derived: count >= roots });
            self.lifted.graph.listings[index as usize].after = after;
            let variable = match listing.storage {
                Storage::Register(reg) => reg.0.into(),
                Storage::Slot(slot) => self.lifted.variables[&slot],
            };
            self.write(variable, after, false);
        }
    }

    fn visit(&mut self, blocks: &[Block], block: &Block) {
        // The clocks' phis come first, since the others are written at their time.
        for &(variable, phi) in &block.phis {
            self.write(variable, phi, false);
        }
        for index in block.ops.clone() {
            let op;
            (op, self.address) = self.lifted.ops[index];
            self.apply(op);
        }
        for edge in block.edges.iter().filter(|edge| !blocks[edge.to as usize].phis.is_empty()) {
            let before = self.log.len();
            self.refine(edge.guard);
            for &(variable, phi) in &blocks[edge.to as usize].phis {
                if let Node::Phi(first, _) = self.node(phi) {
                    self.lifted.graph.inputs[(first + edge.position) as usize] = self.read(variable);
                }
            }
            self.undo_to(before);
        }
    }

    pub fn finish(mut self, blocks: &[Block], dominance: &Dominance) -> Graph<'a> {
        let mut guards = vec![None; blocks.len()];
        for edge in blocks.iter().flat_map(|block| &block.edges) {
            guards[edge.to as usize] =
                edge.guard.filter(|_| dominance.predecessors[edge.to as usize].len() == 1);
        }
        let mut pending = vec![(0, 0)];
        while let Some((block, log_length)) = pending.pop() {
            self.undo_to(log_length);
            self.refine(guards[block as usize]);
            self.visit(blocks, &blocks[block as usize]);
            pending.extend(
                dominance.children[block as usize].iter().rev().map(|&child| (child, self.log.len())),
            );
        }
        self.lifted.graph
    }
}
