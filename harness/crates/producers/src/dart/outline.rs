//! What the maps rest on and do not state: how deep the frame is at each place, and where paths start.
//!
//! The code holds no data, and a block's depth is known from what precedes it, so one pass will do.

use jitrig_model::image::{Image, Symbol};
use jitrig_targets::{Abi, Effect, Flow, Instruction, Source, Sum};
use rustc_hash::{FxHashMap, FxHashSet};

use super::registers::SCRATCH;

/// No frame is larger.
const MAX_DEPTH: i64 = 1 << 24;

/// The bytes from sp up to the frame pointer. `None` where there is no frame, or sp is realigned.
pub type Depth = Option<u32>;

pub struct Outline {
    pub instructions: Vec<Instruction>,
    /// Before each instruction, and after the last.
    pub depths: Vec<Depth>,
    /// The depth between calls.
    pub frame: u32,
    /// The indices of the instructions that nothing falls into or jumps to.
    pub orphans: Vec<usize>,
    /// Those of the jumps through tables.
    pub switches: Vec<usize>,
}

impl Outline {
    pub fn of(image: &Image, function: &Symbol) -> Outline {
        let (abi, instructions) = (image.c_abi, image.instructions(function));
        let jump_target = |one: &Instruction| match one.flow {
            Flow::Jump(to) | Flow::ConditionalJump(to) => Some(to?.address()),
            _ => None,
        };
        let labels = FxHashSet::from_iter(instructions.iter().filter_map(jump_target));
        let (mut depths, mut orphans, mut switches) = (Vec::new(), Vec::new(), Vec::new());
        let mut at_labels = FxHashMap::<u64, Depth>::default();
        let (mut depth, mut frame, mut at_switch, mut falls_in) = (None, None, None, true);
        let mut outer = None;
        for (index, instruction) in instructions.iter().enumerate() {
            if let Some(&known) = at_labels.get(&instruction.address) {
                depth = known;
            } else if !falls_in && labels.contains(&instruction.address) {
                depth = frame;
            } else if !falls_in && instruction.flow != Flow::Breakpoint {
                orphans.push(index);
                depth = if switches.is_empty() { frame } else { at_switch };
            }
            depths.push(depth);
            // The prologue makes room for every slot at once, and then does something else.
            let is_prologue = depth == Some(0) && frame.is_none();
            let before = depth;
            depth = instruction.effects().iter().fold(depth, |depth, effect| deepen(abi, depth, effect));
            // A call of C has a frame of its own, inside the function's.
            match depth {
                _ if !instruction.writes().contains(abi.fp) => {}
                Some(_) => outer = before.and_then(|depth| depth.checked_sub(abi.word as u32)),
                None => depth = outer.take(),
            }
            if is_prologue {
                frame = if instruction.effects().iter().any(is_store) { Some(0) } else { depth };
            }
            if let Some(label) = jump_target(instruction) {
                at_labels.entry(label).or_insert(depth);
            } else if instruction.flow == Flow::Jump(None) && instruction.reads() == SCRATCH.into() {
                switches.push(index);
                at_switch = depth;
            }
            falls_in = instruction.flow.falls_through();
        }
        depths.push(depth);
        Outline { instructions, depths, frame: frame.unwrap_or(0), orphans, switches }
    }

    /// The index of the instruction that follows the one which ends at `address`.
    pub fn after(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::end).ok().map(|index| index + 1)
    }

    /// The depth that a catch entry starts by restoring, if this instruction is one.
    pub fn restored_at(&self, abi: &Abi, index: usize) -> Depth {
        let effect = self.instructions.get(index)?.effects().first()?;
        matches!(effect, Effect::Add { to, .. } if *to == abi.sp)
            .then(|| deepen(abi, self.frame.into(), effect))?
    }
}

fn is_store(effect: &Effect) -> bool {
    matches!(effect, Effect::Store { .. })
}

fn deepen(abi: &Abi, depth: Depth, effect: &Effect) -> Depth {
    let below = |from: u32, offset: i64| {
        let depth = i64::from(from).checked_sub(offset)?;
        (0..MAX_DEPTH).contains(&depth).then_some(depth as u32)
    };
    match *effect {
        Effect::Copy { to, from: Source::Register(from), .. }
            if [[to, from], [from, to]].contains(&[abi.sp, abi.fp]) =>
        {
            Some(0)
        }
        Effect::Add { to, sum: Sum { base: Some(base), index: None, offset }, .. } if to == abi.sp => {
            match base {
                _ if base == abi.fp => below(0, offset),
                _ if base == abi.sp => below(depth?, offset),
                _ => None,
            }
        }
        _ => depth.filter(|_| !effect.writes().contains(abi.sp) && !effect.writes().contains(abi.fp)),
    }
}
