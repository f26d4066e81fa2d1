//! Whom we trust, and how we prove who we are.

use std::{
    fmt::Display,
    path::Path,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::SetupError;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!("this system has no root certificates: install them, or name a CA for each https upstream");
    }
    Arc::new(roots)
});

/// An upstream's TLS settings, which follow their files: certificates are renewed long before a gateway restarts.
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

/// A CA of the upstream's own takes the place of the system's.
pub fn client_config(tls: &config::UpstreamTls) -> Result<Arc<ClientConfig>, SetupError> {
    let roots = match &tls.ca {
        Some(path) => Arc::new(own_roots(path)?),
        None => SYSTEM_ROOTS.clone(),
    };
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the provider that this project builds with"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some(identity) = &tls.identity else { return Ok(Arc::new(builder.with_no_client_auth())) };
    let chain = certificates(&identity.cert, "a client certificate")?;
    let role = "the client certificate's key";
    // The parser's errors can quote a line of the file.
    let key = PrivateKeyDer::from_pem_slice(&read(&identity.key, role)?)
        .map_err(|_| unusable(&identity.key, role, "it holds no unencrypted private key in PEM form"))?;
    let config = builder.with_client_auth_cert(chain, key).map_err(|error| unusable(&identity.key, role, error))?;
    Ok(Arc::new(config))
}

fn own_roots(path: &Path) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, "a CA")? {
        roots.add(certificate).map_err(|error| unusable(path, "a CA", error))?;
    }
    Ok(roots)
}

fn certificates(path: &Path, role: &'static str) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(path, role)?).map(Result::ok).collect();
    found.filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, role, "it holds no certificate in PEM form"))
}

fn read(path: &Path, role: &'static str) -> Result<Vec<u8>, SetupError> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, role, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, role: &'static str, cause: impl Display) -> SetupError {
    SetupError::Pem { role, path: path.to_owned(), cause: cause.to_string() }
}
