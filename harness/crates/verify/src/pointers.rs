//! Where each value of a graph may point, and which uses of a value are also its inputs'.

use bitflags::bitflags;

use crate::program::Program;
use crate::values::graph::{Conversion, Graph, Node, NodeId, Usage, Users};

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

/// A graph, with what does not depend on other functions.
pub struct Values<'a> {
    pub graph: Graph<'a>,
    pub users: Users,
    pub points: Vec<Points>,
    /// Whether its own maps list any of its stack arguments, so that its caller's need not.
    pub lists_arguments: bool,
    /// The instructions that load the address of code that is then called, sorted.
    pub method_loads: Vec<u64>,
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
    pub fn is_distance(&self, subtracted: NodeId, uses: Uses) -> bool {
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
