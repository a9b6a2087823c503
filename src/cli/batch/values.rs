//! The values of sbatch's options.

use crate::api::{OpenMode, Warning};

const DEFAULT_WARNING_SECONDS: u16 = 60;
const MAIL_TYPES: &str = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND STAGE_OUT TIME_LIMIT \
    TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS";

pub(super) fn count(text: &str) -> Result<u32, &'static str> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or("it is not a count of at least 1")
}

pub(super) fn node_counts(text: &str) -> Result<(u32, u32), &'static str> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let counts = least.parse().ok().zip(most.parse().ok());
    counts
        .filter(|&(least, most)| 0 < least && least <= most)
        .ok_or("it is not a count such as 4, or a range such as 2-4")
}

pub(super) fn interval_seconds(text: &str) -> Result<u32, &'static str> {
    let interval = humantime::parse_duration(text).ok();
    let seconds = interval.and_then(|interval| u32::try_from(interval.as_secs()).ok());
    seconds
        .filter(|&seconds| seconds > 0)
        .ok_or("it is not a time of at least a second, with its unit, such as 10m")
}

pub(in crate::cli) fn megabytes(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let kilobytes_each: Option<u64> = match text[digits.len()..].to_ascii_uppercase().as_str() {
        "K" | "KB" => Some(1),
        "" | "M" | "MB" => Some(1 << 10),
        "G" | "GB" => Some(1 << 20),
        "T" | "TB" => Some(1 << 30),
        _ => None,
    };

    let count_and_unit = digits.parse::<u64>().ok().zip(kilobytes_each);
    let kilobytes = count_and_unit.and_then(|(count, unit)| count.checked_mul(unit));
    kilobytes
        .map(|kilobytes| kilobytes.div_ceil(1 << 10))
        .ok_or("it is not a size such as 500 or 4G")
}

/// Checks `2`, `a100` or `a100:2`.
pub(super) fn gpus(text: &str) -> Result<String, &'static str> {
    let has_count = text
        .split_once(':')
        .is_none_or(|(_, count)| count.parse::<u32>().is_ok());
    match has_count && !text.is_empty() && !text.contains(',') {
        true => Ok(text.to_owned()),
        false => Err("it is not a count such as 2, or a type and a count such as a100:2"),
    }
}

/// Reads `[B:]SIGNAL[@SECONDS]`.
pub(super) fn warning(text: &str) -> Result<Warning, &'static str> {
    // `R` is about reservations, which the queue does not have.
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let flags = flags.to_ascii_uppercase();
    let (signal, seconds) = match rest.split_once('@') {
        Some((signal, seconds)) => (signal, seconds.parse().ok()),
        None => (rest, Some(DEFAULT_WARNING_SECONDS)),
    };

    let seconds = seconds.filter(|_| matches!(&*flags, "" | "B" | "R" | "BR" | "RB"));
    Ok(Warning {
        signal: signal.to_owned(),
        seconds_before: seconds.ok_or("it is not a signal and a time such as USR1@90 or B:TERM")?,
        to_script: flags.contains('B'),
    })
}

/// As with sbatch, the first letter decides.
pub(super) fn open_mode(text: &str) -> Result<OpenMode, &'static str> {
    match text.bytes().next().map(|byte| byte.to_ascii_lowercase()) {
        Some(b'a') => Ok(OpenMode::Append),
        Some(b't') => Ok(OpenMode::Truncate),
        _ => Err("it is neither append nor truncate"),
    }
}

/// As with sbatch, unknown words are dropped if any is known.
pub(super) fn mail_types(text: &str) -> Result<String, &'static str> {
    let text = text.to_ascii_uppercase();
    let is_known = |word: &&str| MAIL_TYPES.split(' ').any(|known| known == *word);
    let known: Vec<_> = text.split(',').filter(is_known).collect();
    match known.is_empty() {
        true => Err("it is not a list of events such as END,FAIL or ALL"),
        false => Ok(known.join(",")),
    }
}

/// Ranks are always numbered node by node. What follows a colon is about sockets and cores, which
/// are not told apart.
pub(super) fn distribution(text: &str) -> Result<String, &'static str> {
    let mut levels = text.split(':');
    let is_block = matches!(levels.next(), Some("block" | "*"));
    let is_method = |level| ["block", "cyclic", "fcyclic", "*"].contains(&level);

    match is_block && levels.all(is_method) {
        true => Ok(text.to_owned()),
        false => Err("ranks are placed only as block"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_in_megabytes_unless_they_have_a_unit() {
        assert_eq!(
            ["500", "4g", "2GB", "1K"].map(megabytes),
            [500, 4096, 2048, 1].map(Ok)
        );
        assert!(megabytes("1.5G").is_err());
        assert!(megabytes("4X").is_err());
    }
}
