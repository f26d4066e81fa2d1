//! Shortens the credentials in a tool's definition, so that a report can name them without giving them away.

use std::borrow::Cow;

use redact::shapes;

use crate::manifest::unicode::fold;

/// How much of a credential is shown.
const SHOWN: usize = 4;

/// `text` with no more than the start of each credential.
pub fn redact(text: &str) -> Cow<'_, str> {
    // A credential that hidden characters break up can be masked only once they are gone.
    if let Cow::Owned(folded) = fold(text)
        && let (masked, Some(_)) = mask(&folded)
    {
        return Cow::Owned(masked.into_owned());
    }
    mask(text).0
}

/// The masked text, and what is left of its first credential.
pub(super) fn mask(text: &str) -> (Cow<'_, str>, Option<String>) {
    let mut masked = String::new();
    let mut first = None;
    let mut done = 0;
    for shapes::Found { whole, secret } in shapes::find(text) {
        let kept = text.floor_char_boundary(secret.start + SHOWN.min(secret.len() / 4));
        masked.extend([&text[done..kept], "…"]);
        done = secret.end;
        first.get_or_insert_with(|| format!("{}…{}", &text[whole.start..kept], &text[secret.end..whole.end]));
    }
    match first {
        Some(_) => (Cow::Owned(masked + &text[done..]), first),
        None => (Cow::Borrowed(text), None),
    }
}
