//! JSON that is read in place and changed by splicing, so that everything else keeps its bytes.

mod document;
mod edits;
mod outline;

use std::borrow::Cow;

pub use document::{Document, Node};
pub use edits::Edits;
pub use outline::Open;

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
pub fn fold_case(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return Cow::Borrowed(name);
    }
    Cow::Owned(name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect())
}

/// Whether two names differ in letter case at most.
pub fn same_folded(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!(a.is_ascii() && b.is_ascii()) && fold_case(a) == fold_case(b))
}

/// Whether valid JSON `text` nests arrays and objects more than `limit` deep.
pub fn nests_deeper(text: &str, limit: usize) -> bool {
    let mut rest = text.as_bytes();
    if memchr::memchr2_iter(b'[', b'{', rest).nth(limit).is_none() {
        return false;
    }
    let mut depth = 0;
    while let [byte, tail @ ..] = rest {
        rest = tail;
        match byte {
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => rest = after_string(rest),
            _ => {}
        }
    }
    false
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}
