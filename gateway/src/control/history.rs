//! Keeps the audit log up with the settings and the lock that are in force, across restarts too.
//!
//! Each row holds the difference to what the log was last told. So a change whose row could not be written, or that
//! was made while no gateway ran, is in the next one.

use std::{
    path::Path,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use audit::Unavailable;
use config::{Config, Difference, RecordedValues, Values};

use crate::{
    catalog::Lock,
    record::{ChangeLog, Operator},
};

const RETRY_DELAY: Duration = Duration::from_secs(10);
const BY_FILE: Operator<'static> = Operator { actor: "configuration file", address: "" };

pub(crate) struct History {
    changes: ChangeLog,
    settings: Recorded<Config>,
    lock: Recorded<Lock>,
    start: Option<Start>,
    /// Revocations that other replicas have made and recorded.
    from_peers: Arc<parking_lot::Mutex<Values>>,
}

/// What a gateway finds in `data_dir` as it starts.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    First,
    Known,
    /// An earlier release ran here, or someone has removed the record.
    Unknown,
}

/// What the log was last told about one `T`.
struct Recorded<T> {
    values: Values,
    file: RecordedValues,
    is_unsaved: bool,
    /// The last one that was looked at. Being weak, it keeps only its address from being used again.
    seen: Weak<T>,
    retry_at: Option<Instant>,
}

impl History {
    pub fn new(changes: ChangeLog, data_dir: &Path, is_first_start: bool) -> Self {
        let (mut settings, is_known) = Recorded::read(data_dir, RecordedValues::SETTINGS_FILE);
        let (lock, _) = Recorded::read(data_dir, RecordedValues::LOCK_FILE);
        settings.is_unsaved = !is_known;
        let start = match (is_known, is_first_start) {
            (true, _) => Start::Known,
            (false, true) => Start::First,
            (false, false) => Start::Unknown,
        };
        Self { changes, settings, lock, start: Some(start), from_peers: Arc::default() }
    }

    /// Where to put the revocations that need no row from this replica.
    pub fn peers_revocations(&self) -> Arc<parking_lot::Mutex<Values>> {
        self.from_peers.clone()
    }

    /// Records what has changed in the files.
    pub async fn catch_up(&mut self) {
        let (config, lock) = {
            let snapshot = self.changes.snapshots.load();
            (snapshot.config.clone(), snapshot.lock.clone())
        };
        let start = self.start.take();
        let occasion = match start {
            Some(Start::Known) => "while the gateway was stopped: ",
            Some(Start::Unknown) => "no earlier settings are on record: ",
            Some(Start::First) | None => "",
        };
        if self.settings.is_due(&config) {
            let (values, mut difference) = self.compare(&config);
            if start == Some(Start::First) {
                difference = Difference::default();
            }
            let detail = format!("{occasion}{}", difference.summary());
            if !difference.entries.is_empty() {
                tracing::info!("configuration reloaded: {detail}");
            }
            let recorded = self.record_if_any("config/reload", &detail, &difference).await;
            self.settings.conclude(recorded, values).await;
        }
        if self.lock.is_due(&lock) {
            let values = lock.values();
            let difference = if start == Some(Start::First) {
                Difference::default()
            } else {
                self.lock.values.difference_to(&values)
            };
            let recorded = self.record_if_any("manifest/reload", &format!("{occasion}{lock}"), &difference).await;
            self.lock.conclude(recorded, values).await;
        }
    }

    /// Records a change that `by` has just made to the configuration, even if it came to nothing.
    pub async fn record_edit(
        &mut self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        summary: &str,
    ) -> Result<(), Unavailable> {
        let (values, difference) = self.compare(&self.changes.snapshots.config());
        // More than one entry changes when they share a secret, or when someone has edited the file at that moment.
        let unnamed = |entry: &&String| !entry.rsplit(' ').next().is_some_and(|name| summary.contains(name));
        let others = difference.entries.iter().find(unnamed).map(|_| format!(" (in all: {})", difference.summary()));
        if !difference.entries.is_empty() {
            tracing::info!("configuration reloaded: {}", difference.summary());
        }
        let detail = summary.to_owned() + &others.unwrap_or_default();
        self.changes.record_settings(by, method, upstream, &detail, &difference.settings).await?;
        self.settings.conclude(Ok(()), values).await;
        Ok(())
    }

    fn compare(&mut self, config: &Config) -> (Values, Difference) {
        let from_peers = std::mem::take(&mut *self.from_peers.lock());
        self.settings.is_unsaved |= from_peers != Values::default();
        self.settings.values.extend(from_peers);
        let values = Values::in_force(config);
        let difference = self.settings.values.difference_to(&values);
        (values, difference)
    }

    async fn record_if_any(&self, method: &str, detail: &str, difference: &Difference) -> Result<(), Unavailable> {
        if difference.entries.is_empty() {
            return Ok(());
        }
        self.changes.record_settings(BY_FILE, method, "", detail, &difference.settings).await
    }
}

impl<T> Recorded<T> {
    /// Also says whether the file could be read.
    fn read(data_dir: &Path, name: &'static str) -> (Self, bool) {
        let file = RecordedValues::new(data_dir, name);
        let values = file.read().inspect_err(|error| tracing::warn!("{error}")).ok().flatten();
        let is_known = values.is_some();
        (
            Self { values: values.unwrap_or_default(), file, is_unsaved: false, seen: Weak::new(), retry_at: None },
            is_known,
        )
    }

    fn is_due(&mut self, current: &Arc<T>) -> bool {
        let is_new = !std::mem::replace(&mut self.seen, Arc::downgrade(current)).ptr_eq(&self.seen);
        is_new || self.retry_at.is_some_and(|at| at <= Instant::now())
    }

    /// Takes `values` as told, if their row was written.
    async fn conclude(&mut self, recorded: Result<(), Unavailable>, values: Values) {
        self.retry_at = recorded.is_err().then(|| Instant::now() + RETRY_DELAY);
        if let Err(error) = recorded {
            return tracing::error!(%error, "a reload could not be recorded yet");
        }
        if !std::mem::take(&mut self.is_unsaved) && self.values == values {
            return;
        }
        self.values.clone_from(&values);
        let file = self.file.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || file.write(values)).await {
            tracing::warn!(%error, "the next start will record this change again");
        }
    }
}
