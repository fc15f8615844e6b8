//! All that the thread has been seen to do at each address, in any schedule.

use std::ops::Range;

use jitrig_targets::{CodeAddress, Instruction, Isa, ItState, RegSet, decode};
use rustc_hash::FxHashMap;

use super::byte_set::ByteSet;
use super::thread::Log;
use jitrig_vm::machine::{AccessKind, Memory};

/// An instruction whose accesses are scattered over more runs than this may access anything.
pub(super) const MAX_RUNS: usize = 256;
pub(super) const ALL_MEMORY: Range<u64> = 0..u64::MAX;

#[derive(Default)]
pub(super) struct FlowGraph {
    pub nodes: Vec<Node>,
    by_pc: FxHashMap<u64, usize>,
}

pub(super) struct Node {
    /// With the Thumb bit.
    pub pc: u64,
    pub versions: Vec<Version>,
    /// Whether some run went on from here in a way that was not followed.
    pub is_opaque: bool,
}

pub(super) struct Version {
    pub action: Action,
    pub loaded: ByteSet,
    pub stored: ByteSet,
    /// Whether it has stored to all of `stored` each time.
    pub overwrites: bool,
    pub next: Vec<usize>,
}

pub(super) enum Action {
    Runs(Box<Instruction>, ItState),
    /// An import or the return from the entry, which reads these registers.
    Host(RegSet),
}

impl FlowGraph {
    fn node(&mut self, pc: u64) -> usize {
        *self.by_pc.entry(pc).or_insert_with(|| {
            self.nodes.push(Node { pc, versions: Vec::new(), is_opaque: false });
            self.nodes.len() - 1
        })
    }

    /// Adds the instructions in `log`, after which the thread came to `end`.
    pub fn follow(&mut self, isa: Isa, memory: &Memory, log: &Log, end: u64) {
        for (index, ran) in log.executed.iter().enumerate() {
            let later = log.executed.get(index + 1);
            let (node, next) = (self.node(ran.pc), self.node(later.map_or(end, |next| next.pc)));
            let at = CodeAddress::new(isa, ran.pc);
            let bytes = memory.bytes_up_to(at.address(), isa.patch_rules().longest_instruction);
            let accesses = &log.accesses
                [ran.accesses_before..later.map_or(log.accesses.len(), |next| next.accesses_before)];
            let of_kind =
                |kind| accesses.iter().filter(move |access| access.kind == kind).map(|access| access.range());
            let is_same = |action: &Action| match action {
                Action::Runs(known, it) => *it == ran.it && bytes.starts_with(known.bytes()),
                Action::Host(_) => false,
            };
            let decoded = || {
                let known = decode(isa, bytes, at, &mut ran.it.clone());
                Action::Runs(
                    Box::new(known.unwrap_or_else(|| Instruction::missing(at.address(), bytes))),
                    ran.it,
                )
            };
            let stored = ByteSet::from_iter(of_kind(AccessKind::Write));
            self.nodes[node].version(is_same, decoded, &stored).add(
                of_kind(AccessKind::Read),
                &stored,
                Some(next),
            );
        }
    }

    /// The host takes over at `pc`, reads these registers and bytes, and lets the thread go on at `next`.
    pub fn serve(&mut self, pc: u64, reads: RegSet, loads: Range<u64>, next: Option<u64>) {
        let (node, next, nothing) = (self.node(pc), next.map(|pc| self.node(pc)), ByteSet::default());
        let is_same = |action: &Action| matches!(action, Action::Host(known) if *known == reads);
        self.nodes[node].version(is_same, || Action::Host(reads), &nothing).add([loads], &nothing, next);
    }

    pub fn lose_track(&mut self, pc: u64) {
        let node = self.node(pc);
        self.nodes[node].is_opaque = true;
    }
}

impl Node {
    fn version(
        &mut self,
        is_same: impl Fn(&Action) -> bool,
        action: impl FnOnce() -> Action,
        stored: &ByteSet,
    ) -> &mut Version {
        let index = self.versions.iter().position(|version| is_same(&version.action)).unwrap_or_else(|| {
            let (loaded, stored) = (ByteSet::default(), stored.clone());
            self.versions.push(Version {
                action: action(),
                loaded,
                stored,
                overwrites: true,
                next: Vec::new(),
            });
            self.versions.len() - 1
        });
        &mut self.versions[index]
    }
}

impl Version {
    fn add(&mut self, loads: impl IntoIterator<Item = Range<u64>>, stored: &ByteSet, next: Option<usize>) {
        self.overwrites &= *stored == self.stored;
        self.loaded.extend(loads);
        self.stored.extend(stored.runs());
        for bytes in [&mut self.loaded, &mut self.stored] {
            if bytes.runs().len() > MAX_RUNS {
                bytes.insert(ALL_MEMORY);
                self.overwrites = false;
            }
        }
        self.next.extend(next.filter(|next| !self.next.contains(next)));
    }
}
