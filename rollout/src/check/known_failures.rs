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

/// Reports as skipped those of `checks` that did not pass and that the checklist excuses.
pub(super) fn excuse(run: &Run<'_>, mut checks: Vec<Check>) -> Vec<Check> {
    let is_known = |check: &Check| run.list.known_failures.iter().any(|name| name.value == check.name);
    for check in checks.iter_mut().filter(|check| check.status.needs_attention() && is_known(check)) {
        // A run that was cut short has not seen the known failure.
        if run.ensure_running().is_ok() {
            check.status = Status::Skipped;
            check.detail.insert_str(0, "a known failure: ");
        }
    }
    checks
}
