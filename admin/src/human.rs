//! Values for people, in commands and the console. A quantity is one word, so that it is one field of a table.

use std::{borrow::Cow, path::Path};

use jiff::Timestamp;

/// A duration in microseconds, as `850µs`, `1.2ms`, `4m30s` or `2d03h`.
pub fn micros(micros: u64) -> String {
    let seconds = micros / 1_000_000;
    match micros {
        ..1000 => format!("{micros}µs"),
        1000..999_950 => format!("{:.1}ms", micros as f64 / 1e3),
        _ if seconds < 60 => format!("{:.1}s", micros as f64 / 1e6),
        _ if seconds < 3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ if seconds < 86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// The time that has passed since `since`, as [`micros`] writes it.
pub fn age(since: Timestamp) -> String {
    micros(since.duration_until(Timestamp::now()).as_micros().try_into().unwrap_or(0))
}

/// A size, as `512B` or `1.5MiB`.
pub fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    match power.checked_sub(1) {
        None => format!("{bytes}B"),
        Some(unit) => {
            let scaled = bytes as f64 / (1u64 << (10 * power)) as f64;
            format!("{scaled:.1}{}", ["KiB", "MiB", "GiB", "TiB"][unit as usize])
        }
    }
}

/// A number with its thousands set apart: `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

/// A count with its noun: `1 tool`, `2 tools`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `limit` characters and an ellipsis, so that one long name does not widen a whole table.
pub fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    text.char_indices().nth(limit).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

/// A path as one word for a shell, in quotes if it needs them.
pub fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { path.into() } else { format!("'{}'", path.replace('\'', r"'\''")) }
}

/// The one upstream that a token for this endpoint reaches. `None` for all, which the search reaches too.
pub fn only_upstream(endpoint: Option<&str>) -> Option<&str> {
    endpoint.filter(|name| *name != config::SEARCH_ENDPOINT)
}
