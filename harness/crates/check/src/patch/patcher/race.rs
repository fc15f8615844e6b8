//! Every interleaving of two patchers.
//!
//! They share one machine's memory, and each has its own registers and stack. A *move* runs one of
//! them up to and through its next access to shared memory or call of an import. States are visited
//! breadth first, so the first fault is a shortest one. A state that was met before is not visited
//! again, and one from which no ending can be reached is where they wait for ever.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::error::{Result, bail};
use jitrig_model::image::Image;
use jitrig_model::number::little_endian;
use jitrig_model::text::count;
use jitrig_targets::patch::rules::SwapProfile;
use jitrig_targets::{Effect, Isa, RegSet};
use jitrig_vm::Heap;
use jitrig_vm::machine::{AccessKind, MemoryAccess, Snapshot};
use rustc_hash::FxHashMap;

use super::instructions::Orderings;
use super::kernel::Process;
use super::{MAX_INSTRUCTIONS, Progress, Turn};
use crate::patch::byte_set::{ByteSet, overlap};
use crate::patch::explore::{MAX_QUEUED_BYTES, MAX_SCHEDULES};
use crate::patch::order::Writes;
use crate::patch::places;
use crate::patch::plan::{Step, Write};

/// How far below the patcher's stack the rival's begins, so that each can tell itself by sp.
const STACK_DISTANCE: u64 = 1024;

pub(in crate::patch) const NAMES: [&str; 2] = ["patcher", "rival"];

pub(in crate::patch) const REFUSED: &str = "fails to store exclusively";
pub(in crate::patch) const DEADLOCK: &str = "they wait for ever";

/// Is given what both have written once they have returned, and the pages that they leave unexecutable. Says what is wrong with it.
pub(in crate::patch) type Judge<'a> = &'a mut dyn FnMut(&Writes, &BTreeSet<u64>) -> Result<Option<String>>;

/// How a race ends badly, and the moves on the way: who, and what.
pub(in crate::patch) struct Lost {
    pub outcome: String,
    pub moves: Vec<(usize, String)>,
    /// Who makes each move, with those that there is nothing to say of.
    pub order: Vec<usize>,
    /// What they leave, if both return.
    pub writes: Option<Writes>,
}

pub(in crate::patch) struct Raced {
    pub interleavings: u64,
    pub lost: Option<Lost>,
}

#[derive(Clone)]
struct Core {
    registers: Rc<Snapshot>,
    fingerprint: u64,
    has_returned: bool,
    progress: Partial,
    private: Writes,
}

/// What a core holds of an instruction that takes several moves, or of an exclusive pair.
#[derive(Clone, Default, Hash)]
struct Partial {
    /// What the next instruction has loaded already.
    loaded: Writes,
    /// What the last one has yet to store.
    unstored: VecDeque<(u64, Vec<u8>)>,
    /// What it has loaded exclusively, the first byte of that, and whether the other has written there.
    reserved: Option<(Range<u64>, u8, bool)>,
    /// The address of the instruction that it ran last.
    pc: u64,
}

#[derive(Clone)]
pub(super) struct State {
    cores: [Core; 2],
    memory: Rc<Snapshot>,
    heap: Heap,
    process: Process,
}

/// What one move did.
#[derive(Default)]
pub(super) struct Move {
    pub pc: u64,
    import: Option<usize>,
    /// The first argument of that, and whether it is an exclusive store that fails.
    argument: u64,
    is_refused: bool,
    loaded: Writes,
    stored: Writes,
}

/// A move that is under way.
pub(super) struct Moving {
    pub who: usize,
    progress: Partial,
    pub moved: Move,
    left: u64,
    pub is_over: bool,
}

struct Node {
    /// The node before it, who moved, and how.
    reached_by: Option<(usize, usize, Move)>,
    predecessors: Vec<usize>,
}

pub(in crate::patch) fn race(turn: &mut Turn, judge: Judge) -> Result<Raced> {
    let constructed: Writes = (turn.state.recording.steps.drain(..))
        .filter_map(
            |step| if let Step::Write(write) = step { Some((write.address, write.bytes)) } else { None },
        )
        .collect();
    let start = turn.first_state()?;
    let origin = start.memory.clone();
    let mut nodes = vec![Node { reached_by: None, predecessors: Vec::new() }];
    let (mut known, mut endings) = (FxHashMap::default(), Vec::new());
    let mut queue = VecDeque::from([(0, start)]);
    while let Some((from, state)) = queue.pop_front() {
        for who in (0..2).filter(|&who| !state.cores[who].has_returned) {
            let mut next = state.clone();
            let Some(moved) = turn.make_move(&mut next, who)? else {
                continue;
            };
            let index = *known.entry(turn.key(&next)).or_insert(nodes.len());
            let failure = turn.state.recording.failure.take();
            if index < nodes.len() && failure.is_none() {
                nodes[index].predecessors.push(from);
                continue;
            }
            nodes.push(Node { reached_by: Some((from, who, moved)), predecessors: vec![from] });
            let mut writes = None;
            let outcome = if let Some(failure) = failure {
                let (name, place) = (NAMES[who], places::code(&turn.guest.image, failure.pc));
                Some(format!("the {name} {}, at {place}", failure.what))
            } else if next.cores.iter().all(|core| core.has_returned) {
                endings.push(index);
                judge(
                    writes.insert([constructed.clone(), turn.written_since(&origin)].concat()),
                    &next.process.unexecutable,
                )?
            } else {
                queue.push_back((index, next));
                None
            };
            if let Some(outcome) = outcome {
                let lost = Lost { writes, ..turn.lost_at(&nodes, nodes.len() - 1, outcome) };
                return Ok(Raced { interleavings: endings.len() as u64, lost: Some(lost) });
            }
        }
        if nodes.len() as u64 > MAX_SCHEDULES || queue.len() as u64 * state.memory.size() > MAX_QUEUED_BYTES {
            bail!(
                "incomplete: the two patchers reached the bound after {}, with no race; give them less to do, or keep counters out of their waits",
                count(nodes.len() as u64, "state")
            );
        }
    }
    let interleavings = endings.len() as u64;
    let lost = first_stuck(&nodes, endings).map(|stuck| turn.lost_at(&nodes, stuck, DEADLOCK.into()));
    Ok(Raced { interleavings, lost })
}

fn first_stuck(nodes: &[Node], mut pending: Vec<usize>) -> Option<usize> {
    let mut can_end = vec![false; nodes.len()];
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut can_end[node], true) {
            pending.extend(&nodes[node].predecessors);
        }
    }
    can_end.iter().position(|can_end| !can_end)
}

impl Turn<'_, '_> {
    pub(super) fn first_state(&mut self) -> Result<State> {
        let (machine, sp) = (&mut self.guest.machine, self.guest.image.isa.abi().sp);
        let memory = Rc::new(machine.snapshot()?);
        let mut core = |who: usize| -> Result<Core> {
            let call = &self.state.patcher.calls[who];
            machine.restore(&memory)?;
            machine.set_reg(sp, machine.reg(sp) - who as u64 * STACK_DISTANCE);
            machine.call(call.function, &call.args);
            let registers = Rc::new(machine.snapshot()?);
            Ok(Core {
                registers,
                fingerprint: machine.core_fingerprint(RegSet::EMPTY, &[]),
                has_returned: false,
                progress: Partial::default(),
                private: self.state.private.clone(),
            })
        };
        let cores = [core(0)?, core(1)?];
        Ok(State {
            cores,
            memory,
            heap: self.guest.heap.clone(),
            process: self.state.recording.process.clone(),
        })
    }

    /// The machine holds `state`'s memory.
    fn key(&mut self, state: &State) -> [u64; 2] {
        let mut hasher = DefaultHasher::new();
        for core in &state.cores {
            (!core.has_returned)
                .then_some((core.fingerprint, &core.progress, &core.private))
                .hash(&mut hasher);
        }
        state.process.hash(&mut hasher);
        [hasher.finish(), self.guest.machine.memory_fingerprint(&[])]
    }

    fn enter(&mut self, state: &State, who: usize) -> Result<()> {
        self.guest.machine.restore(&state.memory)?;
        self.guest.machine.restore_core(&state.cores[who].registers)?;
        state.cores[who].private.iter().for_each(|(at, bytes)| self.poke(*at, bytes));
        self.guest.heap.clone_from(&state.heap);
        self.state.recording.written = 0;
        let left = std::mem::replace(&mut self.state.recording.process, state.process.clone());
        for &page in left.writable.keys().chain(state.process.writable.keys()) {
            if let Some(&writable) =
                state.process.writable.get(&page).or(self.state.first_writable.get(&page))
            {
                self.set_writable(page, writable);
            }
        }
        Ok(())
    }

    /// `None` if it stands at a lock that is held.
    fn make_move(&mut self, state: &mut State, who: usize) -> Result<Option<Move>> {
        let mut moving = self.begin_move(state, who)?;
        while !moving.is_over {
            if self.go_on(state, &mut moving)? == Progress::Blocked {
                return Ok(None);
            }
        }
        self.end_move(state, moving).map(Some)
    }

    pub(super) fn begin_move(&mut self, state: &mut State, who: usize) -> Result<Moving> {
        self.enter(state, who)?;
        let progress = std::mem::take(&mut state.cores[who].progress);
        self.state.pc = progress.pc;
        let (moved, is_over) = (Move { pc: progress.pc, ..Move::default() }, !progress.unstored.is_empty());
        Ok(Moving { who, progress, moved, left: MAX_INSTRUCTIONS, is_over })
    }

    /// Runs one instruction of a move.
    pub(super) fn go_on(&mut self, state: &mut State, moving: &mut Moving) -> Result<Progress> {
        let Moving { progress, moved, left, .. } = moving;
        *left -= 1;
        let ran = self.race_step(progress, moved)?;
        match ran {
            Progress::Ran if *left == 0 => self.run_out(),
            Progress::Returned => state.cores[moving.who].has_returned = true,
            _ => {}
        }
        let is_private = progress.unstored.is_empty() && moved.loaded.is_empty() && moved.stored.is_empty();
        moving.is_over =
            ran != Progress::Ran || *left == 0 || !is_private || moved.import.is_some() || moved.is_refused;
        Ok(ran)
    }

    pub(super) fn end_move(&mut self, state: &mut State, moving: Moving) -> Result<Move> {
        let Moving { who, mut progress, mut moved, .. } = moving;
        if moved.loaded.is_empty()
            && let Some((address, bytes)) = progress.unstored.pop_front()
        {
            self.poke(address, &bytes);
            moved.stored.push((address, bytes));
        }
        if let Some((range, _, is_lost)) = &mut state.cores[1 - who].progress.reserved {
            *is_lost |=
                moved.stored.iter().any(|(at, bytes)| overlap(range, &(*at..at + bytes.len() as u64)));
        }
        state.memory = Rc::new(self.guest.machine.snapshot()?);
        let fingerprint = self.guest.machine.core_fingerprint(RegSet::EMPTY, &[]);
        let private =
            self.state.private.iter().map(|(at, bytes)| (*at, self.peek(*at, bytes.len() as u64))).collect();
        state.cores[who] =
            Core { registers: state.memory.clone(), fingerprint, progress, private, ..state.cores[who] };
        state.heap.clone_from(&self.guest.heap);
        state.process.clone_from(&self.state.recording.process);
        Ok(moved)
    }

    /// Runs one instruction, or as much of it as one move may.
    fn race_step(&mut self, progress: &mut Partial, moved: &mut Move) -> Result<Progress> {
        let instruction = self.next_instruction();
        let effects = instruction.as_ref().map_or(&[][..], |instruction| instruction.effects());
        let atomic = Orderings::of(effects).atomic();
        let loads = effects.iter().filter(|effect| matches!(effect, Effect::Load { .. })).count();
        let before = (loads > 1 && !atomic.0).then(|| self.guest.machine.snapshot()).transpose()?;
        // Unicorn lets an exclusive store succeed if the value is as it was loaded.
        let lost = progress.reserved.take_if(|_| atomic == (false, true)).filter(|reserved| reserved.2);
        let mut instead = progress.loaded.clone();
        instead.extend(lost.iter().map(|(range, byte, _)| (range.start, vec![!byte])));
        let held: Writes =
            instead.iter().map(|(at, bytes)| (*at, self.peek(*at, bytes.len() as u64))).collect();
        instead.iter().for_each(|(at, bytes)| self.poke(*at, bytes));
        moved.argument = self.guest.machine.reg(self.guest.image.isa.abi().args[0]);
        let ran = self.step()?;
        held.iter().for_each(|(at, bytes)| self.poke(*at, bytes));
        let (steps, accesses) =
            (std::mem::take(&mut self.state.recording.steps), std::mem::take(&mut self.state.accesses));
        (moved.pc, progress.pc, moved.import) = (self.state.pc, self.state.pc, self.state.import);
        let private = self.state.private.iter().map(|(at, bytes)| *at..at + bytes.len() as u64);
        let private = ByteSet::from_iter(private.chain([self.guest.machine.memory().stack()]));
        let shared = |kind| {
            let is_shared = |access: &&MemoryAccess| access.kind == kind && !private.contains(access.address);
            let old = |access: &MemoryAccess| {
                (self.original(access.address), access.old.to_le_bytes()[..access.size as usize].to_vec())
            };
            Vec::from_iter(accesses.iter().filter(is_shared).map(old))
        };
        let (mut loaded, overwritten) = (shared(AccessKind::Read), shared(AccessKind::Write));
        loaded.drain(..std::mem::take(&mut progress.loaded).len().min(loaded.len()));
        if let (Some(before), [first, _, ..], Progress::Ran) = (before, &loaded[..], ran) {
            self.guest.machine.restore(&before)?;
            progress.loaded = [instead, vec![first.clone()]].concat();
            moved.loaded.push(first.clone());
            return Ok(ran);
        }
        if let ((true, false), [(address, bytes), ..]) = (atomic, &loaded[..]) {
            let size = loaded.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
            progress.reserved = Some((*address..address + size, bytes[0], false));
        }
        moved.loaded = if atomic == (false, true) { Vec::new() } else { loaded };
        let writes = steps
            .into_iter()
            .filter_map(|step| if let Step::Write(write) = step { Some(write) } else { None })
            .filter(|write| !private.contains(write.address));
        if moved.import.is_some() {
            moved.stored.extend(writes.map(|write| (write.address, write.bytes)));
        } else if atomic.1 {
            let stored = overwritten.iter().filter(|_| lost.is_none() && !self.state.has_missed);
            moved.is_refused = lost.is_some();
            moved.stored.extend(stored.map(|(at, old)| (*at, self.peek(*at, old.len() as u64))));
        } else {
            overwritten.iter().rev().for_each(|(at, old)| self.poke(*at, old));
            progress.unstored.extend(
                writes.flat_map(|write| pieces(self.guest.image.isa, &write, self.state.patcher.profile)),
            );
        }
        Ok(ran)
    }

    fn peek(&self, address: u64, size: u64) -> Vec<u8> {
        self.guest.machine.memory().bytes_up_to(address, size).to_vec()
    }

    fn written_since(&self, origin: &Snapshot) -> Writes {
        let changed =
            self.guest.machine.changes_since(origin).into_iter().filter(|&at| self.original(at) == at);
        let changed: ByteSet = changed.map(|at| at..at + 1).collect();
        changed.runs().map(|run| (run.start, self.peek(run.start, run.end - run.start))).collect()
    }

    fn lost_at(&self, nodes: &[Node], last: usize, outcome: String) -> Lost {
        let path =
            std::iter::successors(nodes[last].reached_by.as_ref(), |step| nodes[step.0].reached_by.as_ref());
        let mut path = Vec::from_iter(path);
        path.reverse();
        let told = |(_, who, moved): &&(usize, usize, Move)| {
            let (place, parts) = (places::code(&self.guest.image, moved.pc), self.parts_of(moved));
            (!parts.is_empty()).then(|| (*who, format!("{place}: {}", parts.join(", "))))
        };
        let (moves, order) =
            (path.iter().filter_map(told).collect(), path.iter().map(|step| step.1).collect());
        Lost { outcome, moves, order, writes: None }
    }

    /// What a move has called, loaded and stored.
    pub(super) fn parts_of(&self, moved: &Move) -> Vec<String> {
        let image = &self.guest.image;
        let called =
            moved.import.map(|import| match (&image.imports[import], image.segment_at(moved.argument)) {
                (name, Some(_)) => format!("calls {name} on {}", places::data(image, moved.argument)),
                (name, None) => format!("calls {name}"),
            });
        let called = called.or(moved.is_refused.then(|| REFUSED.into()));
        let loaded = moved.loaded.iter().map(|load| access_text(image, "loads", load));
        let stored = moved.stored.iter().map(|store| access_text(image, "stores", store));
        called.into_iter().chain(loaded).chain(stored).collect()
    }
}

/// The stores that a write is made of.
pub(in crate::patch) fn pieces(isa: Isa, write: &Write, profile: SwapProfile) -> Writes {
    let bytes = |at: &Range<u64>| {
        write.bytes[(at.start - write.address) as usize..(at.end - write.address) as usize].to_vec()
    };
    isa.patch_rules().stores(write, profile).map(|store| (store.start, bytes(&store))).collect()
}

pub(in crate::patch) fn access_text(image: &Image, verb: &str, (at, bytes): &(u64, Vec<u8>)) -> String {
    match bytes.len() {
        ..=8 => {
            format!("{verb} [{}] = {}", places::data(image, *at), places::data(image, little_endian(bytes)))
        }
        _ => format!("{verb} {} at {}", count(bytes.len() as u64, "byte"), places::data(image, *at)),
    }
}
