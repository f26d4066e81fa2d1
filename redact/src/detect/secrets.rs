//! Credentials that are known by what stands around them: private keys, URLs' passwords, and two clouds' keys.

use std::ops::Range;

use super::{after_word, byte, run_end, tokens::is_placeholder};
use crate::{
    escapes,
    logins::{self, Login},
    words,
};

/// A line of a key has 64 or 70 characters, and no word has this many.
const KEY_LINE: usize = 40;
/// What may stand between two lines of a key: headers, line numbers, indentation.
const MAX_KEY_GAP: usize = 256;
const MAX_URL: usize = 512;
/// Names that RFC 2606 keeps for examples.
const EXAMPLE_HOSTS: [&str; 3] = [".test", ".example", ".invalid"];

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// The PEM, OpenSSH or OpenPGP private key that starts at `start`, even if it is cut short. Where its lines are strings
/// of their own, each is a match.
pub(super) fn private_key(text: &str, start: usize) -> Vec<Range<usize>> {
    let Some(mut at) = armor_end(text, start, "-----BEGIN ") else { return Vec::new() };
    let mut lines: Vec<Range<usize>> = Vec::new();
    let mut last = at;
    let mut has_quotes = false;
    let mut end = None;
    while at < text.len() && at - last < MAX_KEY_GAP && end.is_none() {
        let line_end = run_end(text, at, usize::MAX, is_base64);
        let is_last_line = !lines.is_empty() && line_end > at && byte(text, line_end - 1) == b'=';
        if line_end - at >= KEY_LINE || is_last_line {
            lines.push(at..line_end);
            last = line_end;
        } else if after_word(text, at, "-----BEGIN").is_some() {
            break;
        }
        end = armor_end(text, at, "-----END ");
        let next = escapes::char_at(text, at).filter(|_| line_end == at);
        has_quotes |= matches!(next, Some(('"', _)));
        at = next.map_or(line_end.max(at + 1), |(_, after)| after);
    }
    match lines.last() {
        Some(line) if !has_quotes => std::iter::once(start..end.unwrap_or(line.end)).collect(),
        _ => lines,
    }
}

fn armor_end(text: &str, at: usize, opening: &str) -> Option<usize> {
    let label = after_word(text, at, opening)?;
    let end = run_end(text, label, 40, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ');
    after_word(text, end, "-----").filter(|_| text[label..end].contains("PRIVATE KEY"))
}

/// The password of the URL whose `://` is at `colon`, unless it is a placeholder or the URL an example.
pub(super) fn url_password(text: &str, colon: usize) -> Option<Range<usize>> {
    let is_in_url = |byte: u8| byte > b' ' && !matches!(byte, b'"' | b'\\' | b'`');
    let user_end = run_end(text, colon + 3, MAX_URL, |byte| is_in_url(byte) && !matches!(byte, b':' | b'/'));
    if byte(text, user_end) != b':' {
        return None;
    }
    let mut end = user_end;
    while let Some((c, after)) = escapes::char_at(text, end).filter(|_| end < colon + MAX_URL) {
        if c.is_ascii() && !is_in_url(c as u8) || text[end..].starts_with("://") {
            break;
        }
        end = after;
    }
    let url = Some(&text[colon..end]).filter(|url| url.contains('@'))?;
    let readings = logins::find(url).into_iter().rev();
    let mut passwords = readings.filter_map(|it| if let Login::Password(range) = it { Some(range) } else { None });
    let password = passwords.find(|range| {
        let (user, password) = (&url[3..range.start - 1], &url[range.clone()]);
        let host = url[range.end + 1..].split(|c: char| !c.is_alphanumeric() && !".-".contains(c)).next();
        let is_example = host.is_some_and(|host| EXAMPLE_HOSTS.iter().any(|it| host.ends_with(it)));
        let is_port = password.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['/', '?', '#', ',']);
        let is_port = is_port && password.starts_with(|c: char| c.is_ascii_digit());
        let is_path = password.ends_with('/') || password.contains('/') && password.starts_with(['$', '{', '<']);
        !is_port && !is_path && !user.starts_with('[') && is_password(password, user, is_example)
    })?;
    Some(colon + password.start..colon + password.end)
}

fn is_password(text: &str, user: &str, is_example: bool) -> bool {
    const STAND_INS: [&str; 9] =
        ["pass", "password", "passwd", "pwd", "pw", "secret", "token", "changeme", "mypassword"];
    let is_wrapped = text.ends_with(['}', '>', ']', ')', '%']) && text.starts_with(['{', '<', '[', '$', '%', '#']);
    let is_variable = text.strip_prefix('$').is_some_and(words::is_plain_name);
    let is_stand_in = STAND_INS.iter().any(|it| it.eq_ignore_ascii_case(text)) || text == user;
    text.len() >= 4
        && text.contains(|c: char| c.is_alphanumeric())
        && !(is_wrapped || is_variable || is_stand_in || is_placeholder(text))
        && (!is_example || text.len() >= 12 && words::has_opaque_word(text, 8))
}

/// AWS's secret access key, whose label has `ss` at `at`, or Azure's account key, whose label has `y=` there.
pub(super) fn after_label(text: &str, at: usize) -> Option<Range<usize>> {
    let label = |word: &str, before: usize| after_word(text, at.checked_sub(before)?, word);
    let (start, length) = match label("secret_access_key", 11).or_else(|| label("secretaccesskey", 10)) {
        Some(end) => (run_end(text, end, 24, |byte| b"\\\"' :=>".contains(&byte)), 40),
        None => label("accountkey=", 9).map(|end| (end, 88)).or_else(|| Some((label("sharedaccesskey=", 14)?, 44)))?,
    };
    let end = run_end(text, start, length + 1, is_base64);
    (end - start == length && !is_placeholder(&text[start..end])).then_some(start..end)
}
