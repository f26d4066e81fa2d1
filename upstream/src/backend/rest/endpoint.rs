//! One of the API's URLs, and the targets below it.

use std::sync::Arc;

use bytes::Bytes;
use http::Uri;
use url::{Position, Url, form_urlencoded};

use crate::net::Origin;

pub(super) struct Endpoint {
    pub origin: Arc<Origin>,
    /// The URL's path, with no `/` at its end. `None` leaves that to the description.
    base: Option<Box<str>>,
    /// The URL's query, where a key may be. Every request has it.
    query: Box<str>,
}

impl Endpoint {
    pub fn new(origin: &Arc<Origin>, settings: &config::Rest) -> Self {
        let base = origin.url.path().trim_end_matches('/');
        Self {
            origin: origin.clone(),
            base: (settings.has_base_path || !base.is_empty()).then(|| base.into()),
            query: origin.url.query().unwrap_or_default().into(),
        }
    }

    pub fn names_in_query(&self) -> impl Iterator<Item = String> {
        form_urlencoded::parse(self.query.as_bytes()).map(|(name, _)| name.into_owned())
    }

    /// The path that all operations are below.
    pub fn base<'a>(&'a self, api: &'a openapi::Api) -> &'a str {
        self.base.as_deref().unwrap_or(&api.base_path)
    }

    /// The path and query of a request. `base` and `path` are put together.
    pub fn target(&self, base: &str, path: &str, query: &str) -> Option<Uri> {
        let mark = if query.is_empty() && self.query.is_empty() { "" } else { "?" };
        let between = if query.is_empty() || self.query.is_empty() { "" } else { "&" };
        Uri::from_maybe_shared(Bytes::from([base, path, mark, &self.query, between, query].concat())).ok()
    }

    /// The target for `reference`, as seen from `from`, if that is of this origin and below `base`.
    pub fn follow(&self, from: &Uri, reference: &[u8], base: &str) -> Option<Uri> {
        let here = Url::parse(&format!("{}{from}", self.origin.label)).ok()?;
        let there = here.join(str::from_utf8(reference).ok()?).ok().filter(|there| there.origin() == here.origin())?;
        let path = &there[Position::BeforePath..Position::AfterPath];
        path.strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        let name = |pair: &'_ str| pair.split('=').next().map(str::to_owned);
        let is_ours = |pair: &&str| self.query.split('&').any(|own| name(own) == name(pair));
        let query: Vec<_> = there.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair)).collect();
        self.target("", path, &query.join("&"))
    }
}
