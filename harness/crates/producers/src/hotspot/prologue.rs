//! What straight-line code shows: constants, and the size of the frame that it builds.

use jitrig_targets::{Bitwise, Effect, Flow, Instruction, Isa, Reg, Source, Sum};
use rustc_hash::FxHashMap;

use super::oop_map::MAX_FRAME;

/// The most instructions from an entry to the end of its prologue. Each page of stack takes one or two.
pub(super) const LONGEST_PROLOGUE: usize = 128;

/// The registers that straight-line code has set to constants. sp counts from 0.
#[derive(Default)]
pub(super) struct Constants(FxHashMap<Reg, u64>);

impl Constants {
    fn at_entry(isa: Isa) -> Self {
        Constants(FxHashMap::from_iter([(isa.abi().sp, 0)]))
    }

    fn sum(&self, Sum { base, index, offset }: Sum) -> Option<u64> {
        let base = base.map_or(Some(&0), |reg| self.0.get(&reg))?.wrapping_add_signed(offset);
        let Some(index) = index else { return Some(base) };
        let scaled = index.width.extend(*self.0.get(&index.reg)?) << index.shift;
        Some(if index.subtracted { base.wrapping_sub(scaled) } else { base.wrapping_add(scaled) })
    }

    pub fn get(&self, reg: Reg) -> Option<u64> {
        self.0.get(&reg).copied()
    }

    pub fn apply(&mut self, instruction: &Instruction) {
        for effect in instruction.effects() {
            let value = match *effect {
                Effect::Copy { from: Source::Constant(value), .. } => Some(value),
                Effect::Copy { from: Source::Register(from), .. } => self.0.get(&from).copied(),
                Effect::Add { sum, .. } => self.sum(sum),
                Effect::Mask { from, operation, mask, .. } => {
                    self.0.get(&from).map(|value| match operation {
                        Bitwise::And => value & mask,
                        Bitwise::Or => value | mask,
                        Bitwise::Xor => value ^ mask,
                    })
                }
                _ => None,
            };
            for reg in effect.writes().iter() {
                _ = match value {
                    Some(value) => self.0.insert(reg, value),
                    None => self.0.remove(&reg),
                };
            }
        }
    }
}

/// The size of the frame that these instructions start by building.
pub(super) fn prologue(isa: Isa, code: &[Instruction]) -> Option<i32> {
    let (abi, mut constants, mut depth) = (isa.abi(), Constants::at_entry(isa), 0);
    for instruction in code.iter().take(LONGEST_PROLOGUE) {
        // Before it, the method may check that its class is initialised, or call a breakpoint.
        if depth > 0 && instruction.flow != Flow::Next || instruction.flow == Flow::Return {
            break;
        }
        constants.apply(instruction);
        let now = constants.0.get(&abi.sp)?.wrapping_neg() as i64;
        if now < depth {
            break;
        }
        depth = now;
        let size = depth + abi.pushed_by_call() as i64;
        // The saved frame pointer alone makes no frame.
        if size > 2 * abi.word as i64 {
            break;
        }
    }
    let size = i32::try_from(depth).ok().filter(|depth| (1..MAX_FRAME).contains(depth))?;
    Some(size + abi.pushed_by_call() as i32)
}
