//! Text that must not reach a log.

use secrecy::{ExposeSecret, SecretString};

/// Hidden from `Debug`, without `Display`, and wiped when dropped.
#[derive(Debug, Clone, Default)]
pub struct Secret(SecretString);

impl Secret {
    /// Takes `value` exactly as it is. See [`Secret::from_text`] for what was read from outside.
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into().into())
    }

    /// What a file or a pipe holds, less the byte-order mark and the blanks that tools and people leave around it.
    pub fn from_text(text: &str) -> Self {
        Self::new(text.trim_start_matches(crate::files::BOM).trim())
    }

    /// The text in the clear. Keep it out of logs and messages.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Whether `presented` is this secret. Digests are compared, so the time taken gives nothing away.
    pub fn is(&self, presented: &[u8]) -> bool {
        crate::KeyHash::of(self.expose()) == crate::KeyHash::of(presented)
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}
