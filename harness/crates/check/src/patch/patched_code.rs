//! The code as any view of the patch has it.

use std::ops::Range;

use jitrig_model::image::Image;
use jitrig_targets::{CodeAddress, Instruction, decode_alone};
use jitrig_vm::show;

use super::order::{Order, View};
use super::plan::Patch;
use super::reference_runs::ReferenceRuns;

pub(super) struct PatchedCode<'a> {
    pub image: &'a Image,
    pub patch: &'a Patch,
    pub runs: &'a ReferenceRuns,
    pub order: Order,
    pub nothing: View,
    pub everything: View,
}

impl<'a> PatchedCode<'a> {
    pub fn new(image: &'a Image, patch: &'a Patch, runs: &'a ReferenceRuns) -> Self {
        let is_code = |part: &_, write: &_| runs.is_code(image, patch, part, write);
        let order = Order::new(image, patch, is_code);
        PatchedCode { image, patch, runs, nothing: order.nothing(), everything: order.everything(), order }
    }

    pub fn bytes(&self, view: &View, range: &Range<u64>) -> Vec<u8> {
        self.order.bytes(self.image, view, range)
    }

    /// The instruction at `pc`, which has the Thumb bit.
    pub fn instruction(&self, view: &View, pc: u64) -> Instruction {
        let isa = self.image.isa;
        let address = pc & !isa.abi().mode_bit;
        let longest = address..address + isa.patch_rules().longest_instruction;
        let bytes = self.bytes(view, &longest);
        decode_alone(isa, &bytes, CodeAddress::new(isa, pc))
            .unwrap_or_else(|| Instruction::missing(address, &bytes))
    }

    /// The instruction of the patched run that has `address` inside it, if none starts there.
    pub fn new_instruction_around(&self, address: u64) -> Option<u64> {
        let instructions = &self.runs.new.instructions;
        let (&start, &end) = instructions.range(..=address).next_back()?;
        (start < address && address < end).then_some(start)
    }

    /// Whether the patch changes some of `range`.
    pub fn changes(&self, range: &Range<u64>) -> bool {
        !self.order.unseen(&self.nothing, range).is_empty()
    }

    pub fn rewrites_code_in(&self, range: &Range<u64>) -> bool {
        let atoms = self.order.unseen(&self.nothing, range);
        atoms.into_iter().any(|atom| self.order.atoms[atom].is_code)
    }

    /// Whether all that `view` lacks is data that nothing uses, such as the patcher's own lock.
    pub fn has_all_that_matters(&self, view: &View) -> bool {
        let mut unseen = self.everything.since(view).map(|atom| &self.order.atoms[atom]);
        unseen.all(|atom| !atom.is_code && !self.runs.data.bytes.overlaps(&atom.range))
    }

    pub fn is_ever_used(&self) -> bool {
        let ReferenceRuns { old, new, data } = self.runs;
        let used = [&old.fetched, &new.fetched, &data.bytes];
        used.iter().flat_map(|set| set.runs()).any(|run| self.changes(&run))
    }

    pub fn place(&self, address: u64) -> String {
        self.image.symbols.describe(address)
    }

    /// The instruction's text, with the name of its target.
    pub fn text(&self, instruction: &Instruction) -> String {
        show::instruction(self.image, instruction)
    }

    pub fn name(&self, address: u64) -> String {
        show::data_place(self.image, address)
    }
}

pub(super) fn span(instruction: &Instruction) -> Range<u64> {
    instruction.address..instruction.end()
}
