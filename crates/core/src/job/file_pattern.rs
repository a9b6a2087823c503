//! Slurm's patterns in the names of a job's files.

use crate::byte_string::ByteString;

const MAX_WIDTH: usize = 10;
/// What Slurm writes for the index of a job that is no task of an array.
const NO_INDEX: u32 = u32::MAX - 1;

/// What the patterns stand for.
#[derive(Default)]
pub struct FilePattern<'a> {
    /// The job's number, or its array's.
    pub array: u32,
    pub task: Option<u32>,
    /// The number of this very job or task.
    pub job: u32,
    /// The script has none.
    pub step: Option<u32>,
    pub rank: u32,
    pub node_index: u32,
    pub node: &'a str,
    pub user: &'a str,
    pub name: &'a str,
}

impl FilePattern<'_> {
    /// Fills in a pattern such as `out-%j` or `%3a.log`.
    pub fn expand(&self, pattern: &[u8]) -> ByteString {
        if pattern.eq_ignore_ascii_case(b"none") {
            return "/dev/null".into();
        }
        if pattern.contains(&b'\\') {
            return without_backslashes(pattern);
        }

        let mut name = Vec::new();
        let mut rest = pattern;
        while let Some((&byte, after)) = rest.split_first() {
            rest = after;
            if byte != b'%' {
                name.push(byte);
                continue;
            }

            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (digits, after_digits) = rest.split_at(digits);
            let code = after_digits.first().copied();
            match code.and_then(|code| self.field(code, width(digits))) {
                Some(text) => {
                    name.extend(text.bytes());
                    rest = &after_digits[1..];
                }
                None if digits.is_empty() => {
                    name.push(b'%');
                    rest = rest.strip_prefix(b"%").unwrap_or(rest);
                }
                // Slurm drops the sign, and keeps the digits.
                None => {}
            }
        }
        ByteString(name)
    }

    fn field(&self, code: u8, width: usize) -> Option<String> {
        let number = match (code, self.step) {
            (b'J', Some(step)) => return Some(format!("{:0width$}.{step}", self.job)),
            (b'J' | b'j', _) => self.job,
            (b'A', _) => self.array,
            (b'a', _) => self.task.unwrap_or(NO_INDEX),
            (b'n', _) => self.node_index,
            (b't', _) => self.rank,
            (b's', Some(step)) => step,
            (b's', None) => return Some("batch".to_owned()),
            (b'N', _) => return Some(self.node.to_owned()),
            (b'u', _) => return Some(self.user.to_owned()),
            (b'x', _) => return Some(self.name.to_owned()),
            _ => return None,
        };
        Some(format!("{number:0width$}"))
    }
}

fn width(digits: &[u8]) -> usize {
    let add = |width: usize, digit: &u8| (10 * width + usize::from(digit - b'0')).min(MAX_WIDTH);
    digits.iter().fold(0, add)
}

/// A name with a backslash has no patterns.
fn without_backslashes(pattern: &[u8]) -> ByteString {
    let mut name = Vec::new();
    let mut bytes = pattern.iter().copied();
    while let Some(byte) = bytes.next() {
        name.extend(if byte == b'\\' {
            bytes.next()
        } else {
            Some(byte)
        });
    }
    ByteString(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_give_the_names_that_slurm_gives() {
        let task = FilePattern {
            array: 17,
            task: Some(3),
            job: 19,
            node: "n1",
            user: "ada",
            name: "fit",
            ..FilePattern::default()
        };

        for (pattern, name) in [
            (
                "%A_%a_%J_%j_%N_%n_%s_%t_%u_%x",
                "17_3_19_19_n1_0_batch_0_ada_fit",
            ),
            ("%5j_%3a_%12A_%4x", "00019_003_0000000017_fit"),
            ("%%j_%q_%3q_%3%_%", "%j_%q_3q_3%_%"),
            (r"a\%j\\%j", r"a%j\%j"),
            ("none", "/dev/null"),
        ] {
            assert_eq!(task.expand(pattern.as_bytes()), name.into());
        }
    }
}
