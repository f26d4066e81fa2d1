//! The listener's certificate, and noticing that its files were renewed.

use std::{path::PathBuf, sync::Arc};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("server.tls: cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("server.tls: {} holds no {expected} in PEM", path.display())]
    NotPem { path: PathBuf, expected: &'static str },
    #[error("server.tls: the certificate and key cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
}

pub(crate) struct Tls {
    acceptor: TlsAcceptor,
    /// Tells whether either file has changed.
    digest: blake3::Hash,
}

impl Tls {
    /// `None` if the files still hold what `current` was made from.
    pub fn load(files: &config::ServerTls, current: Option<&Self>) -> Result<Option<Self>, TlsError> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| TlsError::Read { path: path.clone(), cause });
        let cert = read(&files.cert)?;
        let key = read(&files.key)?;
        let digest = blake3::Hasher::new().update(&cert).update(&key).finalize();
        if current.is_some_and(|current| current.digest == digest) {
            return Ok(None);
        }
        let chain = CertificateDer::pem_slice_iter(&cert).collect::<Result<Vec<_>, _>>().ok();
        let chain = (chain.filter(|chain| !chain.is_empty()))
            .ok_or_else(|| TlsError::NotPem { path: files.cert.clone(), expected: "certificate" })?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| TlsError::NotPem { path: files.key.clone(), expected: "unencrypted private key" })?;
        #[expect(deprecated, reason = "the post-quantum provider needs cmake to build")]
        let mut config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Some(Self { acceptor: Arc::new(config).into(), digest }))
    }

    pub fn acceptor(&self) -> &TlsAcceptor {
        &self.acceptor
    }
}
