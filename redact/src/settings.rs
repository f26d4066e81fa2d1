//! Finds the credentials in a setting's value, and in a URI.
//!
//! What this finds is hidden from people who need the rest, so an id, a path or a model's name must not count.

use std::borrow::Cow;

use crate::{
    mask_assignments,
    masker::replace_ranges,
    names::{self, Confidence},
    shapes::{self, AUTH_SCHEMES, has_opaque_word},
};

/// The parts of a header's, a variable's or an option's `value` that are credentials. `is_secret` says that the
/// operator keeps it as one.
pub fn credentials_in<'a>(name: &str, value: &'a str, is_secret: bool) -> Vec<&'a str> {
    let value = value.trim();
    let mut found: Vec<_> = shapes::find(value).map(|found| &value[found.secret]).collect();
    let is_structured = value.starts_with(['{', '[']) || value.contains(';') && value.contains('=');
    if is_structured || value.contains("://") {
        found.extend(crate::assignments::assigned_values(value, names_a_credential).into_iter().map(|it| &value[it]));
    }
    if let Some((_, rest)) = value.split_once("://").filter(|_| !is_structured) {
        found.extend(shapes::url_password(value));
        // A webhook's or a hosted server's URL has its token in the path.
        let is_private = is_secret || names::is_credential(name, Confidence::Likely);
        let segments = rest.split(['?', '#']).next().unwrap_or_default().split('/').skip(1);
        found.extend(segments.filter(|segment| is_private && has_opaque_word(segment, 16)));
    } else if is_secret || holds_a_credential(name, value) {
        found.extend(
            value
                .lines()
                .map(str::trim)
                .filter(|line| !is_structured || !value.contains('\n') || has_opaque_word(line, 16)),
        );
    }
    let mut found: Vec<_> = found.into_iter().flat_map(str::lines).map(without_scheme).collect();
    found.retain(|secret| !is_ordinary(secret));
    found
}

/// `text` with `marker` in place of the passwords and tokens in its URIs.
pub fn mask_uris<'a>(text: &'a str, marker: &str) -> Cow<'a, str> {
    if memchr::memchr3(b'=', b'@', b'?', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut found = Vec::new();
    for (at, _) in text.match_indices("://") {
        let authority = text[at + 3..].split(['/', '?', '#', '"', ' ']).next().unwrap_or_default();
        let password = authority.rsplit_once('@').and_then(|(user, _)| Some(user.find(':')? + 1..user.len()));
        found.extend(password.map(|it| at + 3 + it.start..at + 3 + it.end));
    }
    let query = text.find(['?', '#']).unwrap_or(text.len());
    let tokens = shapes::find(&text[query..]).filter(|it| it.whole == it.secret);
    found.extend(tokens.map(|it| query + it.secret.start..query + it.secret.end));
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
    let last_word = name.rsplit(['_', '-']).next().unwrap_or(name).to_ascii_lowercase();
    if ["id", "file", "path", "dir", "name"].contains(&&*last_word) {
        return false;
    }
    let ends_so = last_word != "key" && names::is_credential(&last_word, Confidence::Likely)
        || last_word == "key" && names::is_credential(name, Confidence::Certain);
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
        || value.len() <= 8 && value.bytes().all(|byte| byte.is_ascii_alphabetic())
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
