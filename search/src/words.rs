//! Splits a text or an identifier into words, and reduces those to terms.

use std::borrow::Cow;

use frostem::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, char::decompose_canonical};

use crate::vocabulary::is_stop_word;

/// What is longer is a digest or an example's value.
const MAX_WORD_BYTES: usize = 48;

/// Calls `emit` with each word in lower case. `listPullRequests` gives its three words and also the whole, since
/// `GitHub` is looked for as `github`.
pub(crate) fn each_word(text: &str, mut emit: impl FnMut(&str)) {
    let text: Cow<'_, str> = if text.is_ascii() { text.into() } else { text.nfkc().map(without_accent).collect() };
    let mut lower = String::new();
    let mut emit = |word: &str| {
        if word.len() <= MAX_WORD_BYTES {
            lower.clear();
            lower.extend(word.chars().flat_map(char::to_lowercase));
            emit(&lower);
        }
    };
    for run in text.split(|c: char| !c.is_alphanumeric()) {
        let mut rest = run;
        while let Some(first) = rest.chars().next() {
            let end = rest.find(|c| is_unspaced(c) != is_unspaced(first)).unwrap_or(rest.len());
            let (piece, after) = rest.split_at(end);
            if is_unspaced(first) {
                each_pair(piece, &mut emit)
            } else {
                each_hump(piece, &mut emit)
            }
            rest = after;
        }
    }
}

/// What a word is indexed and looked up as. `None` if it says nothing about a tool.
pub(crate) fn term(word: &str) -> Option<Cow<'_, str>> {
    if !word.is_ascii() {
        return Some(word.into());
    }
    (word.len() > 1 && !is_stop_word(word)).then(|| Stemmer::new(Algorithm::English).stem(word))
}

/// People leave out the accents of Latin, Greek and Cyrillic letters. In other scripts a mark makes another letter.
fn without_accent(letter: char) -> char {
    let mut base = None;
    if letter < '\u{530}' || ('\u{1e00}'..'\u{2000}').contains(&letter) {
        decompose_canonical(letter, |part| base = base.or(Some(part)));
    }
    base.unwrap_or(letter)
}

/// Whether its script puts no spaces between words or before their endings: Thai, Lao, Khmer, Chinese, Japanese, Korean.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..'\u{f00}' | '\u{1780}'..'\u{1800}' | '\u{3000}'..'\u{a000}' | '\u{ac00}'..'\u{d7b0}' | '\u{20000}'..)
}

/// Each letter and each pair of neighbours, which finds words without a dictionary.
fn each_pair(text: &str, emit: &mut impl FnMut(&str)) {
    let mut previous = None;
    for (at, letter) in text.char_indices() {
        let end = at + letter.len_utf8();
        emit(&text[at..end]);
        if let Some(start) = previous.replace(at) {
            emit(&text[start..end]);
        }
    }
}

fn each_hump(word: &str, emit: &mut impl FnMut(&str)) {
    let mut start = 0;
    for ((_, before), (at, letter)) in word.char_indices().zip(word.char_indices().skip(1)) {
        let after = &word[at + letter.len_utf8()..];
        // `HTTPServer` has two words, and `URLs` one.
        let ends_acronym = || before.is_uppercase() && after.starts_with(char::is_lowercase) && after != "s";
        if (letter.is_uppercase() && (before.is_lowercase() || ends_acronym()))
            || before.is_numeric() != letter.is_numeric()
        {
            emit(&word[start..at]);
            start = at;
        }
    }
    emit(&word[start..]);
    if start > 0 {
        emit(word);
    }
}
