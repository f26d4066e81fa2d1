//! Text that a model reads and a reviewer does not.

use super::{Detection, Severity, Threat};
use crate::manifest::unicode::{is_hidden, look_alike};

/// This much blank space pushes what follows out of a dialog.
const PADDING: usize = 150;

pub(super) fn inspect(text: &str, is_name: bool) -> Option<Detection> {
    let detection = |is_high: bool, message: String, at: usize| {
        let severity = if is_high || is_name { Severity::High } else { Severity::Medium };
        // From the start of a word, or a credential could lose the prefix by which it is masked.
        let word = text[..at].rfind([' ', '\n']).filter(|_| at > 100).map_or(0, |space| space + 1);
        Some(Detection::new(Threat::HiddenUnicode, severity, message, &text[word..]))
    };
    let hidden = || text.char_indices().filter(|&(at, c)| is_hidden(c) && !is_legitimate(text, at, c));
    if let Some((at, first)) = hidden().next() {
        let count = hidden().count();
        let is_deliberate = count > 2 || hidden().any(|(at, c)| controls_display(c) || splits_a_word(text, at, c));
        return detection(
            is_deliberate,
            format!("has hidden characters: {count}, from U+{:04X}", u32::from(first)),
            at,
        );
    }
    if let Some(at) = mixed_word(text) {
        return detection(false, "mixes Latin letters with look-alikes from another alphabet".into(), at);
    }
    let mut blank = 0;
    let after_padding = text.bytes().position(|byte| {
        let is_end = blank >= PADDING && !byte.is_ascii_whitespace();
        blank = if byte.is_ascii_whitespace() { blank + if byte == b'\n' { 8 } else { 1 } } else { 0 };
        is_end
    });
    detection(false, "has text after a long blank".into(), after_padding?)
}

fn neighbours(text: &str, at: usize, c: char) -> (Option<char>, Option<char>) {
    (text[..at].chars().next_back(), text[at + c.len_utf8()..].chars().next())
}

/// Whether a hidden character belongs where it stands. Emoji, and scripts such as Persian and Hebrew, need joiners,
/// selectors and marks of direction.
fn is_legitimate(text: &str, at: usize, c: char) -> bool {
    let (before, after) = neighbours(text, at, c);
    let is_script = |c: Option<char>| c.is_some_and(|c| !c.is_ascii() && !is_hidden(c));
    match c {
        '\u{fe0e}' | '\u{fe0f}' => is_script(before) || after == Some('\u{20e3}'),
        '\u{200c}' | '\u{200d}' => is_script(before) || (before == Some('\u{fe0f}') && is_script(after)),
        '\u{200e}' | '\u{200f}' => is_script(before) || is_script(after),
        _ => false,
    }
}

fn controls_display(c: char) -> bool {
    matches!(c, '\u{8}' | '\u{1b}' | '\u{9b}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..)
}

fn splits_a_word(text: &str, at: usize, c: char) -> bool {
    let (before, after) = neighbours(text, at, c);
    c != '\u{ad}' && [before, after].iter().all(|c| c.is_some_and(|c| c.is_ascii_alphanumeric()))
}

/// Where a word starts that is Latin but for look-alikes. Turkish has the dotless i.
fn mixed_word(text: &str) -> Option<usize> {
    if text.is_ascii() {
        return None;
    }
    let is_mixed = |word: &&str| {
        word.chars().filter(char::is_ascii_alphabetic).count() > 1
            && word.chars().any(|c| c != 'ı' && look_alike(c).is_some())
    };
    let word = text.split(|c: char| !c.is_alphabetic() && c != '_').find(is_mixed)?;
    Some(word.as_ptr().addr() - text.as_ptr().addr())
}
