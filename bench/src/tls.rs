//! One certificate for nginx and the gateway, and a client that leaves them no choice of cipher.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::scenarios::Wire;

pub const CERT: &str = "cert.pem";
pub const KEY: &str = "key.pem";

/// Writes [`CERT`] and [`KEY`] to `dir`.
pub fn set_up(wire: Wire, dir: &Path) -> Result<TlsConnector> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    std::fs::write(dir.join(CERT), made.cert.pem())?;
    std::fs::write(dir.join(KEY), made.signing_key.serialize_pem())?;

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    #[expect(deprecated, reason = "the post-quantum provider needs cmake to build")]
    let provider = CryptoProvider { cipher_suites, ..ring::default_provider() };
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![if wire == Wire::Http2 { "h2" } else { "http/1.1" }.into()];
    Ok(Arc::new(config).into())
}
