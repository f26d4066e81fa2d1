//! A listener's certificate, and noticing that its files were renewed.

use std::{path::PathBuf, sync::Arc};

use config::KeyHash;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("{} holds no {expected} in PEM", path.display())]
    NotPem { path: PathBuf, expected: &'static str },
    #[error("the certificate and key cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
}

pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// The SHA-256 of the listener's own certificate.
    pub fingerprint: KeyHash,
    /// Tells whether either file has changed.
    digest: blake3::Hash,
}

impl Tls {
    /// Returns `current` if the files still hold what it was made from. `protocols` are offered by ALPN.
    pub(crate) fn load(
        files: Option<&config::ServerTls>,
        protocols: &[&str],
        current: Option<Arc<Self>>,
    ) -> Result<Option<Arc<Self>>, TlsError> {
        let Some(files) = files else { return Ok(None) };
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| TlsError::Read { path: path.clone(), cause });
        let cert = read(&files.cert)?;
        let key = read(&files.key)?;
        let digest = blake3::Hasher::new().update(&cert).update(&key).finalize();
        if current.as_ref().is_some_and(|current| current.digest == digest) {
            return Ok(current);
        }
        let chain =
            CertificateDer::pem_slice_iter(without_bom(&cert)).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let fingerprint = (chain.first().map(KeyHash::of))
            .ok_or_else(|| TlsError::NotPem { path: files.cert.clone(), expected: "certificate" })?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(&key))
            .map_err(|_| TlsError::NotPem { path: files.key.clone(), expected: "unencrypted private key" })?;
        #[expect(deprecated, reason = "the post-quantum provider needs cmake to build")]
        let mut config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        Ok(Some(Arc::new(Self { acceptor: Arc::new(config).into(), fingerprint, digest })))
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
