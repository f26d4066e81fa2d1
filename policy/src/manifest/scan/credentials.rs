//! Finds credentials, and masks them.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

use super::text::compile;
use crate::manifest::unicode::fold;

/// How much of a credential is shown.
const SHOWN: usize = 4;

/// Each alternative captures the secret part: the first where the format tells, the others where the context does.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?x)
        (?-u:\b)( (?:sk|rk)[-_][A-Za-z0-9_-]{20,} | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_[A-Za-z0-9_]{30,}
          | glpat-[A-Za-z0-9_-]{20,} | xox[abeprs]-[A-Za-z0-9-]{15,} | (?:AKIA|ASIA)[A-Z0-9]{16}
          | AIza[A-Za-z0-9_-]{30,} | ya29\.[A-Za-z0-9_-]{20,} | (?:npm|hf|tw|whsec|shpat)_[A-Za-z0-9]{30,}
          | pypi-Ag[A-Za-z0-9_-]{30,} | SG\.[A-Za-z0-9_.-]{40,} | hooks\.slack\.com/services/[A-Za-z0-9/]{30,}
          | eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,} )
        | PRIVATE\ KEY-----[\ \r\n]*( [A-Za-z0-9+/=\ \r\n]{30,} )
        | ://[A-Za-z0-9_.%-]*:( [!$%&*+.0-9=A-Z^_a-z~-]{6,} )@
        | (?i-u:bearer|basic)\ +( [A-Za-z0-9._~+/=-]{16,} )
        | (?i-u: (?:api|access|secret|private|account)[\ _-]?key | secret | token | pass(?:word|wd|phrase) )
          ["'`]? (?: \ *[:=]\ * | \ is\ | \ ) ["'`]? ( [!\#$%&*+/0-9=@A-Z^_a-z~-]{8,} )
        "#,
    )
});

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
    let mut first = None;
    let masked = CREDENTIAL.replace_all(text, |found: &Captures<'_>| {
        let whole = found.get_match();
        let secret = found.iter().skip(1).flatten().next().filter(|secret| is_real(secret.as_str()));
        let Some(secret) = secret else { return whole.as_str().to_owned() };
        let kept = secret.start() + SHOWN.min(secret.len() / 4);
        let masked = format!("{}…{}", &text[whole.start()..kept], &text[secret.end()..whole.end()]);
        first.get_or_insert_with(|| masked.clone());
        masked
    });
    (masked, first)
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
