//! `[audit]`.

use std::{num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderMap, Uri};

use crate::{Rate, Secret};

#[derive(Debug, Clone, PartialEq)]
pub struct Audit {
    pub sync: AuditSync,
    /// `None` keeps rows for ever.
    pub retention: Option<Duration>,
    /// Bytes of unshipped records at which calls are refused.
    pub max_journal: u64,
    pub node: Arc<str>,
    /// Per caller, the rate above which requests that reach no upstream fold into counted rows.
    pub fold_above: Rate,
    /// `None` stores rows in SQLite, in `data_dir`.
    pub clickhouse: Option<ClickHouse>,
    /// The cluster's secret, so that replicas give the same `args_digest`. `None` uses one that is kept in `data_dir`.
    pub digest_secret: Option<Secret>,
    /// What the key that signs checkpoints is derived from. `None` uses the same secret as `args_digest`. It is empty
    /// if its source cannot be read in this shell.
    pub signing_key: Option<Secret>,
    pub push: Option<AuditPush>,
}

impl Default for Audit {
    fn default() -> Self {
        const FOLD_ABOVE: NonZeroU32 = NonZeroU32::new(50).expect("above zero");
        Self {
            sync: AuditSync::Writes,
            retention: None,
            max_journal: 4 << 30,
            node: hostname::get().unwrap_or_default().to_string_lossy().into(),
            fold_above: Rate { count: FOLD_ABOVE, per: Duration::from_secs(1) },
            clickhouse: None,
            digest_secret: None,
            signing_key: None,
            push: None,
        }
    }
}

/// Which calls wait until their record is on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum AuditSync {
    #[default]
    Writes,
    All,
}

/// `[audit.push]`: a receiver that is sent every row.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct AuditPush {
    pub url: Uri,
    pub format: PushFormat,
    /// The values are marked as sensitive.
    pub headers: HeaderMap,
    /// A PEM file of certificates to trust.
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum PushFormat {
    #[default]
    Otlp,
    JsonLines,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClickHouse {
    /// Holds no user or password.
    pub url: Uri,
    /// Matches `[A-Za-z_][A-Za-z0-9_]*`, as does `table`.
    pub database: String,
    pub table: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// A PEM file of certificates to trust.
    pub ca: Option<PathBuf>,
}

impl Default for ClickHouse {
    fn default() -> Self {
        Self {
            url: Uri::from_static("http://127.0.0.1:8123"),
            database: "toolweir".into(),
            table: "audit".into(),
            user: None,
            password: None,
            ca: None,
        }
    }
}
