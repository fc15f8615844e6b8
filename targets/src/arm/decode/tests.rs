use rstest::rstest;

use crate::{CodeAddress, Condition, Effect, Flow, Instruction, Isa, Reg, Relation, assemble, disassemble};

const BASE: u64 = 0x1000_0000;

fn decoded(thumb: bool, lines: &str) -> Vec<Instruction> {
    let start = CodeAddress::with_mode(BASE, thumb);
    let assembly = assemble(Isa::Arm, lines, start.bits(), &mut |_| None).unwrap();
    disassemble(Isa::Arm, &assembly.bytes, start).collect()
}

#[test]
fn an_it_block_gives_conditions_and_keeps_the_flags() {
    let code = decoded(true, "itet lo; addlo r0, r1, r2; movhs r0, #1; poplo {r4, pc}; adds r0, r1, r2");
    let texts = Vec::from_iter(code.iter().map(Instruction::text));
    assert_eq!(texts, ["itet lo", "addlo r0, r1, r2", "movhs r0, #1", "poplo {r4, pc}", "adds r0, r1, r2"]);
    let (lo, hs) = (Some(Relation::Below), Some(Relation::AboveOrEqual));
    let conditions = Vec::from_iter(code.iter().map(|one| one.condition));
    assert_eq!(conditions, [None, lo, hs, lo, None].map(|relation| relation.map(Condition::Flags)));
    assert_eq!(code[1].bytes(), code[4].bytes());
    assert_eq!([1, 4].map(|index| code[index].writes().contains(Reg::FLAGS)), [false, true]);
    assert_eq!((code[3].flow, code[3].returns()), (Flow::ConditionalJump(None), true));
}

#[rstest]
#[case(false, "add pc, lr, #0", true)]
#[case(false, "ldr pc, [sp], #20", true)]
#[case(false, "ldmdb fp, {fp, sp, pc}", true)]
#[case(false, "bxne lr", true)]
#[case(false, "bxne r3", false)]
#[case(true, "mov pc, lr", true)]
#[case(true, "mov pc, r3", false)]
fn a_return_is_told_from_a_jump(#[case] thumb: bool, #[case] line: &str, #[case] returns: bool) {
    assert_eq!(decoded(thumb, line)[0].returns(), returns);
}

/// With an index of 3, and 5 in every entry. A target is odd if it is Thumb.
#[rstest]
#[case(true, "tbb [pc, r0]", Some(BASE + 4 + 3), BASE + 4 + 10 + 1)]
#[case(true, "tbh [pc, r0, lsl #1]", Some(BASE + 4 + 6), BASE + 4 + 10 + 1)]
#[case(false, "ldrls pc, [pc, r0, lsl #2]", Some(BASE + 8 + 12), 5)]
#[case(false, "add pc, pc, r0, lsl #2", None, BASE + 8 + 12)]
fn effects_resolve_a_jump_table(
    #[case] thumb: bool,
    #[case] line: &str,
    #[case] entry: Option<u64>,
    #[case] target: u64,
) {
    let (mut values, mut loaded) = ([0; Reg::COUNT], None);
    values[0] = 3;
    for effect in decoded(thumb, line)[0].effects() {
        match *effect {
            Effect::Add { to, sum, .. } => values[to.index()] = sum.evaluate(|reg| values[reg.index()]),
            Effect::Load { to, address, .. } => {
                loaded = Some(address.evaluate(|reg| values[reg.index()]));
                values[to.index()] = 5;
            }
            other => panic!("{other:?}"),
        }
    }
    assert_eq!((loaded, values[Reg::TARGET.index()]), (entry, target));
}

#[rstest]
#[case::exception_return("subs pc, lr, #4")]
#[case::user_registers("ldm r0, {r1, r2}^")]
#[case::other_coprocessor("mrc p14, #0, r0, c0, c0, #0")]
#[case::loads_its_own_base(".inst 0xe4900004")]
fn what_the_table_lacks_is_unknown(#[case] line: &str) {
    assert!(decoded(false, line)[0].is_unknown());
}
