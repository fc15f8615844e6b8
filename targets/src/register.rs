//! Registers and sets of them, numbered alike on every ISA.

/// A general register, by its DWARF number, or one of the others that effects name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u8);

impl Reg {
    /// More than any ISA's count of general registers.
    pub const LIMIT: usize = 32;
    /// How many vector lanes there are.
    pub const LANES: u8 = 64;
    /// The condition flags, as one value.
    pub const FLAGS: Reg = Reg(96);
    /// Where an indirect branch or a return goes.
    pub const TARGET: Reg = Reg(97);
    /// The base of `fs`, or `tpidr`.
    pub const THREAD_POINTER: Reg = Reg(98);
    /// What the floating-point unit holds outside the lanes, as one value: its status and control
    /// registers, and the x87 stack. Rounding by the mode and noting an exception don't count as uses.
    pub const FLOAT_STATE: Reg = Reg(99);
    /// For values that pass between the effects of one instruction.
    pub const TEMPORARIES: [Reg; 8] =
        [Reg(100), Reg(101), Reg(102), Reg(103), Reg(104), Reg(105), Reg(106), Reg(107)];
    /// One more than the highest number.
    pub const COUNT: usize = 108;

    /// Eight bytes of a vector register. ARM's `dN` is lane N. ARM64's `vN` and x86-64's `xmmN`
    /// are lanes 2N and 2N + 1, and the upper half of `ymmN` is 32 lanes above those.
    #[inline]
    pub const fn lane(n: u8) -> Reg {
        debug_assert!(n < Reg::LANES);
        Reg(Reg::LIMIT as u8 + n)
    }

    /// Which lane it is, if it is one.
    #[inline]
    pub fn lane_number(self) -> Option<u8> {
        self.0.checked_sub(Reg::LIMIT as u8).filter(|&n| n < Reg::LANES)
    }

    /// Whether it is a general register.
    #[inline]
    pub const fn is_general(self) -> bool {
        self.index() < Reg::LIMIT
    }

    /// The number, for indexing a register file.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A set of registers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(Rust, packed(8))]
pub struct RegSet(u128);

impl RegSet {
    /// No register.
    pub const EMPTY: RegSet = RegSet(0);
    /// Every number that a general register can have.
    pub const GENERAL: RegSet = RegSet::of_general_bits(u32::MAX);
    /// Every vector lane.
    pub const LANES: RegSet = RegSet::lanes(0, Reg::LANES - 1);
    /// [`Reg::TEMPORARIES`].
    pub const TEMPORARIES: RegSet = RegSet::span(Reg::TEMPORARIES[0].0, Reg::COUNT as u8 - 1);

    /// The general registers of a mask in which bit n is DWARF register n.
    #[inline]
    pub const fn of_general_bits(bits: u32) -> RegSet {
        RegSet(bits as u128)
    }

    /// The lanes from `first` to `last`, both included.
    pub const fn lanes(first: u8, last: u8) -> RegSet {
        RegSet::span(Reg::lane(first).0, Reg::lane(last).0)
    }

    /// The lower lanes of the 16-byte registers from `first` to `last`, both included.
    pub const fn low_lanes(first: u8, last: u8) -> RegSet {
        RegSet::lanes(2 * first, 2 * last).and(RegSet(u128::MAX / 3))
    }

    /// The registers from `first` to `last`, both included.
    #[inline]
    pub const fn span(first: u8, last: u8) -> RegSet {
        RegSet((u128::MAX >> (127 - last)) & (u128::MAX << first))
    }

    /// This set and `reg`.
    #[inline]
    pub const fn with(self, reg: Reg) -> RegSet {
        RegSet(self.0 | 1 << reg.0)
    }

    /// This set without `reg`.
    #[inline]
    pub const fn without(self, reg: Reg) -> RegSet {
        RegSet(self.0 & !(1 << reg.0))
    }

    /// The registers in either set.
    #[inline]
    pub const fn union(self, other: RegSet) -> RegSet {
        RegSet(self.0 | other.0)
    }

    /// The registers in both sets.
    #[inline]
    pub const fn and(self, other: RegSet) -> RegSet {
        RegSet(self.0 & other.0)
    }

    /// The registers that are not in `other`.
    #[inline]
    pub const fn minus(self, other: RegSet) -> RegSet {
        RegSet(self.0 & !other.0)
    }

    /// Whether `reg` is a member.
    #[inline]
    pub const fn contains(self, reg: Reg) -> bool {
        self.0 >> reg.0 & 1 != 0
    }

    /// Whether it has no member.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The members, lowest number first.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Reg> {
        // By halves, so that a loop over general registers works on one word.
        let (mut rest, mut later, mut first) = (self.0 as u64, (self.0 >> 64) as u64, 0);
        std::iter::from_fn(move || {
            if rest == 0 {
                (rest, later, first) = (later, 0, 64);
            }
            let lowest = (rest != 0).then(|| Reg(first + rest.trailing_zeros() as u8))?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl std::fmt::Debug for RegSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter().map(|reg| reg.0)).finish()
    }
}

impl From<Reg> for RegSet {
    #[inline]
    fn from(reg: Reg) -> Self {
        RegSet::EMPTY.with(reg)
    }
}

impl<T: Into<RegSet>> std::ops::BitOr<T> for RegSet {
    type Output = RegSet;

    #[inline]
    fn bitor(self, other: T) -> RegSet {
        self.union(other.into())
    }
}

impl FromIterator<Reg> for RegSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Reg>>(regs: I) -> Self {
        regs.into_iter().fold(RegSet::EMPTY, RegSet::with)
    }
}
