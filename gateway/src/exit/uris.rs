//! Finds the resource URIs in what an upstream says, and gives each the form that it has on `/mcp`.

use mcp::{Edits, Message, Node, json, translate};

use crate::catalog::uri::expose;

/// Rewrites the URIs that one upstream's messages hold.
#[derive(Clone, Copy)]
pub(super) struct Rewriter<'a> {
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
