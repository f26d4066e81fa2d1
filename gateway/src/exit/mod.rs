//! The one way out. Whatever an upstream says reaches a caller through [`Exit::pass`].

mod lists;
mod own_tools;
mod schemas;
mod uris;

use mcp::{
    Edits, ListKind, Message, Method, Node, Revision, json,
    translate::{self, RevisionPair},
};
use redact::Counts;

use self::uris::Rewriter;
pub(crate) use self::{
    lists::{MergedList, RESULT_END},
    own_tools::{LIST_TOOLSETS, SEARCH_TOOLS, call_tool},
};
use crate::{catalog::Item, client::Client, redaction, snapshot::Source};

/// Something that an upstream has said.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'m> {
    /// A result or an error, in the revision of `server`.
    Response { message: &'m Message, method: Method, server: Revision },
    /// A notification or a question in the course of a call.
    DuringCall(&'m Message),
    /// The same outside any call, for a client's stream.
    OnStream(&'m Message),
    /// The raw params of a question that is put to the client in another form than it came in, under this id.
    Question { params: &'m str, id: &'m str },
    /// A tool, prompt, resource or template, with the name that the client knows it by.
    Definition { definition: Node<'m>, kind: ListKind, name: &'m str },
    /// One task of `tasks/list`.
    Task(Node<'m>),
    /// A part of the handshake, as raw JSON that needs no adapting.
    Raw(&'m str),
    /// A raw result or error that the audit log keeps.
    Captured(&'m str),
}

impl Payload<'_> {
    /// What a server says of itself, its tools and its prompts is no one's data, and a marker could break it.
    fn holds_data(self) -> bool {
        !matches!(self, Self::Raw(_) | Self::Definition { kind: ListKind::Tools | ListKind::Prompts, .. })
    }
}

/// What has been through the exit.
pub(crate) struct Passed {
    pub text: String,
    /// How many of the upstream's own credentials were masked in it.
    pub masked: usize,
    pub redacted: Counts,
}

/// The way from one upstream to one client.
#[derive(Clone, Copy)]
pub(crate) struct Exit<'a> {
    pub source: &'a Source,
    pub client: &'a Client<'a>,
}

impl Exit<'_> {
    /// What the client gets. `edits` put the client's ids and tokens in place of the upstream's.
    pub fn pass(self, payload: Payload<'_>, mut edits: Edits<'_>) -> Passed {
        let rules = &self.source.config.redact;
        let redacts = !rules.is_empty() && payload.holds_data();
        let structured = match payload {
            Payload::Response { message, .. } if redacts => message.result().and_then(|it| it.get("structuredContent")),
            _ => None,
        };
        let mut structured = structured.filter(|it| it.is_object()).map(|structured| {
            edits.replace(structured, "{}");
            structured.raw().to_owned()
        });
        let mut text = self.adapt(payload, edits);
        // Credentials go first, since a marker in the middle of one would hide it from this search.
        let mask = |json| self.source.upstream.mask_credentials(&self.client.caller.id, json);
        let masked = structured.iter_mut().chain([&mut text]).map(mask).sum();
        let mut redacted = Counts::default();
        if redacts {
            text = redaction::redact(rules, text, structured.as_deref(), &mut redacted);
        }
        Passed { text, masked, redacted }
    }

    /// A listed item's definition, under the name that the client knows it by.
    pub fn definition(self, item: &Item, kind: ListKind, name: &str) -> Option<Passed> {
        let document = Item::outline(item.served()).ok()?;
        Some(self.pass(Payload::Definition { definition: document.root(), kind, name }, Edits::new()))
    }

    fn adapt(self, payload: Payload<'_>, mut edits: Edits<'_>) -> String {
        let client = self.client.revision;
        let is_merged = self.client.endpoint.is_none();
        // On `/mcp/<upstream>` URIs stay as they are. So do the links of an upstream that serves no resources, which
        // only the client can follow.
        let rewrites = is_merged && self.source.catalog.serves_resources;
        let uris = rewrites.then(|| Rewriter { upstream: self.source.name() });
        match payload {
            Payload::Response { message, method, server } => {
                uris.inspect(|uris| uris.message(message, &mut edits));
                translate::response(message, method, RevisionPair { server, client }, &mut edits);
                message.edited(edits)
            }
            Payload::DuringCall(message) => message.edited(edits),
            Payload::OnStream(message) => {
                uris.inspect(|uris| uris.message(message, &mut edits));
                message.edited(edits)
            }
            Payload::Question { params, id } => translate::input_request_params(params, client, id),
            Payload::Definition { definition, kind: ListKind::Resources | ListKind::Templates, .. } => {
                uris.inspect(|uris| uris.item(definition, &mut edits));
                edits.apply(definition)
            }
            Payload::Definition { definition, kind, name } => {
                let masked = self.source.masked_name(self.client, name);
                if is_merged || masked.is_some() {
                    edits.set(definition, "name", json::quote(masked.as_deref().unwrap_or(name)));
                }
                uris.inspect(|uris| uris.app_page(definition, &mut edits));
                if kind == ListKind::Tools {
                    schemas::allow_markers(&self.source.config.redact, definition, &mut edits);
                    translate::tool(definition, client, &mut edits);
                }
                edits.apply(definition)
            }
            Payload::Task(task) => edits.apply(task),
            Payload::Raw(raw) | Payload::Captured(raw) => raw.into(),
        }
    }
}
