//! Atomics that compilers leave to a library: ARM64's outlined ones, `__sync_*` and `__atomic_*`.

use super::Recorder;

const ORDER_RELEASE: u64 = 3;

#[derive(Debug, PartialEq)]
pub(super) struct Atomic<'a> {
    family: Family,
    operation: &'a str,
    pub size: u64,
}

/// Each has its own order of arguments.
#[derive(Debug, PartialEq)]
enum Family {
    Outlined { release: bool },
    Sync,
    Standard,
}

impl<'a> Atomic<'a> {
    pub fn named(name: &'a str) -> Option<Self> {
        let (family, operation, size) = if let Some(rest) = name.strip_prefix("__aarch64_") {
            let (sized, order) = rest.split_once('_')?;
            let (operation, size) = sized.split_at(sized.find(|c: char| c.is_ascii_digit())?);
            let release = matches!(order, "rel" | "acq_rel" | "sync");
            (Family::Outlined { release }, operation, size)
        } else if let Some(rest) = name.strip_prefix("__sync_") {
            let (operation, size) = rest.rsplit_once('_')?;
            (Family::Sync, operation, size)
        } else {
            let (operation, size) = name.strip_prefix("__atomic_")?.rsplit_once('_')?;
            (Family::Standard, operation, size)
        };
        let is_known = operation == "load" || compares(operation) || combine(operation, 0, 0).is_some();
        is_known.then_some(Atomic { family, operation, size: size.parse().ok()? })
    }
}

fn compares(operation: &str) -> bool {
    matches!(operation, "cas" | "val_compare_and_swap" | "compare_exchange")
}

fn combine(operation: &str, old: u64, operand: u64) -> Option<u64> {
    let fetching = operation.strip_prefix("fetch_and_");
    Some(match fetching.or(operation.strip_prefix("fetch_")).unwrap_or(operation) {
        "swp" | "lock_test_and_set" | "exchange" | "store" => operand,
        "ldadd" | "add" => old.wrapping_add(operand),
        "sub" => old.wrapping_sub(operand),
        "ldset" | "or" => old | operand,
        "ldeor" | "xor" => old ^ operand,
        "ldclr" => old & !operand,
        "and" => old & operand,
        _ => return None,
    })
}

impl Recorder<'_> {
    pub(super) fn atomic(&mut self, atomic: &Atomic, [a, b, c, d]: [u64; 4]) -> u64 {
        let (size, compares) = (atomic.size, compares(atomic.operation));
        let cut = |value: u64| value.to_le_bytes()[..size as usize].to_vec();
        let (address, expected, operand, release) = match (&atomic.family, compares) {
            (&Family::Outlined { release }, true) => (c, Some(cut(a)), b, release),
            (&Family::Outlined { release }, false) => (b, None, a, release),
            (Family::Sync, true) => (a, Some(cut(b)), c, true),
            (Family::Sync, false) => (a, None, b, true),
            (Family::Standard, true) => (a, Some(self.load(b, size)), c, d >= ORDER_RELEASE),
            (Family::Standard, false) => (a, None, b, c >= ORDER_RELEASE),
        };
        let bytes = self.load(address, size);
        self.recording.loaded.insert(address..address.saturating_add(size));
        let old = (bytes.iter()).rfold(0, |value, &byte| value << 8 | u64::from(byte));
        let new = match expected {
            Some(expected) => (expected == bytes).then_some(operand),
            None => combine(atomic.operation, old, operand),
        };
        if let Some(new) = new {
            self.store(address, &cut(new), release);
        }
        match atomic.family {
            Family::Standard if compares => {
                if new.is_none() {
                    self.store(b, &bytes, false);
                }
                return u64::from(new.is_some());
            }
            Family::Sync => self.barrier(),
            _ => {}
        }
        old
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("__aarch64_cas4_acq_rel", Some((Family::Outlined { release: true }, "cas", 4)))]
    #[case("__aarch64_swp8_relax", Some((Family::Outlined { release: false }, "swp", 8)))]
    #[case("__sync_fetch_and_add_4", Some((Family::Sync, "fetch_and_add", 4)))]
    #[case("__atomic_store_2", Some((Family::Standard, "store", 2)))]
    #[case("__atomic_is_lock_free", None)]
    #[case("__aarch64_have_lse_atomics", None)]
    fn a_name_gives_the_operation_and_its_size(
        #[case] name: &str,
        #[case] expected: Option<(Family, &str, u64)>,
    ) {
        let found = Atomic::named(name).map(|a| (a.family, a.operation, a.size));
        assert_eq!(found, expected);
    }
}
