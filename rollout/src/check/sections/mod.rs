//! One module for each section of a checklist, with a `check` that returns its groups of checks.

pub(super) mod agents;
pub(super) mod behaviour;
pub(super) mod compliance;
mod conversation;
pub(super) mod discovery;
pub(super) mod drills;
mod faults;
mod inbox;
pub(super) mod manifest;
pub(super) mod matrix;
pub(super) mod sources;
pub(super) mod trust;
