//! The reason at the end of a record: `Reason=first line [user@time]`, and then any later lines.

use super::REASON_INDENT;
use crate::import::text::{
    numbered_lines, offset_in, starts_with_in_any_case, strip_prefix_in_any_case,
};

/// What Slurm can print after a reason.
const LATER_KEYS: [&str; 9] = [
    "Comment=",
    "Extra=",
    "InstanceId=",
    "InstanceType=",
    "ReservationName=",
    "TLSCertTokenSet=",
    "TLSCertLastRenewal=",
    "Topology=",
    "Parameters=",
];
/// With `-o`, this is what stands between the lines of a reason.
const ONE_LINE_BREAK: &str = "        ";
const MAX_STAMP_BYTES: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Reason<'a> {
    pub text: String,
    pub user: &'a str,
    /// In whatever format `SLURM_TIME_FORMAT` gave.
    pub time: Option<&'a str>,
}

/// The ` [user@time]` after the first line.
struct Stamp<'a> {
    start: usize,
    end: usize,
    user: &'a str,
    time: &'a str,
}

impl<'a> Reason<'a> {
    pub fn find(free_text: &'a str) -> Self {
        let mut lines = numbered_lines(free_text).map(|(_, line)| line.trim_start());
        let Some(line) = lines.find_map(|line| strip_prefix_in_any_case(line, "Reason=")) else {
            return Self::default();
        };
        let stamp = line
            .match_indices(" [")
            .find_map(|(start, _)| Stamp::at(line, start));
        let Some(stamp) = stamp else {
            return Self {
                text: before_later_keys(line).trim().to_owned(),
                ..Self::default()
            };
        };

        let after_stamp = &free_text[offset_in(free_text, line) + stamp.end..];
        let later_lines = numbered_lines(before_later_keys(after_stamp))
            .map(|(_, line)| line)
            .filter(|line| line.starts_with(&ONE_LINE_BREAK[..REASON_INDENT]))
            .flat_map(|line| line.split(ONE_LINE_BREAK))
            .map(str::trim);

        let mut text = line[..stamp.start].trim().to_owned();
        for later in later_lines.filter(|line| !line.is_empty()) {
            text.push('\n');
            text.push_str(later);
        }
        Self {
            text,
            user: stamp.user,
            time: Some(stamp.time),
        }
    }
}

impl<'a> Stamp<'a> {
    /// The reason itself may hold brackets, so a stamp must also be the end of its line.
    fn at(line: &'a str, start: usize) -> Option<Self> {
        let nearby = line.get(start + 2..line.floor_char_boundary(start + MAX_STAMP_BYTES))?;
        let (inside, _) = nearby.split_once(']')?;
        let (user, time) = inside.rsplit_once('@')?;
        let end = start + inside.len() + " []".len();

        let after = &line[end..];
        let ends_line = after.starts_with(ONE_LINE_BREAK)
            || after.trim_start().is_empty()
            || is_later_key(after.trim_start());
        let is_stamp = !user.contains([' ', '[']) && time.contains(|c: char| c.is_ascii_digit());

        (is_stamp && ends_line).then_some(Self {
            start,
            end,
            user,
            time,
        })
    }
}

fn before_later_keys(text: &str) -> &str {
    match text
        .split_ascii_whitespace()
        .find(|word| is_later_key(word))
    {
        Some(word) => &text[..offset_in(text, word)],
        None => text,
    }
}

fn is_later_key(text: &str) -> bool {
    LATER_KEYS
        .iter()
        .any(|key| starts_with_in_any_case(text, key))
}
