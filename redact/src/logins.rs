//! The user part of a URL, as in `postgres://user:password@host`.

use std::ops::Range;

/// What a user part may keep secret.
pub(crate) enum Login {
    Password(Range<usize>),
    /// A user with no password, which may be a token.
    User(Range<usize>),
}

/// The user parts of the URLs in `text`, or with no URL those of words such as `user:password@host`. A URL that can be
/// read in two ways gives both.
pub(crate) fn find(text: &str) -> Vec<Login> {
    if !text.contains("://") {
        let starts = std::iter::once(0).chain(text.match_indices(' ').map(|(at, _)| at + 1));
        return starts.filter_map(|start| without_scheme(text, start)).collect();
    }
    let urls = text.match_indices("://").flat_map(|(at, _)| {
        let start = at + 3;
        let is_web = text[..at].ends_with("http") || text[..at].ends_with("https");
        let rest = text[start..].split("://").next().unwrap_or_default();
        ends_of_user_part(rest, is_web).map(move |end| end.map(|end| login(text, start..start + end)))
    });
    urls.flatten().collect()
}

/// Whether `text` has a password, or a user that may be a token.
pub fn has_password(text: &str) -> bool {
    find(text).iter().any(|login| !matches!(login, Login::User(user) if &text[user.clone()] == "git"))
}

/// Where the `@` stands by the standard, and where if the password has a `/` or the like that nobody escaped.
fn ends_of_user_part(rest: &str, is_web: bool) -> [Option<usize>; 2] {
    let authority = authority(rest);
    let strict = authority.rfind('@');
    let may_go_on = match (authority.split_once(':'), strict) {
        (None, _) => false,
        (Some(_), Some(at)) => !authority[at..].contains(['.', ':']),
        (Some((host, port)), None) => !(host.starts_with('[') || is_web && port.parse::<u16>().is_ok()),
    };
    [strict, rest.rfind('@').filter(|at| may_go_on && Some(*at) != strict)]
}

fn without_scheme(text: &str, start: usize) -> Option<Login> {
    let (user, host) = authority(&text[start..]).rsplit_once('@')?;
    let is_package = user.starts_with("npm:") || host.starts_with("sha256:");
    (user.contains(':') && !user.ends_with(':') && !is_package).then(|| login(text, start..start + user.len()))
}

fn authority(rest: &str) -> &str {
    rest.split(['/', '?', '#', ' ']).next().unwrap_or_default()
}

fn login(text: &str, part: Range<usize>) -> Login {
    match text[part.clone()].find(':') {
        // `https://TOKEN:@host` is how some services take a key.
        Some(colon) if colon + 1 == part.len() => Login::User(part.start..part.end - 1),
        Some(colon) => Login::Password(part.start + colon + 1..part.end),
        None => Login::User(part),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_however_it_is_written() {
        for (text, expected) in [
            ("pg://me:hunter@db/shop", &["hunter"][..]),
            ("redis://:a:b@c@db", &["a:b@c"]),
            ("pg://me:pass/word@db/shop", &["pass/word"]),
            ("pg://me:p@ss/word@db/shop", &["p", "p@ss/word"]),
            ("https://me:hunter@x.test/@scope/package", &["hunter"]),
            ("toolweir://db/pg://me:one@db,pg://me:two@db", &["one", "two"]),
            ("mysql root:hunter@tcp(db:3306)/shop", &["hunter"]),
            ("https://x.test:8443/a?at=10:30&to=ann@x.test", &[]),
            ("pg://[::1]/a@b", &[]),
            ("git+ssh://git@x.test/org/server@v1", &[]),
            ("node:22-alpine@sha256:0a1b", &[]),
            ("npm:server@1.2", &[]),
        ] {
            let password = |login| if let Login::Password(range) = login { Some(&text[range]) } else { None };
            assert_eq!(find(text).into_iter().filter_map(password).collect::<Vec<_>>(), expected, "{text}");
            assert_eq!(has_password(text), !expected.is_empty(), "{text}");
        }
    }
}
