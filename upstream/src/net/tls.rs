//! An upstream's TLS settings.

use std::{sync::Arc, time::SystemTime};

use config::tls::client_config;
use parking_lot::Mutex;
use rustls::ClientConfig;

use crate::SetupError;

/// They follow their files: certificates are renewed long before a gateway restarts.
pub(super) struct Tls {
    files: config::UpstreamTls,
    loaded: Mutex<(Stamps, Arc<ClientConfig>)>,
}

type Stamps = Vec<Option<(SystemTime, u64)>>;

impl Tls {
    pub fn load(files: &config::UpstreamTls) -> Result<Arc<Self>, SetupError> {
        Ok(Arc::new(Self { loaded: Mutex::new((stamps(files), client_config(files)?)), files: files.clone() }))
    }

    /// For a new connection. Files that cannot be used, as in the middle of a renewal, leave the last good ones in force.
    pub fn current(&self) -> Arc<ClientConfig> {
        let (stamps, mut loaded) = (stamps(&self.files), self.loaded.lock());
        if stamps != loaded.0 {
            loaded.0 = stamps;
            match client_config(&self.files) {
                Ok(config) => loaded.1 = config,
                Err(error) => tracing::warn!(%error, "an upstream keeps its last good certificates"),
            }
        }
        loaded.1.clone()
    }
}

fn stamps(files: &config::UpstreamTls) -> Stamps {
    let paths = files.ca.iter().chain(files.identity.iter().flat_map(|identity| [&identity.cert, &identity.key]));
    paths.map(|path| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok()).collect()
}
