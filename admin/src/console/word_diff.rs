//! Marks the words in which two texts differ.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this long the comparison settles for marking more than has changed.
const PATIENCE: Duration = Duration::from_millis(20);

/// A text in stretches, each with whether the other text lacks it.
pub(super) type Marked = Vec<(bool, String)>;

pub(super) fn mark(before: &str, after: &str) -> [Marked; 2] {
    let texts = [before, after].map(words);
    let mut marked = [Marked::new(), Marked::new()];
    let deadline = Some(Instant::now() + PATIENCE);
    for step in capture_diff_slices_deadline(Algorithm::Patience, &texts[0], &texts[1], deadline) {
        let (tag, old, new) = step.as_tag_tuple();
        for ((words, range), marked) in texts.iter().zip([old, new]).zip(&mut marked) {
            let (is_changed, text) = (tag != DiffTag::Equal, words[range].concat());
            match marked.last_mut() {
                Some((last, joined)) if *last == is_changed => joined.push_str(&text),
                _ if text.is_empty() => {}
                _ => marked.push((is_changed, text)),
            }
        }
    }
    marked
}

/// Words and single marks, each with the spaces before it.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let (mut start, mut previous) = (0, ' ');
    for (at, letter) in text.char_indices() {
        if previous != ' ' && !(previous.is_alphanumeric() && letter.is_alphanumeric()) {
            words.push(&text[start..at]);
            start = at;
        }
        previous = letter;
    }
    words.push(&text[start..]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(marked: &Marked, wanted: impl Fn(bool) -> bool) -> String {
        marked.iter().filter(|(is_changed, _)| wanted(*is_changed)).map(|(_, text)| text.as_str()).collect()
    }

    #[test]
    fn both_texts_stay_whole_and_what_is_not_marked_is_the_same() {
        const PIECES: [&str; 6] = ["send", "é", " ", "  ", "\",", "key"];
        let text = |n: usize| (0..n % 5).map(|at| PIECES[n / 6usize.pow(at as u32) % 6]).collect::<String>();
        for (before, after) in (0..2000).map(|n| (text(n), text(n * 31 + 7))) {
            let [old, new] = mark(&before, &after);
            assert_eq!([joined(&old, |_| true), joined(&new, |_| true)], [before, after]);
            assert_eq!(joined(&old, |is_changed| !is_changed), joined(&new, |is_changed| !is_changed));
        }
    }
}
