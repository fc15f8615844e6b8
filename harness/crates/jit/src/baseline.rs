//! The baseline compiler. Locals are spill slots, the operand stack is the machine's, and nothing
//! stays in a register between two operations, so deoptimised code can resume at any of them.

use jitrig_model::error::Context;
use jitrig_producers::jvm::{self, Type};
use jitrig_targets::dart::Counter;
use jitrig_targets::dart::masm::{Condition, Label, Logic, Macro, Operand};
use jitrig_vm::Halt;

use crate::bytecode::types::{self, TypedFrames};
use crate::bytecode::{BitSet, Function, FunctionId, Op, Pc, SiteId};
use crate::code::{Builder, Code, Compiler, Descriptor, FrameMap, Home, Purpose, is_inline_on_smis};
use crate::faults::FaultKind;
use crate::metadata::function::USAGE;
use crate::objects::{FALSE, FIRST_FIELD, NULL, TRUE, thread};
use crate::settings::{Counters, MapFormat};
use crate::value::Value;

struct Baseline<'c, 'a, 'g> {
    asm: Builder<'c, 'a, 'g>,
    id: FunctionId,
    function: &'a Function,
    live: &'a [BitSet],
    operations: Vec<Label>,
    counter_arrays: Vec<u64>,
    counter_ends: Vec<Label>,
    /// Where an operation's inline code gives up and has the runtime do it.
    slow_paths: Vec<(Label, Pc)>,
}

pub(crate) fn compile(compiler: &mut Compiler, id: FunctionId) -> Result<Code, Halt> {
    let unit = compiler.unit;
    let function = &unit.program.functions[id];
    let counter_arrays = compiler.metadata.new_counters(&mut compiler.space, id, function.edges)?;
    let mut asm = Builder::new(compiler, id, function.full_name.clone(), function.locals, Vec::new());
    let value = asm.roles.result;
    for local in 0..function.parameters {
        let (from, to) = (asm.parameter(local, function.parameters), asm.slot(local));
        asm.emit([Macro::Load(value, from), Macro::Store(value, to)]);
    }
    let mut baseline = Baseline {
        operations: function.code.iter().map(|_| asm.label()).collect(),
        asm,
        id,
        function,
        live: unit.live_locals(id),
        counter_arrays,
        counter_ends: Vec::new(),
        slow_paths: Vec::new(),
    };
    let has_types = unit.settings.maps() == MapFormat::Jvm;
    let is_target = function.jump_targets();
    for (pc, is_target) in is_target.into_iter().enumerate() {
        baseline.asm.bind(baseline.operations[pc]);
        if has_types && is_target {
            baseline.asm.call_runtime();
            baseline.describe(Purpose::CheckTypes, pc);
        }
        baseline.operation(pc)?;
    }
    for (label, pc) in std::mem::take(&mut baseline.slow_paths) {
        baseline.asm.bind(label);
        baseline.in_runtime(pc);
        baseline.asm.emit([Macro::Jump(baseline.operations[pc + 1])]);
    }
    let typed = has_types.then(|| baseline.typed_frames());
    let (mut code, assembled) = baseline.asm.finish(function.locals)?;
    code.operations = baseline.operations.iter().map(|&at| assembled.address(at)).collect();
    code.counters = baseline.counter_ends.iter().map(|&at| assembled.address(at)).collect();
    if let Some(typed) = typed {
        let bytes = jvm::encode(&typed.frames, &typed.initial);
        let frames = jvm::decode(&bytes, &typed.initial).at(&function.full_name)?;
        code.typed_frames = Some((frames, typed.slots));
        code.tables.push(("jvm", bytes));
    }
    Ok(code)
}

impl Baseline<'_, '_, '_> {
    fn typed_frames(&mut self) -> TypedFrames {
        let mut typed = types::infer(&self.asm.compiler.unit.program, self.function, self.live);
        let frames = typed.frames.iter_mut();
        for entry in frames.flat_map(|frame| frame.locals.iter_mut().chain(&mut frame.stack)) {
            if *entry != Type::Top && self.asm.strikes(FaultKind::SlotType) {
                *entry = match *entry {
                    Type::Long => Type::Double,
                    Type::Double => Type::Long,
                    Type::Integer => Type::Float,
                    _ => Type::Integer,
                };
            }
        }
        typed
    }

    /// The live locals and the whole operand stack are roots.
    fn describe(&mut self, purpose: Purpose, pc: Pc) {
        let depth = self.function.depths[pc];
        let words = self.function.locals + depth;
        let locals = self.live[pc].iter().map(|local| words - 1 - local);
        let map =
            FrameMap { roots: (0..depth).chain(locals).map(Home::Stack).collect(), ..FrameMap::default() };
        self.asm.returns_here(Descriptor { purpose, function: self.id, pc, words }, map);
    }

    /// Replaces the operation's operands by the result register, if it has a result.
    fn replace_operands(&mut self, pc: Pc) {
        let program = &self.asm.compiler.unit.program;
        let (takes, leaves) = program.effect(self.function, self.function.code[pc]);
        if takes > 0 {
            self.asm.drop_words(takes as i64);
        }
        let result = self.asm.roles.result;
        self.asm.emit((leaves > 0).then_some(Macro::Push(result)));
    }

    fn in_runtime(&mut self, pc: Pc) {
        self.asm.call_runtime();
        self.describe(Purpose::Operation, pc);
        self.replace_operands(pc);
    }

    fn slow_path(&mut self, pc: Pc) -> Label {
        let label = self.asm.label();
        self.slow_paths.push((label, pc));
        label
    }

    fn operation(&mut self, pc: Pc) -> Result<(), Halt> {
        let asm = &mut self.asm;
        let [a, b, c] = asm.temporaries;
        let (top, second) = (asm.on_stack(0), asm.on_stack(1));
        match self.function.code[pc] {
            Op::Tick => asm.tick(1),
            Op::Poll => self.poll(pc)?,
            Op::Count(edge) => self.count(edge)?,
            Op::Constant(value) => {
                let (word, program) = (asm.compiler.space.constant(value)?, &asm.compiler.unit.program);
                asm.load_constant(a, word, || match value {
                    Value::Object(string) => format!("{:?}", program.strings[string as usize]),
                    _ => format!("{value:?}"),
                })?;
                asm.emit([Macro::Push(a)]);
            }
            Op::Load(local) => {
                let slot = asm.slot(local);
                asm.emit([Macro::Load(a, slot), Macro::Push(a)]);
            }
            Op::Store(local) => {
                let slot = asm.slot(local);
                asm.emit([Macro::Pop(a), Macro::Store(a, slot)]);
            }
            Op::LoadGlobal(global) => {
                let global = asm.thread(thread::GLOBALS + global as u64);
                asm.emit([Macro::Load(a, global), Macro::Push(a)]);
            }
            Op::LoadField(field) => {
                let field = asm.field(a, FIRST_FIELD + field as u64);
                asm.emit([Macro::Pop(a), Macro::Load(a, field), Macro::Push(a)]);
            }
            Op::StoreField(field) => {
                let field = asm.field(a, FIRST_FIELD + field as u64);
                asm.emit([Macro::Pop(b), Macro::Pop(a), Macro::Store(b, field)]);
            }
            Op::Pop => asm.drop_words(1),
            Op::Duplicate => asm.emit([Macro::Load(a, top), Macro::Push(a)]),
            Op::Binary(operator) if is_inline_on_smis(operator) => {
                let slow = self.slow_path(pc);
                let both = [Macro::Move(c, a), Macro::Logic(Logic::Or, c, b)];
                self.asm.emit([Macro::Load(a, second), Macro::Load(b, top)].into_iter().chain(both));
                self.asm.branch_on_smi(c, false, slow);
                self.asm.smi_operation(operator, b, slow);
                self.replace_operands(pc);
            }
            op @ (Op::Not | Op::IsNull) => {
                let sought = if op == Op::Not { FALSE } else { NULL };
                asm.emit([Macro::Pop(a)]);
                asm.boolean(|asm, to| asm.branch_if(Condition::Equal, a, sought, to));
                asm.emit([Macro::Push(a)]);
            }
            Op::Jump(target) => asm.emit([Macro::Jump(self.operations[target])]),
            Op::JumpUnless(target) => {
                asm.emit([Macro::Pop(a)]);
                asm.branch_if(Condition::NotEqual, a, TRUE, self.operations[target]);
            }
            Op::Call(site) => self.call(site, pc)?,
            Op::Returned(site) => {
                let empty = asm.compiler.unit.program.sites[site].new_profile(asm.word as u64);
                let cell = empty.layout.return_type(empty.arguments.len());
                self.profile(self.asm.compiler.unit.stubs.profile_type, 0, site, cell);
            }
            Op::Return => {
                asm.tick(1);
                asm.emit([Macro::Pop(a), Macro::LeaveFrame]);
            }
            Op::Binary(_) | Op::StoreGlobal(_) | Op::New(_) | Op::MakeList(_) | Op::Native(_) => {
                self.in_runtime(pc);
            }
        }
        Ok(())
    }

    /// Also counts the function's use. The runtime optimises a hot one at its entry's poll.
    fn poll(&mut self, pc: Pc) -> Result<(), Halt> {
        let slow = self.slow_path(pc);
        let asm = &mut self.asm;
        if let Some(threshold) = asm.compiler.unit.threshold {
            let [function, usage, _] = asm.temporaries;
            let object = asm.compiler.metadata.function(&mut asm.compiler.space, self.id)?;
            asm.load_constant(function, object, || "this function".to_owned())?;
            let counter = asm.field(function, USAGE);
            asm.add_to(counter, 1, usage);
            let is_hot = Macro::Branch(Condition::Greater, usage, Operand::Constant(threshold.into()), slow);
            asm.emit((pc == Function::ENTRY_POLL).then_some(is_hot));
        }
        asm.branch_if_poll_is_due(slow);
        Ok(())
    }

    fn count(&mut self, edge: usize) -> Result<(), Halt> {
        let asm = &mut self.asm;
        let counted = edge - usize::from(edge > 0 && asm.strikes(FaultKind::PoolIndex));
        if counted != edge {
            let count = self.counter_arrays[edge].wrapping_add_signed(asm.roles.element_offset(0));
            asm.compiler.seeder.was_at(count);
        }
        let slot = asm.shared_slot(self.counter_arrays[counted], || format!("counter of edge {counted}"));
        let wraps = asm.compiler.unit.settings.counters == Counters::Wrapping;
        let counter = if wraps || asm.strikes(FaultKind::WrapCounter) {
            Counter::Wrapping
        } else {
            let max_smi = asm.roles.max_smi();
            Counter::Saturating { max_smi_slot: asm.shared_slot(max_smi, || "the largest Smi".to_owned()) }
        };
        let sequence = asm.emitter.edge_counter(slot, counter).at("the pool")?;
        self.counter_ends.push(asm.sequence(sequence));
        Ok(())
    }

    /// Has `stub` note the operand at `depth` in the site's profile, from this offset.
    fn profile(&mut self, stub: u64, depth: usize, site: SiteId, offset: usize) {
        let ([value, cell, _], operand) = (self.asm.temporaries, self.asm.on_stack(depth));
        let address = self.asm.compiler.metadata.profile_address(site) + offset as u64;
        self.asm.emit([Macro::Load(value, operand), Macro::Set(cell, address as i64), Macro::Call(stub)]);
    }

    fn call(&mut self, id: SiteId, pc: Pc) -> Result<(), Halt> {
        let unit = self.asm.compiler.unit;
        let (site, stubs) = (&unit.program.sites[id], unit.stubs);
        let callee = site.callee.map(|callee| (callee, self.asm.strikes(FaultKind::CacheCount).into()));
        let Compiler { metadata, space, .. } = self.asm.compiler;
        metadata.new_ic_data(space, (id, site), callee)?;
        if site.callee.is_none() {
            let empty = site.new_profile(unit.isa.word());
            metadata.new_profile(space, id, &empty)?;
            if !self.asm.strikes(FaultKind::SkipProfile) {
                self.profile(stubs.profile_receiver, site.arguments - 1, id, 0);
            }
            for index in 0..empty.arguments.len() {
                let cell = empty.layout.argument_type(index);
                self.profile(stubs.profile_type, site.arguments - 2 - index, id, cell);
            }
        }
        let stub = if site.callee.is_some() { stubs.static_call } else { stubs.inline_cache };
        self.asm.cached_call(id, stub)?;
        self.describe(Purpose::Call(None), pc);
        self.replace_operands(pc);
        Ok(())
    }
}
