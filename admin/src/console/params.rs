//! The fields of a URL's query or of a form, and lists that are shown a page at a time.

use std::ops::Range;

use url::form_urlencoded;

/// Name and value pairs, in order and with repeats. Values are trimmed, and empty ones left out.
#[derive(Clone, Default)]
pub(crate) struct Params(pub Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(encoded).map(|(name, value)| (name.into_owned(), value.trim().to_owned()));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    pub fn find(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// The first value of `name`, or the empty string.
    pub fn get(&self, name: &str) -> &str {
        self.find(name).unwrap_or_default()
    }

    pub fn has(&self, name: &str, value: &str) -> bool {
        self.all(name).any(|given| given == value)
    }

    pub fn without(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(name, _)| !names.contains(&name.as_str())).cloned().collect())
    }

    /// Replaces a field. An empty value removes it.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut params = self.without(&[name]);
        let value = value.to_string();
        params.0.extend((!value.is_empty()).then(|| (name.into(), value)));
        params
    }

    /// A link to `path` with these as its query.
    pub fn at(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }
}

/// One page of a list.
pub(super) struct Pager {
    pub shown: Range<usize>,
    pub total: usize,
    pub previous: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    /// Cuts `items` down to the page whose number is in the query's field `name`.
    pub fn cut<T>(items: &mut Vec<T>, size: usize, path: &str, query: &Params, name: &str) -> Self {
        let total = items.len();
        let last = items.len().div_ceil(size).max(1);
        let page = query.get(name).parse().unwrap_or(1usize).clamp(1, last);
        let shown = (page - 1) * size..total.min(page * size);
        items.truncate(shown.end);
        items.drain(..shown.start);
        let link = |page: usize| (1..=last).contains(&page).then(|| query.with(name, page).at(path));
        Self { shown, total, previous: link(page - 1), next: link(page + 1) }
    }
}

/// Whether one of `texts` holds what was typed into a search box, in any letter case.
pub(crate) fn is_found(typed: &str, texts: &[&str]) -> bool {
    typed.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&typed.to_lowercase()))
}
