//! Agents' keys that are kept in the store, where every replica finds them.

use std::sync::Arc;

use config::{Config, Settings, StoredKey, StoredKeys, Values};
use serde::{Deserialize, Serialize};
use store::{Changes, Record, Store};

/// What a `[keys.NAME]` table would say. Its id is the name.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyRecord(pub Settings);

impl Record for KeyRecord {
    const KIND: &'static str = "agent-key";
    const IS_MIRRORED: bool = true;
}

pub(super) fn are_among(changes: &Changes) -> bool {
    match changes {
        Changes::All => true,
        Changes::These(changes) => changes.iter().any(|change| change.kind == KeyRecord::KIND),
    }
}

/// The keys in the store's mirror. Those that are as in `before` are not parsed again.
pub(super) fn read(store: &Store, before: Option<&StoredKeys>) -> Result<StoredKeys, store::Error> {
    let records = store.peek_all::<KeyRecord>()?;
    // A gateway that starts with the wrong `store.key` has read nothing, and must not take the place of one that has.
    if before.is_none() && records.is_empty() && store.count::<KeyRecord>()? > 0 {
        return Err(store::Error::Unreadable);
    }
    let keys = records.into_iter().map(|found| {
        let KeyRecord(settings) = found.record;
        let known = before.and_then(|keys| keys.get(&*found.id)).filter(|key| key.settings == settings).cloned();
        let key = known.unwrap_or_else(|| Arc::new(StoredKey::new(&found.id, settings)));
        (found.id.into(), key)
    });
    Ok(keys.collect())
}

/// Names the keys that differ.
pub(super) fn describe_changes(before: Option<&StoredKeys>, after: &StoredKeys) -> Option<String> {
    let only_in = |these: Option<&StoredKeys>, those: Option<&StoredKeys>| {
        let mut values = Values::default();
        let differing =
            these.into_iter().flatten().filter(|(name, key)| those.and_then(|it| it.get(*name)) != Some(key));
        differing.for_each(|(name, key)| values.insert_public("keys", name, &key.settings));
        values
    };
    let difference = only_in(before, Some(after)).difference_to(&only_in(Some(after), before));
    (!difference.entries.is_empty()).then(|| difference.summary())
}

/// Gives `config` the keys that a gateway would have in force, for a command that runs without one.
pub async fn join(config: &mut Config, store: &Store) -> Result<(), store::Error> {
    store.catch_up().await?;
    config.stored_keys = Some(read(store, None)?.into());
    config.join_stored_keys();
    Ok(())
}
