//! Which requests were sent to an upstream. Only those count toward latency: what the gateway refuses or answers by
//! itself takes microseconds, and would hide a slow upstream.
//!
//! It is told from names that every release has stored, and that both stores can scan quickly.

use crate::{Decision, Field, Kind, OutcomeKind, record::Record};

const TURNED_AWAY: [&str; 2] = [OutcomeKind::Refused.name(), OutcomeKind::Invalid.name()];
/// The failures that come before anything is sent.
const UNSENT: [&str; 2] = ["upstream_unreachable", "wrong_replica"];

/// The half of the test that needs the caller's fields. What the gateway answers by itself takes no grant.
pub fn has_grant(row: &Record<'_>) -> bool {
    !row[Field::Grant].is_empty()
}

/// The half that needs the verdict's fields.
pub fn was_let_through(row: &Record<'_>) -> bool {
    row[Field::Kind] == Kind::Request.name()
        && row[Field::Decision] == Decision::Allow.name()
        && !TURNED_AWAY.contains(&row[Field::Outcome])
        && !UNSENT.contains(&row[Field::Reason])
}

/// Both halves, for ClickHouse.
pub fn sql() -> String {
    let (request, allow) = (Kind::Request.name(), Decision::Allow.name());
    let [turned_away, unsent] = [TURNED_AWAY, UNSENT].map(|names| names.join("', '"));
    format!(
        "`grant` != '' AND kind = '{request}' AND decision = '{allow}' AND outcome NOT IN ('{turned_away}') \
         AND reason NOT IN ('{unsent}')"
    )
}
