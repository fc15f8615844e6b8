//! The words that could be to blame at one visit, and the experiment that tells which are.

use std::ops::Range;

use jitrig_model::error::Error;
use jitrig_model::finding::Slot;
use jitrig_model::reference::Compression;
use jitrig_model::stack_map::{Derived, Location, StackMap};
use jitrig_vm::runtime::{Field, Runtime};
use jitrig_vm::{Cell, Form, Frame, Guest, Halt, Storage, show};

use crate::roots::policy::Experiment;
use crate::roots::stores::field_name;
use crate::roots::visit::Visit;

/// A word that points into an object and would not follow it.
#[derive(Clone, Debug)]
pub(crate) struct Suspect {
    pub place: Cell,
    /// The return address of the frame that it belongs to.
    pub pc: u64,
    pub holder: Holder,
    pub word: u64,
    /// The id of the object that it should follow, or 0 for none.
    pub object: u32,
    pub interior: bool,
    /// Its entry in the policy's exemptions, should it turn out to be an integer.
    pub exemption: Option<(u64, Location)>,
    /// For a word of a frame at a visit that came as a call returned: the call's record, and sp.
    pub past_call: Option<(u64, u64)>,
    /// The frame at that visit. Filled in only for the first suspect that an experiment leaves stale.
    pub frame_slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub(crate) enum Holder {
    /// A register or slot that no map lists.
    Omitted(Location),
    /// One that holds an address in a form that does not look like one.
    Disguised(Location),
    /// A derived pointer whose base is another object, or none.
    Derived { pointer: Location, base: Location, base_object: Option<u32> },
    /// A word that an interrupt overwrites.
    BelowStack(Location),
    /// A global or a raw word of an object, by name.
    Untraced(String),
}

impl Suspect {
    /// Why no map is to blame for it, if it is in a frame that no walk could reach.
    pub fn out_of_sight(&self, guest: &Guest) -> Option<Error> {
        let Holder::Untraced(name) = &self.holder else { return None };
        guest.is_on_suspended_stack(self.place.at.0).then(|| {
            Error::new(format_args!(
                "not checkable: {name} holds a reference on a second stack that is suspended, and such frames are not walked"
            ))
        })
    }
}

/// The frame that owns `place`, and its name for it. A saved register belongs to the frame that
/// last had it: the outermost one that will get it back, as inner ones only pass it on.
fn owner(guest: &Guest, frames: &[Frame], place: Storage) -> Option<(usize, Location)> {
    let holds = |frame: &Frame| frame.places.iter().position(|&held| held == place);
    let callee_saved = guest.image.convention.callee_saved;
    if let Some(reg) = place.register().filter(|&reg| !callee_saved.contains(reg)) {
        return (!frames.is_empty()).then_some((0, Location::Register(reg)));
    }
    let around = frames.partition_point(|frame| frame.bottom(guest) <= place.0).checked_sub(1);
    let first = around.map_or(0, |index| index + 1);
    let keepers = frames[first..].iter().take_while(|frame| holds(frame).is_some()).count();
    match keepers.checked_sub(1).map(|last| first + last) {
        Some(index) => Some((index, Location::Register(jitrig_targets::Reg(holds(&frames[index])? as u8)))),
        None => Some((around?, frames[around?].slot(guest, place)?)),
    }
}

impl Visit<'_, '_> {
    pub(crate) fn is_exempt(&self, place: Storage) -> bool {
        self.exemption(place).is_some_and(|key| self.policy.exempt.contains(&key))
    }

    /// A name for `place` that holds from visit to visit: the frame around it and its spot there.
    pub(in crate::roots) fn exemption(&self, place: Storage) -> Option<(u64, Location)> {
        let walked = &self.checker.walked;
        let frame = walked.get(walked.partition_point(|frame| frame.sp <= place.0).saturating_sub(1))?;
        let slot = Location::Memory {
            base: self.guest.image.convention.sp,
            offset: place.0.wrapping_sub(frame.sp) as i32,
        };
        Some((frame.pc, place.register().map_or(slot, Location::Register)))
    }

    pub(crate) fn experiment(&mut self, runtime: &dyn Runtime, experiment: &Experiment) -> Result<(), Halt> {
        if let Experiment::OverwriteBelowStack(only) = experiment {
            return self.overwrite_below_stack(only.as_deref());
        }
        let frames = self.guest.frames()?;
        self.checker.experiment_pc = frames.first().map_or(0, |frame| frame.pc);
        let mut suspects = match experiment {
            Experiment::CorruptPlainWord(_) => self.plain_words(&frames),
            Experiment::LeaveStale { moves: false, .. } => {
                let poisonable = |suspect: &Suspect| {
                    matches!(suspect.holder, Holder::Omitted(_)) && !self.is_exempt(suspect.place.at)
                };
                self.frame_suspects(&frames).into_iter().filter(poisonable).collect()
            }
            _ => self.all_suspects(runtime, &frames),
        };
        let left_stale: Vec<usize> = match experiment {
            Experiment::LeaveStale { only, .. } => {
                only.clone().unwrap_or_else(|| (0..suspects.len()).collect())
            }
            Experiment::CorruptPlainWord(one) => one.iter().copied().collect(),
            Experiment::TryOtherBase(_) | Experiment::OverwriteBelowStack(_) => Vec::new(),
        };
        if let Some(suspect) = left_stale.first().and_then(|&index| suspects.get_mut(index)) {
            suspect.frame_slots = self.frame_slots(
                &frames,
                owner(self.guest, &frames, suspect.place.at).map_or(0, |(position, _)| position),
            );
        }
        let mut left: Vec<(Cell, u64)> =
            left_stale.iter().filter_map(|&index| suspects.get(index)).map(|s| (s.place, s.word)).collect();
        left.sort_unstable();
        let mut kept_valid: Vec<Cell> =
            suspects.iter().map(|suspect| suspect.place).chain(self.results()).collect();
        kept_valid.retain(|place| left.binary_search_by_key(place, |(place, _)| *place).is_err());
        kept_valid.sort_unstable();
        if let Experiment::TryOtherBase(choice) = experiment {
            suspects = self.try_other_base(&frames, *choice).into_iter().collect();
        }
        self.checker.suspects = suspects;

        if let Experiment::CorruptPlainWord(_) | Experiment::LeaveStale { moves: false, .. } = experiment {
            left.into_iter()
                .for_each(|(place, word)| self.guest.store(place, self.guest.heap.poisoned(word)));
            return Ok(());
        }
        // Objects that only stale words reach are kept too, so that every trial has the same layout.
        let held = self.guest.handles.len();
        let tagging = &self.guest.heap.tagging;
        self.guest.handles.extend(left.iter().filter_map(|&(_, word)| {
            Some(tagging.tagged(self.guest.heap.object(word)?.address + tagging.header))
        }));
        let moved = self.move_objects(runtime, &kept_valid);
        self.guest.handles.truncate(held);
        moved
    }

    /// Frees garbage with every suspect kept valid, which changes as little as a move can.
    pub(crate) fn reclaim(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        let suspects = self.all_suspects(runtime, &self.guest.frames()?);
        let mut kept_valid =
            Vec::from_iter(suspects.iter().map(|suspect| suspect.place).chain(self.results()));
        kept_valid.sort_unstable();
        self.move_objects(runtime, &kept_valid)
    }

    fn all_suspects(&mut self, runtime: &dyn Runtime, frames: &[Frame]) -> Vec<Suspect> {
        // A bad field is for the move itself to report.
        let _ = self.mark(runtime, &self.results());
        [self.frame_suspects(frames), self.untraced_suspects(runtime)].concat()
    }

    pub(in crate::roots) fn suspect(
        &self,
        place: impl Into<Cell>,
        pc: u64,
        holder: Holder,
    ) -> Option<Suspect> {
        let place = place.into();
        let word = self.guest.load(place)?;
        let (object, offset) =
            self.guest.heap.object_and_offset(word).map_or((0, 0), |(object, offset)| (object.id, offset));
        let exemption = self.exemption(place.at);
        let is_past_call = self.guest.is_past_call() && matches!(holder, Holder::Omitted(_));
        let past_call =
            self.checker.walked.first().filter(|_| is_past_call).map(|frame| (frame.pc, frame.sp));
        Some(Suspect {
            place,
            pc,
            holder,
            word,
            object,
            interior: offset != 0,
            exemption,
            past_call,
            frame_slots: Vec::new(),
        })
    }

    fn records_of<'f>(&self, frames: &'f [Frame]) -> impl Iterator<Item = (&'f Frame, &StackMap)> {
        frames
            .iter()
            .filter_map(|frame| Some((frame, &self.guest.image.safepoints[self.guest.records.at(frame.pc)?])))
    }

    fn object_in(&self, frame: &Frame, location: Location) -> Option<u32> {
        Some(self.guest.heap.object(self.guest.read(frame.place(self.guest, location))?)?.id)
    }

    fn derived_suspect(&self, frame: &Frame, pair: &Derived) -> Option<Suspect> {
        let [pointer, base] =
            [pair.pointer, pair.base].map(|location| frame.normalised(self.guest, location));
        let holder = Holder::Derived { pointer, base, base_object: self.object_in(frame, pair.base) };
        self.suspect(frame.place(self.guest, pair.pointer), frame.pc, holder)
    }

    /// Pairs a derived pointer with another root of its frame, null ones too, for this visit.
    fn try_other_base(&mut self, frames: &[Frame], choice: usize) -> Option<Suspect> {
        let visit = &*self;
        let pairs = visit
            .records_of(frames)
            .flat_map(|(frame, record)| record.derived.iter().map(move |pair| (frame, record, pair)));
        let (frame, pair, root, object) = pairs
            .flat_map(|(frame, record, pair)| record.roots.iter().map(move |&root| (frame, pair, root)))
            .map(|(frame, pair, root)| (frame, pair, root, visit.object_in(frame, root)))
            .filter(|&(frame, pair, _, object)| visit.object_in(frame, pair.base) != object)
            .nth(choice)?;
        let object = object.unwrap_or(0);
        let (suspect, base) =
            (Suspect { object, ..self.derived_suspect(frame, pair)? }, frame.place(self.guest, root));
        self.checker.listed.iter_mut().find(|entry| entry.place == suspect.place.at)?.base = Some(base);
        Some(suspect)
    }

    /// The unlisted registers and stack words, other than those that point into objects.
    fn plain_words(&self, frames: &[Frame]) -> Vec<Suspect> {
        let (abi, sp) = (self.guest.image.isa.abi(), self.guest.image.convention.sp);
        let registers = abi.registers().minus(self.guest.results | sp).iter().map(Storage::of_register);
        let mut stacks = Vec::new();
        self.checker.for_each_stack(self.guest.stack_base(), |frames| stacks.push(frames));
        let stack = stacks.into_iter().flat_map(|frames| frames.step_by(abi.word as usize)).map(Storage);
        let plain = |place: &Storage| {
            !self.is_listed(*place)
                && self.guest.read(*place).is_some_and(|word| self.guest.heap.target(word).is_none())
        };
        let suspect = |place: Storage| {
            let (index, location) = owner(self.guest, frames, place)?;
            self.suspect(place, frames[index].pc, Holder::Disguised(location))
        };
        registers.chain(stack.take(1 << 14)).filter(plain).filter_map(suspect).collect()
    }

    fn frame_suspects(&self, frames: &[Frame]) -> Vec<Suspect> {
        let mut omitted = Vec::new();
        self.omitted(self.guest.stack_base(), &mut omitted);
        let omitted = omitted.into_iter().filter_map(|(place, _)| {
            let (index, location) = owner(self.guest, frames, place.at)?;
            self.suspect(place, frames[index].pc, Holder::Omitted(location))
        });
        let pairs = self
            .records_of(frames)
            .flat_map(|(frame, record)| record.derived.iter().map(move |pair| (frame, pair)));
        let in_other_object = pairs.filter_map(|(frame, pair)| {
            self.object_in(frame, pair.pointer)
                .filter(|&inside| Some(inside) != self.object_in(frame, pair.base))?;
            self.derived_suspect(frame, pair)
        });
        omitted.chain(in_other_object).collect()
    }

    /// Words of writable data and of live objects that point into the heap and are not traced.
    fn untraced_suspects(&self, runtime: &dyn Runtime) -> Vec<Suspect> {
        let (memory, width) = (self.guest.machine.memory(), self.guest.image.isa.word());
        let pc = self.guest.innermost();
        let heap = &self.guest.heap;
        let narrow_step = heap.tagging.compression.map(|_| Compression::BYTES);
        // Each cell that points into an object, given how its kind is aligned.
        let cells = |bytes: Range<u64>, alignment: u64| {
            let at = move |form: Form, step: u64| {
                let size = Cell { at: Storage(0), form }.size(width);
                let starts = bytes.start.next_multiple_of(step)..(bytes.end + 1).saturating_sub(size);
                starts.step_by(step as usize).map(move |address| Cell { at: Storage::memory(address), form })
            };
            let narrow = narrow_step.map(|step| at(Form::Narrow, step.min(alignment)));
            let all = at(Form::Word, alignment).chain(narrow.into_iter().flatten());
            all.filter(|&cell| self.guest.load(cell).is_some_and(|word| heap.target(word).is_some()))
        };
        let mut traced = Vec::new();
        runtime.global_roots(memory, &mut traced);
        let mut found: Vec<(Cell, String)> = Vec::new();
        for segment in self.guest.image.segments.iter().filter(|segment| segment.access.write) {
            // An address inside an instruction need not be aligned.
            let globals = cells(segment.range(), if segment.access.execute { 1 } else { width });
            found.extend(globals.map(|cell| (cell, show::data_place(&self.guest.image, cell.at.0))));
        }
        let mut fields = Vec::new();
        for (_, object) in
            heap.objects.iter().enumerate().filter(|(index, _)| self.checker.collector.is_live(*index))
        {
            runtime.fields(memory, object, object.offsets(), &mut fields);
            let mut offsets: Vec<u64> = fields.drain(..).map(Field::offset).collect();
            offsets.sort_unstable();
            let raw = cells(object.address..object.address + u64::from(object.size), width)
                .filter(|cell| offsets.binary_search(&(cell.at.0 - object.address)).is_err());
            found.extend(raw.map(|cell| (cell, field_name(object, cell.at.0 - object.address))));
        }
        traced.sort_unstable();
        found.retain(|(cell, _)| traced.binary_search(&cell.at.0).is_err() && !self.is_listed(cell.at));
        found.into_iter().filter_map(|(cell, name)| self.suspect(cell, pc, Holder::Untraced(name))).collect()
    }
}
