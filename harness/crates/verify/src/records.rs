//! Checks one function's records against its code and its unwind table, without running it.
//!
//! Each record sits at a call's return address, each root lies in the frame and on none of the
//! words kept for the caller, and the frame has the size that the record states.
//!
//! Says nothing about which locations hold references; only a run shows that.

use std::ops::Range;

use jitrig_model::code::frames::{Frame, frames};
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::{Image, Symbol};
use jitrig_model::listing::{FrameSize, Site, StatedMap};
use jitrig_model::stack_map::{Location, Saved};
use jitrig_targets::{Abi, Effect, Flow, Instruction, Reg, decode_alone};
use rustc_hash::FxHashSet;

/// The faults in the form of one function's records.
pub fn check_records(image: &Image, function: &Symbol, records: &[StatedMap]) -> Vec<Finding> {
    let mut verifier = Verifier::new(image, function);
    records.iter().for_each(|record| verifier.check(record));
    verifier.findings
}

struct Verifier<'a> {
    image: &'a Image,
    abi: &'static Abi,
    function: &'a Symbol,
    instructions: Vec<Instruction>,
    /// What the code shows, for what the unwind table leaves out: sp in a frame that hangs from fp.
    frames: Vec<(Range<u64>, Frame)>,
    pushes_arguments: bool,
    unwound_sizes: FxHashSet<(Reg, i64)>,
    return_addresses: FxHashSet<u64>,
    findings: Vec<Finding>,
}

impl<'a> Verifier<'a> {
    fn new(image: &'a Image, function: &'a Symbol) -> Self {
        let instructions = image.instructions(function);
        // The code alone does not show what a callee pops.
        let frames = match may_have_popping_callee(image, &instructions) {
            true => Vec::new(),
            false => frames(image.isa, image.code_of(function), function.entry()),
        };
        let first = image.unwind.partition_point(|row| row.code.end <= function.address);
        let rows = image.unwind[first..].iter();
        let rows = rows.take_while(|row| row.code.start < function.address + function.size);
        Verifier {
            image,
            abi: image.c_abi,
            function,
            instructions,
            pushes_arguments: pushes_arguments(image.isa.abi(), &frames),
            frames,
            unwound_sizes: rows.map(|row| row.rule.caller_sp).collect(),
            return_addresses: FxHashSet::default(),
            findings: Vec::new(),
        }
    }

    fn check(&mut self, record: &StatedMap) {
        let address = record.map.address;
        if record.site == Site::Instruction {
            if self.ending_at(address).is_none() && address != self.function.address {
                self.report(Kind::MissingMap, address, "the record is not at an instruction".to_owned());
            }
            return;
        }
        if !self.check_place(address, record.site == Site::ReservedCall) {
            return;
        }
        let actual = self.distance_to_caller(address, self.abi.sp);
        let size = match (record.frame_size, actual) {
            (FrameSize::Whole(stated), Some(actual)) if !self.fits_whole(stated, actual) => {
                return self.report_size(address, stated as u64, actual);
            }
            (FrameSize::Whole(stated), _) => Some(stated),
            (FrameSize::WithoutArguments(stated), Some(actual))
                if !self.fits_with_arguments(stated, actual) =>
            {
                self.report_size(address, stated, actual);
                Some(actual)
            }
            _ => actual,
        };
        self.check_roots(record, size);
    }

    /// An unwind table may omit the handlers that are pushed around a call that is out of line.
    fn fits_whole(&self, stated: i64, actual: i64) -> bool {
        stated == actual || stated > actual && self.unwound_sizes.contains(&(self.abi.sp, stated))
    }

    fn fits_with_arguments(&self, stated: u64, actual: i64) -> bool {
        let is_arguments =
            |bytes: u64| self.pushes_arguments && bytes.is_multiple_of(self.abi.stack_alignment);
        (actual as u64).checked_sub(stated).is_some_and(|excess| excess == 0 || is_arguments(excess))
    }

    /// Whether the record is at a return address.
    fn check_place(&mut self, address: u64, is_reserved: bool) -> bool {
        if !self.return_addresses.insert(address) {
            self.report(Kind::DuplicateRoot, address, "there are two records for this call".to_owned());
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
        self.report(
            Kind::MissingMap,
            address,
            format!("the record is not at a call's return address: {cause}"),
        );
        false
    }

    fn ending_at(&self, address: u64) -> Option<&Instruction> {
        let found = (self.instructions).binary_search_by_key(&address, Instruction::end);
        found.ok().map(|index| &self.instructions[index])
    }

    /// A jump table amid Thumb code can put a forward decode out of step.
    fn follows_thumb_call(&self, address: u64) -> bool {
        let entry = self.function.entry();
        let is_call = |size: u64| {
            let start = address.checked_sub(size)?;
            let call = decode_alone(self.image.isa, self.image.bytes_from(start)?, entry.at(start))?;
            Some(call.end() == address && matches!(call.flow, Flow::Call(_)))
        };
        entry.is_thumb() && [2, 4].map(is_call).contains(&Some(true))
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

    fn check_roots(&mut self, record: &StatedMap, size: Option<i64>) {
        let safepoint = &record.map;
        let pointers = safepoint.derived.iter().map(|derived| &derived.pointer);
        let mut seen = FxHashSet::default();
        let words = safepoint.roots.iter().chain(pointers).map(|&root| (root, self.abi.word as i64));
        for (location, width) in Vec::from_iter(words.chain(safepoint.narrow.iter().map(|&root| (root, 4)))) {
            let is_repeated = !seen.insert(location) && !self.image.rules.allows_duplicates;
            let cause = match location {
                _ if is_repeated => Some("is listed twice".to_owned()),
                Location::Register(reg) | Location::Memory { base: reg, .. }
                    if record.has_c_convention && self.abi.caller_saved().contains(reg) =>
                {
                    Some("relies on a register that the call does not preserve".to_owned())
                }
                Location::Register(reg) if reg == self.abi.sp => Some("is no reference".to_owned()),
                Location::Register(_) => None,
                Location::Memory { base, offset } => {
                    self.misplaced_slot(record, size, base, offset.into(), width)
                }
            };
            if let Some(cause) = cause {
                let root = location.text(self.abi);
                let kind = if is_repeated { Kind::DuplicateRoot } else { Kind::BadRoot };
                let message = format!("the root {root} {cause}");
                self.report(kind, safepoint.address, message).location = Some(root);
            }
        }
    }

    fn misplaced_slot(
        &self,
        StatedMap { map: safepoint, incoming, .. }: &StatedMap,
        size: Option<i64>,
        base: Reg,
        offset: i64,
        width: i64,
    ) -> Option<String> {
        let outside = |side: &str| {
            let size = size.map_or(String::new(), |size| format!(" of {size} bytes"));
            Some(format!("lies outside the frame{size}, {side}"))
        };
        if base == self.abi.sp && offset < 0 {
            return outside("below sp");
        }
        if offset % width != 0 {
            return Some(format!(
                "is not aligned to {}",
                if width == self.abi.word as i64 { "a word" } else { "its size" }
            ));
        }
        let from_caller = match base == self.abi.sp {
            true => offset - size?,
            false => offset - self.distance_to_caller(safepoint.address, base)?,
        };
        if size.is_some_and(|size| from_caller < -size) {
            return outside("below sp");
        }
        if from_caller >= *incoming as i64 {
            return outside("in its caller's");
        }
        let slot = Saved::FromCallerSp((from_caller & -(self.abi.word as i64)).try_into().ok()?);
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
        self.report(Kind::BadFrame, address, message);
    }

    fn report(&mut self, kind: Kind, address: u64, message: String) -> &mut Finding {
        let mut finding = Finding::new(kind, message);
        finding.function = Some(self.function.name.clone());
        finding.offset = Some(address - self.function.address);
        self.findings.push_mut(finding)
    }
}

/// A record says so, or in a file that has such conventions a call is followed by what takes the space back.
fn may_have_popping_callee(image: &Image, code: &[Instruction]) -> bool {
    let lowers_sp = |effect: &Effect| matches!(*effect, Effect::Add { to, sum, .. } if to == image.c_abi.sp && sum.offset < 0);
    !image.popping_calls.is_empty()
        && code.array_windows().any(|[call, next]| match image.popping_calls.get(&call.end()) {
            Some(stated) if stated.is_sure => true,
            _ => matches!(call.flow, Flow::Call(_)) && next.effects().iter().any(lowers_sp),
        })
}

/// Pushed arguments show as sp falling twice with nothing saved, which no prologue does.
fn pushes_arguments(abi: &Abi, frames: &[(Range<u64>, Frame)]) -> bool {
    if frames.is_empty() {
        // The analysis gave up, as it does where a callee pops them.
        return true;
    }
    let falls = |[(_, from), (_, to)]: &[(Range<u64>, Frame); 2]| {
        let saves_nothing = from.saved.len() == to.saved.len();
        Some(to.caller_sp.1 - from.caller_sp.1).filter(|&step| step > 0 && saves_nothing)
    };
    let steps: Vec<_> = frames.array_windows().map(falls).collect();
    let word = Some(abi.word as i64);
    (steps.array_windows()).any(|[first, second]| first.is_some() && *second == word)
}
