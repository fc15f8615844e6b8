//! Searches whose every probe is a replay.

use jitrig_model::error::Result;

/// The least number from `low` to `high` that passes `test`, given that `high` does. A cause is
/// usually just before its effect, so the search starts from the top in growing strides.
pub(super) fn first_true(
    mut low: u64,
    mut high: u64,
    mut test: impl FnMut(u64) -> Result<bool>,
) -> Result<u64> {
    let mut stride = 1;
    while low < high {
        let probe = high.saturating_sub(stride).max(low + (high - low) / 2);
        if test(probe)? {
            (high, stride) = (probe, stride.saturating_mul(4));
        } else {
            low = probe + 1;
        }
    }
    Ok(high)
}

/// A subset that passes `test` and has no member to spare, given that the whole passes.
pub(super) fn fewest<T: Copy>(items: &[T], mut test: impl FnMut(&[T]) -> Result<bool>) -> Result<Vec<T>> {
    let (mut needed, mut rest) = (Vec::new(), items);
    while !rest.is_empty() && !test(&needed)? {
        let with_prefix = |len: u64| test(&[&needed, &rest[..len as usize]].concat());
        let last = first_true(1, rest.len() as u64, with_prefix)? as usize - 1;
        needed.push(rest[last]);
        rest = &rest[..last];
    }
    Ok(needed)
}
