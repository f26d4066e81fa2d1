//! Durations, sizes, rates and times as people write them. Errors say what was expected and do not
//! repeat the input.

use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo, Timestamp, civil, tz::TimeZone};

/// Far above real use, and low enough to add to any clock.
const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

/// `500ms`, `30s`, `1.5h`, `1h 30m`, `90 days`, `2w` or `PT30S`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span: Span = text.parse().map_err(|_| "expected a duration such as \"500ms\", \"30s\", \"10m\" or \"7d\"")?;
    let signed = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| "months and years vary in length: give days, such as \"365d\"")?;
    match Duration::try_from(signed) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("a duration can be at most 100 years".into()),
        Err(_) => Err("a duration cannot be negative".into()),
    }
}

/// The largest unit that loses nothing, as [`parse_duration`] reads it: `90s`, `10m`, `250ms`.
pub fn format_duration(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    const UNITS: [(&str, u128); 6] = [
        ("d", 86_400 * SECOND),
        ("h", 3600 * SECOND),
        ("m", 60 * SECOND),
        ("s", SECOND),
        ("ms", 1_000_000),
        ("us", 1000),
    ];
    let nanos = duration.as_nanos();
    if nanos == 0 {
        return "0s".into();
    }
    let (unit, size) = UNITS.into_iter().find(|(_, size)| nanos.is_multiple_of(*size)).unwrap_or(("ns", 1));
    format!("{}{unit}", nanos / size)
}

/// Bytes, from `4096`, `16MiB`, `1.5 GB` or `512k`. `kB`, `MB` and `GB` count in thousands, and the rest in 1024s.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let expected = || "expected a size such as \"64KiB\", \"16MiB\" or \"1GB\"".to_owned();
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit: u64 = match unit.trim() {
        "" | "b" | "byte" | "bytes" => 1,
        "kb" => 1000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "t" | "ti" | "tib" => 1 << 40,
        _ => return Err(expected()),
    };
    let bytes = (number.parse::<f64>().map_err(|_| expected())? * unit as f64).round();
    // Whole numbers are exact in a float up to here.
    if bytes > (1u64 << 53) as f64 {
        return Err("a size can be at most 8192TiB".into());
    }
    Ok(bytes as u64)
}

/// `2027-06-01T12:00:00+02:00`, `2027-06-01 12:00` or `2027-06-01`. Without an offset it is UTC, and a date is its midnight.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim().to_ascii_uppercase().replace('/', "-");
    text.parse()
        .or_else(|_| TimeZone::UTC.to_timestamp(text.trim_end_matches("UTC").trim_end().parse::<civil::DateTime>()?))
        .map_err(|_| "expected a date or time with the year first, such as 2027-06-01 or 2027-06-01T12:00:00Z".into())
}

/// A time, or a duration from `now` such as `90d`.
pub fn parse_expiry(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let after = |duration: Duration| Timestamp::from_second(now.checked_add(duration).ok()?.as_second()).ok();
    let relative = parse_duration(text).ok().and_then(after);
    relative
        .or_else(|| parse_time(text).ok())
        .ok_or_else(|| "expected a duration such as 90d, or a date or time such as 2027-06-01".into())
}

/// A limit of `count` requests in each period `per`, all of which may come at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: NonZeroU32,
    /// At least `count` nanoseconds.
    pub per: Duration,
}

impl FromStr for Rate {
    type Err = String;

    /// `600/m`, `10/second`, `100 per hour` or `5/10s`.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let parse = || {
            let (count, per) = text.split_once('/').or_else(|| text.split_once(" per "))?;
            let count: NonZeroU32 = count.trim().parse().ok()?;
            let per = per.trim();
            let one = if per.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let per = parse_duration(&format!("{one}{per}")).ok()?;
            (per >= Duration::from_nanos(count.get().into())).then_some(Self { count, per })
        };
        parse().ok_or_else(|| "expected a rate above zero, such as \"10/s\", \"600/m\" or \"5/10s\"".into())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per = format_duration(self.per);
        let unit = per.strip_prefix('1').filter(|unit| unit.starts_with(char::is_alphabetic));
        write!(f, "{}/{}", self.count, unit.unwrap_or(&per))
    }
}
