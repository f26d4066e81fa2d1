//! `sandbox`, which confines an upstream that is a child process.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

#[derive(Debug, Clone)]
pub struct Sandbox {
    /// What the child may read, besides `write` and what programs need in order to run. `None` sets no limit.
    pub read: Option<Vec<PathBuf>>,
    /// What the child may change. `None` sets no limit, and never goes with a limit in `read`.
    pub write: Option<Vec<PathBuf>>,
    pub network: bool,
    /// What stays out of the child's reach, whatever `read` and `write` say.
    pub own_files: Arc<OwnFiles>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self { read: None, write: None, network: true, own_files: Arc::default() }
    }
}

/// Leaves out `own_files`, which running sandboxes follow, so that one upstream's new secret restarts no other.
impl PartialEq for Sandbox {
    fn eq(&self, other: &Self) -> bool {
        let Self { read, write, network, own_files: _ } = self;
        *read == other.read && *write == other.write && *network == other.network
    }
}

/// The files and folders that the gateway relies on. The paths are absolute, may lead through links, and need not exist.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct OwnFiles {
    /// The configuration, `data_dir`, `file` sources and private keys.
    pub hidden: BTreeSet<PathBuf>,
    /// The lock and certificates.
    pub read_only: BTreeSet<PathBuf>,
}
