//! The times and time zones of a filter, as people write them.

use std::time::Duration;

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time},
    fmt::temporal::DateTimeParser,
    tz::TimeZone,
};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// `Europe/Berlin`, `UTC`, `+02:00`, `UTC-5`, or `local` for this machine's.
pub fn parse_zone(text: &str) -> Result<TimeZone, String> {
    let lower = text.trim().to_ascii_lowercase();
    let offset = lower.trim_start_matches("utc").trim_start_matches("gmt");
    let zone = match (offset, offset.strip_prefix(['+', '-'])) {
        ("" | "z", _) => Ok(TimeZone::UTC),
        ("local", _) => TimeZone::try_system(),
        (_, Some(digits)) => {
            let padding = if digits.find(':').unwrap_or(digits.len()) == 1 { "0" } else { "" };
            DateTimeParser::new().parse_time_zone(format!("{}{padding}{digits}", &offset[..1]))
        }
        // The `+` of an offset arrives as a space when it is pasted into a URL.
        _ if lower.starts_with(|c: char| c.is_ascii_digit()) => return parse_zone(&format!("+{lower}")),
        _ => TimeZone::get(text.trim()),
    };
    zone.map_err(|_| "expected a time zone that this machine knows, such as Europe/Berlin, +02:00, UTC or local".into())
}

/// `2h`, `2h ago`, `-2h`, `now`, `yesterday 15:00`, a date or time, or Unix time in seconds or milliseconds.
///
/// A time is in `zone`, unless it has an offset or ends in a zone of its own.
pub(super) fn parse_bound(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, String> {
    let lower = text.to_ascii_lowercase();
    let ago = lower.trim_start_matches("now").trim_start_matches('-').trim_end_matches("ago");
    if let Ok(ago) = if lower == "now" { Ok(Duration::ZERO) } else { config::parse_duration(ago) } {
        return Ok(now.checked_sub(ago).unwrap_or(Timestamp::MIN));
    }
    let unix = match (text.parse(), text.len()) {
        (Ok(seconds), 10) => Timestamp::from_second(seconds).ok(),
        (Ok(millis), 13) => Timestamp::from_millisecond(millis).ok(),
        _ => None,
    };
    let with_own_zone = || {
        let (time, zone) = text.rsplit_once(' ')?;
        // Digits are an offset that has lost its `+` only after a time of day. In `yesterday 25:00` they are a mistake.
        let is_zone = time.contains(':') || !zone.starts_with(|c: char| c.is_ascii_digit());
        in_zone(time, now, &parse_zone(zone).ok().filter(|_| is_zone)?)
    };
    unix.or_else(|| in_zone(text, now, zone)).or_else(with_own_zone).ok_or_else(|| {
        "expected how long ago, such as 2h or 7d, or a time such as 'yesterday 15:00 Europe/Berlin' or \
         2027-06-01T12:00:00Z"
            .into()
    })
}

fn in_zone(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let text = text.trim().to_ascii_lowercase();
    if let Ok(time) = config::parse_time(&text) {
        let has_offset =
            text.ends_with("utc") || text.to_ascii_uppercase().replace('/', "-").parse::<Timestamp>().is_ok();
        return if has_offset { Some(time) } else { zone.to_timestamp(TimeZone::UTC.to_datetime(time)).ok() };
    }
    let today = zone.to_datetime(now).date();
    let (first, rest) = text.split_once(' ').unwrap_or((&text, ""));
    let (date, clock) = day(first.trim_end_matches(','), today).map_or((today, &*text), |date| (date, rest));
    zone.to_timestamp(date.to_datetime(time_of_day(clock)?)).ok()
}

/// A weekday is the latest one, which may be today.
fn day(word: &str, today: Date) -> Option<Date> {
    let weekday = WEEKDAYS.iter().position(|name| word == *name || word == &name[..3]);
    let days_ago = match (word, weekday) {
        ("today", _) => 0,
        ("yesterday", _) => 1,
        (_, Some(weekday)) => (i64::from(today.weekday().to_monday_zero_offset()) - weekday as i64).rem_euclid(7),
        _ => return word.parse().ok().filter(|_| word.len() == "2027-06-01".len()),
    };
    today.checked_sub(days_ago.days()).ok()
}

/// `15:00`, `9:05:30`, `3pm`, `at 3:30 pm` or `noon`. Nothing is midnight.
fn time_of_day(text: &str) -> Option<Time> {
    let text = text.trim().trim_start_matches("at ");
    let (digits, half_day) = match (text, text.strip_suffix("am"), text.strip_suffix("pm")) {
        ("" | "midnight", ..) => ("0:00", None),
        ("noon", ..) => ("12:00", None),
        (_, Some(digits), _) => (digits, Some(0)),
        (_, _, Some(digits)) => (digits, Some(12)),
        _ => (text, None),
    };
    let parts: Vec<i8> = digits.trim().split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour] if half_day.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = half_day.map_or(Some(hour), |start| (1..=12).contains(&hour).then(|| start + hour % 12))?;
    Time::new(hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Monday. In Berlin, clocks went forward the night before, and in Auckland it is Tuesday.
    const NOW: &str = "2027-03-29T12:00:00Z";

    fn parsed(text: &str, zone: &str) -> Result<String, String> {
        parse_bound(text, NOW.parse().unwrap(), &parse_zone(zone)?).map(|time| time.to_string())
    }

    #[test]
    fn times_are_read_in_their_usual_spellings() {
        for text in ["2h", "2H ago", "-2h", "now-2h", "120 minutes"] {
            assert_eq!(parsed(text, "Asia/Tokyo").unwrap(), "2027-03-29T10:00:00Z", "{text}");
        }
        for (text, zone) in [
            ("2027-06-01t12:00:00z", "Asia/Tokyo"),
            ("2027-06-01 12:00", "UTC"),
            ("2027-06-01 12:00 UTC", "Asia/Tokyo"),
            ("2027-06-01 14:00", "europe/berlin"),
            ("2027-06-01 2pm", "02:00"),
            ("2027-06-01 7:00 UTC-5", "UTC"),
            ("2027-06-01T14:00:00+02:00", "Asia/Tokyo"),
            ("2027-06-01T14:00:00 02:00", "UTC"),
            ("1811851200", "Asia/Tokyo"),
            ("1811851200000", "UTC"),
        ] {
            assert_eq!(parsed(text, zone).unwrap(), "2027-06-01T12:00:00Z", "{text}");
        }
    }

    #[test]
    fn a_day_is_that_of_the_zone() {
        for (text, zone, expected) in [
            ("yesterday 15:00", "UTC", "2027-03-28T15:00:00Z"),
            ("Yesterday at 3 PM", "Europe/Berlin", "2027-03-28T13:00:00Z"),
            ("yesterday", "Europe/Berlin", "2027-03-27T23:00:00Z"),
            ("yesterday 15:00 Pacific/Auckland", "UTC", "2027-03-29T02:00:00Z"),
            ("yesterday 15:00 +5:30", "UTC", "2027-03-28T09:30:00Z"),
            ("today 12am", "UTC", "2027-03-29T00:00:00Z"),
            ("9:05", "-04:00", "2027-03-29T13:05:00Z"),
            ("sat noon", "Europe/Berlin", "2027-03-27T11:00:00Z"),
            ("monday", "UTC", "2027-03-29T00:00:00Z"),
        ] {
            assert_eq!(parsed(text, zone).unwrap(), expected, "{text}");
        }
        for text in ["soon", "15", "yesterday 15", "yesterday 25:00", "13pm", "yesterday 15:00 Europe/Atlantis"] {
            assert!(parsed(text, "UTC").is_err(), "{text}");
        }
        assert!(parsed("today", "Berlin").unwrap_err().contains("Europe/Berlin"));
    }
}
