//! The SSE and AVX instructions that move whole lanes, and those that work on the lowest alone.

use iced_x86::{EncodingKind, Mnemonic};

use super::operands::{Lifter, Operand, lane};
use crate::{Reg, RegSet, Source, Width};

/// Where a lane of the result comes from.
#[derive(Clone, Copy)]
enum Lane {
    /// An operand, and one of its lanes.
    Of(usize, u8),
    Constant(u64),
}

use Lane::Of;

const ZERO: Lane = Lane::Constant(0);

impl Lifter<'_> {
    pub(super) fn vector(&mut self) -> Option<()> {
        let lacks_lanes = |operand: &Operand| matches!(operand, Operand::Float | Operand::Wide(_));
        if self.operands.iter().any(lacks_lanes) || self.parsed.is_broadcast() || self.parsed.has_op_mask() {
            return None;
        }
        match self.parsed.mnemonic() {
            Mnemonic::Vzeroupper => self.effects.compute(RegSet::lanes(32, 63), RegSet::EMPTY),
            Mnemonic::Vzeroall => self.effects.compute(RegSet::LANES, RegSet::EMPTY),
            _ => return self.shuffle().or_else(|| self.scalar()),
        }
        Some(())
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.parsed.encoding() == EncodingKind::Legacy
    }

    /// The two sources of an instruction that has them. Without VEX, the first is also the result.
    fn sources(&self) -> (usize, usize) {
        if self.is_legacy() { (0, 1) } else { (1, 2) }
    }

    /// Where lane `n` of the result comes from, if that is one place.
    fn origin(&self, n: u8) -> Option<Lane> {
        use Mnemonic::*;
        let (a, b) = self.sources();
        let last = self.operands[(self.parsed.op_count() as usize).checked_sub(1)?];
        let control = if let Operand::Constant(control) = last { Some(control as u8) } else { None };
        // Most 32-byte forms treat each half alone.
        let (half, is_low) = (n & 2, n & 1 == 0);
        let is_vector = |n: usize| matches!(self.operands[n], Operand::Vector(..));
        let is_same = self.operands[a] == self.operands[b];
        let pick = |low, high| if is_low { low } else { high };
        let pair_of_words = |operand| match control? >> (n % 2 * 4) & 15 {
            0x4 => Some(Of(operand, half)),
            0xe => Some(Of(operand, half + 1)),
            _ => None,
        };
        let blend = |bits: u8| match control? >> (n * bits % 8) & ((1 << bits) - 1) {
            0 => Some(Of(a, n)),
            chosen => (chosen.count_ones() == bits.into()).then_some(Of(b, n)),
        };
        Some(match self.parsed.mnemonic() {
            Movups | Movupd | Movaps | Movapd | Movdqa | Movdqu | Lddqu | Movntdq | Movntdqa | Movntps
            | Movntpd | Vmovups | Vmovupd | Vmovaps | Vmovapd | Vmovdqa | Vmovdqu | Vlddqu | Vmovntdq
            | Vmovntdqa | Vmovntps | Vmovntpd | Vmovdqa32 | Vmovdqa64 | Vmovdqu8 | Vmovdqu16 | Vmovdqu32
            | Vmovdqu64 => Of(1, n),
            Movq | Vmovq | Movd | Vmovd => pick(Of(1, 0), ZERO),
            Movsd | Vmovsd | Movss | Vmovss if !is_vector(0) || !is_vector(1) => pick(Of(1, 0), ZERO),
            Movlps | Movlpd | Vmovlps | Vmovlpd if !is_vector(0) => Of(1, 0),
            Movhps | Movhpd | Vmovhps | Vmovhpd if !is_vector(0) => Of(1, 1),
            Movsd | Vmovsd | Movlps | Movlpd | Vmovlps | Vmovlpd => pick(Of(b, 0), Of(a, 1)),
            Movhps | Movhpd | Vmovhps | Vmovhpd | Movlhps | Vmovlhps | Punpcklqdq | Vpunpcklqdq
            | Unpcklpd | Vunpcklpd => Of(if is_low { a } else { b }, half),
            Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => Of(if is_low { a } else { b }, half + 1),
            Movhlps | Vmovhlps => pick(Of(b, 1), Of(a, 1)),
            Movddup | Vmovddup => Of(1, half),
            Vpbroadcastq | Vbroadcastsd => Of(1, 0),
            Vbroadcastf128 | Vbroadcasti128 => Of(1, n % 2),
            Pextrq | Vpextrq => Of(1, control? & 1),
            Pinsrq | Vpinsrq => {
                if control? & 1 == n {
                    Of(b, 0)
                } else {
                    Of(a, n)
                }
            }
            Vextractf128 | Vextracti128 => Of(1, control? % 2 * 2 + n),
            Vinsertf128 | Vinserti128 => {
                if control? % 2 * 2 == half {
                    Of(b, n % 2)
                } else {
                    Of(a, n)
                }
            }
            Pshufd | Vpshufd | Vpermilps => pair_of_words(1)?,
            Shufps | Vshufps => pair_of_words(if is_low { a } else { b })?,
            Shufpd | Vshufpd => Of(if is_low { a } else { b }, half + (control? >> n & 1)),
            Vpermilpd => Of(1, half + (control? >> n & 1)),
            Vpermq | Vpermpd => Of(1, control? >> (2 * n) & 3),
            Vperm2f128 | Vperm2i128 => match control? >> (2 * half) & 11 {
                chosen @ 0..4 => Of(if chosen < 2 { a } else { b }, chosen % 2 * 2 + n % 2),
                _ => ZERO,
            },
            Palignr | Vpalignr if control == Some(8) => pick(Of(b, half + 1), Of(a, half)),
            Psrldq | Vpsrldq if control == Some(8) => pick(Of(a, half + 1), ZERO),
            Pslldq | Vpslldq if control == Some(8) => pick(ZERO, Of(a, half)),
            Blendpd | Vblendpd => blend(1)?,
            Blendps | Vblendps | Vpblendd => blend(2)?,
            Pblendw | Vpblendw => blend(4)?,
            Pxor | Xorps | Xorpd | Vpxor | Vxorps | Vxorpd | Vpxord | Vpxorq if is_same => ZERO,
            Pcmpeqb | Pcmpeqw | Pcmpeqd | Pcmpeqq | Vpcmpeqb | Vpcmpeqw | Vpcmpeqd | Vpcmpeqq if is_same => {
                Lane::Constant(u64::MAX)
            }
            _ => return None,
        })
    }

    fn shuffle(&mut self) -> Option<()> {
        let count = self.size(0).div_ceil(8).clamp(1, 4);
        let mut origins = [ZERO; 4];
        for n in 0..count {
            origins[usize::from(n)] = self.origin(n)?;
        }
        let width = Width::unsigned(self.size(0).min(self.size(1)).min(8));
        let (operands, address, ordering) = (self.operands, self.address, self.ordering);
        let place = |operand: usize, n| match operands[operand] {
            Operand::Vector(number, _) => Some(lane(number, n)),
            Operand::General(reg, _) => Some(reg),
            _ => None,
        };
        // What an earlier lane's move would overwrite is set aside first.
        let mut values = [None; 4];
        for n in 0..count {
            values[usize::from(n)] = match origins[usize::from(n)] {
                Lane::Constant(value) => Some(Source::Constant(value)),
                Of(operand, from) => place(operand, from).map(|from| {
                    if (0..n).all(|earlier| {
                        place(0, earlier) != Some(from) || values[usize::from(earlier)] == Some(from.into())
                    }) {
                        return from.into();
                    }
                    let temporary = Reg::TEMPORARIES[usize::from(n)];
                    self.effects.copy(temporary, from, Width::FULL);
                    temporary.into()
                }),
            };
        }
        for n in 0..count {
            match (place(0, n), values[usize::from(n)], origins[usize::from(n)]) {
                (Some(to), Some(value), _) if value == to.into() && width == Width::FULL => {}
                (Some(to), Some(value), _) => self.effects.copy(to, value, width),
                (Some(to), None, Of(_, from)) => {
                    self.effects.load(to, address.plus(8 * i64::from(from)), width, ordering)
                }
                (_, value, _) => {
                    self.effects.store(value?, address.plus(8 * i64::from(n)), width.bytes, ordering)
                }
            }
        }
        self.clear_upper_half();
        Some(())
    }

    /// A VEX instruction that writes an `xmm` register clears the rest of its `ymm`.
    fn clear_upper_half(&mut self) {
        if let Operand::Vector(number, 2) = self.operands[0]
            && !self.is_legacy()
        {
            (2..4).for_each(|n| self.effects.copy(lane(number, n), 0, Width::FULL));
        }
    }

    fn low_lane(&mut self, n: usize) -> RegSet {
        match self.operands[n] {
            Operand::Vector(number, _) => lane(number, 0).into(),
            _ => self.read(n).reads(),
        }
    }

    /// iced lists whole registers, which would make these seem to use whatever the other lane holds.
    fn scalar(&mut self) -> Option<()> {
        use Mnemonic::*;
        let (a, b) = self.sources();
        let from = match self.parsed.mnemonic() {
            Ucomisd | Ucomiss | Comisd | Comiss | Vucomisd | Vucomiss | Vcomisd | Vcomiss => {
                let from = self.low_lane(0) | self.low_lane(1);
                self.effects.compute(Reg::FLAGS, from);
                return Some(());
            }
            Cvtsd2si | Cvtss2si | Cvttsd2si | Cvttss2si | Vcvtsd2si | Vcvtss2si | Vcvttsd2si | Vcvttss2si => {
                let from = self.low_lane(1);
                self.effects.compute(self.operands[0].registers(), from);
                return Some(());
            }
            Cvtsi2sd | Cvtss2sd | Sqrtsd | Roundsd | Vcvtsi2sd | Vcvtss2sd | Vsqrtsd | Vroundsd => {
                self.low_lane(b)
            }
            Addsd | Subsd | Mulsd | Divsd | Minsd | Maxsd | Cmpsd | Vaddsd | Vsubsd | Vmulsd | Vdivsd
            | Vminsd | Vmaxsd | Vcmpsd | Addss | Subss | Mulss | Divss | Minss | Maxss | Cmpss | Vaddss
            | Vsubss | Vmulss | Vdivss | Vminss | Vmaxss | Vcmpss | Movss | Cvtsi2ss | Cvtsd2ss | Sqrtss
            | Roundss | Vmovss | Vcvtsi2ss | Vcvtsd2ss | Vsqrtss | Vroundss => {
                self.low_lane(a) | self.low_lane(b)
            }
            _ => return None,
        };
        let (Operand::Vector(result, _), Operand::Vector(first, _)) = (self.operands[0], self.operands[a])
        else {
            return None;
        };
        self.effects.compute(lane(result, 0), from);
        if first != result {
            self.effects.copy(lane(result, 1), lane(first, 1), Width::FULL);
        }
        self.clear_upper_half();
        Some(())
    }
}
