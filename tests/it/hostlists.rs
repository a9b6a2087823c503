use proptest::{collection::vec, prelude::*};
use wikigate_core::hostlist::{Hostlist, Name, fold, natural_order};

fn expand(text: &str) -> Vec<String> {
    text.parse::<Hostlist>()
        .unwrap()
        .names()
        .iter()
        .map(Name::to_string)
        .collect()
}

/// Expands the first bracket, and then the rest.
fn naive_expansion(term: &str) -> Vec<String> {
    let Some((head, rest)) = term.split_once('[') else {
        return vec![term.to_owned()];
    };
    let (ranges, tail) = rest.split_once(']').unwrap();
    let mut names = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        for number in low.parse::<u64>().unwrap()..=high.parse().unwrap() {
            names.extend(naive_expansion(&format!(
                "{head}{number:0width$}{tail}",
                width = low.len()
            )));
        }
    }
    names
}

fn naive_terms(text: &str) -> Vec<String> {
    let (mut terms, mut inside) = (vec![String::new()], false);
    for c in text.chars() {
        inside = c == '[' || (inside && c != ']');
        if c == ',' && !inside {
            terms.push(String::new())
        } else {
            terms.last_mut().unwrap().push(c)
        }
    }
    terms
        .iter()
        .flat_map(|term| naive_expansion(term))
        .collect()
}

/// Runs of names that are close to each other, with mixed padding, digits inside, and text after the number.
pub fn awkward_names() -> impl Strategy<Value = Vec<String>> {
    let run = (
        "n|n0|r1n|r01n|a-|",
        prop_oneof![0..15u64, 90..105u64, 999_999_990..1_000_000_002u64],
        1..14u64,
        0..4usize,
        "|||-ib",
    );
    let names = |(stem, first, count, width, end): (String, u64, u64, usize, String)| {
        (first..first + count).map(move |number| format!("{stem}{number:0width$}{end}"))
    };
    vec(run, 1..12).prop_map(move |runs| runs.into_iter().flat_map(names).collect())
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn a_fold_loses_and_invents_no_name(names in awkward_names()) {
        let folded = fold(&names);
        prop_assert_eq!(&naive_terms(&folded), &names);
        prop_assert_eq!(&expand(&folded), &names);
        prop_assert_eq!(folded.parse::<Hostlist>().unwrap().count(), names.len());
    }

    #[test]
    fn the_hostlist_crate_reads_our_folds(
        numbers in proptest::collection::btree_set((0..3usize, 0..300u32), 1..200),
    ) {
        let name = |(stem, number): &(usize, u32)| format!("{}{number:03}", ["gpu", "r2n", "tux"][*stem]);
        let names: Vec<_> = numbers.iter().map(name).collect();
        prop_assert_eq!(hostlist::expand(&fold(&names)).unwrap(), names);
    }

    #[test]
    fn several_brackets_expand_as_the_model_does(
        text in "[a-c]{1,2}(\\[0{0,2}[0-4]-[5-9](,1[0-2])?\\][x-z]?){1,3}",
        other in awkward_names(),
    ) {
        let names = naive_expansion(&text);
        prop_assert_eq!(&expand(&text), &names);
        for name in names.iter().take(20).chain(&other) {
            let mut is_in = false;
            text.parse::<Hostlist>().unwrap().for_each_run(|run| is_in |= run.contains(name));
            prop_assert_eq!(is_in, names.contains(name));
        }
    }

    #[test]
    fn natural_order_is_a_total_order(mut names in vec("[a0-2.]{1,5}", 2..30)) {
        names.sort_by(|a, b| natural_order(a, b));
        for (at, a) in names.iter().enumerate() {
            for b in &names[at..] {
                prop_assert!(natural_order(a, b).is_le() && natural_order(b, a).is_ge());
                prop_assert_eq!(natural_order(a, b).is_eq(), a == b);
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
    assert_eq!(
        fold("n10,n9,n8,m".parse::<Hostlist>().unwrap().sorted()),
        "m,n[8-10]"
    );
}

#[test]
fn no_range_is_longer_than_slurm_reads() {
    assert_eq!(
        fold((1..=70_000).map(|number| format!("n{number}"))),
        "n[1-65536,65537-70000]"
    );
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
        crate::support::assert_has(text.parse::<Hostlist>().unwrap_err().to_string(), cause);
    }
}
