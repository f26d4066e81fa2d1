//! Name patterns.

use std::{fmt, sync::Arc};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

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

fn invalid(error: globset::Error) -> GlobError {
    GlobError { pattern: error.glob().unwrap_or_default().to_owned(), cause: error.kind().to_string() }
}
