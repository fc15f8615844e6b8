//! Turns effects into operations on variables, which are registers and slots alike.

mod calls;
mod compressed;
mod escapes;
mod memory;
mod ops;

use jitrig_model::facts::Level;
use jitrig_model::stack_map::{FrameLayout, StackMap};
use jitrig_targets::{Bitwise, Comparison, Condition, Effect, Instruction, Reg, RegSet, Source, Sum, Width};
use rustc_hash::FxHashMap;

use crate::flow::state::{Base, Slot, State, Value};
use crate::flow::{CallSite, Departure, Observer};
use crate::program::{FunctionId, Program};
use crate::values::graph::{FIRST_SLOT, Field, Graph, Node, Storage, Usage};
use ops::ADDRESS;
pub use ops::{EPOCH, FRAME_WRITES, Op, Operand, Variable};

/// Which variables a block reads before it writes them, and which it writes.
#[derive(Clone, Default)]
pub struct Accesses {
    pub reads: RegSet,
    pub writes: RegSet,
}

pub struct Lifter<'p, 'a> {
    program: &'p Program<'a>,
    function: FunctionId,
    pub graph: Graph<'a>,
    pub ops: Vec<(Op, u64)>,
    pub obstacle: Option<String>,
    /// By block, in the order of lifting.
    pub registers: Vec<Accesses>,
    /// The blocks that read each other variable before they write it, and those that write it.
    pub others: Vec<[Vec<u32>; 2]>,
    pub mentioned: RegSet,
    /// The blocks that have an [`Op::Forget`], which writes every variable.
    pub forgetful: Vec<u32>,
    pub layout: Option<&'a FrameLayout>,
    /// By where a part of the frame ends, the lowest address in it that may be written through a pointer.
    pub exposed: FxHashMap<(Base, i32), i32>,
    pub escapes_to_memory: bool,
    /// Whether some store may reach any slot, so that none is known to be unwritten.
    pub stores_anywhere: bool,
    pub variables: FxHashMap<Slot, Variable>,
    /// The slots that this block has stored since its last call.
    outgoing: Vec<Slot>,
    /// The slots that are written, in order, if an interrupt may ask for those below sp.
    written: std::collections::BTreeSet<Slot>,
    address: u64,
}

impl<'p, 'a> Lifter<'p, 'a> {
    pub fn new(program: &'p Program<'a>, function: FunctionId) -> Self {
        let mut graph = Graph::default();
        for node in [Node::Unmoving, Node::Opaque, Node::Undefined] {
            graph.add(node, 0);
        }
        Lifter {
            program,
            function,
            graph,
            ops: Vec::new(),
            obstacle: None,
            registers: Vec::new(),
            others: vec![Default::default(); FIRST_SLOT - Reg::COUNT],
            mentioned: RegSet::EMPTY,
            forgetful: Vec::new(),
            layout: program.image.frame_layout(program.functions[function].address),
            exposed: FxHashMap::default(),
            escapes_to_memory: false,
            stores_anywhere: false,
            variables: FxHashMap::default(),
            outgoing: Vec::new(),
            written: Default::default(),
            address: 0,
        }
    }

    pub fn start_block(&mut self, address: u64, catches: bool) {
        self.address = address;
        self.registers.push(Accesses::default());
        self.outgoing.clear();
        for &reg in self.program.facts.results.iter().filter(|_| catches) {
            self.define(reg, Node::Opaque);
        }
    }

    fn emit(&mut self, op: Op) {
        self.ops.push((op, self.address));
    }

    fn variable(&mut self, storage: Storage) -> Variable {
        match storage {
            Storage::Register(reg) => reg.0.into(),
            Storage::Slot(slot) => *self.variables.entry(slot).or_insert_with(|| {
                self.graph.slots.push(slot);
                self.others.push(Default::default());
                (FIRST_SLOT + self.graph.slots.len() - 1) as Variable
            }),
        }
    }

    fn access(&mut self, variable: Variable, writes: bool) -> Variable {
        let block = self.registers.len() as u32 - 1;
        let Some(other) = (variable as usize).checked_sub(Reg::COUNT) else {
            let (reg, accesses) = (Reg(variable as u8), &mut self.registers[block as usize]);
            self.mentioned = self.mentioned.with(reg);
            if writes {
                accesses.writes = accesses.writes.with(reg);
            } else if !accesses.writes.contains(reg) {
                accesses.reads = accesses.reads.with(reg);
            }
            return variable;
        };
        let lists = &mut self.others[other];
        if lists[1].last() != Some(&block) && lists[usize::from(writes)].last() != Some(&block) {
            lists[usize::from(writes)].push(block);
        }
        variable
    }

    fn read(&mut self, storage: impl Into<Storage>) -> Variable {
        let variable = self.variable(storage.into());
        self.access(variable, false)
    }

    fn write(&mut self, storage: impl Into<Storage>) -> Variable {
        let storage = storage.into();
        if let (Storage::Slot(slot), [_, ..]) = (storage, &self.program.image.interruptible[..]) {
            self.written.insert(slot);
        }
        let variable = self.variable(storage);
        self.access(variable, true)
    }

    fn define(&mut self, storage: impl Into<Storage>, node: Node) {
        let to = self.write(storage);
        self.emit(Op::Define(to, node));
    }

    fn operand(&mut self, source: Source, state: &State) -> Operand {
        match (state.source(self.program, source), source) {
            (Value::Constant(constant), _) => Operand::Constant(constant),
            (Value::Frame(_) | Value::Initial(_) | Value::Element(_), _) | (_, Source::Constant(_)) => {
                Operand::Unmoving
            }
            (_, Source::Register(reg)) if self.program.facts.reserved.contains(reg) => Operand::Unmoving,
            (_, Source::Register(reg)) => Operand::Variable(self.read(reg)),
        }
    }

    fn note_use(&mut self, source: Source, usage: Usage, state: &State) {
        if let Operand::Variable(variable) = self.operand(source, state) {
            self.emit(Op::Use(variable, usage));
        }
    }

    fn compute(&mut self, to: RegSet, from: RegSet, mask: Option<u64>, state: &State) {
        if mask.is_none() && self.lift_shift(to, from, state) {
            return;
        }
        let mut words = from.and(RegSet::GENERAL | RegSet::TEMPORARIES).iter();
        let sources = [words.next(), words.next()].map(|reg| reg.map_or(0.into(), Source::from));
        match (to == Reg::FLAGS.into(), from.contains(Reg::FLAGS)) {
            // An addition's flags tell of overflow, and not of a tag.
            (true, false) => return self.define(Reg::FLAGS, Node::Unmoving),
            (true, true) => return self.set_flags(sources, false, state),
            _ => {}
        }
        let mut inputs = [Operand::Constant(0); 2];
        for (index, reg) in from.without(Reg::FLOAT_STATE).iter().enumerate() {
            if reg == Reg::FLAGS {
                self.branch(self.address, Condition::Flags(jitrig_targets::Relation::Equal));
                continue;
            }
            inputs[index.min(1)] = self.operand(reg.into(), state);
            // Writing a part of a register reads the rest, which may be anything.
            let may_be_merged = to == reg.into() && from != to;
            if !may_be_merged || self.program.facts.evidence.merely_read < Level::Error {
                let usage = if mask.is_some() { Usage::Test } else { Usage::Arithmetic };
                self.note_use(reg.into(), usage, state);
            }
        }
        // A part of a lane may be a whole pointer.
        let moves_lanes = !(to | from).and(RegSet::LANES | Reg::FLOAT_STATE).is_empty();
        if to.contains(Reg::FLAGS) {
            self.set_flags(sources, false, state);
        }
        for reg in to.without(Reg::FLOAT_STATE).without(Reg::FLAGS).iter() {
            if moves_lanes {
                self.define(reg, Node::Opaque);
            } else {
                let to = self.write(reg);
                self.emit(Op::Compute { to, from: inputs, mask });
            }
        }
    }

    fn set_flags(&mut self, sources: [Source; 2], compares: bool, state: &State) {
        let from = sources.map(|source| match self.operand(source, state) {
            Operand::Constant(_) => Operand::Unmoving,
            operand => operand,
        });
        self.write(Reg::FLAGS);
        self.emit(Op::SetFlags { from, compares });
    }

    /// Leaves a sum that is no constant and no frame address in `to`.
    fn sum(&mut self, to: Variable, sum: Sum, state: &State) {
        if self.lift_conversion(to, sum, state) {
            return;
        }
        let base = sum.base.map_or(Operand::Constant(0), |reg| self.operand(reg.into(), state));
        let index = sum.index.map(|index| (self.operand(index.reg.into(), state), index));
        let is_static = |operand| match operand {
            Operand::Constant(address) => self.program.is_static(address.wrapping_add_signed(sum.offset)),
            other => matches!(other, Operand::Unmoving),
        };
        let is_whole = |index: jitrig_targets::Index| {
            index.shift == 0 && self.program.is_word(index.width.bytes)
                || compressed::may_be_reference(self.program, index)
        };
        let op = match (base, index) {
            _ if is_static(base) || is_static(Operand::Constant(0)) => Op::Define(to, Node::Unmoving),
            (_, Some((other, index))) if is_static(other) && is_whole(index) && !index.subtracted => {
                Op::Define(to, Node::Unmoving)
            }
            (Operand::Variable(from), None) => Op::Offset { to, from, by: sum.offset.try_into().ok() },
            (Operand::Variable(left), Some((Operand::Variable(right), index))) if is_whole(index) => {
                Op::Sum { to, operands: [left, right], subtracts: index.subtracted }
            }
            (Operand::Variable(from), _) => Op::Offset { to, from, by: None },
            (_, Some((Operand::Variable(from), index))) if is_whole(index) => match index.subtracted {
                true => Op::Negate { to, from },
                false => Op::Offset { to, from, by: None },
            },
            (_, index) => {
                Op::Compute { to, from: [index.map_or(base, |(operand, _)| operand), base], mask: None }
            }
        };
        if let Some((Operand::Variable(scaled), _)) = index.filter(|&(_, index)| !is_whole(index)) {
            self.emit(Op::Use(scaled, Usage::Arithmetic));
        }
        self.access(to, true);
        self.emit(op);
    }

    fn transfer(&mut self, instruction: &Instruction, effect: &Effect, state: &State) {
        let program = self.program;
        match *effect {
            Effect::Copy { to, from, width } if program.fits_reference(width.bytes) => {
                let (from, to) = (self.operand(from, state), self.write(to));
                self.emit(Op::Copy { to, from });
            }
            Effect::Add { to, sum, .. }
                if sum.base.is_some() && sum.base == program.facts.allocation_pointer =>
            {
                self.define(to, Node::Allocation);
            }
            Effect::Add { to, .. } if !to.is_general() && to.lane_number().is_some() => {
                self.define(to, Node::Opaque)
            }
            // Adding 0 to the top of the stack is a fence.
            Effect::Add { to, sum, width }
                if program.facts.typing.is_some()
                    && !program.is_word(width.bytes)
                    && (sum.index.is_some() || sum.offset != 0) =>
            {
                effect.reads().iter().for_each(|reg| self.note_use(reg.into(), Usage::Arithmetic, state));
                self.define(to, Node::Computed([Graph::UNMOVING; 2]));
            }
            Effect::Add { to, sum, width } if program.fits_reference(width.bytes) => {
                self.sum(to.0.into(), sum, state)
            }
            Effect::Select { to, condition, then, otherwise, width }
                if program.fits_reference(width.bytes) =>
            {
                self.branch(self.address, condition);
                let arms = [then, otherwise].map(|source| self.operand(source, state));
                let to = self.write(to);
                self.emit(Op::Select { to, condition, arms });
            }
            Effect::Mask { to, from, operation, mask, width } => {
                // Tags are in the low four bits or the top sixteen.
                let changed = if operation == Bitwise::And { !mask } else { mask };
                let changed = program.abi.truncate(Width::unsigned(width.bytes).extend(changed));
                let keeps_address = changed & 0xffff_ffff_fff0 == 0 && program.fits_reference(width.bytes);
                let inverts = operation == Bitwise::Xor && changed == program.abi.truncate(u64::MAX);
                match self.operand(from.into(), state) {
                    Operand::Variable(from) if inverts && to.lane_number().is_none() => {
                        let to = self.write(to);
                        self.emit(Op::Use(from, Usage::Arithmetic));
                        self.emit(Op::Negate { to, from });
                    }
                    Operand::Variable(from) if keeps_address && to.lane_number().is_none() => {
                        let cleared = match (operation, &program.facts.tagging.references[..]) {
                            (Bitwise::And, [tag]) => {
                                i32::try_from(tag.value & changed).ok().filter(|&bits| bits != 0)
                            }
                            _ => None,
                        };
                        let to = self.write(to);
                        self.emit(Op::Offset { to, from, by: cleared.map(|bits| -bits) });
                    }
                    _ => self.compute(
                        to.into(),
                        from.into(),
                        (operation == Bitwise::And).then_some(mask),
                        state,
                    ),
                }
            }
            Effect::Load { to, address, width, .. } => {
                self.load(instruction, to, address, width.bytes, state)
            }
            // A fence, or a change of the tag, leaves the value in a slot what it was.
            Effect::Store { address, bytes, .. }
                if !program.fits_reference(bytes)
                    && matches!(state.sum(program, address), Value::Frame(_))
                    && instruction.effects().iter().any(
                        |other| matches!(*other, Effect::Load { address: read, .. } if read == address),
                    ) => {}
            Effect::Store { from, address, bytes, .. } => self.store(from, address, bytes, state),
            Effect::Compare { left, right, comparison, bytes } => {
                let operands = [left, right].map(|source| self.operand(source, state));
                let is_of_low_bits =
                    comparison == Comparison::And && matches!(operands[1], Operand::Constant(_));
                if program.fits_reference(bytes) || is_of_low_bits {
                    self.write(Reg::FLAGS);
                    self.emit(Op::Compare(operands, comparison));
                } else {
                    [left, right].into_iter().for_each(|source| self.note_use(source, Usage::Test, state));
                    self.set_flags([left, right], false, state);
                }
            }
            Effect::Block { to, from, .. } => {
                for reg in [Some(to), from].into_iter().flatten() {
                    self.dereference(Sum::at(reg, 0), true, Field::Object, state);
                }
                self.write_frame(state.get(program, to).frame_address());
            }
            // A conditional compare, which has one or two registers and passes on what the last one found.
            Effect::Compute { to, from }
                if instruction.effects().len() == 1
                    && to == Reg::FLAGS.into()
                    && from.minus(RegSet::GENERAL) == to =>
            {
                let mut read = from.iter().map(Source::from);
                let sources = [read.next(), read.next()].map(|source| source.unwrap_or(0.into()));
                self.set_flags(sources, !sources.contains(&Reg::FLAGS.into()), state);
            }
            _ => self.compute(effect.writes(), effect.reads(), None, state),
        }
    }
}

impl From<Reg> for Storage {
    fn from(reg: Reg) -> Self {
        Storage::Register(reg)
    }
}

impl From<Slot> for Storage {
    fn from(slot: Slot) -> Self {
        Storage::Slot(slot)
    }
}

impl<'a> Observer<'a> for Lifter<'_, 'a> {
    fn effect(&mut self, instruction: &Instruction, effect: &Effect, before: &State) {
        self.address = instruction.address;
        let program = self.program;
        let (Effect::Copy { to, .. }
        | Effect::Add { to, .. }
        | Effect::Mask { to, .. }
        | Effect::Load { to, .. }) = *effect
        else {
            return self.transfer(instruction, effect, before);
        };
        if to == program.sp() || program.facts.reserved.contains(to) {
            return;
        }
        if let (Reg::TARGET, Effect::Copy { from, .. }, Some(_)) = (to, *effect, self.layout) {
            self.note_use(from, Usage::Callee, before);
        }
        match before.result(program, effect) {
            Value::Constant(constant) => self.define(to, Node::Constant(constant)),
            Value::Frame(_) | Value::Initial(_) | Value::Element(_) | Value::Entry { .. } => {
                self.define(to, Node::Unmoving)
            }
            _ => self.transfer(instruction, effect, before),
        }
    }

    fn call(&mut self, site: CallSite<'a>, before: &State) {
        self.address = site.address;
        self.lift_call(site, before);
    }

    fn interrupt(&mut self, pc: u64, record: &'a StackMap, state: &State) {
        self.address = pc;
        self.lift_interrupt(record, state);
    }

    fn forget(&mut self) {
        self.forgetful.push(self.registers.len() as u32 - 1);
        self.registers.last_mut().expect("a block has been started").writes = RegSet::span(0, Reg::FLAGS.0);
        self.emit(Op::Forget);
    }

    fn embed_reference(&mut self, reg: Reg) {
        self.define(reg, Node::Load);
    }

    fn depart(&mut self, address: u64, how: Departure, state: &State) {
        self.address = address;
        self.lift_departure(how, state);
    }

    fn branch(&mut self, address: u64, condition: Condition) {
        self.address = address;
        condition.reads().iter().for_each(|reg| _ = self.read(reg));
        self.emit(Op::Branch(condition));
    }
}
