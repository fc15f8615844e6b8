//! What follows for each value from the graph: how it is used later, and why it is a reference.

use jitrig_model::facts::{Argument, Level};
use jitrig_model::stack_map::FrameLayout;
use jitrig_model::typing::Declared;

use crate::pointers::{Uses, Values};
use crate::program::{Program, Target};
use crate::summary::Summaries;
use crate::values::graph::{Call, Field, Graph, Node, NodeId, Position, Storage, Usage, Use};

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
        // What it merely restores is the caller's affair.
        let saved = self.program.linkage[self.function].scratch.preserved;
        let taken = self.summaries.of(self.function).used_results.minus(saved);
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
                Target::Function(id) if self.summaries.of(id).collects > Level::None => {
                    as_argument(self.summaries.of(id).kept_argument(offset))
                }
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
