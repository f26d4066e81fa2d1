//! The key that encrypts records, and those that only decrypt.

use config::Config;

use crate::{Cipher, Error};

/// Starts each sealed record, and names its key.
pub(crate) const KEY_ID: usize = 8;

pub(crate) struct Keys {
    current: Key,
    previous: Vec<Key>,
}

struct Key {
    id: Vec<u8>,
    cipher: Cipher,
}

impl Key {
    fn new(secret: &config::Secret) -> Self {
        let cipher = Cipher::new(secret);
        Self { id: cipher.name(b"store key").as_bytes()[..KEY_ID].into(), cipher }
    }
}

impl Keys {
    pub fn of(config: &Config) -> Result<Self, Error> {
        let default = config.sealing_secret().map_err(|error| Error::Settings(error.to_string()))?;
        // The defaults still decrypt, so that adding `key` or `[cluster]` loses nothing.
        let earlier = config.generated_sealing_secret();
        let previous = config.store.previous_keys.iter().chain([&default]).chain(&earlier).map(Key::new).collect();
        Ok(Self { current: Key::new(config.store.key.as_ref().unwrap_or(&default)), previous })
    }

    /// The result opens only under the same kind and id, so a row cannot be copied to another person.
    pub fn seal(&self, kind: &str, id: &str, text: Vec<u8>) -> Result<Vec<u8>, Error> {
        let sealed = self.current.cipher.seal(&topic(kind, id), text);
        let sealed = sealed.ok_or_else(|| Error::Unavailable("the system gave no random numbers".into()))?;
        Ok([&self.current.id[..], &sealed].concat())
    }

    pub fn open<'a>(&self, kind: &str, id: &str, sealed: &'a mut [u8]) -> Result<&'a [u8], Error> {
        let key = self.key_of(sealed).ok_or(Error::Unreadable)?;
        key.cipher.open(&topic(kind, id), &mut sealed[KEY_ID..]).ok_or(Error::Unreadable)
    }

    pub fn has_key_of(&self, sealed: &[u8]) -> bool {
        self.key_of(sealed).is_some()
    }

    pub fn current_id(&self) -> &[u8] {
        &self.current.id
    }

    fn key_of(&self, sealed: &[u8]) -> Option<&Key> {
        [&self.current].into_iter().chain(&self.previous).find(|key| sealed.starts_with(&key.id))
    }
}

fn topic(kind: &str, id: &str) -> String {
    format!("store {kind} {id}")
}
