//! Makes a finding of a fault: its place, the code around it, and the frame.

use jitrig_model::facts::Level;
use jitrig_model::finding::{Finding, Kind, Slot, SlotState};
use jitrig_model::show;

use super::Judge;
use crate::values::graph::{CallId, Node, Storage};

/// The most locations that a note or a picture names.
const MAX_SHOWN: usize = 24;

pub(super) struct Fault {
    pub level: Level,
    kind: Kind,
    call: CallId,
    message: String,
    help: String,
    /// The location at fault, and what it holds.
    storage: Option<(Storage, String)>,
    /// Instructions, each with its note.
    pub origin: Option<(u64, &'static str)>,
    pub used: Option<(u64, &'static str)>,
}

impl Fault {
    pub fn new(level: Level, kind: Kind, call: CallId, message: String, help: String) -> Fault {
        Fault { level, kind, call, message, help, storage: None, origin: None, used: None }
    }

    pub fn at(self, storage: Storage, holds: String) -> Fault {
        Fault { storage: Some((storage, holds)), ..self }
    }
}

impl Judge<'_, '_> {
    pub(super) fn function_name(&self) -> &str {
        &self.evidence.program.functions[self.evidence.function].name
    }

    fn return_address(&self, call: CallId) -> u64 {
        let call = &self.evidence.graph().calls[call as usize];
        call.return_address.unwrap_or(call.address)
    }

    pub(super) fn place(&self, call: CallId) -> String {
        let address = self.return_address(call);
        show::return_place(self.evidence.program.image, address)
            .map_or(format!("{address:#x}"), |place| place.to_string())
    }

    /// As a run names it: by sp, if the distance is fixed.
    pub(super) fn name(&self, call: CallId, storage: Storage) -> String {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let call = &graph.calls[call as usize];
        let as_listed = || {
            graph
                .listings_of(call)
                .iter()
                .find(|listing| listing.storage == storage)
                .map(|listing| listing.location)
        };
        match call.location_of(storage, program.sp()).or_else(as_listed) {
            Some(location) => show::location(program.image, location),
            None => "a slot of the realigned frame".to_owned(),
        }
    }

    pub(super) fn describe(&self, fault: Fault) -> Finding {
        let (image, graph) = (self.evidence.program.image, self.evidence.graph());
        let call = &graph.calls[fault.call as usize];
        let at_fault = fault.storage.as_ref().map(|(storage, _)| *storage);
        let listings = graph.listings_of(call);
        let mut names = Vec::from_iter(
            listings.iter().take(MAX_SHOWN).map(|listing| self.name(fault.call, listing.storage)),
        );
        names.extend((listings.len() > MAX_SHOWN).then(|| "more".to_owned()));
        let note = match (call.record, names.is_empty()) {
            (None, _) => "there is no record here".to_owned(),
            (_, true) => "the map here lists nothing".to_owned(),
            (_, false) => format!("the map here lists {}", names.join(", ")),
        };
        let elsewhere = |mark: &(u64, &str)| mark.0 != call.address;
        let marks =
            [fault.origin.filter(elsewhere), Some((call.address, &note)), fault.used.filter(elsewhere)];

        let others = listings.iter().take(MAX_SHOWN).filter(|listing| Some(listing.storage) != at_fault);
        let others = others.map(|listing| {
            let holds = match graph.node(listing.after) {
                Node::Listed { is_derived: true, .. } => "a derived pointer",
                _ => "a root",
            };
            (listing.storage, holds.to_owned(), SlotState::Listed)
        });
        let state = if fault.kind == Kind::MissingRoot { SlotState::Unlisted } else { SlotState::Listed };
        let mut frame =
            Vec::from_iter(others.chain(fault.storage.map(|(storage, holds)| (storage, holds, state))));
        frame.sort_by_key(|&(storage, ..)| storage);
        let slot = |(storage, holds, state)| Slot { location: self.name(fault.call, storage), holds, state };

        Finding::new(fault.kind, fault.message)
            .at(show::return_place(image, self.return_address(fault.call)))
            .with_location(at_fault.map(|storage| self.name(fault.call, storage)))
            .with_used_at(fault.used.and_then(|(address, _)| show::code_place(image, address)))
            .with_listing(show::listing(
                image,
                &|at, _| image.bytes_from(at).unwrap_or_default(),
                &Vec::from_iter(marks.into_iter().flatten()),
            ))
            .with_frame(frame.into_iter().map(slot).collect())
            .with_help(fault.help)
    }
}
