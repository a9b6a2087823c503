//! A time limit, as Slurm's commands and slurm.conf write it.

use std::{fmt, str::FromStr};

use serde::Deserialize;

const MINUTE: u32 = 60;
const HOUR: u32 = 60 * MINUTE;
const DAY: u32 = 24 * HOUR;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct TimeLimit {
    /// It is 0 for no limit.
    pub seconds: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it is not a time such as 30, 1:30:00 or 2-12")]
pub struct BadTimeLimit;

impl FromStr for TimeLimit {
    type Err = BadTimeLimit;

    fn from_str(text: &str) -> Result<Self, BadTimeLimit> {
        let mut endless = ["unlimited", "infinite", "-1"].into_iter();
        if endless.any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(Self { seconds: 0 });
        }

        let days_and_clock = text.split_once('-');
        let clock = days_and_clock.map_or(text, |(_, clock)| clock);
        let days = days_and_clock.map(|(days, _)| days);
        let parts: Vec<_> = days.into_iter().chain(clock.split(':')).collect();
        let units: &[u32] = match (days, parts.len()) {
            (Some(_), _) => &[DAY, HOUR, MINUTE, 1],
            (None, 1 | 2) => &[MINUTE, 1],
            (None, _) => &[HOUR, MINUTE, 1],
        };

        let add = |sum: u32, (part, unit): (&&str, &u32)| {
            sum.checked_add(part.parse::<u32>().ok()?.checked_mul(*unit)?)
        };
        let total = parts.iter().zip(units).try_fold(0, add);
        let total = total.filter(|_| parts.len() <= units.len() && !text.contains('+'));
        total.map(|seconds| Self { seconds }).ok_or(BadTimeLimit)
    }
}

impl TryFrom<String> for TimeLimit {
    type Error = BadTimeLimit;

    fn try_from(text: String) -> Result<Self, BadTimeLimit> {
        text.parse()
    }
}

impl TimeLimit {
    /// `None` for no limit.
    pub fn finite(self) -> Option<u32> {
        (self.seconds > 0).then_some(self.seconds)
    }
}

/// As squeue prints a time: `5:07`, `2:05:07` or `3-02:05:07`.
pub struct Elapsed(pub u64);

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 % 60;
        let minutes = self.0 / 60 % 60;
        let hours = self.0 / 3600;

        match (hours / 24, hours % 24) {
            (0, 0) => write!(f, "{minutes}:{seconds:02}"),
            (0, hours) => write!(f, "{hours}:{minutes:02}:{seconds:02}"),
            (days, hours) => write!(f, "{days}-{hours:02}:{minutes:02}:{seconds:02}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_sbatch_reads_them() {
        let times = [
            ("30", 1800),
            ("1:30", 90),
            ("1:30:05", 5405),
            ("2-12", 216_000),
            ("1-0:30", 88_200),
            ("1-1:1:1", 90_061),
            ("UNLIMITED", 0),
            ("-1", 0),
        ];
        for (text, seconds) in times {
            assert_eq!(text.parse(), Ok(TimeLimit { seconds }), "{text}");
        }

        for text in ["", "1h", "1:2:3:4", "1-2-3", "-2", "+5", "99999999999"] {
            assert!(text.parse::<TimeLimit>().is_err(), "{text}");
        }
    }
}
