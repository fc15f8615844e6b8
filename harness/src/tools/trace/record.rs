//! Repeats a run, and single-steps the parts that are to be shown.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::error::Result;
use jitrig_model::finding::Finding;
use jitrig_model::image::Image;
use jitrig_model::number::little_endian;
use jitrig_model::stack_map::{Location, StackMap, interrupt_at, interrupted};
use jitrig_model::text::count;
use jitrig_targets::{CodeAddress, Instruction, RegSet};
use jitrig_vm::machine::{AccessKind, Event, Registers, read_word};
use jitrig_vm::{Cell, Form, Guest, Storage, show};

use crate::tools::replay::{Course, Followed, Replay, SLICE, write_text};

/// How much of the stack is compared before and after a call to the host.
const WATCHED_STACK_BYTES: u64 = 16 << 10;
/// Frames at the faulty record in which the faulty value is looked for.
const MAX_CANDIDATES: usize = 32;
const MAX_NAMED: usize = 8;

/// A word that an instruction or the host wrote or read.
#[derive(Clone)]
pub(super) struct Word {
    pub place: Storage,
    pub value: u64,
}

/// Stands for an import's name at a visit that is made as a call returns or a patch area ends.
pub(super) const PASSED_RECORD: &str = "record check";

/// One instruction, or one call to the host.
pub(super) struct Moment {
    /// For a call to the host or an interrupt, the address of its record.
    pub pc: u64,
    pub action: Action,
    pub before: Registers,
    pub loads: Vec<Word>,
    pub writes: Vec<Word>,
    /// Each write as a name and a value, in words that hold at that moment.
    pub changes: Vec<(String, String)>,
    pub events: Vec<String>,
    /// Whether instructions that were not recorded come before it.
    pub follows_gap: bool,
}

pub(super) enum Action {
    Instruction(Option<Box<Instruction>>),
    Import {
        name: String,
        /// The number of the visit, if it made one, and whether that moved every object.
        visit: Option<(u64, bool)>,
    },
}

/// A word at the faulty visit that the finding's location may mean.
#[derive(Clone)]
pub(super) struct Candidate {
    pub word: Word,
    pub holds: String,
    pub object: Option<u32>,
}

pub(super) struct Recording {
    pub moments: Vec<Moment>,
    pub candidates: Vec<Candidate>,
    /// As it was at the end.
    pub image: Image,
}

/// What the observer has seen.
#[derive(Default)]
struct Seen {
    is_stepping: bool,
    map: Option<String>,
    candidates: Vec<Candidate>,
}

/// Steps through `window` work before the fault, and as much on each side of the faulty visit.
pub(super) fn record(followed: &Followed, course: &Course, window: u64) -> Result<Recording> {
    let seen = Rc::new(RefCell::new(Seen::default()));
    let observer = {
        let (seen, finding) = (seen.clone(), followed.finding.clone());
        Rc::new(move |guest: &mut Guest| seen.borrow_mut().visit(guest, finding.as_ref()))
    };
    let mut replay = followed.replay(Some(observer))?;
    let around_visit = course.visit.map(|work| work.saturating_sub(window)..work + window);
    let stretches = around_visit.into_iter().chain(Some(course.end.saturating_sub(window)..u64::MAX));
    let mut moments = Vec::new();
    let mut is_at_fault = false;
    for Range { start, end } in stretches {
        let (first, mut follows_gap) = (moments.len(), false);
        seen.borrow_mut().is_stepping = false;
        while replay.is_running() && !is_at_fault && replay.work() < start {
            replay.advance((start - replay.work()).min(SLICE));
            replay.guest.machine.take_accesses();
            follows_gap = true;
        }
        seen.borrow_mut().is_stepping = true;
        replay.guest.machine.log_accesses();
        replay.guest.machine.take_code_writes();
        while replay.is_running() && !is_at_fault && replay.work() < end {
            let is_last = course.silent_use.is_some_and(|used| used.is_next(&replay));
            is_at_fault = step(&mut replay, &seen, &mut moments, is_last) != Event::Interrupt && is_last;
        }
        if let Some(moment) = moments.get_mut(first) {
            moment.follows_gap = follows_gap;
        }
    }
    replay.check_clock()?;
    Ok(Recording { moments, candidates: seen.take().candidates, image: replay.guest.image.into_owned() })
}

fn step(replay: &mut Replay, seen: &RefCell<Seen>, moments: &mut Vec<Moment>, is_last: bool) -> Event {
    replay.land();
    let machine = &replay.guest.machine;
    let instruction = machine.instruction_at(machine.pc());
    let mut moment = Moment::new(replay, Action::Instruction(instruction.map(Box::new)));
    let (stale, written) = (replay.stale(), replay.guest.machine.take_code_writes());
    let is_news =
        |range: &Range<u64>| !stale.iter().any(|own| own.start <= range.start && range.end <= own.end);
    for range in written.into_iter().filter(is_news).take(MAX_NAMED) {
        moment.note_patch(&replay.guest, "first sees the patch", range);
    }
    stale.iter().for_each(|range| moment.note_patch(&replay.guest, "finds the stale", range.clone()));
    let event = replay.step();
    if !stale.is_empty() {
        replay.guest.machine.take_code_writes();
    }
    moment.note_accesses(&mut replay.guest);
    moment.note_registers(&replay.guest, |_| true);
    if let Some(trap) = replay.guest.trap_for(event) {
        let name = replay.guest.image.symbols.describe(trap.address());
        moment.events.push(format!("faults, and calls `{name}` instead"));
    }
    let never_ran = matches!(event, Event::BudgetSpent | Event::Interrupt | Event::PassedRecord { .. })
        && replay.address() == moment.pc;
    if !never_ran {
        moments.push(moment);
    }
    match event {
        _ if is_last && event != Event::Interrupt => {}
        Event::Import(_) | Event::PassedRecord { .. } | Event::Interrupt => {
            moments.extend(serve(replay, seen, event))
        }
        _ => replay.serve(event),
    }
    event
}

fn serve(replay: &mut Replay, seen: &RefCell<Seen>, event: Event) -> Option<Moment> {
    let guest = &replay.guest;
    let abi = guest.image.isa.abi();
    let mut moment = Moment::new(replay, Action::Instruction(None));
    let name = match event {
        Event::Import(import) => {
            moment.pc = guest.machine.return_address().map_or(0, CodeAddress::address);
            guest.image.imports.get(import).cloned()
        }
        Event::Interrupt => {
            moment.pc = interrupt_at(moment.pc);
            Some("interrupt".into())
        }
        _ => Some(PASSED_RECORD.into()),
    };
    let (visits, moves, objects) = (guest.visits(), guest.moves(), guest.heap.allocations());
    let sp = guest.machine.reg(guest.image.convention.sp);
    let stack = guest.machine.memory().bytes_up_to(sp, WATCHED_STACK_BYTES).to_vec();

    replay.serve(event);

    let guest = &mut replay.guest;
    let visit = (guest.visits() > visits).then(|| (guest.visits(), guest.moves() > moves));
    let (heap, allocated) = (&guest.heap, guest.heap.allocations().wrapping_sub(objects));
    // The junk in the registers that a call clobbers is of no interest.
    moment.note_registers(guest, |Word { place, value }| {
        let is_kept = |reg| guest.image.convention.callee_saved.contains(reg);
        heap.is_heap_like(*value) || place.register().is_some_and(is_kept)
    });
    let live = guest.machine.reg(guest.image.convention.sp);
    for (address, old) in (sp..).step_by(abi.word as usize).zip(stack.chunks_exact(abi.word as usize)) {
        let value = guest.machine.memory().word(address);
        if let Some(value) = value.filter(|&value| address >= live && value != read_word(old)) {
            moment.note_write(guest, Word { place: Storage::memory(address), value }, true);
        }
    }
    if let Some((number, moved)) = visit {
        let map = seen.borrow_mut().map.take().unwrap_or_default();
        moment.events.push(format!("visit {number}: {map}"));
        moment.events.extend(moved.then(|| "every object moves".to_owned()));
    }
    match allocated {
        0 => {}
        1 => moment.events.push(format!("allocates object {}", heap.allocations())),
        more => moment.events.push(format!("allocates {}", count(more.into(), "object"))),
    }
    for range in guest.machine.take_code_writes().into_iter().take(MAX_NAMED) {
        moment.note_patch(guest, "writes the patch", range);
    }
    moment.action = Action::Import { name: name?, visit };
    Some(moment)
}

impl Moment {
    fn new(replay: &Replay, action: Action) -> Self {
        Moment {
            pc: replay.address(),
            action,
            before: *replay.guest.machine.registers(),
            loads: Vec::new(),
            writes: Vec::new(),
            changes: Vec::new(),
            events: Vec::new(),
            follows_gap: false,
        }
    }

    fn instruction(&self) -> Option<&Instruction> {
        let Action::Instruction(instruction) = &self.action else { return None };
        instruction.as_deref()
    }

    /// The general registers that the instruction reads.
    pub fn reads(&self) -> RegSet {
        self.instruction().map_or(RegSet::EMPTY, Instruction::reads).and(RegSet::GENERAL)
    }

    fn note_accesses(&mut self, guest: &mut Guest) {
        for access in guest.machine.take_accesses() {
            let (place, memory) = (Storage::memory(access.address), guest.machine.memory());
            let Some(value) = memory.bytes(access.address, access.size).map(little_endian) else {
                continue;
            };
            if access.kind != AccessKind::Write {
                self.loads.push(Word { place, value });
            } else if memory.image_access(access.address).is_some_and(|access| access.execute)
                && guest.image.symbols.function_at(access.address).is_some()
            {
                self.note_patch(guest, "writes the patch", access.address..access.address + access.size);
            } else {
                self.note_write(guest, Word { place, value }, true);
            }
        }
    }

    fn note_registers(&mut self, guest: &Guest, is_shown: impl Fn(&Word) -> bool) {
        for reg in guest.image.isa.abi().registers().iter() {
            let word = Word { place: Storage::of_register(reg), value: guest.machine.reg(reg) };
            // A load may give a register the value that it had.
            let is_reloaded = || {
                self.loads.iter().any(|load| load.value == word.value && word.value != 0)
                    && self.instruction().is_some_and(|instruction| instruction.writes().contains(reg))
            };
            if word.value != self.before[reg.index()] || is_reloaded() {
                let is_shown = is_shown(&word);
                self.note_write(guest, word, is_shown);
            }
        }
    }

    fn note_write(&mut self, guest: &Guest, word: Word, is_shown: bool) {
        if is_shown {
            self.changes.push((place_name(guest, word.place), show::word(guest, word.value)));
        }
        self.writes.push(word);
    }

    fn note_patch(&mut self, guest: &Guest, verb: &str, range: Range<u64>) {
        let bytes = guest.machine.memory().bytes_up_to(range.start, range.end - range.start);
        let text = write_text(&guest.image, range.start, bytes);
        self.events.push(format!("{verb} {text}"));
    }
}

/// A register, a slot by the present sp, a field, or a symbol.
fn place_name(guest: &Guest, place: Storage) -> String {
    let (image, address) = (&guest.image, place.address().unwrap_or(0));
    if let Some(reg) = place.register() {
        show::register(image.isa.abi(), reg)
    } else if guest.machine.memory().stack().contains(&address) {
        let sp = guest.machine.reg(image.convention.sp);
        format!("[sp{:+}]", address.wrapping_sub(sp) as i64)
    } else if guest.heap.object(address).is_some() {
        format!("[{}]", show::word(guest, address))
    } else {
        format!("[{}]", show::data_place(image, address))
    }
}

impl Seen {
    fn visit(&mut self, guest: &Guest, finding: Option<&Finding>) {
        if self.is_stepping {
            self.map = Some(map_text(guest, guest.record_at(guest.innermost())));
        }
        if let Some(finding) = finding.filter(|finding| finding.visit == Some(guest.visits())) {
            self.candidates = candidates(guest, finding).unwrap_or_default();
        }
    }
}

fn map_text(guest: &Guest, record: Option<&StackMap>) -> String {
    let Some(record) = record else {
        return "there is no map here".into();
    };
    let name = |location| show::location(&guest.image, location);
    let roots = record.roots.iter().map(|&root| name(root));
    let derived = record.derived.iter().map(|one| format!("{} (from {})", name(one.pointer), name(one.base)));
    let narrow = record.narrow.iter().map(|&root| format!("{} (narrow)", name(root)));
    let mut names: Vec<String> = roots.chain(narrow).chain(derived).take(MAX_NAMED + 1).collect();
    if let Some(last) = names.get_mut(MAX_NAMED) {
        *last =
            format!("{} more", record.roots.len() + record.narrow.len() + record.derived.len() - MAX_NAMED);
    }
    match names.is_empty() {
        true => "the map lists nothing".into(),
        false => format!("the map lists {}", names.join(", ")),
    }
}

fn candidates(guest: &Guest, finding: &Finding) -> Option<Vec<Candidate>> {
    let image = &guest.image;
    let pc = image.symbols.named(finding.function.as_ref()?)?.address + finding.offset?;
    let location = match Location::parse(image.isa, finding.location.as_ref()?).ok()? {
        Location::Memory { base, offset } if base == image.isa.abi().sp => {
            Location::Memory { base: image.convention.sp, offset }
        }
        other => other,
    };
    let frames = guest.frames().ok()?;
    let candidate = |place: Storage| {
        let half = guest.bits(Cell { at: place, form: Form::Narrow });
        let compressed = half.and_then(|bits| guest.heap.current_narrow(bits));
        let value = compressed.and(half).or(guest.read(place))?;
        Some(Candidate {
            word: Word { place, value },
            holds: show::word(guest, value),
            object: guest.heap.object(compressed.unwrap_or(value)).map(|object| object.id),
        })
    };
    let at_record =
        frames.iter().filter(|frame| interrupted(frame.pc).unwrap_or(frame.pc) == pc).take(MAX_CANDIDATES);
    Some(at_record.filter_map(|frame| candidate(frame.place(guest, location))).collect())
}

/// The return address of the call that allocates object `id`, and the import's name.
pub(super) fn allocation(followed: &Followed, id: u32) -> Result<Option<(u64, String)>> {
    let mut replay = followed.replay(None)?;
    let mut last = None;
    while replay.is_running() && replay.guest.heap.allocations() < id {
        last = replay.advance(u64::MAX);
    }
    replay.check_clock()?;
    Ok(match last {
        Some(Event::Import(import)) => {
            (replay.guest.image.imports.get(import)).map(|name| (replay.address(), name.clone()))
        }
        _ => None,
    })
}
