//! Masks credentials whose values are known.

use std::{borrow::Cow, ops::Range};

use memchr::memmem;

/// A set of secret values, each found as it is and as a JSON string would escape it. The default masks nothing.
#[derive(Default)]
pub struct Masker {
    spellings: Vec<String>,
}

impl Masker {
    /// Empty values are left out. The caller leaves out any others that are too ordinary to hide.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut spellings = Vec::new();
        for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
            let quoted = serde_json::Value::from(secret).to_string();
            spellings.push(quoted[1..quoted.len() - 1].to_owned());
            spellings.push(secret.to_owned());
        }
        spellings.sort_unstable();
        spellings.dedup();
        Self { spellings }
    }

    /// `text` with `marker` in place of each secret, or borrowed if it has none. Secrets that overlap share a marker.
    pub fn mask<'a>(&self, text: &'a str, marker: &str) -> Cow<'a, str> {
        let mut found = Vec::new();
        for spelling in &self.spellings {
            found.extend(memmem::find_iter(text.as_bytes(), spelling).map(|start| start..start + spelling.len()));
        }
        found.sort_unstable_by_key(|range| range.start);
        replace_ranges(text, &found, marker)
    }
}

/// `ranges` are in order of their starts, and may overlap.
pub(crate) fn replace_ranges<'a>(text: &'a str, ranges: &[Range<usize>], marker: &str) -> Cow<'a, str> {
    if ranges.is_empty() {
        return text.into();
    }
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for range in ranges {
        if range.start >= done {
            masked.push_str(&text[done..range.start]);
            masked.push_str(marker);
        }
        done = done.max(range.end);
    }
    masked.push_str(&text[done..]);
    masked.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_stays() {
        let masker = Masker::new(["sesame", "open-sesame", "sesame-street", "qu\"ote\"", "gone", ""]);
        for (text, masked) in [
            ("é sesame, open-sesame.", "é [gone], [gone]."),
            ("open-sesame-street", "[gone]"),
            ("sesamesesame", "[gone][gone]"),
            (r#"qu"ote" ["qu\"ote\""]"#, r#"[gone] ["[gone]"]"#),
        ] {
            assert_eq!(masker.mask(text, "[gone]"), masked);
        }
        assert!(matches!(masker.mask("nothing here", "[gone]"), Cow::Borrowed(_)));
    }
}
