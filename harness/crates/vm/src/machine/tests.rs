use jitrig_targets::{CodeAddress, Isa};

use super::cpu::Cpu;
use super::{AccessKind, Event, Fault, Machine};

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

/// A machine at the call of `import`. The code after it stores the carrier in `seen`, and then calls again.
fn at_import(isa: Isa, is_thumb: bool) -> (Machine, impl Fn(&str) -> u64) {
    let text = match isa {
        Isa::Arm if is_thumb => {
            ".thumb\n entry: blx import\n after: nop\n ldr r1, =seen\n str lr, [r1]\n b entry\n .ltorg"
        }
        Isa::Arm => "entry: bl import\n after: nop\n ldr r1, =seen\n str lr, [r1]\n b entry\n .ltorg",
        Isa::Arm64 => "entry: bl import\n after: nop\n ldr x1, =seen\n str x30, [x1]\n b entry\n .ltorg",
        _ => "entry: call import\n after: nop\n mov [rip + seen], rcx\n jmp entry",
    };
    let text = format!("{text}\n .data\n .balign 4096\n seen: .quad 0");
    let image = jitrig_link::asm::load(isa, &text, &["entry"]).unwrap();
    let mut machine = Machine::new(&image).unwrap();
    machine.allow_snapshots();
    machine.call(image.entry_point("entry").unwrap(), &[]);
    assert_eq!(machine.run(), Event::Import(0));
    assert!(machine.is_waiting);
    (machine, move |name: &str| image.symbols.place(name).unwrap() & !u64::from(is_thumb))
}

#[rstest::rstest]
fn code_after_an_import_has_the_registers_that_the_host_left(
    #[values((Isa::Arm, false), (Isa::Arm, true), (Isa::Arm64, false), (Isa::X86_64, false))] code: (
        Isa,
        bool,
    ),
    #[values("nothing", "patch", "snapshot", "hook", "flags")] meanwhile: &str,
) {
    let (mut machine, place) = at_import(code.0, code.1);
    for value in [0x1234, 0x1234, 0x5678, place("after")] {
        machine.leave_function().unwrap();
        machine.set_reg(Cpu::of(code.0).carrier, value);
        match meanwhile {
            "patch" => {
                let same = machine.memory().bytes(place("after"), 4).unwrap().to_vec();
                machine.write_code(place("after"), &same).unwrap();
            }
            "snapshot" => {
                let snapshot = machine.snapshot().unwrap();
                assert_eq!(machine.run(), Event::Import(0));
                machine.restore(&snapshot).unwrap();
            }
            "hook" => machine.log_accesses(),
            "flags" => machine.set_flags(machine.flags()),
            _ => {}
        }
        assert_eq!(machine.run(), Event::Import(0));
        assert_eq!(machine.memory().word(place("seen")), Some(value));
    }
}

#[rstest::rstest]
fn a_return_to_where_there_is_no_code_leaves_the_registers_as_they_were(
    #[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa,
    #[values(0x2000, 0xf000_0000)] nowhere: u64,
) {
    let ((mut machine, _), carrier) = (at_import(isa, false), Cpu::of(isa).carrier);
    machine.set_reg(carrier, 0x1234);
    machine.jump(nowhere);
    let fault = Fault::Access { kind: AccessKind::Fetch, page: nowhere, mapped: false };
    assert_eq!(machine.run(), Event::Fault(fault));
    assert_eq!((machine.pc().address(), machine.reg(carrier)), (nowhere, 0x1234));
}

#[rstest::rstest]
fn an_import_that_is_entered_as_thumb_code_is_served_too(#[values(0, 1 << 30)] fpexc: u64) {
    let (mut machine, place) = at_import(Isa::Arm, false);
    machine.stopped_uc().reg_write(unicorn_engine::RegisterARM::FPEXC, fpexc).unwrap();
    machine.set_pc(CodeAddress::with_mode(machine.pc().address(), true));
    assert_eq!(machine.run(), Event::Import(0));
    machine.leave_function().unwrap();
    assert_eq!(machine.run(), Event::Import(0));
    assert_eq!(machine.memory().word(place("seen")), Some(place("after")));
}

#[rstest::rstest]
fn an_engine_that_was_left_waiting_serves_the_next_machine(
    #[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa,
) {
    drop(at_import(isa, false));
    let (machine, place) = at_import(isa, false);
    assert_eq!(machine.return_address(), Some(CodeAddress::plain(place("after"))));
}
