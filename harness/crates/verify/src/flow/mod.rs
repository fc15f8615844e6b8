//! Finds a function's blocks, edges and frame by a forward fixpoint from its entry.
//!
//! An edge is only ever added, and a state only ever loses knowledge, so the search ends. Code that
//! cannot be followed ends its path, and is noted as the function's obstacle.

mod calls;
mod entries;
mod flags;
mod inline;
mod points;
mod pops;
pub mod state;
mod step;
mod tables;
mod traps;

use std::collections::BTreeSet;
use std::ops::Range;

use jitrig_targets::{CodeAddress, Condition, Flow, Instruction, ItState, Reg, RegSet, Relation, decode};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{FunctionId, Program, Target};
use flags::Flags;
use points::PointMap;
use state::{Base, Slot, State};
pub use step::{CallSite, Departure, Observer};
pub use tables::referenced_anywhere;

/// The most instructions that a function may have.
pub const MAX_INSTRUCTIONS: usize = 1 << 20;
/// The most instructions that room is made for at once, since much of a function may be data.
const MAX_RESERVED: usize = 1 << 17;
/// How often, on average, each may be visited.
const MAX_VISITS: usize = 64;
/// How many times the search starts again to cut a call that seems never to return.
const MAX_RESTARTS: usize = 16;

pub type BlockId = u32;

/// A place in the code, with what sets a path there apart from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Point {
    at: CodeAddress,
    it: ItState,
    flags: Flags,
    /// The handler, at a call that throws and that several try blocks share.
    handler: Option<CodeAddress>,
    /// Whether this is the way in at a side entry, which the paths that merely pass there do not take.
    arrives: bool,
    /// Whether the path has passed up the diversion that is here.
    is_undiverted: bool,
    /// Whether the access that is here goes through null, once the paths have parted over that.
    faults: Option<bool>,
}

impl Point {
    fn new(at: CodeAddress) -> Point {
        Point {
            at,
            it: ItState::default(),
            flags: Flags::ANY,
            handler: None,
            arrives: false,
            is_undiverted: false,
            faults: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub to: BlockId,
    /// The condition that chose this edge, and whether it held.
    pub guard: Option<(Condition, bool)>,
}

pub struct Block {
    start: Point,
    state: State,
    pub edges: Vec<Edge>,
    /// Whether an exception arrives here.
    pub catches: bool,
    is_jumped_to: bool,
    /// The call that the first path here fell out of.
    after_call: Option<u64>,
}

impl Block {
    pub fn address(&self) -> u64 {
        self.start.at.address()
    }
}

/// What callers and other functions can learn from this one's control flow.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub obstacle: Option<String>,
    pub returns: bool,
    /// Whether some return is seen to go to the return address that it was given.
    pub resumes_caller: bool,
    /// The bytes of arguments that a return pops.
    pub pops: i32,
    /// For each direct call, whether the code after it shows that it is expected to return.
    pub calls: Vec<(Target, bool)>,
    pub referenced: Vec<u64>,
    pub guessed_tables: FxHashSet<Range<u64>>,
    /// The functions that it enters with its frame still in place, such as its own cold part.
    pub continues_in: Vec<FunctionId>,
    /// The calls after which it stopped, only because they seem never to return.
    pub cut: Vec<(u64, Target)>,
}

pub struct ControlFlow<'p, 'a> {
    program: &'p Program<'a>,
    code: Range<u64>,
    /// The first is the entry, which no edge leads to.
    pub blocks: Vec<Block>,
    pub survey: Survey,
    instructions: Vec<(Instruction, ItState)>,
    decoded: PointMap,
    /// The instruction that was fetched last. The next is usually beside it.
    last: usize,
    leaders: PointMap,
    /// The block that last ran through each point, which a new leader there splits.
    owners: PointMap,
    pending: BTreeSet<(Point, BlockId)>,
    /// The return addresses of calls that are taken not to return.
    dead_ends: FxHashSet<u64>,
    /// The code on paths that the flags rule out, and whether a jump leads there.
    untaken: FxHashMap<u64, bool>,
    /// The side entries that stand in for a return, by its address.
    resumptions: FxHashMap<u64, u64>,
    /// A call whose return would give sp a second value.
    suspect_call: Option<u64>,
    /// Whether it makes a call whose callee may or may not pop its arguments.
    has_doubtful_pops: bool,
    /// Whether all such callees are taken to.
    assumes_pops: bool,
    /// Whether some return does not find the return address.
    is_unbalanced: bool,
    visits: usize,
}

impl<'p, 'a> ControlFlow<'p, 'a> {
    pub fn of(program: &'p Program<'a>, function: FunctionId) -> Self {
        let misfit = |flow: &Self| (flow.is_unbalanced, flow.dead_ends.len());
        let plain = Self::assuming(program, function, false);
        if !plain.has_doubtful_pops || misfit(&plain) == (false, 0) {
            return plain;
        }
        std::cmp::min_by_key(plain, Self::assuming(program, function, true), misfit)
    }

    fn assuming(program: &'p Program<'a>, function: FunctionId, assumes_pops: bool) -> Self {
        let (code, entry) = (program.extent(function), program.functions[function].entry());
        // A damaged symbol may claim more than there is.
        let bytes =
            (code.end - code.start).min(program.image.code_of(program.functions[function]).len() as u64);
        let mut flow = ControlFlow {
            program,
            blocks: Vec::new(),
            survey: Survey::default(),
            instructions: Vec::with_capacity((bytes as usize / 4).min(MAX_RESERVED)),
            decoded: PointMap::new(entry, bytes),
            last: 0,
            leaders: PointMap::new(entry, bytes),
            owners: PointMap::new(entry, bytes),
            pending: BTreeSet::new(),
            dead_ends: FxHashSet::default(),
            untaken: FxHashMap::default(),
            resumptions: entries::resumptions(program, &code),
            code,
            suspect_call: None,
            has_doubtful_pops: false,
            assumes_pops,
            is_unbalanced: false,
            visits: 0,
        };
        loop {
            flow.search(Point::new(entry));
            let Some(call) = flow.suspect_call.take() else { return flow };
            flow.dead_ends.insert(call);
        }
    }

    fn search(&mut self, entry: Point) {
        if !self.blocks.is_empty() {
            (self.blocks, self.pending, self.visits, self.is_unbalanced) = Default::default();
            self.leaders.clear();
            self.owners.clear();
        }
        let state = State::at_entry(self.program);
        self.blocks.push(Block {
            start: entry,
            state,
            edges: Vec::new(),
            catches: false,
            is_jumped_to: false,
            after_call: None,
        });
        self.pending.insert((entry, 0));
        while let Some((_, block)) = self.pending.pop_first() {
            if self.is_too_large() || self.suspect_call.is_some() {
                return;
            }
            self.run(block, &mut ());
        }
    }

    pub fn instruction_count(&self) -> usize {
        self.instructions.len()
    }

    pub fn is_too_large(&self) -> bool {
        self.instructions.len() > MAX_INSTRUCTIONS
            || self.visits > MAX_VISITS * (self.instructions.len() + 64)
    }

    /// Shows a block's instructions with the settled states, and adds what they show to the survey.
    pub fn replay(&mut self, block: BlockId, observer: &mut impl Observer<'a>) {
        self.run(block, observer);
    }

    /// The blocks that can be reached, each before its successors but for loops.
    pub fn reverse_postorder(&self) -> Vec<BlockId> {
        let mut seen = vec![false; self.blocks.len()];
        let (mut order, mut stack) = (Vec::new(), vec![(0, 0)]);
        while let Some((block, next)) = stack.pop() {
            match self.blocks[block as usize].edges.get(next) {
                Some(edge) => {
                    stack.push((block, next + 1));
                    if !std::mem::replace(&mut seen[edge.to as usize], true) {
                        stack.push((edge.to, 0));
                    }
                }
                None => order.push(block),
            }
        }
        order.reverse();
        order
    }

    /// The index of the instruction at a point.
    fn fetch(&mut self, at: CodeAddress, it: ItState) -> Option<usize> {
        let is_next = |(instruction, _): &(Instruction, ItState)| instruction.address == at.address();
        let follows = self
            .instructions
            .get(self.last)
            .is_some_and(|(last, last_it)| last.end() == at.address() && *last_it == it);
        self.last = match follows && self.instructions.get(self.last + 1).is_some_and(is_next) {
            true => self.last + 1,
            false => self
                .decoded
                .get(Point { it, ..Point::new(at) })
                .map(|known| known as usize)
                .or_else(|| self.decode(at, it))?,
        };
        Some(self.last)
    }

    fn decode(&mut self, at: CodeAddress, it: ItState) -> Option<usize> {
        let (image, mut next_it) = (self.program.image, it);
        let segment = image.segment_at(at.address()).filter(|segment| segment.access.execute)?;
        let bytes = segment.bytes.get((at.address() - segment.address) as usize..)?;
        let instruction = decode(image.isa, bytes, at, &mut next_it)?;
        self.decoded.insert(Point { it, ..Point::new(at) }, self.instructions.len() as u32);
        self.instructions.push((instruction, next_it));
        Some(self.instructions.len() - 1)
    }

    /// Forgets the flags unless an instruction just ahead tests them.
    fn settled(&mut self, point: Point) -> Point {
        const LOOKAHEAD: usize = 8;
        let (mut at, mut it) = (point.at, point.it);
        for _ in 0..if point.flags == Flags::ANY { 0 } else { LOOKAHEAD } {
            let Some(index) = self.fetch(at, it) else { break };
            let (instruction, next_it) = &self.instructions[index];
            if matches!(instruction.condition, Some(Condition::Flags(_))) {
                return point;
            } else if instruction.flow != Flow::Next || instruction.writes().contains(Reg::FLAGS) {
                break;
            }
            (at, it) = (at.offset(instruction.len as i64), *next_it);
        }
        Point { flags: Flags::ANY, ..point }
    }

    /// Adds an edge from the block that is being run.
    fn connect(
        &mut self,
        path: &step::Path,
        to: Point,
        state: &State,
        guard: Option<(Condition, bool)>,
    ) -> BlockId {
        let mut state = state.clone();
        if let Some((Condition::Flags(relation), holds)) = guard {
            match (relation, holds) {
                (Relation::Above, false) | (Relation::BelowOrEqual, true) => state.bound_compared(true),
                (Relation::AboveOrEqual, false) | (Relation::Below, true) => state.bound_compared(false),
                (Relation::Equal, true) | (Relation::NotEqual, false) => state.equate_compared(),
                _ => {}
            }
        }
        let id = self.leaders.get(to).unwrap_or(self.blocks.len() as BlockId);
        if let Some(block) = self.blocks.get_mut(id as usize) {
            let has_frame_pointer = state.frame_pointers().any(|(_, slot)| slot.base == Base::Entry);
            if block.state.sp.above(state.sp).is_some_and(|distance| distance != 0)
                && !has_frame_pointer
                && self.program.facts.omits_dead_ends
                && self.dead_ends.len() < MAX_RESTARTS
            {
                // A loop that pushes is no sign of it.
                let fell_in = block.after_call.filter(|_| to.at > path.point.at);
                self.suspect_call = self.suspect_call.or(fell_in).or(path.after_call);
            }
            if block.state.join(&state, id) {
                self.pending.insert((to, id));
            }
        } else {
            state.defined = state.defined.and(RegSet::GENERAL);
            let after_call = path.after_call.filter(|_| guard.is_none());
            self.blocks.push(Block {
                start: to,
                state,
                edges: Vec::new(),
                catches: false,
                is_jumped_to: false,
                after_call,
            });
            self.leaders.insert(to, id);
            self.pending.insert((to, id));
            if let Some(owner) = self.owners.get(to) {
                self.pending.insert((self.blocks[owner as usize].start, owner));
            }
        }
        self.blocks[path.block as usize].edges.push(Edge { to: id, guard });
        id
    }

    /// The innermost handler that a try block has pushed, and the sp that it starts with.
    fn pushed_handler(&self, state: &State) -> Option<(CodeAddress, Slot)> {
        let place = |bits| CodeAddress::new(self.program.image.isa, bits);
        let pushed = state.constants_in_slots().filter(|_| self.program.facts.pushes_handlers);
        let (slot, bits) = pushed.filter(|&(_, bits)| self.code.contains(&place(bits).address())).min()?;
        Some((self.blocks[0].start.at.at(place(bits).address()), slot.plus(self.program.word().into())?))
    }
}
