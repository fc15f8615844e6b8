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
