//! Which rows a query is about.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Pattern, time};
use crate::{
    Decision, Error, Field, Id, Kind, OutcomeKind, Result,
    id::micros_of,
    record::{Record, cut},
};

const MAX_PATTERNS: usize = 100;
const OTHER_NAMES: [&str; 6] = ["id", "since", "until", "slower_than", "faulted", ZONE];
const ZONE: &str = "tz";
/// What stands between an upstream and a tool in the name that agents see.
pub(crate) const SEPARATOR: &str = "__";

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
    /// The zone in which `since` and `until` were read, and in which to show times. `None` is UTC.
    pub zone: Option<TimeZone>,
}

/// A tool or prompt that agents see under another name than `<upstream>__<its own>`, such as an alias.
#[derive(Debug, Clone)]
pub struct Renamed {
    pub exposed: String,
    pub upstream: String,
    pub tool: String,
}

/// The pairs with the time zone first, since the times are read in it.
pub(super) fn zone_first<N: AsRef<str>, V>(pairs: impl IntoIterator<Item = (N, V)>) -> Vec<(N, V)> {
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_by_key(|(name, _)| !name.as_ref().trim().eq_ignore_ascii_case(ZONE));
    pairs
}

impl Filter {
    /// Reads a URL's decoded query.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut filter = Self::default();
        zone_first(pairs).into_iter().try_for_each(|(name, value)| filter.set(name.as_ref(), value.as_ref()))?;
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
    /// with how long ago; `slower_than` with a duration; `faulted` with `true` or `false`; `tz` with the zone of
    /// the times that are set after it.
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
        let zone = self.zone();
        let bound = || time::parse_bound(value, Timestamp::now(), &zone).map_err(wrong);
        match (field, name.as_str()) {
            _ if value.is_empty() => {}
            (Some(field), _) => self.add(field, value).map_err(wrong)?,
            (None, "id") => self.id = Some(value.parse()?),
            (None, "since") => self.since = Some(bound()?),
            (None, "until") => self.until = Some(bound()?),
            (None, ZONE) => self.zone = Some(time::parse_zone(value).map_err(wrong)?),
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

    pub fn zone(&self) -> TimeZone {
        self.zone.clone().unwrap_or(TimeZone::UTC)
    }

    /// The patterns for one field.
    pub fn patterns(&self, field: Field) -> impl Iterator<Item = &str> {
        self.texts.get(&field).into_iter().flatten().map(|pattern| pattern.0.as_str())
    }

    /// Lets the patterns for `tool` find what agents see under another name.
    pub(crate) fn add_renamed(&mut self, renamed: impl FnOnce() -> Vec<Renamed>) {
        let Some(patterns) = self.texts.get_mut(&Field::Tool).filter(|any| any.iter().any(Pattern::has_upstream))
        else {
            return;
        };
        let mut found = renamed();
        found.retain(|it| patterns.iter().any(|pattern| pattern.has_upstream() && pattern.matches(&it.exposed)));
        patterns.extend(found.iter().map(|it| Pattern([&*it.upstream, SEPARATOR, &it.tool].concat())));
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

    /// As [`Filter::matches_field`], where a tool also goes by the name that agents see.
    pub(crate) fn matches_in(&self, field: Field, row: &Record<'_>) -> bool {
        let by_exposed_name = |pattern: &Pattern| {
            let [upstream, tool] = [row[Field::Upstream], row[Field::Tool]];
            let is_routed = !upstream.is_empty() && !tool.is_empty();
            is_routed && pattern.has_upstream() && pattern.matches(&[upstream, SEPARATOR, tool].concat())
        };
        self.matches_field(field, row[field])
            || field == Field::Tool && self.texts.get(&field).is_some_and(|any| any.iter().any(by_exposed_name))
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
        for (name, values) in zone_first(BTreeMap::<String, Value>::deserialize(deserializer)?) {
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
