use std::mem::discriminant;

use crate::CodeAddress;
use rstest::rstest;

use super::{assembled, code};
use crate::Isa::{self, Arm, Arm64, X86_64};
use crate::dart::*;
use crate::patch::branch::{Branch, retarget};
use crate::patch::plan::{Memory, PatchError, Plan, Step, Threads, Write};

/// Memory from address 0.
#[derive(Clone, Debug, PartialEq)]
struct Flat(Vec<u8>);

impl Memory for Flat {
    fn bytes_at(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        Some(self.0.get(address as usize..)?.get(..len)?.to_vec())
    }
}

impl Flat {
    fn with(address: u64, bytes: &[u8]) -> Flat {
        let mut memory = Flat(vec![0; 0x400]);
        memory.write(address, bytes);
        memory
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn apply(&mut self, plan: Plan) {
        for step in plan.steps {
            if let Step::Write(Write { address, bytes, .. }) = step {
                self.write(address, &bytes);
            }
        }
    }
}

#[rstest]
#[case(
    Arm,
    "E3010000 E08A000E E5900003",
    "expected `add r0, pp, #offset` or `add r0, pp, r0` at 0x4, found `add r0, sl, lr`"
)]
#[case(Arm64, "F9400000", "expected `add x0, x27, #offset` at 0x0, found the start of the code")]
#[case(X86_64, "90", "expected a 64-bit `mov` from [r15 + offset] at 0x0, found `nop`")]
fn mismatch_says_what_was_expected_and_found(#[case] isa: Isa, #[case] hex: &str, #[case] message: &str) {
    let bytes = code(hex);
    let found = Listing::new(isa, Dialect::Dart2013, 0, &bytes).pool_load(bytes.len() as u64);
    assert_eq!(found.unwrap_err().to_string(), message);
}

#[test]
fn an_end_must_be_an_instructions() {
    let listing = Listing::new(X86_64, Dialect::Dart2013, 0, &code("48 B8 49 8B 47 17 00000000"));
    let found = |end| listing.pool_load(end).unwrap_err().found;
    assert!(found(6).starts_with("the middle of `movabs rax"));
    assert_eq!([found(0), found(11)], ["no code just before it"; 2]);
}

#[rstest]
fn counter_is_read_and_reset(#[values(Arm, Arm64, X86_64)] isa: Isa) {
    let counter = emitter(isa).edge_counter(9, Counter::Saturating { max_smi_slot: 8 });
    let bytes = counter.unwrap().assemble(isa, 0).unwrap();
    let counter = Listing::new(isa, Dialect::Dart2013, 0, &bytes).edge_counter(bytes.len() as u64);
    let counter = counter.unwrap();
    assert!(counter.saturates);

    let pool = Pool::new(isa, Dialect::Dart2013, 0x100 + conventions(isa).pool.tag);
    let mut memory = Flat::with(0x300 + 3 * isa.word(), &(-6i64).to_le_bytes());
    memory.apply(pool.set(9, 0x301));
    assert_eq!(counter.read(pool, &memory), Ok(-3));
    memory.apply(counter.reset(pool, &memory).unwrap());
    assert_eq!(counter.read(pool, &memory), Ok(0));
}

#[rstest]
fn only_one_slot_may_change_under_running_threads(#[values(Arm, Arm64, X86_64)] isa: Isa) {
    let kind = CallKind::OptimisedIc { function: 8, ic_data: 9 };
    let bytes = emitter(isa).call(kind, 10).unwrap().assemble(isa, 0).unwrap();
    let call = Listing::new(isa, Dialect::Dart2013, 0, &bytes).call(bytes.len() as u64);
    let (call, pool) = (call.unwrap(), Pool::new(isa, Dialect::Dart2013, 0x100));
    assert_eq!(call.set_target(pool, 4), pool.set(10, 4));
    assert_eq!(call.set_data(pool, 5).unwrap().threads, Threads::Running);

    let both = call.set_data_and_target(pool, 5, 4).unwrap();
    assert_eq!(both.threads, Threads::Stopped);
    let mut memory = Flat::with(0, &[]);
    memory.apply(both);
    assert_eq!((call.data(pool, &memory), call.target(pool, &memory)), (Ok(5), Ok(4)));
}

#[rstest]
fn entry_swaps_only_with_an_entry_jump(#[values(Arm, Arm64, X86_64)] isa: Isa) {
    let jump = emitter(isa).entry_jump(0x1234, 3).unwrap();
    let jump = jump.assemble(isa, 0x80).unwrap();
    let original = Flat::with(0x80, &jump);
    let mut memory = original.clone();
    memory.apply(swap_entry(isa, &memory, 0x10, 0x80).unwrap());
    assert_eq!(memory, Flat::with(0x10, &jump));
    memory.apply(swap_entry(isa, &memory, 0x10, 0x80).unwrap());
    assert_eq!(memory, original);

    let refusal = |entry, buffer| swap_entry(isa, &memory, entry, buffer).unwrap_err();
    assert!(matches!(refusal(0x10, 0x84), PatchError::Mismatch(_)));
    assert!(matches!(refusal(0x7c, 0x80), PatchError::NoRoom { .. }));
    assert!(matches!(refusal(0x400, 0x80), PatchError::Unmapped { .. }));
}

#[rstest]
#[case(Arm, 12)]
#[case(Arm64, 20)]
#[case(X86_64, 5)]
fn lazy_deopt_call_must_end_before_its_jump(#[case] isa: Isa, #[case] size: u64) {
    let plan = lazy_deopt(isa, 0x40, 0x40 + size).unwrap();
    assert_eq!(plan.extents.first(), Some(&(0x40..0x40 + size)));
    let refusal = lazy_deopt(isa, 0x44, 0x40 + size);
    assert!(matches!(refusal, Err(PatchError::NoRoom { .. })));
}

#[rstest]
#[case(Arm, "EA000000", -0x1ff_fff8, 0x200_0004, Threads::Running)]
#[case(Arm, "1B000000", -0x1ff_fff8, 0x200_0004, Threads::Running)]
#[case(Arm, "FA000000", -0x1ff_fff7, 0x200_0007, Threads::Stopped)]
#[case(Arm64, "94000000", -0x800_0000, 0x7ff_fffc, Threads::Running)]
#[case(Arm64, "54000001", -0x10_0000, 0xf_fffc, Threads::Stopped)]
#[case(Arm64, "B5000003", -0x10_0000, 0xf_fffc, Threads::Stopped)]
#[case(Arm64, "B6F80003", -0x8000, 0x7ffc, Threads::Stopped)]
#[case(X86_64, "75 00", -126, 129, Threads::Running)]
#[case(X86_64, "E3 00", -126, 129, Threads::Running)]
#[case(X86_64, "E8 00000000", -0x7fff_fffb, 0x8000_0004, Threads::Running)]
#[case(X86_64, "3E 0F 84 00000000", -0x7fff_fff9, 0x8000_0006, Threads::Running)]
fn branch_reaches_exactly_its_limits(
    #[case] isa: Isa,
    #[case] hex: &str,
    #[case] least: i64,
    #[case] greatest: i64,
    #[case] threads: Threads,
) {
    const SITE: u64 = 0x9000_0000;
    let old = code(hex);
    let memory = |_, len| old.get(..len).map(<[u8]>::to_vec);
    let towards = |distance| retarget(isa, &memory, SITE, SITE.wrapping_add_signed(distance), None);
    for distance in [least, greatest] {
        let plan = towards(distance).unwrap();
        assert_eq!(plan.threads, threads);
        let Step::Write(Write { address, bytes, .. }) = &plan.steps[0] else {
            panic!("{plan:?}");
        };
        let new = [&old[..(address - SITE) as usize], bytes].concat();
        let [old, new] =
            [&old, &new].map(|bytes| crate::decode_alone(isa, bytes, CodeAddress::plain(SITE)).unwrap());
        assert_eq!((discriminant(&new.flow), new.condition), (discriminant(&old.flow), old.condition));
        assert_eq!(new.flow.target(), Some(CodeAddress::new(isa, SITE.wrapping_add_signed(distance))));
    }
    let step = Branch::read(isa, &memory, SITE).unwrap().step();
    for distance in [least - step, greatest + step] {
        assert!(matches!(towards(distance), Err(PatchError::OutOfReach { .. })));
    }
}

#[rstest]
#[case(Arm, "EB000000", "ldr pc, [pc, #-4]; .word 0xf0000000")]
#[case(Arm64, "94000000", "ldr x16, far; br x16; far: .quad 0xf0000000")]
#[case(X86_64, "E8 00000000", "jmp qword ptr [rip]; .quad 0xf0000000")]
fn veneer_is_flushed_before_the_branch_opens_it(#[case] isa: Isa, #[case] hex: &str, #[case] veneer: &str) {
    let memory = Flat::with(0x40, &code(hex));
    let plan = retarget(isa, &memory, 0x40, 0xf000_0000, Some(0x100)).unwrap();
    let (address, bytes) = (0x100, assembled(isa, veneer));
    let size = bytes.len() as u64;
    assert_eq!(plan.steps[..2], [Step::write(address, bytes), Step::Flush(address..address + size)]);
    assert_eq!(plan.steps[2..], retarget(isa, &memory, 0x40, 0x100, None).unwrap().steps);
}

#[test]
fn displacement_across_eight_aligned_bytes_needs_stopped_threads() {
    let threads = |site| {
        let memory = Flat::with(site, &code("E8 00000000"));
        retarget(X86_64, &memory, site, 0, None).unwrap().threads
    };
    use Threads::{Running, Stopped};
    assert_eq!([3, 4, 6, 7].map(threads), [Running, Stopped, Stopped, Running]);
}

#[rstest]
#[case(Arm, "blx lr")]
#[case(Arm64, "blr x16")]
#[case(X86_64, "call r11")]
fn indirect_call_is_not_retargeted(#[case] isa: Isa, #[case] text: &str) {
    let error = retarget(isa, &Flat::with(0, &assembled(isa, text)), 0, 0x40, None).unwrap_err();
    let expected = format!("expected a direct branch or call at 0x0, found `{text}`");
    assert_eq!(error.to_string(), expected);
}
