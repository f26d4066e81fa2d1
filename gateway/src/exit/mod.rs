//! The one way out. Whatever an upstream says reaches a caller through [`Exit::pass`].

mod lists;
mod own_tools;
mod uris;

use mcp::{
    Edits, ListKind, Message, Method, Node, Revision, json,
    translate::{self, RevisionPair},
};

use self::uris::Rewriter;
pub(crate) use self::{
    lists::{MergedList, RESULT_END},
    own_tools::{LIST_TOOLSETS, SEARCH_TOOLS, call_tool},
};
use crate::{catalog::Item, client::Client, snapshot::Source};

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
    /// Raw JSON that needs no adapting: a part of the handshake, or a result that the audit log keeps.
    Raw(&'m str),
}

/// What has been through the exit.
pub(crate) struct Passed {
    pub text: String,
    /// How many of the upstream's own credentials were masked in it.
    pub masked: usize,
}

/// The way from one upstream to one client.
#[derive(Clone, Copy)]
pub(crate) struct Exit<'a> {
    pub source: &'a Source,
    pub client: &'a Client<'a>,
}

impl Exit<'_> {
    /// What the client gets. `edits` put the client's ids and tokens in place of the upstream's.
    pub fn pass(self, payload: Payload<'_>, edits: Edits<'_>) -> Passed {
        let mut text = self.adapt(payload, edits);
        let masked = self.source.upstream.mask_credentials(&self.client.caller.id, &mut text);
        Passed { text, masked }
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
                    translate::tool(definition, client, &mut edits);
                }
                edits.apply(definition)
            }
            Payload::Task(task) => edits.apply(task),
            Payload::Raw(raw) => raw.into(),
        }
    }
}
