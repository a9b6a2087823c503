//! The times that `--begin` takes.

use jiff::{
    Span, Timestamp, ZonedDateTime,
    civil::{Date, Time, time},
};

const NAMED_TIMES: [(&str, Time); 4] = [
    ("midnight", time(0, 0, 0, 0)),
    ("noon", time(12, 0, 0, 0)),
    ("fika", time(15, 0, 0, 0)),
    ("teatime", time(16, 0, 0, 0)),
];
const UNITS: [(&str, i64); 6] = [
    ("", 1),
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", 86_400),
    ("week", 604_800),
];

pub(super) fn parse(text: &str) -> Result<Timestamp, &'static str> {
    after(&text.to_ascii_lowercase(), &ZonedDateTime::now())
        .ok_or("it is not a time such as 16:00, now+2hours, tomorrow or 2030-01-20T12:00")
}

fn after(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Some(offset) = text.strip_prefix("now") {
        let offset = Span::new().try_seconds(offset_seconds(offset)?).ok()?;
        return now.timestamp().checked_add(offset).ok();
    }

    let today = now.date();
    let moment = match (date(text, today), time_of_day(text)) {
        (Some(date), _) => date.to_datetime(Time::midnight()),
        (None, Some(time)) if time > now.time() => today.to_datetime(time),
        (None, Some(time)) => today.tomorrow().ok()?.to_datetime(time),
        (None, None) => text.match_indices(['t', ' ', '-']).find_map(|(at, _)| {
            Some(date(&text[..at], today)?.to_datetime(time_of_day(&text[at + 1..])?))
        })?,
    };
    now.time_zone().to_timestamp(moment).ok()
}

/// Reads what follows `now`, such as `+2hours`.
fn offset_seconds(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }

    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let singular = unit.strip_suffix('s').filter(|rest| !rest.is_empty());
    let (_, seconds) = UNITS
        .iter()
        .find(|(name, _)| *name == singular.unwrap_or(unit))?;

    let count: i64 = number
        .starts_with(['+', '-'])
        .then_some(number)?
        .parse()
        .ok()?;
    count.checked_mul(*seconds)
}

fn date(text: &str, today: Date) -> Option<Date> {
    match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        _ if text.len() == 10 => return Date::strptime("%Y-%m-%d", text).ok(),
        _ => {}
    }

    let with_year = |format| Date::strptime(format, text).ok();
    let without_year = |format| {
        let year = today.year();
        let this_year = Date::strptime(format!("%Y {format}"), format!("{year} {text}")).ok()?;
        match this_year < today {
            true => this_year.with().year(year + 1).build().ok(),
            false => Some(this_year),
        }
    };
    match text.len() {
        8 => ["%m/%d/%y", "%m.%d.%y"].into_iter().find_map(with_year),
        6 => with_year("%m%d%y"),
        5 => ["%m/%d", "%m.%d"].into_iter().find_map(without_year),
        _ => None,
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    let named = NAMED_TIMES.iter().find(|(name, _)| *name == text);
    let mut formats = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"].into_iter();
    let written = formats.find_map(|format| Time::strptime(format, text).ok());
    named.map(|(_, time)| *time).or(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_sbatch_reads_them() {
        let now: ZonedDateTime = "2027-01-02T16:11:37[UTC]".parse().unwrap();
        for (text, expected) in [
            ("now+60", "2027-01-02T16:12:37Z"),
            ("now+1weeks", "2027-01-09T16:11:37Z"),
            ("16:00", "2027-01-03T16:00:00Z"),
            ("4:30pm", "2027-01-02T16:30:00Z"),
            ("noon", "2027-01-03T12:00:00Z"),
            ("tomorrowt10:00", "2027-01-03T10:00:00Z"),
            ("2030-01-20t12:34:05", "2030-01-20T12:34:05Z"),
            ("01/20/30-10:00", "2030-01-20T10:00:00Z"),
            ("012030", "2030-01-20T00:00:00Z"),
            ("01/20", "2027-01-20T00:00:00Z"),
        ] {
            assert_eq!(after(text, &now), expected.parse().ok(), "{text}");
        }

        for text in ["", "now+1h", "now5", "4pm", "25:00", "2030-13-01", "é"] {
            assert_eq!(after(text, &now), None, "{text}");
        }
    }
}
