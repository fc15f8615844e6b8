//! Whether a collector can walk the stack: `missing-map`, `bad-frame` and `below-stack`.

use jitrig_model::facts::Level;
use jitrig_model::finding::Kind;
use jitrig_model::stack_map::MissingRecord;

use super::{Fault, Judge};
use crate::pointers::Uses;
use crate::program::{Target, saved_registers};
use crate::values::graph::{Keeping, Node, NodeId, Position, Storage};

impl Judge<'_, '_> {
    pub(super) fn missing_maps(&mut self) {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let records = program.records_of(self.evidence.function);
        match program.image.rules.missing_record {
            MissingRecord::Fault => {}
            MissingRecord::FaultInMappedFunctions if !records.is_empty() => {}
            _ => return,
        }
        for (id, call) in (0..).zip(&graph.calls).filter(|(_, call)| call.record.is_none()) {
            let needs_record = |address: &u64| !program.facts.exits.contains(address);
            let Some(return_address) = call.return_address.filter(needs_record) else { continue };
            let is_near = |address: u64| address.abs_diff(return_address) < program.abi.word;
            let misplaced = self.unreached.iter().find(|&&address| is_near(address));
            let level = match self.evidence.summaries.collects(program, call) {
                // What such a call leaves stale is reported in its place.
                Some(Level::Suspect) => continue,
                Some(level) => level,
                None if misplaced.is_some() => Level::Error,
                None => {
                    let is_plain_c = program.facts.managed.is_some() && call.target != Target::Indirect;
                    self.unknown_leaves.extend((!is_plain_c).then_some(call.target));
                    continue;
                }
            };
            let hint = misplaced.map(|&address| program.image.symbols.describe(address));
            if self.is_new(level, Kind::MissingMap, id, None) {
                let (place, callee) = (self.place(id), program.name(call.target));
                let message = format!(
                    "there is no record for {place}, where a call of {callee} can reach the collector"
                );
                let help = match hint {
                    Some(misplaced) => {
                        format!("move the record for {misplaced} to the return address, {place}")
                    }
                    None => format!("emit a record for {place}"),
                };
                self.report(Fault::new(level, Kind::MissingMap, id, message, help));
            }
        }
    }

    pub(super) fn frames(&mut self) {
        let graph = self.evidence.graph();
        for size in &graph.wrong_sizes {
            let level = self.moves_objects(size.call);
            if self.is_new(level, Kind::BadFrame, size.call, None) {
                let (place, stated, actual) = (self.place(size.call), size.stated, size.actual);
                let message = format!(
                    "the map for {place} puts the caller's sp {stated} bytes up, but the code puts it {actual} bytes up"
                );
                let help = "describe the frame as it is at the call, pushed arguments included".to_owned();
                self.report(Fault::new(level, Kind::BadFrame, size.call, message, help));
            }
        }
        graph.keepings.iter().for_each(|keeping| self.check_keeping(keeping));
        if !self.evidence.program.image.interruptible.is_empty() {
            graph.ids().for_each(|id| self.check_below_stack(id));
        }
    }

    fn check_below_stack(&mut self, id: NodeId) {
        let (graph, uses) = (self.evidence.graph(), self.evidence.uses[id as usize]);
        let Node::Overwritten { call, storage } = *graph.node(id) else { return };
        let storage = graph.storage(storage);
        let is_used = uses.intersects(Uses::NEEDS_ADDRESS | Uses::TESTED | Uses::ARITHMETIC);
        if !is_used || !self.is_new(Level::Error, Kind::BelowStack, call, Some(storage)) {
            return;
        }
        let (name, place) = (self.name(call, storage), self.place(call));
        let message = format!(
            "{name} lies below sp at {place}, where an interrupt overwrites it, and is used afterwards"
        );
        let help = "lower sp before the store, and raise it only after the last load".to_owned();
        let mut fault = Fault::new(Level::Error, Kind::BelowStack, call, message, help)
            .at(storage, "a value in use".to_owned());
        fault.used = self.evidence.use_of(id).map(|(address, _)| (address, "the value is used here"));
        self.report(fault);
    }

    fn check_keeping(&mut self, keeping: &Keeping) {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let level = self.moves_objects(keeping.call);
        let is_stated = |reg| saved_registers(graph.calls[keeping.call as usize].record).contains(reg);
        let is_needed =
            |reg| self.evidence.summaries.of(self.evidence.function).holds_callers_roots.contains(reg);
        // Code may send a return elsewhere, and may keep a value in a form that is not followed.
        let may_be_right = |origin: NodeId| match (*graph.node(origin), keeping.register) {
            (Node::Opaque | Node::Exposed(_), _) => true,
            (Node::ReturnAddress | Node::Load | Node::Computed(_), None) => true,
            (Node::Constant(address), None) => program.is_static(address),
            (node, register) => register.is_some_and(|reg| node == Node::Argument(Position::Register(reg))),
        };
        if keeping.register.is_some_and(|reg| !is_stated(reg) && !is_needed(reg))
            || graph
                .origins(keeping.node, Node::tracked_sources)
                .is_none_or(|all| all.into_iter().all(may_be_right))
            || !self.is_new(level, Kind::BadFrame, keeping.call, Some(keeping.storage))
        {
            return;
        }
        let (name, place) = (self.name(keeping.call, keeping.storage), self.place(keeping.call));
        let (message, help) = match keeping
            .register
            .map(|reg| (program.abi.name(reg), keeping.storage == Storage::Register(reg)))
        {
            None => (
                format!("the map for {place} looks for the return address in {name}, which does not hold it"),
                "give the location in which the frame keeps its return address".to_owned(),
            ),
            Some((reg, true)) => (
                format!(
                    "a caller needs {reg}, which has changed by {place}, and the map there does not say where it is saved"
                ),
                format!("give the location of the caller's {reg} in the map for {place}"),
            ),
            Some((reg, false)) => (
                format!("the map for {place} looks for the caller's {reg} in {name}, which does not hold it"),
                format!("give the location in which the frame saves {reg}"),
            ),
        };
        self.report(
            Fault::new(level, Kind::BadFrame, keeping.call, message, help)
                .at(keeping.register.map_or(keeping.storage, Storage::Register), "something else".to_owned()),
        );
    }
}
