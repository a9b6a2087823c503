use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    test_runner::RngSeed,
};

use super::{Folder, Hostlist, Name, fold, follows, natural_order};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_fold_loses_and_invents_no_name(names in awkward_names()) {
        let folded = fold(&names);

        prop_assert_eq!(&naive_expansion(&folded), &names);
        prop_assert_eq!(&expand(&folded), &names);
        prop_assert_eq!(hostlist(&folded).count(), names.len());
    }

    #[test]
    fn pushing_runs_folds_as_pushing_names_does(names in awkward_names()) {
        let mut folder = Folder::default();
        for run in names.chunk_by(|previous, next| follows(previous, next)) {
            folder.push_run(&run[0], run.len());
        }

        prop_assert_eq!(folder.count(), names.len());
        prop_assert_eq!(folder.finish(), fold(&names));
    }

    #[test]
    fn the_hostlist_crate_reads_our_folds(nodes in btree_set((0..3usize, 0..300u32), 1..200)) {
        let stems = ["gpu", "r2n", "tux"];
        let names: Vec<_> = nodes
            .into_iter()
            .map(|(stem, number)| format!("{}{number:03}", stems[stem]))
            .collect();

        prop_assert_eq!(::hostlist::expand(&fold(&names)).unwrap(), names);
    }

    #[test]
    fn several_brackets_expand_and_match_as_the_model_does(
        text in "[a-c]{1,2}(\\[0{0,2}[0-4]-[5-9](,1[0-2])?\\][x-z1]?){1,3}",
        others in awkward_names(),
    ) {
        let names = naive_expansion(&text);
        prop_assert_eq!(&expand(&text), &names);

        let list = hostlist(&text);
        let near_misses: Vec<_> = names.iter().take(20).map(|name| format!("{name}0")).collect();
        for name in names.iter().take(20).chain(&near_misses).chain(&others) {
            let mut is_in_a_run = false;
            list.for_each_run(|run| is_in_a_run |= run.contains(name));

            prop_assert_eq!(is_in_a_run, names.contains(name));
            prop_assert_eq!(list.contains(name), names.contains(name));
        }
    }

    #[test]
    fn natural_order_is_a_total_order(mut names in vec("[a0-2.]{1,5}", 2..30)) {
        names.sort_by(|a, b| natural_order(a, b));

        for (index, earlier) in names.iter().enumerate() {
            for later in &names[index..] {
                prop_assert!(natural_order(earlier, later).is_le());
                prop_assert!(natural_order(later, earlier).is_ge());
                prop_assert_eq!(natural_order(earlier, later).is_eq(), earlier == later);
            }
        }
    }
}

#[test]
fn padding_tells_nodes_apart() {
    assert_eq!(
        expand("n[1,01,001] n[9-10]-ib"),
        ["n1", "n01", "n001", "n9-ib", "n10-ib"]
    );
}

#[test]
fn numbers_sort_by_value() {
    assert_eq!(fold(hostlist("n10,n9,n8,m").sorted()), "m,n[8-10]");
}

#[test]
fn no_range_is_longer_than_slurm_reads() {
    let names = (1..=70_000).map(|number| format!("n{number}"));
    let mut folder = Folder::default();
    folder.push_run("n1", 70_000);

    assert_eq!(fold(names), "n[1-65536,65537-70000]");
    assert_eq!(folder.finish(), "n[1-65536,65537-70000]");
}

#[test]
fn a_bad_expression_is_refused_with_its_cause() {
    for (text, cause) in [
        ("n[1-2", "unbalanced"),
        ("n1]", "unbalanced"),
        ("n[[1]]", "unbalanced"),
        ("n[5-1]", "reversed"),
        ("n[]", "not a number"),
        ("n[0-99999999999]", "2,000,000"),
        ("n[0-18446744073709551615]", "2,000,000"),
        ("a[1-2000]b[1-2000]", "2,000,000"),
        ("n#1", "cannot be part"),
        (&"n".repeat(64), "63 bytes"),
        (" , ", "no node name"),
    ] {
        let message = text.parse::<Hostlist>().unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

fn hostlist(text: &str) -> Hostlist {
    text.parse().unwrap()
}

fn expand(text: &str) -> Vec<String> {
    hostlist(text).names().iter().map(Name::to_string).collect()
}

/// Runs of nearby names, with mixed padding, digits in the stem, and text after the number.
fn awkward_names() -> impl Strategy<Value = Vec<String>> {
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

fn naive_expansion(text: &str) -> Vec<String> {
    let mut in_brackets = false;
    let terms = text.split(|c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    });

    terms.flat_map(naive_term).collect()
}

/// Expands the first brackets, and then the rest.
fn naive_term(term: &str) -> Vec<String> {
    let Some((head, rest)) = term.split_once('[') else {
        return vec![term.to_owned()];
    };
    let (ranges, tail) = rest.split_once(']').unwrap();

    let mut names = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let width = low.len();
        for number in low.parse::<u64>().unwrap()..=high.parse().unwrap() {
            names.extend(naive_term(&format!("{head}{number:0width$}{tail}")));
        }
    }
    names
}
