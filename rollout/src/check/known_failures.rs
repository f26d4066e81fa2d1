//! The checks that run without being asked for, and that a checklist may excuse under `known_failures`.
//!
//! The scan for poisoned definitions is not among them.

use super::{Check, Status, run::Run};

pub(super) const NAMES: &str = "names are valid and unique";
pub(super) const SAME_NAMES: &str = "a new connection gets the same names";
pub(super) const SAME_ORDER: &str = "a new connection gets the same order";
pub(super) const SCHEMAS: &str = "schemas are valid";
pub(super) const VERSION: &str = "the protocol version is well formed";
pub(super) const CAPABILITIES: &str = "capabilities are declared";
pub(super) const CONTENT: &str = "a tool's result has content";
pub(super) const MISSING_RESOURCE: &str = "a missing resource has the right code";

pub(super) const EXCUSABLE: [&str; 8] =
    [NAMES, SAME_NAMES, SAME_ORDER, SCHEMAS, VERSION, CAPABILITIES, CONTENT, MISSING_RESOURCE];

/// An entry is a check's name, and may go on with a colon and the one failure that it excuses.
pub(super) fn split(entry: &str) -> (&str, Option<&str>) {
    entry.split_once(": ").map_or((entry, None), |(name, detail)| (name, Some(detail)))
}

/// The entry for a draft, which is as narrow as will still fit in the next run. `all` are the checks of this one.
pub(super) fn entry<'a>(check: &Check, mut all: impl Iterator<Item = &'a Check>) -> String {
    let varies = match &*check.name {
        // The tool that `CONTENT` tries depends on the checklist's canaries.
        SAME_NAMES | SAME_ORDER | CONTENT => true,
        NAMES | SCHEMAS => all.any(|it| matches!(&*it.name, SAME_NAMES | SAME_ORDER) && it.status.needs_attention()),
        _ => false,
    };
    if varies { check.name.clone() } else { format!("{}: {}", check.name, gist(&check.name, &check.detail)) }
}

/// Leaves out the message of a reply, which is in brackets at the end, since it may hold an id or a time.
fn gist<'a>(name: &str, detail: &'a str) -> &'a str {
    detail.split_once(" (").filter(|_| !matches!(name, NAMES | SCHEMAS)).map_or(detail, |(before, _)| before)
}

fn covers(entry: &str, check: &Check) -> bool {
    let (name, detail) = split(entry);
    name == check.name && detail.is_none_or(|detail| gist(name, detail) == gist(name, &check.detail))
}

/// Reports as skipped those of `checks` that did not pass and that the checklist excuses.
pub(super) fn excuse(run: &Run<'_>, mut checks: Vec<Check>) -> Vec<Check> {
    let is_known = |check: &Check| run.list.known_failures.iter().any(|entry| covers(&entry.value, check));
    for check in checks.iter_mut().filter(|check| check.status.needs_attention() && is_known(check)) {
        // A run that was cut short has not seen the known failure.
        if run.ensure_running().is_ok() {
            check.status = Status::Skipped;
            check.detail.insert_str(0, "a known failure: ");
        }
    }
    checks
}
