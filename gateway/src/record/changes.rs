//! The rows of administrative changes.

use std::sync::Arc;

use audit::{Durability, Intent, Outcome, Recorded, Unavailable};
use config::Config;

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

impl<'a> Operator<'a> {
    fn intent(self, config: &'a Config, method: &'a str, upstream: &'a str, detail: &'a str) -> Intent<'a> {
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
