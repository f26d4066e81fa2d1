//! Payment card numbers: an issuer's range, one of its lengths, and the Luhn digit.

use std::ops::{Range, RangeInclusive};

use super::{after_word, byte, goes_on, run_end, separator};

/// The first four digits, the length of nearly all such cards, and the lengths that they may have.
const ISSUERS: &[(RangeInclusive<u16>, usize, RangeInclusive<usize>)] = &[
    (4000..=4999, 16, 13..=19), // Visa
    (5100..=5599, 16, 16..=16), // Mastercard
    (2221..=2720, 16, 16..=16), // Mastercard
    (3400..=3499, 15, 15..=15), // American Express
    (3700..=3799, 15, 15..=15), // American Express
    (6011..=6011, 16, 16..=19), // Discover
    (6440..=6599, 16, 16..=19), // Discover, RuPay
    (6200..=6299, 16, 16..=19), // UnionPay
    (3528..=3589, 16, 16..=19), // JCB
    (3000..=3059, 14, 14..=19), // Diners Club
    (3600..=3699, 14, 14..=19), // Diners Club
    (3800..=3999, 14, 14..=19), // Diners Club
    (2200..=2204, 16, 16..=19), // Mir
    (5000..=5099, 0, 12..=19),  // Maestro and national schemes, whose ranges are too wide to tell alone
    (5600..=6999, 0, 12..=19),
];
/// How the digits are grouped in print, longest first.
const GROUPINGS: &[&[usize]] =
    &[&[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 6, 5], &[4, 6, 4], &[4, 4, 4, 3], &[4, 4, 4, 2], &[4, 4, 4, 1], &[4, 4, 4]];
/// One id in ten passes Luhn, so a rare range or length counts only with one of these shortly before it.
const LABELS: [&str; 8] = ["card", "credit", "debit", "visa", "maestro", "\"pan", "\"cc", "cc_"];
const LABEL_REACH: usize = 40;

/// The card number that starts at `start`. The last match ended at `done`.
pub(super) fn at(text: &str, start: usize, done: usize) -> Option<Range<usize>> {
    let end = digits_end(text, start);
    if end - start > 4 {
        // A table that was read as floats writes `.0` after each number.
        let end_of_float = after_word(text, end, ".0").filter(|end| !goes_on(text, *end));
        let is_whole = end_of_float.is_some() || !goes_on(text, end);
        let is_card = is_whole && is_card(&text.as_bytes()[start..end], || has_label(text, start));
        return is_card.then_some(start..end_of_float.unwrap_or(end));
    }
    let between = gap(text, end)?.0;
    let follows_number = start > done + 1
        && byte(text, start - 1) == between
        && text.as_bytes()[start.saturating_sub(5)..start - 1].iter().all(u8::is_ascii_digit);
    GROUPINGS.iter().find_map(|groups| {
        let mut digits = [0; 19];
        let (length, end) = read_groups(text, start, groups, between, &mut digits)?;
        let precedes_number =
            gap(text, end).is_some_and(|(it, next)| it == between && digits_end(text, next) == next + 4);
        // Among other numbers, as in a row of a table, some four groups are bound to pass.
        let is_part = if between == b' ' { follows_number && precedes_number } else { follows_number };
        let is_whole = !is_part && !goes_on(text, end);
        (is_whole && is_card(&digits[..length], || has_label(text, start))).then_some(start..end)
    })
}

fn digits_end(text: &str, at: usize) -> usize {
    run_end(text, at, 20, |byte| byte.is_ascii_digit())
}

fn gap(text: &str, at: usize) -> Option<(u8, usize)> {
    if byte(text, at) == b'.' { Some((b'.', at + 1)) } else { separator(text, at) }
}

/// Copies the digits of these groups. Returns their number, and where the last group ends.
fn read_groups(text: &str, mut at: usize, groups: &[usize], between: u8, digits: &mut [u8]) -> Option<(usize, usize)> {
    let mut length = 0;
    for size in groups {
        if length > 0 {
            at = gap(text, at).filter(|(it, _)| *it == between)?.1;
        }
        if digits_end(text, at) != at + size {
            return None;
        }
        digits[length..][..*size].copy_from_slice(&text.as_bytes()[at..at + size]);
        length += size;
        at += size;
    }
    Some((length, at))
}

fn is_card(digits: &[u8], has_label: impl FnOnce() -> bool) -> bool {
    if !passes_luhn(digits) {
        return false;
    }
    let prefix = digits[..4].iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0'));
    let issuer = ISSUERS.iter().find(|(range, _, lengths)| range.contains(&prefix) && lengths.contains(&digits.len()));
    issuer.is_some_and(|(_, usual, _)| digits.len() == *usual || has_label())
}

fn passes_luhn(digits: &[u8]) -> bool {
    const WEIGHED: [[u8; 10]; 2] = [[0, 1, 2, 3, 4, 5, 6, 7, 8, 9], [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]];
    let weigh = |(place, digit): (usize, &u8)| u32::from(WEIGHED[place % 2][usize::from(digit - b'0')]);
    digits.iter().rev().enumerate().map(weigh).sum::<u32>().is_multiple_of(10)
}

fn has_label(text: &str, start: usize) -> bool {
    let before = &text.as_bytes()[start.saturating_sub(LABEL_REACH)..start];
    let has = |label: &&str| before.windows(label.len()).any(|it| it.eq_ignore_ascii_case(label.as_bytes()));
    before.iter().any(u8::is_ascii_alphabetic) && LABELS.iter().any(has)
}
