//! Finds the credentials in a setting's value, and in a URI.
//!
//! What this finds is hidden from people who need the rest, so an id, a path or a model's name must not count.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::{
    assignments::assigned_values,
    mask_assignments,
    masker::replace_ranges,
    names::{self, Confidence},
    shapes::{self, AUTH_SCHEMES},
    words::{has_opaque_word, is_plain_name},
};

/// The parts of a header's, a variable's or an option's `value` that are credentials. `is_secret` says that the
/// operator keeps it as one.
pub fn credentials_in(name: &str, value: &str, is_secret: bool) -> Vec<String> {
    let value = value.trim();
    let is_private = is_secret || holds_a_credential(name, value);
    let mut found: Vec<_> = shapes::find(value).map(|found| &value[found.secret]).collect();
    found.extend(assigned_values(value, names_a_credential).into_iter().map(|range| &value[range]));
    found.extend(password_in(value));
    if let Some((label, rest)) = value.split_once(": ").filter(|(label, _)| !label.contains([' ', '"'])) {
        found.extend(holds_a_credential(label, rest).then_some(rest));
    }
    if value.contains("://") || value.starts_with(['{', '[']) {
        // A hosted server's URL may have its token anywhere, and a JSON document in any string.
        let words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c));
        let is_private = is_private || names::is_credential(name, Confidence::Likely);
        found.extend(words.filter(|word| is_private && value.contains("://") && is_random(word)));
        found.extend(value.split("\\n").filter(|line| is_private && !line.contains('"') && !line.contains("://")));
    } else if is_private {
        found.push(value);
        found.extend(value.split(',').filter(|item| is_random(item)));
    }
    let found = found.into_iter().flat_map(str::lines).map(without_scheme).filter(|secret| !is_ordinary(secret));
    // A password in a URL may be repeated as the server decoded it.
    found.flat_map(|secret| [secret.into(), percent_decode_str(secret).decode_utf8_lossy().into_owned()]).collect()
}

/// The password in `scheme://user:password@host` or `user:password@host`, or a token that stands in the user's place.
fn password_in(value: &str) -> Option<&str> {
    let authority = value.split_once("://").map_or(value, |(_, rest)| rest).split(['/', '?', '#', ' ']).next()?;
    let (user, _) = authority.rsplit_once('@')?;
    user.split_once(':').map(|(_, password)| password).or(is_random(user).then_some(user))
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
    for (at, _) in text.match_indices("://") {
        let authority = text[at + 3..].split(['/', '?', '#', '"', ' ']).next().unwrap_or_default();
        let password = authority.rsplit_once('@').and_then(|(user, _)| Some(user.find(':')? + 1..user.len()));
        found.extend(password.map(|it| at + 3 + it.start..at + 3 + it.end));
    }
    let tokens = shapes::find(text).filter(|it| it.whole == it.secret);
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
    let last_word = lower.rsplit(['_', '-']).next().unwrap_or_default();
    if ["id", "file", "path", "dir", "name"].contains(&last_word) || last_word.starts_with("tokeniz") {
        return false;
    }
    let ends_so = match last_word {
        "key" => names::is_credential(name, Confidence::Certain),
        word => word.ends_with("pass") || names::is_credential(word, Confidence::Likely),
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
        || value.len() <= 8 && value.bytes().all(|byte| byte.is_ascii_alphabetic()) && is_plain_name(value)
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
            ("TOKENIZER", "cl100k_base", None),
            ("DATABASE_URL", "postgres://postgres:postgres@db/shop", None),
            ("TOKEN_URL", "https://login.test/oauth/token", None),
            ("MAX_TOKENS", "100000", None),
            ("SORT_KEY", "created_at", None),
            ("AUTH_MODE", "oauth-device", None),
            ("MODEL", "claude-3-5-sonnet-20241022", None),
            ("SPREADSHEET_ID", "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms", None),
            ("TOKEN_FILE", "/run/7f3a9c2e1b/token", None),
        ] {
            let mut found = credentials_in(name, value, false);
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
            ("mailto:ann@example.com?subject=hi", "mailto:ann@example.com?subject=hi"),
        ] {
            assert_eq!(mask_uris(uri, "*"), expected);
        }
    }
}
