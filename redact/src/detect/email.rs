//! Email addresses.

use std::ops::Range;

use super::byte;
use crate::escapes;

/// RFC 5321's limits, with room for letters that are written as escapes.
const MAX_LOCAL: usize = 4 * 64;
const MAX_DOMAIN: usize = 2 * 255;
/// What follows a name such as `logo@2x`. None is a top-level domain.
const FILE_TYPES: [&str; 12] =
    ["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "tgz", "patch", "service"];

const IN_DOMAIN: u8 = 1;
const IN_LOCAL: u8 = 2;
static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0u8;
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'.' | b'-' => IN_DOMAIN | IN_LOCAL,
            b'_' | b'+' | b'\'' => IN_LOCAL,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// The address whose `@` or `%40` is at `sign`. It starts no earlier than `floor`.
#[inline]
pub(super) fn around(text: &str, sign: usize, floor: usize) -> Option<Range<usize>> {
    let start = local_start(text, sign, floor.max(sign.saturating_sub(MAX_LOCAL)))?;
    let end = domain_end(text, sign + if byte(text, sign) == b'@' { 1 } else { 3 })?;
    // `git@host:owner/repository` is a remote.
    (&text.as_bytes()[start..sign] != b"git").then_some(start..end)
}

/// Alphabets that set words apart. In other scripts an address stands against the sentence around it.
fn is_letter(c: char) -> bool {
    matches!(c, '\u{c0}'..='\u{52f}' | '\u{1e00}'..='\u{1eff}') && c.is_alphabetic()
}

#[inline]
fn local_start(text: &str, sign: usize, floor: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut start = sign;
    loop {
        let end = start;
        start -= bytes[floor..end].iter().rev().take_while(|it| CLASSES[usize::from(**it)] & IN_LOCAL != 0).count();
        let before = match byte(text, start.wrapping_sub(1)) {
            b'\\' => {
                let escape = escapes::ending_run(text, start);
                let found = escapes::char_at(text, escape).filter(|(_, after)| *after <= end);
                start = found.map_or(start, |(_, after)| after);
                found.map(|(c, _)| (c, escape))
            }
            0x80.. if text.is_char_boundary(start) => text[..start].char_indices().next_back().map(|(at, c)| (c, at)),
            _ => None,
        };
        match before {
            Some((c, at)) if at >= floor && is_letter(c) => start = at,
            _ => break,
        }
    }
    (start..sign).find(|at| !b".-+'".contains(&bytes[*at])).filter(|at| text.is_char_boundary(*at))
}

#[inline]
fn domain_end(text: &str, start: usize) -> Option<usize> {
    let bytes = &text.as_bytes()[..text.len().min(start + MAX_DOMAIN)];
    let mut end = start;
    loop {
        end += bytes.get(end..)?.iter().take_while(|it| CLASSES[usize::from(**it)] & IN_DOMAIN != 0).count();
        let is_wide = byte(text, end) >= 0x80 || byte(text, end) == b'\\';
        match is_wide.then(|| escapes::char_at(text, end)).flatten() {
            Some((c, after)) if is_letter(c) => end = after,
            _ => break,
        }
    }
    // The domain ends with the last label that could be a top-level one, whatever the sentence goes on with.
    let mut domain = &bytes[start..end];
    loop {
        let dot = domain.iter().rposition(|it| *it == b'.').filter(|dot| *dot > 0)?;
        let label = &domain[dot + 1..];
        let is_wide = |it: &u8| *it >= 0x80 || *it == b'\\';
        let letters = label.iter().take_while(|it| it.is_ascii_alphabetic()).count();
        let is_whole = label.get(letters).is_some_and(is_wide) || label.starts_with(b"xn--");
        let length = if is_whole { label.len() } else { letters };
        if length >= 2 && !label.get(length).is_some_and(u8::is_ascii_digit) {
            let is_file = FILE_TYPES.iter().any(|it| it.as_bytes() == label);
            return (!is_file && !is_version(domain) && domain[0] != b'.').then_some(start + dot + 1 + length);
        }
        domain = &domain[..dot];
    }
}

/// As in `next@15.0.0-canary.rc`.
fn is_version(domain: &[u8]) -> bool {
    domain.split(|it| *it == b'.').take(2).all(|label| label.iter().all(u8::is_ascii_digit))
}
