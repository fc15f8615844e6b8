//! The optimiser's graph: SSA, with block parameters in place of phis.

use std::rc::Rc;

use jitrig_producers::art::InvokeType;
use jitrig_targets::dart::masm::{Arithmetic, Condition};

use crate::bytecode::{ClassId, FunctionId, Pc, SiteId};
use crate::language::ast::Operator;
use crate::natives::Element;

pub(super) type Var = usize;
pub(super) type BlockId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Representation {
    Tagged,
    /// A word that the collector must not see.
    Raw,
    Double,
    /// A pointer into this object.
    Derived(Var),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Var(Var),
    /// A constant that fits ART's 32 bits.
    Word(i32),
}

/// The bytecode frames that deoptimisation would rebuild, innermost first.
#[derive(Debug)]
pub(super) struct Environment {
    pub outer: Option<Rc<Environment>>,
    pub function: FunctionId,
    pub invoke: InvokeType,
    pub pc: Pc,
    /// The locals, `None` if dead, then the operand stack. A call in progress has taken its
    /// arguments; any other operation has not begun.
    pub values: Vec<Option<Input>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    Words(Condition),
    Doubles(Condition),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Direct(FunctionId),
    /// The site's ICData, and the stub that searches it.
    Cached(SiteId, u64),
    /// The runtime, which does the bytecode operation.
    Runtime,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Parameter(usize),
    Constant(u64),
    Tick(i64),
    Poll,
    LoadGlobal(usize),
    /// A word of an object.
    Load(u64),
    Store(u64),
    ClassOf,
    /// Deoptimises unless the input has this class.
    CheckClass(ClassId),
    /// Of a list and an offset: deoptimises unless `size` bytes there lie within the list.
    CheckBounds {
        element_size: u64,
        size: u64,
    },
    /// Deoptimises on overflow.
    Smi(Operator),
    Double(Arithmetic),
    Compare(Test),
    SmiToDouble,
    Unbox,
    /// An empty box.
    Allocate(ClassId),
    /// Of a box and a double.
    FillBox,
    /// The address of a list's data.
    Derive,
    /// Of a pointer and a Smi offset, plus this displacement. A Float32x4 also takes its box.
    LoadTyped(Element, i64),
    /// Of a pointer and a Smi index, plus this displacement.
    LoadElement(i64),
    StoreElement(i64),
    Call(Target),
}

#[derive(Debug)]
pub(super) struct Instruction {
    pub kind: Kind,
    pub result: Option<Var>,
    pub inputs: Vec<Input>,
    /// Present if it can call out or deoptimise.
    pub environment: Option<Rc<Environment>>,
}

#[derive(Debug, Default)]
pub(super) enum Exit {
    /// Only while the block is being built.
    #[default]
    Open,
    Jump(BlockId, Vec<Input>),
    /// To the first block if the test holds. Neither has parameters.
    Branch(Test, [Input; 2], [BlockId; 2]),
    Return(Input),
}

#[derive(Debug, Default)]
pub(super) struct Block {
    pub parameters: Vec<Var>,
    pub instructions: Vec<Instruction>,
    pub exit: Exit,
    /// How often baseline code ran it.
    pub count: i64,
}

/// Block 0 is the entry.
#[derive(Debug, Default)]
pub(super) struct Graph {
    pub blocks: Vec<Block>,
    pub vars: Vec<Representation>,
}

impl Environment {
    pub fn frames(&self) -> impl Iterator<Item = &Environment> {
        std::iter::successors(Some(self), |frame| frame.outer.as_deref())
    }
}

impl Exit {
    pub fn successors(&self) -> &[BlockId] {
        match self {
            Exit::Jump(target, _) => std::slice::from_ref(target),
            Exit::Branch(.., targets) => targets,
            Exit::Open | Exit::Return(_) => &[],
        }
    }

    pub fn inputs(&self) -> &[Input] {
        match self {
            Exit::Jump(_, arguments) => arguments,
            Exit::Branch(_, operands, _) => operands,
            Exit::Return(result) => std::slice::from_ref(result),
            Exit::Open => &[],
        }
    }
}

impl Graph {
    /// Each block is followed by its hottest successor that is not placed yet. Blocks that never
    /// ran go last.
    pub fn block_order(&self) -> Vec<BlockId> {
        let (mut order, mut placed) = (Vec::new(), vec![false; self.blocks.len()]);
        let count = |block: BlockId| self.blocks[block].count;
        for wants_cold in [false, true] {
            let is_wanted = |block: BlockId| wants_cold || block == 0 || count(block) > 0;
            for start in 0..self.blocks.len() {
                let mut next = Some(start).filter(|&block| !placed[block] && is_wanted(block));
                while let Some(block) = next {
                    placed[block] = true;
                    order.push(block);
                    let successors = self.blocks[block].exit.successors().iter().rev().copied();
                    let open = successors.filter(|&block| !placed[block] && is_wanted(block));
                    next = open.max_by_key(|&block| count(block));
                }
            }
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hotter_arm_follows_its_branch_and_a_cold_one_goes_last() {
        let order = |then, otherwise| {
            let block = |count, exit| Block { count, exit, ..Block::default() };
            let test = Exit::Branch(Test::Words(Condition::Equal), [Input::Word(0); 2], [1, 2]);
            let blocks = vec![
                block(9, test),
                block(then, Exit::Jump(3, Vec::new())),
                block(otherwise, Exit::Jump(3, Vec::new())),
                block(9, Exit::Return(Input::Word(0))),
            ];
            Graph { blocks, vars: Vec::new() }.block_order()
        };
        assert_eq!(order(8, 1), [0, 1, 3, 2]);
        assert_eq!(order(0, 9), [0, 2, 3, 1]);
    }
}
