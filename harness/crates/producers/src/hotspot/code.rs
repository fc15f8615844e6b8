//! Reads a method's instructions for what the log leaves out: each map's pc, each call's target, the
//! frame's size, and where the runtime may enter.

use std::ops::Range;

use jitrig_model::error::{Result, bail};
use jitrig_model::image::SideEntry;
use jitrig_model::stack_map::{FrameRule, Saved, StackMap};
use jitrig_targets::{CodeAddress, Effect, Flow, Instruction, Isa, Reg, RegSet, disassemble};
use rustc_hash::FxHashMap;

use super::log::{Block, GROUP, PrintedMap, stack_offset};
use super::oop_map::{self, MAX_FRAME};
use super::patches::{erase_messages, undo_entry_jump, undo_patch_jumps};
use super::prologue::{Constants, prologue};
use super::stubs::{Stub, callee_in};
use super::types::Types;

#[derive(Default)]
pub(super) struct Method {
    pub code: Range<u64>,
    /// With the return address.
    pub frame_size: i32,
    /// The bytes of arguments on the stack, or more if that is not known.
    pub incoming: u64,
    pub safepoints: Vec<Safepoint>,
    /// The addresses that it calls, with their names.
    pub callees: Vec<(u64, String)>,
    /// Instructions that may hand over to the runtime, and where the method then goes on.
    pub diversions: Vec<(u64, u64)>,
    pub side_entries: Vec<SideEntry>,
    pub jump_tables: Vec<(u64, Vec<u64>)>,
    pub catches: bool,
    pub types: Types,
    /// The registers that any of its instructions writes.
    pub written: RegSet,
}

pub(super) struct Safepoint {
    /// At a call's return address, or at the poll.
    pub map: StackMap,
    pub place: Place,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Call,
    Poll { end: u64 },
    Nop,
}

/// The log does not name its ISA, but only the right one makes prologues of the bytes.
pub(super) fn isa_of(blocks: &[Block]) -> Option<Isa> {
    const VOTERS: usize = 16;
    let voters = Vec::from_iter(blocks.iter().filter(|block| block.damage.is_none()).take(VOTERS));
    let votes = |isa| {
        let builds_frame = |block: &&&Block| {
            let built = frame_from_code(isa, block, &main_code(isa, block));
            built.is_some_and(|size| block.frame_size.is_none_or(|stated| stated == size as u64))
        };
        voters.iter().filter(builds_frame).count()
    };
    let best =
        [Isa::Arm64, Isa::X86_64].into_iter().map(|isa| (votes(isa), isa)).max_by_key(|&(votes, _)| votes);
    best.filter(|&(votes, _)| 2 * votes >= voters.len().max(1)).map(|(_, isa)| isa)
}

impl Method {
    /// What cannot be read is noted as the block's damage.
    pub fn read(isa: Isa, block: &mut Block) -> Method {
        if block.damage.is_none() && !undo_entry_jump(isa, block) {
            let line = block.maps.first().map_or(0, |map| map.line);
            block.spoil(line, "the JVM overwrote its entry before it was printed; `-Xbatch` prevents that");
        }
        if block.damage.is_none() {
            erase_messages(isa, block);
            let patched = undo_patch_jumps(isa, block);
            match Reading::new(isa, block).method(patched) {
                Ok(method) => return method,
                Err((line, cause)) => block.spoil(line, cause),
            }
        }
        // Its maps count, though their places are not known.
        let safepoint = |(address, printed): (u64, &PrintedMap)| {
            let map = oop_map::parse(isa, printed.entries).unwrap_or_default();
            Safepoint { map: StackMap { address, ..map }, place: Place::Call }
        };
        let safepoints = (block.start + 1..block.end()).zip(&block.maps).map(safepoint).collect();
        Method { code: block.start..block.end(), safepoints, ..Method::default() }
    }
}

fn main_code(isa: Isa, block: &Block) -> Vec<Instruction> {
    let [start, end] = [block.main.start, block.main.end].map(|at| block.offset_of(at).unwrap_or(0));
    disassemble(isa, &block.bytes[start..end], CodeAddress::plain(block.start + start as u64)).collect()
}

fn frame_from_code(isa: Isa, block: &Block, code: &[Instruction]) -> Option<i32> {
    let entry = block.verified_entry.unwrap_or(block.main.start) + block.moved_by;
    prologue(isa, &code[code.partition_point(|instruction| instruction.address < entry)..])
}

pub(super) struct Reading<'b, 't> {
    pub isa: Isa,
    pub block: &'b Block<'t>,
    pub code: Vec<Instruction>,
    /// By the group's address in the image.
    notes: FxHashMap<u64, Vec<&'t str>>,
}

impl<'b, 't> Reading<'b, 't> {
    fn new(isa: Isa, block: &'b Block<'t>) -> Self {
        let mut notes = FxHashMap::<u64, Vec<_>>::default();
        for &(group, note) in &block.notes {
            notes.entry(group + block.moved_by).or_default().push(note);
        }
        Reading { isa, block, code: main_code(isa, block), notes }
    }

    /// The notes that may be for this instruction.
    pub fn notes_at(&self, instruction: &Instruction) -> impl Iterator<Item = &'t str> {
        let groups = instruction.address.saturating_sub(GROUP - 1)..=instruction.address;
        groups.filter_map(|group| self.notes.get(&group)).flatten().copied()
    }

    /// An error is a line and a cause.
    fn method(&self, mut diversions: Vec<(u64, u64)>) -> Result<Method, (usize, String)> {
        let (block, moved_by) = (self.block, self.block.moved_by);
        let code = block.main.start + moved_by..block.main.end + moved_by;
        let stated =
            block.frame_size.and_then(|size| i32::try_from(size).ok()).filter(|&size| size < MAX_FRAME);
        let frame_size = stated.or_else(|| frame_from_code(self.isa, block, &self.code));
        let mut safepoints = Vec::<Safepoint>::new();
        for printed in &block.maps {
            let after = safepoints.last().map_or(0, |last| last.map.address);
            let safepoint = self.safepoint(printed, frame_size, after);
            safepoints.push(safepoint.map_err(|cause| (printed.line, cause.to_string()))?);
        }
        diversions.extend(block.null_checks.iter().map(|&(from, to)| (from + moved_by, to + moved_by)));
        diversions.retain(|(from, to)| code.contains(from) && code.contains(to));
        let (calls, frame_size) = (self.named_calls(), frame_size.unwrap_or(0));
        let on_stack = block.parameters.iter().flatten().filter_map(|(place, _)| stack_offset(place));
        let incoming =
            on_stack.map(|offset| (offset + self.isa.word()).saturating_sub(frame_size as u64)).max();
        Ok(Method {
            side_entries: self.side_entries(&calls, &diversions, frame_size),
            jump_tables: self.jump_tables(),
            catches: block.catches,
            types: self.types(&safepoints, frame_size),
            written: self.code.iter().fold(RegSet::EMPTY, |all, instruction| all | instruction.writes()),
            callees: calls.into_iter().map(|(_, target, name)| (target, name.to_owned())).collect(),
            incoming: if block.parameters.is_some() { incoming.unwrap_or(0) } else { MAX_FRAME as u64 },
            code,
            frame_size,
            safepoints,
            diversions,
        })
    }

    fn safepoint(&self, printed: &PrintedMap, frame_size: Option<i32>, after: u64) -> Result<Safepoint> {
        let group = printed.group + self.block.moved_by;
        let places = group.max(after) + 1..=group + GROUP;
        let first = self.code.partition_point(|instruction| instruction.end() < *places.start());
        let mut near =
            self.code[first..].iter().take_while(|instruction| instruction.address <= *places.end());
        let is_poll = |instruction: &Instruction| {
            self.notes_at(instruction).any(|note| note == "poll")
                && instruction.effects().iter().any(|effect| matches!(effect, Effect::Load { .. }))
                && !instruction.writes().iter().any(Reg::is_general)
        };
        let poll = near.clone().find(|one| places.contains(&one.address) && is_poll(one));
        let call = near.clone().find(|one| places.contains(&one.end()) && matches!(one.flow, Flow::Call(_)));
        // Of two maps in a group, the first is printed. But a poll may follow a call that has none.
        let has_map = |call: &&Instruction| {
            let mut names = self.notes_at(call).filter_map(callee_in);
            poll.is_none()
                || names.any(|name| !matches!(Stub::named(self.isa, name), Stub::Leaf | Stub::Barrier))
        };
        // C1 has a throw pass its own pc to the runtime, and puts the map there.
        let throw = self.code[first..].array_windows().take(GROUP as usize + 2).find_map(|[pc, call]| {
            let is_own = places.contains(&pc.address) && self.notes_at(pc).any(|note| note == "section_word");
            Some(call).filter(|call| is_own && matches!(call.flow, Flow::Call(_)))
        });
        // C2 leaves a nop for a call that only has to keep its argument alive.
        let nop = near.find(|one| places.contains(&one.end()) && one.is_nop());
        let (address, place) = match (call.filter(has_map).or(throw), poll, nop) {
            (Some(call), ..) => (call.end(), Place::Call),
            (_, Some(poll), _) => (poll.address, Place::Poll { end: poll.end() }),
            (.., Some(nop)) => (nop.end(), Place::Nop),
            _ => bail!("there is no call or poll at the map"),
        };
        let Some(size) = frame_size else { bail!("the size of its frame is not known") };
        let saved = vec![(self.isa.abi().fp, Saved::FromCallerSp(-2 * self.isa.word() as i32))];
        let frame = Some(FrameRule { saved, ..FrameRule::fixed(self.isa, size.into()) });
        Ok(Safepoint {
            map: StackMap { address, frame, ..oop_map::parse(self.isa, printed.entries)? },
            place,
        })
    }

    /// The return address, target and name of each call whose target is a constant.
    fn named_calls(&self) -> Vec<(u64, u64, &'t str)> {
        let (mut calls, mut constants, mut name) = (Vec::new(), Constants::default(), None);
        for instruction in &self.code {
            constants.apply(instruction);
            // A far call has its note where its address is first put together.
            name = self.notes_at(instruction).filter_map(callee_in).last().or(name);
            if let Flow::Call(direct) = instruction.flow {
                let target = direct.map(CodeAddress::address).or(constants.get(Reg::TARGET));
                calls.extend(
                    target.map(|target| (instruction.end(), target, name.unwrap_or("a leaf function"))),
                );
            }
            if instruction.flow != Flow::Next {
                name = None;
                constants = Constants::default();
            }
        }
        calls
    }
}
