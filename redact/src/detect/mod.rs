//! The built-in detectors: prefixes and checksums, which seldom raise a false alarm.
//!
//! They read JSON as it was written, and plain text alike. `marks` finds the few places where a match could be, and a
//! detector looks only there. No detector reads far without consuming what it read, so the time is linear.

mod cards;
mod email;
mod iban;
mod marks;
mod secrets;
mod ssn;
pub(crate) mod tokens;

use std::ops::{ControlFlow, Range};

use self::marks::{Marks, bits};
use crate::escapes::{self, Decoded};

/// A built-in detector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detector {
    Secrets,
    Cards,
    Iban,
    Ssn,
    Email,
}

impl Detector {
    pub const ALL: [Self; 5] = [Self::Secrets, Self::Cards, Self::Iban, Self::Ssn, Self::Email];

    pub const fn name(self) -> &'static str {
        ["secrets", "cards", "iban", "ssn", "email"][self as usize]
    }
}

/// Which detectors are on, in the order of [`Detector::ALL`].
pub(crate) type Enabled = [bool; Detector::ALL.len()];

/// Where a match stands. `kind` is a [`Detector`], or a pattern numbered after those.
#[derive(Debug, Clone)]
pub(crate) struct Match {
    pub range: Range<usize>,
    pub kind: usize,
}

/// The matches in `text`, in order. None overlaps another, or starts or ends within an escape.
pub(crate) fn find(text: &str, enabled: Enabled) -> Vec<Match> {
    find_within(text, enabled, escapes::MAX_LAYERS)
}

/// Detectors step over the usual escapes. Those that disguise a visible character are undone first, a layer at a time.
fn find_within(text: &str, enabled: Enabled, layers: u32) -> Vec<Match> {
    let mut search = Search { text, enabled, found: Vec::new(), done: 0, no_jwt_before: 0 };
    let flow = marks::scan(text.as_bytes(), &mut |marks| {
        if marks.disguises != 0 && layers > 0 {
            return ControlFlow::Break(());
        }
        search.visit(marks);
        ControlFlow::Continue(())
    });
    if flow.is_continue() {
        return search.found;
    }
    let mut disguises = Vec::new();
    let _ = marks::scan(text.as_bytes(), &mut |marks| {
        disguises.extend(bits(marks.disguises).map(|bit| marks.start + bit));
        ControlFlow::Continue(())
    });
    let plain = Decoded::undisguised(text, &disguises);
    let mut found = find_within(&plain.text, enabled, layers - 1);
    found.iter_mut().for_each(|it| it.range = plain.original(&it.range));
    found
}

struct Search<'a> {
    text: &'a str,
    enabled: Enabled,
    found: Vec<Match>,
    /// The end of the last match.
    done: usize,
    /// The end of the last word that began like a JWT and was none.
    no_jwt_before: usize,
}

impl Search<'_> {
    fn visit(&mut self, marks: &Marks) {
        use Detector::{Cards, Email, Iban, Secrets, Ssn};
        let text = self.text;
        let [secrets, cards, iban, ssn, email] = self.enabled.map(|is_on| if is_on { u64::MAX } else { 0 });
        let secrets = secrets & (marks.long_words | marks.urls | marks.armor | marks.labels);
        let (cards, iban, email) = (cards & marks.cards, iban & marks.ibans, email & marks.at_signs);
        let ssn = ssn & (marks.ssns | marks.labels);
        for bit in bits(secrets | cards | iban | ssn | email) {
            let at = marks.start + bit;
            let done = self.done;
            let has = |mask: u64| mask >> bit & 1 == 1;
            if at < done {
                continue;
            }
            if has(email) {
                self.add(Email, email::around(text, at, done));
            }
            if has(secrets & marks.long_words) {
                let token = tokens::at(text, at).or_else(|| tokens::jwt(text, at, &mut self.no_jwt_before));
                self.add(Secrets, token);
            }
            if has(secrets & marks.urls) {
                self.add(Secrets, secrets::url_password(text, at));
            }
            if has(secrets & marks.armor) {
                secrets::private_key(text, at).into_iter().for_each(|part| self.add(Secrets, Some(part)));
            }
            if has(secrets & marks.labels) {
                self.add(Secrets, secrets::after_label(text, at));
            }
            if has(cards) {
                self.add(Cards, cards::at(text, at, done));
            }
            if has(iban) {
                self.add(Iban, iban::at(text, at));
            }
            if has(ssn) {
                self.add(Ssn, if has(marks.ssns) { ssn::at(text, at) } else { ssn::after_label(text, at) });
            }
        }
    }

    #[inline]
    fn add(&mut self, detector: Detector, range: Option<Range<usize>>) {
        if let Some(range) = range.filter(|it| it.start >= self.done && !escapes::is_inside(self.text, it.start)) {
            self.done = range.end;
            self.found.push(Match { range, kind: detector as usize });
        }
    }
}

/// The byte at `at`, or zero outside the text. One before the start is written `at.wrapping_sub(1)`.
#[inline]
fn byte(text: &str, at: usize) -> u8 {
    text.as_bytes().get(at).copied().unwrap_or(0)
}

/// The end of the bytes from `at` on that pass `test`, or of the first `most` of them.
#[inline]
fn run_end(text: &str, at: usize, most: usize, test: impl Fn(u8) -> bool) -> usize {
    at + text.as_bytes().get(at..).unwrap_or_default().iter().take(most).take_while(|byte| test(**byte)).count()
}

/// The space or dash that stands at `at` between two groups of a number, in its ASCII form, and where it ends.
fn separator(text: &str, at: usize) -> Option<(u8, usize)> {
    match escapes::char_at(text, at)? {
        (' ' | '\u{a0}' | '\u{2009}' | '\u{202f}', end) => Some((b' ', end)),
        ('-' | '\u{2010}'..='\u{2013}', end) => Some((b'-', end)),
        _ => None,
    }
}

/// Whether a number that ends at `end` is only the start of a word, a decimal or a longer id.
fn goes_on(text: &str, end: usize) -> bool {
    let next = byte(text, end);
    next.is_ascii_alphanumeric() || matches!(next, b'.' | b'-') && byte(text, end + 1).is_ascii_digit()
}

/// Where `text` goes on if it has `word`, in any letter case, at `at`.
fn after_word(text: &str, at: usize, word: &str) -> Option<usize> {
    let end = at.checked_add(word.len())?;
    text.as_bytes().get(at..end)?.eq_ignore_ascii_case(word.as_bytes()).then_some(end)
}
