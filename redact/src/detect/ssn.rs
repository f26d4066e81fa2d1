//! US Social Security numbers. They have no checksum, so nine digits count only in their grouping or after a label.

use std::ops::Range;

use super::{after_word, byte, goes_on, run_end, separator};

/// How far a number may stand from its label, as in `"social_security_number": "`.
const LABEL_REACH: usize = 24;

/// The number that starts at `start`, written 3-2-4 with dashes or spaces.
pub(super) fn at(text: &str, start: usize) -> Option<Range<usize>> {
    let (between, group) = separator(text, start + 3)?;
    let (_, serial) = separator(text, group + 2).filter(|(it, _)| *it == between)?;
    let end = serial + 4;
    let is_digit = |at: usize| byte(text, at).is_ascii_digit();
    let follows_digits = byte(text, start.wrapping_sub(1)) == between && is_digit(start.wrapping_sub(2));
    let precedes_digits = byte(text, end) == between && is_digit(end + 1);
    let is_part = goes_on(text, end) || follows_digits && (between == b'-' || precedes_digits);
    (!is_part && is_issued([text.get(start..start + 3)?, text.get(group..group + 2)?, text.get(serial..end)?]))
        .then_some(start..end)
}

/// Nine digits after "ssn", or after "social security", whose `cia` is at `at`.
pub(super) fn after_label(text: &str, at: usize) -> Option<Range<usize>> {
    let short = after_word(text, at, "ssn").filter(|end| {
        let before = byte(text, at.wrapping_sub(1));
        let starts_word =
            !before.is_ascii_alphabetic() || byte(text, at) == b'S' || byte(text, at.wrapping_sub(2)) == b'\\';
        starts_word && !byte(text, *end).is_ascii_lowercase()
    });
    let long = || {
        let end = after_word(text, at.checked_sub(2)?, "social")?;
        after_word(text, end, "security").or_else(|| after_word(text, end + 1, "security"))
    };
    let start =
        run_end(text, short.or_else(long)?, LABEL_REACH, |byte| !byte.is_ascii_digit() && !b",;}".contains(&byte));
    let number = text.get(start..start + 9).filter(|it| it.is_ascii() && !goes_on(text, start + 9))?;
    is_issued([&number[..3], &number[3..5], &number[5..]]).then_some(start..start + 9)
}

/// No part is all zeros, and no area is 666 or above 899.
fn is_issued(parts: [&str; 3]) -> bool {
    let is_number = |part: &&str| part.bytes().all(|it| it.is_ascii_digit()) && part.bytes().any(|it| it != b'0');
    parts.iter().all(is_number) && parts[0] != "666" && !parts[0].starts_with('9')
}
