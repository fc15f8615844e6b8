//! How a program is compiled: a case's `[jit]` table, and the flags that stand in for it.

use serde::{Deserialize, Serialize};

use crate::faults::Fault;

/// Calls and loop iterations after which a function is optimised, unless a case says otherwise.
const HOT: u32 = 8;

/// The format through which stack maps reach the checker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MapFormat {
    /// Dart's bitmaps, which cannot name registers.
    #[default]
    Dart,
    /// ART's CodeInfo, with references in callee-saved registers.
    Art,
    /// LLVM's statepoints, with derived pointers as well.
    Llvm,
    /// Dart's bitmaps, and the JVM's typed frames for baseline code.
    Jvm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    /// Never optimise.
    Baseline,
    /// Recompile hot functions from their profiles.
    #[default]
    Optimised,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Deopt {
    /// When a guess fails.
    #[default]
    Natural,
    /// Also run again for each guard and safepoint of optimised code, deoptimising there.
    Each,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Counters {
    #[default]
    Saturating,
    Wrapping,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub maps: Option<MapFormat>,
    pub tier: Option<Tier>,
    pub deopt: Option<Deopt>,
    pub optimise_after: Option<u32>,
    pub counters: Counters,
    /// The first pool slot that the program's own functions use.
    pub pool_padding: u32,
    pub fault: Option<Fault>,
    /// Whether the outcome shows the counters, caches and profiles.
    #[serde(skip)]
    pub profile: bool,
}

// The flags that concern `program` cases.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
pub struct Flags {
    /// The format of the stack maps in a `program` case [default: dart]
    #[arg(long, value_name = "FORMAT")]
    pub maps: Option<MapFormat>,
    /// The highest tier that a `program` case's functions reach [default: optimised]
    #[arg(long)]
    pub tier: Option<Tier>,
    /// When a `program` case's optimised code is abandoned [default: natural]
    #[arg(long, value_name = "WHEN")]
    pub deopt: Option<Deopt>,
    /// Show a `program` case's edge counts, inline caches and type profiles
    #[arg(long)]
    pub profile: bool,
}

impl Settings {
    /// A case's own choices win, since what it expects may depend on them.
    pub fn with(&self, flags: &Flags) -> Settings {
        Settings {
            maps: self.maps.or(flags.maps),
            tier: self.tier.or(flags.tier),
            deopt: self.deopt.or(flags.deopt),
            profile: flags.profile,
            ..self.clone()
        }
    }

    pub fn maps(&self) -> MapFormat {
        self.maps.unwrap_or_default()
    }

    pub(super) fn threshold(&self) -> Option<u32> {
        let threshold = self.optimise_after.unwrap_or(HOT).min(i32::MAX as u32);
        (self.tier != Some(Tier::Baseline)).then_some(threshold)
    }
}

impl MapFormat {
    pub fn names_registers(self) -> bool {
        matches!(self, MapFormat::Art | MapFormat::Llvm)
    }
}
