//! Holds each instruction's effects against a run of it.

use fastrand::Rng;
use jitrig_targets::errata::errata;
use jitrig_targets::{CodeAddress, Effect, Flow, Isa, ItState, Reg, RegSet, assemble};
use rstest::rstest;

use super::forms::{CORPUS, Form, assembled, random_forms};
use super::interpreter::Prediction;
use super::state::{CODE, Executor, State, bits_of, random_word};
use super::unicorn::Bare;

const TRIALS: usize = 4;
/// Random inputs often make a division or an aligned access fault.
const ATTEMPTS: usize = 100;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// Random inputs, with blocks kept short and, after the first attempt, addresses aligned.
pub fn inputs(form: &Form, rng: &mut Rng, aligns: bool) -> State {
    let mut state = State::random(form, rng);
    for effect in form.instruction.effects() {
        match *effect {
            Effect::Block { count, .. } | Effect::Scan { count, .. } => {
                state.set(form.isa, count, rng.u64(..6))
            }
            Effect::Load { address, .. } | Effect::Store { address, .. } if aligns => {
                address.reads().iter().for_each(|reg| state.set(form.isa, reg, state.get(reg) & !31));
            }
            _ => {}
        }
    }
    state
}

/// Whether it is the second half of an exclusive pair, which fails when it runs alone.
fn may_not_store(form: &Form) -> bool {
    let effects = form.instruction.effects();
    effects.iter().any(|effect| matches!(effect, Effect::Store { ordering, .. } if ordering.atomic))
        && !effects.iter().any(|effect| matches!(effect, Effect::Load { .. }))
}

/// What the run wrote is what the effects say.
fn check_outputs(
    form: &Form,
    seen: RegSet,
    predicted: &Prediction,
    before: &State,
    after: &State,
) -> Result<(), String> {
    let (instruction, abi) = (&form.instruction, form.isa.abi());
    let called = if matches!(instruction.flow, Flow::Call(_)) && predicted.happens {
        Some(abi.link.unwrap_or(abi.sp))
    } else {
        None
    };
    for reg in seen.iter().filter(|&reg| Some(reg) != called) {
        let (value, found) = (predicted.value(reg), after.get(reg));
        ensure!(
            (value.bits ^ found) & value.known & bits_of(form.isa, reg) == 0,
            "{reg:?} is {found:#x}, not {:#x}",
            value.bits
        );
    }
    let is_seen = |inputs: RegSet| inputs.minus(seen).is_empty();
    if !predicted.strays && called != Some(abi.sp) && !may_not_store(form) {
        for at in after.memory_unlike(before) {
            ensure!(predicted.stored.contains_key(&at), "it also stores at {at:#x}");
        }
        for (&at, byte) in predicted.stored.iter().filter(|(_, byte)| is_seen(byte.inputs)) {
            ensure!(
                (byte.bits as u8 ^ after.memory[at]) & byte.known as u8 == 0,
                "the byte at {at:#x} differs"
            );
        }
    }
    let next = form.at.offset(instruction.len as i64).bits();
    let target = predicted.registers.get(&Reg::TARGET);
    let goes_to = |to: u64| {
        after.pc == to
            || instruction.condition.is_none()
                && matches!(instruction.flow, Flow::ConditionalJump(_))
                && after.pc == next
    };
    let is_right = match instruction.flow {
        _ if !predicted.happens => after.pc == next,
        Flow::Next => after.pc == next,
        flow => match (flow.target(), target) {
            (Some(to), _) => goes_to(abi.truncate(to.bits())),
            // Processors differ on a target's top byte and its low bits.
            (None, target) => {
                target.is_some_and(|to| (to.bits ^ after.pc) & to.known & 0x00ff_ffff_ffff_fffc == 0)
            }
        },
    };
    ensure!(is_right, "it goes to {:#x}", after.pc);
    Ok(())
}

/// Changing some inputs changes only the outputs that the effects derive from them.
fn check_inputs(
    executor: &mut dyn Executor,
    form: &Form,
    predicted: &Prediction,
    before: &State,
    after: &State,
    rng: &mut Rng,
) -> Result<(), String> {
    let (instruction, seen) = (&form.instruction, executor.registers());
    let is_call = matches!(instruction.flow, Flow::Call(_));
    let pushed_to = RegSet::from_iter(is_call.then_some(form.isa.abi().sp));
    let decides = instruction.condition.map_or(RegSet::EMPTY, |condition| condition.reads()) | pushed_to;
    let counts = instruction.effects().iter().filter_map(|effect| match *effect {
        Effect::Block { count, .. } | Effect::Scan { count, .. } => Some(count),
        _ => None,
    });
    let fixed = decides | counts.collect::<RegSet>();
    let unread = seen.minus(instruction.reads() | fixed);
    let read = instruction.reads().and(seen).minus(fixed).iter().map(RegSet::from);
    for changed in std::iter::once(unread).chain(read) {
        let mut other = before.clone();
        for reg in changed.iter() {
            other.set(form.isa, reg, if reg == Reg::FLAGS { !before.get(reg) } else { random_word(rng) });
        }
        let changes_memory = changed == unread && !predicted.strays;
        if changes_memory {
            other.memory.rotate_left(3);
            predicted.loaded.iter().for_each(|&at| other.memory[at] = before.memory[at]);
        }
        let Some(result) = executor.run(form, &other) else { continue };
        let is_apart = |inputs: RegSet| inputs.and(changed).is_empty();
        for reg in seen.iter().filter(|&reg| after.get(reg) != result.get(reg) && !is_call) {
            ensure!(
                !is_apart(predicted.value(reg).inputs),
                "{reg:?} also depends on {changed:?} or on other memory"
            );
        }
        let is_stored_alike =
            predicted.stored.values().all(|byte| is_apart(byte.inputs)) && !may_not_store(form);
        for &at in predicted.stored.keys().filter(|_| is_stored_alike) {
            ensure!(after.memory[at] == result.memory[at], "the byte at {at:#x} also depends on {changed:?}");
        }
        ensure!(
            changed != unread || after.pc == result.pc,
            "the target also depends on {changed:?} or on other memory"
        );
    }
    Ok(())
}

/// `Ok(false)` if the executor could not run it.
pub fn check(
    executor: &mut dyn Executor,
    form: &Form,
    rng: &mut Rng,
    mut inputs: impl FnMut(&mut Rng, bool) -> Option<State>,
) -> Result<bool, String> {
    let (instruction, seen) = (&form.instruction, executor.registers());
    ensure!(!instruction.is_unknown(), "its effects are unknown");
    let mut never_written = instruction.writes().and(seen).minus(instruction.reads()).without(Reg::FLAGS);
    let (mut trials, mut faults, mut skips) = (0, 0, 0);
    while faults + skips < ATTEMPTS && (trials < TRIALS || !never_written.is_empty() && trials < ATTEMPTS) {
        let run = inputs(rng, faults > 0).and_then(|before| Some((executor.run(form, &before)?, before)));
        let Some((after, before)) = run else {
            faults += 1;
            continue;
        };
        let predicted = Prediction::new(form, &before);
        check_outputs(form, seen, &predicted, &before, &after)?;
        check_inputs(executor, form, &predicted, &before, &after, rng)?;
        never_written = never_written.iter().filter(|&reg| before.get(reg) == after.get(reg)).collect();
        trials += usize::from(predicted.happens);
        skips += usize::from(!predicted.happens);
    }
    ensure!(trials < ATTEMPTS || never_written.is_empty(), "it does not write {never_written:?}");
    Ok(trials > 0)
}

/// Whether its result comes from outside: the system, a clock, or the processor's own registers.
pub fn asks_the_system(form: &Form) -> bool {
    let text = form.instruction.text();
    ["svc", "syscall", "cpuid", "xgetbv", "rdtsc", "rdrand", "rdseed"]
        .iter()
        .any(|name| text.starts_with(name))
        || text.starts_with("mrs") && form.instruction.reads().is_empty()
}

/// Checks the forms against Unicorn, and gives how many of them it can run.
fn check_all<'a>(isa: Isa, forms: impl IntoIterator<Item = &'a Form>) -> usize {
    let (mut unicorn, mut rng) = (Bare::new(isa), super::seeded());
    let (mut ran, mut wrong) = (0, Vec::new());
    for form in forms {
        let is_unreliable = !errata(isa, form.instruction.bytes(), form.at).is_empty();
        if form.instruction.is_unknown() || !is_unreliable && !asks_the_system(form) {
            match check(&mut unicorn, form, &mut rng, |rng, aligns| Some(inputs(form, rng, aligns))) {
                Ok(did_run) => ran += usize::from(did_run),
                Err(why) => wrong.push(format!("{form}: {why}\n    {:x?}", form.instruction.effects())),
            }
        }
    }
    assert!(wrong.is_empty(), "{} forms:\n{}", wrong.len(), wrong[..wrong.len().min(60)].join("\n"));
    ran
}

#[rstest]
fn every_form_in_the_corpus_has_the_effects_that_unicorn_shows(
    #[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa,
) {
    let (count, ran) = (CORPUS.of(isa).count(), check_all(isa, CORPUS.of(isa)));
    assert!(count > 200 && 10 * ran > 9 * count, "{ran} of {count} forms ran");
}

#[rstest]
#[case(Isa::Arm, false)]
#[case(Isa::Arm, true)]
#[case(Isa::Arm64, false)]
#[case(Isa::X86_64, false)]
fn random_encodings_have_the_effects_that_unicorn_shows(#[case] isa: Isa, #[case] thumb: bool) {
    let forms = random_forms(isa, thumb);
    assert!(check_all(isa, &forms) > forms.len() / 2);
}

pub fn assert_not_vague(form: &Form) {
    let is_vague = |effect: &Effect| matches!(effect, Effect::Compute { to, .. } if *to != Reg::FLAGS.into());
    assert!(!form.instruction.effects().iter().any(is_vague), "{form}");
}

#[rstest]
#[case(Isa::X86_64, include_str!("x86-64.s"))]
#[case(Isa::Arm64, include_str!("arm64.s"))]
#[case(Isa::Arm, include_str!("arm.s"))]
fn moves_and_additions_have_exact_effects(#[case] isa: Isa, #[case] text: &str) {
    assert_exact(isa, &assembled(isa, text));
}

fn assert_exact(isa: Isa, forms: &[Form]) {
    forms.iter().for_each(assert_not_vague);
    assert_eq!(check_all(isa, forms), forms.len());
}

/// What ARM's list has in both encodings is as exact in Thumb, inside an `it` block and outside.
#[rstest]
fn thumb_moves_and_additions_have_exact_effects(#[values(0, 0x08, 0xb8)] it: u8) {
    let at = CodeAddress::with_mode(CODE, true);
    let form = |line| {
        let bytes = assemble(Isa::Arm, line, at.bits(), &mut |_| None).ok()?.bytes;
        Form::new(Isa::Arm, &bytes, at, ItState(it))
    };
    let lines =
        include_str!("arm.s").lines().chain(["tbb [r0, r1]", "tbh [r0, r1, lsl #1]", "orn r0, r1, #3"]);
    let forms: Vec<_> = lines.filter(|line| !line.is_empty()).filter_map(form).collect();
    assert!(forms.len() > 70, "{}", forms.len());
    assert_exact(Isa::Arm, &forms);
}

#[test]
fn wrong_effects_are_noticed() {
    /// Runs another instruction than the one that it is given.
    struct Swapped(Bare, Form);
    impl Executor for Swapped {
        fn registers(&self) -> RegSet {
            self.0.registers()
        }
        fn run(&mut self, _: &Form, before: &State) -> Option<State> {
            self.0.run(&self.1, before)
        }
    }
    for (listed, run, complaint) in [
        ("mul x0, x1, x2", "mul x0, x1, x3", "also depends"),
        ("mul x0, x1, x2", "mul x3, x1, x2", "Reg(3) is"),
        ("mul x0, x1, x2", "nop", "Reg(0) also depends"),
        ("add x0, x1, #8", "add x0, x1, #9", "Reg(0) is"),
        ("str w0, [x1]", "str x0, [x1]", "also stores"),
        ("cbz x0, .+8", "cbnz x0, .+8", "it goes to"),
    ] {
        let [listed, run] = [listed, run].map(|text| assembled(Isa::Arm64, text).remove(0));
        let mut executor = Swapped(Bare::new(Isa::Arm64), run);
        let found = check(&mut executor, &listed, &mut Rng::with_seed(3), |rng, aligns| {
            Some(inputs(&listed, rng, aligns))
        });
        assert!(found.as_ref().is_err_and(|why| why.contains(complaint)), "{listed}: {found:?}");
    }
}
