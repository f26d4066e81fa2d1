//! The issuer of the `jwt` scenario. Its key is fixed, so that the mock and the load agree on it.

use std::net::SocketAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

const ISSUER: &str = "https://issuer.example";

fn key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[7; 32]).expect("any 32 bytes are a seed")
}

pub fn settings(mock: SocketAddr) -> String {
    format!("[oauth]\nissuer = '{ISSUER}'\naudience = 'bench'\njwks_url = 'http://{mock}/jwks'\nscopes.mcp = ['bench']")
}

pub fn keys() -> String {
    json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "bench", "x": BASE64.encode(key().public_key())}]})
        .to_string()
}

/// Padded to about 900 bytes, as long as a typical RS256 token: once it is verified, only its length costs anything.
pub fn token() -> String {
    let claims = json!({
        "iss": ISSUER, "aud": "bench", "sub": "k0@example.com", "scope": "mcp", "exp": u32::MAX, "jti": "x".repeat(460),
    });
    let signed =
        [json!({"alg": "EdDSA", "kid": "bench"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(key().sign(signed.as_bytes())))
}
