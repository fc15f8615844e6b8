//! An instruction's operands, and the effects of reading and writing them.

use iced_x86::{Mnemonic, OpKind, Register};

use crate::instruction::Effects;
use crate::{Index, Ordering, Reg, RegSet, Source, Sum, Width};

pub(super) const RAX: Reg = Reg(0);
pub(super) const RDX: Reg = Reg(1);
pub(super) const RCX: Reg = Reg(2);
pub(super) const RSI: Reg = Reg(4);
pub(super) const RDI: Reg = Reg(5);
pub(super) const RBP: Reg = Reg(6);
pub(super) const RSP: Reg = Reg(7);

/// Holds a result on its way to memory, or to a part of a register.
pub(super) const RESULT: Reg = Reg::TEMPORARIES[4];
pub(super) const SPARE: Reg = Reg::TEMPORARIES[5];
const SEGMENT: Reg = Reg::TEMPORARIES[6];
pub(super) const ADDRESS: Reg = Reg::TEMPORARIES[7];

/// The general register that this one is, or is a part of.
pub(crate) fn general_register(register: Register) -> Option<Reg> {
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr().then(|| Reg(DWARF_NUMBERS[register.full_register().number()]))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    General(Reg, u8),
    /// `ah` and its like.
    HighByte(Reg),
    /// The number of an `xmm` or `ymm` register, and how many lanes it has.
    Vector(u8, u8),
    /// One of the first sixteen `zmm` registers, of which only the lower half has lanes.
    Wide(u8),
    /// A register that has no name of its own: those of x87 and MMX, and the others of AVX-512.
    Float,
    Memory,
    Constant(u64),
    /// A branch target, or the memory of a string instruction.
    Implied,
}

impl Operand {
    /// `None` for a register that effects cannot name.
    pub fn of(register: Register) -> Option<Operand> {
        if let Some(reg) = general_register(register) {
            let is_high = (Register::AH..=Register::BH).contains(&register);
            Some(if is_high { Operand::HighByte(reg) } else { Operand::General(reg, register.size() as u8) })
        } else if (register.is_xmm() || register.is_ymm()) && register.number() < 16 {
            Some(Operand::Vector(register.number() as u8, register.size() as u8 / 8))
        } else if register.is_zmm() && register.number() < 16 {
            Some(Operand::Wide(register.number() as u8))
        } else {
            let is_avx512 = register.is_vector_register() || register.is_k();
            (register.is_st() || register.is_mm() || is_avx512).then_some(Operand::Float)
        }
    }

    /// All that holds a part of a register operand.
    pub fn registers(self) -> RegSet {
        match self {
            Operand::General(reg, _) | Operand::HighByte(reg) => reg.into(),
            Operand::Vector(number, lanes) => (0..lanes).map(|n| lane(number, n)).collect(),
            Operand::Wide(number) => Operand::Vector(number, 4).registers() | Reg::FLOAT_STATE,
            Operand::Float => Reg::FLOAT_STATE.into(),
            Operand::Memory | Operand::Constant(_) | Operand::Implied => RegSet::EMPTY,
        }
    }
}

/// Lane `n` of `ymm<number>`.
pub(super) fn lane(number: u8, n: u8) -> Reg {
    Reg::lane(2 * number + n % 2 + n / 2 * 32)
}

/// Lists the effects of one instruction.
pub(super) struct Lifter<'a> {
    pub parsed: &'a iced_x86::Instruction,
    pub effects: &'a mut Effects,
    pub operands: [Operand; 5],
    /// Of the memory operand.
    pub address: Sum,
    pub ordering: Ordering,
}

impl<'a> Lifter<'a> {
    /// `None` if effects cannot name some operand.
    pub fn new(parsed: &'a iced_x86::Instruction, effects: &'a mut Effects) -> Option<Self> {
        use Mnemonic::*;
        let mut operands = [Operand::Implied; 5];
        for (n, operand) in (0..parsed.op_count()).zip(&mut operands) {
            *operand = match parsed.op_kind(n) {
                OpKind::Register => Operand::of(parsed.op_register(n))?,
                OpKind::Memory => Operand::Memory,
                _ => parsed.try_immediate(n).map_or(Operand::Implied, Operand::Constant),
            };
        }
        let mnemonic = parsed.mnemonic();
        let ordering = Ordering {
            atomic: parsed.has_lock_prefix() || mnemonic == Xchg,
            non_temporal: matches!(
                mnemonic,
                Movnti | Movntq | Movntdq | Movntps | Movntpd | Vmovntdq | Vmovntps | Vmovntpd
            ),
            ..Ordering::PLAIN
        };
        let mut lifter = Lifter { parsed, effects, operands, address: Sum::constant(0), ordering };
        if operands.contains(&Operand::Memory) && mnemonic != Nop {
            lifter.find_address()?;
        }
        Some(lifter)
    }

    fn find_address(&mut self) -> Option<()> {
        let parsed = self.parsed;
        let mut is_32_bit = false;
        let mut part = |register| match register {
            Register::None | Register::RIP | Register::EIP => Some(None),
            _ => match Operand::of(register)? {
                Operand::General(reg, bytes) => {
                    is_32_bit |= bytes == 4;
                    Some(Some((reg, Width::unsigned(bytes))))
                }
                _ => None,
            },
        };
        let shift = parsed.memory_index_scale().ilog2() as u8;
        self.address = Sum {
            base: part(parsed.memory_base())?.map(|(reg, _)| reg),
            index: part(parsed.memory_index())?.map(|(reg, width)| Index { width, shift, ..Index::of(reg) }),
            offset: parsed.memory_displacement64() as i64,
        };
        if is_32_bit {
            self.hold_address(Width::unsigned(4));
        }
        let segment = match parsed.segment_prefix() {
            _ if parsed.mnemonic() == Mnemonic::Lea => return Some(()),
            Register::FS => Reg::THREAD_POINTER,
            Register::GS => {
                self.effects.compute(SEGMENT, RegSet::EMPTY);
                SEGMENT
            }
            _ => return Some(()),
        };
        if self.address.base.is_some() && self.address.index.is_some() {
            self.hold_address(Width::FULL);
        }
        let Sum { base, index, offset } = self.address;
        self.address = Sum { base: Some(segment), index: index.or(base.map(Index::of)), offset };
        Some(())
    }

    /// Moves the address into a register of its own.
    pub fn hold_address(&mut self, width: Width) {
        self.effects.add(ADDRESS, self.address, width);
        self.address = Sum::at(ADDRESS, 0);
    }

    /// The size of an operand in bytes.
    pub fn size(&self, n: usize) -> u8 {
        match self.operands[n] {
            Operand::General(_, bytes) => bytes,
            Operand::HighByte(_) => 1,
            Operand::Vector(_, lanes) => 8 * lanes,
            Operand::Wide(_) => 64,
            Operand::Memory => self.parsed.memory_size().size().try_into().unwrap_or(u8::MAX),
            Operand::Float | Operand::Constant(_) | Operand::Implied => 8,
        }
    }

    /// Something whose low bytes are those of an integer operand.
    pub fn read(&mut self, n: usize) -> Source {
        let temporary = Reg::TEMPORARIES[n];
        match self.operands[n] {
            Operand::General(reg, _) => return reg.into(),
            Operand::Constant(value) => return value.into(),
            Operand::Memory => {
                self.effects.load(temporary, self.address, Width::unsigned(self.size(n)), self.ordering)
            }
            other => self.effects.compute(temporary, other.registers()),
        }
        temporary.into()
    }

    /// Writes an integer operand with what `define` leaves in the register that it is given.
    pub fn define(&mut self, n: usize, define: impl FnOnce(&mut Effects, Reg, Width)) {
        let width = Width::unsigned(self.size(n));
        match self.operands[n] {
            Operand::General(reg, 4 | 8) => define(self.effects, reg, width),
            _ => {
                define(self.effects, RESULT, width);
                self.write(n, RESULT.into());
            }
        }
    }

    /// Writes an integer operand with the low bytes of `value`.
    pub fn write(&mut self, n: usize, value: Source) {
        let width = Width::unsigned(self.size(n));
        let value = match value {
            Source::Constant(value) => Source::Constant(width.extend(value)),
            register => register,
        };
        match self.operands[n] {
            Operand::General(reg, 4 | 8) => self.effects.copy(reg, value, width),
            Operand::Memory => self.effects.store(value, self.address, width.bytes, self.ordering),
            part => self.effects.compute(part.registers(), part.registers() | value.reads()),
        }
    }
}
