//! Times on the command line.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

/// A date without a time means the end of that day.
pub(super) fn parse_end_time(text: &str) -> Result<Timestamp, &'static str> {
    parse_time(&format!("{text} 23:59:59")).or_else(|_| parse_time(text))
}

pub(super) fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time);
    }

    let time = match (text.parse::<DateTime>(), humantime::parse_duration(text)) {
        (Ok(local), _) => TimeZone::system().to_timestamp(local),
        (_, Ok(age)) => Timestamp::now().saturating_sub(age),
        _ => return Err("expected a date, a date and time, or an age such as 2h"),
    };
    time.map_err(|_| "this time is out of range")
}

/// For a span that leaves its end out. A day ends when the next begins.
pub(super) fn parse_exclusive_end(text: &str) -> Result<Timestamp, &'static str> {
    match parse_time(&format!("{text} 23:59:59")) {
        Ok(last_second) => last_second
            .checked_add(SignedDuration::from_secs(1))
            .map_err(|_| "this time is out of range"),
        Err(_) => parse_time(text),
    }
}
