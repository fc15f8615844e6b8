//! The optimising compiler: bytecode and feedback to a graph, registers, and code.

mod allocate;
mod generate;
mod inline;
mod ir;
mod moves;
pub(crate) mod recogniser;
mod safepoints;
mod translate;
mod values;

use std::collections::BTreeSet;
use std::rc::Rc;

use jitrig_vm::Halt;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bytecode::{ClassId, FunctionId, Pc};
use crate::code::{Code, Compiler};
use crate::interpreter::Inlining;

/// A function that has been deoptimised this often stays in baseline code.
pub(crate) const MAX_DEOPTIMISATIONS: u32 = 16;

/// What the runtime has learnt besides the counters in guest memory.
#[derive(Default)]
pub(crate) struct History {
    /// The pairs of classes that an operator's slow path has seen.
    pub operands: FxHashMap<(FunctionId, Pc), BTreeSet<[ClassId; 2]>>,
    /// Where a guard has failed.
    pub failed: FxHashSet<(FunctionId, Pc)>,
    pub assigned_globals: FxHashSet<usize>,
    /// For each function that has baseline code, how often it was deoptimised.
    pub deoptimisations: FxHashMap<FunctionId, u32>,
    /// Guards compiled so far, and the one among them that must fail.
    pub guards: usize,
    pub failing_guard: Option<usize>,
}

/// What optimised code takes for granted.
#[derive(Default)]
pub(crate) struct Assumptions {
    pub inlining: Rc<Inlining>,
    pub inlined: BTreeSet<FunctionId>,
    /// Globals that keep their first value.
    pub constants: FxHashSet<usize>,
}

pub(crate) fn compile(
    compiler: &mut Compiler,
    history: &mut History,
    function: FunctionId,
) -> Result<(Code, Assumptions), Halt> {
    let (graph, assumptions) = translate::function(compiler, history, function)?;
    let unit = compiler.unit;
    let allocation = allocate::registers(&graph, unit.isa, unit.settings.maps());
    let code = generate::code(compiler, history, function, &graph, &allocation)?;
    Ok((code, assumptions))
}
