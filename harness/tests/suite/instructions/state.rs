//! The registers and memory around one instruction.

use fastrand::Rng;
use jitrig_targets::{Isa, Reg, RegSet};

use super::forms::Form;

pub const PAGE: u64 = 4096;
/// Where the instruction is, give or take its alignment.
pub const CODE: u64 = 0x1000_0800;
pub const FLOAT_BYTES: usize = 160;

#[derive(Clone, PartialEq)]
pub struct State {
    /// The flags are as the processor lays them out.
    pub registers: [u64; Reg::COUNT],
    /// What `Reg::FLOAT_STATE` stands for. Only the runner sets it.
    pub float: [u8; FLOAT_BYTES],
    /// One page, which every address reaches.
    pub memory: Vec<u8>,
    /// With the Thumb bit.
    pub pc: u64,
}

/// Runs single instructions.
pub trait Executor {
    /// The registers that it sets and reports.
    fn registers(&self) -> RegSet;

    /// The state after the instruction, or `None` if that faults.
    fn run(&mut self, form: &Form, before: &State) -> Option<State>;
}

/// The bit of each flag that conditions test.
pub struct FlagBits {
    pub negative: u64,
    pub zero: u64,
    pub carry: u64,
    pub overflow: u64,
    pub parity: u64,
    /// Whether a subtraction sets the carry when it borrows, or when it does not.
    pub carry_is_borrow: bool,
}

impl FlagBits {
    pub fn of(isa: Isa) -> FlagBits {
        match isa {
            Isa::X86_64 => FlagBits {
                negative: 0x80,
                zero: 0x40,
                carry: 1,
                overflow: 0x800,
                parity: 4,
                carry_is_borrow: true,
            },
            _ => FlagBits {
                negative: 1 << 31,
                zero: 1 << 30,
                carry: 1 << 29,
                overflow: 1 << 28,
                parity: 0,
                carry_is_borrow: false,
            },
        }
    }

    pub fn all(&self) -> u64 {
        self.negative | self.zero | self.carry | self.overflow | self.parity
    }
}

/// The bits of a register that exist and that the tests look at.
pub fn bits_of(isa: Isa, reg: Reg) -> u64 {
    match reg {
        Reg::FLAGS => FlagBits::of(isa).all(),
        _ if reg.lane_number().is_some() => u64::MAX,
        _ => isa.abi().truncate(u64::MAX),
    }
}

/// Often a value at which instructions behave specially.
pub fn random_word(rng: &mut Rng) -> u64 {
    let half = |rng: &mut Rng| -> u64 {
        let special =
            [0, 1, 0x7f80_0000, 0x7fc0_0000, 0x7ff0_0000, 0x7ff8_0000, 0x7fff_ffff, 0x3f80_0000, 0x3ff0_0000];
        let sign = u32::from(rng.bool()) << 31;
        (if rng.bool() { rng.u32(..) } else { sign | special[rng.usize(..special.len())] }).into()
    };
    match rng.u8(..12) {
        0 => 0,
        1 => rng.u64(..70),
        2 => rng.u64(..70).wrapping_neg(),
        3 => (1u64 << rng.u8(..64)).wrapping_sub(rng.u64(..2)),
        4 => (f64::from(rng.i16(..)) / 4.0).to_bits(),
        5 => [0; 2]
            .map(|_| u64::from((f32::from(rng.i8(..)) / 2.0).to_bits()))
            .iter()
            .fold(0, |word, half| word << 32 | half),
        6 => 0x7ff0 << 48 | rng.u64(..),
        7 | 8 => half(rng) << 32 | half(rng),
        _ => rng.u64(..),
    }
}

impl State {
    pub fn random(form: &Form, rng: &mut Rng) -> State {
        let mut state = State {
            registers: [0; Reg::COUNT],
            float: [0; FLOAT_BYTES],
            memory: vec![0; PAGE as usize],
            pc: form.at.bits(),
        };
        // Equal values, so that comparisons sometimes hold.
        let common = rng.bool().then(|| random_word(rng));
        let word = |rng: &mut Rng| common.filter(|_| rng.u8(..3) == 0).unwrap_or_else(|| random_word(rng));
        for reg in RegSet::span(0, Reg::THREAD_POINTER.0).iter() {
            state.set(form.isa, reg, word(rng));
        }
        state.set(form.isa, Reg::FLAGS, rng.u64(..));
        // An odd number of words, repeated, is cheap and differs at any small distance.
        let words: Vec<u8> = (0..31).flat_map(|_| word(rng).to_le_bytes()).collect();
        state.memory.chunks_mut(words.len()).for_each(|chunk| chunk.copy_from_slice(&words[..chunk.len()]));
        state
    }

    pub fn get(&self, reg: Reg) -> u64 {
        self.registers[reg.index()]
    }

    pub fn set(&mut self, isa: Isa, reg: Reg, value: u64) {
        self.registers[reg.index()] = value & bits_of(isa, reg);
    }

    /// The offsets at which the two states' memories differ.
    pub fn memory_unlike(&self, other: &State) -> Vec<usize> {
        let chunks = self.memory.chunks(128).zip(other.memory.chunks(128)).enumerate();
        let offsets =
            chunks.filter(|(_, (own, other))| own != other).flat_map(|(n, _)| 128 * n..128 * (n + 1));
        offsets.filter(|&at| self.memory[at] != other.memory[at]).collect()
    }
}
