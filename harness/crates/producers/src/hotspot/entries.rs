//! The ways into a method's code that no branch shows.
//!
//! The log has no table of handlers, and on x86-64 only a quarter of the null checks. Code that follows
//! the end of a path, and is no branch's target, is one of those, or the way in from an interpreted loop.

use std::collections::BTreeSet;

use jitrig_model::image::{Arrival, SideEntry};
use jitrig_targets::{CodeAddress, Effect, Flow, Instruction};
use rustc_hash::FxHashSet;

use super::code::Reading;
use super::prologue::{Constants, LONGEST_PROLOGUE, prologue};
use super::stubs::Stub;

impl Reading<'_, '_> {
    pub fn side_entries(
        &self,
        calls: &[(u64, u64, &str)],
        diversions: &[(u64, u64)],
        frame_size: i32,
    ) -> Vec<SideEntry> {
        let branches = self.code.iter().filter_map(|one| one.flow.target()).map(CodeAddress::address);
        let in_tables = self.constants().map(|(_, word)| word);
        let targets =
            FxHashSet::from_iter(branches.chain(in_tables).chain(diversions.iter().map(|&(_, to)| to)));
        let exits =
            calls.iter().filter(|(.., name)| matches!(Stub::named(self.isa, name), Stub::Exit { .. }));
        let exits = FxHashSet::from_iter(exits.map(|&(return_address, ..)| return_address));
        let (mut entries, mut is_entered) = (Vec::new(), true);
        for (index, instruction) in self.code.iter().enumerate() {
            let address = instruction.address;
            let is_filler =
                instruction.is_nop() || matches!(instruction.flow, Flow::Breakpoint | Flow::Undefined);
            if targets.contains(&address) {
                is_entered = true;
            } else if !is_entered && !is_filler {
                let arrival = match self.block.is_osr && self.builds_frame(&self.code[index..], frame_size) {
                    true => Arrival::Called,
                    false => Arrival::InFrame { sp: -frame_size, fp: None, has_record: false },
                };
                entries.push(SideEntry { address, arrival });
                is_entered = true;
            }
            is_entered &= instruction.flow.falls_through() && !exits.contains(&instruction.end());
        }
        entries
    }

    /// C2's jumps through a table, each with its targets. It folds the first case's number into the
    /// address, and checks no bound, so a table is what lies between its start and the next one's.
    pub fn jump_tables(&self) -> Vec<(u64, Vec<u64>)> {
        let (mut jumps, mut constants) = (Vec::new(), Constants::default());
        for instruction in &self.code {
            if let (Flow::Jump(None), [Effect::Load { address, .. }]) =
                (instruction.flow, instruction.effects())
            {
                jumps.extend(
                    address
                        .base
                        .and_then(|base| constants.get(base))
                        .map(|table| (table, instruction.address)),
                );
            }
            constants.apply(instruction);
        }
        jumps.sort_unstable();
        let code = self.block.main.start + self.block.moved_by..self.block.end();
        let mut words = self.constants().peekable();
        let ends = jumps.iter().skip(1).map(|&(table, _)| table).chain([u64::MAX]);
        let read = |(&(table, jump), end): (&(u64, u64), u64)| {
            let own = Vec::from_iter(std::iter::from_fn(|| words.next_if(|&(at, _)| at < end)));
            let entries = own.into_iter().skip_while(|&(at, _)| at < table).map(|(_, word)| word);
            let targets = BTreeSet::from_iter(entries.take_while(|target| code.contains(target)));
            (!targets.is_empty()).then(|| (jump, Vec::from_iter(targets)))
        };
        jumps.iter().zip(ends).filter_map(read).collect()
    }

    /// The words before the code, with their addresses.
    fn constants(&self) -> impl Iterator<Item = (u64, u64)> {
        let bytes = &self.block.bytes[..self.block.offset_of(self.block.main.start).unwrap_or(0)];
        (self.block.start..).step_by(8).zip(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes))
    }

    fn builds_frame(&self, code: &[Instruction], size: i32) -> bool {
        let straight = code.iter().take(LONGEST_PROLOGUE).take_while(|one| one.flow == Flow::Next).count();
        prologue(self.isa, &code[..straight]) == Some(size)
    }
}
