//! What an import leaves in the registers that it may change.

use jitrig_model::reference::Tagging;
use jitrig_targets::{Abi, CodeAddress, Effect, Flow, Instruction, Reg, RegSet};
use rustc_hash::FxHashMap;

use crate::guest::Guest;
use crate::machine::{Machine, Registers};

/// With a register's number, what it holds on entry and after an import has spoilt it.
pub(crate) const FILLER: u64 = 0x0ca1_1ee5_7ca1_1e00;
/// For each variant, the filler of general registers and of lanes. No two have a byte in common,
/// and a lane's is a moderate number as a double or as two floats.
const FILLERS: [(u64, u64); Spoiler::VARIANTS] = [
    (FILLER, 0x41a1_1ee5_4ca1_1e00),
    (0x735e_e11a_7d5e_e189, 0xc19e_e11a_c95e_e189),
    (0x1b3c_5a4d_7e3c_5a44, 0x403c_5a4d_423c_5a44),
];
/// How many instructions after a call are searched for a use of the flags.
const FLAG_SEARCH: usize = 64;

/// What the code after a call does with the flags, from the most innocent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FlagUse {
    Overwrites,
    Unknown,
    Tests,
}

pub struct Spoiler {
    variant: usize,
    pub(crate) filler: Registers,
    /// By return address.
    flag_uses: FxHashMap<CodeAddress, FlagUse>,
    /// Whether some code may test flags that an import has spoilt. One variant cannot judge that.
    pub flags_tested: bool,
}

impl Spoiler {
    /// A run that keeps nothing in spoilt registers is the same with each of this many.
    pub const VARIANTS: usize = 3;

    pub(crate) fn new(abi: &Abi, tagging: &Tagging, variant: usize) -> Self {
        let filler = std::array::from_fn(|n| abi.truncate(tagging.tagged(FILLERS[variant].0 + 8 * n as u64)));
        Spoiler { variant, filler, flag_uses: FxHashMap::default(), flags_tested: false }
    }
}

impl Guest<'_> {
    /// Makes imports leave other values behind. Call it before the run.
    pub fn vary_spoiling(&mut self, variant: usize) {
        self.spoiler = Spoiler::new(self.image.isa.abi(), &self.heap.tagging, variant);
    }

    /// Spoils `registers` and the stack below sp, as a real callee would.
    pub fn spoil_registers(&mut self, registers: RegSet) {
        let spoilt = self.with_monitor(|monitor, guest| monitor.clobbers(guest, registers));
        let (machine, spoiler) = (&mut self.machine, &mut self.spoiler);
        for reg in spoilt.and(machine.registers_unlike(&spoiler.filler)).iter() {
            machine.set_reg(reg, spoiler.filler[reg.index()]);
        }
        let lanes = spoilt.and(machine.written_lanes());
        if !lanes.is_empty() {
            machine.set_lanes(lanes, |lane| FILLERS[spoiler.variant].1 + 8 * u64::from(lane));
        }
        if spoilt.contains(Reg::FLAGS) {
            let used = *spoiler.flag_uses.entry(machine.pc()).or_insert_with(|| flag_use(machine));
            spoiler.flags_tested |= used == FlagUse::Tests;
            // A patch may have changed the code since it was searched.
            if used != FlagUse::Overwrites || machine.call_watch().is_none() {
                machine.set_flag_pattern(spoiler.variant);
            }
        }
        let sp = machine.reg(self.image.convention.sp);
        machine.memory_mut().spoil_stack_below(sp);
    }

    /// The register that the harness fills with this made-up value.
    pub fn register_filled_with(&self, word: u64) -> Option<Reg> {
        let is_filler =
            |reg: &Reg| [&self.entry_filler, &self.spoiler.filler].iter().any(|all| all[reg.index()] == word);
        self.image.isa.abi().registers().iter().find(is_filler)
    }
}

/// Follows each path from the pc to the first instruction that has to do with the flags.
fn flag_use(machine: &Machine) -> FlagUse {
    let (mut pending, mut seen, mut worst) = (vec![machine.pc()], Vec::new(), FlagUse::Overwrites);
    while let Some(pc) = pending.pop() {
        if seen.contains(&pc) {
            continue;
        }
        seen.push(pc);
        let instruction = machine.instruction_at(pc).filter(|_| seen.len() <= FLAG_SEARCH);
        match instruction.as_ref().map_or(Some(FlagUse::Unknown), own_flag_use) {
            Some(used) => worst = worst.max(used),
            None => pending.extend(instruction.into_iter().flat_map(|instruction| {
                let next = instruction.flow.falls_through().then_some(pc.at(instruction.end()));
                next.into_iter().chain(instruction.flow.target())
            })),
        }
    }
    worst
}

fn own_flag_use(instruction: &Instruction) -> Option<FlagUse> {
    let (reads, writes) =
        (instruction.reads().contains(Reg::FLAGS), instruction.writes().contains(Reg::FLAGS));
    // Some flags outlive an instruction that sets the others, even where its effects do not say so.
    let sets_all = |effect: &Effect| matches!(effect, Effect::Compare { .. });
    match instruction.flow {
        _ if reads && !writes => Some(FlagUse::Tests),
        _ if writes && !reads && instruction.effects().iter().any(sets_all) => Some(FlagUse::Overwrites),
        _ if writes || instruction.is_unknown() => Some(FlagUse::Unknown),
        Flow::Call(_) | Flow::Return | Flow::Jump(None) | Flow::ConditionalJump(None) => {
            Some(FlagUse::Unknown)
        }
        _ => None,
    }
}
