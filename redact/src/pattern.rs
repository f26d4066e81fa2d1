//! An operator's own regular expression.

use std::ops::Range;

use regex_automata::{
    Input, MatchKind,
    hybrid::{
        dfa::DFA,
        regex::{Cache, Regex},
    },
    nfa::thompson,
    util::{pool::Pool, prefilter::Prefilter, syntax},
};

use crate::{
    Detector,
    escapes::{self, Decoded},
};

const MAX_NAME: usize = 32;
const MAX_SOURCE: usize = 1024;
const MAX_COMPILED: usize = 256 << 10;
/// How often a text may be read in all.
const MAX_READINGS: usize = 16;

pub struct Pattern {
    pub(crate) name: String,
    pub(crate) source: String,
    regex: Box<Regex>,
    caches: Pool<Option<Cache>>,
}

impl Pattern {
    /// The error says, as a clause, why `name` cannot stand in a marker, a row and a metric.
    pub fn check_name(name: &str) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_-".contains(&byte);
        if Detector::ALL.iter().any(|it| it.name() == name) {
            Err("it is the name of a built-in detector".into())
        } else if name.is_empty() || name.len() > MAX_NAME || !name.bytes().all(is_plain) {
            Err(format!("it must have 1 to {MAX_NAME} lower-case letters, digits, `-` or `_`"))
        } else {
            Ok(())
        }
    }

    /// Classes such as `\w` and `\b` are ASCII unless `(?u)` is set.
    pub fn new(name: &str, source: &str) -> Result<Self, String> {
        Self::check_name(name)?;
        if source.len() > MAX_SOURCE {
            return Err(format!("it is longer than {MAX_SOURCE} bytes"));
        }
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        let tree = syntax::parse_with(source, &syntax).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit("error: ").next().unwrap_or_default();
            let hint = if cause.starts_with("Unicode not allowed") { "; start the pattern with (?u)" } else { "" };
            format!("{cause}{hint}")
        })?;
        match tree.properties().minimum_len() {
            Some(0) => return Err("it matches empty text".into()),
            None => return Err("it matches nothing".into()),
            Some(_) if tree.properties().look_set().contains_word_unicode() => {
                return Err(r"under (?u), write a word boundary as (?-u:\b)".into());
            }
            Some(_) => {}
        }
        let prefilter = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &tree).filter(Prefilter::is_fast);
        let regex = Regex::builder()
            .syntax(syntax)
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_COMPILED)))
            .dfa(DFA::config().prefilter(prefilter))
            .build(source)
            .map_err(|_| "it is too large once compiled; use smaller counts in {…}")?;
        Ok(Self { name: name.into(), source: source.into(), regex: regex.into(), caches: Pool::new(|| None) })
    }

    fn find(&self, text: &str, mut found: impl FnMut(Range<usize>)) {
        let mut cache = self.caches.get();
        let cache = cache.get_or_insert_with(|| self.regex.create_cache());
        let mut budget = MAX_READINGS * (text.len() + 256);
        let mut at = 0;
        while at < text.len() {
            let before = (cache.forward().clear_count(), cache.forward().search_total_len());
            let range = match self.regex.try_search(cache, &Input::new(text).range(at..)) {
                Ok(Some(it)) => text.floor_char_boundary(it.start())..text.ceil_char_boundary(it.end()),
                Ok(None) => return,
                Err(_) => at..text.len(),
            };
            let is_counted = cache.forward().clear_count() == before.0;
            let read = if is_counted { cache.forward().search_total_len() - before.1 } else { range.end - at };
            budget = budget.saturating_sub(read);
            // A pattern such as `a.*z|a` reads to the end for each match. Then the rest goes, in linear time.
            at = if budget == 0 { text.len() } else { range.end };
            found(range.start..at);
        }
    }
}

/// The matches in `text`, and in what it says once its escapes are undone, each with its pattern's place in the list.
/// With `is_escaped`, `text` is the inside of a JSON string, and only what it says counts.
pub(crate) fn find(patterns: &[Pattern], text: &str, is_escaped: bool, found: &mut dyn FnMut(Range<usize>, usize)) {
    find_within(patterns, text, is_escaped, escapes::MAX_LAYERS, found);
}

fn find_within(
    patterns: &[Pattern],
    text: &str,
    is_escaped: bool,
    layers: u32,
    found: &mut dyn FnMut(Range<usize>, usize),
) {
    let decoded = (layers > 0 && text.contains('\\')).then(|| Decoded::layer(text)).filter(Decoded::has_changed);
    if let Some(decoded) = &decoded {
        let mut in_original = |range, index| found(decoded.original(&range), index);
        find_within(patterns, &decoded.text, false, layers - 1, &mut in_original);
    }
    // In JSON an escape is only its meaning: `\n` is no letter of the word after it.
    let is_json = || is_escaped || serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok();
    if decoded.is_none() || !is_json() {
        patterns.iter().enumerate().for_each(|(index, pattern)| pattern.find(text, |range| found(range, index)));
    }
}
