//! The Ed25519 key that signs checkpoints.

use std::{fmt, path::Path, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Serialize, Serializer};

use super::merkle::sha256;
use crate::{Error, Result, secret};

/// Every key has this name in a signed note. Its id tells it from others.
pub(super) const KEY_NAME: &str = "toolweir";
const ALGORITHM_ED25519: u8 = 1;

pub(crate) struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    pub fn load_or_create(config: &config::Audit, data_dir: &Path) -> Result<Self> {
        match &config.signing_key {
            Some(secret) => Self::derive(secret.expose().as_bytes()),
            None => Self::derive(&secret::load_or_create(config, data_dir)?),
        }
    }

    fn derive(secret: &[u8]) -> Result<Self> {
        let seed = blake3::derive_key("toolweir audit signing key 1", secret.trim_ascii());
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok().filter(|_| !secret.trim_ascii().is_empty());
        pair.map(Self).ok_or(Error::NoSigningKey)
    }

    pub fn public(&self) -> PublicKey {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(bytes)
    }

    /// The key's id, then the signature.
    pub(super) fn sign(&self, text: &str) -> Vec<u8> {
        [&self.public().id()[..], self.0.sign(text.as_bytes()).as_ref()].concat()
    }
}

/// Checks checkpoints. As text it is a C2SP verifier key: `toolweir+ID+KEY`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PublicKey(pub(crate) [u8; 32]);

impl PublicKey {
    /// The key that this gateway signs with. `None` if it has not made one yet.
    pub fn own(config: &config::Audit, data_dir: &Path) -> Result<Option<Self>> {
        let secret = match &config.signing_key {
            Some(secret) => Some(secret.expose().into()),
            None => secret::load(config, data_dir)?,
        };
        secret.map(|secret| Ok(SigningKey::derive(&secret)?.public())).transpose()
    }

    fn id(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = sha256(&[KEY_NAME.as_bytes(), &[b'\n', ALGORITHM_ED25519], &self.0].concat());
        [a, b, c, d]
    }

    pub(super) fn has_signed(&self, text: &str, signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, &self.0);
        signature.strip_prefix(&self.id()).is_some_and(|signature| key.verify(text.as_bytes(), signature).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = BASE64_STANDARD.encode([&[ALGORITHM_ED25519][..], &self.0].concat());
        write!(f, "{KEY_NAME}+{}+{key}", hex::encode(self.id()))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let bytes = text.splitn(3, '+').nth(2).and_then(|key| BASE64_STANDARD.decode(key).ok());
        let key = bytes.and_then(|bytes| Some(Self(bytes.get(1..)?.try_into().ok()?)));
        key.filter(|key| key.to_string() == text).ok_or_else(|| {
            Error::Query("a public key is toolweir+ID+KEY, as `toolweir audit public-key` prints it".into())
        })
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
