//! What differs between two sets of tools, and how much it matters.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Digest, Manifest, Tool,
    json::Json,
    redact,
    schema_diff::{self, Direction},
    visible,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// Every call that worked still does.
    Compatible,
    /// What the model is told, or what the tool claims to do, is different.
    Review,
    /// A call, or a reader of its result, may stop working.
    Breaking,
}

impl Grade {
    /// The word that reports and JSON use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Compatible => "compatible",
            Self::Review => "review",
            Self::Breaking => "breaking",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Added,
    Changed,
    Removed,
}

impl Status {
    /// The word that reports and JSON use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

/// One tool that differs. Its names are as the upstream gave them: show them through [`visible`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    pub upstream: String,
    pub tool: String,
    pub status: Status,
    /// The worst grade among the details.
    pub grade: Grade,
    /// The digest of the new definition. `None` for a removed tool.
    pub digest: Option<Digest>,
    pub details: Vec<Detail>,
}

/// One difference. Its texts are safe to show: hidden characters are escaped and credentials masked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Detail {
    pub grade: Grade,
    /// Such as `inputSchema.filter.tags[]`. Empty for the tool as a whole.
    pub path: String,
    pub what: String,
    /// JSON, as is `after`.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A value before and after.
pub(super) type Pair<'a> = [Option<&'a Json>; 2];

impl Detail {
    pub(super) fn new(grade: Grade, path: &str, what: &str, values: Pair<'_>) -> Self {
        let [before, after] = values.map(|value| value.map(|value| value.masked().compact()));
        let shown = |text| visible(&redact(text)).into_owned();
        Self { grade, path: shown(path), what: shown(what), before, after }
    }

    /// Says that the member `name` was added, changed or removed.
    pub(super) fn of_member(grade: Grade, path: &str, name: &str, values: Pair<'_>) -> Self {
        Self::new(grade, path, &format!("{name} {}", status(values).as_str()), values)
    }
}

fn status<T>(values: [Option<T>; 2]) -> Status {
    match values {
        [None, _] => Status::Added,
        [_, None] => Status::Removed,
        _ => Status::Changed,
    }
}

/// Every member of either object.
pub(super) fn paired(objects: Pair<'_>) -> impl Iterator<Item = (&str, Pair<'_>)> {
    let names: BTreeSet<_> = objects.into_iter().flatten().flat_map(Json::members).map(|(name, _)| &**name).collect();
    names.into_iter().map(move |name| (name, objects.map(|object| object?.get(name))))
}

/// The tools that differ, by upstream and name.
pub fn diff(old: &Manifest, new: &Manifest) -> Vec<Change> {
    let names: BTreeSet<_> = old.tools().chain(new.tools()).map(|(upstream, tool)| (upstream, tool.name())).collect();
    let change = |(upstream, name)| Change::between(upstream, old.get(upstream, name), new.get(upstream, name));
    names.into_iter().filter_map(change).collect()
}

impl Change {
    /// How a tool's old and new definitions differ. `None` if they are the same.
    pub fn between(upstream: &str, old: Option<&Tool>, new: Option<&Tool>) -> Option<Self> {
        let details = match (old, new) {
            (Some(old), Some(new)) if old.digest() != new.digest() => details(old, new),
            (None, Some(new)) => vec![Detail::new(Grade::Review, "", "tool added", [None, Some(&new.definition)])],
            (Some(_), None) => vec![Detail::new(Grade::Breaking, "", "tool removed", [None, None])],
            _ => return None,
        };
        Some(Self {
            upstream: upstream.to_owned(),
            tool: new.or(old)?.name().to_owned(),
            status: status([old, new]),
            grade: details.iter().map(|detail| detail.grade).max()?,
            digest: new.map(Tool::digest),
            details,
        })
    }
}

fn details(old: &Tool, new: &Tool) -> Vec<Detail> {
    let mut details = Vec::new();
    let definitions = [Some(&*old.definition), Some(&*new.definition)];
    for (name, values) in paired(definitions).filter(|(_, [old, new])| old != new) {
        let found = details.len();
        match (name, values) {
            ("inputSchema", [Some(old), Some(new)]) => {
                details.extend(schema_diff::compare(name, Direction::In, old, new))
            }
            ("outputSchema", [Some(old), Some(new)]) => {
                details.extend(schema_diff::compare(name, Direction::Out, old, new))
            }
            ("outputSchema", [_, None]) => details.push(Detail::of_member(Grade::Breaking, "", name, values)),
            ("annotations" | "execution", _) => {
                let changed = paired(values).filter(|(_, [old, new])| old != new);
                details.extend(changed.map(|(hint, values)| annotation(name, hint, values)));
            }
            _ => {}
        }
        if details.len() == found {
            details.push(Detail::of_member(Grade::Review, "", name, values));
        }
    }
    if details.is_empty() {
        details.push(Detail::new(Grade::Review, "", "a repeated member changed", definitions));
    }
    details
}

fn annotation(path: &str, name: &str, values: Pair<'_>) -> Detail {
    let (grade, what) = match (name, values.map(|value| value.and_then(Json::literal))) {
        ("readOnlyHint", [Some(true), _]) => (Grade::Breaking, "read tool became a write tool"),
        ("readOnlyHint", [_, Some(true)]) => (Grade::Review, "write tool became a read tool, open to read-only keys"),
        ("taskSupport", _) if values[1].and_then(Json::as_str) == Some("required") => {
            (Grade::Breaking, "calls must now be tasks")
        }
        _ => return Detail::of_member(Grade::Review, path, name, values),
    };
    Detail::new(grade, path, what, values)
}
