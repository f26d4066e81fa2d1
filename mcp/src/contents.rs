//! Tells what a message says from what makes it work: ids, cursors, sealed state, and the bytes of images.

use crate::{Document, Node, rpc};

/// A piece of raw JSON that may hold someone's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Any value, or the name of a member that the protocol does not define.
    Data,
    /// A value such as `"text"` for `type`, which a client compares with the words that it knows.
    Keyword,
    Uri,
    /// Base64 that is declared to be text.
    TextBlob,
    /// Base64 of no particular type.
    UntypedBlob,
}

/// What the other side must get back unchanged.
const HANDLES: [&str; 7] =
    ["progressToken", "requestId", "taskId", "requestState", "nextCursor", "elicitationId", "toolUseId"];
const NUMBERS: &[&str] = &[
    "code",
    "progress",
    "total",
    "size",
    "ttl",
    "ttlMs",
    "pollInterval",
    "pollIntervalMs",
    "priority",
    "maxTokens",
    "temperature",
    "costPriority",
    "speedPriority",
    "intelligencePriority",
];
const KEYWORDS: &[&str] = &[
    "jsonrpc",
    "method",
    "type",
    "role",
    "mimeType",
    "resultType",
    "level",
    "mode",
    "status",
    "action",
    "audience",
    "cacheScope",
    "includeContext",
    "createdAt",
    "lastUpdatedAt",
    "lastModified",
    "theme",
    "sizes",
];
const URIS: [&str; 6] = ["uri", "uriTemplate", "url", "src", "resourceUri", "ui/resourceUri"];
/// Objects, or arrays of them, whose members the protocol defines.
const CONTAINERS: &[&str] = &[
    "params",
    "result",
    "error",
    "_meta",
    "content",
    "contents",
    "messages",
    "resource",
    "task",
    "completion",
    "annotations",
    "icons",
    "ui",
    "ref",
    "roots",
    "elicitations",
    "modelPreferences",
    "inputRequests",
    "inputResponses",
];
const OTHER_MEMBERS: &[&str] = &[
    "text",
    "name",
    "title",
    "description",
    "message",
    "data",
    "structuredContent",
    "isError",
    "values",
    "hasMore",
    "logger",
    "statusMessage",
    "requestedSchema",
    "systemPrompt",
    "reason",
    "arguments",
    "argument",
    "context",
    "input",
];
const OWN_META: &str = "io.modelcontextprotocol/";

type Visit<'v> = &'v mut dyn FnMut(Part, &str);

/// Outlines a message, a part of one or a definition for [`visit`].
pub fn outline(json: &str) -> serde_json::Result<Document<&str>> {
    Document::parse(json, |depth, name| depth < 12 && CONTAINERS.contains(&name))
}

/// Gives `found` each part of an [`outline`], in order, as a slice of its text.
pub fn visit(node: Node<'_>, found: Visit<'_>) {
    walk(node, true, found);
}

/// With `may_outline`, a container whose name is not the protocol's is outlined in its turn.
fn walk(node: Node<'_>, may_outline: bool, found: Visit<'_>) {
    if node.children().next().is_none() {
        return found(Part::Data, node.raw());
    }
    if node.is_array() {
        return node.children().for_each(|element| walk(element, may_outline, found));
    }
    let kind = node.text_of("type").unwrap_or_default();
    let has_id = kind == "tool_use" || node.get("jsonrpc").is_some();
    let has_pages = node.get("code").and_then(Node::as_i64) == Some(rpc::URL_ELICITATION_REQUIRED);
    let is_answer = node.get("action").is_some();
    let blob = blob_part(node.text_of("mimeType").as_deref());
    for member in node.children() {
        let (name, raw) = (&*member.name(), member.raw());
        let is_number = matches!(member.first_byte(), b'-' | b'0'..=b'9');
        match name {
            "id" if has_id => {}
            "data" if member.is_string() && matches!(&*kind, "image" | "audio") => {}
            "data" if has_pages => walk_apart(raw, may_outline, found),
            "blob" if member.is_string() => blob.into_iter().for_each(|part| found(part, raw)),
            "src" if raw.starts_with("\"data:") => {}
            "inputRequests" | "inputResponses" if member.children().next().is_some() => {
                member.children().for_each(|entry| walk_apart(entry.raw(), may_outline, found));
            }
            _ if name.strip_prefix(OWN_META).is_some_and(|it| matches!(it, "related-task" | "subscriptionId")) => {}
            _ if name.starts_with(OWN_META) => found(Part::Keyword, raw),
            _ if HANDLES.contains(&name) && (is_number || member.is_string()) => {}
            _ if NUMBERS.contains(&name) && is_number => {}
            _ if KEYWORDS.contains(&name) && !member.is_object() => found(Part::Keyword, raw),
            _ if URIS.contains(&name) && member.is_string() => found(Part::Uri, raw),
            // What a person typed into a form has names of the form's choosing.
            "content" if is_answer => found(Part::Data, raw),
            _ if CONTAINERS.contains(&name) => walk(member, may_outline, found),
            _ if OTHER_MEMBERS.contains(&name) => found(Part::Data, raw),
            _ => [member.raw_name(), raw].into_iter().for_each(|it| found(Part::Data, it)),
        }
    }
}

fn walk_apart(raw: &str, may_outline: bool, found: Visit<'_>) {
    match may_outline.then(|| outline(raw)) {
        Some(Ok(document)) => walk(document.root(), false, found),
        _ => found(Part::Data, raw),
    }
}

fn blob_part(mime_type: Option<&str>) -> Option<Part> {
    const TEXTUAL: [&str; 9] = ["json", "xml", "yaml", "toml", "javascript", "sql", "x-sh", "pem-file", "rfc822"];
    let mime_type = mime_type.unwrap_or_default().split(';').next()?.trim().to_ascii_lowercase();
    if matches!(&*mime_type, "" | "application/octet-stream") {
        return Some(Part::UntypedBlob);
    }
    let is_text = mime_type.starts_with("text/") || TEXTUAL.iter().any(|it| mime_type.ends_with(it));
    (is_text && !mime_type.starts_with("image/")).then_some(Part::TextBlob)
}
