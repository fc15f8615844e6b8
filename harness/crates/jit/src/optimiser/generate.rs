//! Emits a graph. An instruction works in the temporaries and writes its result last, so the result
//! may share a place with an input and a failing guard finds its environment intact.

use jitrig_targets::dart::masm::{Address, Arithmetic, Condition, Fpu, Label, Logic, Macro, Operand};
use jitrig_vm::Halt;

use super::History;
use super::allocate::{Allocation, Place};
use super::ir::{BlockId, Environment, Exit, Graph, Input, Instruction, Kind, Target, Test, Var};
use super::safepoints::Pushed;
use crate::bytecode::{ClassId, FunctionId};
use crate::code::{Builder, Code, Compiler, Purpose};
use crate::natives::Element;
use crate::objects::{BOXED, FIRST_FIELD, thread};

const DOUBLE_A: Fpu = Fpu(0);
const DOUBLE_B: Fpu = Fpu(1);

/// Code that is emitted after the blocks.
struct SlowPath<'a> {
    start: Label,
    purpose: Purpose,
    at: &'a Environment,
    survivors: &'a [Var],
    /// `None` for a failed guard.
    resume: Option<Label>,
}

pub(super) struct Generator<'c, 'a, 'g> {
    pub asm: Builder<'c, 'a, 'g>,
    pub graph: &'c Graph,
    pub allocation: &'c Allocation,
    history: &'c mut History,
    parameters: usize,
    blocks: Vec<Label>,
    slow_paths: Vec<SlowPath<'c>>,
}

pub(super) fn code(
    compiler: &mut Compiler,
    history: &mut History,
    id: FunctionId,
    graph: &Graph,
    allocation: &Allocation,
) -> Result<Code, Halt> {
    let function = &compiler.unit.program.functions[id];
    let name = format!("{}@opt{}", function.full_name, 1 + history.deoptimisations[&id]);
    let mut asm = Builder::new(compiler, id, name, allocation.frame_slots(), allocation.saved.clone());
    let mut generator = Generator {
        blocks: graph.blocks.iter().map(|_| asm.label()).collect(),
        asm,
        graph,
        allocation,
        history,
        parameters: function.parameters,
        slow_paths: Vec::new(),
    };
    let order = graph.block_order();
    for (position, &id) in order.iter().enumerate() {
        generator.asm.bind(generator.blocks[id]);
        let block = &graph.blocks[id];
        for (instruction, survivors) in block.instructions.iter().zip(&allocation.survivors[id]) {
            generator.instruction(instruction, survivors)?;
        }
        generator.exit(&block.exit, order.get(position + 1).copied());
    }
    for path in std::mem::take(&mut generator.slow_paths) {
        generator.slow_path(path);
    }
    Ok(generator.asm.finish(allocation.frame_slots())?.0)
}

impl<'c> Generator<'c, '_, '_> {
    fn branch(&mut self, test: Test, operands: &[Input]) -> impl Fn(Label) -> Macro + use<> {
        let [a, b, _] = self.asm.temporaries;
        let (words, doubles) = match (test, operands[1]) {
            (Test::Doubles(_), right) => (
                (a, Operand::Register(b)),
                (self.double(operands[0], DOUBLE_A), self.double(right, DOUBLE_B)),
            ),
            (_, Input::Word(word)) => {
                ((self.register(operands[0], a), Operand::Constant(word.into())), (DOUBLE_A, DOUBLE_B))
            }
            (_, right) => (
                (self.register(operands[0], a), Operand::Register(self.register(right, b))),
                (DOUBLE_A, DOUBLE_B),
            ),
        };
        move |to| match test {
            Test::Words(condition) => Macro::Branch(condition, words.0, words.1, to),
            Test::Doubles(condition) => Macro::BranchDouble(condition, doubles.0, doubles.1, to),
        }
    }

    /// Where to go if a guard fails.
    fn guard(&mut self, at: &'c Environment) -> Label {
        let start = self.asm.label();
        self.slow_paths.push(SlowPath {
            start,
            purpose: Purpose::Deoptimise,
            at,
            survivors: &[],
            resume: None,
        });
        if self.history.failing_guard == Some(self.history.guards) {
            self.asm.emit([Macro::Jump(start)]);
        }
        self.history.guards += 1;
        start
    }

    /// Emits `fast`, which may branch to a slow path that calls the runtime and resumes after it.
    fn or_else(
        &mut self,
        purpose: Purpose,
        at: &'c Environment,
        survivors: &'c [Var],
        fast: impl FnOnce(&mut Builder, Label),
    ) {
        let start = self.asm.label();
        fast(&mut self.asm, start);
        let resume = Some(self.asm.here());
        self.slow_paths.push(SlowPath { start, purpose, at, survivors, resume });
    }

    fn slow_path(&mut self, path: SlowPath) {
        self.asm.bind(path.start);
        let Some(resume) = path.resume else {
            self.asm.call_runtime();
            return self.describe(path.purpose, path.at, &[], &Pushed::default());
        };
        if let Purpose::BoxInteger { .. } = path.purpose {
            let store = Macro::Store(self.asm.temporaries[1], self.asm.thread(thread::RAW));
            self.asm.emit([store]);
        }
        self.call_preserving(path.purpose, path.at, path.survivors);
        self.asm.emit([Macro::Jump(resume)]);
    }

    fn instruction(&mut self, instruction: &'c Instruction, survivors: &'c [Var]) -> Result<(), Halt> {
        let ([a, b, c], inputs) = (self.asm.temporaries, &instruction.inputs[..]);
        let at = || instruction.environment.as_deref().expect("it can call out");
        let result = instruction.result.and_then(|result| self.allocation.places[result]);
        let last = match instruction.kind {
            Kind::Parameter(index) => Some(Macro::Load(a, self.asm.parameter(index, self.parameters))),
            Kind::Constant(word) => Some(Macro::Set(a, word as i64)),
            Kind::LoadGlobal(global) => {
                Some(Macro::Load(a, self.asm.thread(thread::GLOBALS + global as u64)))
            }
            Kind::Load(word) => Some(Macro::Load(a, self.field(inputs[0], word))),
            Kind::Store(word) => Some(Macro::Store(self.register(inputs[1], b), self.field(inputs[0], word))),
            Kind::Derive => {
                Some(Macro::Offset(a, self.register(inputs[0], a), self.asm.roles.element_offset(0)))
            }
            Kind::Unbox => Some(Macro::LoadDouble(DOUBLE_A, Address(self.register(inputs[0], a), BOXED))),
            Kind::FillBox => Some(Macro::StoreDouble(
                self.double(inputs[1], DOUBLE_A),
                Address(self.register(inputs[0], a), BOXED),
            )),
            Kind::LoadElement(displacement) => Some(Macro::Load(a, self.element(inputs, displacement))),
            Kind::StoreElement(displacement) => {
                let element = self.element(inputs, displacement);
                Some(Macro::Store(self.register(inputs[2], c), element))
            }
            Kind::SmiToDouble => {
                self.load(a, inputs[0]);
                self.asm.emit([Macro::ShiftRight(a, 1)]);
                Some(Macro::WordToDouble(DOUBLE_A, a))
            }
            Kind::Double(arithmetic) => {
                let left = self.double(inputs[0], DOUBLE_A);
                self.copy(Place::Fpu(DOUBLE_A.0), Place::Fpu(left.0));
                Some(Macro::Double(arithmetic, DOUBLE_A, self.double(inputs[1], DOUBLE_B)))
            }
            _ => {
                self.compound(instruction.kind, inputs, at, survivors)?;
                None
            }
        };
        self.asm.emit(last);
        if let Some(place) = result {
            self.copy(place, self.temporary_for(place, 0));
        }
        Ok(())
    }

    /// The instructions that branch or call.
    fn compound(
        &mut self,
        kind: Kind,
        inputs: &[Input],
        at: impl Fn() -> &'c Environment,
        survivors: &'c [Var],
    ) -> Result<(), Halt> {
        let [a, b, _] = self.asm.temporaries;
        match kind {
            Kind::Tick(ticks) => self.asm.tick(ticks),
            Kind::Poll => {
                self.or_else(Purpose::Operation, at(), survivors, |asm, slow| asm.branch_if_poll_is_due(slow))
            }
            Kind::ClassOf => {
                let value = self.register(inputs[0], b);
                self.asm.load_class(a, value);
            }
            Kind::CheckClass(class) => {
                let (value, failed) = (self.register(inputs[0], b), self.guard(at()));
                self.asm.branch_on_smi(value, class != ClassId::SMI, failed);
                if class != ClassId::SMI {
                    self.asm.load_header_class(a, value);
                    self.asm.branch_if(Condition::NotEqual, a, class.0.into(), failed);
                }
            }
            // The first test is signed, or a list shorter than the load would pass the second.
            Kind::CheckBounds { element_size, size } => {
                let (length, offset) = (self.field(inputs[0], FIRST_FIELD), self.register(inputs[1], b));
                let failed = self.guard(at());
                self.asm.emit([Macro::Load(a, length)]);
                self.asm.emit((element_size > 1).then(|| Macro::ShiftLeft(a, element_size.ilog2() as u8)));
                if size > 1 {
                    self.asm.emit([Macro::Offset(a, a, -2 * (size as i64 - 1))]);
                    self.asm.branch_if(Condition::LessOrEqual, a, 0, failed);
                }
                self.asm.emit([Macro::Branch(Condition::AboveOrEqual, offset, Operand::Register(a), failed)]);
            }
            Kind::Smi(operator) => {
                self.load(a, inputs[0]);
                let (right, overflow) = (self.register(inputs[1], b), self.guard(at()));
                self.asm.smi_operation(operator, right, overflow);
            }
            Kind::Compare(test) => {
                let branch = self.branch(test, inputs);
                self.asm.boolean(|asm, to| asm.emit([branch(to)]));
            }
            Kind::Allocate(class) => self.call_preserving(Purpose::Allocate(class), at(), survivors),
            Kind::LoadTyped(element, displacement) => {
                self.load_typed(element, displacement, inputs, at, survivors)
            }
            Kind::Call(target) => self.call(target, inputs, at(), survivors)?,
            _ => unreachable!("{kind:?} is one operation"),
        }
        Ok(())
    }

    fn field(&mut self, object: Input, word: u64) -> Address {
        let object = self.register(object, self.asm.roles.result);
        self.asm.field(object, word)
    }

    /// The address of a pointer plus a Smi, which `scale` turns into bytes.
    fn indexed(&mut self, inputs: &[Input], scale: Macro, displacement: i64) -> Address {
        let [sum, spare, _] = self.asm.temporaries;
        self.load(sum, inputs[1]);
        let pointer = self.register(inputs[0], spare);
        self.asm.emit([scale, Macro::Logic(Logic::Add, sum, pointer)]);
        Address(sum, displacement)
    }

    fn element(&mut self, inputs: &[Input], displacement: i64) -> Address {
        let scale = Macro::ShiftLeft(self.asm.roles.result, self.asm.word.ilog2() as u8 - 1);
        self.indexed(inputs, scale, displacement)
    }

    fn load_typed(
        &mut self,
        element: Element,
        displacement: i64,
        inputs: &[Input],
        at: impl Fn() -> &'c Environment,
        survivors: &'c [Var],
    ) {
        let [a, b, _] = self.asm.temporaries;
        let from = self.indexed(inputs, Macro::ShiftRight(a, 1), displacement);
        let (size, signed) = (element.size(), element.is_signed());
        match element {
            Element::Float32 => self.asm.emit([Macro::LoadSingle(DOUBLE_A, from)]),
            Element::Float64 => self.asm.emit([Macro::LoadDouble(DOUBLE_A, from)]),
            Element::Float32x4 => {
                let to = Address(self.register(inputs[2], b), BOXED);
                self.asm.emit([Macro::CopyQuad { to, from }]);
            }
            _ if size < self.asm.word as u64 => {
                self.asm.emit([Macro::LoadSized { to: a, from, size, signed }, Macro::ShiftLeft(a, 1)]);
            }
            // A whole word may not fit a Smi. Doubling it is tagging it.
            _ => self.or_else(Purpose::BoxInteger { signed }, at(), survivors, |asm, slow| {
                asm.emit([Macro::LoadSized { to: b, from, size, signed }, Macro::Move(a, b)]);
                if !signed {
                    asm.branch_if(Condition::Less, b, 0, slow);
                }
                asm.emit([Macro::Checked(Arithmetic::Add, a, b, slow)]);
            }),
        }
    }

    fn call(
        &mut self,
        target: Target,
        arguments: &[Input],
        at: &Environment,
        survivors: &[Var],
    ) -> Result<(), Halt> {
        for &argument in arguments {
            let register = self.register(argument, self.asm.roles.result);
            self.asm.emit([Macro::Push(register)]);
        }
        let purpose = match target {
            Target::Direct(callee) => self.asm.direct_call(callee).map(|()| Purpose::Call(Some(callee)))?,
            Target::Cached(site, stub) => self.asm.cached_call(site, stub).map(|()| Purpose::Call(None))?,
            Target::Runtime => {
                self.asm.call_runtime();
                Purpose::Operation
            }
        };
        self.describe(purpose, at, survivors, &Pushed::arguments(arguments.len()));
        // Even with no arguments, so that return addresses are a lazy-deopt call apart.
        self.asm.drop_words(arguments.len() as i64);
        Ok(())
    }

    fn exit(&mut self, exit: &Exit, next: Option<BlockId>) {
        let last = match *exit {
            Exit::Jump(target, ref arguments) => {
                self.pass(&self.graph.blocks[target].parameters, arguments);
                target
            }
            Exit::Branch(Test::Words(condition), operands, [holds, fails]) if next == Some(holds) => {
                let branch = self.branch(Test::Words(opposite(condition)), &operands);
                self.asm.emit([branch(self.blocks[fails])]);
                holds
            }
            Exit::Branch(test, operands, [holds, fails]) => {
                let branch = self.branch(test, &operands);
                self.asm.emit([branch(self.blocks[holds])]);
                fails
            }
            Exit::Return(result) => {
                self.load(self.asm.roles.result, result);
                for (slot, &register) in self.allocation.saved.iter().enumerate() {
                    let restore = Macro::Load(register, self.asm.slot(slot));
                    self.asm.emit([restore]);
                }
                return self.asm.emit([Macro::LeaveFrame]);
            }
            Exit::Open => unreachable!("every path is closed"),
        };
        self.asm.emit((next != Some(last)).then_some(Macro::Jump(self.blocks[last])));
    }
}

fn opposite(condition: Condition) -> Condition {
    match condition {
        Condition::Equal => Condition::NotEqual,
        Condition::NotEqual => Condition::Equal,
        Condition::Less => Condition::GreaterOrEqual,
        Condition::LessOrEqual => Condition::Greater,
        Condition::Greater => Condition::LessOrEqual,
        Condition::GreaterOrEqual => Condition::Less,
        Condition::AboveOrEqual => unreachable!("only guards compare unsigned"),
    }
}
