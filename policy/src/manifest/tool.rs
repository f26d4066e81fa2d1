//! One tool's definition.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};

use super::{Unreadable, json::Json, redact};

pub(super) const MAX_DEPTH: usize = 100;

/// Stands for a whole definition, whatever its spacing and order of members.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(blake3::Hash);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A tool's parsed definition, with its digest. Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tool {
    digest: Digest,
    pub(super) definition: Arc<Json>,
}

impl Tool {
    /// Reads one element of a `tools/list` result.
    pub fn parse(definition: &str) -> Result<Self, Unreadable> {
        Self::new(Json::parse(definition, MAX_DEPTH)?)
    }

    pub(super) fn new(definition: Json) -> Result<Self, Unreadable> {
        if definition.get("name").and_then(Json::as_str).is_none_or(str::is_empty) {
            return Err(Unreadable("it has no name".into()));
        }
        Ok(Self { digest: Digest(blake3::hash(definition.compact().as_bytes())), definition: Arc::new(definition) })
    }

    /// The upstream's own name for the tool, which is never empty.
    pub fn name(&self) -> &str {
        self.text("name")
    }

    /// Equal for definitions that differ only in spacing, escapes and order of members.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The definition as JSON, which [`Tool::parse`] reads back.
    pub fn to_json(&self) -> String {
        self.definition.compact()
    }

    /// The definition for a reviewer: indented, with hidden characters escaped and credentials masked.
    pub fn shown(&self) -> String {
        let mut out = String::new();
        self.definition.masked().write(&mut out, Some(0));
        out
    }

    pub(super) fn text(&self, member: &str) -> &str {
        self.definition.get(member).and_then(Json::as_str).unwrap_or_default()
    }

    pub(super) fn hint(&self, name: &str) -> Option<bool> {
        self.definition.get("annotations")?.get(name)?.literal()
    }
}

impl Json {
    /// The same with credentials masked.
    pub(super) fn masked(&self) -> Self {
        match self {
            Self::Literal(raw) => Self::Literal(redact(raw).into()),
            Self::Text(text) => Self::Text(redact(text).into()),
            Self::Array(items) => Self::Array(items.iter().map(Self::masked).collect()),
            Self::Object(members) => {
                Self::Object(members.iter().map(|(name, value)| (redact(name).into(), value.masked())).collect())
            }
        }
    }
}
