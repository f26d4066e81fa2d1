//! Agents' keys: made here, shown once, and kept only as a hash.

use std::{fmt, io, str::FromStr};

use ring::{
    digest,
    rand::{SecureRandom, SystemRandom},
};

use crate::Secret;

/// A new key: `tw_` and 256 random bits.
pub fn generate_key() -> io::Result<Secret> {
    generate("tw_")
}

/// A new secret: `prefix` and 256 random bits. They are in hex, so that a double click selects all of it.
pub fn generate(prefix: &str) -> io::Result<Secret> {
    let mut bits = [0; 32];
    SystemRandom::new().fill(&mut bits).map_err(|_| io::Error::other("the system gave no random numbers"))?;
    Ok(Secret::new(format!("{prefix}{}", hex::encode(bits))))
}

/// The SHA-256 of a whole key, written `sha256:<hex>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct KeyHash(pub [u8; 32]);

impl KeyHash {
    /// Hashes the key exactly as given, with no trimming.
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest::digest(&digest::SHA256, key.as_ref()).as_ref());
        Self(hash)
    }
}

impl FromStr for KeyHash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected `sha256:` and 64 hex digits";
        let (_, digits) =
            text.trim().split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("sha256")).ok_or(EXPECTED)?;
        let mut hash = [0; 32];
        hex::decode_to_slice(digits, &mut hash).map_err(|_| EXPECTED)?;
        Ok(Self(hash))
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl fmt::Debug for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
