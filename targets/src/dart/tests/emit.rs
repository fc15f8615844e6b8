//! The expected bytes are the VM's.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rstest::rstest;

use super::code;
use crate::Isa::{self, Arm, Arm64, X86_64};
use crate::dart::*;

const SATURATING: Counter = Counter::Saturating { max_smi_slot: 5 };

#[rstest]
#[case(Arm, None, "r0", 0, "E59A000B")]
#[case(Arm, None, "r0", 1021, "E59A0FFF")]
#[case(Arm, None, "r0", 1022, "E28A0A01 E5900003")]
#[case(Arm, Some(PoolForm::Move16), "lr", 1022, "E301E000 E08AE00E E59EE003")]
#[case(Arm, None, "lr", 263_166, "E301E000 E340E010 E08AE00E E59EE003")]
#[case(Arm, None, "r0", 263_166, "E3010000 E3400010 E08A0000 E5900003")]
#[case(Arm64, None, "x0", 0, "F9400F60")]
#[case(Arm64, None, "x0", 4092, "F97FFF60")]
#[case(Arm64, None, "x0", 4093, "91402360 F9400000")]
#[case(Arm64, None, "x0", 2_097_149, "D2800000 F2A02000 F8606B60")]
#[case(Arm64, Some(PoolForm::Add), "x16", 9, "91000370 F9403210")]
#[case(X86_64, None, "rax", 0, "49 8B 87 00000017")]
#[case(X86_64, None, "rbx", 13, "49 8B 9F 0000007F")]
#[case(X86_64, None, "r10", 14, "4D 8B 97 00000087")]
#[case(X86_64, Some(PoolForm::Disp8), "r12", 13, "4D 8B 67 7F")]
fn pool_load_has_the_vms_bytes(
    #[case] isa: Isa,
    #[case] form: Option<PoolForm>,
    #[case] register: &str,
    #[case] index: u32,
    #[case] hex: &str,
) {
    let form = form.unwrap_or(emitter(isa).usual_form(index));
    let load = emitter(isa).pool_load_in(form, isa.abi().register(register).unwrap(), index);
    assert_eq!(load.unwrap().assemble(isa, 0).unwrap(), code(hex));
}

#[rstest]
#[case(Arm, PoolForm::Direct, 1022)]
#[case(Arm, PoolForm::Add, 263_166)]
#[case(Arm, PoolForm::Move16, 16_382)]
#[case(Arm64, PoolForm::Direct, 4093)]
#[case(Arm64, PoolForm::Move16, 8189)]
#[case(Arm64, PoolForm::Add, 2_097_149)]
#[case(X86_64, PoolForm::Disp8, 14)]
fn form_ends_at_a_listed_boundary(#[case] isa: Isa, #[case] form: PoolForm, #[case] index: u32) {
    let load = |index| emitter(isa).pool_load_in(form, conventions(isa).result, index);
    assert!(load(index - 1).is_ok());
    assert!(matches!(load(index), Err(EmitError::SlotOutOfReach { .. })));
    assert!(emitter(isa).form_boundaries().contains(&index));
}

#[rstest]
#[case(Arm, SATURATING, "E590C00B E29CC002 63E0C106 E580C00B")]
#[case(Arm, Counter::Wrapping, "E590C00B E29CC002 E580C00B")]
#[case(Arm64, Counter::Wrapping, "F8417010 91000A10 F8017010")]
#[case(X86_64, Counter::Wrapping, "49 C7 C3 00000002 4C 01 58 17")]
#[case(X86_64, SATURATING, "49 C7 C3 00000002 4C 01 58 17 0F 81 0000000B 4D 8B 9F 0000003F 4C 89 58 17")]
fn counter_has_the_vms_bytes(#[case] isa: Isa, #[case] counter: Counter, #[case] hex: &str) {
    let tail = emitter(isa).counter_tail(counter).unwrap();
    assert_eq!(tail.assemble(isa, 0).unwrap(), code(hex));
}

#[rstest]
#[case(Arm, 1, "E59A500F E59AE013 E12FFF3E")]
#[case(Arm64, 8, "F9402F65 91000370 F9403210 D63F0200")]
#[case(X86_64, 5, "49 8B 9F 0000003F 4D 8B 9F 00000047 41 FF D3")]
fn ic_call_has_the_vms_bytes(#[case] isa: Isa, #[case] ic_data: u32, #[case] hex: &str) {
    let call = emitter(isa).call(CallKind::Ic { ic_data }, ic_data + 1);
    assert_eq!(call.unwrap().assemble(isa, 0).unwrap(), code(hex));
}

#[rstest]
#[case(Arm, 0x1234_5678, "E305C678 E341C234 E12FFF1C", "E305C678 E341C234 E12FFF3C")]
#[case(
    Arm64,
    0x7F00_1234_5678,
    "D28ACF10 F2A24690 F2CFE010 F2E00010 D61F0200",
    "D28ACF10 F2A24690 F2CFE010 F2E00010 D63F0200"
)]
#[case(X86_64, 0x2000, "4D 8B 9D 0000002F 41 FF E3", "E8 00000FFB")]
fn code_rewrites_have_the_vms_bytes(
    #[case] isa: Isa,
    #[case] target: u64,
    #[case] jump: &str,
    #[case] call: &str,
) {
    let bytes = |sequence: Sequence| sequence.assemble(isa, 0x1000).unwrap();
    assert_eq!(bytes(emitter(isa).entry_jump(target, 3).unwrap()), code(jump));
    assert_eq!(bytes(emitter(isa).lazy_deopt_call(0x1000, target)), code(call));
}

#[test]
fn sequence_that_grew_is_refused() {
    let tail = emitter(Arm).counter_tail(SATURATING).unwrap();
    let error = tail.check_size(24).unwrap_err().to_string();
    assert!(error.contains("must be 16 bytes but came out as 24"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_form_decodes_to_what_was_emitted(bits in 0..27u32, noise: u32, register in 0..15u8) {
        let (index, register) = (noise % (2 << bits), crate::Reg(register));
        for &isa in Isa::ALL {
            if [conventions(isa).pool.register, isa.abi().sp].contains(&register) {
                continue;
            }
            for &form in emitter(isa).pool_forms() {
                let Ok(load) = emitter(isa).pool_load_in(form, register, index) else { continue };
                let range = 64..64 + load.size();
                let bytes = load.assemble(isa, 64).unwrap();
                let found = Listing::new(isa, Dialect::Dart2013, 64, &bytes).pool_load(range.end);
                prop_assert_eq!(found, Ok(PoolLoad { range, register, index, second: None, form }));
            }
        }
    }
}
