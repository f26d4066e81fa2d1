//! Makes what an upstream says fit for a log.

use redact::{HIDDEN, Masker};

/// Anything shorter is a setting such as `debug`, and hiding it would garble the text.
const SHORTEST_SECRET: usize = 6;
/// Characters that a log line keeps, and bytes that are searched for it.
const LONGEST_TEXT: usize = 1000;
const SEARCHED: usize = 16 << 10;

/// The start of `text`, without `secrets`.
pub(crate) fn hide(text: &str, secrets: &Masker) -> String {
    secrets.mask(&text[..text.floor_char_boundary(SEARCHED)], HIDDEN).into_owned()
}

/// Finds those of `secrets` that are long enough to hide.
pub(crate) fn masker<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Masker {
    Masker::new(secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET))
}

/// Hides the secrets that we gave an upstream, should it repeat them.
#[derive(Default)]
pub(crate) struct Redactor {
    secrets: Masker,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self { secrets: masker(secrets) }
    }

    /// One short line with no secret and no control character.
    pub fn clean(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(&text[..text.len().min(SEARCHED)]);
        let text = self.secrets.mask(&text, HIDDEN);
        text.trim_end().chars().take(LONGEST_TEXT).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}
