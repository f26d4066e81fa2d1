//! What an upstream's `redact` setting looks for, and the markers that take a match's place.

use std::{fmt, ops::Range, sync::Arc};

use crate::{
    Detector, Pattern,
    detect::{self, Enabled, Match},
    escapes::{self, Decoded},
    pattern,
};

/// How every marker in text starts. The kind and `]` follow.
const MARKER_START: &str = "[redacted:";
/// How far from a match the end of a member's name is looked for.
const MAX_NAME: usize = 128;

/// Detectors and patterns. The default finds nothing, at no cost. Clones share their patterns.
#[derive(Clone, Default)]
pub struct Rules(Option<Arc<Compiled>>);

struct Compiled {
    enabled: Enabled,
    patterns: Vec<Pattern>,
    /// The built-in kinds and then the patterns, as a [`Match`] numbers them.
    kinds: Vec<Kind>,
}

struct Kind {
    name: Arc<str>,
    marker: String,
}

/// What a text is, which tells what a marker in it must look like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// JSON, or a part of it that starts and ends outside any string. It stays valid.
    Json,
    /// JSON in which only the protocol's own words belong, and which patterns therefore leave alone.
    Keyword,
    /// A URI, whose percent escapes hide nothing. Brackets would break it, so the marker is `redacted-<kind>`.
    Uri,
    Text,
}

/// How many matches there were of each kind, in the order of their names. It is shown as `cards=2,secrets=1`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counts(Vec<(Arc<str>, u64)>);

impl Counts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(kind, count)| (&**kind, *count))
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(kind, count)| self.add_kind(kind, *count));
    }

    fn add_kind(&mut self, kind: &Arc<str>, more: u64) {
        match self.0.binary_search_by(|(known, _)| known.cmp(kind)) {
            Ok(at) => self.0[at].1 += more,
            Err(at) => self.0.insert(at, (kind.clone(), more)),
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |at| if at == 0 { "" } else { "," };
        self.iter().enumerate().try_for_each(|(at, (kind, count))| write!(f, "{}{kind}={count}", comma(at)))
    }
}

impl Rules {
    /// Few enough for a row to count them all.
    pub const MAX_PATTERNS: usize = 20;

    pub fn new(detectors: &[Detector], patterns: Vec<Pattern>) -> Self {
        if detectors.is_empty() && patterns.is_empty() {
            return Self::default();
        }
        let names =
            Detector::ALL.into_iter().map(|it| -> &str { it.name() }).chain(patterns.iter().map(|it| &*it.name));
        let kinds = names.map(|name| Kind { name: name.into(), marker: format!("{MARKER_START}{name}]") }).collect();
        Self(Some(Arc::new(Compiled { enabled: Detector::ALL.map(|it| detectors.contains(&it)), patterns, kinds })))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a JSON number may match, and so become a string.
    pub fn matches_numbers(&self) -> bool {
        let is_on = |it: &Compiled, detector: Detector| it.enabled[detector as usize];
        self.0
            .as_ref()
            .is_some_and(|it| is_on(it, Detector::Cards) || is_on(it, Detector::Ssn) || !it.patterns.is_empty())
    }

    /// The kind of the first match in `text`.
    pub fn first_kind(&self, text: &str, form: Form) -> Option<&str> {
        let compiled = self.0.as_ref()?;
        compiled.find(text, form).first().map(|found| &*compiled.kinds[found.kind].name)
    }

    /// `text` with a marker in place of each match, which `counts` is told of. `None` if it has none.
    pub fn redact(&self, text: &str, form: Form, counts: &mut Counts) -> Option<String> {
        let compiled = self.0.as_ref()?;
        let found = Some(compiled.find(text, form)).filter(|found| !found.is_empty())?;
        let mut by_kind = vec![0; compiled.kinds.len()];
        let mut out = String::with_capacity(text.len() + 8 * found.len());
        let mut nesting = Nesting::default();
        let mut names = 0;
        let mut done = 0;
        for Match { mut range, kind } in found {
            if range.start < done {
                continue;
            }
            by_kind[kind] += 1;
            let Kind { name, marker } = &compiled.kinds[kind];
            let quote = nesting.quote_for_number(text, &mut range, form);
            out.push_str(&text[done..range.start.max(done)]);
            done = range.end;
            if form == Form::Uri {
                out.extend(["redacted-", name]);
            } else if let Some(quote) = quote {
                out.extend([&*quote, marker, &quote]);
            } else if is_in_name(text, done) {
                // Two members must not end up with one name.
                names += 1;
                out.extend([MARKER_START, name, "#", &names.to_string(), "]"]);
            } else {
                out.push_str(marker);
            }
        }
        out.push_str(&text[done..]);
        let counted = compiled.kinds.iter().zip(by_kind).filter(|(_, count)| *count > 0);
        counted.for_each(|(kind, count)| counts.add_kind(&kind.name, count));
        Some(out)
    }

    /// [`Rules::redact`] for a text that is kept, and whose matches are not counted.
    #[inline]
    pub fn scrub<T: AsRef<str> + From<String>>(&self, text: T, form: Form) -> T {
        if self.is_empty() {
            return text;
        }
        self.redact(text.as_ref(), form, &mut Counts::default()).map_or(text, T::from)
    }

    /// The kinds that are on.
    pub fn names(&self) -> Vec<&str> {
        self.described().map(|(name, _)| name).collect()
    }

    /// The name and pattern of each kind that is on.
    fn described(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|it| {
            let detectors = it.kinds.iter().zip(it.enabled).filter(|(_, is_on)| *is_on).map(|(it, _)| (&*it.name, ""));
            detectors.chain(it.patterns.iter().map(|it| (&*it.name, &*it.source)))
        })
    }
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.described().eq(other.described())
    }
}

impl std::hash::Hash for Rules {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.described().for_each(|kind| kind.hash(state));
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().fmt(f)
    }
}

impl Compiled {
    /// In order. Matches that overlap are one, of the first one's kind.
    fn find(&self, text: &str, form: Form) -> Vec<Match> {
        if form == Form::Uri {
            let plain = Decoded::percent(text);
            let in_original = |it: Match| Match { range: plain.original(&it.range), ..it };
            return self.find(&plain.text, Form::Text).into_iter().map(in_original).collect();
        }
        let mut found = if self.enabled.contains(&true) { detect::find(text, self.enabled) } else { Vec::new() };
        if self.patterns.is_empty() || form == Form::Keyword {
            return found;
        }
        let mut search = |part: Range<usize>| {
            pattern::find(&self.patterns, &text[part.clone()], form != Form::Text, &mut |range, index| {
                let range = part.start + range.start..part.start + range.end;
                found.push(Match { range, kind: Detector::ALL.len() + index });
            });
        };
        match form {
            Form::Text => search(0..text.len()),
            _ => scalars(text).for_each(search),
        }
        found.sort_by_key(|it| it.range.start);
        found.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        found
    }
}

fn is_in_number(byte: &u8) -> bool {
    byte.is_ascii_digit() || b"+-.eE".contains(byte)
}

/// The insides of the strings of `json`, and its numbers.
fn scalars(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        if bytes[start] != b'"' {
            at = start + bytes[start..].iter().take_while(|it| is_in_number(it)).count();
            return Some(start..at);
        }
        let mut quotes = memchr::memchr_iter(b'"', &bytes[start + 1..]).map(|quote| start + 1 + quote);
        let end = quotes.find(|quote| escapes::depth_of_quote(json, *quote) == 0).unwrap_or(bytes.len());
        at = end + 1;
        Some(start + 1..end)
    })
}

/// Whether the string that goes on at `at` is a member's name.
#[inline]
fn is_in_name(text: &str, at: usize) -> bool {
    let mut rest = text.as_bytes()[at..].iter().take(MAX_NAME);
    rest.any(|byte| *byte == b'"') && rest.find(|byte| **byte != b' ') == Some(&b':')
}

/// Follows which strings are open, as far into a text as it is asked about.
#[derive(Default)]
struct Nesting {
    read: usize,
    depth: u32,
    /// Where the inside of each open string starts, after that of the text itself.
    starts: [usize; escapes::MAX_LAYERS as usize + 1],
}

impl Nesting {
    /// If the match is in a JSON number, widens it to all of that, and gives the quote that makes the marker a string.
    #[inline]
    fn quote_for_number(&mut self, text: &str, range: &mut Range<usize>, form: Form) -> Option<String> {
        let bytes = text.as_bytes();
        if form == Form::Uri || !bytes[range.clone()].iter().all(is_in_number) {
            return None;
        }
        let from = std::mem::replace(&mut self.read, range.end).min(range.start);
        for quote in memchr::memchr_iter(b'"', &bytes[from..range.start]).map(|quote| from + quote) {
            let depth = escapes::depth_of_quote(text, quote).min(escapes::MAX_LAYERS - 1);
            self.depth = if self.depth > depth { depth } else { depth + 1 };
            if self.depth > depth {
                self.starts[self.depth as usize] = quote + 1;
            }
        }
        let start = range.start - bytes[from..range.start].iter().rev().take_while(|it| is_in_number(it)).count();
        let number_end =
            |most| range.end + bytes[range.end..].iter().take(most).take_while(|it| is_in_number(it)).count();
        if self.depth == 0 && form != Form::Text {
            *range = start..number_end(usize::MAX);
            return Some('"'.into());
        }
        // Within a string, it is a number only in what looks like JSON again.
        let end = number_end(32);
        let is_json = matches!(bytes.get(self.starts[self.depth as usize]), Some(b'{' | b'['));
        let is_blank = |byte: &&u8| b" \\nrt\n\r\t".contains(byte);
        let before = bytes[..start].iter().rev().take(MAX_NAME).find(|it| !is_blank(it));
        let after = bytes[end..].iter().take(MAX_NAME).find(|it| !is_blank(it));
        if !(is_json && matches!(before, Some(b':' | b',' | b'[')) && matches!(after, Some(b',' | b'}' | b']'))) {
            return None;
        }
        *range = start..end;
        Some("\\".repeat((1 << self.depth) - 1) + "\"")
    }
}
