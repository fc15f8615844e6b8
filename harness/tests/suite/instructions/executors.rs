//! Holds jitrig's machine against other executors: qemu-user, and on x86-64 the host's processor.
//!
//! On each input the machine must agree, or say that the instruction is not checkable.
//! The long form adds compiled programs, and the ELF files in the path list `JITRIG_FUZZ_LIBRARIES`.

use std::collections::BTreeSet;

use fastrand::Rng;
use iced_x86::Mnemonic;
use jitrig_targets::{Effect, Flow, Isa, Reg, RegSet};
use jitrig_vm::machine::Event;
use rstest::rstest;

use super::effects::{self, asks_the_system};
use super::float::{self, parse_x86};
use super::forms::{CORPUS, Form, assembled, random_forms};
use super::interpreter::Prediction;
use super::runner::{DATA, Emulated, Reference, Runner};
use super::state::{PAGE, State};
use super::{programs, rounds};

const SIGILL: i32 = 4;
const SIGFPE: i32 = 8;
const TRIALS: usize = 8;

/// The same form, with a rip-relative operand moved into the page of data.
fn aimed(form: &Form) -> Form {
    let Some(literal) = form.instruction.literal.filter(|_| form.isa == Isa::X86_64) else {
        return form.clone();
    };
    let [old, new] =
        [literal, DATA + PAGE / 2].map(|to| (to.wrapping_sub(form.instruction.end()) as u32).to_le_bytes());
    let mut bytes = form.instruction.bytes().to_vec();
    let at = bytes.windows(4).position(|window| window == old).unwrap();
    bytes[at..at + 4].copy_from_slice(&new);
    Form::new(form.isa, &bytes, form.at, form.it).unwrap_or_else(|| form.clone())
}

/// Random inputs with which it accesses only the page of data, if some can be found.
fn inputs(form: &Form, rng: &mut Rng) -> Option<State> {
    let (isa, mut state) = (form.isa, effects::inputs(form, rng, false));
    state.float = float::random(form, rng);
    let place =
        |rng: &mut Rng| DATA + PAGE / 4 + if rng.u8(..4) == 0 { rng.u64(..2048) } else { 32 * rng.u64(..64) };
    let mut aimed = RegSet::EMPTY;
    for effect in form.instruction.effects() {
        match *effect {
            Effect::Load { address, .. } | Effect::Store { address, .. }
                if address.reads().and(aimed).is_empty() =>
            {
                let Some(free) =
                    address.base.or(address.index.map(|index| index.reg)).filter(|reg| reg.is_general())
                else {
                    continue;
                };
                let mut at = |value| {
                    state.set(isa, free, value);
                    address.evaluate(|reg| state.get(reg))
                };
                let (origin, step) = (at(0), at(1).wrapping_sub(at(0)));
                at((place(rng).wrapping_sub(origin) as i64).checked_div(step as i64)? as u64);
                aimed = aimed | address.reads();
            }
            Effect::Block { to, from, .. } => {
                [to].into_iter().chain(from).for_each(|reg| state.set(isa, reg, place(rng)))
            }
            Effect::Scan { at, .. } | Effect::Cache(_, at) => state.set(isa, at, place(rng)),
            _ => {}
        }
    }
    let predicted = Prediction::new(form, &state);
    let is_inside = |address: &u64| (DATA + 64..DATA + PAGE - 64).contains(&isa.abi().truncate(*address));
    (!predicted.strays && predicted.addresses.iter().all(is_inside)).then_some(state)
}

/// Whether two correct processors must agree on it, and the runner can hold it.
fn is_comparable(form: &Form) -> bool {
    let (instruction, mnemonic) = (&form.instruction, form.mnemonic());
    let is_named = |starts: &[&str]| starts.iter().any(|start| mnemonic.starts_with(start));
    let varies = match form.isa {
        // Approximations, and what shows or sets more of the processor than the runner keeps.
        Isa::X86_64 => {
            use Mnemonic::*;
            let parsed = parse_x86(form);
            // A 16-bit double shift by more than 16 has no defined result, and AMD's is not Intel's.
            let may_overshift = matches!(parsed.mnemonic(), Shld | Shrd)
                && parsed.op1_register().size() == 2
                && parsed.try_immediate(2).ok().is_none_or(|count| count % 32 > 16);
            may_overshift
                || matches!(
                    parsed.mnemonic(),
                    Rcpss
                        | Rcpps
                        | Rsqrtss
                        | Rsqrtps
                        | Pushfq
                        | Popfq
                        | Fnstsw
                        | Fnstenv
                        | Fldenv
                        | Ldmxcsr
                        | Fldcw
                )
        }
        // Signatures, whose keys are random.
        Isa::Arm64 => is_named(&["pac", "aut", "xpac", "ldra"]),
        _ => is_named(&["msr", "vmsr", "vmrs", "setend", "cps"]),
    };
    let uses_thread = (instruction.reads() | instruction.writes()).contains(Reg::THREAD_POINTER);
    instruction.flow == Flow::Next
        && !instruction.is_unknown()
        && !uses_thread
        && !varies
        && !asks_the_system(form)
}

fn difference(form: &Form, before: &State, mut expected: State, mut found: State) -> Option<String> {
    if expected == found {
        return None;
    }
    float::keep_defined(form, &mut expected);
    float::keep_defined(form, &mut found);
    let regs = form.isa.abi().registers()
        | Reg::FLAGS
        | RegSet::lanes(0, if form.isa == Isa::Arm64 { 63 } else { 31 });
    let what = if let Some(reg) = regs.iter().find(|&reg| expected.get(reg) != found.get(reg)) {
        format!("{reg:?} is {:#x}, not {:#x}", found.get(reg), expected.get(reg))
    } else if let Some(&at) = expected.memory_unlike(&found).first() {
        let [found, expected] =
            [&found, &expected].map(|state| hex::encode(&state.memory[at..(at + 10).min(PAGE as usize)]));
        format!("memory at {at:#x} is {found}, not {expected}")
    } else {
        let (at, (found, expected)) =
            found.float.chunks(16).zip(expected.float.chunks(16)).enumerate().find(|(_, (a, b))| a != b)?;
        format!("the float state at {} is {}, not {}", 16 * at, hex::encode(found), hex::encode(expected))
    };
    let predicted = Prediction::new(form, before);
    let read = form.instruction.reads().iter().map(|reg| match reg {
        Reg::FLOAT_STATE => [0..4, 32..42, 48..58].map(|part| hex::encode(&before.float[part])).join(" "),
        _ => format!("{}={:#x}", reg.0, before.get(reg)),
    });
    let loaded: Vec<u8> = predicted.loaded.iter().map(|&at| before.memory[at]).collect();
    Some(format!("{what}\n    from {} [{}]", read.collect::<Vec<_>>().join(" "), hex::encode(loaded)))
}

#[derive(Default)]
struct Tally {
    forms: usize,
    /// Inputs on which both ran the instruction.
    agreed: usize,
    /// The forms that agreed on some input.
    compared: usize,
    /// The mnemonics of those that the reference ran and the machine called not checkable.
    refused: BTreeSet<String>,
    wrong: Vec<String>,
}

struct Oracle {
    reference: Reference,
    emulated: Emulated,
    rng: Rng,
    tally: Tally,
}

impl Oracle {
    fn new(isa: Isa) -> Oracle {
        let runner = Runner::build(isa);
        Oracle {
            reference: runner.reference(),
            emulated: runner.emulated(),
            rng: super::seeded(),
            tally: Tally::default(),
        }
    }

    fn try_form(&mut self, form: &Form, rounds: usize) {
        let (form, tally) = (&aimed(form), &mut self.tally);
        let (agreed_before, mut refusals) = (tally.agreed, 0);
        tally.forms += 1;
        'rounds: for _ in 0..rounds {
            let batch: Vec<_> = (0..TRIALS).filter_map(|_| inputs(form, &mut self.rng)).collect();
            for (before, expected) in batch.iter().zip(self.reference.outcomes(form, &batch)) {
                // An extension or an encoding that the reference lacks.
                if matches!(expected, Err(SIGILL)) {
                    break 'rounds;
                }
                let complaint = match (expected, self.emulated.outcome(form, before)) {
                    (Ok(expected), Ok(found)) => {
                        tally.agreed += 1;
                        difference(form, before, expected, found)
                    }
                    (Ok(_), Err(Event::Unreliable)) => {
                        refusals += 1;
                        None
                    }
                    (Ok(_), Err(event)) => Some(format!("the machine stops with {event:?}")),
                    (Err(SIGFPE), Ok(_)) => Some("the machine raises no exception".to_owned()),
                    // Alignment, which the machine does not enforce.
                    (Err(_), _) => None,
                };
                if let Some(complaint) = complaint {
                    return tally.wrong.push(format!("{form}: {complaint}"));
                }
            }
            if refusals >= TRIALS && tally.agreed == agreed_before {
                break;
            }
        }
        tally.compared += usize::from(tally.agreed > agreed_before);
        if refusals > 0 {
            tally.refused.insert(form.mnemonic());
        }
    }

    fn try_all<'a>(
        &mut self,
        source: &str,
        forms: impl IntoIterator<Item = &'a Form>,
        rounds: usize,
    ) -> Tally {
        forms.into_iter().filter(|form| is_comparable(form)).for_each(|form| self.try_form(form, rounds));
        let mut tally = std::mem::take(&mut self.tally);
        let Tally { forms, compared, agreed, refused, .. } = &tally;
        println!(
            "{source}: {compared} of {forms} forms compared, on {agreed} inputs; not checkable: {refused:?}"
        );
        // One for each mnemonic is enough to read.
        let count = tally.wrong.len();
        tally.wrong.sort();
        tally.wrong.dedup_by(|a, b| {
            a.split([' ', '.']).next() == b.split([' ', '.']).next() && !a.starts_with("`lock")
        });
        assert!(count == 0, "{count} forms differ:\n{}", tally.wrong.join("\n"));
        tally
    }
}

#[rstest]
#[case(Isa::Arm)]
#[case(Isa::Arm64)]
#[cfg_attr(target_arch = "x86_64", case(Isa::X86_64))]
fn the_machine_agrees_on_what_compilers_emit(#[case] isa: Isa) {
    let (mut oracle, trials) = (Oracle::new(isa), rounds().unwrap_or(1));
    let corpus = oracle.try_all(&format!("{isa}, the corpus"), CORPUS.of(isa), trials);
    assert!(corpus.forms > 150 && 10 * corpus.compared > 9 * corpus.forms);
    if rounds().is_some() {
        let compiled =
            oracle.try_all(&format!("{isa}, programs and libraries"), programs::forms(isa).of(isa), trials);
        assert!(compiled.compared > corpus.compared);
    }
}

#[rstest]
#[case(Isa::Arm, false)]
#[case(Isa::Arm, true)]
#[case(Isa::Arm64, false)]
#[cfg_attr(target_arch = "x86_64", case(Isa::X86_64, false))]
fn the_machine_agrees_on_random_encodings(#[case] isa: Isa, #[case] thumb: bool) {
    let forms = random_forms(isa, thumb);
    let tally = Oracle::new(isa).try_all(&format!("{isa}, random encodings"), &forms, 1);
    assert!(2 * tally.compared > tally.forms);
}

/// Ordinary code needs these, so it is not enough to refuse them.
#[rstest]
#[case(Isa::Arm, include_str!("corrected-arm.s"))]
#[case(Isa::Arm64, include_str!("corrected-arm64.s"))]
#[cfg_attr(target_arch = "x86_64", case(Isa::X86_64, include_str!("corrected-x86-64.s")))]
fn what_unicorn_gets_wrong_is_corrected(#[case] isa: Isa, #[case] text: &str) {
    let forms = assembled(isa, text);
    let tally = Oracle::new(isa).try_all("errata", &forms, 20 * rounds().unwrap_or(1));
    assert_eq!((tally.compared, tally.refused), (forms.len(), BTreeSet::new()));
}

/// Unicorn cannot show the effects of these.
#[cfg(target_arch = "x86_64")]
#[test]
fn avx_instructions_have_the_effects_that_the_host_shows() {
    let forms = assembled(Isa::X86_64, include_str!("avx.s"));
    forms.iter().for_each(effects::assert_not_vague);
    let (mut host, mut rng) = (Runner::build(Isa::X86_64).reference(), super::seeded());
    let random = random_forms(Isa::X86_64, false);
    let is_vex = |form: &&Form| matches!(form.instruction.bytes()[0], 0xc4 | 0xc5) && is_comparable(form);
    let mut ran = 0;
    for form in forms.iter().chain(random.iter().filter(is_vex)).map(aimed) {
        let checked = effects::check(&mut host, &form, &mut rng, |rng, _| inputs(&form, rng));
        ran += usize::from(
            checked.unwrap_or_else(|why| panic!("{form}: {why}\n{:x?}", form.instruction.effects())),
        );
    }
    assert!(ran > forms.len());
}
