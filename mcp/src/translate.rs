//! What must change in a message that crosses from one revision to another.

use crate::{ClientInfo, Document, Edits, Message, Method, Node, Revision, json, meta, rpc};

const MODERN_VERSION: &str = r#""2026-07-28""#;
const COMPLETE: &str = r#""complete""#;
const PRIVATE: &str = r#""private""#;

/// How a request is to reach a server.
#[derive(Clone, Copy, Debug)]
pub struct Outbound<'a> {
    /// The server's revision.
    pub revision: Revision,
    /// Becomes the request's id and, if it has one, its progress token.
    pub id: u64,
    pub client: ClientInfo<'a>,
}

/// The text of `request`, from a client of either era, for a server of `to.revision`. It needs `params`, if only `{}`.
pub fn request<'a>(request: &Message, mut edits: Edits<'a>, to: Outbound<'a>) -> String {
    let id = itoa::Buffer::new().format(to.id).to_owned();
    if let Some(token) = request.meta(meta::PROGRESS_TOKEN).filter(|token| !token.is_null()) {
        edits.replace(token, id.clone());
    }
    edits.set(request.root(), "id", id);
    match request.params() {
        Some(params) if to.revision.is_modern() => add_modern_meta(params, to.client, &mut edits),
        Some(params) => remove_modern_members(params, &mut edits),
        None => {}
    }
    request.edited(edits)
}

fn add_modern_meta<'a>(params: Node<'_>, client: ClientInfo<'a>, edits: &mut Edits<'a>) {
    let sent = params.get("_meta");
    let mut set = |name, value: &'a str| {
        if sent.and_then(|sent| sent.get(name)).map(Node::raw) != Some(value) {
            edits.set_meta(params, name, value);
        }
    };
    set(meta::PROTOCOL_VERSION, MODERN_VERSION);
    set(meta::CLIENT_CAPABILITIES, client.capabilities);
    if let Some(info) = client.info {
        set(meta::CLIENT_INFO, info);
    }
    if let Some(level) = client.log_level {
        edits.set_meta(params, meta::LOG_LEVEL, json::quote(level.as_str()));
    }
    // 2025-11-25's tasks mean nothing to a modern server; without the member, the call simply runs to its end.
    if sent.is_none_or(|sent| sent.get(meta::PROTOCOL_VERSION).is_none()) {
        edits.unset(params, "task");
    }
}

fn remove_modern_members(params: Node<'_>, edits: &mut Edits<'_>) {
    let Some(sent) = params.get("_meta").filter(|sent| sent.get(meta::PROTOCOL_VERSION).is_some()) else { return };
    for name in [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL] {
        edits.unset(sent, name);
    }
    for name in ["requestState", "inputResponses", "task"] {
        edits.unset(params, name);
    }
}

/// The revisions of the server that sent a message and of the client that is to get it.
#[derive(Clone, Copy, Debug)]
pub struct RevisionPair {
    pub server: Revision,
    pub client: Revision,
}

/// Fits a server's response to a request of `method` to the client's revision.
pub fn response(response: &Message, method: Method, crossing: RevisionPair, edits: &mut Edits<'_>) {
    if let Some(error) = response.error() {
        return translate_error(error, method, crossing, edits);
    }
    let Some(result) = response.result() else { return };
    if crossing.client.is_modern() {
        complete_for_modern(result, method, edits);
    } else if crossing.server.is_modern() {
        strip_for_legacy(result, method, edits);
    }
    if crossing.client < crossing.server.min(Revision::V2025_06_18) {
        downgrade_content(result, crossing.client, edits);
    }
}

fn translate_error(
    error: Node<'_>,
    method: Method,
    RevisionPair { server, client }: RevisionPair,
    edits: &mut Edits<'_>,
) {
    let Some(code) = error.get("code") else { return };
    let about_resource = matches!(method, Method::ReadResource | Method::Subscribe);
    let translated = match code.as_i64() {
        Some(rpc::RESOURCE_NOT_FOUND) if client.is_modern() && !server.is_modern() => rpc::INVALID_PARAMS,
        Some(rpc::URL_ELICITATION_REQUIRED) if client.is_modern() => rpc::INTERNAL_ERROR,
        Some(rpc::INVALID_PARAMS) if about_resource && server.is_modern() && !client.is_modern() => {
            rpc::RESOURCE_NOT_FOUND
        }
        _ => return,
    };
    edits.replace(code, translated.to_string());
}

fn complete_for_modern(result: Node<'_>, method: Method, edits: &mut Edits<'_>) {
    let kind = result.get("resultType");
    if kind.is_none() {
        edits.set(result, "resultType", COMPLETE);
        // The TypeScript client does without it from a legacy server, and not from a modern one.
        if method == Method::CallTool && result.get("content").is_none() {
            edits.set(result, "content", "[]");
        }
    }
    if method == Method::ReadResource && kind.is_none_or(|kind| kind.raw() == COMPLETE) {
        if result.get("ttlMs").is_none() {
            edits.set(result, "ttlMs", "0");
        }
        // The server may serve this to anyone, but the gateway serves it under a grant.
        edits.set(result, "cacheScope", PRIVATE);
    }
}

fn strip_for_legacy(result: Node<'_>, method: Method, edits: &mut Edits<'_>) {
    edits.unset(result, "resultType");
    if method == Method::ReadResource {
        edits.unset(result, "ttlMs");
        edits.unset(result, "cacheScope");
    }
    if let Some(structured) = result.get("structuredContent").filter(|structured| !structured.is_object()) {
        edits.remove(structured);
        if result.get("content").is_none_or(|content| content.children().next().is_none()) {
            edits.set(result, "content", format!("[{}]", text_block(structured.raw())));
        }
    }
}

/// The content blocks of a tool's or a prompt's result.
pub fn content_blocks(result: Node<'_>) -> impl Iterator<Item = Node<'_>> + Clone {
    let blocks = result.get("content").into_iter().flat_map(Node::children);
    let messages = result.get("messages").into_iter().flat_map(Node::children);
    blocks.chain(messages.filter_map(|message| message.get("content")))
}

/// Turns the content that `client` does not know into text. A link keeps its members, `uri` among them.
fn downgrade_content(result: Node<'_>, client: Revision, edits: &mut Edits<'_>) {
    let of_type = |kind| content_blocks(result).filter(move |block| block.text_of("type").as_deref() == Some(kind));
    let links = of_type("resource_link").filter_map(|link| Some((link, link.get("uri")?)));
    let uris = edits.values_of(links.clone().map(|(_, uri)| uri));
    for ((link, _), uri) in links.zip(uris) {
        let name = link.text_of("name").unwrap_or_default();
        let uri = json::unquote(&uri).unwrap_or_default();
        edits.set(link, "type", r#""text""#);
        edits.set(link, "text", json::quote(&format!("Resource {name}: {uri}")));
    }
    for audio in of_type("audio").filter(|_| client < Revision::V2025_03_26) {
        edits.replace(audio, text_block("[audio, which this client's revision of MCP cannot carry]"));
    }
}

/// A content block of type `text`, as raw JSON.
pub fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, json::quote(text))
}

/// The result of a tool that has failed.
pub fn tool_error(text: &str) -> String {
    format!(r#"{{"content":[{}],"isError":true}}"#, text_block(text))
}

/// Fits a tool's definition, with its schemas opened, to the client's revision.
pub fn tool(definition: Node<'_>, client: Revision, edits: &mut Edits<'_>) {
    if !client.is_modern() {
        let output = definition.get("outputSchema");
        if let Some(schema) = output.filter(|schema| schema.text_of("type").as_deref() != Some("object")) {
            edits.remove(schema);
        }
    }
}

/// The `params` of a request for the client's input, fitted to the client's era. `id` is text that names the request.
pub fn input_request_params(params: &str, client: Revision, id: &str) -> String {
    let Ok(document) = Document::shallow(params) else { return params.to_owned() };
    let root = document.root();
    let mut edits = Edits::new();
    if client.is_modern() {
        edits.unset(root, "elicitationId");
    } else if root.text_of("mode").as_deref() == Some("url") && root.get("elicitationId").is_none() {
        edits.set(root, "elicitationId", json::quote(id));
    }
    edits.apply(root)
}
