//! Routes values through a vector register: on their way to or from memory, or to another register.

use fastrand::Rng;
use jitrig::Isa;
use jitrig_targets::{Effect, Flow, Instruction, Reg, RegSet, Source};

use super::case::Case;

/// How an ISA moves a word to and from a vector register that calls may change.
struct Moves {
    vector: &'static str,
    between_registers: &'static str,
    load: &'static str,
    store: &'static str,
}

fn moves(isa: Isa) -> Moves {
    match isa {
        Isa::Arm => Moves { vector: "s15", between_registers: "vmov", load: "vldr", store: "vstr" },
        Isa::Arm64 => Moves { vector: "d31", between_registers: "fmov", load: "ldr", store: "str" },
        _ => Moves { vector: "xmm15", between_registers: "movq", load: "movq", store: "movq" },
    }
}

pub fn route(mut case: Case, rng: &mut Rng) -> Option<Case> {
    // An interrupt could come while a reference is in the vector register, which no map can list.
    (!case.keys.contains_key("interruptible")).then_some(())?;
    let (isa, mut uses_vectors) = (case.isa, false);
    let routed = case.rewrite(|statement, instruction| {
        uses_vectors |= !(instruction.reads() | instruction.writes()).and(RegSet::LANES).is_empty();
        routed(isa, statement, instruction).filter(|_| rng.u8(..4) > 0)
    })?;
    // `vldr` reaches less far than `ldr`.
    (routed > 0 && !uses_vectors && !case.counts_bytes() && case.assembled().is_some()).then_some(case)
}

fn routed(isa: Isa, statement: &str, instruction: &Instruction) -> Option<String> {
    let (abi, Moves { vector, between_registers: mov, load, store }) = (isa.abi(), moves(isa));
    let name = |reg: Reg| (reg.is_general() && reg != abi.sp).then(|| abi.name(reg));
    let is_word = |bytes: u8| u64::from(bytes) == abi.word;
    let memory = || statement.get(statement.find('[')?..=statement.find(']')?);
    if instruction.flow != Flow::Next || instruction.condition.is_some() {
        return None;
    }
    Some(match *instruction.effects() {
        [Effect::Copy { to, from: Source::Register(from), width }] if is_word(width.bytes) => {
            format!("{mov} {vector}, {}\n{mov} {}, {vector}", name(from)?, name(to)?)
        }
        [Effect::Load { to, address, width, ordering }]
            if is_word(width.bytes) && address.index.is_none() && ordering == Default::default() =>
        {
            format!("{load} {vector}, {}\n{mov} {}, {vector}", memory()?, name(to)?)
        }
        [Effect::Store { from: Source::Register(from), address, bytes, ordering }]
            if is_word(bytes) && address.index.is_none() && ordering == Default::default() =>
        {
            let [first, second] = if isa == Isa::X86_64 { [memory()?, vector] } else { [vector, memory()?] };
            format!("{mov} {vector}, {}\n{store} {first}, {second}", name(from)?)
        }
        _ => return None,
    })
}
