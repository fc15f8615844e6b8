use jitrig_targets::Isa;

use super::{Event, Machine};

#[rstest::rstest]
#[case::to_avx([0xc5, 0xf9, 0xfe, 0xc1], Event::Unreliable)]
#[case::to_sse([0x66, 0x0f, 0xfa, 0xc1], Event::Returned)]
fn a_block_that_has_run_is_looked_at_again_once_it_is_rewritten(#[case] new: [u8; 4], #[case] event: Event) {
    let image =
        jitrig_link::asm::load(Isa::X86_64, "entry: nop\n paddd xmm0, xmm1\n ret", &["entry"]).unwrap();
    let entry = image.symbols.place("entry").unwrap();
    let mut machine = Machine::new(&image).unwrap();
    machine.call(entry, &[]);
    assert_eq!(machine.run(), Event::Returned);
    machine.write_code(entry + 1, &new).unwrap();
    machine.call(entry, &[]);
    assert_eq!(machine.run(), event);
}

/// Runs `entry`, at once or step by step, and gives the last event, rax, and how often it paused.
fn run_x86(text: &str, steps: bool) -> (Event, u64, usize) {
    let image = jitrig_link::asm::load(Isa::X86_64, text, &["entry"]).unwrap();
    let mut machine = Machine::new(&image).unwrap();
    machine.call(image.symbols.place("entry").unwrap(), &[]);
    let mut pauses = 0;
    loop {
        match if steps { machine.step() } else { machine.run() } {
            Event::Paused => pauses += 1,
            event => return (event, machine.reg(Isa::X86_64.abi().result), pauses),
        }
    }
}

#[rstest::rstest]
fn a_correction_costs_no_step_and_keeps_the_flags_of_earlier_instructions(
    #[values(false, true)] steps: bool,
) {
    let text =
        "entry: mov edx, 2\n mov ecx, 1\n cmp ecx, edx\n pcmpeqd xmm0, xmm0\n movq xmm1, xmm0\n psrlq xmm0, 1
        addsd xmm0, xmm1\n addsd xmm0, xmm1\n movq rax, xmm0\n sbb rax, 0\n blsi ecx, ecx\n sbb rax, 0\n ret";
    let (event, result, pauses) = run_x86(text, steps);
    assert_eq!((event, result), (Event::Returned, (u64::MAX >> 1) - 2));
    assert_eq!(pauses, if steps { 12 } else { 0 });
}

#[test]
fn errata_are_corrected_again_after_their_idle_hooks_were_dropped() {
    let text = "entry: xor eax, eax\n mov edx, 2
        1: .rept 40\n blsi ecx, edx\n adc eax, 0\n .endr
        mov ecx, 1500000\n 2: dec ecx\n jnz 2b\n dec edx\n jnz 1b\n ret";
    assert_eq!(run_x86(text, false), (Event::Returned, 80, 0));
}

#[test]
fn a_fault_before_an_unreliable_instruction_is_still_a_fault() {
    let (event, ..) = run_x86("entry: xor eax, eax\n mov rax, [rax]\n vpaddd xmm0, xmm1, xmm2\n ret", false);
    assert!(matches!(event, Event::Fault(_)), "{event:?}");
}
