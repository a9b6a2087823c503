//! Writing many names as one short expression.

use super::range::Range;

/// Slurm refuses a longer range.
const MAX_RANGE: u64 = 65_536;
/// Slurm also limits the ranges in one pair of brackets.
const MAX_RANGES: usize = 10_000;
/// Longer numbers are written out, so that a reader with 32-bit integers cannot overflow.
const MAX_DIGITS: usize = 9;

/// Folds names, in the order given, into an expression that Slurm reads back.
pub fn fold(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut folder = Folder::default();
    for name in names {
        folder.push(name.as_ref());
    }
    folder.finish()
}

/// Whether `next` comes right after `previous` in a range, as `n10` does after `n9` and `n09`.
pub fn follows(previous: &str, next: &str) -> bool {
    match (split_number(previous), split_number(next)) {
        (Some((stem, number)), Some((next_stem, next_number))) => {
            stem == next_stem && number.is_followed_by(next_number)
        }
        _ => false,
    }
}

/// A fold in progress. Only trailing digits are folded; the text before them is the stem.
#[derive(Debug, Default)]
pub struct Folder {
    /// The terms that are finished.
    text: String,
    count: usize,
    stem: String,
    /// The finished ranges of the stem, each followed by a comma.
    ranges: String,
    range_count: usize,
    /// The range that the next name may extend.
    open: Option<Range>,
}

impl Folder {
    pub fn push(&mut self, name: &str) {
        self.count += 1;

        let Some((stem, number)) = split_number(name) else {
            self.finish_term();
            self.start_term();
            self.text.push_str(name);
            return;
        };

        match &mut self.open {
            Some(open) if self.stem == stem && self.range_count < MAX_RANGES => {
                if open.is_followed_by(number) && number.low - open.low < MAX_RANGE {
                    open.high = number.low;
                    return;
                }

                open.push_to(&mut self.ranges);
                self.ranges.push(',');
                self.range_count += 1;
            }
            _ => {
                self.finish_term();
                stem.clone_into(&mut self.stem);
            }
        }

        self.open = Some(number);
    }

    /// Pushes `first` and the names that [follow](follows) it, `count` in all, without making each.
    pub fn push_run(&mut self, first: &str, count: usize) {
        if count == 0 {
            return;
        }
        self.push(first);

        let mut left = count as u64 - 1;
        while let Some(open) = self.open.as_mut().filter(|_| left > 0) {
            let is_term_full = self.range_count == MAX_RANGES;
            let room = if is_term_full {
                0
            } else {
                MAX_RANGE - open.count() as u64
            };
            let taken = left.min(room);
            open.high += taken;
            self.count += taken as usize;
            left -= taken;

            // The name that starts the next range is pushed as any other is.
            if left > 0 {
                let mut next = self.stem.clone();
                open.push_number(&mut next, open.high + 1);
                self.push(&next);
                left -= 1;
            }
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// An upper bound on the length of the finished text.
    pub fn bytes(&self) -> usize {
        let open_range = 2 * MAX_DIGITS + ",[-]".len();
        self.text.len() + self.stem.len() + self.ranges.len() + open_range
    }

    pub fn finish(mut self) -> String {
        self.finish_term();
        self.text
    }

    fn finish_term(&mut self) {
        let Some(open) = self.open.take() else {
            return;
        };
        self.start_term();
        self.text.push_str(&self.stem);

        if self.ranges.is_empty() && open.low == open.high {
            open.push_to(&mut self.text);
        } else {
            self.text.push('[');
            self.text.push_str(&self.ranges);
            open.push_to(&mut self.text);
            self.text.push(']');
        }

        self.ranges.clear();
        self.range_count = 0;
    }

    fn start_term(&mut self) {
        if !self.text.is_empty() {
            self.text.push(',');
        }
    }
}

/// A name's stem and its trailing number, if it has one that can be folded.
fn split_number(name: &str) -> Option<(&str, Range)> {
    let width = name.bytes().rev().take_while(u8::is_ascii_digit).count();
    let (stem, digits) = name.split_at(name.len() - width);
    let value = digits.parse().ok().filter(|_| width <= MAX_DIGITS)?;

    Some((
        stem,
        Range {
            low: value,
            high: value,
            width,
        },
    ))
}
