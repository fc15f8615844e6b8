//! Encodes a function's maps, and builds what the checker and the runtime use from those bytes.

use jitrig_model::error::{Context, Result};
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::stack_map::{Derived, FrameRule, Location, Saved, StackMap};
use jitrig_producers::art::{self, DexLocation, InvokeType, SLOT_BYTES};
use jitrig_producers::dart;
use jitrig_producers::llvm::section;
use jitrig_targets::{Reg, dart::conventions};
use jitrig_vm::Halt;

use super::{Code, Compiler, Purpose, last_argument};
use crate::Unit;
use crate::bytecode::{Function, FunctionId, Program};
use crate::faults::FaultKind;
use crate::settings::MapFormat;

/// Where a word is at a safepoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Register(Reg),
    /// Words above sp.
    Stack(usize),
}

/// What a compiler claims about a frame at one return address.
#[derive(Clone, Debug, Default)]
pub(crate) struct FrameMap {
    pub roots: Vec<Home>,
    /// Each pointer with its base.
    pub derived: Vec<(Home, Home)>,
    /// Words that a slow path has pushed.
    pub pushed: usize,
    /// In optimised code, the frames that it stands for. The masks and the native pc are unset.
    pub frames: Option<art::StackMap>,
}

/// Each variable has two dex registers. A tagged word uses the first, and a raw double both.
pub(crate) fn dex_registers(function: &Function) -> usize {
    2 * (function.locals + function.max_stack)
}

/// Finds a method as ART does: by its class and name, among the methods that the invoke type picks.
fn resolve(program: &Program, index: u32, invoke: InvokeType) -> Option<FunctionId> {
    let reference = program.functions.get(index as usize)?;
    let Some(class) = reference.class else {
        return (invoke == InvokeType::Static).then_some(index as usize);
    };
    let is_direct = reference.name == "init";
    let fits = match invoke {
        InvokeType::Static => false,
        InvokeType::Direct => is_direct,
        InvokeType::Virtual | InvokeType::Super => !is_direct,
        InvokeType::Interface => program.interface_methods.contains(&reference.name),
    };
    program.method(class, &reference.name).filter(|_| fits)
}

pub(super) fn encode_and_read_back(
    compiler: &mut Compiler,
    code: &mut Code,
    slots: usize,
    mut maps: Vec<(u64, FrameMap)>,
) -> Result<Vec<StackMap>, Halt> {
    let unit = compiler.unit;
    let name = &unit.program.functions[code.function].full_name;
    for (address, map) in &mut maps {
        let mut strikes = |kind| compiler.seeder.strikes(kind, name);
        let site = code.descriptors[address];
        if site.purpose != Purpose::Deoptimise {
            seed_roots(map, unit.settings.maps(), site.words - slots..site.words, &mut strikes);
        }
        map.frames.iter_mut().for_each(|frames| seed_frames(frames, &mut strikes));
        compiler.seeder.was_at(*address);
    }
    let mut strikes = |kind| compiler.seeder.strikes(kind, name);
    let mut codec = Codec { unit, code, slots };
    let is_optimised = maps.iter().any(|(_, map)| map.frames.is_some());
    let mut art_maps = Vec::new();
    if is_optimised || unit.settings.maps() == MapFormat::Art {
        art_maps = codec.art(&maps, is_optimised)?;
    }
    let is_safepoint = |address: &u64| {
        let site = codec.code.descriptors.get(address);
        site.is_none_or(|site| site.purpose != Purpose::Deoptimise)
    };
    maps.retain(|(address, _)| is_safepoint(address));
    let art_safepoints = art_maps.iter().map(|map| codec.art_roots(map));
    let mut safepoints = match unit.settings.maps() {
        MapFormat::Art => art_safepoints.filter(|record| is_safepoint(&record.address)).collect(),
        MapFormat::Dart | MapFormat::Jvm => codec.dart(&maps).at(name)?,
        MapFormat::Llvm => codec.llvm(&maps).at(name)?,
    };
    for safepoint in &mut safepoints {
        let mut rule = frame_rule(unit, &code.saved);
        rule.caller_sp.1 += i64::from(strikes(FaultKind::FrameSize)) * unit.isa.word() as i64;
        safepoint.frame = Some(rule);
        safepoint.address -= u64::from(strikes(FaultKind::ShiftPc));
    }
    let by_address = |map: art::StackMap| (code.entry + u64::from(map.native_pc), map);
    code.inline_info = is_optimised.then(|| art_maps.into_iter().map(by_address).collect());
    Ok(safepoints)
}

pub(crate) fn frame_rule(unit: &Unit, saved: &[Reg]) -> FrameRule {
    let (roles, word) = (conventions(unit.isa), unit.isa.word() as i64);
    let at = |words: i64| Saved::At(Location::Memory { base: roles.frame, offset: (words * word) as i32 });
    let spilled = (0..).zip(saved).map(|(slot, &register)| (register, at(roles.first_local - slot)));
    FrameRule {
        caller_sp: (roles.frame, last_argument(unit.isa) * word),
        return_address: at(1),
        saved: spilled.chain([(roles.frame, at(0))]).collect(),
    }
}

fn seed_roots(
    map: &mut FrameMap,
    format: MapFormat,
    spill_slots: std::ops::Range<usize>,
    strikes: &mut impl FnMut(FaultKind) -> bool,
) {
    let roots = map.roots.clone();
    // Dart's maps have no bits for outgoing arguments.
    let arguments = if format.names_registers() { 0..0 } else { map.pushed..spill_slots.start };
    let is_fixed = |root: &Home| {
        matches!(root, Home::Stack(word) if arguments.contains(word))
            || map.derived.iter().any(|(_, base)| base == root)
    };
    map.roots.retain(|root| is_fixed(root) || !strikes(FaultKind::DropRoot));
    let is_derived = |home: &Home| map.derived.iter().any(|(pointer, _)| pointer == home);
    let is_listed: rustc_hash::FxHashSet<usize> = (roots.iter())
        .filter_map(|root| if let Home::Stack(word) = root { Some(*word) } else { None })
        .collect();
    let unlisted = spill_slots.filter(|word| !is_listed.contains(word)).map(Home::Stack);
    map.roots.extend(unlisted.filter(|home| !is_derived(home) && strikes(FaultKind::AddRoot)));
    for (_, base) in &mut map.derived {
        let other = roots.iter().find(|root| *root != base);
        *base = *other.filter(|_| strikes(FaultKind::SwapBase)).unwrap_or(base);
    }
}

fn seed_frames(map: &mut art::StackMap, strikes: &mut impl FnMut(FaultKind) -> bool) {
    for frame in &mut map.inlined {
        if strikes(FaultKind::InvokeType) {
            frame.invoke_type = InvokeType::ALL[(frame.invoke_type as usize + 1) % 5];
        }
        frame.dex_pc += u32::from(strikes(FaultKind::InlinePc));
    }
    let inlined = map.inlined.iter_mut().map(|frame| &mut frame.registers);
    for variable in inlined.chain([&mut map.registers]).flat_map(|all| all.chunks_mut(2)) {
        if variable[0].is_some() && strikes(FaultKind::InlineValue) {
            variable.copy_from_slice(&[Some(DexLocation::Constant(0x0bad_0bac)), None]);
        }
    }
}

struct Codec<'a> {
    unit: &'a Unit,
    code: &'a mut Code,
    slots: usize,
}

impl Codec<'_> {
    fn offset(&self, address: u64) -> u32 {
        (address - self.code.entry) as u32
    }

    fn stack(&self, bytes: u64) -> Location {
        Location::Memory { base: conventions(self.unit.isa).stack, offset: bytes as i32 }
    }

    fn location(&self, home: Home) -> Location {
        match home {
            Home::Register(register) => Location::Register(register),
            Home::Stack(word) => self.stack(word as u64 * self.unit.isa.word()),
        }
    }

    fn dart(&mut self, maps: &[(u64, FrameMap)]) -> Result<Vec<StackMap>> {
        let bitmap = |(address, map): &(u64, FrameMap)| {
            let mut tagged = vec![false; self.code.descriptors[address].words];
            for root in &map.roots {
                if let Home::Stack(word) = *root {
                    tagged[word] = true;
                }
            }
            dart::Stackmap {
                pc_offset: self.offset(*address),
                spill_slots: tagged.iter().rev().take(self.slots).copied().collect(),
                saved_registers: tagged[..map.pushed].iter().rev().copied().collect(),
            }
        };
        let bytes = dart::encode(&maps.iter().map(bitmap).collect::<Vec<_>>());
        let safepoint = |map: dart::Stackmap| {
            let address = self.code.entry + u64::from(map.pc_offset);
            let words = map.tagged_words(self.code.descriptors.get(&address)?.words)?;
            let roots = words.into_iter().map(|word| self.location(Home::Stack(word)));
            Some(StackMap { address, roots: roots.collect(), ..StackMap::default() })
        };
        let safepoints = dart::decode(&bytes)?.into_iter().filter_map(safepoint).collect();
        self.code.tables.push(("dart", bytes));
        Ok(safepoints)
    }

    fn llvm(&mut self, maps: &[(u64, FrameMap)]) -> Result<Vec<StackMap>> {
        let abi = self.unit.isa.abi();
        let record = |(address, map): &(u64, FrameMap)| {
            let pair =
                |&(pointer, base)| Derived { pointer: self.location(pointer), base: self.location(base) };
            let claim = StackMap {
                roots: map.roots.iter().map(|&root| self.location(root)).collect(),
                derived: map.derived.iter().map(pair).collect(),
                ..StackMap::default()
            };
            section::Record::for_safepoint(abi, self.offset(*address), &claim)
        };
        let bytes = section::write(&[section::Function {
            address: self.code.entry,
            stack_size: None,
            records: maps.iter().map(record).collect(),
        }])?;
        let mut safepoints = Vec::new();
        for function in section::read(&bytes)? {
            for record in &function.records {
                let address = function.address_of(record);
                safepoints.extend(record.statepoint().map(|s| s.safepoint(abi, address)).transpose()?);
            }
        }
        self.code.tables.push(("llvm", bytes));
        Ok(safepoints)
    }

    fn art(&mut self, maps: &[(u64, FrameMap)], is_optimised: bool) -> Result<Vec<art::StackMap>, Halt> {
        let (program, word) = (&self.unit.program, self.unit.isa.word());
        let stack_map = |(address, map): &(u64, FrameMap)| {
            let mut entry = map.frames.clone().unwrap_or_else(|| art::StackMap {
                dex_pc: self.code.descriptors[address].pc as u32,
                ..art::StackMap::default()
            });
            entry.native_pc = self.offset(*address);
            for root in &map.roots {
                match *root {
                    Home::Register(register) => entry.register_mask |= 1 << register.0,
                    Home::Stack(n) => {
                        _ = entry.stack_mask.insert((n as u64 * word) as u32 / SLOT_BYTES as u32)
                    }
                }
            }
            entry
        };
        let unreadable = |cause: &dyn std::fmt::Display| {
            let message =
                format!("no frames can be recovered from the CodeInfo of `{}`: {cause}", self.code.name);
            let mut finding = Finding::new(Kind::WrongCallStack, message);
            finding.function = Some(self.code.name.clone());
            Halt::from(finding)
        };
        let bytes =
            art::encode(&maps.iter().map(stack_map).collect::<Vec<_>>()).map_err(|e| unreadable(&e))?;
        let registers = |function: FunctionId| dex_registers(&program.functions[function]);
        let outer = if is_optimised { registers(self.code.function) } else { 0 };
        let decoded =
            art::decode(&bytes, outer, |index, invoke| resolve(program, index, invoke).map(registers));
        let decoded = decoded.map_err(|e| unreadable(&e))?;
        self.code.tables.push(("art", bytes));
        Ok(decoded)
    }

    fn art_roots(&self, map: &art::StackMap) -> StackMap {
        let registers =
            jitrig_targets::RegSet::of_general_bits(map.register_mask).iter().map(Location::Register);
        let slots = map.stack_mask.iter().map(|&slot| self.stack(u64::from(slot) * SLOT_BYTES as u64));
        StackMap {
            address: self.code.entry + u64::from(map.native_pc),
            roots: registers.chain(slots).collect(),
            ..StackMap::default()
        }
    }
}
