//! Turns bytecode into a graph, guessing from what baseline code has seen.
//!
//! One pass in bytecode order is enough: every path into an operation comes from before it, but
//! for a loop's one back edge.

use std::collections::BTreeMap;
use std::rc::Rc;

use jitrig_producers::art::InvokeType;
use jitrig_targets::dart::masm::{Arithmetic, Condition};
use jitrig_vm::Halt;
use rustc_hash::FxHashMap;

use super::ir::{BlockId, Environment, Exit, Graph, Input, Kind, Target, Test};
use super::values::{OpenLoop, Path, Translator};
use super::{Assumptions, History};
use crate::bytecode::{BitSet, ClassId, Function, FunctionId, Op, Pc};
use crate::code::{Compiler, condition, is_inline_on_smis};
use crate::interpreter::Inlining;
use crate::language::ast::Operator;
use crate::objects::{FALSE, FIRST_FIELD, NULL, TRUE, class_at};

/// What a dead local holds, so that it never needs a block parameter.
const DEAD: Input = Input::Word(NULL as i32);

/// One function's bytecode, as the root or inlined at one call.
pub(super) struct Activation<'a> {
    pub id: FunctionId,
    pub function: &'a Function,
    live: &'a [BitSet],
    invoke: InvokeType,
    pub outer: Option<Rc<Environment>>,
    /// The count of its most frequent call.
    pub hottest_call: i64,
    pub inlining: Inlining,
    edge_counts: Vec<i64>,
    /// The paths that wait at each operation.
    waiting: BTreeMap<Pc, Vec<Path>>,
    /// Each loop's head, with its block and the locals that are its parameters.
    heads: FxHashMap<Pc, (BlockId, Vec<usize>)>,
    /// Each has its result on top of its stack.
    returns: Vec<Path>,
}

impl Activation<'_> {
    pub fn environment(&self, path: &Path, pc: Pc) -> Rc<Environment> {
        let is_live = |slot: usize| slot >= self.function.locals || self.live[pc].contains(slot);
        let values = path.values.iter().enumerate();
        Rc::new(Environment {
            outer: self.outer.clone(),
            function: self.id,
            invoke: self.invoke,
            pc,
            values: values.map(|(slot, &value)| is_live(slot).then_some(value)).collect(),
        })
    }

    pub fn go_to(&mut self, pc: Pc, path: Path) {
        self.waiting.entry(pc).or_default().push(path);
    }
}

pub(super) fn function(
    compiler: &mut Compiler,
    history: &History,
    root: FunctionId,
) -> Result<(Graph, Assumptions), Halt> {
    let parameters = compiler.unit.program.functions[root].parameters;
    let mut translator = Translator {
        compiler,
        history,
        root,
        graph: Graph::default(),
        assumptions: Assumptions::default(),
        classes: FxHashMap::default(),
        loops: Vec::new(),
        inlined_size: 0,
    };
    let block = translator.new_block(1);
    let parameter = |index| translator.value(block, Kind::Parameter(index), &[], None);
    let entry = Path { block, values: (0..parameters).map(parameter).collect(), facts: Vec::new() };
    translator.assumptions.inlining = translator.body(root, InvokeType::Static, None, entry)?.1;
    Ok((translator.graph, translator.assumptions))
}

impl Translator<'_, '_, '_> {
    /// Translates a function whose arguments are the path's values. Gives the paths that return.
    pub(super) fn body(
        &mut self,
        id: FunctionId,
        invoke: InvokeType,
        outer: Option<Rc<Environment>>,
        mut entry: Path,
    ) -> Result<(Vec<Path>, Rc<Inlining>), Halt> {
        let unit = self.compiler.unit;
        let function = &unit.program.functions[id];
        let mut frame = Activation {
            id,
            function,
            live: unit.live_locals(id),
            invoke,
            outer,
            hottest_call: self.hottest_call(function)?,
            inlining: Inlining::default(),
            edge_counts: self.compiler.metadata.edge_counts(&self.compiler.space, id)?,
            waiting: BTreeMap::new(),
            heads: FxHashMap::default(),
            returns: Vec::new(),
        };
        let back_edge = |(pc, op): (Pc, &Op)| match *op {
            Op::Jump(head) if head < pc => Some((head, pc)),
            _ => None,
        };
        let back_edges: FxHashMap<Pc, Pc> = function.code.iter().enumerate().filter_map(back_edge).collect();
        entry.values.resize(function.locals, DEAD);
        frame.go_to(0, entry);
        while let Some((pc, mut paths)) = frame.waiting.pop_first() {
            if paths.len() > 1 {
                for local in (0..function.locals).filter(|&local| !frame.live[pc].contains(local)) {
                    paths.iter_mut().for_each(|path| path.values[local] = DEAD);
                }
            }
            let mut path = (self.merge(paths, |path| frame.environment(path, pc))).expect("some path waits");
            if let Some(&end) = back_edges.get(&pc) {
                path = self.enter_loop(&mut frame, path, pc, end);
            }
            self.operation(&mut frame, path, pc)?;
        }
        Ok((frame.returns, Rc::new(frame.inlining)))
    }

    /// A local that enters as a double is guessed to stay one, unless that guess has failed.
    fn enter_loop(&mut self, frame: &mut Activation, entry: Path, head: Pc, end: Pc) -> Path {
        let stored = frame.function.code[head..end].iter().filter_map(|op| match *op {
            Op::Store(local) if frame.live[head].contains(local) => Some(local),
            _ => None,
        });
        let slots = Vec::from_iter(stored.collect::<std::collections::BTreeSet<_>>());
        self.loops.push(OpenLoop {
            preheader: entry.block,
            first_var: self.graph.vars.len(),
            derived: FxHashMap::default(),
        });
        let may_guess = !self.history.failed.contains(&(frame.id, head));
        let count = self.graph.blocks[entry.block].count;
        let inside = self.with_parameters(&entry, count, &slots, |this, slot| {
            may_guess && this.class_of(&entry, entry.values[slot]) == Some(ClassId::DOUBLE)
        });
        let state = frame.environment(&entry, head);
        self.jump(entry, inside.block, &slots, &state);
        frame.heads.insert(head, (inside.block, slots));
        inside
    }

    fn operation(&mut self, frame: &mut Activation, mut path: Path, pc: Pc) -> Result<(), Halt> {
        let (program, op, block) = (&self.compiler.unit.program, frame.function.code[pc], path.block);
        let (takes, leaves) = program.effect(frame.function, op);
        let operands = path.values[path.values.len() - takes..].to_vec();
        let state = |path: &Path| frame.environment(path, pc);
        let mut result = DEAD;
        match op {
            Op::Tick => self.effect(block, Kind::Tick(1), &[], None),
            // An inlined function polls in its loops, but not on entry.
            Op::Poll if pc == Function::ENTRY_POLL && frame.outer.is_some() => {}
            Op::Poll => self.effect(block, Kind::Poll, &[], Some(&state(&path))),
            Op::Count(0) if frame.outer.is_some() => {}
            Op::Count(edge) => self.graph.blocks[block].count = frame.edge_counts[edge],
            Op::Constant(value) => result = self.constant(block, value)?,
            Op::Load(local) => result = path.values[local],
            Op::Store(local) => path.values[local] = operands[0],
            Op::LoadGlobal(global) if self.history.assigned_globals.contains(&global) => {
                result = self.value(block, Kind::LoadGlobal(global), &[], None);
            }
            Op::LoadGlobal(global) => {
                self.assumptions.constants.insert(global);
                result = self.constant(block, program.globals[global])?;
            }
            Op::LoadField(field) => {
                result = self.value(block, Kind::Load(FIRST_FIELD + field as u64), &operands, None)
            }
            Op::StoreField(field) => {
                let operands = self.all_tagged(&path, &operands, &state(&path));
                self.effect(block, Kind::Store(FIRST_FIELD + field as u64), &operands, None);
            }
            Op::Pop => {}
            Op::Duplicate => result = operands[0],
            Op::Binary(operator) => {
                let state = state(&path);
                result = self.binary(&mut path, operator, &operands, &state);
            }
            Op::Not | Op::IsNull => {
                let sought = Input::Word(if op == Op::Not { FALSE } else { NULL } as i32);
                let operands = [self.tagged(&path, operands[0], &state(&path)), sought];
                result = self.value(block, Kind::Compare(Test::Words(Condition::Equal)), &operands, None);
            }
            Op::Jump(target) if target < pc => {
                let ((head, slots), state) = (&frame.heads[&target], frame.environment(&path, target));
                self.jump(path, *head, slots, &state);
                self.loops.pop();
                return Ok(());
            }
            Op::Jump(target) => {
                frame.go_to(target, path);
                return Ok(());
            }
            Op::JumpUnless(target) => {
                let condition = self.tagged(&path, operands[0], &state(&path));
                let is_fresh = matches!(frame.function.code[pc - 1], Op::Binary(_) | Op::Not | Op::IsNull);
                let (test, operands) = self.branch_test(block, condition, is_fresh);
                path.take(1);
                let [holds, fails] = self.fork(path, test, operands);
                frame.go_to(pc + 1, holds);
                frame.go_to(target, fails);
                return Ok(());
            }
            Op::Call(site) => return self.call(frame, path, site),
            Op::Returned(site) => {
                let profile = self.compiler.metadata.profile(&self.compiler.space, site)?;
                let cell = profile.returned.expect("the site profiles its result");
                let returned = *path.values.last().expect("a call leaves its result");
                let only = cell.class().filter(|&class| class == cell.0).map(class_at);
                if let Some(class) = only.filter(|_| self.class_of(&path, returned).is_none()) {
                    let state = state(&path);
                    self.checked(&mut path, returned, class, &state);
                }
            }
            Op::Return => {
                if frame.outer.is_none() {
                    let result = self.tagged(&path, operands[0], &state(&path));
                    self.graph.blocks[block].exit = Exit::Return(result);
                }
                self.effect(block, Kind::Tick(1), &[], None);
                frame.returns.push(path);
                return Ok(());
            }
            Op::StoreGlobal(_) | Op::New(_) | Op::MakeList(_) | Op::Native(_) => {
                result = self.in_runtime(&path, &operands, &state(&path));
                match op {
                    Op::New(class) => path.learn(result, class),
                    Op::MakeList(_) => path.learn(result, ClassId::LIST),
                    _ => {}
                }
            }
        }
        path.take(takes);
        path.values.extend(std::iter::repeat_n(result, leaves));
        frame.go_to(pc + 1, path);
        Ok(())
    }

    /// Branches on a comparison itself, if nothing else can use its result.
    fn branch_test(&mut self, block: BlockId, condition: Input, is_fresh: bool) -> (Test, [Input; 2]) {
        let instructions = &mut self.graph.blocks[block].instructions;
        if let Some(last) =
            instructions.last().filter(|last| is_fresh && last.result.map(Input::Var) == Some(condition))
            && let (Kind::Compare(test), &[left, right]) = (last.kind, &last.inputs[..])
        {
            instructions.pop();
            return (test, [left, right]);
        }
        (Test::Words(Condition::Equal), [condition, Input::Word(TRUE as i32)])
    }

    fn in_runtime(&mut self, path: &Path, operands: &[Input], at: &Rc<Environment>) -> Input {
        let operands = self.all_tagged(path, operands, at);
        self.value(path.block, Kind::Call(Target::Runtime), &operands, Some(at))
    }

    fn binary(
        &mut self,
        path: &mut Path,
        operator: Operator,
        operands: &[Input],
        at: &Rc<Environment>,
    ) -> Input {
        let place = (at.function, at.pc);
        let classes = match self.history.operands.get(&place) {
            _ if self.history.failed.contains(&place) => None,
            None => Some([ClassId::SMI; 2]).filter(|_| is_inline_on_smis(operator)),
            // Two Smis reach the slow path only by overflowing, or if there is no fast one.
            Some(seen) => {
                seen.first().copied().filter(|pair| seen.len() == 1 && pair.contains(&ClassId::DOUBLE))
            }
        };
        let is_number = |class: &ClassId| [ClassId::SMI, ClassId::DOUBLE].contains(class);
        let Some(classes) = classes.filter(|pair| pair.iter().all(is_number)) else {
            return self.in_runtime(path, operands, at);
        };
        if classes == [ClassId::SMI; 2] {
            let operands = [0, 1].map(|n| self.checked(path, operands[n], ClassId::SMI, at));
            return match condition(operator) {
                Some(condition) => {
                    self.value(path.block, Kind::Compare(Test::Words(condition)), &operands, None)
                }
                None => self.value(path.block, Kind::Smi(operator), &operands, Some(at)),
            };
        }
        let kind = match (operator, condition(operator)) {
            (_, Some(condition)) => Kind::Compare(Test::Doubles(condition)),
            (Operator::Add, _) => Kind::Double(Arithmetic::Add),
            (Operator::Subtract, _) => Kind::Double(Arithmetic::Subtract),
            (Operator::Multiply, _) => Kind::Double(Arithmetic::Multiply),
            (Operator::Divide, _) => Kind::Double(Arithmetic::Divide),
            _ => return self.in_runtime(path, operands, at),
        };
        let operands = [0, 1].map(|n| self.unboxed(path, operands[n], classes[n], at));
        self.value(path.block, kind, &operands, None)
    }
}
