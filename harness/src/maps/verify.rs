//! Checks one function's records against its code and its unwind table, without running it.
//!
//! Each record sits at a call's return address, each root lies in the frame and on none of the
//! words kept for the caller, and the frame has the size that the record states.
//!
//! Says nothing about which locations hold references; only a run shows that.

use std::ops::Range;

use jitrig_targets::frames::{Frame, frames};
use jitrig_targets::{Abi, Flow, Instruction, Reg, decode_alone};
use rustc_hash::FxHashSet;

use super::Problem;
use crate::formats::ocaml::Descriptor;
use crate::image::{Image, Location, Safepoint, Saved, Symbol};
use crate::load::objects::{MappedFunction, Meaning, descriptor_safepoint};

pub(super) struct Verifier<'a> {
    image: &'a Image,
    abi: &'static Abi,
    function: &'a Symbol,
    instructions: Vec<Instruction>,
    /// What the code shows, for what the unwind table leaves out: sp in a frame that hangs from fp.
    frames: Vec<(Range<u64>, Frame)>,
    return_addresses: FxHashSet<u64>,
    problems: Vec<Problem>,
}

impl<'a> Verifier<'a> {
    pub fn new(image: &'a Image, function: &'a Symbol) -> Self {
        Verifier {
            image,
            abi: image.isa.abi(),
            function,
            instructions: image.instructions(function),
            frames: frames(image.isa, image.code_of(function), function.entry()),
            return_addresses: FxHashSet::default(),
            problems: Vec::new(),
        }
    }

    pub fn llvm(mut self, mapped: &MappedFunction) -> Vec<Problem> {
        let pushes_arguments = self.pushes_arguments();
        let return_address = self.abi.pushed_by_call();
        let stated = (mapped.function.stack_size).map(|size| size.saturating_add(return_address));
        for (record, meaning) in mapped.function.records.iter().zip(&mapped.meanings) {
            let address = mapped.function.address_of(record);
            let Meaning::Statepoint { safepoint, reserved } = meaning else {
                if self.ending_at(address).is_none() && address != self.function.address {
                    self.report(address, "the record is not at an instruction".to_owned());
                }
                continue;
            };
            if !self.check_place(address, !reserved.is_empty()) {
                continue;
            }
            let actual = self.distance_to_caller(address, self.abi.sp);
            if let (Some(stated), Some(actual)) = (stated, actual) {
                let excess = (actual as u64).checked_sub(stated);
                let is_arguments = |n: u64| pushes_arguments && n.is_multiple_of(self.abi.stack_alignment);
                if !excess.is_some_and(|excess| excess == 0 || is_arguments(excess)) {
                    self.report_size(address, stated, actual);
                }
            }
            let is_c = record.statepoint().is_some_and(|s| s.has_c_convention);
            self.check_roots(safepoint, actual, is_c);
        }
        self.problems
    }

    pub fn frame_table(mut self, descriptors: &[Descriptor]) -> Vec<Problem> {
        let code = self.function.address..self.function.address + self.function.size;
        let first = (self.image.unwind).partition_point(|row| row.code.end <= code.start);
        let rows = self.image.unwind[first..].iter();
        let rows = rows.take_while(|row| row.code.start < code.end);
        let sizes: FxHashSet<_> = rows.map(|row| row.rule.caller_sp).collect();
        for descriptor in descriptors {
            let address = descriptor.return_address;
            if !self.check_place(address, false) {
                continue;
            }
            let safepoint = descriptor_safepoint(self.image, descriptor);
            let stated = (safepoint.frame.as_ref()).map_or(0, |rule| rule.caller_sp.1);
            // OCaml's unwind table omits the handlers pushed around a call that is out of line.
            let is_out_of_line = |actual| stated > actual && sizes.contains(&(self.abi.sp, stated));
            if let Some(actual) = self.distance_to_caller(address, self.abi.sp)
                && actual != stated
                && !is_out_of_line(actual)
            {
                self.report_size(address, stated as u64, actual);
                continue;
            }
            self.check_roots(&safepoint, Some(stated), false);
        }
        self.problems
    }

    /// Whether the record is at a return address.
    fn check_place(&mut self, address: u64, is_reserved: bool) -> bool {
        if !self.return_addresses.insert(address) {
            self.report(address, "there are two records for this call".to_owned());
        }
        let cause = match self.ending_at(address) {
            Some(last) if is_reserved || matches!(last.flow, Flow::Call(_)) => return true,
            _ if self.follows_thumb_call(address) => return true,
            Some(last) => format!("it follows `{}`", last.text()),
            None if self.instructions.last().is_none_or(|i| i.end() < address) => {
                "it lies outside the function".to_owned()
            }
            None => "no instruction ends there".to_owned(),
        };
        self.report(address, format!("the record is not at a call's return address: {cause}"));
        false
    }

    fn ending_at(&self, address: u64) -> Option<&Instruction> {
        let found = (self.instructions).binary_search_by_key(&address, Instruction::end);
        found.ok().map(|index| &self.instructions[index])
    }

    /// A jump table amid Thumb code can put a forward decode out of step.
    fn follows_thumb_call(&self, address: u64) -> bool {
        let mode = self.function.entry() - self.function.address;
        let is_call = |size: u64| {
            let start = address.checked_sub(size)?;
            let call = decode_alone(self.image.isa, self.image.bytes_from(start)?, start | mode)?;
            Some(call.end() == address && matches!(call.flow, Flow::Call(_)))
        };
        mode != 0 && [2, 4].map(is_call).contains(&Some(true))
    }

    /// How far the caller's sp is above `base`, at the call that returns to `address`.
    fn distance_to_caller(&self, address: u64, base: Reg) -> Option<i64> {
        let table = self.image.unwind_rule(address).map(|rule| rule.caller_sp);
        let index = self.frames.partition_point(|(code, _)| code.end < address);
        let frame = (self.frames.get(index)).filter(|(code, _)| code.start < address);
        let code = frame.map(|(_, frame)| [Some(frame.caller_sp), frame.frame_pointer]);
        let mut known = table.into_iter().chain(code.into_iter().flatten().flatten());
        known.find_map(|(reg, distance)| (reg == base).then_some(distance))
    }

    /// LLVM's frame size omits pushed arguments. They show as sp falling twice with nothing saved,
    /// which no prologue does.
    fn pushes_arguments(&self) -> bool {
        if self.frames.is_empty() {
            // The analysis gave up, as it does where a callee pops them.
            return true;
        }
        let falls = |[(_, from), (_, to)]: &[(Range<u64>, Frame); 2]| {
            let saves_nothing = from.saved.len() == to.saved.len();
            Some(to.caller_sp.1 - from.caller_sp.1).filter(|&step| step > 0 && saves_nothing)
        };
        let steps: Vec<_> = self.frames.array_windows().map(falls).collect();
        let word = Some(self.abi.word as i64);
        (steps.array_windows()).any(|[first, second]| first.is_some() && *second == word)
    }

    fn check_roots(&mut self, safepoint: &Safepoint, size: Option<i64>, has_c_convention: bool) {
        let pointers = safepoint.derived.iter().map(|derived| &derived.pointer);
        let mut seen = FxHashSet::default();
        for &location in safepoint.roots.iter().chain(pointers) {
            let cause = match location {
                _ if !seen.insert(location) && self.image.rules.forbids_duplicates => {
                    Some("is listed twice".to_owned())
                }
                Location::Register(reg) | Location::Memory { base: reg, .. }
                    if has_c_convention && self.abi.caller_saved().contains(reg) =>
                {
                    Some("relies on a register that the call does not preserve".to_owned())
                }
                Location::Register(reg) if reg == self.abi.sp => Some("is no reference".to_owned()),
                Location::Register(_) => None,
                Location::Memory { base, offset } => {
                    self.misplaced_slot(safepoint, size, base, offset.into())
                }
            };
            if let Some(cause) = cause {
                let root = location.text(self.abi);
                self.report(safepoint.address, format!("the root {root} {cause}"));
            }
        }
    }

    fn misplaced_slot(
        &self,
        safepoint: &Safepoint,
        size: Option<i64>,
        base: Reg,
        offset: i64,
    ) -> Option<String> {
        let outside = |side: &str| {
            let size = size.map_or(String::new(), |size| format!(" of {size} bytes"));
            Some(format!("lies outside the frame{size}, {side}"))
        };
        if base == self.abi.sp && offset < 0 {
            return outside("below sp");
        }
        if offset % self.abi.word as i64 != 0 {
            return Some("is not aligned to a word".to_owned());
        }
        let from_caller = match base == self.abi.sp {
            true => offset - size?,
            false => offset - self.distance_to_caller(safepoint.address, base)?,
        };
        if size.is_some_and(|size| from_caller < -size) {
            return outside("below sp");
        }
        if from_caller >= 0 {
            return outside("in its caller's");
        }
        let slot = Saved::FromCallerSp(from_caller.try_into().ok()?);
        let rule = self.image.frame_rule(safepoint.address, Some(safepoint))?;
        if rule.return_address == slot {
            return Some("is where the return address is kept".to_owned());
        }
        let (reg, _) = rule.saved.iter().find(|(_, saved)| *saved == slot)?;
        Some(format!("is where the caller's {} is kept", self.abi.name(*reg)))
    }

    fn report_size(&mut self, address: u64, stated: u64, actual: i64) {
        let message = format!(
            "the map makes the frame {stated} bytes, return address included, but unwinding shows {actual}"
        );
        self.report(address, message);
    }

    fn report(&mut self, address: u64, message: String) {
        self.problems.push(Problem { offset: Some(address - self.function.address), message });
    }
}
