//! Drops the nodes that neither have an input nor are named by anything.
//!
//! They are up to two thirds of a graph: spoilt registers that are never read, constants and flags.
//! Every graph is kept to the end, and each round of the summaries goes through its nodes.

use super::graph::{Graph, Node, NodeId, Usage};

pub(super) fn pruned<'a>(mut graph: Graph<'a>) -> Graph<'a> {
    graph.nodes_made = graph.nodes.len();
    let mut is_kept = vec![false; graph.nodes_made];
    is_kept[..=Graph::UNDEFINED as usize].fill(true);
    for_each_mention(&mut graph, |&mut id| is_kept[id as usize] = true);
    // Only a phi can name a later node, and its inputs are among the mentions.
    for id in graph.ids().rev() {
        let mut node = *graph.node(id);
        if is_kept[id as usize] || !node.inputs(&graph).is_empty() {
            is_kept[id as usize] = true;
            for_each_operand(&mut node, |&mut operand| is_kept[operand as usize] = true);
        }
    }

    let (mut new_ids, mut count) = (Vec::with_capacity(is_kept.len()), 0);
    for (old, is_kept) in is_kept.into_iter().enumerate() {
        new_ids.push(count as NodeId);
        (graph.nodes[count], graph.addresses[count]) = (graph.nodes[old], graph.addresses[old]);
        count += usize::from(is_kept);
    }
    graph.nodes.truncate(count);
    graph.addresses.truncate(count);
    let renumber = |id: &mut NodeId| *id = new_ids[*id as usize];
    graph.nodes.iter_mut().for_each(|node| for_each_operand(node, renumber));
    for_each_mention(&mut graph, renumber);
    // Only a copy frees the room that the vectors have left over.
    graph.clone()
}

/// The pattern has every field, so that a new one cannot be forgotten.
fn for_each_mention(graph: &mut Graph, mut visit: impl FnMut(&mut NodeId)) {
    let Graph {
        inputs,
        uses,
        listings,
        keepings,
        saved_scratch,
        at_returns,
        arrivals,
        refinements,
        negations,
        nodes: _,
        addresses: _,
        nodes_made: _,
        calls: _,
        frame_arguments: _,
        wrong_sizes: _,
        left_to_callees: _,
        slots: _,
    } = graph;
    inputs.iter_mut().chain(negations).for_each(&mut visit);
    for one in uses {
        visit(&mut one.node);
        if let Usage::Equality(other) = &mut one.usage {
            visit(other);
        }
    }
    listings.iter_mut().flat_map(|listing| [&mut listing.before, &mut listing.after]).for_each(&mut visit);
    keepings.iter_mut().for_each(|keeping| visit(&mut keeping.node));
    at_returns.iter_mut().for_each(|(_, node, _)| visit(node));
    arrivals.iter_mut().for_each(|(node, _)| visit(node));
    refinements.iter_mut().for_each(|refinement| visit(&mut refinement.value));
    for (storage, mut node) in std::mem::take(saved_scratch) {
        visit(&mut node);
        saved_scratch.insert((storage, node));
    }
}

fn for_each_operand(node: &mut Node, mut visit: impl FnMut(&mut NodeId)) {
    match node {
        Node::Clobbered { before: one, .. }
        | Node::Converted(one, _)
        | Node::Offset(one, _)
        | Node::Listed { input: one, .. }
        | Node::Exposed(one)
        | Node::Immediate(one)
        | Node::Epoch { previous: one, .. } => visit(one),
        Node::Computed(two) | Node::Sum(two) | Node::Difference(two) | Node::Flags(two, _) => {
            two.iter_mut().for_each(visit)
        }
        Node::Crossing { input, epochs, .. } => epochs.iter_mut().chain([input]).for_each(visit),
        Node::Unmoving
        | Node::Opaque
        | Node::Undefined
        | Node::ReturnAddress
        | Node::Constant(_)
        | Node::Argument(_)
        | Node::Result(_)
        | Node::FurtherResult(..)
        | Node::Overwritten { .. }
        | Node::Allocation
        | Node::Load
        | Node::NarrowLoad
        | Node::Phi(..) => {}
    }
}
