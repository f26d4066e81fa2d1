//! Makes what an upstream says fit for a log.

use redact::{Form, HIDDEN, Masker, Rules};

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
    rules: [Rules; 2],
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self { secrets: masker(secrets), ..Self::default() }
    }

    /// Also hides what the upstream's `redact` and `redact_arguments` find.
    pub fn with_rules_of(self, upstream: &config::Upstream) -> Self {
        Self { rules: [upstream.redact.clone(), upstream.redact_arguments.clone()], ..self }
    }

    /// One short line with no secret and no control character.
    pub fn clean(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(&text[..text.len().min(SEARCHED)]);
        let text = self.rules.iter().fold(self.secrets.mask(&text, HIDDEN), |text, it| it.scrub(text, Form::Text));
        text.trim_end().chars().take(LONGEST_TEXT).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}
