//! Loads and stores of general registers, in either encoding.

use super::arithmetic::Operand;
use super::{Encoding, Lifter, PC, WORD, destination, general, scaled};
use crate::effect::{Effect, Ordering, Source, Sum, Width};
use crate::{Flow, Reg, RegSet};

/// The other temporary may hold a shifted index.
const ADDRESS: Reg = Reg::TEMPORARIES[1];

#[derive(Clone, Copy)]
pub(super) enum Access {
    Load(Width),
    Store(u8),
}

impl Access {
    pub(super) fn new(loads: bool, bytes: u8) -> Self {
        if loads { Access::Load(Width::unsigned(bytes)) } else { Access::Store(bytes) }
    }

    pub(super) fn signed_load(bytes: u8) -> Self {
        Access::Load(Width::signed(bytes))
    }
}

/// `[rn, offset]`, `[rn, offset]!` or `[rn], offset`.
#[derive(Clone, Copy)]
pub(super) struct Addressing {
    pub rn: u32,
    pub offset: Operand,
    pub subtracted: bool,
    pub pre_indexed: bool,
    pub writes_back: bool,
}

impl Addressing {
    pub(super) fn offset(rn: u32, offset: Operand) -> Self {
        Addressing { rn, offset, subtracted: false, pre_indexed: true, writes_back: false }
    }

    pub(super) fn immediate(rn: u32, offset: u32) -> Self {
        Self::offset(rn, Operand::Constant(offset))
    }
}

/// How `ldm` and `stm` step through memory.
#[derive(Clone, Copy)]
pub(super) struct Stepping {
    pub ascends: bool,
    /// Whether the address steps before each access.
    pub before: bool,
    pub writes_back: bool,
}

impl Stepping {
    /// From the P, U and W bits, which A32, Thumb and VFP have in the same places.
    pub(super) fn of(code: Encoding) -> Self {
        Stepping { before: code.bit(24), ascends: code.bit(23), writes_back: code.bit(21) }
    }

    /// The lowest address and the base's new value, as offsets from the base.
    pub(super) fn span(self, bytes: i64) -> (i64, i64) {
        let step = if self.ascends { bytes } else { -bytes };
        (step.min(0) + if self.before == self.ascends { 4 } else { 0 }, step)
    }
}

impl Lifter {
    pub(super) fn load(&mut self, to: Reg, address: Sum, width: Width) -> Option<()> {
        self.push(Effect::Load { to, address, width, ordering: Ordering::PLAIN })
    }

    pub(super) fn store(&mut self, from: Reg, address: Sum, bytes: u8) -> Option<()> {
        let from = Source::Register(from);
        self.push(Effect::Store { from, address, bytes, ordering: Ordering::PLAIN })
    }

    /// Accesses `registers` at successive words. A register that the address needs is loaded last.
    fn accesses(&mut self, access: Access, registers: &[u32], mut address: Sum, ordering: Ordering) {
        let needs = |address: Sum, number: u32| address.reads().contains(destination(number));
        let mut slots: Vec<_> = registers.iter().copied().zip((0..).step_by(4)).collect();
        if let Access::Load(_) = access {
            if registers.iter().filter(|&&number| needs(address, number)).count() > 1 {
                self.add(ADDRESS, address);
                address = Sum::at(ADDRESS, 0);
            }
            slots.sort_by_key(|&(number, _)| needs(address, number));
        }
        for (number, offset) in slots {
            let address = address.plus(offset);
            self.push(match access {
                Access::Load(width) => Effect::Load { to: destination(number), address, width, ordering },
                Access::Store(bytes) => Effect::Store { from: self.source(number), address, bytes, ordering },
            });
        }
    }

    /// One register, or the two of `ldrd` and `strd`.
    pub(super) fn transfer(&mut self, access: Access, registers: &[u32], at: Addressing) -> Option<()> {
        let is_word = matches!(access, Access::Load(WORD) | Access::Store(4));
        let loads = matches!(access, Access::Load(_));
        match *registers {
            [PC] if !is_word => return None,
            [first, second] if first.max(second) >= PC || loads && first == second => return None,
            _ => {}
        }
        let base = self.aligned_base(at.rn);
        let moved = at.offset.added_to(base, at.subtracted);
        let address = if at.pre_indexed { moved } else { base };
        if !at.writes_back {
            self.accesses(access, registers, address, Ordering::PLAIN);
            return Some(());
        }
        let rn = general(at.rn).filter(|_| !registers.contains(&at.rn))?;
        let loads_index = loads && registers.iter().any(|&rt| moved.reads().contains(destination(rt)));
        if loads_index {
            self.add(ADDRESS, moved);
        }
        self.accesses(access, registers, address, Ordering::PLAIN);
        if loads_index { self.copy(rn, ADDRESS, WORD) } else { self.add(rn, moved) }
    }

    /// `ldm`, `stm`, `push` and `pop`. Bit n of `list` is register n.
    pub(super) fn multiple(&mut self, loads: bool, rn: u32, list: u32, stepping: Stepping) -> Option<()> {
        let registers: Vec<_> = (0..16).filter(|number| list >> number & 1 == 1).collect();
        let (base, first) = (general(rn)?, *registers.first()?);
        if stepping.writes_back && registers.contains(&rn) && (loads || rn != first) {
            return None;
        }
        // Whatever its base: some epilogues reload from the frame pointer.
        if loads && registers.contains(&PC) {
            self.ends(Flow::Return);
        }
        let (lowest, step) = stepping.span(4 * registers.len() as i64);
        self.accesses(Access::new(loads, 4), &registers, self.base(rn).plus(lowest), Ordering::PLAIN);
        if stepping.writes_back { self.add(base, self.base(rn).plus(step)) } else { Some(()) }
    }

    /// The exclusive, acquiring and releasing accesses. An exclusive store has a `status` register.
    pub(super) fn synchronised(
        &mut self,
        access: Access,
        registers: &[u32],
        (rn, offset): (u32, u32),
        status: Option<u32>,
        ordered: bool,
    ) -> Option<()> {
        let loads = matches!(access, Access::Load(_));
        let is_repeated = matches!(registers, [first, second] if loads && first == second);
        if is_repeated || registers.iter().chain([&rn]).any(|&number| number >= PC) {
            return None;
        }
        let ordering = Ordering {
            acquire: ordered && loads,
            release: ordered && !loads,
            atomic: status.is_some(),
            non_temporal: false,
        };
        self.accesses(access, registers, self.base(rn).plus(offset.into()), ordering);
        match status.filter(|_| !loads) {
            Some(status) if status == rn || registers.contains(&status) => None,
            Some(status) => self.compute(general(status)?, RegSet::EMPTY),
            None => Some(()),
        }
    }

    /// `tbb` and `tbh`: the table holds distances in halfwords.
    pub(super) fn table_branch(&mut self, rn: u32, rm: u32, halfwords: bool) -> Option<()> {
        let (entry, shift) = (Reg::TEMPORARIES[0], u32::from(halfwords));
        let address = Sum { index: scaled(general(rm)?, shift, false), ..self.base(rn) };
        self.load(entry, address, Width::unsigned(1 << shift));
        self.add(
            Reg::TARGET,
            Sum { base: None, index: scaled(entry, 1, false), offset: (self.pc | 1).into() },
        )
    }
}
