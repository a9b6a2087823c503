//! A binary search over numbers.

/// The largest number from `low` to `high` that passes a test, where all smaller numbers pass it too.
pub(super) fn last_where(mut low: u64, mut high: u64, passes: impl Fn(u64) -> bool) -> Option<u64> {
    if low > high || !passes(low) {
        return None;
    }

    while low < high {
        let middle = low + (high - low).div_ceil(2);
        if passes(middle) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    Some(low)
}
