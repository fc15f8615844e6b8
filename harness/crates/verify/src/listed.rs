//! Which entries of a function's maps name the same value.

use std::collections::BTreeMap;

use jitrig_model::facts::Facts;
use jitrig_model::image::Image;
use jitrig_model::stack_map::Location;

use crate::parallel::Pool;
use crate::program::Program;
use crate::values::graph::{Graph, NodeId};

/// For each value that a map lists, every record and location that holds it. Values that meet at a
/// join count as one, as they would be one variable to a compiler.
pub fn listed_values(image: &Image, facts: &Facts) -> Vec<Vec<(u64, Location)>> {
    let mut program = Program::new(image, facts);
    let (_, functions) = crate::linkage::analyse_all(&mut program, &Pool { threads: 1 }, &|_, _| ());
    functions.iter().flatten().flat_map(|values| of_function(&values.graph)).collect()
}

fn of_function(graph: &Graph) -> Vec<Vec<(u64, Location)>> {
    let variables = graph.variables();
    let mut values = BTreeMap::<NodeId, Vec<_>>::new();
    for call in &graph.calls {
        let Some(address) = call.return_address else { continue };
        for listing in graph.listings_of(call) {
            values.entry(variables[listing.after as usize]).or_default().push((address, listing.location));
        }
    }
    values.into_values().collect()
}
