//! Whom our clients trust and how they prove who they are, from the files that the configuration names.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use config::UpstreamTls;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// Why TLS settings cannot be used. The message never quotes a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {} as {role}: {cause}", .path.display())]
    Pem { role: &'static str, path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
}

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!("this system has no root certificates: install them, or name a CA for each https server");
    }
    Arc::new(roots)
});

/// Reads the files that `tls` names. A CA that is named takes the place of the system's.
pub fn client_config(tls: &UpstreamTls) -> Result<Arc<ClientConfig>, TlsError> {
    let roots = match &tls.ca {
        Some(path) => Arc::new(own_roots(path)?),
        None => SYSTEM_ROOTS.clone(),
    };
    let builder = trusting(roots)?;
    let Some(identity) = &tls.identity else { return Ok(Arc::new(builder.with_no_client_auth())) };
    let chain = certificates(&identity.cert, "a client certificate")?;
    let role = "the client certificate's key";
    // The parser's errors can quote a line of the file.
    let key = PrivateKeyDer::from_pem_slice(&read(&identity.key, role)?)
        .map_err(|_| unusable(&identity.key, role, "it holds no unencrypted private key in PEM form"))?;
    let config = builder.with_client_auth_cert(chain, key).map_err(|error| unusable(&identity.key, role, error))?;
    Ok(Arc::new(config))
}

/// For a client that could speak TLS but will not. It reads no file.
pub(crate) fn trusting_nobody() -> Result<ClientConfig, TlsError> {
    Ok(trusting(RootCertStore::empty().into())?.with_no_client_auth())
}

fn trusting(roots: Arc<RootCertStore>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, TlsError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is this project's provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}

fn own_roots(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, "a CA")? {
        roots.add(certificate).map_err(|error| unusable(path, "a CA", error))?;
    }
    Ok(roots)
}

fn certificates(path: &Path, role: &'static str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(path, role)?).map(Result::ok).collect();
    found.filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, role, "it holds no certificate in PEM form"))
}

fn read(path: &Path, role: &'static str) -> Result<Vec<u8>, TlsError> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, role, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, role: &'static str, cause: impl Display) -> TlsError {
    TlsError::Pem { role, path: path.to_owned(), cause: cause.to_string() }
}
