//! JSON that is read in place and changed by splicing, so that everything else keeps its bytes.

mod document;
mod edits;
mod non_finite;
mod outline;
mod strings;

use std::borrow::Cow;

pub use document::{Children, Document, Node};
pub use edits::Edits;
pub(crate) use non_finite::nullify_non_finite;
pub use outline::{Open, hash_bit, name_hash};

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The text of a raw JSON string. `None` for any other value, and for a string that is not Unicode.
#[inline]
pub fn unquote(raw: &str) -> Option<Cow<'_, str>> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    if inner.as_bytes().contains(&b'\\') {
        serde_json::from_str(raw).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inner))
    }
}

/// A member's name as a parser that ignores case sees it. Go's also folds `ſ` and the Kelvin sign into ASCII.
pub fn fold_case<'a>(name: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
    let name = name.into();
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return name;
    }
    Cow::Owned(folded(&name).collect())
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// Whether two names differ in letter case at most.
pub fn same_folded(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!(a.is_ascii() && b.is_ascii()) && folded(a).eq(folded(b)))
}
