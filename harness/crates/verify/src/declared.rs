//! What the compiler says of the type of a node.

use jitrig_model::stack_map::Location;
use jitrig_model::typing::{Declared, Signature};

use crate::evidence::Evidence;
use crate::values::graph::{Node, NodeId, Position};

impl Evidence<'_, '_> {
    /// `None` leaves it to the value's uses.
    pub fn declared(&self, id: NodeId) -> Option<Declared> {
        let (program, graph) = (self.program, self.graph());
        let typing = program.facts.typing.as_ref()?;
        let location = match *graph.node(id) {
            Node::Argument(Position::Register(reg)) if !program.facts.arguments.contains(&reg) => {
                return Some(Declared::Primitive);
            }
            Node::Argument(Position::Register(reg)) => Location::Register(reg),
            Node::Argument(Position::Stack(offset)) => Location::Memory { base: program.sp(), offset },
            Node::Load | Node::NarrowLoad | Node::Result(_) => {
                return typing.results.get(&graph.addresses[id as usize]).copied();
            }
            _ => return Some(Declared::Unknown),
        };
        let signature = self.signature()?;
        let own = signature.parameters.iter().find(|(place, _)| *place == location);
        own.map(|&(_, declared)| declared).or(signature.is_whole.then_some(Declared::Primitive))
    }

    pub fn signature(&self) -> Option<&Signature> {
        self.program.facts.typing.as_ref()?.signatures.get(&self.program.functions[self.function].address)
    }
}
