//! What a viewer may not read in the log: the values of upstreams' settings, and keys' hashes, in a change's row.

use config::SettingChange;
use serde::{Deserialize, Serialize};

use crate::{Field, Filter, Kind, Row};

const HIDDEN: &str = "[hidden from viewers]";

#[derive(Serialize, Deserialize)]
struct Arguments {
    changes: Vec<SettingChange>,
}

pub fn hide_values(row: &mut Row) {
    if row.kind != Kind::Admin.name() || row.approval.is_some() {
        return;
    }
    // What was cut short cannot be read, and is left out.
    row.arguments = row.arguments.take().and_then(|text| {
        let mut arguments: Arguments = serde_json::from_str(&text).ok()?;
        for change in arguments.changes.iter_mut().filter(|change| is_for_admins(&change.setting)) {
            let values = [&mut change.before, &mut change.after];
            values.into_iter().filter(|value| !value.is_null()).for_each(|value| *value = HIDDEN.into());
        }
        serde_json::to_string(&arguments).ok()
    });
}

fn is_for_admins(setting: &str) -> bool {
    let is_hash = [".hash", ".previous_hash", ".revoked"].iter().any(|name| setting.ends_with(name));
    setting.starts_with("upstreams.") || setting.starts_with("keys.") && is_hash
}

/// A search of `arguments` would give a hidden value away letter by letter, so it finds only requests.
pub fn narrow(filter: &mut Filter) {
    if filter.texts.contains_key(&Field::Arguments) {
        let request = Kind::Request.name();
        let kinds = filter.texts.remove(&Field::Kind);
        let wants_requests = kinds.is_none_or(|kinds| kinds.iter().any(|kind| kind.matches(request)));
        *filter = std::mem::take(filter).with(Field::Kind, if wants_requests { request } else { "none" });
    }
}
