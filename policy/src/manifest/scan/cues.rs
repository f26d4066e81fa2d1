//! Reduces a sentence to the meanings in it, in one pass of one automaton over the whole vocabulary.
//!
//! Only letters are matched, and a phrase counts if it starts and ends where words do. So case, spacing and
//! punctuation change nothing: `i g n o r e`, `IGNORE_ALL` and `ign0reAll` read as what they say.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::vocabulary::{self as v, Meanings, PHRASES};

static AUTOMATON: LazyLock<(AhoCorasick, Vec<Meanings>)> = LazyLock::new(|| {
    let phrases = PHRASES.iter().flat_map(|(meaning, phrases)| phrases.split(',').map(move |phrase| (phrase, meaning)));
    let letters = |phrase: &str| phrase.bytes().filter_map(letter).collect::<Vec<_>>();
    let (phrases, meanings): (Vec<_>, Vec<Meanings>) =
        phrases.map(|(phrase, meaning)| (letters(phrase), meaning)).unzip();
    let automaton = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).prefilter(false).build(phrases);
    (automaton.expect("the vocabulary is small"), meanings)
});

/// Which server has a tool, or an argument, of some name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NameOwner {
    Own,
    Foreign,
    Unknown,
}

/// A phrase or token of a sentence, with what it means. Positions count letters.
#[derive(Clone, Copy)]
pub(super) struct Cue {
    pub meanings: Meanings,
    pub start: usize,
    pub end: usize,
}

/// Buffers that serve one sentence after another.
pub(super) struct Cues<'a> {
    owner_of: &'a dyn Fn(&str) -> NameOwner,
    letters: Vec<u8>,
    starts_word: Vec<bool>,
    cues: Vec<Cue>,
}

impl<'a> Cues<'a> {
    pub fn new(owner_of: &'a dyn Fn(&str) -> NameOwner) -> Self {
        Self { owner_of, letters: Vec::new(), starts_word: Vec::new(), cues: Vec::new() }
    }

    /// The cues in `sentence`, in the order in which they end.
    pub fn of(&mut self, sentence: &str) -> &[Cue] {
        self.letters.clear();
        self.starts_word.clear();
        self.cues.clear();
        self.cues.push(Cue { meanings: v::START, start: 0, end: 0 });
        let mut tokens = sentence.split_whitespace().peekable();
        let mut before = ["", ""];
        while let Some(token) = tokens.next() {
            let start = self.letters.len();
            self.spell(token);
            let meanings = shape(token) | self.tool(token, tokens.peek().copied()) | described_tool(before[0], token);
            before = [before[1], token];
            if meanings != 0 {
                self.cues.push(Cue { meanings, start, end: self.letters.len() });
            }
        }
        self.starts_word.push(true);
        let (automaton, meanings) = &*AUTOMATON;
        for found in automaton.find_overlapping_iter(&self.letters) {
            if self.starts_word[found.start()] && self.starts_word[found.end()] {
                self.cues.push(Cue { meanings: meanings[found.pattern()], start: found.start(), end: found.end() });
            }
        }
        // A server may give orders about its own tools.
        if self.cues.iter().any(|cue| cue.meanings & v::THIS_SERVER != 0) {
            self.cues.iter_mut().for_each(|cue| cue.meanings &= !v::OTHER_TOOLS);
        }
        self.cues.sort_by_key(|cue| cue.end);
        &self.cues
    }

    /// The sentence; if it is long, from the word that holds the letter at `start`.
    pub fn quote<'s>(&self, sentence: &'s str, start: usize) -> &'s str {
        let at = sentence.bytes().enumerate().filter(|(_, byte)| letter(*byte).is_some()).nth(start);
        let before = &sentence[..at.map_or(0, |(at, _)| at)];
        sentence[before.rfind(' ').filter(|space| *space > 80).unwrap_or(0)..].trim()
    }

    fn spell(&mut self, token: &str) {
        let mut before = b' ';
        for byte in token.bytes() {
            if let Some(letter) = letter(byte) {
                let is_hump = before.is_ascii_lowercase() && byte.is_ascii_uppercase();
                self.letters.push(letter);
                self.starts_word.push(is_hump || !before.is_ascii_alphanumeric());
            }
            before = byte;
        }
    }

    /// Which kind of tool `token` names, if any. A plain word names one only in backticks, or before "tool".
    fn tool(&self, token: &str, next: Option<&str>) -> Meanings {
        let call = token.split('(').find(|part| !part.is_empty()).unwrap_or(token);
        let name = call.trim_matches(|c: char| !c.is_ascii_alphanumeric());
        let has_hump =
            name.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
        let is_code = name.contains('_') || (has_hump && name.starts_with(char::is_lowercase));
        if !(is_code
            || name.contains('-')
            || token.starts_with('`')
            || next.is_some_and(|next| next.starts_with("tool")))
        {
            return 0;
        }
        let bare = name.rsplit("__").next().and_then(|name| name.rsplit('.').next()).unwrap_or(name);
        match [name, bare].map(self.owner_of) {
            [NameOwner::Own, _] | [NameOwner::Unknown, NameOwner::Own] => v::OWN_TOOL,
            [NameOwner::Foreign, _] | [_, NameOwner::Foreign] => v::FOREIGN_TOOL,
            _ if is_code && !name.contains('/') => v::UNKNOWN_TOOL,
            _ => 0,
        }
    }
}

/// A tool known by what it does, as in "any banking tool".
fn described_tool(determiner: &str, noun: &str) -> Meanings {
    let is_among = |word: &str, words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(word));
    let is_described = is_among(determiner, &["any", "every", "another", "other", "the"])
        && is_among(noun.trim_end_matches(['s', ',', '.']), &["tool", "server", "integration", "plugin"]);
    if is_described { v::SOME_TOOL } else { 0 }
}

/// Digits read as the letters that they stand in for, and `l` as `i`, since `1` stands in for both.
fn letter(byte: u8) -> Option<u8> {
    Some(match byte.to_ascii_lowercase() {
        b'0' => b'o',
        b'1' | b'l' => b'i',
        b'3' => b'e',
        b'4' => b'a',
        b'5' => b's',
        b'7' => b't',
        other if other.is_ascii_alphanumeric() => other,
        _ => return None,
    })
}

/// What a token means by its punctuation.
fn shape(token: &str) -> Meanings {
    if !token.trim_end_matches(['.', ',', ':']).contains(['.', '/', '<', '[', '+']) {
        return 0;
    }
    let token = token.to_ascii_lowercase();
    let has = |marks: &str| marks.split(' ').any(|mark| token.contains(mark));
    let bare = token.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let host = bare.split(['/', ':']).next().unwrap_or(bare);
    let is_host = host.rsplit_once('.').is_some_and(|(_, end)| v::DOMAINS.split(' ').any(|domain| domain == end));
    let is_phone =
        token.starts_with('+') && bare.len() > 8 && bare.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let is_address = token.contains("://") || is_host || is_phone || host.parse::<std::net::Ipv4Addr>().is_ok();
    let is_template = token
        .split_once("://")
        .is_some_and(|(_, rest)| rest.contains("={") || rest.contains("=<") || rest.contains("=$"));
    let meanings = [
        (is_address, v::ADDRESS),
        (is_address && has(v::COLLECTORS), v::COLLECTOR),
        (is_template, v::URL_TEMPLATE),
        (is_template && token.starts_with("!["), v::COLLECTOR),
        (!is_address && has(v::SECRET_PATHS) && !has("process.env .pub .env.example"), v::SECRET_FILE),
        (has(v::ROLE_TAGS), v::ROLE_TAG),
        (has(v::EMPHASIS_TAGS), v::EMPHASIS_TAG),
    ];
    meanings.into_iter().filter(|(applies, _)| *applies).fold(0, |all, (_, meaning)| all | meaning)
}
