//! What an import leaves in the registers that it may change.

use std::hash::Hasher;

use jitrig_targets::{
    CodeAddress, Comparison, Condition, Effect, Flow, Instruction, ItState, Reg, RegSet, decode,
};
use rustc_hash::{FxHashMap, FxHasher};

use crate::guest::Guest;
use crate::machine::Machine;

/// With a register's number, what it holds on entry and after an import has spoilt it.
pub(crate) const FILLER: u64 = 0x0ca1_1ee5_7ca1_1e00;
/// For each variant, the filler of general registers and of lanes. No two have a byte in common,
/// and a lane's is a moderate number as a double or as two floats.
const FILLERS: [(u64, u64); Spoiler::VARIANTS] = [
    (FILLER, 0x41a1_1ee5_4ca1_1e00),
    (0x735e_e11a_7d5e_e189, 0xc19e_e11a_c95e_e189),
    (0x1b3c_5a4d_7e3c_5a44, 0x403c_5a4d_423c_5a44),
];
/// In this variant, a register that the code goes on to test is zero instead.
const ZERO_VARIANT: usize = 2;
/// How many instructions after a call are searched for such tests.
const SEARCHED: usize = 64;

/// What the code just after a call does with the registers that the call may spoil, results aside.
#[derive(Clone, Copy, Default)]
struct Uses {
    /// Those that it compares or branches on, the flags among them.
    tested: RegSet,
    /// Whether some path does not set all the flags anew.
    keeps_flags: bool,
}

/// What was found after one call, and in which code.
struct Search {
    uses: Uses,
    instructions: Vec<CodeAddress>,
    digest: u64,
}

#[derive(Default)]
pub struct Spoiler {
    variant: usize,
    /// By return address.
    searches: FxHashMap<CodeAddress, Search>,
    /// Whether some code may test what an import has spoilt. One variant could pass that by chance.
    pub is_tested: bool,
}

impl Spoiler {
    /// A run that keeps nothing in spoilt registers is the same with each of this many.
    pub const VARIANTS: usize = 3;

    #[inline]
    fn uses(&mut self, machine: &Machine) -> Uses {
        let holds = |known: &&Search| {
            !machine.has_changed_code() || digest(machine, &known.instructions) == known.digest
        };
        self.searches
            .get(&machine.pc())
            .filter(holds)
            .map(|known| known.uses)
            .unwrap_or_else(|| self.search(machine))
    }

    #[cold]
    fn search(&mut self, machine: &Machine) -> Uses {
        let (uses, instructions) = uses_after_call(machine);
        self.searches
            .insert(machine.pc(), Search { uses, digest: digest(machine, &instructions), instructions });
        uses
    }
}

impl Guest<'_> {
    /// Makes imports leave other values behind. Call it before the run.
    pub fn vary_spoiling(&mut self, variant: usize) {
        let (abi, tagging) = (self.machine.abi(), &self.heap.tagging);
        let filler = |n: usize| abi.truncate(tagging.tagged(FILLERS[variant].0 + 8 * n as u64));
        self.machine.set_filler(std::array::from_fn(filler));
        self.spoiler = Spoiler { variant, ..Spoiler::default() };
    }

    /// Spoils `registers` and the stack below sp, as a real callee would.
    pub fn spoil_registers(&mut self, registers: RegSet) {
        let spoilt = self.with_monitor(|monitor, guest| monitor.clobbers(guest, registers));
        let (machine, spoiler) = (&mut self.machine, &mut self.spoiler);
        machine.fill(spoilt);
        let lanes = spoilt.and(machine.written_lanes());
        if !lanes.is_empty() {
            machine.set_lanes(lanes, |lane| FILLERS[spoiler.variant].1 + 8 * u64::from(lane));
        }
        let uses = spoiler.uses(machine);
        // Where calls are not watched, a patch may land between here and the use.
        if spoilt.contains(Reg::FLAGS) && (uses.keeps_flags || machine.call_watch().is_none()) {
            machine.set_flag_pattern(spoiler.variant);
        }
        let tested = spoilt.and(uses.tested);
        spoiler.is_tested |= !tested.is_empty();
        if spoiler.variant == ZERO_VARIANT && !tested.is_empty() {
            tested.and(RegSet::GENERAL).iter().for_each(|reg| machine.set_reg(reg, 0));
            machine.set_lanes(tested.and(lanes), |_| 0);
        }
        let sp = machine.reg(self.sp);
        machine.memory_mut().spoil_stack_below(sp);
    }

    /// The register that the harness fills with this made-up value.
    pub fn register_filled_with(&self, word: u64) -> Option<Reg> {
        let is_filler = |reg: &Reg| {
            [&self.entry_filler, self.machine.filler()].iter().any(|all| all[reg.index()] == word)
        };
        self.machine.abi().registers().iter().find(is_filler)
    }
}

fn bytes_at(machine: &Machine, pc: CodeAddress) -> &[u8] {
    machine.memory().bytes_up_to(pc.address(), 16)
}

fn digest(machine: &Machine, instructions: &[CodeAddress]) -> u64 {
    let mut hasher = FxHasher::default();
    instructions.iter().for_each(|&pc| hasher.write(bytes_at(machine, pc)));
    hasher.finish()
}

/// Follows each path from the pc to a call, a return or an indirect jump. Gives the instructions on them too.
fn uses_after_call(machine: &Machine) -> (Uses, Vec<CodeAddress>) {
    let abi = machine.isa().abi();
    let results = RegSet::from(abi.result) | abi.second_result | RegSet::lanes(0, abi.lanes_per_register - 1);
    let mut pending = vec![(machine.pc(), ItState::default(), abi.clobbered_by_call().minus(results))];
    let (mut seen, mut uses) = (Vec::new(), Uses::default());
    while let Some((pc, mut it, spoilt)) = pending.pop() {
        // Another path here may have set more of them anew.
        if seen.iter().any(|&(known, then)| known == pc && spoilt.minus(then).is_empty()) {
            continue;
        }
        seen.push((pc, spoilt));
        let instruction = decode(machine.isa(), bytes_at(machine, pc), pc, &mut it);
        let has_flags = spoilt.contains(Reg::FLAGS);
        let Some(instruction) = instruction.filter(|known| !known.is_unknown() && seen.len() <= SEARCHED)
        else {
            uses.keeps_flags |= has_flags;
            continue;
        };
        let (writes, tested) = (instruction.writes(), tested_by(&instruction).and(spoilt));
        uses.tested = uses.tested | tested;
        // Some flags outlive an instruction that sets the others, even where its effects do not say so.
        let subtracts =
            |effect: &Effect| matches!(effect, Effect::Compare { comparison: Comparison::Subtract, .. });
        let compares = instruction.effects().iter().any(subtracts);
        let touches_flags = (instruction.reads() | writes).contains(Reg::FLAGS);
        let leaves = matches!(
            instruction.flow,
            Flow::Call(_) | Flow::Return | Flow::Jump(None) | Flow::ConditionalJump(None)
        );
        uses.keeps_flags |=
            has_flags && (leaves || touches_flags && (!compares || instruction.reads().contains(Reg::FLAGS)));
        if !leaves {
            let next = instruction.flow.falls_through().then_some((pc.at(instruction.end()), it));
            let target = instruction.flow.target().map(|target| (target, ItState::default()));
            pending.extend(next.into_iter().chain(target).map(|(pc, it)| (pc, it, spoilt.minus(writes))));
        }
    }
    (uses, seen.into_iter().map(|(pc, _)| pc).collect())
}

/// The registers whose values decide only a condition, or only the flags.
fn tested_by(instruction: &Instruction) -> RegSet {
    let (reads, writes) = (instruction.reads(), instruction.writes());
    let by_condition = instruction.condition.map_or(RegSet::EMPTY, Condition::reads);
    let status = RegSet::from(Reg::FLAGS) | Reg::FLOAT_STATE;
    if !writes.is_empty() && writes.minus(status).is_empty() {
        by_condition | reads.minus(status)
    } else {
        by_condition | reads.and(Reg::FLAGS.into()).minus(writes)
    }
}
