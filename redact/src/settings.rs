//! Finds the credentials in a server's settings, and in a URI.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::{
    assignments::assigned_values,
    logins::{self, Login},
    mask_assignments,
    masker::replace_ranges,
    names::{self, Confidence},
    shapes::{self, AUTH_SCHEMES},
    words::{has_opaque_word, is_plain_name, is_word, long_words},
};

/// A value that a server is given.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// That of the header, variable or option. It may be empty.
    pub name: &'a str,
    pub value: &'a str,
    pub origin: Origin,
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The operator keeps it as a secret.
    Secret,
    /// The server's own URL.
    Url,
    Header,
    Variable,
    Argument,
}

impl<'a> Setting<'a> {
    /// Each argument under the option before it, and each value within one under its own name.
    pub fn of_arguments(arguments: &'a [String]) -> Vec<Self> {
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let mut settings = Vec::new();
        let mut add = |name, value| settings.push(Self { name, value, origin: Origin::Argument });
        let before = std::iter::once("").chain(arguments.iter().map(String::as_str));
        for (before, argument) in before.zip(arguments) {
            let option = if before.starts_with('-') && !before.contains('=') { before } else { "" };
            // `--token=x`, `TOKEN=x` after docker's `-e`, or `Authorization: x` after `--header`.
            match argument.split_once(['=', ':']).filter(|(name, value)| is_name(name) && !value.starts_with("//")) {
                Some((name, value)) => add(name, value),
                None if argument.starts_with("--") && is_plain_name(argument) => continue,
                None => {}
            }
            add(option, argument);
            if let ("-u" | "--user", Some((_, password))) = (option, argument.split_once(':')) {
                add("password", password);
            }
        }
        settings
    }

    /// The parts that are credentials. They are hidden from people who need the rest, so an id or a model's name must
    /// not count.
    pub fn credentials(self) -> Vec<String> {
        let Self { name, origin, .. } = self;
        let value = self.value.trim();
        let is_private = matches!(origin, Origin::Secret | Origin::Url) || holds_a_credential(name, value);
        let mut found: Vec<_> = shapes::find(value).map(|found| &value[found.secret]).collect();
        found.extend(assigned_values(value, names_a_credential).into_iter().map(|range| &value[range]));
        found.extend(logins::find(value).into_iter().filter_map(|login| match login {
            Login::Password(password) => Some(&value[password]),
            Login::User(user) => Some(&value[user]).filter(|user| is_random(user)),
        }));
        if let Some((label, rest)) = value.split_once(": ").filter(|(label, _)| !label.contains([' ', '"'])) {
            found.extend(holds_a_credential(label, rest).then_some(rest));
        }
        if is_url(value) || is_json(value) {
            // A hosted server's URL may have its token anywhere, and a JSON document in any string.
            let is_private = is_private || names::is_credential(name, Confidence::Likely);
            found.extend(long_words(value, 16).filter(|word| is_private && is_random(word)));
            found.extend(value.split("\\n").filter(|line| is_private && !line.contains('"') && !line.contains("://")));
            // A URL that is kept secret and has no part that looks it may have a short token, or be the secret itself.
            found.extend((origin == Origin::Secret && found.is_empty() && is_url(value)).then_some(value));
        } else if is_private {
            found.push(value);
            found.extend(value.split(',').filter(|item| is_random(item)));
        }
        let found = found.into_iter().flat_map(str::lines).map(without_scheme).filter(|secret| !is_ordinary(secret));
        // A password in a URL may be repeated as the server decoded it.
        found.flat_map(|secret| [secret.into(), percent_decode_str(secret).decode_utf8_lossy().into_owned()]).collect()
    }

    /// The further parts that might be credentials, for a log, where hiding too much costs little.
    pub fn suspects(self) -> Vec<&'a str> {
        let Self { name, value, origin } = self;
        let might_name_one = |name: &str| names::is_credential(name, Confidence::Possible) || name == "-k";
        let last_word = value.rsplit(' ').next();
        let mut found: Vec<_> = assigned_values(value, might_name_one).into_iter().map(|range| &value[range]).collect();
        found.extend(logins::find(value).into_iter().map(|(Login::Password(part) | Login::User(part))| &value[part]));
        match origin {
            Origin::Secret | Origin::Variable => found.extend(value.lines().map(str::trim)),
            Origin::Header => found.extend(last_word),
            Origin::Url => {
                let (path, query) = value.split_once('?').unwrap_or((value, ""));
                found.extend(path.split('/').skip(3).filter(|segment| segment.len() >= 16));
                found.extend(query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value)));
            }
            Origin::Argument => {
                let has_scheme = AUTH_SCHEMES.iter().any(|scheme| value.to_lowercase().contains(scheme));
                found.extend(last_word.into_iter().chain([value]).filter(|_| might_name_one(name) || has_scheme));
                found.extend(long_words(value, 16).filter(|word| has_opaque_word(word, 16)));
            }
        }
        found
    }
}

fn is_url(value: &str) -> bool {
    let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte));
    value.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

fn is_json(value: &str) -> bool {
    value.starts_with(['{', '[']) && serde_json::from_str::<serde_json::Value>(value).is_ok()
}

/// Whether `word` is long, and mixes letters and digits as no name does.
fn is_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.bytes().any(|byte| class(&byte));
    has_opaque_word(word, 16) && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
}

/// `text` with `marker` in place of the passwords and tokens in its URIs.
pub fn mask_uris<'a>(text: &'a str, marker: &str) -> Cow<'a, str> {
    if memchr::memchr3(b':', b'=', b'/', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut found = Vec::new();
    let mut start = 0;
    for word in text.split(['"', ' ']) {
        for login in word.contains("://").then(|| logins::find(word)).into_iter().flatten() {
            match login {
                Login::Password(password) => found.push(start + password.start..start + password.end),
                Login::User(user) if is_random(&word[user.clone()]) => found.push(start + user.start..start + user.end),
                Login::User(_) => {}
            }
        }
        start += word.len() + 1;
    }
    let tokens = shapes::guess(text).filter(|it| it.whole == it.secret);
    found.extend(tokens.map(|it| it.secret));
    found.sort_unstable_by_key(|range| range.start);
    let text = replace_ranges(text, &found, marker);
    match mask_assignments(&text, marker, names_a_credential) {
        Cow::Owned(masked) => masked.into(),
        Cow::Borrowed(_) => text,
    }
}

/// For the parameters of a query, among which are the signature of a presigned URL and an OAuth code.
fn names_a_credential(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    names::is_credential(name, Confidence::Likely)
        || lower.ends_with("signature")
        || ["code", "session", "sessionid"].contains(&&*lower)
}

/// `GITHUB_TOKEN` holds one whatever it looks like. `TOKEN_TTL` and `SORT_KEY` do only if the value looks like one.
fn holds_a_credential(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let unnumbered = lower.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let last_word = unnumbered.rsplit(['_', '-']).next().unwrap_or_default();
    if ["id", "file", "path", "dir", "name"].contains(&last_word) {
        return false;
    }
    let ends_so = match last_word {
        "key" => names::is_credential(name, Confidence::Certain),
        word => word.ends_with("pass") || names::ends_with_label(word),
    };
    ends_so || names::is_credential(name, Confidence::Likely) && has_opaque_word(value, 8)
}

fn without_scheme(value: &str) -> &str {
    let scheme =
        AUTH_SCHEMES.iter().find(|it| value.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it)));
    value[scheme.map_or(0, |scheme| scheme.len())..].trim()
}

/// A short word such as `postgres`, or a small number, would be found all over, and its places would give it away.
fn is_ordinary(value: &str) -> bool {
    value.len() < 6
        || value.len() <= 8 && is_word(value)
        || value.len() < 8 && value.bytes().all(|byte| byte.is_ascii_digit())
        || value.starts_with("-----")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_ordinary_values() {
        for (name, value, expected) in [
            ("Authorization", "Bearer open-sesame", Some("open-sesame")),
            ("DB_PASSWORD", "hunter2", Some("hunter2")),
            ("X-Api-Key", "plain-words", Some("plain-words")),
            ("SECRET_KEY_BASE", "9f8e7d6c5b4a", Some("9f8e7d6c5b4a")),
            ("ANYTHING", "sk-0123456789abcdefghijkl", Some("sk-0123456789abcdefghijkl")),
            ("DATABASE_URL", "postgres://me:open-sesame@db/shop", Some("open-sesame")),
            ("FEED", "https://x.test/a?page=1234567890&key=open-sesame", Some("open-sesame")),
            ("HEADERS", r#"{"Authorization": "Bearer open-sesame", "Version": "2022-06-28"}"#, Some("open-sesame")),
            ("MYSQL", "root:Pa55-w0rd@tcp(db:3306)/shop", Some("Pa55-w0rd")),
            ("PG", "host=db password=correct-horse", Some("correct-horse")),
            ("DBPASS", "XkQpLmZr", Some("XkQpLmZr")),
            ("HEADERS", "Authorization: Bearer correct-horse", Some("correct-horse")),
            ("HOOK_SECRET", "https://x.test/data?appid=9f8e7d6c5b4a39281706", Some("9f8e7d6c5b4a39281706")),
            ("DATABASE_URL", "postgres://analytics@db/shop", None),
            ("--from", "git+https://github.com/acme/server@v0.1.4", None),
            ("SECRET", "https://x.test/modelcontextprotocol/typescript-sdk", None),
            ("DB_PASSWORD", "xkqplmzr", Some("xkqplmzr")),
            ("API_TOKENS_2", "correct-horse", Some("correct-horse")),
            ("PASSWORD", "[correct\"horse", Some("[correct\"horse")),
            ("DATABASE_URL", "postgres://me:open/sesame@db/shop", Some("open/sesame")),
            ("TOKENIZER", "cl100k_base", None),
            ("SECRETARY", "ann-miller", None),
            ("PASSWORDLESS", "magic-link", None),
            ("DATABASE_URL", "postgres://postgres:postgres@db/shop", None),
            ("TOKEN_URL", "https://login.test/oauth/token", None),
            ("MAX_TOKENS", "100000", None),
            ("SORT_KEY", "created_at", None),
            ("AUTH_MODE", "oauth-device", None),
            ("MODEL", "claude-3-5-sonnet-20241022", None),
            ("SPREADSHEET_ID", "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms", None),
            ("TOKEN_FILE", "/run/7f3a9c2e1b/token", None),
        ] {
            let mut found = Setting { name, value, origin: Origin::Variable }.credentials();
            found.dedup();
            assert_eq!(found, Vec::from_iter(expected), "{name}={value}");
        }
    }

    #[test]
    fn a_uri_keeps_all_but_its_credentials() {
        for (uri, expected) in [
            (
                "https://x.test/a?id=7&access_token=abc&X-Amz-Signature=def#sig=g",
                "https://x.test/a?id=7&access_token=*&X-Amz-Signature=*",
            ),
            ("toolweir://db/pg://me:p%40ss@db/t?t=sk-0123456789abcdefghijkl", "toolweir://db/pg://me:*@db/t?t=*"),
            ("no pg://me:a/b@db, nor https://x.test:8 for a@b", "no pg://me:*@db, nor https://x.test:8 for a@b"),
            ("mailto:ann@example.com?subject=hi", "mailto:ann@example.com?subject=hi"),
        ] {
            assert_eq!(mask_uris(uri, "*"), expected);
        }
    }
}
