//! A decoded instruction: where it sends control, and its effects.

use smallvec::SmallVec;

use crate::decode::text_of;
use crate::{CodeAddress, Condition, Effect, Isa, ItState, Ordering, Reg, RegSet, Source, Sum, Width};

/// The size of x86-64's longest instruction.
const LONGEST: usize = 15;

/// One decoded instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Without the Thumb bit.
    pub address: u64,
    /// Its size in bytes.
    pub len: usize,
    /// Where control goes next.
    pub flow: Flow,
    /// The address of the pc-relative data that it accesses.
    pub literal: Option<u64>,
    /// If there is one, the effects and the flow happen only when it holds.
    /// x86-64's `loop` has none: its effects always happen, and it may go either way.
    pub condition: Option<Condition>,
    pub(crate) returns_conditionally: bool,
    /// The state before it.
    pub(crate) it: ItState,
    /// Registers that its results wait for, whatever they hold, as those of `eor r0, r1, r1` do.
    pub awaits: RegSet,
    pub(crate) effects: Effects,
    bytes: [u8; LONGEST],
    spelling: Spelling,
}

/// How the text is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spelling {
    Code { isa: Isa, thumb: bool },
    Data,
    Missing,
}

/// How an instruction passes control on. A target is given if it is direct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the following instruction.
    Next,
    /// A call, conditional or not.
    Call(Option<CodeAddress>),
    /// An unconditional jump.
    Jump(Option<CodeAddress>),
    /// A jump or a return that may fall through.
    ConditionalJump(Option<CodeAddress>),
    /// An unconditional return.
    Return,
    /// `bkpt`, `brk` or `int3`.
    Breakpoint,
    /// An instruction that always traps, or bytes that are no instruction.
    Undefined,
}

impl Flow {
    /// The target of a direct call or jump.
    pub fn target(self) -> Option<CodeAddress> {
        match self {
            Flow::Call(target) | Flow::Jump(target) | Flow::ConditionalJump(target) => target,
            _ => None,
        }
    }

    /// Whether the following instruction can run next, or after a call has returned.
    pub fn falls_through(self) -> bool {
        matches!(self, Flow::Next | Flow::Call(_) | Flow::ConditionalJump(_))
    }
}

impl Instruction {
    /// The instruction made of exactly `bytes`, before its table has given it a flow or any effect.
    pub(crate) fn new(isa: Isa, at: CodeAddress, bytes: &[u8]) -> Instruction {
        Instruction::spelt(Spelling::Code { isa, thumb: at.is_thumb() }, at.address(), bytes)
    }

    /// Up to 15 bytes that are shown as data.
    pub fn data(address: u64, bytes: &[u8]) -> Instruction {
        Instruction { flow: Flow::Undefined, ..Instruction::spelt(Spelling::Data, address, bytes) }
    }

    /// Up to 15 bytes that are fetched as code, and start no instruction.
    pub fn missing(address: u64, bytes: &[u8]) -> Instruction {
        Instruction { flow: Flow::Undefined, ..Instruction::spelt(Spelling::Missing, address, bytes) }
    }

    fn spelt(spelling: Spelling, address: u64, own: &[u8]) -> Instruction {
        let (mut bytes, len) = ([0; LONGEST], own.len().min(LONGEST));
        bytes[..len].copy_from_slice(&own[..len]);
        let effects = Effects::default();
        Instruction {
            address,
            len,
            flow: Flow::Next,
            literal: None,
            condition: None,
            awaits: RegSet::EMPTY,
            returns_conditionally: false,
            it: ItState::default(),
            effects,
            bytes,
            spelling,
        }
    }

    /// The address just past it.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.len as u64)
    }

    /// Whether it returns, if its condition holds.
    pub fn returns(&self) -> bool {
        self.flow == Flow::Return || self.returns_conditionally
    }

    /// Its encoding.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// What it does to registers and memory.
    ///
    /// A call only loads [`Reg::TARGET`], if it is indirect: its push, or its write of the link
    /// register, is left out. A return pops, and leaves its address in [`Reg::TARGET`].
    pub fn effects(&self) -> &[Effect] {
        &self.effects.0
    }

    /// Whether its table lacks it, so that only its flow is known.
    pub fn is_unknown(&self) -> bool {
        matches!(self.effects(), [Effect::Unknown])
    }

    /// Whether it is padding: a `nop` of any size, and no other hint.
    pub fn is_nop(&self) -> bool {
        matches!(self.spelling, Spelling::Code { isa, thumb } if (isa.target().is_nop)(self.bytes(), thumb))
    }

    /// How far it reaches either way if it is a direct branch, in bytes. Otherwise 2 GiB.
    pub fn reach(&self) -> u64 {
        let Spelling::Code { isa, thumb } = self.spelling else { return 2 << 30 };
        let branch = (isa.target().branches.decode)(self.bytes(), self.address | u64::from(thumb));
        branch.map_or(2 << 30, |branch| 1 << (branch.bits - 1))
    }

    /// The registers whose earlier values it or its condition uses.
    pub fn reads(&self) -> RegSet {
        let last_first = self.effects().iter().rev();
        let read =
            last_first.fold(RegSet::EMPTY, |later, effect| later.minus(effect.writes()) | effect.reads());
        read | self.condition.map_or(RegSet::EMPTY, Condition::reads)
    }

    /// The registers that it defines if its condition holds, without the temporaries.
    pub fn writes(&self) -> RegSet {
        let written = self.effects().iter().fold(RegSet::EMPTY, |set, effect| set | effect.writes());
        written.minus(RegSet::TEMPORARIES)
    }

    /// For people: as an assembler reads it, in Intel syntax on x86-64. This is slow.
    pub fn text(&self) -> String {
        let code = match self.spelling {
            Spelling::Code { isa, thumb } => {
                text_of(isa, self.bytes(), CodeAddress::with_mode(self.address, thumb), self.it)
            }
            Spelling::Data => None,
            Spelling::Missing => Some("(no instruction)".to_owned()),
        };
        code.unwrap_or_else(|| match <[u8; 4]>::try_from(self.bytes()) {
            Ok(word) => format!(".word {:#010x}", u32::from_le_bytes(word)),
            Err(_) => {
                let each: Vec<_> = self.bytes().iter().map(|byte| format!("{byte:#04x}")).collect();
                format!(".byte {}", each.join(", "))
            }
        })
    }

    /// The text, with `name` in place of a direct branch's target.
    pub fn text_naming(&self, name: impl FnOnce(u64) -> String) -> String {
        let mut text = self.text();
        if let Some(target) = self.flow.target() {
            // A target is always printed last.
            text.truncate(text.rfind(' ').map_or(0, |space| space + 1));
            text += &name(target.address());
        }
        text
    }
}

/// The effects of one instruction, as its table lists them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Effects(SmallVec<[Effect; 2]>);

impl Effects {
    pub fn push(&mut self, effect: Effect) {
        self.0.push(effect);
    }

    /// Drops what has been listed so far.
    pub fn set_unknown(&mut self) {
        self.0.clear();
        self.push(Effect::Unknown);
    }

    pub fn copy(&mut self, to: Reg, from: impl Into<Source>, width: Width) {
        self.push(Effect::Copy { to, from: from.into(), width });
    }

    pub fn add(&mut self, to: Reg, sum: Sum, width: Width) {
        self.push(Effect::Add { to, sum, width });
    }

    pub fn compute(&mut self, to: impl Into<RegSet>, from: impl Into<RegSet>) {
        self.push(Effect::Compute { to: to.into(), from: from.into() });
    }

    pub fn load(&mut self, to: Reg, address: Sum, width: Width, ordering: Ordering) {
        self.push(Effect::Load { to, address, width, ordering });
    }

    pub fn store(&mut self, from: impl Into<Source>, address: Sum, bytes: u8, ordering: Ordering) {
        self.push(Effect::Store { from: from.into(), address, bytes, ordering });
    }
}
