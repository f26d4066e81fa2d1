//! Resource URIs on `/mcp`, which name their upstream so that they route without a table.
//!
//! `file:///a` of the upstream `files` is `toolweir://files/file:///a`. An app's page must keep its scheme, so
//! `ui://x/y` is `ui://files/x/y`. Only a prefix is added, which leaves a template's `{…}` intact.

use std::borrow::Cow;

use mcp::{Edits, Message, Node, json, translate};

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

/// Rewrites the URIs that one upstream's messages hold.
#[derive(Clone, Copy)]
pub(crate) struct Rewriter<'a> {
    pub upstream: &'a str,
}

impl Rewriter<'_> {
    /// A resource, a template, a link or a definition: whatever has a `uri`, a `uriTemplate` or an app's page.
    pub fn item(self, item: Node<'_>, edits: &mut Edits<'_>) {
        for uri in ["uri", "uriTemplate"].into_iter().filter_map(|name| item.get(name)) {
            self.value(uri, edits);
        }
        self.app_page(item, edits);
    }

    pub fn app_page(self, holder: Node<'_>, edits: &mut Edits<'_>) {
        let Some(meta) = holder.get("_meta") else { return };
        for uri in [meta.at(&["ui", "resourceUri"]), meta.get("ui/resourceUri")].into_iter().flatten() {
            self.value(uri, edits);
        }
    }

    /// A response, or a notification about a resource or a task.
    pub fn message(self, message: &Message, edits: &mut Edits<'_>) {
        if let Some(uri) = message.error().and_then(|error| error.at(&["data", "uri"])) {
            self.value(uri, edits);
        }
        if let Some(uri) = message.param("uri") {
            self.value(uri, edits);
        }
        if let Some(body) = message.result().or_else(|| message.params()) {
            self.result(body, edits);
            // A finished task holds its tool's result.
            if let Some(inner) = body.get("result") {
                self.result(inner, edits);
            }
        }
    }

    fn result(self, result: Node<'_>, edits: &mut Edits<'_>) {
        self.app_page(result, edits);
        for contents in result.get("contents").into_iter().flat_map(Node::children) {
            self.item(contents, edits);
        }
        for block in translate::content_blocks(result) {
            match block.text_of("type").as_deref() {
                Some("resource_link") => self.item(block, edits),
                Some("resource") => block.get("resource").into_iter().for_each(|inner| self.item(inner, edits)),
                _ => {}
            }
        }
    }

    fn value(self, uri: Node<'_>, edits: &mut Edits<'_>) {
        if let Some(text) = uri.as_str() {
            edits.replace(uri, json::quote(&expose(self.upstream, &text)));
        }
    }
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
