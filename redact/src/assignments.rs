//! Masks values in free text by the name that they are assigned to.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex::Regex;

use crate::{compile, masker::replace_ranges};

/// A name, and what leads to its value: `=`, or `": "` in JSON, which may itself be inside a JSON string.
static NAME: LazyLock<Regex> = LazyLock::new(|| compile(r#"([A-Za-z0-9_-]+)(?:=|\\*"\s*:\s*\\*")"#));
static BARE_VALUE: LazyLock<Regex> = LazyLock::new(|| compile(r#"^[^\s"&\\]+"#));
static QUOTED_VALUE: LazyLock<Regex> = LazyLock::new(|| compile(r#"^(?:[^"\\]|\\[^"\\])+"#));

/// `text` with `marker` in place of the value in each `name=value` and `"name": "value"` whose name `is_secret`.
pub fn mask_assignments<'a>(text: &'a str, marker: &str, is_secret: impl Fn(&str) -> bool) -> Cow<'a, str> {
    replace_ranges(text, &assigned_values(text, is_secret), marker)
}

pub(crate) fn assigned_values(text: &str, is_secret: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let mut values = Vec::new();
    let mut at = 0;
    while let Some(found) = NAME.captures_at(text, at) {
        // The search goes on within a harmless value, which may be a URL with a token in its query.
        at = found.get_match().end();
        let pattern = if found[0].ends_with('=') { &BARE_VALUE } else { &QUOTED_VALUE };
        if is_secret(&found[1])
            && let Some(value) = pattern.find(&text[at..])
        {
            values.push(at..at + value.len());
            at += value.len();
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_harmless_assignment_shields_no_other() {
        for (text, masked) in [
            (r#"{"url": "/x?n=1&token=abc", "token": "a b"}"#, r#"{"url": "/x?n=1&token=*", "token": "*"}"#),
            ("env=token=abc é token=", "env=token=* é token="),
        ] {
            assert_eq!(mask_assignments(text, "*", |name| name == "token"), masked);
        }
    }
}
