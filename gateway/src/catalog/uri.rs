//! Resource URIs on `/mcp`, which name their upstream so that they route without a table.
//!
//! `file:///a` of the upstream `files` is `toolweir://files/file:///a`. An app's page must keep its scheme, so
//! `ui://x/y` is `ui://files/x/y`. Only a prefix is added, which leaves a template's `{…}` intact.

use std::borrow::Cow;

const SCHEME: &str = "toolweir://";
const APP_SCHEME: &str = "ui://";

pub(crate) fn expose(upstream: &str, uri: &str) -> String {
    match uri.strip_prefix(APP_SCHEME) {
        Some(rest) => [APP_SCHEME, upstream, "/", rest].concat(),
        None => [SCHEME, upstream, "/", uri].concat(),
    }
}

/// The upstream's name and its own URI.
pub(crate) fn resolve(exposed: &str) -> Option<(&str, Cow<'_, str>)> {
    if let Some(rest) = exposed.strip_prefix(APP_SCHEME) {
        return rest.split_once('/').map(|(upstream, rest)| (upstream, [APP_SCHEME, rest].concat().into()));
    }
    exposed.strip_prefix(SCHEME)?.split_once('/').map(|(upstream, uri)| (upstream, uri.into()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn uris_round_trip(upstream in "[A-Za-z0-9][a-z_-]{0,8}", uri in "(ui://|toolweir://|file:///|urn:|)[a-z/{}?#%.é ]{0,12}") {
            let exposed = expose(&upstream, &uri);
            prop_assert_eq!(resolve(&exposed), Some((upstream.as_str(), uri.as_str().into())));
            prop_assert_eq!(exposed.starts_with(APP_SCHEME), uri.starts_with(APP_SCHEME));
        }
    }
}
