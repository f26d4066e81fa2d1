//! Name patterns.

use std::{fmt, sync::Arc};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// What stands between the words of a name.
const SEPARATORS: [char; 3] = ['-', '_', '.'];

/// A compiled list of patterns (`*`, `?`, `[a-z]`, `{a,b}`), cheap to clone. `*` also crosses `/`.
/// The default is empty and matches nothing.
#[derive(Clone, Default)]
pub struct Globs {
    patterns: Arc<[String]>,
    matcher: Matcher,
}

#[derive(Clone, Default)]
enum Matcher {
    #[default]
    Nothing,
    Everything,
    Set(Arc<GlobSet>),
    /// The patterns as written, and the same for a name that has been through [`fold_name`].
    Loose(Arc<[Globs; 2]>),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("`{pattern}` is not a valid pattern: {cause}")]
pub struct GlobError {
    pub pattern: String,
    cause: String,
}

impl Globs {
    /// Patterns in which letter case counts.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, GlobError> {
        Self::compile(patterns, false)
    }

    /// Patterns that ignore ASCII letter case.
    pub fn any_case(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, GlobError> {
        Self::compile(patterns, true)
    }

    /// The same patterns, which also match a name that differs in letter case or in `-`, `_` and `.`. This is for lists
    /// that take something away, where `get_env` must not miss `get-env` or `getEnv`.
    pub fn loosened(&self) -> Self {
        if !matches!(self.matcher, Matcher::Set(_)) {
            return self.clone();
        }
        // Without its punctuation, `_*` would match every name.
        let has_letters =
            |pattern: &&String| pattern.contains(|c| !SEPARATORS.contains(&c) && !"*?[]{,}\\".contains(c));
        let folded = self.patterns.iter().filter(has_letters).map(|pattern| fold_pattern(pattern));
        let folded = Self::new(folded.filter(|pattern| Self::check(pattern).is_ok())).unwrap_or_else(|_| Self::any());
        Self { patterns: Arc::clone(&self.patterns), matcher: Matcher::Loose(Arc::new([self.clone(), folded])) }
    }

    /// Whether `pattern`, in the setting of this name, is several in one string, such as `a, b` or `a|b`, and so would
    /// match none of them.
    pub(crate) fn is_list(pattern: &str, setting: &str) -> bool {
        separators(pattern, setting).next().is_some()
    }

    /// The patterns in a string that may hold several, for the setting of this name. Braces are never cut apart.
    pub fn split<'a>(text: &'a str, setting: &str) -> Vec<&'a str> {
        let cuts = separators(text, setting).filter(|separator| !separator.is_in_braces).map(|separator| separator.at);
        let mut start = 0;
        let parts = cuts.chain([text.len()]).map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim());
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// The pattern that matches only `name`.
    pub fn escape(name: &str) -> String {
        globset::escape(name)
    }

    /// Whether `pattern` is sound, without the cost of compiling it.
    pub(crate) fn check(pattern: &str) -> Result<(), GlobError> {
        globset::Glob::new(pattern).map(drop).map_err(invalid)
    }

    /// The one pattern `*`, which matches everything.
    pub fn any() -> Self {
        Self { patterns: ["*".to_owned()].into(), matcher: Matcher::Everything }
    }

    /// Whether any pattern matches the whole of `text`.
    pub fn matches(&self, text: &str) -> bool {
        match &self.matcher {
            Matcher::Nothing => false,
            Matcher::Everything => true,
            Matcher::Set(set) => set.is_match(text),
            Matcher::Loose(forms) => forms[0].matches(text) || forms[1].matches(&fold_name(text)),
        }
    }

    /// The patterns as they were written.
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    /// Whether there is no pattern, so that nothing matches.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    fn compile(patterns: impl IntoIterator<Item = impl AsRef<str>>, any_case: bool) -> Result<Self, GlobError> {
        let patterns: Arc<[String]> = patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()).collect();
        let mut set = GlobSetBuilder::new();
        for pattern in patterns.iter() {
            set.add(GlobBuilder::new(pattern).case_insensitive(any_case).build().map_err(invalid)?);
        }
        let matcher = if patterns.is_empty() {
            Matcher::Nothing
        } else if patterns.iter().any(|pattern| pattern == "*") {
            Matcher::Everything
        } else {
            Matcher::Set(Arc::new(set.build().map_err(invalid)?))
        };
        Ok(Self { patterns, matcher })
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl fmt::Debug for Globs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.patterns.fmt(f)
    }
}

fn fold_name(name: &str) -> String {
    name.chars().filter(|c| !SEPARATORS.contains(c)).flat_map(char::to_lowercase).collect()
}

/// As [`fold_name`], but a class such as `[a-z]` keeps its hyphen.
fn fold_pattern(pattern: &str) -> String {
    let is_separator = |token: &str| {
        let class = token.strip_prefix('[').and_then(|class| class.strip_suffix(']'));
        class.or(token.strip_prefix('\\')).unwrap_or(token).chars().all(|c| SEPARATORS.contains(&c))
    };
    let kept = tokens(pattern).map(|(token, _)| token).filter(|token| !is_separator(token));
    kept.flat_map(str::chars).flat_map(char::to_lowercase).collect()
}

/// One byte that stands between two patterns.
struct Separator {
    at: usize,
    is_in_braces: bool,
}

fn separators<'a>(text: &'a str, setting: &str) -> impl Iterator<Item = Separator> + use<'a> {
    // A prompt's name is often a title, and a redacted member's may be any text.
    let spaces_separate = !matches!(setting, "prompts" | "resources" | "redact");
    // A comma is part of many URIs, so there it takes a space or a second scheme to show a list.
    let is_uri = text.contains([':', '/']);
    let starts_uri = |rest: &str| {
        let word = rest.split([',', ';', '|', ' ']).next().unwrap_or_default();
        word.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '=']))
    };
    let mut braces = 0usize;
    tokens(text).filter_map(move |(token, rest)| {
        braces = (braces + usize::from(token == "{")).saturating_sub(usize::from(token == "}"));
        let separates = match token {
            "," if braces > 0 => rest.starts_with(' '),
            "," | ";" | "|" => !is_uri || rest.starts_with(' ') || starts_uri(rest),
            " " if is_uri => starts_uri(rest),
            " " => spaces_separate,
            token => matches!(token, "\n" | "\t"),
        };
        separates.then(|| Separator { at: text.len() - rest.len() - 1, is_in_braces: braces > 0 })
    })
}

/// Each character, escape or class of `pattern`, with the text that follows it.
fn tokens(pattern: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = pattern;
    std::iter::from_fn(move || {
        let mut ends = rest.char_indices().map(|(start, c)| (c, start + c.len_utf8()));
        let (first, first_end) = ends.next()?;
        let last = match first {
            '\\' => ends.next(),
            // The first member of a class may itself be `]`.
            '[' => ends.skip(if rest[1..].starts_with(['!', '^']) { 2 } else { 1 }).find(|(c, _)| *c == ']'),
            _ => None,
        };
        let (token, after) = rest.split_at(last.map_or(first_end, |(_, end)| end));
        rest = after;
        Some((token, after))
    })
}

fn invalid(error: globset::Error) -> GlobError {
    GlobError { pattern: error.glob().unwrap_or_default().to_owned(), cause: error.kind().to_string() }
}
