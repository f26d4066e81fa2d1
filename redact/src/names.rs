//! The names of members, headers, variables and options that hold a credential.

/// How strongly a name suggests a credential. A caller picks the level by what a false alarm costs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// `--dbpass`, but also `--author`. For logs, where hiding too much costs little.
    Possible,
    /// `GITHUB_PAT`, but also `sort_key`. For settings, where a false alarm only moves a value to the secret store.
    Likely,
    /// `api_key`. For callers' data, which must otherwise stay as it was sent.
    Certain,
}

/// Where in a name a word must stand.
#[derive(Clone, Copy)]
enum Position {
    Anywhere,
    End,
    /// With no letter or digit next to it.
    Word,
    Whole,
}

/// The words that announce a credential even in prose, as in "the api key is …".
pub(crate) const LABELS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "api key",
    "access key",
    "account key",
    "private key",
    "secret key",
];

/// The word list, strongest first. Letter case does not count, and a space stands for any one character or none.
const WORDS: &[(Confidence, Position, &[&str])] = &[
    (Confidence::Certain, Position::Anywhere, LABELS),
    (Confidence::Certain, Position::Anywhere, &["credential", "authorization", "cookie", "connection string"]),
    (Confidence::Certain, Position::Whole, &["auth", "pwd"]),
    (Confidence::Likely, Position::End, &["key"]),
    (Confidence::Likely, Position::Word, &["key", "keys", "pat", "pass", "pw", "pwd", "pin"]),
    (Confidence::Likely, Position::Word, &["auth", "bearer", "jwt", "dsn", "sig"]),
    (Confidence::Possible, Position::Anywhere, &["key", "pass", "auth"]),
];

/// Whether `name` suggests a credential at least as strongly as `least`.
pub fn is_credential(name: &str, least: Confidence) -> bool {
    let name = name.to_lowercase();
    let mut rows = WORDS.iter().filter(|(confidence, ..)| *confidence >= least);
    rows.any(|(_, position, words)| words.iter().any(|word| position.has(&name, word)))
}

/// Whether `word`, in lower case, ends with a label or its plural: `apitoken` and `tokens` do, and `tokenizer` does not.
pub(crate) fn ends_with_label(word: &str) -> bool {
    let ends_so = |word: &str, position: Position, label: &str| match position {
        Position::Anywhere => word.ends_with(&label.replace(' ', "")),
        _ => position.has(word, label),
    };
    let mut rows = WORDS.iter().filter(|(confidence, ..)| *confidence >= Confidence::Likely);
    let forms = [word, word.strip_suffix('s').unwrap_or(word)];
    rows.any(|(_, position, labels)| labels.iter().any(|label| forms.iter().any(|it| ends_so(it, *position, label))))
}

/// Whether a setting called `name` is likely to hold a credential itself. `TOKEN_FILE`, `--auth-type`, `--no-auth` and
/// `MAX_TOKENS` only say something about one.
pub fn holds_credential(name: &str) -> bool {
    const FIRST: [&str; 5] = ["no", "max", "use", "enable", "disable"];
    const LAST: [&str; 9] = ["file", "path", "dir", "type", "mode", "method", "enabled", "limit", "timeout"];
    let lower = name.to_lowercase();
    let words: Vec<_> = lower.split(['-', '_']).filter(|word| !word.is_empty()).collect();
    let is_about_one = matches!(words[..], [first, .., last] if FIRST.contains(&first) || LAST.contains(&last));
    !is_about_one && is_credential(name, Confidence::Likely)
}

/// The [`Confidence::Certain`] names as glob patterns, for a caller that compiles them into one matcher with its own.
pub fn certain_globs() -> impl Iterator<Item = String> {
    let rows = WORDS.iter().filter(|(confidence, ..)| *confidence == Confidence::Certain);
    rows.flat_map(|(_, position, words)| words.iter().flat_map(|word| position.globs(word)))
}

impl Position {
    fn has(self, name: &str, word: &str) -> bool {
        match self {
            Self::Anywhere => match word.split_once(' ') {
                Some((first, second)) => name.match_indices(first).any(|(at, _)| {
                    let mut rest = name[at + first.len()..].chars();
                    rest.as_str().starts_with(second) || rest.next().is_some() && rest.as_str().starts_with(second)
                }),
                None => name.contains(word),
            },
            Self::End => name.ends_with(word),
            Self::Word => name.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| part == word),
            Self::Whole => name == word,
        }
    }

    fn globs(self, word: &str) -> Vec<String> {
        const EDGE: &str = "[!a-z0-9]";
        match self {
            Self::Anywhere if word.contains(' ') => ["", "?"].map(|gap| format!("*{}*", word.replace(' ', gap))).into(),
            Self::Anywhere => vec![format!("*{word}*")],
            Self::End => vec![format!("*{word}")],
            Self::Word => {
                vec![word.into(), format!("{word}{EDGE}*"), format!("*{EDGE}{word}"), format!("*{EDGE}{word}{EDGE}*")]
            }
            Self::Whole => vec![word.into()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Confidence::*, *};

    #[test]
    fn names_are_graded() {
        for (expected, names) in [
            (Some(Certain), &["apiKey", "X-API-Key", "DB_PASSWORD", "connection_string", "Auth", "max_tokens"][..]),
            (Some(Likely), &["key", "sort_key", "GITHUB_PAT", "--db-pass", "X-Auth-User", "SENTRY_DSN", "api__key"]),
            (Some(Possible), &["--dbpass", "--author", "keyfile"]),
            (None, &["", "path", "mapping", "design", "api", "apié"]),
        ] {
            for name in names {
                let found = [Certain, Likely, Possible].into_iter().find(|least| is_credential(name, *least));
                assert_eq!(found, expected, "{name}");
            }
        }
    }
}
