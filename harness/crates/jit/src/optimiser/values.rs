//! Adds instructions to a graph, keeping track of each value's representation and class.

use std::rc::Rc;

use jitrig_vm::Halt;
use rustc_hash::FxHashMap;

use super::ir::{
    Block, BlockId, Environment, Exit, Graph, Input, Instruction, Kind, Representation, Test, Var,
};
use super::{Assumptions, History};
use crate::bytecode::{ClassId, FunctionId};
use crate::code::Compiler;
use crate::natives::Heap;
use crate::value::Value;

/// The most class checks that a path remembers, so that forking one stays cheap.
const MAX_FACTS: usize = 16;

/// One path through the bytecode, at the end of a block that is still open.
#[derive(Clone, Debug, Default)]
pub(super) struct Path {
    pub block: BlockId,
    /// The locals, then the operand stack.
    pub values: Vec<Input>,
    /// Classes that have been checked on the way here.
    pub facts: Vec<(Var, ClassId)>,
}

/// A loop that is being translated.
pub(super) struct OpenLoop {
    pub preheader: BlockId,
    /// Lower variables are defined before the loop.
    pub first_var: Var,
    pub derived: FxHashMap<Var, Input>,
}

pub(super) struct Translator<'c, 'a, 'g> {
    pub compiler: &'c mut Compiler<'a, 'g>,
    pub history: &'c History,
    pub root: FunctionId,
    pub graph: Graph,
    pub assumptions: Assumptions,
    /// Classes that variables have wherever they are used.
    pub classes: FxHashMap<Var, ClassId>,
    /// Outermost first, across inlined calls.
    pub loops: Vec<OpenLoop>,
    pub inlined_size: usize,
}

impl Path {
    pub fn learn(&mut self, value: Input, class: ClassId) {
        if let Input::Var(var) = value {
            self.facts.insert(0, (var, class));
            self.facts.truncate(MAX_FACTS);
        }
    }

    pub fn take(&mut self, count: usize) -> Vec<Input> {
        self.values.split_off(self.values.len() - count)
    }
}

impl Translator<'_, '_, '_> {
    pub fn new_var(&mut self, representation: Representation) -> Var {
        self.graph.vars.push(representation);
        self.graph.vars.len() - 1
    }

    pub fn new_block(&mut self, count: i64) -> BlockId {
        self.graph.blocks.push(Block { count, ..Block::default() });
        self.graph.blocks.len() - 1
    }

    /// Adds an instruction that has no result.
    pub fn effect(
        &mut self,
        block: BlockId,
        kind: Kind,
        inputs: &[Input],
        environment: Option<&Rc<Environment>>,
    ) {
        let instructions = &mut self.graph.blocks[block].instructions;
        if let (Kind::Tick(more), Some(Kind::Tick(ticks))) =
            (kind, instructions.last_mut().map(|last| &mut last.kind))
        {
            return *ticks += more;
        }
        instructions.push(Instruction {
            kind,
            result: None,
            inputs: inputs.to_vec(),
            environment: environment.cloned(),
        });
    }

    pub fn value(
        &mut self,
        block: BlockId,
        kind: Kind,
        inputs: &[Input],
        environment: Option<&Rc<Environment>>,
    ) -> Input {
        use crate::natives::Element::{Float32, Float64};
        let result = self.new_var(match (kind, inputs) {
            (
                Kind::Double(_) | Kind::SmiToDouble | Kind::Unbox | Kind::LoadTyped(Float32 | Float64, _),
                _,
            ) => Representation::Double,
            (Kind::ClassOf, _) => Representation::Raw,
            (Kind::Derive, &[Input::Var(base)]) => Representation::Derived(base),
            _ => Representation::Tagged,
        });
        match kind {
            Kind::Smi(_) | Kind::Constant(_) => self.classes.insert(result, ClassId::SMI),
            Kind::Allocate(class) => self.classes.insert(result, class),
            _ => None,
        };
        self.effect(block, kind, inputs, environment);
        let added = self.graph.blocks[block].instructions.last_mut();
        added.expect("just added").result = Some(result);
        Input::Var(result)
    }

    pub fn constant(&mut self, block: BlockId, value: Value) -> Result<Input, Halt> {
        let word = self.compiler.space.constant(value)?;
        Ok(match i32::try_from(word as i64) {
            Ok(word) => Input::Word(word),
            Err(_) => self.value(block, Kind::Constant(word), &[], None),
        })
    }

    pub fn is_unboxed(&self, value: Input) -> bool {
        matches!(value, Input::Var(var) if self.graph.vars[var] == Representation::Double)
    }

    pub fn class_of(&self, path: &Path, value: Input) -> Option<ClassId> {
        match value {
            Input::Word(word) if word & 1 == 0 => Some(ClassId::SMI),
            Input::Word(object) => self.compiler.space.class(object as u64).ok(),
            _ if self.is_unboxed(value) => Some(ClassId::DOUBLE),
            Input::Var(var) => {
                let checked = path.facts.iter().find(|fact| fact.0 == var);
                checked.map(|fact| fact.1).or(self.classes.get(&var).copied())
            }
        }
    }

    pub fn tagged(&mut self, path: &Path, value: Input, at: &Rc<Environment>) -> Input {
        if !self.is_unboxed(value) {
            return value;
        }
        let object = self.value(path.block, Kind::Allocate(ClassId::DOUBLE), &[], Some(at));
        self.effect(path.block, Kind::FillBox, &[object, value], None);
        object
    }

    pub fn all_tagged(&mut self, path: &Path, values: &[Input], at: &Rc<Environment>) -> Vec<Input> {
        values.iter().map(|&value| self.tagged(path, value, at)).collect()
    }

    /// The value, tagged, behind a guard on its class.
    pub fn checked(&mut self, path: &mut Path, value: Input, class: ClassId, at: &Rc<Environment>) -> Input {
        let value = self.tagged(path, value, at);
        if self.class_of(path, value) != Some(class) {
            self.effect(path.block, Kind::CheckClass(class), &[value], Some(at));
            path.learn(value, class);
        }
        value
    }

    /// A Smi or a double, as `class` guesses, as a raw double.
    pub fn unboxed(&mut self, path: &mut Path, value: Input, class: ClassId, at: &Rc<Environment>) -> Input {
        if self.is_unboxed(value) {
            return value;
        }
        let value = self.checked(path, value, class, at);
        let kind = if class == ClassId::SMI { Kind::SmiToDouble } else { Kind::Unbox };
        self.value(path.block, kind, &[value], None)
    }

    /// Ends the path's block, and gives the paths on which the test holds and fails.
    pub fn fork(&mut self, path: Path, test: Test, operands: [Input; 2]) -> [Path; 2] {
        let count = self.graph.blocks[path.block].count;
        let targets = [self.new_block(count), self.new_block(count)];
        self.graph.blocks[path.block].exit = Exit::Branch(test, operands, targets);
        targets.map(|block| Path { block, ..path.clone() })
    }

    /// Ends the path's block with a jump that passes the values in `slots` to the target.
    pub fn jump(&mut self, mut path: Path, target: BlockId, slots: &[usize], at: &Rc<Environment>) {
        let mut arguments = Vec::new();
        for (index, &slot) in slots.iter().enumerate() {
            let (parameter, value) = (self.graph.blocks[target].parameters[index], path.values[slot]);
            arguments.push(match self.graph.vars[parameter] {
                Representation::Double => self.unboxed(&mut path, value, ClassId::DOUBLE, at),
                _ => self.tagged(&path, value, at),
            });
        }
        self.graph.blocks[path.block].exit = Exit::Jump(target, arguments);
    }

    /// A path in a new block that has a parameter for each of `slots`.
    pub fn with_parameters(
        &mut self,
        like: &Path,
        count: i64,
        slots: &[usize],
        is_double: impl Fn(&Self, usize) -> bool,
    ) -> Path {
        let mut path = Path { block: self.new_block(count), ..like.clone() };
        for &slot in slots {
            let representation =
                if is_double(self, slot) { Representation::Double } else { Representation::Tagged };
            let parameter = self.new_var(representation);
            self.graph.blocks[path.block].parameters.push(parameter);
            path.values[slot] = Input::Var(parameter);
        }
        path
    }

    /// Joins paths. `at` describes the state of each, in case a value needs a box on the way.
    pub fn merge(&mut self, mut paths: Vec<Path>, at: impl Fn(&Path) -> Rc<Environment>) -> Option<Path> {
        if paths.len() < 2 {
            return paths.pop();
        }
        let differs = |slot: &usize| paths.iter().any(|path| path.values[*slot] != paths[0].values[*slot]);
        let slots: Vec<usize> = (0..paths[0].values.len()).filter(differs).collect();
        let count = paths.iter().map(|path| self.graph.blocks[path.block].count).fold(0, i64::saturating_add);
        let mut merged = self.with_parameters(&paths[0], count, &slots, |this, slot| {
            (paths.iter()).all(|path| this.class_of(path, path.values[slot]) == Some(ClassId::DOUBLE))
        });
        (merged.facts).retain(|fact| paths.iter().all(|path| path.facts.contains(fact)));
        for path in paths {
            let state = at(&path);
            self.jump(path, merged.block, &slots, &state);
        }
        Some(merged)
    }
}
