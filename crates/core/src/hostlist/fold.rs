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

        let width = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (stem, digits) = name.split_at(name.len() - width);
        let Some(value) = digits.parse().ok().filter(|_| width <= MAX_DIGITS) else {
            self.finish_term();
            self.start_term();
            self.text.push_str(name);
            return;
        };

        match &mut self.open {
            Some(open) if self.stem == stem && self.range_count < MAX_RANGES => {
                let is_next = value == open.high + 1 && width == open.printed_width(value);
                if is_next && value - open.low < MAX_RANGE {
                    open.high = value;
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

        self.open = Some(Range {
            low: value,
            high: value,
            width,
        });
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
