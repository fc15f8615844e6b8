//! Takes one write barrier or card mark out of the code.
//!
//! Whether that does harm is told by a model much simpler than the check's: nothing moves, all of
//! memory is compared at each collection, and every word that points to an object counts as a field.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use jitrig_check::roots::{Gc, RunPolicy};
use jitrig_model::barrier::{BarrierRules, Cards};
use jitrig_model::error::{Context, Result};
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_targets::{assemble, decode_alone};
use jitrig_vm::machine::{AccessKind, Event};
use jitrig_vm::{Barrier, Cell, Form, Guest, Object, Storage, show};

use super::{Fault, Mutant, Verdict};
use crate::case::Prepared;
use crate::tools::replay::{Replay, SLICE};

/// The most words to compare in one run.
const MAX_COST: u64 = 20_000_000;

/// A call of a barrier, or a store to the card table.
pub(super) struct Site {
    address: u64,
    /// Whether it was ever alone in covering a store.
    pub is_needed: bool,
}

/// What one execution of a site covers. Objects go by their ids.
enum Cover {
    Slots(Range<u64>, Option<u32>),
    Shade(u32),
}

#[derive(Default)]
struct Survey {
    rules: BarrierRules,
    /// The object that each cell held at the last collection, and the newest object then.
    held: BTreeMap<Cell, u32>,
    newest: u32,
    covers: Vec<(u64, Cover)>,
    sites: BTreeSet<u64>,
    needed: BTreeSet<u64>,
    cost: u64,
}

fn bytes_of(object: &Object) -> Range<u64> {
    object.address..object.address + u64::from(object.size)
}

/// The cells among `bytes` that point to an object, and its id.
fn pointers<'g>(guest: &'g Guest, bytes: Range<u64>) -> impl Iterator<Item = (Cell, u32)> + 'g {
    let narrow = guest.heap.tagging.compression.map(|_| Form::Narrow);
    let cells = (bytes.start.next_multiple_of(4)..bytes.end).step_by(4).flat_map(move |address| {
        [Form::Word].into_iter().chain(narrow).map(move |form| Cell { at: Storage::memory(address), form })
    });
    cells.filter_map(|cell| Some((cell, guest.heap.object(guest.load(cell)?)?.id)))
}

impl Survey {
    fn note_call(&mut self, guest: &Guest, site: u64, barrier: Barrier) {
        let id = |word: u64| guest.heap.object(word).map_or(0, |object| object.id);
        let covers = match barrier {
            Barrier::RememberObject { object, value } => {
                vec![Cover::Slots(guest.heap.object(object).map_or(0..0, bytes_of), value.map(id))]
            }
            Barrier::RememberSlots { slots, value } => vec![Cover::Slots(slots, value.map(id))],
            Barrier::Shade(value) => vec![Cover::Shade(id(value))],
            Barrier::ShadeSlots(slots) => {
                let len =
                    guest.machine.memory().bytes_up_to(slots.start, slots.end - slots.start).len() as u64;
                pointers(guest, slots.start..slots.start + len).map(|(_, id)| Cover::Shade(id)).collect()
            }
        };
        self.sites.insert(site);
        self.covers.extend(covers.into_iter().map(|cover| (site, cover)));
    }

    fn note_mark(&mut self, guest: &Guest, site: u64, marks: Range<u64>, cards: Cards) {
        let marked = |card: u64| (card - Cards::table(guest.image.isa)) << cards.shift;
        let slots = marked(marks.start)..marked(marks.end);
        let starting =
            guest.heap.objects_in(&slots).filter(|object| cards.imprecise && slots.contains(&object.address));
        self.covers.extend(starting.map(|object| (site, Cover::Slots(bytes_of(object), None))));
        self.covers.push((site, Cover::Slots(slots, None)));
        self.sites.insert(site);
    }

    fn collect(&mut self, guest: &Guest) {
        let data =
            guest.image.segments.iter().filter(|segment| segment.access.write).map(|segment| segment.range());
        let all = Vec::from_iter(guest.heap.objects.iter().map(bytes_of).chain(data));
        self.cost += all.iter().map(|bytes| 1 + (bytes.end - bytes.start) / 4).sum::<u64>();
        let now = BTreeMap::from_iter(all.into_iter().flat_map(|bytes| pointers(guest, bytes)));
        let covers = std::mem::take(&mut self.covers);
        let mut need = |is_enough: &dyn Fn(&Cover) -> bool| {
            self.cost += covers.len() as u64;
            let sites = BTreeSet::from_iter(
                covers.iter().filter(|(_, cover)| is_enough(cover)).map(|(site, _)| *site),
            );
            self.needed.extend(sites.first().filter(|_| sites.len() == 1));
        };
        for (cell, &id) in now.iter().filter(|&(cell, id)| self.held.get(cell) != Some(id)) {
            if self.rules.remember
                && guest.heap.object(cell.at.0).is_some_and(|holder| holder.id <= self.newest)
            {
                need(
                    &|cover| matches!(cover, Cover::Slots(slots, value) if slots.contains(&cell.at.0) && value.is_none_or(|value| value == id)),
                );
            }
        }
        for (_, &id) in self.held.iter().filter(|&(cell, id)| self.rules.shade && now.get(cell) != Some(id)) {
            need(&|cover| matches!(cover, Cover::Shade(shaded) if *shaded == id));
        }
        (self.held, self.newest) = (now, guest.heap.allocations());
    }
}

/// The sites that the run executes. `None` if it is too long.
pub(super) fn sites(case: &Prepared) -> Result<Option<Vec<Site>>> {
    let rules = (case.new_runtime)().barrier_rules();
    if !rules.are_on() {
        return Ok(Some(Vec::new()));
    }
    let survey = Rc::new(RefCell::new(Survey { rules, ..Survey::default() }));
    let shared = survey.clone();
    let observer = Rc::new(move |guest: &mut Guest| {
        if !guest.is_past_call() {
            shared.borrow_mut().collect(guest);
        }
    });
    let policy = RunPolicy::new(Gc::Off, case.limits);
    let mut replay = Replay::new(case, &case.image, &policy, Some(observer))?;
    replay.guest.machine.log_accesses();
    while replay.is_running() && survey.borrow().cost <= MAX_COST {
        let event = replay.run_for(SLICE);
        let guest = &mut replay.guest;
        for store in
            guest.machine.take_accesses().into_iter().filter(|access| access.kind == AccessKind::Write)
        {
            if let Some(cards) = rules.cards.filter(|_| guest.machine.memory().is_card(store.address)) {
                survey.borrow_mut().note_mark(
                    guest,
                    store.pc,
                    store.address..store.address + store.size,
                    cards,
                );
            }
        }
        guest.barrier_log = Some(Vec::new());
        replay.serve(event.unwrap_or(Event::Paused));
        let guest = &mut replay.guest;
        for barrier in guest.barrier_log.take().unwrap_or_default() {
            if let Some(call) = show::instruction_ending_at(guest, guest.last_import.1) {
                survey.borrow_mut().note_call(guest, call, barrier);
            }
        }
    }
    replay.check_clock()?;
    let survey = survey.borrow();
    let site = |&address: &u64| Site { address, is_needed: survey.needed.contains(&address) };
    Ok((survey.cost <= MAX_COST).then(|| survey.sites.iter().map(site).collect()))
}

impl Site {
    /// Checks `case` with a nop in the site's place.
    pub fn check_without(&self, case: &mut Prepared) -> Result<Outcome> {
        let original = case.image.clone();
        let nops = self.nops(&original).at("a barrier cannot be taken out")?;
        case.image.write(self.address, &nops)?;
        let outcome = case.check();
        case.image = original;
        outcome
    }

    fn nops(&self, image: &Image) -> Result<Vec<u8>> {
        let at = image.symbols.code_at(self.address);
        let own = decode_alone(image.isa, image.bytes_from(self.address).unwrap_or_default(), at);
        let len = own.map_or(0, |own| own.len);
        // An `it` block counts instructions, so Thumb needs one nop of the same size.
        let text = match (at.is_thumb(), len) {
            (true, 4) => ".thumb\nnop.w",
            (true, _) => ".thumb\nnop",
            (false, _) => "nop",
        };
        let nop = assemble(image.isa, text, self.address, &mut |_| None).at("nop")?.bytes;
        Ok(nop.repeat(len / nop.len()))
    }

    pub fn reported(&self, image: &Image, verdict: Verdict) -> Mutant {
        Mutant {
            fault: Fault::DropWriteBarrier,
            place: show::code_place(image, self.address),
            change: "drop the write barrier".into(),
            verdict,
            verify: None,
        }
    }
}
