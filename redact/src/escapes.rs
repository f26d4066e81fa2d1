//! Reads through JSON's escapes, also those of JSON within a JSON string, whose backslashes are doubled.
//!
//! In a run of backslashes, the lowest set bit of their number tells how many belong to the escape that follows: one in
//! a string, two in a string within a string. Those before it are whole escapes of their own.

use std::ops::Range;

/// How many layers of JSON within JSON are read.
pub(crate) const MAX_LAYERS: u32 = 6;
const MAX_BACKSLASHES: usize = 1 << MAX_LAYERS;

fn backslashes_before(text: &str, at: usize) -> usize {
    text.as_bytes()[..at].iter().rev().take_while(|byte| **byte == b'\\').count()
}

/// The start of the escape whose backslashes end at `at`.
pub(crate) fn ending_run(text: &str, at: usize) -> usize {
    let run = backslashes_before(text, at);
    at - (run & run.wrapping_neg())
}

/// How many strings the quote at `at` stands in: none if it opens or closes one of the outermost.
pub(crate) fn depth_of_quote(text: &str, at: usize) -> u32 {
    backslashes_before(text, at).trailing_ones()
}

/// Whether cutting at `at` would split an escape of the outermost layer.
#[inline]
pub(crate) fn is_inside(text: &str, at: usize) -> bool {
    let bytes = text.as_bytes();
    let Some(last) = (at.saturating_sub(5)..at).rfind(|at| bytes[*at] == b'\\') else { return false };
    let length = if code_unit(bytes, last + 1).is_some() { 6 } else { 2 };
    at < last + length && meaning(bytes, last + 1).is_some() && backslashes_before(text, last + 1) % 2 == 1
}

/// The character at `at`, which may be an escape of any layer, and where it ends.
#[inline]
pub(crate) fn char_at(text: &str, at: usize) -> Option<(char, usize)> {
    let first = text.get(at..)?.chars().next()?;
    if first != '\\' {
        return Some((first, at + first.len_utf8()));
    }
    let run = text.as_bytes()[at..].iter().take(MAX_BACKSLASHES).take_while(|byte| **byte == b'\\').count();
    Some(meaning(text.as_bytes(), at + run).filter(|(c, _)| *c != '\\').unwrap_or(('\\', at + run)))
}

/// What the letter at `at` means after a backslash, and where the escape ends. Half a surrogate pair is U+FFFD.
fn meaning(bytes: &[u8], at: usize) -> Option<(char, usize)> {
    let c = match *bytes.get(at)? {
        b'u' => return Some((char::from_u32(code_unit(bytes, at)?.into()).unwrap_or('\u{fffd}'), at + 5)),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\x08',
        b'f' => '\x0c',
        same @ (b'"' | b'/' | b'\\') => same.into(),
        _ => return None,
    };
    Some((c, at + 1))
}

/// The value of the `uXXXX` at `at`.
fn code_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 5)?.strip_prefix(b"u")?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

/// A text with some escapes undone, which remembers where each of its parts came from.
pub(crate) struct Decoded {
    pub text: String,
    /// Where each replaced escape ends, here and in the original.
    ends: Vec<(usize, usize)>,
}

impl Decoded {
    /// `text` without the escapes whose last backslash is at one of `places`. Quotes and backslashes get their usual ones.
    pub fn undisguised(text: &str, places: &[usize]) -> Self {
        let mut decoded = Self { text: String::with_capacity(text.len()), ends: Vec::with_capacity(places.len()) };
        for last in places {
            let Some((c, end)) = meaning(text.as_bytes(), last + 1) else { continue };
            let start = ending_run(text, last + 1);
            let backslashes = if matches!(c, '"' | '\\') { 2 * (last + 1 - start) - 1 } else { 0 };
            if backslashes < MAX_BACKSLASHES {
                decoded.replace(text, start..end, backslashes, c);
            }
        }
        decoded.finish(text)
    }

    /// `text` without one layer of escapes.
    pub fn layer(text: &str) -> Self {
        let bytes = text.as_bytes();
        let mut decoded = Self { text: String::with_capacity(text.len()), ends: Vec::new() };
        for start in memchr::memchr_iter(b'\\', bytes) {
            let Some(single) = meaning(bytes, start + 1).filter(|_| start >= decoded.copied()) else { continue };
            let pair = || {
                let low =
                    code_unit(bytes, start + 7).filter(|_| single.0 == '\u{fffd}' && bytes[start + 6] == b'\\')?;
                let c = char::decode_utf16([code_unit(bytes, start + 1)?, low]).next()?.ok()?;
                (c.len_utf16() == 2).then_some((c, start + 12))
            };
            let (c, end) = pair().unwrap_or(single);
            decoded.replace(text, start..end, 0, c);
        }
        decoded.finish(text)
    }

    /// A URI without the percent escapes that stand for ASCII.
    pub fn percent(text: &str) -> Self {
        let mut decoded = Self { text: String::with_capacity(text.len()), ends: Vec::new() };
        for start in memchr::memchr_iter(b'%', text.as_bytes()) {
            let digits = text.get(start + 1..start + 3).filter(|it| it.bytes().all(|digit| digit.is_ascii_hexdigit()));
            if let Some(byte) = digits.and_then(|it| u8::from_str_radix(it, 16).ok()).filter(u8::is_ascii) {
                decoded.replace(text, start..start + 3, 0, byte.into());
            }
        }
        decoded.finish(text)
    }

    pub fn has_changed(&self) -> bool {
        !self.ends.is_empty()
    }

    /// Where a part of the decoded text stands in the original.
    pub fn original(&self, range: &Range<usize>) -> Range<usize> {
        let place = |at: usize| {
            let before = self.ends[..self.ends.partition_point(|(end, _)| *end <= at)].last();
            before.map_or(at, |(here, there)| there + (at - here))
        };
        place(range.start)..place(range.end)
    }

    fn copied(&self) -> usize {
        self.ends.last().map_or(0, |(_, end)| *end)
    }

    fn replace(&mut self, text: &str, escape: Range<usize>, backslashes: usize, c: char) {
        self.text.push_str(&text[self.copied()..escape.start]);
        self.text.extend(std::iter::repeat_n('\\', backslashes).chain([c]));
        self.ends.push((self.text.len(), escape.end));
    }

    fn finish(mut self, text: &str) -> Self {
        self.text.push_str(&text[self.copied()..]);
        self
    }
}
