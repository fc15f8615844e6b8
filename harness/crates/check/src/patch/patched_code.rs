//! The code as any view of the patch has it.

use std::ops::Range;

use jitrig_targets::{CodeAddress, Instruction, decode_alone};

use super::order::{NEVER, Order};
use super::places;
use super::plan::{Patch, Step};
use super::reference_runs::ReferenceRuns;
use super::view::{Horizon, View};
use jitrig_model::image::Image;
use jitrig_vm::show;

pub(super) struct PatchedCode<'a> {
    /// As the entry finds it.
    pub image: &'a Image,
    pub patch: &'a Patch,
    pub runs: &'a ReferenceRuns,
    pub order: Order,
    pub nothing: View,
    pub everything: View,
    /// The atoms that are code or that some run loads, the last to settle first.
    mattering: Vec<usize>,
    /// The steps that are handshakes; that are syncs of any kind; that are barriers in every thread.
    handshakes: Vec<usize>,
    syncs: Vec<usize>,
    remote_barriers: Vec<usize>,
}

impl<'a> PatchedCode<'a> {
    pub fn new(image: &'a Image, patch: &'a Patch, runs: &'a ReferenceRuns) -> Self {
        let fetch_unit = |part: &Range<u64>, write: &_| {
            let unit = || image.isa.patch_rules().fetch_unit(runs.is_thumb(image, part.start));
            runs.is_code(image, patch, part, write).then(unit)
        };
        let order = Order::new(image, patch, fetch_unit);
        let matters =
            |&atom: &usize| order.atoms[atom].is_code || runs.data.bytes.overlaps(&order.atoms[atom].range);
        let steps =
            |kinds: &[Step]| (0..patch.steps.len()).filter(|&n| kinds.contains(&patch.steps[n])).collect();
        PatchedCode {
            image,
            patch,
            runs,
            nothing: View::default(),
            everything: View::up_to(Horizon::ALL),
            mattering: order.last_to_settle().filter(matters).collect(),
            handshakes: steps(&[Step::Handshake]),
            syncs: steps(&[Step::Handshake, Step::Sync]),
            remote_barriers: steps(&[Step::Handshake, Step::Sync, Step::RemoteBarrier]),
            order,
        }
    }

    pub fn bytes(&self, view: &View, range: &Range<u64>) -> Vec<u8> {
        self.order.bytes(self.image, view, range)
    }

    pub fn address(&self, pc: u64) -> u64 {
        CodeAddress::new(self.image.isa, pc).address()
    }

    /// All the bytes that an instruction at `pc`, which has the Thumb bit, could take.
    pub fn window(&self, pc: u64) -> Range<u64> {
        self.address(pc)..self.address(pc) + self.image.isa.patch_rules().longest_instruction
    }

    pub fn instruction(&self, view: &View, pc: u64) -> Instruction {
        self.decode(&self.bytes(view, &self.window(pc)), pc)
    }

    pub fn decode(&self, bytes: &[u8], pc: u64) -> Instruction {
        decode_alone(self.image.isa, bytes, CodeAddress::new(self.image.isa, pc))
            .unwrap_or_else(|| Instruction::missing(self.address(pc), bytes))
    }

    /// The instruction of the patched run that has `address` inside it, if none starts there.
    pub fn new_instruction_around(&self, address: u64) -> Option<u64> {
        let (&start, ran) = self.runs.new.instructions.range(..=address).next_back()?;
        (start < address && address < ran.end).then_some(ran.pc)
    }

    /// Whether the patch changes some of `range`.
    pub fn changes(&self, range: &Range<u64>) -> bool {
        !self.order.next_in(&self.nothing, range).is_empty()
    }

    pub fn rewrites_code_in(&self, range: &Range<u64>) -> bool {
        let atoms = self.order.next_in(&self.nothing, range);
        atoms.into_iter().any(|atom| self.order.atoms[atom].is_code)
    }

    /// Whether all that `view` lacks is data that nothing uses, such as the patcher's own lock.
    pub fn has_all_that_matters(&self, view: &View) -> bool {
        self.lacks_only(view, |_| false)
    }

    /// Whether, of the atoms that matter, `view` lacks only those that are excused.
    pub fn lacks_only(&self, view: &View, is_excused: impl Fn(usize) -> bool) -> bool {
        let is_open = |atom: &&usize| self.order.atoms[**atom].settled_by >= view.horizon.settled;
        self.mattering.iter().take_while(is_open).all(|&atom| self.order.has(view, atom) || is_excused(atom))
    }

    /// Whether the thread never stores to what the patch writes. If it does, seeing a store late undoes
    /// its own, so a thread that has seen less cannot do all that one which has seen more can.
    pub fn is_only_read(&self) -> bool {
        self.runs.data.stored.is_empty()
    }

    pub fn has_handshake(&self) -> bool {
        !self.handshakes.is_empty()
    }

    /// The first handshake that a thread with this view has not answered. It sees no later step.
    pub fn open_handshake(&self, view: &View) -> usize {
        let answered = self.handshakes.partition_point(|&step| step < view.horizon.settled);
        self.handshakes.get(answered).copied().unwrap_or(NEVER)
    }

    /// The next atoms in `range` that a thread can see, if the patcher is held at the step `held_at`.
    pub fn next_visible(&self, view: &View, range: &Range<u64>, held_at: usize) -> Vec<usize> {
        let mut atoms = self.order.next_in(view, range);
        atoms.retain(|&atom| self.order.atoms[atom].step < held_at);
        atoms
    }

    /// What the patcher has forced on the fetches of a thread that has seen this far.
    pub fn synced(&self, seen: Horizon) -> Horizon {
        last_before(&self.syncs, seen)
    }

    /// Likewise on its loads.
    pub fn fenced(&self, seen: Horizon) -> Horizon {
        last_before(&self.remote_barriers, seen)
    }

    pub fn place(&self, address: u64) -> String {
        places::code(self.image, address)
    }

    /// The instruction's text, with the name of its target.
    pub fn text(&self, instruction: &Instruction) -> String {
        show::instruction(self.image, instruction)
    }

    pub fn name(&self, address: u64) -> String {
        places::data(self.image, address)
    }
}

fn last_before(steps: &[usize], seen: Horizon) -> Horizon {
    let passed = &steps[..steps.partition_point(|&step| step < seen.settled)];
    passed.last().map_or(Horizon::default(), |&step| Horizon::after(step))
}

pub(super) fn span(instruction: &Instruction) -> Range<u64> {
    instruction.address..instruction.end()
}
