//! The approved tools: the lock that lists them, what has changed since, and what is suspect in a definition.

mod diff;
mod json;
mod listing;
mod lock;
mod scan;
mod schema_diff;
#[cfg(test)]
mod tests;
mod tool;
mod unicode;

pub use diff::{Change, Detail, Grade, Status, diff};
pub use json::Canonical;
pub use listing::read_listing;
pub use lock::Manifest;
pub use scan::{Detection, Finding, Severity, Threat, redact, scan, scan_text};
pub use tool::{Digest, Tool};
pub use unicode::visible;

/// Why a lock, a saved list or a definition cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        Self(format!("it is not valid JSON: {error}"))
    }
}
