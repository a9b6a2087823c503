use proptest::{collection::vec, prelude::*};

/// Runs of nearby names, with mixed padding, digits in the stem, and text after the number.
pub fn awkward_names() -> impl Strategy<Value = Vec<String>> {
    let first = prop_oneof![0..15u64, 90..105u64, 999_999_990..1_000_000_002u64];
    let run = ("n|n0|r1n|r01n|a-|", first, 1..14u64, 0..4usize, "|||-ib");

    vec(run, 1..12).prop_map(|runs| {
        let mut names = Vec::new();
        for (stem, first, count, width, suffix) in runs {
            let numbers = first..first + count;
            names.extend(numbers.map(|number| format!("{stem}{number:0width$}{suffix}")));
        }
        names
    })
}
