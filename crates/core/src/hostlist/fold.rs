use super::parse::{printed_width, push_number};

/// Slurm refuses a longer range.
const MAX_RANGE: u64 = 65_536;
/// Slurm also limits the ranges in one pair of brackets.
const MAX_RANGES: usize = 10_000;
/// Longer numbers are written out, so that a reader with 32-bit integers cannot overflow.
const MAX_DIGITS: usize = 9;

/// Folds names, in the order given, into an expression that Slurm reads back.
pub fn fold(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut folder = Folder::default();
    names
        .into_iter()
        .for_each(|name| folder.push(name.as_ref()));
    folder.finish()
}

/// A fold in progress. Only trailing digits are folded.
#[derive(Debug, Default)]
pub struct Folder {
    text: String,
    count: usize,
    stem: String,
    /// The finished ranges of the open stem, each followed by a comma.
    ranges: String,
    range_count: usize,
    open: Option<Open>,
}

#[derive(Debug, Clone, Copy)]
struct Open {
    low: u64,
    high: u64,
    width: usize,
}

impl Folder {
    pub fn push(&mut self, name: &str) {
        self.count += 1;
        let width = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (stem, digits) = name.split_at(name.len() - width);
        let Some(value) = digits.parse().ok().filter(|_| width <= MAX_DIGITS) else {
            self.close_stem();
            self.separate();
            return self.text.push_str(name);
        };
        match &mut self.open {
            Some(open) if self.stem == stem && self.range_count < MAX_RANGES => {
                let follows = value == open.high + 1 && width == printed_width(value, open.width);
                if follows && value - open.low < MAX_RANGE {
                    open.high = value;
                    return;
                }
                open.write(&mut self.ranges);
                self.ranges.push(',');
                self.range_count += 1;
            }
            _ => {
                self.close_stem();
                stem.clone_into(&mut self.stem);
            }
        }
        self.open = Some(Open {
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
        self.text.len() + self.stem.len() + self.ranges.len() + 2 * MAX_DIGITS + 4
    }

    pub fn finish(mut self) -> String {
        self.close_stem();
        self.text
    }

    fn close_stem(&mut self) {
        let Some(open) = self.open.take() else { return };
        self.separate();
        self.text.push_str(&self.stem);
        if self.ranges.is_empty() && open.low == open.high {
            open.write(&mut self.text);
        } else {
            self.text.push('[');
            self.text.push_str(&self.ranges);
            open.write(&mut self.text);
            self.text.push(']');
        }
        self.ranges.clear();
        self.range_count = 0;
    }

    fn separate(&mut self) {
        if !self.text.is_empty() {
            self.text.push(',');
        }
    }
}

impl Open {
    fn write(self, out: &mut String) {
        push_number(out, self.low, self.width);
        if self.high > self.low {
            out.push('-');
            push_number(out, self.high, self.width);
        }
    }
}
