//! `bad-root`: a compressed reference that is listed as a full one, or the reverse.

use jitrig_model::facts::Level;

use super::Judge;
use crate::pointers::Uses;
use crate::values::graph::{Conversion, Node, NodeId};

/// The nodes from which a value may come in each form.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Forms {
    wide: Option<NodeId>,
    narrow: Option<NodeId>,
}

impl Judge<'_, '_> {
    pub(super) fn wrong_forms(&mut self) {
        // With no base, the two may be the same bits.
        if self.evidence.program.facts.tagging.compression.is_none_or(|compression| compression.base == 0) {
            return;
        }
        let (graph, forms) = (self.evidence.graph(), self.forms());
        for (id, call) in (0..).zip(&graph.calls) {
            for root in &graph.listings_of(call)[..call.roots()] {
                let (Forms { wide, narrow }, uses) =
                    (forms[root.before as usize], self.evidence.uses[root.after as usize]);
                let (origin, cause) = match root.is_narrow {
                    true => (
                        wide.or(uses.contains(Uses::COMPRESSED).then_some(root.before)),
                        "holds a full reference, as a compressed one",
                    ),
                    false => (
                        narrow.or(uses.contains(Uses::WIDENED).then_some(root.before)),
                        "holds a compressed reference, as a full one",
                    ),
                };
                if let Some(origin) = origin {
                    self.report_bad_root(Level::Error, id, root, cause.to_owned(), origin);
                }
            }
        }
    }

    fn forms(&self) -> Vec<Forms> {
        let graph = self.evidence.graph();
        let own = |id: NodeId| match graph.node(id) {
            Node::Allocation | Node::Converted(_, Conversion::Widened) => {
                Forms { wide: Some(id), narrow: None }
            }
            Node::NarrowLoad | Node::Converted(_, Conversion::Compressed) => {
                Forms { wide: None, narrow: Some(id) }
            }
            _ => Forms::default(),
        };
        let mut forms = Vec::from_iter(graph.ids().map(own));
        self.evidence.values.users.propagate(graph.ids(), |from, to| {
            let (input, old) = (forms[from as usize], forms[to as usize]);
            let narrow = old.narrow.or(input.narrow);
            forms[to as usize] = match graph.node(to) {
                Node::Converted(_, Conversion::Shifted) => Forms { narrow, ..old },
                node if node.sources(graph).is_empty() => old,
                _ => Forms { wide: old.wide.or(input.wide), narrow },
            };
            forms[to as usize] != old
        });
        forms
    }
}
