//! Atomics that compilers leave to a library: ARM64's outlined ones, `__sync_*` and `__atomic_*`.

use jitrig_model::error::Result;
use jitrig_model::number::little_endian;

use super::Turn;
use crate::patch::plan::Write;

/// C's memory orders, from `__ATOMIC_RELAXED` up, as whether each acquires and releases.
const ORDERS: [(bool, bool); 6] =
    [(false, false), (true, false), (true, false), (false, true), (true, true), (true, true)];

#[derive(Debug, PartialEq)]
pub(super) struct Atomic<'a> {
    family: Family,
    operation: &'a str,
    pub size: u64,
}

/// Each has its own order of arguments.
#[derive(Debug, PartialEq)]
enum Family {
    Outlined { acquire: bool, release: bool },
    Sync,
    Standard,
}

impl<'a> Atomic<'a> {
    pub fn named(name: &'a str) -> Option<Self> {
        let (family, operation, size) = if let Some(rest) = name.strip_prefix("__aarch64_") {
            let (sized, order) = rest.split_once('_')?;
            let (operation, size) = sized.split_at(sized.find(|c: char| c.is_ascii_digit())?);
            let both = matches!(order, "acq_rel" | "sync");
            (
                Family::Outlined { acquire: both || order == "acq", release: both || order == "rel" },
                operation,
                size,
            )
        } else if let Some(rest) = name.strip_prefix("__sync_") {
            let (operation, size) = rest.rsplit_once('_')?;
            (Family::Sync, operation, size)
        } else {
            let (operation, size) = name.strip_prefix("__atomic_")?.rsplit_once('_')?;
            (Family::Standard, operation, size)
        };
        let atomic = Atomic {
            family,
            operation,
            size: size.parse().ok().filter(|size: &u64| size.is_power_of_two())?,
        };
        (operation == "load" || atomic.compares() || atomic.combine(0, 0).is_some()).then_some(atomic)
    }

    fn compares(&self) -> bool {
        matches!(
            self.operation,
            "cas" | "val_compare_and_swap" | "bool_compare_and_swap" | "compare_exchange"
        )
    }

    fn combine(&self, old: u64, operand: u64) -> Option<u64> {
        let name = self.operation.trim_start_matches("fetch_and_").trim_start_matches("fetch_");
        let unused = 64 - 8 * self.size.min(8);
        let by = |key: fn(u64) -> i128, is_max: bool| {
            if (key(old << unused) < key(operand << unused)) == is_max { operand } else { old }
        };
        Some(match name.trim_end_matches("_and_fetch").trim_end_matches("_fetch") {
            "swp" | "lock_test_and_set" | "swap" | "exchange" | "store" => operand,
            "lock_release" => 0,
            "ldadd" | "add" => old.wrapping_add(operand),
            "sub" => old.wrapping_sub(operand),
            "ldset" | "or" => old | operand,
            "ldeor" | "xor" => old ^ operand,
            "ldclr" => old & !operand,
            "and" => old & operand,
            "nand" => !(old & operand),
            name @ ("max" | "min") => by(|bits| (bits as i64).into(), name == "max"),
            name @ ("umax" | "umin") => by(i128::from, name == "umax"),
            _ => return None,
        })
    }

    /// Whether it acquires and releases, given its memory order if it takes one.
    fn order(&self, order: u64) -> (bool, bool) {
        let (acquire, release) = match (&self.family, self.operation) {
            (&Family::Outlined { acquire, release }, _) => (acquire, release),
            (Family::Sync, "lock_test_and_set") => (true, false),
            (Family::Sync, "lock_release") => (false, true),
            (Family::Sync, _) => (true, true),
            (Family::Standard, _) => ORDERS[(order as u32 as usize).min(ORDERS.len() - 1)],
        };
        (acquire && self.operation != "store", release && self.operation != "load")
    }
}

impl Turn<'_, '_> {
    pub(super) fn atomic(&mut self, atomic: &Atomic, [a, b, c, d]: [u64; 4]) -> Result<u64> {
        let size = atomic.size;
        let cut = |value: u64| value.to_le_bytes()[..size as usize].to_vec();
        let (address, expected, operand, order) = match (&atomic.family, atomic.compares()) {
            (Family::Outlined { .. }, true) => (c, Some(cut(a)), b, 0),
            (Family::Outlined { .. }, false) => (b, None, a, 0),
            (Family::Sync, true) => (a, Some(cut(b)), c, 0),
            (Family::Standard, true) => (a, Some(self.load(b, size)?), c, d),
            (_, false) => (a, None, b, if atomic.operation == "load" { b } else { c }),
        };
        let ((acquire, release), bytes) = (atomic.order(order), self.load(address, size)?);
        self.state.recording.loaded.insert(address..address.saturating_add(size));
        let old = little_endian(&bytes);
        let new = match expected {
            Some(expected) => (expected == bytes).then_some(operand),
            None => atomic.combine(old, operand),
        };
        if acquire {
            self.acquire();
        }
        if let Some(new) = new {
            self.store(address, &cut(new), Write { release, ..Write::default() })?;
            match (acquire, release) {
                (true, true) => self.barrier(),
                (false, true) => self.release(),
                _ => {}
            }
        }
        Ok(match (atomic.operation, new) {
            ("compare_exchange", None) => self.store(b, &bytes, Write::default()).map(|()| 0)?,
            ("compare_exchange" | "bool_compare_and_swap", _) => new.is_some().into(),
            (name, Some(new)) if name.ends_with("_fetch") => little_endian(&cut(new)),
            _ => old,
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("__aarch64_cas4_acq_rel", Some(((true, true), None)))]
    #[case("__aarch64_swp8_relax", Some(((false, false), Some(3))))]
    #[case("__sync_fetch_and_add_4", Some(((true, true), Some(0x83))))]
    #[case("__sync_sub_and_fetch_4", Some(((true, true), Some(0x7d))))]
    #[case("__sync_fetch_and_max_1", Some(((true, true), Some(3))))]
    #[case("__sync_fetch_and_umax_1", Some(((true, true), Some(0x80))))]
    #[case("__sync_lock_test_and_set_4", Some(((true, false), Some(3))))]
    #[case("__sync_lock_release_4", Some(((false, true), Some(0))))]
    #[case("__atomic_nand_fetch_8", Some(((true, true), Some(u64::MAX))))]
    #[case("__atomic_store_2", Some(((false, true), Some(3))))]
    #[case("__atomic_store_3", None)]
    #[case("__atomic_is_lock_free", None)]
    #[case("__aarch64_have_lse_atomics", None)]
    fn a_name_gives_the_order_and_the_operation(
        #[case] name: &str,
        #[case] expected: Option<((bool, bool), Option<u64>)>,
    ) {
        assert_eq!(Atomic::named(name).map(|atomic| (atomic.order(5), atomic.combine(0x80, 3))), expected);
    }
}
