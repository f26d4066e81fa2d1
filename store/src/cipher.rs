//! Keeps what lies in a database or in Valkey from whoever lacks the secret.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SecureRandom, SystemRandom},
};

const SALT: usize = 24;

/// Authenticated encryption, and names that give nothing away, under one secret.
pub struct Cipher {
    naming: [u8; 32],
    sealing: [u8; 32],
}

impl Cipher {
    pub fn new(secret: &config::Secret) -> Self {
        let key = |purpose| blake3::derive_key(purpose, secret.expose().as_bytes());
        Self { naming: key("toolweir cluster names 1"), sealing: key("toolweir cluster records 1") }
    }

    /// The same on every replica, and meaningless to others.
    pub fn name(&self, of: &[u8]) -> String {
        URL_SAFE_NO_PAD.encode(&blake3::keyed_hash(&self.naming, of).as_bytes()[..15])
    }

    pub fn seal(&self, topic: &str, mut text: Vec<u8>) -> Option<Vec<u8>> {
        let mut salt = [0; SALT];
        SystemRandom::new().fill(&mut salt).ok()?;
        let (key, nonce) = self.key(&salt)?;
        key.seal_in_place_append_tag(nonce, Aad::from(topic), &mut text).ok()?;
        Some([&salt[..], &text].concat())
    }

    /// `None` unless it was sealed under this secret, for this topic.
    pub fn open<'a>(&self, topic: &str, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (salt, text) = sealed.split_first_chunk_mut()?;
        let (key, nonce) = self.key(salt)?;
        key.open_in_place(nonce, Aad::from(topic), text).ok().map(|text| &*text)
    }

    /// A key for each message: a fleet seals too many in its life for random nonces under one key.
    fn key(&self, salt: &[u8; SALT]) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, blake3::keyed_hash(&self.sealing, salt).as_bytes()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_only_unchanged_and_for_its_fleet_and_topic() {
        let [ours, theirs] = ["a", "b"].map(|secret| Cipher::new(&config::Secret::new(secret)));
        let sealed = ours.seal("logins", b"token".into()).unwrap();
        assert_eq!(ours.open("logins", &mut sealed.clone()), Some(&b"token"[..]));
        assert_ne!(ours.seal("logins", b"token".into()).unwrap(), sealed);
        assert_eq!(ours.open("faults", &mut sealed.clone()), None);
        assert_eq!(theirs.open("logins", &mut sealed.clone()), None);
        assert_ne!(ours.name(b"x"), theirs.name(b"x"));
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!(
                (ours.open("logins", &mut changed), ours.open("logins", &mut sealed[..at].to_vec())),
                (None, None)
            );
        }
    }
}
