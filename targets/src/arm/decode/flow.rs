//! Where control goes, and under which condition.

use super::{LR, Lifter, SP, WORD};
use crate::{CodeAddress, Condition, Effect, Flow, Instruction, Reg, Relation, Source, Sum};

impl Lifter {
    /// From a condition field.
    pub(super) fn only_if(&mut self, code: u32) -> &mut Self {
        self.instruction.condition = Relation::of_arm_code(code).map(Condition::Flags);
        self
    }

    pub(super) fn ends(&mut self, flow: Flow) -> Option<()> {
        self.instruction.flow = flow;
        Some(())
    }

    fn target(&self, distance: i32, to_thumb: bool) -> Option<CodeAddress> {
        let target = self.pc.wrapping_add_signed(distance);
        Some(CodeAddress::with_mode(if to_thumb { target } else { target & !3 }.into(), to_thumb))
    }

    pub(super) fn jump(&mut self, distance: i32) -> Option<()> {
        self.ends(Flow::Jump(self.target(distance, self.thumb)))
    }

    pub(super) fn call(&mut self, distance: i32, to_thumb: bool) -> Option<()> {
        self.ends(Flow::Call(self.target(distance, to_thumb)))
    }

    /// `bx` and `blx`.
    pub(super) fn branch_exchange(&mut self, rm: u32, links: bool) -> Option<()> {
        if links {
            self.ends(Flow::Call(None));
        }
        self.push(Effect::Copy { to: Reg::TARGET, from: self.source(rm), width: WORD })
    }

    /// Works out what follows from the effects: a branch by writing the pc, and the literal.
    pub(super) fn finish(self) -> Instruction {
        let mut instruction = self.instruction;
        let effects = instruction.effects();
        let flow = match effects.iter().find(|effect| effect.writes().contains(Reg::TARGET)) {
            Some(effect) if instruction.flow == Flow::Next && returns(effect) => Flow::Return,
            Some(_) if instruction.flow == Flow::Next => Flow::Jump(None),
            _ => instruction.flow,
        };
        instruction.literal = effects.iter().find_map(|effect| match effect {
            Effect::Load { address, .. } | Effect::Store { address, .. } if address.reads().is_empty() => {
                Some((address.offset as u32).into())
            }
            _ => None,
        });
        instruction.returns_conditionally = flow == Flow::Return && instruction.condition.is_some();
        instruction.flow = match flow {
            Flow::Jump(_) | Flow::Return if instruction.condition.is_some() => {
                Flow::ConditionalJump(flow.target())
            }
            flow => flow,
        };
        instruction
    }
}

/// Whether this write of the pc takes it from the link register or from the stack.
fn returns(effect: &Effect) -> bool {
    let (lr, sp) = (Reg(LR as u8), Reg(SP as u8));
    match *effect {
        Effect::Copy { from, .. } => from == Source::Register(lr),
        Effect::Add { sum, .. } => sum == Sum::at(lr, 0),
        Effect::Load { address, .. } => address.base == Some(sp),
        _ => false,
    }
}
