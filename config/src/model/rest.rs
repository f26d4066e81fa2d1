//! What makes an upstream a REST API: `openapi`, `operations` and `max_result`.

use std::{fmt, path::PathBuf};

use http::Uri;

use super::{Transport, Upstream};
use crate::Globs;

#[derive(Debug, Clone, PartialEq)]
pub struct Rest {
    pub openapi: OpenApi,
    /// `None` chooses all.
    pub operations: Option<Operations>,
    /// How many bytes of a reply a model is given.
    pub max_result: usize,
    /// Whether a URL was written with a path, if only `/`. Otherwise the description's base path applies.
    pub has_base_path: bool,
}

/// Where the description is.
#[derive(Clone, PartialEq)]
pub enum OpenApi {
    File(PathBuf),
    /// Its path or query may hold a token.
    Url(Uri),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Operations {
    /// For a tool's name or an operation's id.
    pub names: Globs,
    pub tags: Globs,
}

impl Rest {
    /// With every other setting at its default.
    pub fn new(openapi: OpenApi) -> Self {
        Self { openapi, operations: None, max_result: 64 << 10, has_base_path: false }
    }

    /// Whether the operation with these names and tags is to be a tool.
    pub fn chooses<'a>(&self, mut names: impl Iterator<Item = &'a str>, tags: &[impl AsRef<str>]) -> bool {
        self.operations.as_ref().is_none_or(|chosen| {
            names.any(|name| chosen.names.matches(name)) || tags.iter().any(|tag| chosen.tags.matches(tag.as_ref()))
        })
    }
}

impl OpenApi {
    pub fn url(&self) -> Option<&Uri> {
        if let Self::Url(url) = self { Some(url) } else { None }
    }

    /// Whether `openapi`, as it is written, is meant as a URL and not as a file.
    pub fn is_url(written: &str) -> bool {
        written.contains("://")
    }
}

impl fmt::Debug for OpenApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Url(url) => url.host().fmt(f),
        }
    }
}

impl Upstream {
    pub fn rest(&self) -> Option<&Rest> {
        if let Transport::Http(http) = &self.transport { http.rest.as_deref() } else { None }
    }

    /// Whether each caller is shown lists of its own. A REST API's tools are the same under any credential.
    pub fn lists_by_caller(&self) -> bool {
        self.is_personal() && self.rest().is_none()
    }
}
