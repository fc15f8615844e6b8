//! What follows for each value from the graph: how it is used later, and why it is a reference.

use bitflags::bitflags;
use jitrig_model::facts::{Argument, Level};
use jitrig_model::stack_map::FrameLayout;
use jitrig_model::typing::Declared;

use crate::program::{Program, Target};
use crate::summary::Summaries;
use crate::values::graph::{
    Call, Conversion, Field, Graph, Node, NodeId, Position, Storage, Usage, Use, Users,
};

bitflags! {
    /// What becomes of a value on some path.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Uses: u16 {
        const DEREFERENCED = 1;
        /// Dereferenced as only a pointer can be.
        const POINTER = 1 << 1;
        /// Stored, passed, returned or compared: only the current address will do.
        const ESCAPES = 1 << 2;
        const LISTED = 1 << 3;
        /// It, or a pointer made from it, is listed, but not as itself.
        const LISTED_DERIVED = 1 << 4;
        const LISTED_BY_CALLEE = 1 << 5;
        const TESTED = 1 << 6;
        const ARITHMETIC = 1 << 7;
        /// It may escape: the code does not show whether anything takes it.
        const MAY_ESCAPE = 1 << 8;
        /// Some use of it is no guess.
        const IS_READ = 1 << 9;
        /// The heap's base is added to it.
        const WIDENED = 1 << 10;
        /// The heap's base is taken from it.
        const COMPRESSED = 1 << 11;
        const NARROW_RELOAD = 1 << 12;
        /// Dereferenced in this function, as no pointer to a type's descriptor is.
        const FIELD = 1 << 13;
        /// This function computes with the value itself, other than by adding to it.
        const COUNTED = 1 << 14;
        /// Dereferenced in this function, as such a pointer is too once it is known not to be null.
        const DESCRIPTOR_FIELD = 1 << 15;

        /// What a caller does not learn of its argument.
        const LOCAL = Self::FIELD.bits() | Self::COUNTED.bits() | Self::DESCRIPTOR_FIELD.bits();
        /// The uses that an old address spoils.
        const NEEDS_ADDRESS = Self::DEREFERENCED.bits() | Self::ESCAPES.bits() | Self::LISTED.bits() | Self::LISTED_DERIVED.bits();
    }
}

bitflags! {
    /// Where a value may point. With neither, it is an integer.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Points: u8 {
        const HEAP = 1;
        const ELSEWHERE = 1 << 1;
        /// It is an integer less a value that may point into the heap.
        const NEGATED = 1 << 2;
    }
}

/// How sure it is that a value is a reference on some path, and that it is computed from one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Witness {
    pub exact: Level,
    pub derived: Level,
}

/// Why a value is taken for a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Allocated,
    Declared,
    ListedBefore,
    ListedElsewhere,
    ListedByCallee,
    Dereferenced,
    Converted,
    NarrowSlot,
    HandedOver,
    Received,
}

/// A graph, with what does not depend on other functions.
pub struct Values<'a> {
    pub graph: Graph<'a>,
    pub users: Users,
    pub points: Vec<Points>,
    /// Whether its own maps list any of its stack arguments, so that its caller's need not.
    pub lists_arguments: bool,
    /// The instructions that load the address of code that is then called, sorted.
    method_loads: Vec<u64>,
}

impl<'a> Values<'a> {
    pub fn new(program: &Program, graph: Graph<'a>) -> Self {
        let own = |node: &Node| match *node {
            Node::Opaque
            | Node::Argument(_)
            | Node::Result(_)
            | Node::FurtherResult(..)
            | Node::Allocation
            | Node::Load
            | Node::NarrowLoad => Points::HEAP,
            Node::Unmoving | Node::Exposed(_) => Points::ELSEWHERE,
            Node::Constant(address) if program.is_static(address) => Points::ELSEWHERE,
            _ => Points::empty(),
        };
        let (users, mut points) = (Users::of(&graph), Vec::from_iter(graph.nodes.iter().map(own)));
        let seeds = Vec::from_iter(graph.ids().filter(|&id| !points[id as usize].is_empty()));
        users.propagate(seeds.into_iter(), |from, to| {
            let is_subtracted = matches!(*graph.node(to), Node::Difference([left, _]) if left != from);
            let more = points[to as usize] | points[from as usize];
            !is_subtracted && std::mem::replace(&mut points[to as usize], more) != more
        });
        let negates_pointer = |id: &NodeId| matches!(*graph.node(*id), Node::Computed([from, _]) if points[from as usize].contains(Points::HEAP));
        let seeds = Vec::from_iter(graph.negations.iter().copied().filter(negates_pointer));
        seeds.iter().for_each(|&id| points[id as usize] = Points::NEGATED);
        users.propagate(seeds.into_iter(), |_, to| {
            let stays_negated = !matches!(graph.node(to), Node::Sum(_) | Node::Difference(_))
                && points[to as usize].is_empty();
            if stays_negated {
                points[to as usize] = Points::NEGATED;
            }
            stays_negated
        });
        let lists_arguments = program.facts.callee_lists_arguments
            || graph.listings.iter().any(|listing| listing.storage.incoming().is_some());
        let called = graph.uses.iter().filter(|one| one.usage == Usage::Callee);
        let origins = called.flat_map(|one| graph.origins(one.node, Node::sources).unwrap_or_default());
        let mut method_loads = Vec::from_iter(origins.map(|origin| graph.addresses[origin as usize]));
        method_loads.sort_unstable();
        Values { graph, users, points, lists_arguments, method_loads }
    }

    pub fn may_move(&self, id: NodeId) -> bool {
        self.points[id as usize].contains(Points::HEAP)
    }

    /// Whether a difference with these uses may be of two pointers. No distance is an address by itself.
    fn is_distance(&self, subtracted: NodeId, uses: Uses) -> bool {
        self.points[subtracted as usize].intersects(Points::HEAP | Points::NEGATED)
            && !uses.contains(Uses::POINTER)
    }

    /// A sum with a negation, which code with two operands makes to spare a register, as the difference that it is.
    pub fn operation(&self, id: NodeId) -> Node {
        let is_negated = |operand: NodeId| self.points[operand as usize] == Points::NEGATED;
        match *self.graph.node(id) {
            Node::Sum([left, right]) if is_negated(right) => Node::Difference([left, right]),
            Node::Sum([left, right]) if is_negated(left) => Node::Difference([right, left]),
            other => other,
        }
    }

    /// Which of `user`'s uses are also its input's.
    pub fn inherited(&self, input: NodeId, user: NodeId, uses: Uses) -> Uses {
        let other =
            |[left, right]: [NodeId; 2]| self.points[if left == input { right } else { left } as usize];
        let through_pointer = match self.operation(user) {
            Node::Offset(..) => Uses::DEREFERENCED | Uses::POINTER | Uses::FIELD,
            Node::Sum(operands) if other(operands).is_empty() => {
                Uses::DEREFERENCED | Uses::POINTER | Uses::FIELD
            }
            Node::Sum(_) => Uses::DEREFERENCED | Uses::FIELD,
            // The distance between two pointers stays right if both are old.
            Node::Difference([left, right]) if left != input || self.is_distance(right, uses) => {
                return Uses::ARITHMETIC;
            }
            Node::Difference(_) => Uses::DEREFERENCED | Uses::POINTER,
            Node::Converted(_, Conversion::Widened) => return (uses - Uses::COMPRESSED) | Uses::WIDENED,
            Node::Converted(_, Conversion::Compressed) => return (uses - Uses::WIDENED) | Uses::COMPRESSED,
            // To get a type from its table of methods, code picks the table's field or, if it is null, the table.
            phi @ Node::Phi(_, 2)
                if phi
                    .sources(&self.graph)
                    .iter()
                    .any(|&arm| arm != input && *self.graph.node(arm) == Node::Load) =>
            {
                return uses - Uses::FIELD - Uses::DESCRIPTOR_FIELD;
            }
            _ => return uses,
        };
        let mut inherited = uses & through_pointer;
        inherited.set(Uses::LISTED_DERIVED, uses.intersects(Uses::LISTED | Uses::LISTED_DERIVED));
        inherited.set(Uses::MAY_ESCAPE, uses.intersects(Uses::ESCAPES | Uses::MAY_ESCAPE));
        inherited | Uses::ARITHMETIC | Uses::IS_READ
    }
}

/// One function's values, in the light of the summaries.
pub struct Evidence<'e, 'a> {
    pub program: &'e Program<'a>,
    pub summaries: &'e Summaries,
    pub function: usize,
    pub values: &'e Values<'a>,
    pub layout: Option<&'a FrameLayout>,
    pub uses: Vec<Uses>,
    pub witnesses: Vec<Witness>,
}

impl<'e, 'a> Evidence<'e, 'a> {
    pub fn new(
        program: &'e Program<'a>,
        summaries: &'e Summaries,
        function: usize,
        values: &'e Values<'a>,
    ) -> Self {
        let count = values.graph.nodes.len();
        let (uses, witnesses) = (vec![Uses::empty(); count], vec![Witness::default(); count]);
        let layout = program.image.frame_layout(program.functions[function].address);
        let mut evidence = Evidence { program, summaries, function, values, layout, uses, witnesses };
        evidence.find_uses();
        evidence.find_witnesses();
        evidence
    }

    pub fn graph(&self) -> &'e Graph<'a> {
        &self.values.graph
    }

    /// The offset of a stack argument that this function leaves to its caller's map.
    pub fn callers_slot(&self, storage: Storage) -> Option<i32> {
        storage.incoming().filter(|_| !self.values.lists_arguments)
    }

    /// Whether the code goes on to need a value's address.
    pub fn is_needed(&self, id: NodeId) -> bool {
        let uses = self.uses[id as usize];
        uses.contains(Uses::DEREFERENCED) || uses.contains(Uses::ESCAPES | Uses::IS_READ)
    }

    fn add_uses(&mut self, node: NodeId, uses: Uses, pending: &mut Vec<NodeId>) {
        let (values, graph) = (self.values, self.graph());
        if !self.uses[node as usize].contains(uses) {
            self.uses[node as usize] |= uses;
            pending.push(node);
        }
        while let Some(user) = pending.pop() {
            for &input in graph.node(user).inputs(graph) {
                let more =
                    self.uses[input as usize] | values.inherited(input, user, self.uses[user as usize]);
                if std::mem::replace(&mut self.uses[input as usize], more) != more {
                    pending.push(input);
                }
            }
        }
    }

    fn find_uses(&mut self) {
        let (graph, mut pending) = (self.graph(), Vec::new());
        for id in graph.ids() {
            self.add_uses(id, Self::listing(graph.node(id)), &mut pending);
        }
        let mut guesses = Vec::new();
        for one in self.further_results() {
            self.add_uses(one.node, Uses::ESCAPES | Uses::IS_READ, &mut pending);
        }
        for one in &graph.uses {
            match self.stated(one) {
                Some(uses) if uses.is_empty() => {}
                Some(uses) => self.add_uses(one.node, uses | Uses::IS_READ, &mut pending),
                None => guesses.push(one),
            }
        }
        let guesses = Vec::from_iter(guesses.into_iter().map(|one| (one.node, self.guessed(one))));
        guesses.into_iter().for_each(|(node, uses)| self.add_uses(node, uses, &mut pending));
    }

    /// What it leaves in the registers, besides the first result's, from which a caller takes an address.
    pub fn further_results(&self) -> impl Iterator<Item = Use> + use<'e> {
        let taken = self.summaries.of(self.function).used_results;
        let returned = self.graph().at_returns.iter().filter(move |&&(reg, ..)| taken.contains(reg));
        returned.map(|&(_, node, address)| Use { node, usage: Usage::FurtherResult, address })
    }

    /// The use that a node is in itself.
    pub fn listing(node: &Node) -> Uses {
        match node {
            Node::Listed { is_derived: false, .. } => Uses::LISTED | Uses::IS_READ,
            Node::Listed { is_derived: true, .. } => Uses::LISTED_DERIVED,
            _ => Uses::empty(),
        }
    }

    pub fn meaning(&self, one: &Use) -> Uses {
        self.stated(one).unwrap_or_else(|| self.guessed(one))
    }

    /// `None` if it rests on code that is not seen.
    fn stated(&self, one: &Use) -> Option<Uses> {
        let graph = self.graph();
        Some(match one.usage {
            Usage::Dereference { is_sign, field } => {
                let mut uses = Uses::DEREFERENCED;
                uses.set(Uses::POINTER, is_sign);
                let is_method = || self.values.method_loads.binary_search(&one.address).is_ok();
                match field {
                    Field::Descriptor => uses | Uses::DESCRIPTOR_FIELD,
                    Field::Probe => uses | Uses::TESTED,
                    Field::MaybeMethod if is_method() => uses | Uses::TESTED,
                    Field::MaybeMethod | Field::Object => uses | Uses::FIELD,
                }
            }
            Usage::Callee => Uses::empty(),
            Usage::Store | Usage::FurtherResult => Uses::ESCAPES,
            Usage::Test => Uses::TESTED,
            Usage::Arithmetic => Uses::ARITHMETIC | Uses::COUNTED,
            Usage::NarrowReload(_) => Uses::NARROW_RELOAD,
            // Two copies that are equally old still compare as they should.
            Usage::Equality(other) => match (graph.node(one.node), graph.node(other)) {
                (Node::Crossing { .. }, Node::Crossing { .. }) => Uses::TESTED | Uses::MAY_ESCAPE,
                _ if self.values.may_move(other) => Uses::ESCAPES,
                _ => Uses::TESTED,
            },
            Usage::Return { .. } if self.signature().is_some_and(|own| own.returns_reference) => {
                Uses::ESCAPES
            }
            Usage::Return { is_explicit: false } if self.signature().is_some() => Uses::empty(),
            Usage::Return { .. } => {
                self.summaries.of(self.function).result_is_used.then_some(Uses::ESCAPES)?
            }
            Usage::Argument { call, position, .. } => self.passed(&graph.calls[call as usize], position)?,
            Usage::KeptArgument { is_popped: true, .. } => Uses::ESCAPES | Uses::LISTED_BY_CALLEE,
            Usage::KeptArgument { call, offset, .. } => match graph.calls[call as usize].target {
                Target::Function(id) => as_argument(self.summaries.of(id).kept_argument(offset)),
                _ => Uses::empty(),
            },
        })
    }

    fn passed(&self, call: &Call, position: Position) -> Option<Uses> {
        let (facts, target) = (self.program.facts, call.target);
        let always = &facts.arguments[..facts.indirect_arguments];
        match (target, position) {
            (Target::Function(id), _) => {
                let callee = self.summaries.get(id)?;
                let uses = as_argument(callee.argument(position));
                // A constant may choose the paths of the callee on which this is no pointer.
                let steers = |reg| callee.argument(Position::Register(reg)).contains(Uses::TESTED);
                Some(if call.constants.iter().any(steers) { uses - Uses::POINTER } else { uses })
            }
            (_, Position::Stack(_)) => Some(Uses::empty()),
            (Target::Foreign(callee), Position::Register(reg))
                if facts
                    .typing
                    .as_ref()
                    .is_some_and(|typing| typing.methods.contains(&callee) && reg == facts.arguments[0]) =>
            {
                Some(Uses::ESCAPES | Uses::DEREFERENCED | Uses::POINTER)
            }
            (Target::Indirect, Position::Register(reg)) => always.contains(&reg).then_some(Uses::ESCAPES),
            (Target::Foreign(_) | Target::PatchArea | Target::Interrupt, Position::Register(reg)) => {
                let known = self.program.described(target)?.arguments.as_ref()?;
                Some(match known.iter().find(|(known, _)| *known == reg)?.1 {
                    Argument::Integer => Uses::ARITHMETIC,
                    Argument::Value => Uses::ESCAPES,
                    Argument::Address => Uses::ESCAPES | Uses::DEREFERENCED,
                })
            }
        }
    }

    /// A value that is put in an argument's or the result's register, and has no other purpose, is one.
    fn guessed(&self, one: &Use) -> Uses {
        let has_purpose = self.uses[one.node as usize].intersects(Uses::TESTED | Uses::ARITHMETIC);
        match one.usage {
            _ if has_purpose => Uses::empty(),
            Usage::Argument { is_explicit: true, position: Position::Register(_), .. }
            | Usage::Return { is_explicit: true } => Uses::ESCAPES,
            Usage::Return { .. } if !self.summaries.of(self.function).has_callers => Uses::MAY_ESCAPE,
            _ => Uses::empty(),
        }
    }

    /// The best evidence that a node has of its own.
    pub fn reason(&self, id: NodeId) -> (Level, Reason) {
        let (rules, uses, graph) = (&self.program.facts.evidence, self.uses[id as usize], self.graph());
        if !self.values.may_move(id) {
            return (Level::None, Reason::Received);
        }
        let handed_over = |level: Level| match level.min(rules.handed_over) {
            level if level >= rules.received => (level, Reason::HandedOver),
            _ => (rules.received, Reason::Received),
        };
        let declared = self.declared(id);
        let mut best = match *graph.node(id) {
            _ if declared == Some(Declared::Reference) => (Level::Error, Reason::Declared),
            Node::Allocation => (Level::Error, Reason::Allocated),
            Node::Listed { .. } => (rules.listed_before, Reason::ListedBefore),
            // A saved register is the caller's affair.
            Node::Argument(Position::Register(reg)) if !self.program.facts.arguments.contains(&reg) => {
                (Level::None, Reason::Received)
            }
            Node::Argument(position) => handed_over(self.summaries.of(self.function).received(position)),
            Node::Result(call) => handed_over(match graph.calls[call as usize].target {
                Target::Function(id) => self.summaries.of(id).returns,
                _ => Level::None,
            }),
            Node::FurtherResult(call, reg)
                if let Target::Function(id) = graph.calls[call as usize].target
                    && self.summaries.of(id).further_references.contains(reg) =>
            {
                handed_over(Level::Error)
            }
            _ => (Level::None, Reason::Received),
        };
        for (sign, level, reason) in [
            (Uses::LISTED, rules.listed_elsewhere, Reason::ListedElsewhere),
            (Uses::LISTED_BY_CALLEE, rules.listed_by_callee, Reason::ListedByCallee),
            (Uses::POINTER, rules.dereferenced, Reason::Dereferenced),
            (Uses::WIDENED | Uses::COMPRESSED, rules.converted, Reason::Converted),
            (Uses::NARROW_RELOAD, rules.narrow_slot, Reason::NarrowSlot),
        ] {
            // What arrives from an unknown place may be a null that maps are free to omit.
            let may_be_null = *graph.node(id) == Node::Opaque && !uses.contains(Uses::DEREFERENCED);
            let counts = declared.is_none() || sign == Uses::LISTED && !may_be_null;
            // Every use reaches the value's origin, from where the evidence spreads.
            if counts && uses.intersects(sign) && level > best.0 && graph.node(id).sources(graph).is_empty() {
                best = (level, reason);
            }
        }
        best
    }

    fn own_witness(&self, id: NodeId) -> Witness {
        match (self.reason(id), self.graph().node(id)) {
            ((level, _), Node::Listed { is_derived: true, .. })
            | ((level, Reason::Dereferenced), Node::Offset(..) | Node::Sum(_) | Node::Difference(_)) => {
                Witness { exact: Level::None, derived: level }
            }
            ((level, _), _) => Witness { exact: level, derived: Level::None },
        }
    }

    /// What an input's witness says of its user.
    pub fn carried(&self, input: NodeId, user: NodeId, witness: Witness) -> Witness {
        let Witness { exact, derived } = witness;
        match self.values.operation(user) {
            Node::Difference([left, right])
                if left != input || self.values.is_distance(right, self.uses[user as usize]) =>
            {
                Witness::default()
            }
            Node::Offset(..) | Node::Sum(_) | Node::Difference(_) => {
                Witness { exact: Level::None, derived: exact.max(derived) }
            }
            _ => witness,
        }
    }

    fn find_witnesses(&mut self) {
        let mut witnesses = Vec::from_iter(self.graph().ids().map(|id| self.own_witness(id)));
        let seeds =
            Vec::from_iter(self.graph().ids().filter(|&id| witnesses[id as usize] != Witness::default()));
        self.values.users.propagate(seeds.into_iter(), |from, to| {
            let (new, old) = (self.carried(from, to, witnesses[from as usize]), witnesses[to as usize]);
            witnesses[to as usize] =
                Witness { exact: new.exact.max(old.exact), derived: new.derived.max(old.derived) };
            witnesses[to as usize] != old
        });
        self.witnesses = witnesses;
    }
}

/// What a callee's uses of its argument are to the caller.
fn as_argument(uses: Uses) -> Uses {
    let mut passed = uses - Uses::LISTED - Uses::LISTED_DERIVED - Uses::NARROW_RELOAD - Uses::LOCAL;
    if uses.contains(Uses::LISTED) {
        passed |= Uses::LISTED_BY_CALLEE;
    }
    if uses.intersects(Uses::NEEDS_ADDRESS) {
        passed |= Uses::ESCAPES;
    }
    passed
}
