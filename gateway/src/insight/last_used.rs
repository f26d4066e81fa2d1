//! When each key, person and grant was last used.

use std::collections::BTreeMap;

use audit::tally::{Latest, LatestRequest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::PERSONAL;

/// As far back as the audit log goes. What it does not name is left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastUsed {
    /// The time of the oldest row.
    #[schema(value_type = Option<String>)]
    pub log_starts: Option<Timestamp>,
    /// Each key's last request, allowed or not.
    #[schema(value_type = BTreeMap<String, String>)]
    pub keys: BTreeMap<String, Timestamp>,
    /// Likewise by subject, for tokens and personal keys.
    #[schema(value_type = BTreeMap<String, String>)]
    pub people: BTreeMap<String, Timestamp>,
    /// The last request that each grant allowed.
    #[schema(value_type = BTreeMap<String, String>)]
    pub grants: BTreeMap<String, Timestamp>,
}

impl From<&Latest> for LastUsed {
    fn from(latest: &Latest) -> Self {
        let note = |times: &mut BTreeMap<String, Timestamp>, name: &str, time: Option<Timestamp>| {
            if let Some(time) = time.filter(|_| !name.is_empty()) {
                times.entry(name.into()).and_modify(|known| *known = time.max(*known)).or_insert(time);
            }
        };
        let mut used = Self { log_starts: latest.log_starts, ..Self::default() };
        for LatestRequest { caller, any, allowed } in &latest.requests {
            if caller.key.is_empty() || caller.key.starts_with(PERSONAL) {
                note(&mut used.people, &caller.actor, Some(*any));
            } else {
                note(&mut used.keys, &caller.key, Some(*any));
            }
            note(&mut used.grants, &caller.grant, *allowed);
        }
        used
    }
}
