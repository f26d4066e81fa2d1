//! Keys that are kept in the store, where a change by one replica reaches all. Their entries are those of the file, and
//! the same code changes them.

use std::{sync::Arc, time::Duration};

use config::{Config, Draft, KeyHash, SettingChange, Values};
use gateway::{Control, stored_keys::KeyRecord};

use super::{Applied, Change, ConfigEntry, EntryRenderer, Kind, Registry, Settings, keys};
use crate::Problem;

/// Replicas ask the store for changes five times a second.
const SPREADS_WITHIN: Duration = Duration::from_millis(300);
/// A write fails if another has changed the key since it was read, and is then made again on the new entry.
const ATTEMPTS: usize = 8;

impl Registry {
    /// The store's keys as this gateway last read them, by name.
    pub(super) fn stored_keys(&self) -> Result<impl Iterator<Item = (&str, &Settings)>, Problem> {
        if self.with_store.as_ref().is_some_and(|config| config.lacks_stored_keys()) {
            return Err(Problem::unavailable("the store holds keys too, and could not be read yet"));
        }
        let all = self.with_store.iter().flat_map(|config| config.stored_keys.as_deref()).flatten();
        Ok(all.map(|(name, key)| (&**name, &key.settings)))
    }

    pub(super) fn show_stored(&self, renderer: &EntryRenderer, name: &str, settings: Settings) -> ConfigEntry {
        let mut entry = renderer.show(name, settings);
        entry.0.insert("kept_in".into(), "store".into());
        if !self.with_store.as_ref().is_some_and(|config| config.keys.get(name).is_some_and(|key| key.is_stored)) {
            entry.0.insert("status".into(), "ignored".into());
        }
        entry
    }
}

/// Whether this change belongs in the store. New keys go there only in a cluster. Of two keys with one name, the
/// file's is meant, except by a deletion: that is how the clash is ended.
pub(super) fn takes(config: &Config, change: &Change) -> bool {
    let is_stored = config.stored_keys.as_ref().is_some_and(|keys| keys.contains_key(change.name()));
    let is_in_file = config.keys.get(change.name()).is_some_and(|key| !key.is_stored);
    match change {
        _ if change.kind() != Kind::Key || config.store.url.is_none() => false,
        Change::Revoke { .. } => false,
        Change::Delete { .. } if is_stored => true,
        Change::Create { .. } if config.cluster.is_some() => true,
        _ => !is_in_file && (is_stored || config.cluster.is_some()),
    }
}

/// Makes the change, and returns once every replica has had the time to put it in force.
pub(super) async fn apply(gateway: &Control, change: Change) -> Result<(Applied, Vec<SettingChange>), Problem> {
    let (section, name) = (Kind::Key.section(), change.name());
    let config = gateway.config();
    if matches!(change, Change::Create { .. }) && config.keys.contains_key(name) {
        return Err(Problem::conflict(format_args!("`{section}.{name}` already exists")));
    }
    let registry = Registry::of(&config);
    let renderer = registry.off_thread(|registry| registry.renderer(Kind::Key)).await?;
    let renderer = EntryRenderer { kept_in: Some("store"), ..renderer };
    for _ in 0..ATTEMPTS {
        let found = gateway.store.get::<KeyRecord>(name).await?;
        let version = found.as_ref().map(|found| found.version);
        let mut applied = Applied::default();
        let changed = {
            let mut draft = Draft::default();
            found.iter().try_for_each(|found| draft.set(section, name, &found.record.0))?;
            registry.draft(&mut draft, &renderer, change.clone(), &mut applied)?;
            draft.entry(section, name)
        };
        let is_written = match &changed {
            None => gateway.store.remove::<KeyRecord>(name, version).await?,
            Some(settings) => {
                // A key must be replaceable even after the file has dropped one of its grants.
                if !matches!(change, Change::Rotate { .. }) {
                    applied.warnings =
                        config.check_stored_key(name, settings)?.into_iter().map(|it| it.message).collect();
                }
                gateway.store.put_if(name, &KeyRecord(settings.clone()), version).await?.is_some()
            }
        };
        if is_written {
            spread(gateway).await;
            applied.summary += " (in the store)";
            let values = |settings: Option<&Settings>| {
                let mut values = Values::default();
                settings.into_iter().for_each(|settings| values.insert_public(section, name, settings));
                values
            };
            let difference = values(found.as_ref().map(|it| &it.record.0)).difference_to(&values(changed.as_ref()));
            applied.entry = match changed {
                Some(settings) => renderer.show(name, settings),
                None => ConfigEntry(Settings::from_iter([("name".into(), name.into())])),
            };
            return Ok((applied, difference.settings));
        }
    }
    Err(too_busy(name))
}

/// Notes a revocation in the stored key with this name or hash. Returns whether every replica now refuses all that was
/// revoked, without Valkey's help.
pub(super) async fn mark_revoked(gateway: &Arc<Control>, given: &str) -> Result<bool, Problem> {
    let config = gateway.config();
    let hash = given.parse::<KeyHash>().ok();
    let is_meant = |name: &str, key: &Settings| name == given || keys::hashes_in(key).any(|own| Some(own) == hash);
    let mut stored = config.stored_keys.iter().flat_map(|keys| keys.iter());
    let Some((name, _)) = stored.find(|(name, key)| is_meant(name, &key.settings)) else { return Ok(false) };
    for _ in 0..ATTEMPTS {
        let Some(mut found) = gateway.store.get::<KeyRecord>(name).await? else { return Ok(false) };
        let hashes = hash.map_or_else(|| keys::hashes_in(&found.record.0).collect(), |hash| vec![hash]);
        keys::mark(&mut found.record.0, &hashes);
        if gateway.store.put_if(name, &found.record, Some(found.version)).await?.is_some() {
            spread(gateway).await;
            return Ok(config.keys.get(given).is_none_or(|key| key.is_stored));
        }
    }
    Err(too_busy(name))
}

async fn spread(gateway: &Control) {
    gateway.reloader.clone().take_up_stored_keys().await;
    if gateway.config().cluster.is_some() {
        tokio::time::sleep(SPREADS_WITHIN).await;
    }
}

fn too_busy(name: &str) -> Problem {
    Problem::conflict(format_args!("others keep changing the key `{name}`, so nothing was changed: try again"))
}
