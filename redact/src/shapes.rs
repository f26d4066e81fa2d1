//! What credentials look like.
//!
//! [`find`] adds guesses to what the `secrets` detector is sure of, for text that a person then reads. The other tests
//! are guesses about one short value, such as a setting.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use crate::{
    Detector, compile,
    detect::{self, tokens},
    names::{self, LABELS},
};

/// The words that stand before a credential in an `Authorization` header, in lower case.
pub const AUTH_SCHEMES: [&str; 3] = ["bearer ", "basic ", "token "];

/// What `detect` is not sure enough of: tokens that are cut short or have a common prefix, any password in a URL, and
/// values after a label. Each alternative captures the secret part.
static GUESS: LazyLock<Regex> = LazyLock::new(|| {
    let tokens = tokens::loose_pattern();
    let labels = LABELS.join("|").replace(' ', r"[\ _-]?");
    compile(&format!(
        r#"(?x)
        (?-u:\b)( {tokens} | [sr]k[-_][A-Za-z0-9_-]{{20,}} )
        | (?-u:\b)( eyJ[A-Za-z0-9_-]{{8,}} \.eyJ[A-Za-z0-9_-]{{8,}} \.[A-Za-z0-9_-]{{8,}} )
        | PRIVATE\ KEY-----[\ \r\n]*( [A-Za-z0-9+/=\ \r\n]{{30,}} )
        | ://[A-Za-z0-9_.%-]*:( [!$%&*+.0-9=A-Z^_a-z~-]{{6,}} )@
        | (?i-u:bearer|basic)\ +( [A-Za-z0-9._~+/=-]{{16,}} )
        | (?i-u:{labels}) ["'`]? (?: \ *[:=]\ * | \ is\ | \ ) ["'`]? ( [!\#$%&*+/0-9=@A-Z^_a-z~-]{{8,}} )
        "#,
    ))
});

/// Where a credential stands in a text, in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    /// The credential with the context that gave it away, such as `password: `.
    pub whole: Range<usize>,
    /// The part to hide.
    pub secret: Range<usize>,
}

/// The credentials in `text`, in order: tokens, private keys, passwords in URLs, and values after a label.
pub fn find(text: &str) -> impl Iterator<Item = Found> {
    let sure = detect::find(text, Detector::ALL.map(|it| it == Detector::Secrets));
    let mut found: Vec<_> =
        guess(text).chain(sure.into_iter().map(|it| Found { whole: it.range.clone(), secret: it.range })).collect();
    found.sort_by_key(|it| it.secret.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.secret.start < kept.secret.end;
        if overlaps {
            kept.secret.end = kept.secret.end.max(next.secret.end);
            kept.whole.end = kept.whole.end.max(next.whole.end);
        }
        overlaps
    });
    found.into_iter()
}

/// The guesses alone, which take in every token.
pub(crate) fn guess(text: &str) -> impl Iterator<Item = Found> {
    GUESS.captures_iter(text).filter_map(|found| {
        let secret = found.iter().skip(1).flatten().next().filter(|secret| is_real(secret.as_str()))?;
        Some(Found { whole: found.get_match().range(), secret: secret.range() })
    })
}

/// Tells a secret from a word, a variable or a placeholder.
fn is_real(secret: &str) -> bool {
    let lower = secret.to_ascii_lowercase();
    let is_placeholder = ["xxxx", "****", "your", "0000000"].iter().any(|mark| lower.contains(mark))
        || lower.ends_with("example")
        || lower.starts_with('$');
    let has = |class: fn(&u8) -> bool| secret.bytes().filter(class).count();
    let is_random = secret.len() >= 20 && has(u8::is_ascii_uppercase) >= 6 && has(u8::is_ascii_lowercase) >= 6;
    let is_key_id = secret.starts_with("AKIA");
    !is_placeholder && (is_random || is_key_id || (has(u8::is_ascii_digit) > 0 && has(u8::is_ascii_alphabetic) > 1))
}

/// Whether `text` gives a value to a name that is likely a credential's, as in `?api_key=x`, `TOKEN=x`,
/// `{"apiKey": "x"}`, or `--token x` within a shell's command.
pub fn assigns_credential(text: &str) -> bool {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let mut name = "";
    text.split_inclusive(|c| !is_in_name(c)).any(|piece| {
        let word = piece.trim_end_matches(|c| !is_in_name(c));
        if !word.is_empty() && !name.is_empty() {
            return true;
        }
        let assigns = piece.ends_with(['=', ':', '"', '\'']) || word.starts_with('-') && piece.ends_with(' ');
        if assigns && names::holds_credential(word) {
            name = word;
        } else if piece.ends_with('&') {
            name = "";
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_credentials_and_passes_placeholders() {
        for (text, expected) in [
            ("use sk-0123456789abcdefghijkl.", Some("sk-0123456789abcdefghijkl")),
            ("The API key is `abc12345`", Some("abc12345")),
            ("AccountKey=abc12345;", Some("abc12345")),
            ("pg://me:hunter22@db/x", Some("hunter22")),
            ("token: YOUR_TOKEN_1", None),
            ("the password protects it", None),
        ] {
            assert_eq!(find(text).next().map(|found| &text[found.secret]), expected, "{text}");
        }
    }
}
