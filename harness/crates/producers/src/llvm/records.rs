//! Turns LLVM's records into safepoints and patch sites.
//!
//! A record says neither what it is nor how many bytes it reserves, so both are read from the code.

use std::collections::BTreeSet;
use std::ops::Range;

use jitrig_link::Table;
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::image::{Defect, Image, PatchSite, PoppingCall, Symbol};
use jitrig_model::stack_map::{Location, StackMap};
use jitrig_targets::{Effect, Flow, Instruction, Isa, Source};
use rustc_hash::FxHashMap;

use crate::llvm::section::{self, Function, Record};

/// A function's records, with what each turned out to be.
pub(super) struct Interpreted {
    pub function: Function,
    /// One for each record.
    pub meanings: Vec<Meaning>,
}

pub(super) enum Meaning {
    /// `reserved` is empty unless nops stand in for the call.
    Statepoint {
        safepoint: StackMap,
        reserved: Range<u64>,
    },
    Patchpoint(Range<u64>),
    /// With the most bytes that its shadow can span.
    Stackmap(Range<u64>),
    /// A statepoint that the model cannot hold.
    Unreadable(Error),
}

/// One file's functions, without those that the link discarded.
pub(super) fn read(image: &Image, tables: &[Table]) -> Result<Vec<Function>> {
    let mut functions = Vec::new();
    for table in tables.iter().filter(|table| table.name == section::SECTION) {
        functions.extend(section::read(&table.bytes).at(table.name)?);
    }
    functions.retain(|function| function.address != 0);
    if let Some(stray) = functions.iter().find(|f| !image.is_code(f.address)) {
        let (section, address) = (section::SECTION, stray.address);
        bail!("{section}: a function's address, {address:#x}, is not in the code");
    }
    Ok(functions)
}

/// Each function comes with the name of its file.
pub(super) fn add(image: &mut Image, functions: Vec<(&str, Function)>) -> Result<Vec<Interpreted>> {
    // A linker keeps one copy of a weak or COMDAT function, but the maps of all of them.
    let mut copies: FxHashMap<u64, Vec<_>> = FxHashMap::default();
    for (file, function) in functions {
        let same_address = copies.entry(function.address).or_default();
        same_address.push((file, function));
    }
    let mut copies: Vec<_> = copies.into_iter().collect();
    copies.sort_by_key(|(address, _)| *address);

    let (mut mapped, mut defects) = (Vec::new(), Vec::new());
    let mut code = Code::of(image, None);
    for (address, mut candidates) in copies {
        let symbol = image.symbols.function_at(address);
        if code.start != symbol.map(|symbol| symbol.address) {
            code = Code::of(image, symbol);
        }
        let fitting = candidates.iter().position(|(_, function)| code.fits(function));
        let (file, function) = candidates.swap_remove(fitting.unwrap_or(0));
        let place = format_args!("{file}: {}: `{}`", section::SECTION, image.symbols.describe(address));
        let meanings = code.meanings(&function);
        for (record, meaning) in function.records.iter().zip(&meanings) {
            if let Meaning::Unreadable(cause) = meaning {
                let error = Error::new(format_args!("{place}: the record at +{:#x}: {cause}", record.offset));
                match code.split(function.address_of(record)).0.last() {
                    Some(call) => defects.push(Defect { code: call.address..call.end(), error }),
                    None => return Err(error),
                }
            }
        }
        mapped.push(Interpreted { function, meanings });
    }
    image.defects.extend(defects);
    image.convention.varies_by_callee |= !mapped.is_empty();
    for Interpreted { function, meanings } in &mapped {
        for (record, meaning) in function.records.iter().zip(meanings) {
            let extent = match meaning {
                Meaning::Statepoint { safepoint, reserved } => {
                    image.safepoints.push(safepoint.clone());
                    if let Some(pops @ (None | Some(true))) = record.statepoint().map(|parts| parts.pops()) {
                        let call = PoppingCall {
                            is_sure: pops.is_some(),
                            frame: function.frame_size(image.isa.abi()),
                        };
                        image.popping_calls.insert(safepoint.address, call);
                    }
                    reserved.clone()
                }
                Meaning::Patchpoint(extent) | Meaning::Stackmap(extent) => extent.clone(),
                Meaning::Unreadable(_) => continue,
            };
            if !extent.is_empty() {
                let stands_for_call = matches!(meaning, Meaning::Statepoint { .. });
                image.patch_sites.push(PatchSite { id: record.id, extent, stands_for_call });
            }
        }
    }
    Ok(mapped)
}

/// One function's instructions.
struct Code {
    isa: Isa,
    start: Option<u64>,
    instructions: Vec<Instruction>,
    branch_targets: BTreeSet<u64>,
}

impl Code {
    fn of(image: &Image, function: Option<&Symbol>) -> Self {
        let instructions = function.map_or(Vec::new(), |function| image.instructions(function));
        let jumps = (instructions.iter()).filter(|i| !matches!(i.flow, Flow::Call(_)));
        Code {
            isa: image.isa,
            start: function.map(|function| function.address),
            branch_targets: jumps.filter_map(|jump| Some(jump.flow.target()?.address())).collect(),
            instructions,
        }
    }

    /// The instructions before `address`, and those from it on; neither if it splits one.
    fn split(&self, address: u64) -> (&[Instruction], &[Instruction]) {
        let count = self.instructions.partition_point(|i| i.end() <= address);
        match self.instructions.split_at(count) {
            ([.., last], _) if last.end() != address => (&[], &[]),
            parts => parts,
        }
    }

    fn follows_call(&self, address: u64) -> bool {
        let last = self.split(address).0.last();
        last.is_some_and(|last| matches!(last.flow, Flow::Call(_)) || last.is_nop())
    }

    fn ends_call(&self, address: u64) -> bool {
        self.split(address).0.last().is_some_and(|last| matches!(last.flow, Flow::Call(_)))
    }

    fn fits(&self, function: &Function) -> bool {
        let mut statepoints = (function.records.iter()).filter(|r| r.statepoint().is_some());
        statepoints.all(|record| self.follows_call(function.address_of(record)))
    }

    fn meanings(&self, function: &Function) -> Vec<Meaning> {
        let addresses = function.records.iter().map(|r| function.address_of(r));
        let addresses: BTreeSet<_> = addresses.collect();
        let mut statepoints = BTreeSet::new();
        let is_like_one = |r: &&Record| r.statepoint().is_some() && self.ends_call(function.address_of(r));
        let has_others = function.records.iter().filter(is_like_one).count() > 1;
        let meaning = |record: &Record| {
            let address = function.address_of(record);
            let safepoint = match record.has_statepoint_id() {
                true => Some(certain_statepoint(self.isa, record, address)),
                false if statepoints.contains(&address) => None,
                false => self.likely_statepoint(record, address, has_others),
            };
            let previous = addresses.range(..address).next_back();
            let next = addresses.range(address + 1..).next();
            let (before, after) = self.split(address);
            let before = &before[before.partition_point(|i| Some(&i.address) < previous)..];
            let after = &after[..after.partition_point(|i| next.is_none_or(|&n| i.address < n))];
            let extent = |part: &[Instruction]| address..part.last().map_or(address, Instruction::end);
            statepoints.extend(safepoint.is_some().then_some(address));
            match safepoint {
                Some(Err(cause)) => Meaning::Unreadable(cause),
                Some(Ok(safepoint)) => Meaning::Statepoint {
                    safepoint,
                    reserved: self.start_of_nops(before).unwrap_or(address)..address,
                },
                // Only patchpoints have live-outs.
                None if record.live_outs.is_empty() => Meaning::Stackmap(extent(self.shadow(after))),
                None => Meaning::Patchpoint(extent(self.patchpoint(after))),
            }
        };
        function.records.iter().map(meaning).collect()
    }

    /// A record with an id of the user's is a statepoint if it is shaped and placed like one. Roots
    /// that none could have speak against that, but a real call outweighs them if the function has
    /// other such records, or a value is paired with itself.
    fn likely_statepoint(&self, record: &Record, address: u64, has_others: bool) -> Option<Result<StackMap>> {
        let abi = self.isa.abi();
        let statepoint = record.statepoint().filter(|_| self.follows_call(address))?;
        let safepoint = statepoint.safepoint(abi, address);
        if self.ends_call(address)
            && (has_others || statepoint.pairs.iter().any(|[base, pointer]| base == pointer))
        {
            return Some(safepoint);
        }
        let safepoint = safepoint.ok()?;
        let pointers = safepoint.derived.iter().map(|derived| &derived.pointer);
        let is_lost = |location: &Location| matches!(*location, Location::Register(reg) if !abi.callee_saved.contains(reg));
        let loses_a_root = safepoint.roots.iter().chain(pointers).any(is_lost);
        (!(statepoint.has_c_convention() && loses_a_root)).then_some(Ok(safepoint))
    }

    /// Where the nops at the end of `code` start. Those before a label are padding.
    fn start_of_nops(&self, code: &[Instruction]) -> Option<u64> {
        let mut start = None;
        for nop in code.iter().rev().take_while(|i| i.is_nop()) {
            start = Some(nop.address);
            if self.branch_targets.contains(&nop.address) {
                break;
            }
        }
        start
    }

    /// A patchpoint is nops, after a call through a scratch register if it has a target.
    fn patchpoint<'a>(&self, code: &'a [Instruction]) -> &'a [Instruction] {
        let moves = code.iter().take_while(|i| builds_a_constant(i)).count();
        let calls = moves > 0 && code.get(moves).is_some_and(|i| i.flow == Flow::Call(None));
        let call = if calls { moves + 1 } else { 0 };
        let nops = self.block(code).iter().skip(call).take_while(|i| i.is_nop());
        &code[..call + nops.count()]
    }

    /// No return address lies inside a shadow, and past a jump or a return it is only nops.
    fn shadow<'a>(&self, code: &'a [Instruction]) -> &'a [Instruction] {
        let block = self.block(code);
        let Some(last) = block.iter().position(|i| i.flow != Flow::Next) else {
            return block;
        };
        let nops = match block[last].flow {
            Flow::Call(_) => 0,
            _ => block[last + 1..].iter().take_while(|i| i.is_nop()).count(),
        };
        &block[..=last + nops]
    }

    /// `code` up to the next branch target.
    fn block<'a>(&self, code: &'a [Instruction]) -> &'a [Instruction] {
        let start = code.first().map_or(0, |first| first.address);
        let end = self.branch_targets.range(start + 1..).next();
        &code[..code.partition_point(|i| end.is_none_or(|&end| i.address < end))]
    }
}

fn certain_statepoint(isa: Isa, record: &Record, address: u64) -> Result<StackMap> {
    match record.statepoint() {
        Some(statepoint) => statepoint.safepoint(isa.abi(), address),
        None => bail!("it has a statepoint's id, but not a statepoint's locations"),
    }
}

fn builds_a_constant(instruction: &Instruction) -> bool {
    matches!(
        instruction.effects(),
        [Effect::Copy { from: Source::Constant(_), .. }] | [Effect::Mask { .. }, Effect::Mask { .. }]
    )
}
