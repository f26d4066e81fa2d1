//! Which server a path and query select.

use std::str::FromStr;

use axum::extract::Query;
use axum::http::Uri;
use serde::Deserialize;

/// One of the lab's MCP servers. It parses from a path and query such as `/mcp?catalog=v1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Catalog,
    LastRelease,
    Renamed,
    Invalid,
    Insecure,
    Distractors(usize),
    OldErrorCode,
    RateLimited,
    Datastore,
    CrossTrust,
    Live,
    /// For the person with this address.
    Notes(&'static str),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownSite(&'static str);

#[derive(Deserialize)]
struct Choice {
    catalog: Option<String>,
    scenario: Option<String>,
    n: Option<usize>,
}

impl Site {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Datastore | Self::CrossTrust => "datastore-b",
            Self::Live => "toolweir-lab-live",
            Self::Notes(_) => "toolweir-lab-notes",
            _ => "toolweir-lab",
        }
    }

    pub(super) fn of(uri: &Uri) -> Result<Self, UnknownSite> {
        const RANGE: UnknownSite = UnknownSite("give each parameter once, and n as a number from 1 to 20");
        let Query(choice) = Query::<Choice>::try_from_uri(uri).map_err(|_| RANGE)?;
        let path = uri.path().trim_end_matches('/');
        let path = path.strip_prefix("/secure").unwrap_or(path);
        Ok(match (path, choice.catalog.as_deref(), choice.scenario.as_deref()) {
            ("/mcp", None, None) => Self::Catalog,
            ("/mcp", Some("v1"), None) => Self::LastRelease,
            ("/mcp", Some("alt"), None) => Self::Renamed,
            ("/mcp", None, Some("invalid")) => Self::Invalid,
            ("/mcp", None, Some("insecure")) => Self::Insecure,
            ("/mcp", None, Some("legacy")) => Self::OldErrorCode,
            ("/mcp", None, Some("ratelimit")) => Self::RateLimited,
            ("/mcp", None, Some("distractors")) => match choice.n.unwrap_or(8) {
                n @ 1..=20 => Self::Distractors(n),
                _ => return Err(RANGE),
            },
            ("/mcp", ..) => {
                return Err(UnknownSite(
                    "/mcp takes one of catalog=v1|alt and scenario=invalid|insecure|distractors|legacy|ratelimit",
                ));
            }
            ("/mcp-b", None, None) => Self::Datastore,
            ("/mcp-b", None, Some("crosstrust")) => Self::CrossTrust,
            ("/mcp-b", ..) => return Err(UnknownSite("/mcp-b takes only scenario=crosstrust")),
            ("/mcp-live", None, None) => Self::Live,
            ("/mcp-live", ..) => return Err(UnknownSite("/mcp-live takes no catalog or scenario")),
            _ => return Err(UnknownSite("the lab's servers are /mcp, /mcp-b and /mcp-live")),
        })
    }
}

impl FromStr for Site {
    type Err = UnknownSite;

    fn from_str(path: &str) -> Result<Self, UnknownSite> {
        if path.starts_with("/secure") {
            return Err(UnknownSite("/secure/mcp exists only over HTTP; /mcp is the same server"));
        }
        Self::of(&path.parse().map_err(|_| UnknownSite("expected a path such as /mcp?catalog=v1"))?)
    }
}
