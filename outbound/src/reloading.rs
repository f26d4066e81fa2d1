//! TLS settings that follow their files, since certificates are renewed long before a gateway restarts.

use std::{path::PathBuf, sync::Arc, time::SystemTime};

use config::UpstreamTls;
use parking_lot::Mutex;
use rustls::ClientConfig;

use crate::{TlsError, client_config};

/// A [`client_config`] that is read again when one of its files changes.
pub struct ReloadingTls {
    files: UpstreamTls,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    versions: Vec<FileVersion>,
    config: Arc<ClientConfig>,
    /// The files for which a failure was last logged.
    failed: Vec<FileVersion>,
}

/// A file's modification time and length, or `None` if it cannot be seen.
type FileVersion = Option<(SystemTime, u64)>;

impl ReloadingTls {
    /// Reads the files for the first time, when they must be usable.
    pub fn load(files: &UpstreamTls) -> Result<Arc<Self>, TlsError> {
        let loaded = Loaded { versions: versions(files), config: client_config(files)?, failed: Vec::new() };
        Ok(Arc::new(Self { files: files.clone(), loaded: Mutex::new(loaded) }))
    }

    /// The settings for a new connection. Files that are still being written or cannot be used leave the last good ones
    /// in force, and are tried again for the next connection.
    pub fn current(&self) -> Arc<ClientConfig> {
        let versions = versions(&self.files);
        let mut loaded = self.loaded.lock();
        if versions != loaded.versions && !paths(&self.files).any(|path| config::is_open_for_writing(path)) {
            match client_config(&self.files) {
                Ok(config) => *loaded = Loaded { versions, config, failed: Vec::new() },
                Err(_) if versions == loaded.failed => {}
                Err(error) => {
                    tracing::warn!(%error, "an upstream keeps its last good certificates");
                    loaded.failed = versions;
                }
            }
        }
        loaded.config.clone()
    }
}

fn paths(files: &UpstreamTls) -> impl Iterator<Item = &PathBuf> {
    files.ca.iter().chain(files.identity.iter().flat_map(|identity| [&identity.cert, &identity.key]))
}

fn versions(files: &UpstreamTls) -> Vec<FileVersion> {
    paths(files).map(|path| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok()).collect()
}
