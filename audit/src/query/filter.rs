//! Which rows a query is about.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::Pattern;
use crate::{Decision, Error, Field, Id, Kind, OutcomeKind, Result, id::micros_of, record::cut};

const MAX_PATTERNS: usize = 100;
const OTHER_NAMES: [&str; 5] = ["id", "since", "until", "slower_than", "faulted"];

/// Every condition must hold. Several patterns for one field are alternatives.
///
/// In serde it is a map with the names of [`Filter::set`], each to a value or a list of them.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Filter {
    pub(crate) texts: BTreeMap<Field, Vec<Pattern>>,
    pub id: Option<Id>,
    /// Inclusive.
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    /// Matches rows whose `total_us` is greater than this.
    pub slower_than: Option<Duration>,
    /// Whether a fault was injected.
    pub faulted: Option<bool>,
}

impl Filter {
    /// Reads a URL's decoded query.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut filter = Self::default();
        pairs.into_iter().try_for_each(|(name, value)| filter.set(name.as_ref(), value.as_ref()))?;
        Ok(filter)
    }

    /// What [`Filter::from_pairs`] reads back. Relative times have become absolute.
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let texts =
            self.texts.iter().flat_map(|(field, any)| any.iter().map(|pattern| (field.name(), pattern.0.clone())));
        let others = [
            self.id.map(|id| id.to_string()),
            self.since.map(|time| time.to_string()),
            self.until.map(|time| time.to_string()),
            self.slower_than.map(config::format_duration),
            self.faulted.map(|faulted| faulted.to_string()),
        ];
        texts.chain(OTHER_NAMES.into_iter().zip(others).filter_map(|(name, value)| Some((name, value?)))).collect()
    }

    /// Adds a pattern, in which `*` is any text and `?` is one character.
    #[must_use]
    pub fn with(mut self, field: Field, pattern: impl Into<String>) -> Self {
        self.texts.entry(field).or_default().push(Pattern(pattern.into()));
        self
    }

    /// Adds a condition as a person writes it: a pattern for any [`Field`]; `id`; `since` or `until` with a time, or
    /// with how long ago; `slower_than` with a duration; `faulted` with `true` or `false`.
    /// An empty value, as a form sends it, sets nothing.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.set_among(name, value, &[])
    }

    /// Like [`Filter::set`]. `also` are the names that the caller handles, which the message about an unknown name
    /// lists too.
    pub(super) fn set_among(&mut self, name: &str, value: &str, also: &[&str]) -> Result<()> {
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let field = Field::ALL.into_iter().find(|field| field.name() == name);
        if field.is_none() && !OTHER_NAMES.contains(&name.as_str()) {
            return Err(unknown_name(&name, also));
        }
        let value = value.trim();
        let wrong = |why: String| Error::Query(format!("`{name}`: {why}"));
        match (field, name.as_str()) {
            _ if value.is_empty() => {}
            (Some(field), _) => self.add(field, value).map_err(wrong)?,
            (None, "id") => self.id = Some(value.parse()?),
            (None, "since") => self.since = Some(parse_time_bound(value).map_err(wrong)?),
            (None, "until") => self.until = Some(parse_time_bound(value).map_err(wrong)?),
            (None, "slower_than") => self.slower_than = Some(config::parse_duration(value).map_err(wrong)?),
            (None, _) => self.faulted = Some(parse_flag(value).ok_or_else(|| wrong("expected true or false".into()))?),
        }
        Ok(())
    }

    fn add(&mut self, field: Field, value: &str) -> Result<(), String> {
        if value.len() > Field::Tool.max_len() || self.texts.values().flatten().count() >= MAX_PATTERNS {
            return Err(format!("a filter takes up to {MAX_PATTERNS} patterns of {} bytes", Field::Tool.max_len()));
        }
        let choices: &[&str] = match field {
            Field::Kind => &[Kind::Request.name(), Kind::Admin.name()],
            Field::Decision => &[Decision::Allow.name(), Decision::Deny.name()],
            Field::Outcome => &OutcomeKind::ALL.map(OutcomeKind::name),
            Field::Access => &["read", "write"],
            _ => &[],
        };
        let any_case = !choices.is_empty() || field == Field::TraceId;
        let pattern = Pattern(if any_case { value.to_ascii_lowercase() } else { value.into() });
        if !choices.is_empty() && !choices.iter().any(|choice| pattern.matches(choice)) {
            return Err(format!("expected one of {}", choices.join(", ")));
        }
        self.texts.entry(field).or_default().push(pattern);
        Ok(())
    }

    /// The microseconds in which rows can match.
    pub(crate) fn micros(&self) -> Range<u64> {
        let range = self.since.map_or(0, micros_of)..self.until.map_or(i64::MAX as u64, micros_of);
        self.id.map_or(range.clone(), |id| range.start.max(id.micros)..range.end.min(id.micros + 1))
    }

    pub(crate) fn slower_than_us(&self) -> Option<u64> {
        self.slower_than.map(|limit| limit.as_micros() as u64)
    }

    pub(crate) fn constrains(&self, field: Field) -> bool {
        self.texts.contains_key(&field) || field == Field::Fault && self.faulted.is_some()
    }

    pub(crate) fn matches_field(&self, field: Field, text: &str) -> bool {
        self.texts.get(&field).is_none_or(|any| any.iter().any(|pattern| pattern.matches(text)))
            && (field != Field::Fault || self.faulted.is_none_or(|faulted| faulted != text.is_empty()))
    }
}

fn unknown_name(name: &str, also: &[&str]) -> Error {
    let names: Vec<_> =
        Field::ALL.map(Field::name).into_iter().chain(OTHER_NAMES).chain(also.iter().copied()).collect();
    let (name, mark) = cut(name, 40);
    Error::Query(format!("`{}{mark}` is not a filter; there are {}", name.escape_debug(), names.join(", ")))
}

fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// `2h`, `2h ago`, `-2h`, `now`, a date or time, or Unix time in seconds or milliseconds.
fn parse_time_bound(text: &str) -> Result<Timestamp, String> {
    let lower = text.to_ascii_lowercase();
    let ago = lower.trim_start_matches("now").trim_start_matches('-').trim_end_matches("ago");
    if let Ok(ago) = if lower == "now" { Ok(Duration::ZERO) } else { config::parse_duration(ago) } {
        return Ok(Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::MIN));
    }
    let unix = match (text.parse(), text.len()) {
        (Ok(seconds), 10) => Timestamp::from_second(seconds).ok(),
        (Ok(millis), 13) => Timestamp::from_millisecond(millis).ok(),
        _ => None,
    };
    // The `+` of an offset arrives as a space when it is pasted into a URL.
    let with_plus =
        || config::parse_time(&text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"))?).ok();
    unix.or_else(|| config::parse_time(text).ok())
        .or_else(with_plus)
        .ok_or_else(|| "expected how long ago, such as 2h or 7d, or a time such as 2027-06-01T12:00:00Z".into())
}

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pairs = self.to_pairs();
        serializer.collect_map(pairs.chunk_by(|a, b| a.0 == b.0).map(|same| match same {
            [(name, only)] => (*name, Value::from(only.as_str())),
            _ => (same[0].0, same.iter().map(|(_, value)| value.as_str()).collect()),
        }))
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut filter = Self::default();
        for (name, values) in BTreeMap::<String, Value>::deserialize(deserializer)? {
            for value in values.as_array().map_or(std::slice::from_ref(&values), Vec::as_slice) {
                match value {
                    Value::Null => filter.set(&name, ""),
                    Value::String(text) => filter.set(&name, text),
                    other => filter.set(&name, &other.to_string()),
                }
                .map_err(de::Error::custom)?;
            }
        }
        Ok(filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_their_usual_spellings() {
        let noon: Timestamp = "2027-06-01T12:00:00Z".parse().unwrap();
        for text in
            ["2027-06-01t12:00:00z", "2027-06-01 12:00", "2027-06-01T14:00:00 02:00", "1811851200", "1811851200000"]
        {
            assert_eq!(parse_time_bound(text), Ok(noon), "{text}");
        }
        for text in ["2h", "2H ago", "-2h", "now-2h", "120 minutes"] {
            let ago = parse_time_bound(text).unwrap().duration_until(Timestamp::now());
            assert!((120..130).contains(&ago.as_mins()), "{text}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (name, value, message) in [
            ("tol", "x", "`tol` is not a filter; there are kind,"),
            ("decision", "denied", "`decision`: expected one of allow, deny"),
            ("since", "soon", "`since`: expected how long ago"),
            ("slower_than", "5", "`slower_than`: expected a duration"),
            ("id", "12", "an audit id is"),
        ] {
            let error = Filter::from_pairs([(name, value)]).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn a_filter_survives_pairs_and_json() {
        let pairs = [("key", "a*"), ("key", "b"), ("Decision", "DENY"), ("since", "1h"), ("slower-than", "1.5s")];
        let filter = Filter::from_pairs(pairs.into_iter().chain([("faulted", "no"), ("tool", "")])).unwrap();
        assert_eq!(filter.to_pairs().len(), 6);
        assert_eq!(Filter::from_pairs(filter.to_pairs()).unwrap(), filter);
        assert_eq!(serde_json::from_value::<Filter>(serde_json::to_value(&filter).unwrap()).unwrap(), filter);
    }
}
