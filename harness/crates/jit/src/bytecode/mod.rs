//! The stack bytecode that the interpreter runs and both compilers translate.
//!
//! Everything that changes a counter or the clock is an operation of its own, so compiled code can
//! give up before any operation and have baseline code run it without counting anything twice.

mod declare;
mod liveness;
mod lower;
pub(crate) mod types;

use jitrig_producers::art::InvokeType;
use jitrig_producers::hotspot::{ARGUMENT_LIMIT, CallProfile, Layout};
use rustc_hash::FxHashMap;

use crate::language::Position;
use crate::language::ast::Operator;
use crate::natives::{Element, Native};
use crate::value::Value;
pub(crate) use liveness::{BitSet, live_locals};

pub(crate) type FunctionId = usize;
pub(crate) type SiteId = usize;
pub(crate) type Pc = usize;

/// An inline cache that has seen more classes than this is megamorphic.
pub(crate) const MAX_POLYMORPHISM: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    /// Advances the clock. With `Return`, which does too, it cuts a run into loop-free stretches.
    Tick,
    Poll,
    /// Counts one pass along this edge of the function.
    Count(usize),
    /// An object here is a string, by its index in [`Program::strings`].
    Constant(Value),
    Load(usize),
    Store(usize),
    LoadGlobal(usize),
    StoreGlobal(usize),
    LoadField(usize),
    /// Takes the object and the value.
    StoreField(usize),
    Pop,
    Duplicate,
    Binary(Operator),
    Not,
    IsNull,
    Jump(Pc),
    JumpUnless(Pc),
    New(ClassId),
    MakeList(usize),
    Call(SiteId),
    /// Notes the type of the value that the call before it returned.
    Returned(SiteId),
    /// Takes as many values as its function has parameters.
    Native(Native),
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClassId(pub u16);

impl ClassId {
    /// No class: the end of an inline cache, and the receiver of a static call.
    pub const ILLEGAL: ClassId = ClassId(0);
    pub const NULL: ClassId = ClassId(1);
    pub const BOOL: ClassId = ClassId(2);
    pub const SMI: ClassId = ClassId(3);
    pub const MINT: ClassId = ClassId(4);
    pub const DOUBLE: ClassId = ClassId(5);
    pub const QUAD: ClassId = ClassId(6);
    pub const STRING: ClassId = ClassId(7);
    pub const LIST: ClassId = ClassId(8);
    pub const IMMUTABLE_LIST: ClassId = ClassId(9);
    const FIRST_TYPED: u16 = 11;
    const FIRST_EXTERNAL: u16 = 21;
    const FIRST_ORDINARY: u16 = 23;

    /// What a typed list of this class holds.
    pub fn element(self) -> Option<Element> {
        let external = [Element::Uint8, Element::Uint8Clamped];
        let index = self.0.checked_sub(Self::FIRST_TYPED)?;
        Element::ALL.into_iter().chain(external).nth(index.into())
    }

    pub fn is_external(self) -> bool {
        (Self::FIRST_EXTERNAL..Self::FIRST_ORDINARY).contains(&self.0)
    }

    /// Whether the runtime lays out its instances. The others are just their fields.
    pub fn is_built_in(self) -> bool {
        self.0 < Self::FIRST_ORDINARY
    }
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    /// By class id.
    pub classes: Vec<Class>,
    pub functions: Vec<Function>,
    pub sites: Vec<CallSite>,
    pub strings: Vec<String>,
    /// Their first values.
    pub globals: Vec<Value>,
    pub interface_methods: rustc_hash::FxHashSet<String>,
    top_level: FxHashMap<String, FunctionId>,
}

#[derive(Debug, Default)]
pub(crate) struct Class {
    pub name: String,
    pub parent: Option<ClassId>,
    /// Inherited ones first.
    pub fields: Vec<String>,
    /// Those that it declares itself.
    pub methods: FxHashMap<String, FunctionId>,
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub name: String,
    pub class: Option<ClassId>,
    /// `Class.name`, or the name of a top-level function.
    pub full_name: String,
    pub in_core: bool,
    pub fingerprint: u32,
    pub native: Option<Native>,
    /// The receiver included. They are the first locals.
    pub parameters: usize,
    pub locals: usize,
    pub max_stack: usize,
    pub edges: usize,
    /// Every operation is reachable, and the only backward jumps go to the heads of loops.
    pub code: Vec<Op>,
    /// The depth of the operand stack before each operation.
    pub depths: Vec<usize>,
    pub positions: Vec<Position>,
}

#[derive(Debug)]
pub(crate) struct CallSite {
    pub caller: FunctionId,
    pub pc: Pc,
    pub selector: String,
    /// `None` if it depends on the receiver.
    pub callee: Option<FunctionId>,
    pub invoke: InvokeType,
    /// The receiver included.
    pub arguments: usize,
    pub profiles_return: bool,
}

impl Program {
    pub fn class(&self, class: ClassId) -> &Class {
        &self.classes[usize::from(class.0)]
    }

    /// A class, then its parent, and so on.
    pub fn lineage(&self, class: ClassId) -> impl Iterator<Item = ClassId> {
        std::iter::successors(Some(class), |&class| self.class(class).parent)
    }

    pub fn method(&self, class: ClassId, selector: &str) -> Option<FunctionId> {
        (self.lineage(class)).find_map(|class| self.class(class).methods.get(selector).copied())
    }

    /// The function with this full name. The program's own hides the core library's.
    pub fn function_named(&self, name: &str) -> Option<FunctionId> {
        (self.functions.iter()).rposition(|function| function.full_name == name)
    }

    /// The statically bound calls from one function to another.
    pub fn calls(&self, caller: FunctionId, callee: FunctionId) -> impl Iterator<Item = SiteId> {
        (self.functions[caller].code.iter()).filter_map(move |op| match *op {
            Op::Call(site) if self.sites[site].callee == Some(callee) => Some(site),
            _ => None,
        })
    }

    /// Whether the program can call a native that patches it.
    pub fn patches_itself(&self) -> bool {
        let mut callees = self.sites.iter().filter_map(|site| site.callee);
        callees.any(|callee| matches!(self.functions[callee].native, Some(Native::Patch(_))))
    }

    /// How many values an operation of `function` takes from the stack, and how many it leaves.
    pub fn effect(&self, function: &Function, op: Op) -> (usize, usize) {
        match op {
            Op::Tick | Op::Poll | Op::Count(_) | Op::Jump(_) | Op::Returned(_) => (0, 0),
            Op::Constant(_) | Op::Load(_) | Op::LoadGlobal(_) | Op::New(_) => (0, 1),
            Op::Store(_) | Op::StoreGlobal(_) | Op::Pop | Op::JumpUnless(_) | Op::Return => (1, 0),
            Op::LoadField(_) | Op::Not | Op::IsNull => (1, 1),
            Op::StoreField(_) => (2, 0),
            Op::Duplicate => (1, 2),
            Op::Binary(_) => (2, 1),
            Op::MakeList(length) => (length, 1),
            Op::Call(site) => (self.sites[site].arguments, 1),
            Op::Native(_) => (function.parameters, 1),
        }
    }
}

impl Function {
    /// Where a function with a written body first polls.
    pub const ENTRY_POLL: Pc = 1;

    pub fn successors(&self, pc: Pc) -> impl Iterator<Item = Pc> + use<> {
        let (next, target) = match self.code[pc] {
            Op::Return => (None, None),
            Op::Jump(target) => (None, Some(target)),
            Op::JumpUnless(target) => (Some(pc + 1), Some(target)),
            _ => (Some(pc + 1), None),
        };
        next.into_iter().chain(target)
    }

    /// Whether each operation is the target of a jump.
    pub fn jump_targets(&self) -> Vec<bool> {
        let mut targets = vec![false; self.code.len()];
        for op in &self.code {
            if let Op::Jump(target) | Op::JumpUnless(target) = *op {
                targets[target] = true;
            }
        }
        targets
    }
}

impl CallSite {
    /// The empty type profile of a call that depends on its receiver.
    pub fn new_profile(&self, word: u64) -> CallProfile {
        let slots: Vec<u64> = (1..self.arguments as u64).take(ARGUMENT_LIMIT).collect();
        CallProfile::new(Layout::new(word), self.pc as u16, &slots, self.profiles_return)
    }
}
