//! A function's values: where each comes from, which safepoints it outlasts, and how it is used.

use std::ops::Range;

use jitrig_model::stack_map::{Location, StackMap};
use jitrig_targets::{Comparison, Reg, RegSet};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::flow::state::{Base, Slot};
use crate::program::Target;

pub type NodeId = u32;
pub type CallId = u32;

/// Storages are numbered: the registers, three that only building the graph needs, and then the slots.
pub const FIRST_SLOT: usize = Reg::COUNT + 3;

/// A register or a word of the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Storage {
    Register(Reg),
    Slot(Slot),
}

/// Where an argument is passed. On the stack, that is in bytes above the caller's sp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Position {
    Register(Reg),
    Stack(i32),
}

/// Copies, spills and reloads make no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// A static or stack address, or the runtime's state.
    Unmoving,
    /// A value that is not followed, and may be anything.
    Opaque,
    Undefined,
    ReturnAddress,
    Constant(u64),
    /// What the location held on entry.
    Argument(Position),
    Result(CallId),
    /// What a function in the file returns in another register than the first.
    FurtherResult(CallId, Reg),
    /// What a call left in a register, which held this node before.
    Clobbered {
        call: CallId,
        reg: Reg,
        before: NodeId,
    },
    /// What an interrupt left in a slot below sp.
    Overwritten {
        call: CallId,
        storage: u32,
    },
    Allocation,
    /// A word from memory.
    Load,
    /// Four bytes from memory, where a word has eight.
    NarrowLoad,
    /// The same reference as the input, on its way to its other form.
    Converted(NodeId, Conversion),
    /// An integer, made from up to two values.
    Computed([NodeId; 2]),
    /// The same object as the input, by a known distance or by any other, as from an index or a tag.
    Offset(NodeId, Option<i32>),
    /// Either may be the pointer.
    Sum([NodeId; 2]),
    Difference([NodeId; 2]),
    /// A range of [`Graph::inputs`].
    Phi(u32, u32),
    /// The input, as the collector leaves it in a location that the call's map lists.
    Listed {
        input: NodeId,
        call: CallId,
        is_derived: bool,
    },
    /// The input, read from a location that no map has listed from one epoch to another.
    Crossing {
        input: NodeId,
        storage: u32,
        epochs: [NodeId; 2],
    },
    /// The input, unless something has since overwritten its slot through a pointer.
    Exposed(NodeId),
    /// The input, on a path where a test has shown that it is null or an immediate.
    Immediate(NodeId),
    Flags([NodeId; 2], Comparison),
    /// The time from a safepoint to the next. Phis merge epochs too.
    Epoch {
        call: CallId,
        previous: NodeId,
    },
}

/// A step between a reference and its compressed form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// The heap's base is added.
    Widened,
    /// The heap's base is taken away.
    Compressed,
    /// Either way.
    Shifted,
}

impl Node {
    /// The nodes that this one may simply be.
    pub fn sources<'a>(&'a self, graph: &'a Graph) -> &'a [NodeId] {
        match self {
            Node::Phi(first, count) => &graph.inputs[*first as usize..][..*count as usize],
            Node::Listed { input, .. } | Node::Crossing { input, .. } | Node::Exposed(input) => {
                std::slice::from_ref(input)
            }
            _ => &[],
        }
    }

    /// Its sources, if nothing unseen can have taken their place.
    pub fn tracked_sources<'a>(&'a self, graph: &'a Graph) -> &'a [NodeId] {
        match self {
            Node::Exposed(_) => &[],
            Node::Immediate(input) => std::slice::from_ref(input),
            _ => self.sources(graph),
        }
    }

    /// Its tracked sources, unless a collector may have changed it.
    pub fn unchanged_sources<'a>(&'a self, graph: &'a Graph) -> &'a [NodeId] {
        if matches!(self, Node::Listed { .. }) { &[] } else { self.tracked_sources(graph) }
    }

    /// Its tracked sources, unless it has outlasted a safepoint that does not list it.
    pub fn sources_since_safepoint<'a>(&'a self, graph: &'a Graph) -> &'a [NodeId] {
        if matches!(self, Node::Crossing { .. }) { &[] } else { self.tracked_sources(graph) }
    }

    /// Its inputs, whatever a test has since shown of them.
    pub fn ancestors<'a>(&'a self, graph: &'a Graph) -> &'a [NodeId] {
        if let Node::Immediate(input) = self { std::slice::from_ref(input) } else { self.inputs(graph) }
    }

    /// The nodes that this one may be, or point into.
    pub fn inputs<'a>(&'a self, graph: &'a Graph) -> &'a [NodeId] {
        match self {
            Node::Offset(input, _) | Node::Converted(input, _) => std::slice::from_ref(input),
            Node::Sum(operands) | Node::Difference(operands) => operands,
            _ => self.sources(graph),
        }
    }
}

/// What kind of memory the offset and size of an access fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Object,
    /// A type's descriptor too, if the code has made sure that the pointer is not null.
    Descriptor,
    /// Anything, since it may only be there to fault on null.
    Probe,
    /// A descriptor too, if what is loaded is then called.
    MaybeMethod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// An access through it. One that generic code also makes on paths that integers never take
    /// is no sign of a pointer.
    Dereference {
        is_sign: bool,
        field: Field,
    },
    Store,
    /// It is the address of the code that is called.
    Callee,
    /// `is_explicit` if the code put it there since the last safepoint.
    Argument {
        call: CallId,
        position: Position,
        is_explicit: bool,
    },
    /// A caller takes it for a further result.
    FurtherResult,
    /// The caller's slot, as the callee finds it after a collection.
    KeptArgument {
        call: CallId,
        offset: i32,
        is_popped: bool,
    },
    Return {
        is_explicit: bool,
    },
    /// Compared with this other value, as addresses are.
    Equality(NodeId),
    /// Compared with a constant, which an old address answers as well as a new one.
    Test,
    Arithmetic,
    /// Loaded from a slot of four bytes, which has this number.
    NarrowReload(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub node: NodeId,
    pub usage: Usage,
    pub address: u64,
}

/// A call, a tail call or an interrupt.
#[derive(Clone, Debug)]
pub struct Call<'a> {
    pub address: u64,
    /// `None` for a tail call.
    pub return_address: Option<u64>,
    pub target: Target,
    pub record: Option<&'a StackMap>,
    /// As the frame has it after the call.
    pub sp: Slot,
    pub frame_pointer: Option<(Reg, Slot)>,
    pub keeps: RegSet,
    /// The registers in which it passes constants.
    pub constants: RegSet,
    /// The record's roots in both forms, then its derived pointers, as a range of [`Graph::listings`].
    pub listings: Range<u32>,
    /// The last of [`Graph::refinements`] that holds here.
    pub refinement: Option<u32>,
}

/// A location that a record names, and what it holds before the call.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    pub location: Location,
    pub storage: Storage,
    pub is_narrow: bool,
    pub before: NodeId,
    pub after: NodeId,
}

/// What a frame holds where its record says that it keeps something of its caller's, unless it is plainly that.
#[derive(Clone, Copy, Debug)]
pub struct Keeping {
    pub call: CallId,
    /// `None` for the return address.
    pub register: Option<Reg>,
    pub storage: Storage,
    pub node: NodeId,
}

/// A value that a test has shown to be no reference.
#[derive(Clone, Copy, Debug)]
pub struct Refinement {
    pub value: NodeId,
    /// If not, the test was not understood.
    pub is_sure: bool,
    pub previous: Option<u32>,
}

/// A record's frame size that is not the tracked one.
#[derive(Clone, Copy, Debug)]
pub struct WrongSize {
    pub call: CallId,
    pub stated: i64,
    pub actual: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Graph<'a> {
    pub nodes: Vec<Node>,
    /// The instruction that makes each node.
    pub addresses: Vec<u64>,
    /// How many there were before it was pruned.
    pub nodes_made: usize,
    pub inputs: Vec<NodeId>,
    pub uses: Vec<Use>,
    pub calls: Vec<Call<'a>>,
    pub listings: Vec<Listing>,
    pub keepings: Vec<Keeping>,
    /// Where a record says that the frame saves a scratch register, with what that held on entry.
    pub saved_scratch: FxHashSet<(Storage, NodeId)>,
    /// The arguments that are addresses in the frame.
    pub frame_arguments: Vec<(CallId, Position)>,
    pub wrong_sizes: Vec<WrongSize>,
    /// What scratch registers hold at each return, with its address.
    pub at_returns: Vec<(Reg, NodeId, u64)>,
    /// The others, which a call has clobbered on some path to a return.
    pub left_to_callees: RegSet,
    /// What each storage, by its number, holds where control arrives from an unknown place.
    pub arrivals: Vec<(NodeId, u32)>,
    pub slots: Vec<Slot>,
    pub refinements: Vec<Refinement>,
    /// The computed nodes that are a constant less their first input.
    pub negations: Vec<NodeId>,
}

impl Graph<'_> {
    pub const UNMOVING: NodeId = 0;
    pub const OPAQUE: NodeId = 1;
    pub const UNDEFINED: NodeId = 2;

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub fn storage(&self, number: u32) -> Storage {
        match (number as usize).checked_sub(FIRST_SLOT) {
            Some(slot) => Storage::Slot(self.slots[slot]),
            None => Storage::Register(Reg(number as u8)),
        }
    }

    /// Makes room for what so many operations usually give.
    pub fn reserve(&mut self, operations: usize) {
        self.nodes.reserve(operations);
        self.addresses.reserve(operations);
        self.uses.reserve(operations / 2);
    }

    pub fn add(&mut self, node: Node, address: u64) -> NodeId {
        self.nodes.push(node);
        self.addresses.push(address);
        self.nodes.len() as NodeId - 1
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        0..self.nodes.len() as NodeId
    }

    pub fn listings_of(&self, call: &Call) -> &[Listing] {
        &self.listings[call.listings.start as usize..call.listings.end as usize]
    }

    /// The value before any safepoint relocated it.
    pub fn identity(&self, mut id: NodeId) -> NodeId {
        while let Node::Listed { input, .. } | Node::Crossing { input, .. } = *self.node(id) {
            id = input;
        }
        id
    }

    /// For each node, one that stands for all that it meets at joins: they are one variable to a compiler.
    pub fn variables(&self) -> Vec<NodeId> {
        fn leader(leaders: &mut [NodeId], mut id: NodeId) -> NodeId {
            while leaders[id as usize] != id {
                leaders[id as usize] = leaders[leaders[id as usize] as usize];
                id = leaders[id as usize];
            }
            id
        }
        let mut leaders = Vec::from_iter(self.ids());
        let is_shared = |id| id <= Graph::UNDEFINED || matches!(self.node(id), Node::Constant(_));
        for id in self.ids() {
            for &source in self.node(id).sources(self).iter().filter(|&&source| !is_shared(source)) {
                let (own, other) = (leader(&mut leaders, id), leader(&mut leaders, source));
                leaders[own as usize] = other;
            }
        }
        self.ids().map(|id| leader(&mut leaders, id)).collect()
    }

    /// Where a value can come from, going back by `step`. `None` if that is a long way.
    pub fn origins(
        &self,
        start: NodeId,
        step: for<'n> fn(&'n Node, &'n Graph) -> &'n [NodeId],
    ) -> Option<Vec<NodeId>> {
        const MAX_NODES: usize = 512;
        let (mut seen, mut pending, mut origins) = (FxHashSet::default(), vec![start], Vec::new());
        while let Some(id) = pending.pop() {
            match step(self.node(id), self) {
                [] => origins.push(id),
                earlier if seen.len() + earlier.len() > MAX_NODES => return None,
                earlier => pending.extend(earlier.iter().filter(|&&input| seen.insert(input))),
            }
        }
        Some(origins)
    }
}

impl Storage {
    /// The offset from the caller's sp, for a stack argument.
    pub fn incoming(self) -> Option<i32> {
        match self {
            Storage::Slot(Slot { base: Base::Entry, offset: offset @ 0.. }) => Some(offset),
            _ => None,
        }
    }
}

impl Call<'_> {
    /// How many of its listings are no derived pointers.
    pub fn roots(&self) -> usize {
        self.record.map_or(0, |record| record.roots.len() + record.narrow.len())
    }

    /// What a map would call this storage.
    pub fn location_of(&self, storage: Storage, sp: Reg) -> Option<Location> {
        let slot = match storage {
            Storage::Register(reg) => return Some(Location::Register(reg)),
            Storage::Slot(slot) => slot,
        };
        let mut bases = [(sp, self.sp)].into_iter().chain(self.frame_pointer);
        bases.find_map(|(base, at)| Some(Location::Memory { base, offset: slot.above(at)? }))
    }
}

/// For each node, those that have it among their inputs.
pub struct Users {
    starts: Vec<u32>,
    all: Vec<NodeId>,
}

impl Users {
    pub fn of(graph: &Graph) -> Users {
        let edges =
            || graph.ids().flat_map(|id| graph.node(id).inputs(graph).iter().map(move |&input| (input, id)));
        let mut starts = vec![0; graph.nodes.len() + 1];
        edges().for_each(|(input, _)| starts[input as usize] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut all = vec![0; total as usize];
        for (input, user) in edges() {
            starts[input as usize] -= 1;
            all[starts[input as usize] as usize] = user;
        }
        Users { starts, all }
    }

    pub fn get(&self, id: NodeId) -> &[NodeId] {
        &self.all[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }

    /// Lets `flow` carry something from each node to its users, until it says that nothing changed.
    pub fn propagate(
        &self,
        seeds: impl Iterator<Item = NodeId>,
        mut flow: impl FnMut(NodeId, NodeId) -> bool,
    ) {
        let mut pending: SmallVec<[NodeId; 16]> = SmallVec::new();
        for seed in seeds {
            pending.push(seed);
            while let Some(from) = pending.pop() {
                pending.extend(self.get(from).iter().copied().filter(|&to| flow(from, to)));
            }
        }
    }
}
