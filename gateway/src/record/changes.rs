//! The rows of administrative changes.

use std::sync::Arc;

use audit::{Durability, Intent, Outcome, Recorded, Unavailable};
use config::{Config, SettingChange};

use crate::snapshot::Snapshots;

/// Who makes an administrative change.
#[derive(Clone, Copy, Debug)]
pub struct Operator<'a> {
    pub actor: &'a str,
    pub address: &'a str,
}

#[derive(Clone)]
pub struct ChangeLog {
    pub(crate) audit: audit::Log,
    pub(crate) snapshots: Arc<Snapshots>,
}

impl ChangeLog {
    /// Writes a change that has been made, and waits until it is on disk.
    pub async fn record(
        &self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        detail: &str,
    ) -> Result<(), Unavailable> {
        let config = self.snapshots.config();
        self.audit.record(&by.intent(&config, method, upstream, detail), &Outcome::default()).await.map(drop)
    }

    /// As [`Self::record`], with the values of the settings. Those that do not fit one row go on in further rows.
    pub async fn record_settings(
        &self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        detail: &str,
        settings: &[SettingChange],
    ) -> Result<(), Unavailable> {
        let config = self.snapshots.config();
        let parts = in_parts(settings);
        for (index, arguments) in parts.iter().enumerate() {
            let part = if parts.len() > 1 { format!("part {} of {}: ", index + 1, parts.len()) } else { String::new() };
            let detail = part + detail;
            let intent = Intent { arguments, ..by.intent(&config, method, upstream, &detail) };
            self.audit.record(&intent, &Outcome::default()).await?;
        }
        Ok(())
    }

    /// For a change that is made only once it is on disk. Its row says `ok` only if it is then completed so.
    pub async fn begin(
        &self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        detail: &str,
    ) -> Result<Recorded, Unavailable> {
        let config = self.snapshots.config();
        self.audit.begin(&by.intent(&config, method, upstream, detail), Durability::Disk).await
    }

    /// Whether the audit log is turning calls away.
    pub fn is_refusing(&self) -> bool {
        self.audit.is_refusing()
    }
}

/// At least one `{"changes": […]}`, each far below the size at which a row's text is cut.
fn in_parts(settings: &[SettingChange]) -> Vec<String> {
    const FULL: usize = 256 << 10;
    let mut parts = vec![String::new()];
    for change in settings.iter().filter_map(|change| serde_json::to_string(change).ok()) {
        match parts.last_mut() {
            Some(part) if part.is_empty() => *part = change,
            Some(part) if part.len() + change.len() < FULL => part.extend([",", &change]),
            _ => parts.push(change),
        }
    }
    parts.into_iter().map(|part| format!("{{\"changes\":[{part}]}}")).collect()
}

impl<'a> Operator<'a> {
    pub(crate) fn intent(self, config: &'a Config, method: &'a str, upstream: &'a str, detail: &'a str) -> Intent<'a> {
        let Self { actor, address } = self;
        let config_digest = &config.digest;
        Intent {
            kind: audit::Kind::Admin,
            config_digest,
            actor,
            address,
            method,
            upstream,
            detail,
            ..Intent::default()
        }
    }
}
