//! What a branch's condition shows of the values that it tests.

use jitrig_targets::{Comparison, Condition, Reg, Relation};
use smallvec::SmallVec;

use super::graph::{Node, NodeId, Position};
use super::rename::Renamer;

/// How many operations may lie between a value and a test of it.
const MAX_DEPTH: usize = 4;

/// A test of some bits of a value.
struct Test {
    node: NodeId,
    mask: u64,
    value: u64,
    is_equal: bool,
}

impl Renamer<'_, '_> {
    /// The values that cannot be references if the condition is as given.
    pub(super) fn shown_immediate(&self, condition: Condition, holds: bool) -> SmallVec<[NodeId; 2]> {
        let is_zero = condition == Condition::Flags(if holds { Relation::Equal } else { Relation::NotEqual });
        let zero = self.results_of_flags.get(&self.held(Reg::FLAGS)).copied().filter(|_| is_zero);
        let Some(Test { node, mask, value, is_equal }) = self.test(condition, holds) else {
            return zero.into_iter().collect();
        };
        let fixes_all = |mask: u64| is_equal && mask & self.all_bits() == self.all_bits();
        // Bits that are known to be a constant are one, whatever they were taken from.
        let part = Some(node).filter(|node| fixes_all(mask) && self.masks.contains_key(node));
        let (node, mask) = self.masks.get(&node).map_or((node, mask), |&(whole, bits)| (whole, mask & bits));
        let is_known = fixes_all(mask);
        let mut tags = self.program.facts.tagging.references.iter();
        let is_no_reference = match is_equal {
            true => is_known || tags.all(|tag| (tag.value ^ value) & tag.mask & mask != 0),
            false => tags.all(|tag| mask & !tag.mask == 0 && tag.value & mask == value),
        };
        let base = if let (Node::Offset(base, Some(_)), true) = (self.node(node), is_known) {
            Some(base)
        } else {
            None
        };
        is_no_reference
            .then_some(node)
            .into_iter()
            .chain(base)
            .chain(part)
            .chain(zero)
            .map(|node| self.identity(node))
            .collect()
    }

    /// The values of which a condition tests some function that is not followed, such as a shift or the
    /// `or` of two. It may show that they are no references, on either edge.
    pub(super) fn obscurely_tested(&self, condition: Condition) -> SmallVec<[NodeId; 2]> {
        let tested = self.held(if let Condition::Bits { reg, .. } = condition { reg } else { Reg::FLAGS });
        let is_followed =
            |node: &NodeId| self.masks.get(node).is_some_and(|&(whole, _)| self.can_move(whole));
        let mut pending: SmallVec<[NodeId; 4]> = match self.node(tested) {
            Node::Flags(operands, _) => operands.into_iter().collect(),
            _ => [tested].into_iter().collect(),
        };
        pending.retain(|node| matches!(self.node(*node), Node::Computed(_)) && !is_followed(node));
        let mut found = SmallVec::new();
        for _ in 0..MAX_DEPTH {
            for node in std::mem::take(&mut pending) {
                match self.node(node) {
                    Node::Computed(inputs) => pending.extend(inputs),
                    Node::Flags(operands, _) => pending.extend(operands),
                    _ => {}
                }
            }
            found
                .extend(pending.iter().filter(|&&node| self.can_move(node)).map(|&node| self.identity(node)));
        }
        found
    }

    fn all_bits(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.program.slot_size())
    }

    fn test(&self, condition: Condition, holds: bool) -> Option<Test> {
        let (relation, [left, right], comparison) = match (condition, self.node(self.held(Reg::FLAGS))) {
            (Condition::Bits { reg, mask, zero }, _) => {
                return Some(Test { node: self.held(reg), mask, value: 0, is_equal: zero == holds });
            }
            (Condition::Flags(relation), Node::Flags(operands, comparison)) => {
                (relation, operands, comparison)
            }
            _ => return None,
        };
        let constant =
            |node| if let Node::Constant(constant) = self.node(node) { Some(constant) } else { None };
        let is_equal = match if holds { relation } else { relation.opposite() } {
            Relation::Equal => true,
            Relation::NotEqual => false,
            Relation::BelowOrEqual if comparison == Comparison::Subtract && constant(right) == Some(0) => {
                true
            }
            _ => return None,
        };
        let all = self.all_bits();
        let (node, mask, value) = match (comparison, constant(left), constant(right)) {
            (Comparison::And, ..) if self.identity(left) == self.identity(right) => (left, all, 0),
            (Comparison::And, _, Some(mask)) => (left, mask, 0),
            (Comparison::Subtract, _, Some(value)) => (left, all, value),
            (Comparison::Subtract, Some(value), _) => (right, all, value),
            (Comparison::Subtract, ..) if is_equal && self.is_fixed(right) => (left, all, 0),
            (Comparison::Subtract, ..) if is_equal && self.is_fixed(left) => (right, all, 0),
            _ => return None,
        };
        Some(Test { node, mask, value, is_equal })
    }

    /// A register that every function is handed, and none as an argument, holds the runtime's state, such as nil.
    fn is_fixed(&self, node: NodeId) -> bool {
        match self.node(self.identity(node)) {
            Node::Argument(Position::Register(reg)) => {
                self.program.image.convention.callee_saved.contains(reg)
            }
            other => other == Node::Unmoving,
        }
    }
}
