//! Finds out whether hostlists share a name, without expanding their ranges.

use std::cmp::Ordering;

use super::{
    Hostlist, natural_order,
    range::{Range, Run},
};

/// Terms with several pairs of brackets can make a million runs from a few bytes.
const MAX_RUNS: usize = 32_768;

#[derive(Debug, thiserror::Error)]
#[error("the hostlist is made of more separate ranges than the limit of 32,768")]
pub struct TooManyRuns;

/// A hostlist, prepared for being compared with many others.
pub struct Matcher {
    /// By their first names.
    runs: Vec<SortedRun>,
}

struct SortedRun {
    prefix: String,
    range: Option<Range>,
    suffix: String,
    first: String,
    /// The last of all the names in this run and in those that are sorted before it.
    reach: String,
}

impl Matcher {
    pub fn new(hostlist: &Hostlist) -> Result<Self, TooManyRuns> {
        let mut runs = Vec::new();
        hostlist.for_each_run(|run| {
            if runs.len() <= MAX_RUNS {
                runs.push(SortedRun::from(run));
            }
        });
        if runs.len() > MAX_RUNS {
            return Err(TooManyRuns);
        }

        runs.sort_unstable_by(|a, b| natural_order(&a.first, &b.first));
        for index in 1..runs.len() {
            if is_before(&runs[index].reach, &runs[index - 1].reach) {
                runs[index].reach = runs[index - 1].reach.clone();
            }
        }
        Ok(Self { runs })
    }

    pub fn overlaps(&self, other: &Hostlist) -> bool {
        let mut is_found = false;
        other.for_each_run(|run| is_found = is_found || self.overlaps_run(run));
        is_found
    }

    fn overlaps_run(&self, other: Run<'_>) -> bool {
        let runs = &self.runs;
        let (first, last) = other.ends();
        let start = runs.partition_point(|run| is_before(&run.reach, &first));
        runs[start..]
            .iter()
            .take_while(|run| !is_before(&last, &run.first))
            .any(|run| run.as_run().overlaps(other))
    }
}

fn is_before(name: &str, other: &str) -> bool {
    natural_order(name, other) == Ordering::Less
}

impl Run<'_> {
    /// The name at `index`, which must be below the run's count.
    pub fn name(&self, index: usize) -> String {
        let mut name = self.prefix.to_owned();
        if let Some(range) = self.range {
            range.push_number(&mut name, range.low + index as u64);
        }
        name + self.suffix
    }

    fn overlaps(self, other: Run<'_>) -> bool {
        if let (Some(own), Some(others)) = (self.range, other.range)
            && self.prefix == other.prefix
            && self.suffix == other.suffix
        {
            // Padding matters least for the highest number that both ranges have.
            let highest = own.high.min(others.high);
            return highest >= own.low.max(others.low)
                && own.printed_width(highest) == others.printed_width(highest);
        }

        let is_shorter = self.count() <= other.count();
        let (short, long) = if is_shorter {
            (self, other)
        } else {
            (other, self)
        };
        (0..short.count()).any(|index| long.contains(&short.name(index)))
    }
}

impl SortedRun {
    fn as_run(&self) -> Run<'_> {
        Run {
            prefix: &self.prefix,
            range: self.range,
            suffix: &self.suffix,
        }
    }
}

impl From<Run<'_>> for SortedRun {
    fn from(run: Run<'_>) -> Self {
        let (first, last) = run.ends();
        Self {
            prefix: run.prefix.to_owned(),
            range: run.range,
            suffix: run.suffix.to_owned(),
            first,
            reach: last,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn overlaps(one: &str, other: &str) -> bool {
        Matcher::new(&one.parse().unwrap())
            .unwrap()
            .overlaps(&other.parse().unwrap())
    }

    #[test]
    fn huge_hostlists_are_compared_by_their_ranges() {
        assert!(overlaps("n[1-2000000]", "n[2000000-3000000]"));
        assert!(!overlaps("n[1-2000000]", "n[2000001-3000000],m[1-9]"));
        assert!(overlaps("r[1-30000]n[1-2]", "r29999n[2-9]"));
        assert!(!overlaps("r[1-30000]n[1-2]", "r29999n[3-9]"));
        assert!(Matcher::new(&"q[1-60000]x[1]".parse().unwrap()).is_err());
    }

    fn hostlists() -> impl Strategy<Value = Hostlist> {
        let prefixes = prop::sample::select(vec!["n", "n0", "n1", "r[1-2]n", "r1n"]);
        let suffixes = prop::sample::select(vec!["", "", "0", "-ib"]);
        let term = (prefixes, 0..120_u32, 0..30_u32, 1..4_usize, suffixes).prop_map(
            |(prefix, low, length, width, suffix)| {
                format!("{prefix}[{low:0width$}-{}]{suffix}", low + length)
            },
        );
        prop::collection::vec(term, 1..7).prop_map(|terms| terms.join(",").parse().unwrap())
    }

    proptest! {
        #![proptest_config(Config {
            cases: 1000,
            rng_seed: RngSeed::Fixed(7321),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn it_agrees_with_comparing_all_the_names(one in hostlists(), other in hostlists()) {
            let names = one.names();
            let expected = other.names().iter().any(|name| names.contains(name));
            prop_assert_eq!(Matcher::new(&one).unwrap().overlaps(&other), expected);
        }
    }
}
