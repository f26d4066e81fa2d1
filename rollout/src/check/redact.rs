//! Makes outside text fit for a report, which is passed around and kept.

use std::sync::LazyLock;

use policy::manifest;
use regex::Regex;

const HIDDEN: &str = "[redacted]";
/// In characters.
const LONGEST: usize = 2000;

/// A value that only its name gives away: after `=`, or in JSON, which may itself be inside a JSON string.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    const NAME: &str = r"(?:secret|passw(?:or)?d|token|(?:api|access|private|secret|_)[_-]?key|authorization|cookie)";
    #[expect(clippy::unwrap_used, reason = "the pattern is fixed, and tested")]
    Regex::new(&format!(r#"(?i)({NAME}\\*"\s*:\s*\\*")(?:[^"\\]|\\[^"\\])+|({NAME}=)[^\s"&\\]+"#)).unwrap()
});

#[derive(Default)]
pub(super) struct Redactor {
    /// Longest first, so that none is left half hidden by another that it contains.
    secrets: Vec<String>,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let spellings = |secret: &str| [secret.to_owned(), mcp::json::quote(secret).trim_matches('"').to_owned()];
        let mut secrets: Vec<_> = secrets.into_iter().flat_map(spellings).filter(|it| !it.is_empty()).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.dedup();
        Self { secrets }
    }

    /// One line of bounded length, with no secret and nothing invisible.
    pub fn clean(&self, text: &str) -> String {
        let known = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN));
        // With room to spare, so that the cut does not halve a credential that would be shown.
        let head = &known[..known.floor_char_boundary(16 * LONGEST)];
        let head = NAMED.replace_all(head, format!("${{1}}${{2}}{HIDDEN}"));
        let head = manifest::redact(&head);
        let shown = admin::human::shortened(&head, LONGEST);
        // XML has no way to write these two.
        manifest::visible(&shown).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_secrets_and_spells_out_what_is_invisible() {
        let redactor = Redactor::new(["opensesame"]);
        for (text, shown) in [
            ("my key is opensesame.", "my key is [redacted]."),
            (r#"{"api_key": "a b", "key": "alpha"}"#, r#"{"api_key": "[redacted]", "key": "alpha"}"#),
            (r#"{"text":"{\"GH_TOKEN\": \"abc\"}"}"#, r#"{"text":"{\"GH_TOKEN\": \"[redacted]\"}"}"#),
            ("/x?token=abc&n=1", "/x?token=[redacted]&n=1"),
            ("use sk-0123456789abcdefghijkl", "use sk-0…"),
            ("a\u{200b}b\x1b[2J\nZürich", r"a\u200bb\u001b[2J\nZürich"),
        ] {
            assert_eq!(redactor.clean(text), shown);
        }
        let cut = redactor.clean(&("x".repeat(LONGEST - 4) + "opensesame"));
        assert!(cut.ends_with("x[red…"));
    }
}
