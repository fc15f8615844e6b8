//! The ARM64 instructions that Unicorn gets wrong.

use crate::errata::{Correction, Erratum, Judge, Verdict, clock, random, reads, stops_needlessly};
use crate::{CodeAddress, Reg, Width};

pub(super) fn find(block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    let words = (start.address()..).step_by(4).zip(block.as_chunks().0);
    words
        .filter_map(|(at, &word)| {
            Some(Erratum { extent: at..at + 4, judge: judge(u32::from_le_bytes(word))? })
        })
        .collect()
}

fn judge(word: u32) -> Option<Judge> {
    let into_register =
        || Vec::from_iter(Some(word as u8 & 31).filter(|&n| n != 31).map(|n| (Reg(n), u64::MAX, 0)));
    match word {
        // `yield`, `wfe` and `wfi`.
        0xd503_203f | 0xd503_205f | 0xd503_207f => Some(stops_needlessly()),
        // `mrs` of `cntpct_el0` and `cntvct_el0`, and of `rndr` and `rndrrs`.
        0xd53b_e020..=0xd53b_e05f => Some(reads(clock, into_register())),
        0xd53b_2400..=0xd53b_243f => Some(reads(random, into_register())),
        _ if word & 0x3f20_cc00 == 0x3820_4000 && word >> 30 != 3 => Some(atomic_extreme(word)),
        _ => None,
    }
}

/// `ldsmax`, `ldsmin`, `ldumax` and `ldumin` of less than 8 bytes extend their operands wrongly.
fn atomic_extreme(word: u32) -> Judge {
    let (base, given) = (Reg((word >> 5 & 31) as u8), Reg((word >> 16 & 31) as u8));
    let (width, is_minimum) =
        (Width { bytes: 1 << (word >> 30), signed: word >> 13 & 1 == 0 }, word >> 12 & 1 == 1);
    Box::new(move |processor| {
        let (address, bytes) = (processor.register(base), width.bytes.into());
        let given = if given.0 == 31 { 0 } else { processor.register(given) };
        let [old, given] =
            [processor.load(address, bytes)? as u64, given].map(|value| width.extend(value) as i64);
        let value = if is_minimum { old.min(given) } else { old.max(given) } as u64;
        Some(Verdict::Corrected(vec![Correction::Memory { address, bytes, value }]))
    })
}
